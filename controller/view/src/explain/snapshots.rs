//! Why a snapshot of a claim is not ready.

use holdfast_core::model::{
    Claim,
    snapshot::{ContentState, Snapshot},
};

use super::{
    Facts,
    finding::{Finding, kubectl},
};

pub fn diagnose(facts: &Facts<'_>, claim: &Claim) -> Vec<Finding> {
    let is_ours = facts.cache.bound_volume(claim).is_some();
    facts.cache.unready_snapshots_of(&claim.key).filter(|_| is_ours).map(|it| of_snapshot(facts, claim, it)).collect()
}

fn of_snapshot(facts: &Facts<'_>, claim: &Claim, snapshot: &Snapshot) -> Finding {
    let (name, state) = (&snapshot.key.name, facts.cache.content_of(snapshot).map(|it| &it.state));
    let delete = kubectl("delete volumesnapshot", &snapshot.key);
    let cause = match (state, facts.context.warnings.get(&snapshot.version.uid)) {
        (Some(ContentState::Failed(why)), _) => {
            return Finding::new(format!("VolumeSnapshot {name} has failed. {why}")).run([delete]);
        }
        (Some(ContentState::Ready), _) => {
            "Its data is whole, and no snapshot-controller has said so; install or start that"
        }
        (_, Some(warning)) => warning,
        (Some(ContentState::Unready), None) => "Its data is being copied",
        (None, None) => "Holdfast has not begun it; check the chart value snapshots.enabled",
    };
    let holds = if claim.terminating { ", and keeps the claim until it is" } else { "" };
    Finding::new(format!("VolumeSnapshot {name} is not ready{holds}. {cause}"))
        .run([kubectl("describe volumesnapshot", &snapshot.key)])
}
