//! A copy of a volume on another node: where a PV says that it is, and what that node says of it.

use holdfast_types::{DiskId, NodeName, PoolPath, VolumeName, rpc};
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{ObjectKey, Place, figure, short_hash, snapshot::Taken};

/// An entry of a PV's annotation. No other standby is sent the volume's data, or is ever failed over to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StandbyRef {
    /// New each time that one is placed, so that no earlier one in that place is taken for it.
    pub id: VolumeName,
    pub node: NodeName,
    pub path: PoolPath,
}

/// A standby that a disk has. It is a node's word, and the Survey object stores it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Standby {
    pub volume: VolumeName,
    pub claim: ObjectKey,
    pub claim_uid: String,
    /// Where the volume was when it was last sent.
    pub source_node: NodeName,
    pub source_disk: DiskId,
    pub bytes: u64,
    pub entries: u64,
    /// The latest generation that its whole group has received.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub whole: Option<Taken>,
    /// A later one, which the others may not have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<Taken>,
}

/// One instant that a standby holds. A VolumeMove's status stores the one that it fails over to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Generation {
    #[serde(flatten)]
    pub standby: StandbyRef,
    pub disk_id: DiskId,
    pub cut: u64,
    /// In nanoseconds since 1970.
    pub at: i64,
}

/// What this leader has seen of a volume's standby. It is ahead of the reports while a volume is idle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StandbyFigures {
    /// Since when it has known that the volume is to have one, in seconds since 1970.
    pub since: i64,
    pub latest: Option<Taken>,
    pub sent_bytes: u64,
}

impl StandbyRef {
    pub fn place(&self) -> Place {
        Place { node: self.node.clone(), path: self.path.clone() }
    }

    /// The name of the mirror from which a volume's standbys are sent.
    pub fn mirror_of(volume: &VolumeName) -> String {
        format!("mirror-{}", short_hash(volume.as_str()))
    }
}

impl Standby {
    pub fn checked(standby: rpc::Standby) -> Option<(VolumeName, Self)> {
        let (volume, totals) = (standby.volume?, standby.totals.unwrap_or_default());
        let checked = Self {
            volume: volume.name.parse().ok()?,
            claim: ObjectKey::new(&volume.claim_namespace, &volume.claim_name)?,
            claim_uid: holdfast_types::text::printable(&volume.claim_uid, 64),
            source_node: standby.source_node.parse().ok()?,
            source_disk: standby.source_disk.parse().ok()?,
            bytes: figure(totals.bytes),
            entries: figure(totals.entries),
            whole: standby.whole.map(Into::into),
            next: standby.next.map(Into::into),
        };
        Some((standby.id.parse().ok()?, checked))
    }

    pub fn generations(&self) -> impl Iterator<Item = Taken> + use<> {
        self.whole.into_iter().chain(self.next)
    }

    pub fn holds(&self, cut: u64) -> Option<Taken> {
        self.generations().find(|it| it.cut == cut)
    }
}

impl Generation {
    /// As RFC 3339, in UTC and to the nanosecond.
    pub fn instant(&self) -> String {
        Timestamp::from_nanosecond(self.at.into()).unwrap_or_default().to_string()
    }

    pub fn seconds(&self) -> i64 {
        self.at.div_euclid(1_000_000_000)
    }

    pub fn standby_ref(&self) -> rpc::StandbyRef {
        let (disk, id) = (self.standby.place().disk_ref(&self.disk_id), self.standby.id.to_string());
        rpc::StandbyRef { disk, id, cut: Some(self.cut) }
    }
}
