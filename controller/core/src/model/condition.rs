//! Tells apart the things that can happen to a volume's node and disk.

use holdfast_types::VolumeName;

use super::{Home, Place, Report, Volume, World};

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
    pub fn of(world: &World, volume: &Volume, home: &Home) -> Self {
        if home.is_shared() {
            return Self::of_shared(world, volume, home);
        }
        let gone = |condition| {
            let shows_it =
                world.reports.iter().find(|(_, it)| it.disk.as_ref() == Some(&home.disk) && it.holds(&volume.name));
            shows_it
                .filter(|(place, _)| **place != home.place)
                .map_or(condition, |(place, _)| Self::DiskMoved(place.clone()))
        };
        let Some(node) = world.nodes.get(&home.place.node) else { return gone(Self::NodeGone) };
        let report = world.reports.get(&home.place);
        if let Some(report) = report {
            if let Some(fault) = &report.fault {
                return Self::DiskFaulty(fault.clone());
            }
            if report.disk.as_ref() != Some(&home.disk) {
                let is_replaced =
                    !home.machine_id.is_empty() && !node.machine_id.is_empty() && home.machine_id != node.machine_id;
                return gone(if is_replaced { Self::MachineReplaced } else { Self::DiskMissing });
            }
            if report.missing.contains(&volume.name) {
                return Self::of_missing(world, volume);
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

    fn of_missing(world: &World, volume: &Volume) -> Self {
        match (world.orphan_of(&volume.name), world.trash_of(&volume.name)) {
            (Some((place, orphan)), _) if !orphan.old_copy => Self::DataElsewhere(place.clone()),
            (_, Some((place, entry))) => {
                Self::InTrash { place: place.clone(), id: entry.id.clone(), is_old_copy: entry.record.old_copy }
            }
            _ => Self::DirectoryMissing,
        }
    }

    /// No node matters to it, so only an operator can call it lost.
    fn of_shared(world: &World, volume: &Volume, home: &Home) -> Self {
        match world.reports.get(&home.place) {
            None => Self::Unknown,
            Some(Report { fault: Some(fault), .. }) => Self::DiskFaulty(fault.clone()),
            Some(report) if report.disk.as_ref() != Some(&home.disk) => Self::DiskMissing,
            Some(report) if report.missing.contains(&volume.name) => Self::of_missing(world, volume),
            Some(_) => Self::Healthy,
        }
    }

    /// Whether the time towards `nodeLossGrace` runs.
    pub fn is_absence(&self) -> bool {
        matches!(self, Self::DiskMissing | Self::MachineReplaced | Self::NodeGone)
    }
}
