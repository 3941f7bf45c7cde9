//! Whether a volume or a copy that was never put into service may go.

use holdfast_types::{
    DiskId, NodeName, VolumeName,
    rpc::{self, permit::Call},
};

use super::{
    Permit,
    denial::Denial,
    evidence::{has_data, others},
};
use crate::{
    model::{Claim, CopyId, DiskRequest, Move, Origin, Pending, Place, Side, Transit, Volume, VolumeCopy},
    runtime::{ApiError, Ports, State},
};

/// What becomes of a pending volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    HandedOut,
    /// Its claim can still bind, and some leader may be about to write the PV.
    StillWanted,
    /// No claim can ever reach it.
    Abandoned,
}

/// `claim` and `volume` are the objects that bear the pending volume's names.
pub fn judge(
    disk: &DiskId,
    name: &VolumeName,
    pending: &Pending,
    claim: Option<&Claim>,
    volume: Option<&Volume>,
) -> Verdict {
    let is_elsewhere = |volume: &Volume| matches!(&volume.origin, Origin::Ours(attrs) if attrs.disk != *disk);
    if volume.is_some_and(|volume| !is_elsewhere(volume)) {
        return Verdict::HandedOut;
    }
    match claim.map(|claim| (claim.volume.as_deref(), claim.version.uid == pending.claim_uid)) {
        Some((None, true)) => Verdict::StillWanted,
        // The claim, or the one that it was saved from, has had a PV of this name, which may have been this volume's.
        Some((Some(bound), _)) if bound == name.as_str() && volume.is_none() => Verdict::HandedOut,
        _ => Verdict::Abandoned,
    }
}

/// The agent rolls back only a volume that is empty.
pub async fn authorize_rollback(
    state: &State,
    ports: &impl Ports,
    (place, disk): (&Place, &DiskId),
    name: &VolumeName,
    pending: &Pending,
) -> Result<Permit, Denial> {
    // The claim first: once it is gone or bound, a PV that is written later can never bind.
    let (claim, volume) = (ports.live_claim(&pending.claim).await?, ports.live_volume(name).await?);
    match judge(disk, name, pending, claim.as_ref(), volume.as_ref()) {
        Verdict::HandedOut => Err(Denial::Kept("a PV was made for it".to_owned())),
        // The cache may never see a claim that is short-lived, and then nothing would wake the caller.
        Verdict::StillWanted => Err(ApiError::Stale.into()),
        Verdict::Abandoned => {
            let call = rpc::Settle { disk: place.disk_ref(disk), volume: name.to_string(), handed_out: false };
            Ok(Permit::new(&place.node, Call::Settle(call), others(&state.cache(), (place, disk), Some(name), &[])))
        }
    }
}

/// Whether a move, a clone or a rollback still needs its seal or its copy. `claim` is the one that the volume was made for.
pub fn is_wanted<'a>(
    name: &VolumeName,
    transit: &Transit,
    mut moves: impl Iterator<Item = &'a Move>,
    mut requests: impl Iterator<Item = &'a DiskRequest>,
    claim: Option<&Claim>,
) -> bool {
    let is_cloning =
        |claim: &Claim| claim.request.is_some() && !claim.terminating && claim.own_volume().as_ref() == Some(name);
    match CopyId::from_ticket(transit.ticket.as_str()) {
        Some(CopyId::Move(uid)) => moves.any(|it| it.version.uid == uid && !it.status.phase.has_ended()),
        Some(CopyId::Clone(uid)) => claim.is_some_and(|claim| claim.version.uid == uid && is_cloning(claim)),
        Some(CopyId::RollBack(uid)) => requests.any(|it| it.version.uid == uid && it.answer.is_none()),
        // Nothing else would ever lift such a seal, or free the room of such a copy.
        None => false,
    }
}

pub async fn authorize_sweep(
    state: &State,
    ports: &impl Ports,
    (place, disk): (&Place, &DiskId),
    name: &VolumeName,
    transit: &Transit,
) -> Result<Permit, Denial> {
    let (moves, claim) = (ports.live_moves().await?, ports.live_claim(&transit.made_for.claim).await?);
    let is_roll_back = matches!(CopyId::from_ticket(transit.ticket.as_str()), Some(CopyId::RollBack(_)));
    let requests = if is_roll_back { ports.live_requests().await? } else { Vec::new() };
    if is_wanted(name, transit, moves.iter(), requests.iter(), claim.as_ref()) {
        // The cache may never see it, and then nothing would wake the caller.
        return Err(ApiError::Stale.into());
    }
    let ticket = transit.ticket.as_str();
    let is_sealed = state.cache().reports.get(place).is_some_and(|report| report.holds(name));
    let at_risk = (!is_sealed && may_be_last_copy(CopyId::from_ticket(ticket).as_ref())).then_some(name);
    permit_abort(state, ports, (&place.node, place.disk_ref(disk)), ticket.to_owned(), at_risk).await
}

pub async fn authorize_abort(
    state: &State,
    ports: &impl Ports,
    copy: &VolumeCopy,
    side: Side,
) -> Result<Permit, Denial> {
    let (disk, at_risk) = match side {
        Side::Source => (copy.source.disk_ref(), None),
        // Only the target's agent knows which disk it has chosen.
        Side::Target => (None, may_be_last_copy(Some(&copy.id)).then_some(&copy.volume)),
    };
    permit_abort(state, ports, (copy.node(side), disk), copy.id.to_string(), at_risk).await
}

/// Whether a whole copy is all that is left of its volume once the source is lost. `None` is an unknown ticket.
fn may_be_last_copy(id: Option<&CopyId>) -> bool {
    match id {
        Some(CopyId::Move(_)) | None => true,
        // It is a volume of its own, which no claim has had.
        Some(CopyId::Clone(_) | CopyId::RollBack(_)) => false,
    }
}

/// A partial copy is always erased. A whole copy of the volume `at_risk` is kept unless its source can be seen.
async fn permit_abort(
    state: &State,
    ports: &impl Ports,
    (node, disk): (&NodeName, Option<rpc::DiskRef>),
    ticket: String,
    at_risk: Option<&VolumeName>,
) -> Result<Permit, Denial> {
    let mut permit = Permit::new(node, Call::Abort(rpc::Abort { disk, ticket }), Vec::new());
    if let Some(name) = at_risk {
        permit.terms.keep_whole_copy = match ports.live_volume(name).await? {
            Some(volume) => !has_data(ports, &volume).await,
            None => !state.cache().reports.iter().any(|(place, it)| place.node != *node && it.volumes.contains(name)),
        };
    }
    Ok(permit)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model::MoveObject, testing::fixtures::read};

    #[test]
    fn only_a_clone_is_known_not_to_be_the_last_copy() {
        let verdicts = ["move-1", "snapshot-1", "clone-1"].map(|it| may_be_last_copy(CopyId::from_ticket(it).as_ref()));
        assert_eq!(verdicts, [true, true, false]);
    }

    #[test]
    fn only_the_move_that_has_issued_a_ticket_holds_its_seal_or_copy() {
        let [copying, succeeded] =
            ["move-copying", "move-succeeded"].map(|it| read::<MoveObject>(it).digest().unwrap());
        let mut damaged = copying.clone();
        damaged.set_status(crate::model::MoveStatus { source: None, ..copying.status.stored().clone() });
        let uid = &copying.version.uid;
        for (ticket, it, expected) in [
            (format!("move-{uid}"), &copying, true),
            (format!("move-{uid}"), &damaged, true),
            (format!("move-{uid}"), &succeeded, false),
            ("move-other".to_owned(), &copying, false),
            (format!("clone-{uid}"), &copying, false),
            (format!("snapshot-{uid}"), &copying, false),
        ] {
            let made_for = Pending { claim: it.spec.claim.clone(), claim_uid: String::new() };
            let transit = Transit { ticket: ticket.parse().unwrap(), made_for };
            let name = it.status.volume.as_ref().unwrap();
            assert_eq!(
                is_wanted(name, &transit, [it].into_iter(), [].into_iter(), None),
                expected,
                "{ticket}, {:?}",
                it.status.phase
            );
        }
    }
}
