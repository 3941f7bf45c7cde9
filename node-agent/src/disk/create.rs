//! Makes a volume, and settles it or rolls it back.
//!
//! The directory is made in `staging`, then recorded, then moved into place. So a pod never sees it with the
//! wrong owner, and while it is still in `staging`, whatever is in its place is known to be someone else's.

use holdfast_proto::{Backend, RelativePath, STATE_FOLDER, VolumeName, fitness::Room, wire};

use super::{Disk, Index, PRIVATE, Record, fitness, records::State};
use crate::{
    account::Share,
    error::Error,
    fs::{Site, erase},
    host::Host,
    limit::{Limit, Limited, Limiter},
    request::{Candidate, NewVolume},
};

/// What a pool path can do for a volume. The greater offer is the better one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Offer {
    /// It has this many bytes to offer.
    Room(u64),
    /// An earlier call made the volume here.
    HoldsIt,
}

/// A volume that is there.
#[derive(Debug, PartialEq)]
pub struct Made {
    pub created: wire::Created,
    /// No earlier call can have told of it.
    pub is_new: bool,
}

/// Finds out what the path offers, and changes nothing.
pub fn offer(host: &Host, index: &mut Index, candidate: &Candidate, new: &NewVolume) -> Result<Offer, Error> {
    let (path, site) = (&candidate.path, Site::find(&host.root, &candidate.path)?);
    let mut disk = Disk::open(host, path, &site, index)?;
    fitness::check(&site, disk.as_ref().map(|disk| &disk.id), candidate, new)?;
    if disk.as_mut().map(|disk| disk.records.get(&new.record.name)).transpose()?.flatten().is_some() {
        return Ok(Offer::HoldsIt);
    }
    let space =
        disk.map_or_else(|| host.accounts.post(path, &site.nearest, Share::default()), |disk| disk.post_share());
    let (room, backend) = (Room::new(&new.rules, space?), fitness::backend(host, &site, path, new)?);
    room.admit(path, backend, None, new.record.bytes)?;
    Ok(Offer::Room(room.largest(backend)))
}

/// Makes the volume, or finishes or finds the one that an earlier call made.
pub fn create(host: &Host, index: &mut Index, candidate: &Candidate, new: &NewVolume) -> Result<Made, Error> {
    let (path, site) = (&candidate.path, Site::find(&host.root, &candidate.path)?);
    let Some(mut disk) = Disk::open(host, path, &site, index)? else {
        offer(host, index, candidate, new)?;
        Disk::initialise(&site)?;
        return create(host, index, candidate, new);
    };
    fitness::check(&site, Some(&disk.id), candidate, new)?;
    disk.root.make_private()?;
    let earlier = disk.find_earlier(&new.record.name)?;
    let is_new = earlier.is_none();
    let record = match earlier {
        Some(record) => record,
        None => host.accounts.alone(&site.nearest, || disk.make(new, fitness::backend(host, &site, path, new)?))??,
    };
    let created = wire::Created {
        pool_path: path.to_string(),
        disk_id: disk.id.to_string(),
        mount_point: site.mount_point,
        directory: record.directory.to_string(),
        limit: record.backend().map_or(wire::Limit::None, Into::into).into(),
    };
    Ok(Made { created, is_new })
}

impl Disk<'_> {
    /// The volume that an earlier call has finished. One that it left half made is rolled back.
    fn find_earlier(&mut self, volume: &VolumeName) -> Result<Option<Record>, Error> {
        match self.records.get(volume)? {
            Some((record, _)) if self.placed(&record)?.is_some() => Ok(Some(record)),
            Some((record, State::HandedOut)) => Err(Error::DirectoryMissing(record.name)),
            Some((record, State::Pending)) => self.roll_back(&record).map(|()| None),
            None => Ok(None),
        }
    }

    fn make(&mut self, new: &NewVolume, backend: Option<Backend>) -> Result<Record, Error> {
        Room::new(&new.rules, self.post_share()?).admit(self.path, backend, None, new.record.bytes)?;
        self.check_vacant(&new.record.directory)?;
        let record = Record { limit: self.prepare(new, backend)?, ..new.record.clone() };
        let placed = self.place(&record, new);
        if placed.is_err() {
            // If this fails too, the pending record has the controller try again.
            let _ = self.roll_back(&record);
        }
        self.post_share()?;
        placed?;
        tracing::info!(volume = %record.name, path = self.root.path_of(record.directory.as_str()), "made a volume");
        Ok(record)
    }

    /// Makes the directory in `staging`. It stays empty until it has a record.
    fn prepare(&self, new: &NewVolume, backend: Option<Backend>) -> Result<Option<Limit>, Error> {
        let name = &new.record.name;
        let Some(backend) = backend else {
            self.staging.ensure(name.as_str(), PRIVATE)?.set_access(new.access)?;
            return Ok(None);
        };
        self.staging.remove_if_empty(name.as_str())?;
        Limit::prepare(backend, self.host, &self.staging, name).map(Some)
    }

    fn check_vacant(&self, directory: &RelativePath) -> Result<(), Error> {
        if let Some((other, _)) = self.records.readable().find(|(other, _)| other.directory.overlaps(directory)) {
            return Err(Error::Overlap { directory: directory.clone(), other: other.name.clone() });
        }
        let (names, leaf) = directory.split();
        let folders = self.parents(directory)?;
        for folder in folders.iter().skip(1) {
            // Holdfast's own parent folders are private. Any other may be a volume whose record is gone.
            if !folder.is_private()? || folder.has(STATE_FOLDER)? {
                return Err(Error::Occupied(folder.path_of("")));
            }
            if let Some(unreadable) = self.records.unreadable().next() {
                return Err(unreadable.clone().into());
            }
        }
        match folders.get(names.len()) {
            Some(parent) if parent.has(leaf)? => Err(Error::Occupied(parent.path_of(leaf))),
            _ => Ok(()),
        }
    }

    fn place(&mut self, record: &Record, new: &NewVolume) -> Result<(), Error> {
        let name = record.name.as_str();
        self.records.add_pending(record)?;
        self.limit(record, self.staging.open(name)?, |limiter, volume| limiter.build(volume, new.access))?;
        let (names, leaf) = record.directory.split();
        let parent = names.iter().try_fold(self.root.duplicate()?, |folder, name| folder.ensure(name, PRIVATE))?;
        Ok(self.staging.rename(name, &parent, leaf)?)
    }

    /// Ends a volume's pending state. One that no PV will name is removed only if it is empty.
    pub fn settle(&mut self, volume: &VolumeName, handed_out: bool) -> Result<(), Error> {
        match self.records.get(volume)? {
            Some((record, State::Pending)) if !handed_out => self.roll_back(&record)?,
            _ => self.records.hand_out(volume)?,
        }
        Ok(self.post_share().map(drop)?)
    }

    fn roll_back(&mut self, record: &Record) -> Result<(), Error> {
        if !self.withdraw_if_blank(record)? {
            tracing::warn!(volume = %record.name, "kept a volume that no PV names, because it holds data");
            return Ok(self.records.hand_out(&record.name)?);
        }
        self.clear_staged(record)?;
        self.forget(record)?;
        tracing::info!(volume = %record.name, "rolled back a volume that was never handed out");
        Ok(())
    }

    /// Takes a volume out of its place unless it holds data, and says whether the place is free.
    fn withdraw_if_blank(&self, record: &Record) -> Result<bool, Error> {
        let (Some(parent), leaf) = (self.placed(record)?, record.directory.split().1) else { return Ok(true) };
        match self.limit(record, parent.open(leaf)?, |limiter, volume| limiter.is_blank(volume))? {
            None => Ok(parent.remove_if_empty(leaf)?),
            // In one step, so that no crash leaves half of a volume in its place.
            Some(true) => Ok(parent.rename(leaf, &self.staging, record.name.as_str()).map(|()| true)?),
            Some(false) => Ok(false),
        }
    }

    /// Removes what a back end has built in `staging`, where no pod has seen it.
    pub(super) fn clear_staged(&self, record: &Record) -> Result<(), Error> {
        let clear = |limiter: &dyn Limiter, volume: &Limited<'_>| {
            limiter.retire(volume)?;
            let own_files =
                if record.backend().is_some_and(Backend::is_loop) { volume.folder.names()? } else { Vec::new() };
            Ok(own_files.iter().try_for_each(|name| erase(&volume.folder, name))?)
        };
        self.limit(record, self.staging.open(record.name.as_str())?, clear).map(drop)
    }

    /// Removes the directories that a crash left in `staging` before they had a record.
    pub fn sweep_staging(&self) -> Result<(), Error> {
        for name in self.staging.names()? {
            if name.parse().is_ok_and(|volume| !self.records.has(&volume)) {
                let _not_ours_or_not_now = self.staging.remove_if_empty(&name);
            }
        }
        Ok(())
    }
}
