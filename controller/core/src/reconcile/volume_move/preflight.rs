//! What would go wrong with a move, found out while it can still be given up.

use holdfast_types::VolumeName;

use crate::{
    model::{
        Move, Stamp, Volume, World,
        pv::{self, Succession},
    },
    reconcile::disk,
    runtime::{ApiError, Ports, State, Write, gate},
};

/// Why a move that has not begun is not run. Backup tools make it again with its annotations, and GitOps tools without.
pub fn has_run_before(world: &World, it: &Move) -> Option<String> {
    // One that follows a pod ends by itself when no pod needs it.
    if !it.status.state().is_waiting() || it.spec.follows.is_some() {
        return None;
    }
    let home = world.claims.get(&it.spec.claim).and_then(|claim| world.volume_of(claim)?.home());
    let has_run = it.stamp == Stamp::MadeAgain || home.is_some_and(|home| home.has_moved_by(&it.fingerprint()));
    (has_run && home.is_none_or(|home| it.spec.to.as_ref() != Some(&home.place.node))).then(|| {
        "This VolumeMove was made again from an earlier one, for example by a restore, so it does not run. To move the \
         volume, create a VolumeMove with another name"
            .to_owned()
    })
}

/// Why the volume must stay where it is. It completes "because".
pub async fn objection(state: &State, ports: &impl Ports, name: &VolumeName) -> Result<Option<String>, ApiError> {
    let old = ports.live_object(name).await?;
    let volume = old.clone().and_then(Volume::digest);
    // The next step ends a move whose PV has changed.
    let (Some(old), Some((volume, home))) = (old, volume.as_ref().and_then(|it| Some((it, it.home()?)))) else {
        return Ok(None);
    };
    let (report, others) = {
        let world = state.world();
        if let Some(other) =
            world.foreign_user(&home.place, &home.path()).or_else(|| world.unrecorded_twin(volume, home))
        {
            return Ok(Some(gate::named_by(&other.name)));
        }
        let report = world.reports.get(&home.place).filter(|it| it.sharing.contains(name)).cloned();
        (report, gate::others(&world, (&home.place, &home.disk), Some(name), &[]))
    };
    if let Some(report) = report {
        let _or_the_seal_is_refused = disk::drop_superseded(state, ports, &home.place, &report).await;
    }
    // If the agent cannot tell now, the gate keeps the old copy for such a PV.
    let findings = gate::examine(ports, &home.place, [&home.directory], others, false).await;
    if let Some(finding) = findings.unwrap_or_default().into_iter().find(|it| !it.named_by.is_empty()) {
        return Ok(Some(gate::named_by(finding.named_by)));
    }
    match ports.write(Write::RehearseReplacement(Box::new(pv::successor(old, &Succession::default())))).await {
        Err(ApiError::Refused(why)) => Ok(Some(cannot_replace(&why))),
        outcome => outcome.map(|()| None),
    }
}

/// Completes "because".
pub fn cannot_replace(refusal: &str) -> String {
    format!(
        "a move deletes the PV and creates it again, and the API server refuses that. Exempt Holdfast's service \
         account from this rule: {refusal}"
    )
}
