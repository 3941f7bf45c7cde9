//! What an agent says of a pool path. A node is trusted only with its own volumes, so all of it is checked.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_types::{Backend, DiskId, MAX_SNAPSHOTS, MAX_STANDBYS, VolumeName, rpc, text::printable};

use super::{
    ObjectKey, Place, Standby, TrashEntry, figure,
    snapshot::{Handle, SnapshotRecord},
};

const MAX_TEXT_BYTES: usize = 700;
/// Each can cost two API requests.
const MAX_PENDING: usize = 500;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub disk: Option<DiskId>,
    pub mount_point: String,
    /// Why the agent cannot tell what the path shows. Nothing else is filled in then.
    pub fault: Option<String>,
    pub unwritable: Option<String>,
    /// Those that were handed out.
    pub volumes: BTreeSet<VolumeName>,
    /// Some PV has no record here, and its directory could not be examined.
    pub is_partial: bool,
    pub missing: BTreeSet<VolumeName>,
    pub pending: BTreeMap<VolumeName, Pending>,
    pub transits: BTreeMap<VolumeName, Transit>,
    pub erasures: BTreeMap<VolumeName, Erasure>,
    pub trash: BTreeMap<VolumeName, TrashEntry>,
    /// These two count the entries that are not listed, too.
    pub trash_count: u64,
    pub trash_bytes: u64,
    pub unreadable_records: Vec<String>,
    pub space: Option<rpc::Space>,
    pub volatile_type: String,
    pub misplaced: Option<String>,
    pub obstacles: BTreeMap<Backend, String>,
    pub not_exclusive: Option<String>,
    /// The kubelet runs in a container, where the path leads elsewhere.
    pub hidden_from_kubelet: bool,
    pub usage: BTreeMap<VolumeName, Usage>,
    /// Those that use more than was requested.
    pub excess: BTreeSet<VolumeName>,
    pub volume_faults: BTreeMap<VolumeName, String>,
    /// The disk that was copied to this one by hand.
    pub replaces: Option<DiskId>,
    /// Those that have the very directory of another.
    pub sharing: BTreeSet<VolumeName>,
    /// Of the volumes and of the trash.
    pub old_copies: BTreeSet<VolumeName>,
    /// Those whose record may name another claim than they were made for.
    pub rebound: BTreeMap<VolumeName, String>,
    pub snapshots: BTreeMap<VolumeName, SnapshotRecord>,
    /// Why no pod on the node can be paused.
    pub cannot_pause: Option<String>,
    /// These two are by ID. A mirror has its volume's name.
    pub standbys: BTreeMap<VolumeName, Standby>,
    pub mirrors: BTreeMap<VolumeName, VolumeName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Usage {
    pub bytes: u64,
    pub inodes: u64,
}

/// The claim that an unsettled volume was made for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pending {
    pub claim: ObjectKey,
    pub claim_uid: String,
}

/// A volume that is sealed for a move, or a copy that is arriving.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transit {
    pub ticket: VolumeName,
    pub made_for: Pending,
}

/// The state of condemned data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Erasure {
    Waiting,
    /// The agent is at it.
    Running,
    /// The agent tried.
    Failed(String),
}

impl Report {
    pub fn holds(&self, volume: &VolumeName) -> bool {
        self.volumes.contains(volume) || self.pending.contains_key(volume)
    }

    /// Whether the volume is there, on this disk, with its directory.
    pub fn has_data_of(&self, volume: &VolumeName, disk: &DiskId) -> bool {
        self.disk.as_ref() == Some(disk) && self.volumes.contains(volume) && !self.missing.contains(volume)
    }

    /// The snapshot of this handle, if it is whole.
    pub fn whole(&self, handle: &Handle) -> Option<&SnapshotRecord> {
        self.snapshots.get(&handle.id).filter(|it| it.taken.is_some() && self.disk.as_ref() == Some(&handle.disk))
    }

    /// Why the path leads where no pool with these rules may.
    pub fn obstacle(&self, rules: &rpc::PoolRules) -> Option<&String> {
        self.misplaced.as_ref().or(self.not_exclusive.as_ref().filter(|_| !rules.guest))
    }

    /// Whether the kubelet probably keeps its own files and the images on the same file system.
    pub fn is_on_system_disk(&self) -> bool {
        ["/", "/var", "/var/lib"].contains(&self.mount_point.as_str())
    }

    /// What the Events of a volume depend on.
    pub fn outline(&self) -> impl PartialEq {
        let of_path = (&self.disk, &self.mount_point, &self.fault, self.hidden_from_kubelet);
        (of_path, &self.missing, &self.volume_faults, &self.excess, &self.old_copies)
    }

    /// The disk that was seen, for a call that must reach no other.
    pub fn disk_ref(&self, place: &Place) -> Option<rpc::DiskRef> {
        place.disk_ref(self.disk.as_ref()?)
    }
}

impl From<rpc::DiskReport> for Report {
    fn from(report: rpc::DiskReport) -> Self {
        let text = |text: &String| (!text.is_empty()).then(|| printable(text, MAX_TEXT_BYTES));
        let pending = |volume: rpc::Volume| {
            let claim = ObjectKey::new(&volume.claim_namespace, &volume.claim_name)?;
            Some((volume.name.parse().ok()?, Pending { claim, claim_uid: volume.claim_uid }))
        };
        let transit = |it: &rpc::Transit| {
            let (name, made_for) = pending(it.volume.clone()?)?;
            Some((name, Transit { ticket: it.ticket.parse().ok()?, made_for }))
        };
        let erasure = |erasure: rpc::Erasure| {
            let idle = text(&erasure.failure).map_or(Erasure::Waiting, Erasure::Failed);
            Some((erasure.volume.parse().ok()?, if erasure.running { Erasure::Running } else { idle }))
        };
        let usage = |usage: &rpc::Usage| {
            Some((usage.volume.parse().ok()?, Usage { bytes: figure(usage.bytes), inodes: figure(usage.inodes) }))
        };
        let obstacle = |it: &rpc::Obstacle| Some((Backend::named(it.limit())?, text(&it.reason)?));
        let names =
            |names: &[String]| -> BTreeSet<VolumeName> { names.iter().filter_map(|it| it.parse().ok()).collect() };
        let (old_copies, deleted) = (names(&report.old_copies), names(&report.deleted));
        let entry = |entry| {
            let mut entry = TrashEntry::checked(entry)?;
            (entry.deleted, entry.record.old_copy) = (deleted.contains(&entry.id), old_copies.contains(&entry.id));
            let note = report.claim_notes.get(entry.id.as_str());
            (entry.claim_created, entry.replaced) = (note.map(|it| it.created), note.is_some_and(|it| it.replaced));
            Some((entry.id.clone(), entry))
        };
        let snapshots = report.snapshots.into_iter().take(MAX_SNAPSHOTS).filter_map(SnapshotRecord::checked);
        Self {
            snapshots: snapshots.map(|it| (it.id.clone(), it)).collect(),
            standbys: report.standbys.into_iter().take(MAX_STANDBYS).filter_map(Standby::checked).collect(),
            mirrors: report
                .mirrors
                .iter()
                .filter_map(|(id, name)| Some((id.parse().ok()?, name.parse().ok()?)))
                .collect(),
            cannot_pause: text(&report.cannot_pause),
            trash: report.trash.into_iter().filter_map(entry).collect(),
            replaces: report.replaces.parse().ok(),
            sharing: names(&report.sharing),
            rebound: report
                .rebound
                .iter()
                .filter_map(|(name, claim)| Some((name.parse().ok()?, text(claim)?)))
                .collect(),
            old_copies,
            space: report.space,
            transits: report.transits.iter().take(MAX_PENDING).filter_map(transit).collect(),
            volatile_type: printable(&report.volatile_type, 40),
            misplaced: text(&report.misplaced),
            obstacles: report.obstacles.iter().filter_map(obstacle).collect(),
            not_exclusive: text(&report.not_exclusive),
            hidden_from_kubelet: report.hidden_from_kubelet,
            usage: report.usage.iter().filter_map(usage).collect(),
            excess: report
                .usage
                .iter()
                .filter(|it| it.exceeds_request)
                .filter_map(|it| it.volume.parse().ok())
                .collect(),
            volume_faults: report
                .volume_faults
                .iter()
                .filter_map(|(name, why)| Some((name.parse().ok()?, text(why)?)))
                .collect(),
            disk: report.disk_id.parse().ok(),
            mount_point: printable(&report.mount_point, 1024),
            fault: None,
            is_partial: false,
            unwritable: text(&report.unwritable),
            volumes: names(&report.volumes),
            missing: names(&report.missing),
            pending: report.pending.into_iter().take(MAX_PENDING).filter_map(pending).collect(),
            erasures: report.erasures.into_iter().filter_map(erasure).collect(),
            trash_count: figure(report.trash_count),
            trash_bytes: figure(report.trash_bytes),
            unreadable_records: report.unreadable_records.iter().filter_map(text).take(10).collect(),
        }
    }
}
