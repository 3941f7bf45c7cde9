//! The warnings that come with a new volume.

use holdfast_types::text::size;

use super::create::CreateRequest;
use crate::{
    model::{Cache, VolumeAttributes},
    runtime::Reason,
};

/// With less than this share of its images' file system free, a stock kubelet evicts pods.
const EVICTION_SHARE: f64 = 0.15;

pub fn caveats(cache: &Cache, create: &CreateRequest, attrs: &VolumeAttributes) -> Vec<(Reason, String)> {
    let all = [
        (Reason::NodeMayVanish, short_lived_node(create, attrs)),
        (Reason::MayNotFit, eviction(cache, create, attrs)),
        (Reason::ConfigRejected, earlier_config(cache, attrs)),
    ];
    all.into_iter().filter_map(|(reason, message)| Some((reason, message?))).collect()
}

/// For data that is meant to be kept, on a node that no annotation can keep.
fn short_lived_node(create: &CreateRequest, attrs: &VolumeAttributes) -> Option<String> {
    let why = create.node.why_at_risk(&attrs.policy).filter(|_| attrs.local_path.is_none())?;
    Some(format!(
        "Node {} {why}. The data would be lost and the pod left waiting; keep the pod off such nodes, or use a class \
         with onNodeLoss recreate",
        create.node.name
    ))
}

fn eviction(cache: &Cache, create: &CreateRequest, attrs: &VolumeAttributes) -> Option<String> {
    let report = cache.reports.get(&attrs.place).filter(|it| it.is_on_system_disk() && attrs.local_path.is_none())?;
    let (space, bytes) = (report.space?, create.call.volume.as_ref()?.bytes);
    let spare = space.free.checked_sub((space.total as f64 * EVICTION_SHARE) as u64).filter(|spare| *spare < bytes)?;
    Some(format!(
        "The volume shares the system's disk of node {}. Once it takes {}, less than 15% of that is free, and a stock \
         kubelet evicts pods; give the pool a disk of its own, or a reserve of 20%",
        create.node.name,
        size(spare)
    ))
}

fn earlier_config(cache: &Cache, attrs: &VolumeAttributes) -> Option<String> {
    let why = cache.takeover.as_ref()?.refusal.as_ref().filter(|_| attrs.local_path.is_some())?;
    Some(format!(
        "The volume is in {}, as the last good config.json says. The present one is refused: {why}",
        attrs.place
    ))
}
