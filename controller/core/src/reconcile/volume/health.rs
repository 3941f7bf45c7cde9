//! Says in words what has happened to a volume's node or disk, and what to do about it.

use holdfast_types::text::{quoted, size};

use crate::{
    model::{Cache, Condition, Volume, VolumeAttributes},
    runtime::Reason,
    settings::OnNodeLoss,
};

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
            let what = if *is_old_copy { "An old copy of it, from before a move," } else { "Its data" };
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
        OnNodeLoss::Keep => {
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
