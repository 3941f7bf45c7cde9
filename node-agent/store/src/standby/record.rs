//! The record of a standby or a mirror. It is part of the stored format.

use std::collections::BTreeMap;

use holdfast_fs::{Dir, FsError, MirrorPair};
use holdfast_types::{DiskId, NodeName, VolumeName, rpc};
use serde::{Deserialize, Serialize};

use crate::{
    error::Unreadable,
    format::Stored,
    record::Record,
    snapshot_record::Cut,
    trash_entry::{ids_in, read_beside},
};

/// The two copies of a standby.
pub const INCOMING: &str = "incoming";
pub const KEPT: &str = "kept";

/// The standbys and mirrors that have a directory.
pub type StandbyRecords = BTreeMap<VolumeName, Result<StandbyRecord, Unreadable>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StandbyRecord {
    pub volume: Record,
    /// A mirror shares its blocks with its volume, and a standby's two copies share theirs.
    pub shares_blocks: bool,
    #[serde(flatten)]
    pub role: Role,
}

impl Stored for StandbyRecord {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "camelCase")]
pub enum Role {
    /// Its files may be in any state, and only the agent's memory says more.
    Mirror,
    Standby(Standby),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Standby {
    pub source_node: NodeName,
    pub source_disk: DiskId,
    /// These two are of the latest cut that it was to receive.
    pub bytes: u64,
    pub entries: u64,
    /// The room for both copies, and for the volume that it may become.
    pub reserved: u64,
    /// The part of that which the disk's free space lacks already.
    pub filled: u64,
    #[serde(flatten)]
    pub stage: Stage,
}

/// Which instant each copy holds. A copy is changed only while this says nothing of it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "stage", rename_all = "camelCase")]
pub enum Stage {
    Receiving {
        kept: Option<Cut>,
    },
    /// Other standbys of its group may not have that cut yet, so the one before it stays.
    Received {
        kept: Option<Cut>,
        incoming: Cut,
    },
    /// All have it, and the kept copy is being brought level.
    Keeping {
        incoming: Cut,
    },
    Level {
        both: Cut,
    },
}

impl Stage {
    pub fn incoming(self) -> Option<Cut> {
        match self {
            Self::Receiving { .. } => None,
            Self::Received { incoming, .. } | Self::Keeping { incoming } | Self::Level { both: incoming } => {
                Some(incoming)
            }
        }
    }

    pub fn kept(self) -> Option<Cut> {
        match self {
            Self::Receiving { kept } | Self::Received { kept, .. } => kept,
            Self::Keeping { .. } => None,
            Self::Level { both } => Some(both),
        }
    }

    /// The generation that its whole group has.
    pub fn whole(self) -> Option<Cut> {
        if let Self::Keeping { incoming } = self { Some(incoming) } else { self.kept() }
    }

    /// A later one than that.
    pub fn next(self) -> Option<Cut> {
        if let Self::Received { incoming, .. } = self { Some(incoming) } else { None }
    }

    /// What is true of the copies that are there. One is taken away by a single rename, and its record follows.
    fn given(self, has_incoming: bool, has_kept: bool) -> Self {
        let kept = self.kept().filter(|_| has_kept);
        match (self, self.incoming().filter(|_| has_incoming)) {
            (_, None) => Self::Receiving { kept },
            (Self::Received { .. }, Some(incoming)) => Self::Received { kept, incoming },
            (_, Some(incoming)) if kept.is_none() => Self::Keeping { incoming },
            (_, Some(both)) => Self::Level { both },
        }
    }
}

impl StandbyRecord {
    pub fn standby(&self) -> Option<&Standby> {
        if let Role::Standby(standby) = &self.role { Some(standby) } else { None }
    }
}

impl Standby {
    pub fn totals(&self) -> rpc::Totals {
        rpc::Totals { bytes: self.bytes, entries: self.entries }
    }

    pub fn describe(&self, id: &VolumeName, volume: &Record) -> rpc::Standby {
        let (name, claim) = (volume.name.to_string(), volume.claim.clone());
        let (claim_namespace, claim_name, claim_uid) = (claim.namespace, claim.name, claim.uid);
        rpc::Standby {
            id: id.to_string(),
            volume: Some(rpc::Volume { name, claim_namespace, claim_name, claim_uid, ..rpc::Volume::default() }),
            source_node: self.source_node.to_string(),
            source_disk: self.source_disk.to_string(),
            totals: Some(self.totals()),
            whole: self.stage.whole().map(Into::into),
            next: self.stage.next().map(Into::into),
        }
    }
}

pub fn read(standbys: &Dir, id: &VolumeName) -> Result<StandbyRecord, Unreadable> {
    let mut record: StandbyRecord = read_beside(standbys, id)?;
    let has = |copy: &str| -> Result<bool, FsError> {
        let dir = standbys.open(id.as_str())?.map(|home| home.open(copy)).transpose()?.flatten();
        dir.map_or(Ok(false), |dir| dir.has(&MirrorPair::DATA.to_string_lossy()))
    };
    if let Role::Standby(standby) = &mut record.role {
        let damaged =
            |error: FsError| Unreadable::Damaged { path: standbys.path_of(id.as_str()), cause: error.to_string() };
        standby.stage = standby.stage.given(has(INCOMING).map_err(damaged)?, has(KEPT).map_err(damaged)?);
    }
    Ok(record)
}

/// Reads the records that are new to `records`.
pub fn refresh(standbys: Option<&Dir>, records: &mut StandbyRecords) -> Result<(), FsError> {
    let Some(standbys) = standbys else {
        records.clear();
        return Ok(());
    };
    let ids = ids_in(standbys)?;
    records.retain(|id, record| record.is_ok() && ids.contains(id));
    for id in ids {
        records.entry(id).or_insert_with_key(|id| read(standbys, id));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_never_vouches_for_a_copy_that_was_taken_away() {
        let [old, new] = [1, 2].map(|id| Cut { id, at: 0, pause_micros: 0 });
        let received = Stage::Received { kept: Some(old), incoming: new };
        assert_eq!(received.given(true, true), received);
        assert_eq!(received.given(false, true), Stage::Receiving { kept: Some(old) });
        assert_eq!(received.given(true, false), Stage::Received { kept: None, incoming: new });
        let level = Stage::Level { both: new };
        assert_eq!(level.given(true, false), Stage::Keeping { incoming: new });
        assert_eq!(level.given(false, true), Stage::Receiving { kept: Some(new) });
        assert_eq!(Stage::Keeping { incoming: new }.given(true, true), Stage::Keeping { incoming: new });
        assert_eq!(Stage::Keeping { incoming: new }.given(false, true), Stage::Receiving { kept: None });
    }
}
