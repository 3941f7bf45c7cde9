//! Tells apart the things that can happen to a volume's node and disk.

use holdfast_types::VolumeName;

use super::{Cache, Place, Report, Volume, VolumeAttributes};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    Healthy,
    /// The node is Ready, and its agent has not reported.
    Unknown,
    /// NotReady, which is no loss, however long it lasts.
    NodeDown,
    /// The node's affinity label has this value now.
    LabelChanged(Option<String>),
    DirectoryMissing,
    /// Its disk lacks it, and this place has it as an orphan. The PV is from before a move.
    DataElsewhere(Place),
    /// Its disk lacks it, and this entry of a trash was the volume.
    InTrash {
        place: Place,
        id: VolumeName,
        is_old_copy: bool,
    },
    /// The agent cannot read the pool path.
    DiskFaulty(String),
    /// The disk and the volume's record show at another place, and not at its own.
    DiskMoved(Place),
    /// The path does not show the disk, on the same machine as before.
    DiskMissing,
    /// The path does not show the disk, and the Node has another machine ID.
    MachineReplaced,
    NodeGone,
}

impl Condition {
    pub fn of(cache: &Cache, volume: &Volume, attrs: &VolumeAttributes) -> Self {
        if attrs.is_shared() {
            return Self::of_shared(cache, volume, attrs);
        }
        let gone = |condition| {
            let shows_it =
                cache.reports.iter().find(|(_, it)| it.disk.as_ref() == Some(&attrs.disk) && it.holds(&volume.name));
            shows_it
                .filter(|(place, _)| **place != attrs.place)
                .map_or(condition, |(place, _)| Self::DiskMoved(place.clone()))
        };
        let Some(node) = cache.nodes.get(&attrs.place.node) else { return gone(Self::NodeGone) };
        let report = cache.reports.get(&attrs.place);
        if let Some(report) = report {
            if let Some(fault) = &report.fault {
                return Self::DiskFaulty(fault.clone());
            }
            if report.disk.as_ref() != Some(&attrs.disk) {
                let is_replaced =
                    !attrs.machine_id.is_empty() && !node.machine_id.is_empty() && attrs.machine_id != node.machine_id;
                return gone(if is_replaced { Self::MachineReplaced } else { Self::DiskMissing });
            }
            if report.missing.contains(&volume.name) {
                return Self::of_missing(cache, volume);
            }
        }
        match &volume.pin {
            _ if !node.ready => Self::NodeDown,
            Some(pin) if node.labels.get(&pin.key) != Some(&pin.value) => {
                Self::LabelChanged(node.labels.get(&pin.key).cloned())
            }
            _ if report.is_none() => Self::Unknown,
            _ => Self::Healthy,
        }
    }

    fn of_missing(cache: &Cache, volume: &Volume) -> Self {
        match (cache.orphan_of(&volume.name), cache.trash_of(&volume.name)) {
            (Some((place, orphan)), _) if !orphan.old_copy => Self::DataElsewhere(place.clone()),
            (_, Some((place, entry))) => {
                Self::InTrash { place: place.clone(), id: entry.id.clone(), is_old_copy: entry.record.old_copy }
            }
            _ => Self::DirectoryMissing,
        }
    }

    /// No node matters to it, so only an operator can call it lost.
    fn of_shared(cache: &Cache, volume: &Volume, attrs: &VolumeAttributes) -> Self {
        match cache.reports.get(&attrs.place) {
            None => Self::Unknown,
            Some(Report { fault: Some(fault), .. }) => Self::DiskFaulty(fault.clone()),
            Some(report) if report.disk.as_ref() != Some(&attrs.disk) => Self::DiskMissing,
            Some(report) if report.missing.contains(&volume.name) => Self::of_missing(cache, volume),
            Some(_) => Self::Healthy,
        }
    }

    /// Whether the time towards `nodeLossGrace` runs.
    pub fn is_absence(&self) -> bool {
        matches!(self, Self::DiskMissing | Self::MachineReplaced | Self::NodeGone)
    }
}
