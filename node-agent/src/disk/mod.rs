//! What Holdfast keeps in a pool path, and the steps that change it.
//!
//! ```text
//! <pool path>/<directory>                       what a pod sees
//! <pool path>/.holdfast/disk.json               the disk ID
//!                       records/<pv>.pending    a volume that no PV is known to name yet
//!                       records/<pv>.json       a volume that was handed out
//!                       staging/<pv>            a directory that is not in its place yet
//!                       leaving/<pv>            the sealed source of a move
//!                       trash/<id>, <id>.json   a deleted volume that is kept, and its record
//!                       erasing/<pv>            condemned data
//!                       .spare-v1/              room for these steps on a full disk
//! ```
//!
//! Every step is durable before the next, and a repeat of any call finishes what a crash interrupted.

mod amend;
mod arrive;
mod condemn;
mod create;
mod fitness;
mod format;
#[cfg(test)]
mod fuzz;
mod guest;
mod lazy;
mod reattach;
mod records;
mod release;
mod seal;
mod size;
mod spare;
#[cfg(test)]
mod tests;
mod transit;
mod trash;

use std::{collections::BTreeSet, fs::File, io::Read, os::fd::OwnedFd, sync::Arc};

pub use condemn::Permit;
pub use create::{Made, Offer, create, offer};
pub use fitness::{check_exclusive, check_inodes, check_place};
pub use format::{Claim, Guest, Maker, Record, Unreadable};
pub use guest::adopt;
use holdfast_proto::{DiskId, ERASING_FOLDER, PoolPath, RelativePath, STATE_FOLDER, VolumeName, fitness::Misfit};
use nix::fcntl::Flock;
pub use reattach::reattach;
pub use records::Index;
pub use release::{Release, Released};
pub use transit::{Checkpoint, Stage, Transit};

use self::{format::Marker, lazy::LazyFolder, records::Records};
use crate::{
    error::Error,
    fs::{Folder, FsError, Site, Spare},
    host::Host,
};

const MARKER: &str = "disk.json";
const RECORDS: &str = "records";
pub const LEAVING: &str = "leaving";
pub const TRASH: &str = "trash";
const PRIVATE: u32 = 0o700;

/// A pool path that shows a disk ID, locked against other agents and other paths to the same folder.
pub struct Disk<'a> {
    pub id: DiskId,
    pub replaces: Option<DiskId>,
    pub records: Records<'a>,
    pub erasing: Folder,
    host: &'a Host,
    path: &'a PoolPath,
    root: Folder,
    staging: Folder,
    leaving: LazyFolder,
    trash: LazyFolder,
    spare: Option<Arc<Spare>>,
    _lock: Flock<OwnedFd>,
}

impl<'a> Disk<'a> {
    /// Opens the disk at `site`, if Holdfast has used it.
    pub fn open(host: &'a Host, path: &'a PoolPath, site: &Site, index: &'a mut Index) -> Result<Option<Self>, Error> {
        let Some(root) = site.existing()? else { return Ok(None) };
        let Some(state) = root.open(STATE_FOLDER)? else { return Ok(None) };
        let lock = state.lock()?;
        let Some(bytes) = state.read(MARKER)? else { return Ok(None) };
        let Marker { id, replaces } = format::decode(&bytes, state.path_of(MARKER))?;
        let spare = Spare::within(&state)?;
        let (root, state) = (root.drawing_on(&spare), state.drawing_on(&spare));
        let trash = LazyFolder::new(&state, TRASH)?;
        Ok(Some(Self {
            records: Records::load(state.ensure(RECORDS, PRIVATE)?, trash.existing(), index, &id)?,
            leaving: LazyFolder::new(&state, LEAVING)?,
            trash,
            erasing: state.ensure(ERASING_FOLDER, PRIVATE)?,
            staging: state.ensure("staging", PRIVATE)?,
            id,
            replaces,
            host,
            path,
            root,
            spare: Some(spare),
            _lock: lock,
        }))
    }

    /// Opens the disk `expected`. A missing disk is an error, never an empty disk.
    pub fn expect(host: &'a Host, path: &'a PoolPath, expected: &DiskId, index: &'a mut Index) -> Result<Self, Error> {
        match Self::open(host, path, &Site::find(&host.root, path)?, index)? {
            Some(disk) if disk.id == *expected => Ok(disk),
            other => {
                let (path, expected, shown) = (path.clone(), expected.to_string(), other.map(|disk| disk.id));
                Err(Misfit::DiskMissing { path, expected, shown }.into())
            }
        }
    }

    /// Gives a blank pool path its disk ID.
    fn initialise(site: &Site) -> Result<(), Error> {
        let state = site.make()?.ensure(STATE_FOLDER, PRIVATE)?;
        let _lock = state.lock()?;
        if state.has(MARKER)? { Ok(()) } else { Self::mark(site, &state, None) }
    }

    fn mark(site: &Site, state: &Folder, replaces: Option<DiskId>) -> Result<(), Error> {
        let mut bits = [0; 16];
        let random = File::open("/dev/urandom").and_then(|mut source| source.read_exact(&mut bits));
        random.map_err(|_| Error::System("read /dev/urandom"))?;
        let id = DiskId::from_bits(u128::from_ne_bytes(bits));
        state.write_new(MARKER, &format::encode(&Marker { id: id.clone(), replaces })?)?;
        tracing::info!(path = site.real_path, disk = %id, "took a new disk into use");
        Ok(())
    }

    /// The names in the `erasing` folder.
    pub fn condemned(&self) -> Result<BTreeSet<VolumeName>, FsError> {
        Ok(self.erasing.names()?.iter().filter_map(|name| name.parse().ok()).collect())
    }

    /// The volumes that were handed out, and for each whether its directory is gone.
    pub fn handed_out(&self) -> impl Iterator<Item = (&VolumeName, bool)> {
        let records = self.records.at_home().filter(|(_, state)| *state == records::State::HandedOut);
        let is_missing =
            |record: &Record| self.is_absent(&record.directory) && matches!(self.is_away(record), Ok(false));
        records.map(move |(record, _)| (&record.name, is_missing(record)))
    }

    /// A record that must exist.
    fn recorded(&mut self, volume: &VolumeName) -> Result<(Record, records::State), Error> {
        self.records.get(volume)?.ok_or_else(|| Error::Unrecorded(volume.clone()))
    }

    /// Whether the directory is in `leaving` or in the trash. Whatever is in its place is then someone else's.
    fn is_away(&self, record: &Record) -> Result<bool, FsError> {
        Ok((record.is_sealed() && self.leaving.has(record.name.as_str())?)
            || self.is_in_trash(record.trashed_as.as_ref())?
            || self.is_in_trash(record.restored_from.as_ref())?)
    }

    /// The folders above `directory` that exist, from the pool path inwards.
    fn parents(&self, directory: &RelativePath) -> Result<Vec<Folder>, FsError> {
        let mut folders = vec![self.root.duplicate()?];
        for name in directory.split().0 {
            match folders.last().map(|folder| folder.open(name)).transpose()?.flatten() {
                Some(folder) => folders.push(folder),
                None => break,
            }
        }
        Ok(folders)
    }

    /// The folder that holds `directory`, if that exists as a plain directory.
    fn holder(&self, directory: &RelativePath) -> Result<Option<Folder>, FsError> {
        let (names, leaf) = directory.split();
        match self.parents(directory)?.into_iter().nth(names.len()) {
            Some(parent) if parent.open(leaf)?.is_some() => Ok(Some(parent)),
            _ => Ok(None),
        }
    }

    /// Whether [`Self::holder`] finds nothing. Each inspection asks this of every volume, so it opens no more than it must.
    fn is_absent(&self, directory: &RelativePath) -> bool {
        let (names, leaf) = directory.split();
        matches!(if names.is_empty() { self.root.open(leaf) } else { self.holder(directory) }, Ok(None))
    }

    /// Whether anything has the directory's name, such as a mount that a script has made.
    fn is_taken(&self, directory: &RelativePath) -> Result<bool, FsError> {
        let (names, leaf) = directory.split();
        self.parents(directory)?.get(names.len()).map_or(Ok(false), |parent| parent.has(leaf))
    }

    /// The folder that holds a volume's directory, if that is in its place.
    fn placed(&self, record: &Record) -> Result<Option<Folder>, FsError> {
        let is_elsewhere = self.staging.has(record.name.as_str())? || self.is_away(record)?;
        if is_elsewhere { Ok(None) } else { self.holder(&record.directory) }
    }

    /// Removes what is left once a volume's directory is gone: empty folders made for it, then its record.
    fn forget(&mut self, record: &Record) -> Result<(), FsError> {
        let folders = self.parents(&record.directory)?;
        for (pair, name) in folders.windows(2).zip(record.directory.split().0).rev() {
            if record.guest.is_some() || !pair[1].is_private()? || !pair[0].remove_if_empty(name)? {
                break;
            }
        }
        self.records.remove(&record.name)?;
        // Last, since a record with nothing in `staging` lays claim to whatever is in the directory's place.
        self.staging.remove_if_empty(record.name.as_str()).map(drop)
    }
}
