//! Whether a standby may go. It is erased only while its volume is seen, or once that was erased on request.

use holdfast_types::{
    DiskId, VolumeName,
    rpc::{self, permit::Call},
    util::lock,
};
use tokio::time::Instant;

use super::{
    Permit,
    denial::Denial,
    evidence::others,
    live_list,
    purge::{self, Leftover, live_namesake},
};
use crate::{
    model::{Place, Standby, Volume, VolumeAttributes},
    runtime::{ApiError, Ports, State},
    settings::ENDLESS,
};

/// Whether the PV names the standby of this ID, or cannot be read and so may.
pub fn is_named(volume: &Volume, place: &Place, id: &VolumeName) -> bool {
    volume.attrs().is_none_or(|attrs| attrs.standbys.iter().any(|it| it.id == *id && it.place() == *place))
}

pub fn permit(
    state: &State,
    at: (&Place, &DiskId),
    id: &VolumeName,
    keep: Option<rpc::Keep>,
    unseen: &[Volume],
) -> Permit {
    let call = rpc::DiscardStandby { disk: at.0.disk_ref(at.1), id: id.to_string(), keep };
    Permit::new(&at.0.node, Call::DiscardStandby(call), others(&state.cache(), at, None, unseen))
}

fn for_ever(since: i64) -> Option<rpc::Keep> {
    Some(rpc::Keep { since, until: since.saturating_add(ENDLESS.as_secs().cast_signed()), protects_node: true })
}

/// Whether the volume's data is known to be no older than the standby. After a failover or a repair it may be.
fn has_gone_on_from(attrs: &VolumeAttributes, place: &Place, standby: &Standby) -> bool {
    attrs.disk == standby.source_disk
        || (attrs.moved_from.as_ref() == Some(&standby.source_node)
            && (attrs.place.node == place.node || !attrs.has_failed_over_from(&standby.source_disk)))
}

pub async fn authorize(
    state: &State,
    ports: &impl Ports,
    at @ (place, _): (&Place, &DiskId),
    id: &VolumeName,
    standby: &Standby,
) -> Result<Permit, Denial> {
    let not_yet = |why: &str| Err(Denial::NotYet(why.to_owned()));
    if lock(&state.spent_standbys).contains(&(standby.volume.clone(), id.clone())) {
        return Ok(permit(state, at, id, None, &[]));
    }
    let volume = live_namesake(ports, &standby.volume).await?;
    if volume.as_ref().is_some_and(|it| is_named(it, place, id)) {
        // The cache may never see that, and then nothing would wake the caller.
        return Err(ApiError::Stale.into());
    }
    let is_surplus = match volume.as_ref().and_then(|it| Some((it, it.attrs()?))) {
        Some((volume, attrs)) => match ports.look(&attrs.place).await {
            Ok(report) => {
                let is_same = volume.claim_uid.as_ref() == Some(&standby.claim_uid);
                let is_current =
                    report.has_data_of(&volume.name, &attrs.disk) && !report.old_copies.contains(&volume.name);
                is_same && is_current && has_gone_on_from(attrs, place, standby)
            }
            Err(_) if attrs.forgotten || ports.live_node(&attrs.place.node).await?.is_none() => false,
            Err(_) => return not_yet("The standby stays until its volume's node answers"),
        },
        None => {
            let claim = ports.live_claim(&standby.claim).await?;
            if claim.is_some_and(|it| it.version.uid == standby.claim_uid) {
                return not_yet("The standby stays, since its PV may be about to be made again");
            }
            false
        }
    };
    let unseen = live_list::unseen(state, ports, Instant::now()).await?;
    // The agent keeps nothing of one that was never whole.
    Ok(permit(state, at, id, if is_surplus { None } else { for_ever(ports.now()) }, &unseen.volumes))
}

/// It takes all that a purge would, although nothing is erased, so that no PV is left without its files.
pub async fn authorize_superseded(state: &State, ports: &impl Ports, it: Leftover<'_>) -> Result<Permit, Denial> {
    let mut permit = purge::authorize(state, ports, it, false, Instant::now()).await?;
    let Some(Call::Release(call)) = &mut permit.terms.call else { return Err(ApiError::Stale.into()) };
    call.keep = for_ever(ports.now());
    Ok(permit)
}
