//! What an agent says of a pool path. A node is trusted only with its own volumes, so all of it is checked.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_proto::{DiskId, VolumeName, text::printable, wire};

use super::{ObjectKey, Place};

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
    pub missing: BTreeSet<VolumeName>,
    pub pending: BTreeMap<VolumeName, Pending>,
    pub erasures: BTreeMap<VolumeName, Erasure>,
    pub unreadable_records: Vec<String>,
}

/// The claim that an unsettled volume was made for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pending {
    pub claim: ObjectKey,
    pub claim_uid: String,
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

    /// What the [`Condition`](super::Condition) of a volume depends on.
    pub fn outline(&self) -> impl PartialEq {
        (&self.disk, &self.mount_point, &self.fault, &self.missing)
    }
    /// The disk that was seen, for a call that must reach no other.
    pub fn disk_ref(&self, place: &Place) -> Option<wire::DiskRef> {
        self.disk.as_ref().map(|id| wire::DiskRef { pool_path: place.path.to_string(), id: id.to_string() })
    }
}

impl From<wire::DiskReport> for Report {
    fn from(report: wire::DiskReport) -> Self {
        let text = |text: &String| (!text.is_empty()).then(|| printable(text, MAX_TEXT_BYTES));
        let pending = |volume: wire::Volume| {
            let claim = ObjectKey::new(&volume.claim_namespace, &volume.claim_name)?;
            Some((volume.name.parse().ok()?, Pending { claim, claim_uid: volume.claim_uid }))
        };
        let erasure = |erasure: wire::Erasure| {
            let idle = text(&erasure.failure).map_or(Erasure::Waiting, Erasure::Failed);
            Some((erasure.volume.parse().ok()?, if erasure.running { Erasure::Running } else { idle }))
        };
        Self {
            disk: report.disk_id.parse().ok(),
            mount_point: printable(&report.mount_point, 1024),
            fault: None,
            unwritable: text(&report.unwritable),
            volumes: report.volumes.iter().filter_map(|name| name.parse().ok()).collect(),
            missing: report.missing.iter().filter_map(|name| name.parse().ok()).collect(),
            pending: report.pending.into_iter().take(MAX_PENDING).filter_map(pending).collect(),
            erasures: report.erasures.into_iter().filter_map(erasure).collect(),
            unreadable_records: report.unreadable_records.iter().filter_map(text).take(10).collect(),
        }
    }
}
