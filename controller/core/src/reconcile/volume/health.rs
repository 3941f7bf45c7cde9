//! Says in words what has happened to a volume's node or disk, and what to do about it.

use holdfast_types::text::{quoted, size};

use crate::{
    model::{Cache, Condition, Phase, Volume, VolumeAttributes},
    runtime::{Event, InvolvedObject, Reason},
    settings::OnNodeLoss,
};

/// A cluster may have thousands of adopted PVs, and each Warning is repeated for as long as it holds.
const MAX_WARNED_OF_STAND_IN: usize = 25;

pub fn explain(condition: &Condition, volume: &Volume, attrs: &VolumeAttributes) -> Option<(Reason, String)> {
    let (node, path, disk) = (&attrs.place.node, &attrs.place.path, &attrs.disk);
    let forget = format!("If it will not return, run `kubectl holdfast forget {node} --path {path}`");
    let outlook = outlook(volume, attrs);
    Some(match condition {
        Condition::Healthy | Condition::Unknown => return None,
        Condition::NodeDown => (
            Reason::NodeDown,
            format!(
                "Node {node}, which holds the data, is not Ready. Bring it back. If it is gone for good, delete the Node"
            ),
        ),
        Condition::NodeGone => {
            (Reason::NodeGone, format!("Node {node}, which held the data, is gone from the cluster. {outlook}"))
        }
        Condition::MachineReplaced => (
            Reason::MachineReplaced,
            format!(
                "Node {node} is another machine now, and {path} does not have disk {disk}. Attach the old disk. \
                 {outlook}"
            ),
        ),
        Condition::DiskMissing => (
            Reason::DiskMissing,
            format!(
                "Disk {disk} is not mounted: {path} on node {node} does not have it. Mount it again. {forget}. \
                 {outlook}"
            ),
        ),
        Condition::DiskFaulty(why) => {
            (Reason::DiskFaulty, format!("The disk at {path} on node {node} cannot be read: {why}. {forget}"))
        }
        Condition::DiskMoved(place) => (
            Reason::DiskMoved,
            format!(
                "The disk is no longer at {}, but at {place}. Run `kubectl holdfast repair` to pin the volume there",
                attrs.place
            ),
        ),
        Condition::DirectoryMissing => (
            Reason::DirectoryMissing,
            format!(
                "The directory {} is missing on node {node}, though its disk is there. Holdfast makes no empty one in its \
                 place: put it back, or delete the claim",
                quoted(&path.join(&attrs.directory))
            ),
        ),
        Condition::DataElsewhere(place) => (
            Reason::DataElsewhere,
            format!(
                "The PV names {}, but the volume's data is in {place}, so the PV is probably from before a move. Run \
                 `kubectl holdfast repair {}` to pin it there",
                attrs.place, volume.name
            ),
        ),
        Condition::InTrash { place, id, is_old_copy } => {
            let what = if *is_old_copy { "An old copy of it, from before a move or failover," } else { "Its data" };
            let message = format!(
                "The volume's directory is missing on node {node}. {what} is kept in the trash of {place}. To put that \
                 back, run `kubectl holdfast restore {id}`"
            );
            (Reason::VolumeInTrash, message)
        }
        Condition::LabelChanged(value) => {
            let pin = volume.pin.as_ref()?;
            let now = value.as_deref().map_or("gone".to_owned(), quoted);
            let message = format!(
                "The volume is pinned to {}={}, but on node {node} that label is {now} now. Put it back, or run `kubectl \
                 holdfast repair`",
                pin.key, pin.value
            );
            (Reason::AffinityLabelChanged, message)
        }
    })
}

/// The sentences that name another copy of a volume which is out of reach, if there is one.
pub fn other_copy(cache: &Cache, condition: &Condition, volume: &Volume) -> String {
    if !condition.is_absence() && !matches!(condition, Condition::NodeDown | Condition::DirectoryMissing) {
        return String::new();
    }
    let (what, place, command) = match (cache.orphan_of(&volume.name), cache.trash_of(&volume.name)) {
        (Some((place, orphan)), _) => (orphan, place, format!("repair {} --node {}", volume.name, place.node)),
        (None, Some((place, entry))) => (&entry.record, place, format!("restore {}", entry.id)),
        (None, None) => return String::new(),
    };
    let what = if what.old_copy { "An old copy" } else { "Another copy" };
    format!(". {what} of the volume is kept in {place}; to go on with that one, run `kubectl holdfast {command}`")
}

/// For a volume whose node and disk are in order.
pub fn explain_size(cache: &Cache, volume: &Volume, attrs: &VolumeAttributes) -> Option<(Reason, String)> {
    let report = cache.reports.get(&attrs.place)?;
    if let Some(fault) = report.volume_faults.get(&volume.name) {
        return Some((Reason::VolumeFaulty, format!("On node {}, {fault}", attrs.place.node)));
    }
    let usage = report.usage.get(&volume.name).filter(|usage| attrs.limit.is_none() && usage.bytes > volume.bytes)?;
    let message = format!(
        "The volume holds {} in {} files and folders, and {} was requested. Nothing stops it from filling the disk at {}; \
         remove data, or raise the request",
        size(usage.bytes),
        usage.inodes,
        size(volume.bytes),
        attrs.place
    );
    Some((Reason::VolumeOverRequest, message))
}

fn outlook(volume: &Volume, attrs: &VolumeAttributes) -> String {
    match attrs.policy.on_node_loss {
        _ if volume.is_due() => "Cleanup waits for it".to_owned(),
        _ if attrs.replacement.is_some() => "The claim is being made again, empty".to_owned(),
        OnNodeLoss::Failover if !attrs.standbys.is_empty() => format!(
            "After {} the claim fails over to its standby, unless an Event FailoverWaiting says why not",
            attrs.policy.grace_text()
        ),
        OnNodeLoss::Keep if !attrs.standbys.is_empty() => {
            "The claim is kept for its return; to go on with its standby, run `kubectl holdfast failover`".to_owned()
        }
        OnNodeLoss::Keep | OnNodeLoss::Failover => {
            "The claim is kept for its return; delete the claim to start again with an empty volume".to_owned()
        }
        OnNodeLoss::Recreate => crate::reconcile::recreation::outlook(attrs),
    }
}

/// For a PV whose affinity is in `matchFields`.
pub fn explain_unpinned(volume: &Volume) -> Option<String> {
    let (node, name) = (volume.field_node.as_ref()?, &volume.name);
    Some(format!(
        "PV {name} names node {node} in matchFields, which pins nothing: a pod can start on any node, with an empty \
         directory. Run `kubectl holdfast repair {name}`, which leaves running pods alone"
    ))
}

/// Whether it is an adopted PV in use, whose type lets a pod start though the directory is absent.
pub fn is_lax(volume: &Volume) -> bool {
    let is_settled = volume.phase == Phase::Bound && !volume.terminating && volume.field_node.is_none();
    volume.makes_stand_in && is_settled && volume.attrs().is_some_and(|it| it.local_path.is_some() && !it.is_in_flux())
}

/// Whether a kubelet that may have to mount the volume is known not to see it.
pub fn is_hidden(cache: &Cache, attrs: &VolumeAttributes) -> bool {
    let mut elsewhere = cache.reports.keys().filter(|place| place.path == attrs.place.path);
    cache.is_hidden_from_kubelet(&attrs.place)
        || (attrs.is_shared() && elsewhere.any(|place| cache.is_hidden_from_kubelet(place)))
}

/// Whether it [is lax](is_lax), and `repair` can end that now.
pub fn may_start_empty(cache: &Cache, volume: &Volume) -> bool {
    let attrs = volume.attrs().filter(|_| is_lax(volume));
    attrs.is_some_and(|attrs| !is_hidden(cache, attrs) && Condition::of(cache, volume, attrs) == Condition::Healthy)
}

/// For the PV and its claim, if it is among the first by name that [may start empty](may_start_empty).
pub fn stand_in_warnings(cache: &Cache, volume: &Volume) -> Vec<Event> {
    let mut earlier = cache.volumes.range(..volume.name.clone()).rev().filter(|(_, it)| may_start_empty(cache, it));
    if !may_start_empty(cache, volume) || earlier.nth(MAX_WARNED_OF_STAND_IN - 1).is_some() {
        return Vec::new();
    }
    let message = format!(
        "If the disk were missing, a pod would start on an empty directory, since the hostPath of PV {0} does not have \
         the type Directory. Run `kubectl holdfast repair {0}`, which leaves running pods alone. Not every such PV gets \
         this Event; `kubectl holdfast repair --require-directory` converts them all",
        volume.name
    );
    let subjects = cache.claim_of(volume).map(InvolvedObject::from).into_iter().chain([InvolvedObject::from(volume)]);
    subjects.map(|subject| Event::warning(subject, Reason::MayStartEmpty, message.clone())).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{keys, testing::cluster as testing};

    #[test]
    fn only_a_few_pvs_that_can_be_converted_are_warned_of() {
        let mut cache = testing::cache();
        for name in (0..100).map(|number| number.to_string()) {
            let host_path = json!({"path": format!("/data/{name}"), "type": "DirectoryOrCreate"});
            let metadata = json!({"annotations": {keys::PROVISIONED_BY: "rancher.io/local-path"}});
            testing::volume(
                &mut cache,
                &name,
                json!({"metadata": metadata, "spec": {"local": null, "hostPath": host_path}}),
            );
        }
        let warned = |cache: &Cache| {
            let volumes = cache.volumes.values().filter(|it| !stand_in_warnings(cache, it).is_empty());
            volumes.map(|it| it.name.to_string()).collect::<Vec<_>>()
        };
        assert_eq!((warned(&cache).len(), &*warned(&cache)[0]), (MAX_WARNED_OF_STAND_IN, "pvc-0"));
        testing::survey(&mut cache, |survey| survey.missing = ["pvc-0".parse().unwrap()].into());
        assert_eq!((warned(&cache).len(), &*warned(&cache)[0]), (MAX_WARNED_OF_STAND_IN, "pvc-1"));
        testing::survey(&mut cache, |survey| survey.hidden_from_kubelet = true);
        assert!(warned(&cache).is_empty());
    }
}
