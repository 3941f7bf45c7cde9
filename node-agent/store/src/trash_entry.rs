//! The record of a deleted volume that is kept in the trash. It is part of the stored format.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_fs::{Dir, FsError, LazyDir};
use holdfast_types::VolumeName;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    error::Unreadable,
    format::{self, Stored},
    record::Record,
};

/// The record of an entry.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TrashEntry {
    pub volume: Record,
    pub since: i64,
    pub until: i64,
    pub protects_node: bool,
    /// What it takes of the disk, once that has been measured.
    pub bytes: Option<u64>,
    /// It is known to be the last state of a deleted volume. An entry of an earlier release may be an old copy.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deleted: bool,
}

impl Stored for TrashEntry {
    fn version(&self) -> u32 {
        3
    }
}

/// The entries that have a directory.
pub type TrashEntries = BTreeMap<VolumeName, Result<TrashEntry, Unreadable>>;

pub fn record_name(id: &VolumeName) -> String {
    format!("{id}.json")
}

/// Reads the record that lies beside the directory `id`.
pub fn read_beside<T: DeserializeOwned>(parent: &Dir, id: &VolumeName) -> Result<T, Unreadable> {
    let path = parent.path_of(&record_name(id));
    let damaged = |cause: String| Unreadable::Damaged { path: path.clone(), cause };
    let bytes = parent.read(&record_name(id)).map_err(|error| damaged(error.to_string()))?;
    format::decode(&bytes.ok_or_else(|| damaged("it is missing".into()))?, path.clone())
}

pub fn read_entry(trash: &Dir, id: &VolumeName) -> Result<TrashEntry, Unreadable> {
    read_beside(trash, id)
}

/// The directories among the names. A name with a dot is a record's.
pub fn ids_in(parent: &Dir) -> Result<BTreeSet<VolumeName>, FsError> {
    Ok(parent.names()?.iter().filter(|name| !name.contains('.')).filter_map(|name| name.parse().ok()).collect())
}

/// Removes the records that lie beside no directory. Those that are `known` to have one are not looked at.
pub fn sweep_beside(parent: &LazyDir, is_known: impl Fn(&VolumeName) -> bool) -> Result<(), FsError> {
    for name in parent.names()? {
        if let Some(id) = name.strip_suffix(".json").and_then(|id| id.parse::<VolumeName>().ok())
            && !is_known(&id)
            && !parent.has(id.as_str())?
        {
            parent.made()?.remove_file(&name)?;
        }
    }
    Ok(())
}

/// Reads the records that are new to `entries`.
pub(crate) fn refresh(trash: &Dir, entries: &mut TrashEntries) -> Result<(), FsError> {
    let ids = ids_in(trash)?;
    entries.retain(|id, entry| entry.is_ok() && ids.contains(id));
    for id in ids {
        entries.entry(id).or_insert_with_key(|id| read_entry(trash, id));
    }
    Ok(())
}
