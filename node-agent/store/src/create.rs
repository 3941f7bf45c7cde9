//! Makes a volume, and settles it or rolls it back.
//!
//! The directory is made in `staging`, then recorded, then moved into place. So a pod never sees it with the
//! wrong owner, and while it is still in `staging`, whatever is in its place is known to be someone else's.

use holdfast_fs::ResolvedPath;
use holdfast_types::{
    Backend, PoolPath, VolumeName,
    eligibility::{Misfit, Room},
    rpc,
};

use crate::{
    accounting::Allocation,
    adopt::has_directory,
    copy_target::admit_copy,
    disk::Disk,
    eligibility,
    error::StoreError,
    host::Host,
    record::{DirOrigin, Record},
    record_dir::{RecordCache, RecordState},
    request::{Candidate, NewVolume},
};

/// What a pool path can do for a volume. The greater offer is the better one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Offer {
    /// It has this many bytes to offer.
    Room(u64),
    /// The directory is here already.
    HoldsItsData,
    /// An earlier call made the volume here.
    HoldsIt,
}

/// A volume that is there.
#[derive(Debug, PartialEq)]
pub struct Provisioned {
    /// Where it is, for the controller.
    pub created: rpc::Created,
    /// No earlier call can have told of it.
    pub is_new: bool,
    /// It is a copy, and nothing is left to receive.
    pub is_whole: bool,
}

/// Finds out what the path offers, and changes nothing.
pub fn offer(
    host: &Host,
    cache: &mut RecordCache,
    candidate: &Candidate,
    new: &NewVolume,
) -> Result<Offer, StoreError> {
    let (path, resolved) = (&candidate.path, ResolvedPath::new(&host.root, &candidate.path)?);
    let mut disk = Disk::open(host, path, &resolved, cache)?;
    eligibility::check(&resolved, disk.as_ref().map(|disk| &disk.id), candidate, new)?;
    if disk.as_mut().map(|disk| disk.records.get(&new.record.name)).transpose()?.flatten().is_some() {
        return Ok(Offer::HoldsIt);
    }
    let is_retained = new.rules.guest && disk.as_ref().is_some_and(|disk| disk.has_retained(&new.record));
    if new.copy.is_none() && (is_retained || (new.takes_existing && has_directory(&resolved, &new.record)?)) {
        return Ok(Offer::HoldsItsData);
    }
    let backend = eligibility::backend(host, &resolved, path, new)?;
    let spoken_for = disk.as_ref().map_or(0, |disk| disk.held_for_standby_of(&new.record.name));
    let offer = |room: &Room| admit(room, path, backend, new, spoken_for).map(|()| Offer::Room(room.largest(backend)));
    match disk {
        Some(disk) => disk.check_room(&new.rules, offer),
        None => {
            Ok(offer(&Room::new(&new.rules, host.accounts.update(path, &resolved.nearest, Allocation::default())?))?)
        }
    }
}

/// A volume in a local-path base path is admitted whatever its size, unless it is a copy.
fn admit(
    room: &Room,
    path: &PoolPath,
    backend: Option<Backend>,
    new: &NewVolume,
    spoken_for: u64,
) -> Result<(), Misfit> {
    match &new.copy {
        Some(copy) => admit_copy(room, path, backend, copy, spoken_for),
        None if new.rules.guest => Ok(()),
        None => room.admit(path, backend, None, new.record.bytes),
    }
}

/// Makes the volume, or finishes or finds the one that an earlier call made.
pub fn create(
    host: &Host,
    cache: &mut RecordCache,
    candidate: &Candidate,
    new: &NewVolume,
) -> Result<Provisioned, StoreError> {
    let (path, resolved) = (&candidate.path, ResolvedPath::new(&host.root, &candidate.path)?);
    let Some(mut disk) = Disk::open(host, path, &resolved, cache)? else {
        offer(host, cache, candidate, new)?;
        Disk::initialise(&resolved)?;
        return create(host, cache, candidate, new);
    };
    eligibility::check(&resolved, Some(&disk.id), candidate, new)?;
    disk.withhold_spare_space();
    if !new.rules.guest {
        disk.root.make_private()?;
    }
    if let Some(copy) = &new.copy {
        let earlier = disk.find_copy(new, copy)?;
        let (is_new, is_whole) = (earlier.is_none(), earlier.as_ref().is_some_and(|(_, is_whole)| *is_whole));
        let make = || disk.make_copy(new, copy, eligibility::backend(host, &resolved, path, new)?);
        let record = match earlier {
            _ if !is_whole && !copy.has_slot => return Err(StoreError::Busy("receives")),
            Some((record, _)) => record,
            None => host.accounts.with_admission_lock(&resolved.nearest, make)??,
        };
        return Ok(Provisioned { created: disk.describe(&resolved, &record), is_new, is_whole });
    }
    let earlier = disk.find_earlier(&new.record.name)?;
    let is_new = earlier.is_none();
    let record = match earlier {
        Some(record) => record,
        None => host.accounts.with_admission_lock(&resolved.nearest, || {
            disk.make(new, eligibility::backend(host, &resolved, path, new)?)
        })??,
    };
    let mut created = disk.describe(&resolved, &record);
    if new.rules.guest {
        let misfit = Room::new(&new.rules, disk.update_account()?).admit(path, None, None, record.bytes).err();
        created.shortfall = misfit.map(|misfit| misfit.to_string()).unwrap_or_default();
    }
    Ok(Provisioned { created, is_new, is_whole: false })
}

impl Disk<'_> {
    /// The volume that an earlier call has finished. One that it left half made is rolled back.
    fn find_earlier(&mut self, volume: &VolumeName) -> Result<Option<Record>, StoreError> {
        let earlier = self.records.get(volume)?;
        earlier.iter().try_for_each(|(record, _)| record.check_at_rest())?;
        match earlier {
            Some((record, _))
                if record.origin() == DirOrigin::Script
                    || (record.origin() == DirOrigin::Found && self.is_taken(&record.directory)?)
                    || self.parent_if_in_place(&record)?.is_some() =>
            {
                Ok(Some(record))
            }
            Some((record, RecordState::HandedOut)) => Err(StoreError::DirectoryMissing(record.name)),
            Some((record, RecordState::Pending)) => self.roll_back(&record).map(|()| None),
            None => Ok(None),
        }
    }

    fn make(&mut self, new: &NewVolume, backend: Option<Backend>) -> Result<Record, StoreError> {
        self.check_room(&new.rules, |room| admit(room, self.path, backend, new, 0))?;
        if new.rules.guest
            && let Some(record) = self.record_in_base_path(&new.record, new.takes_existing)?
        {
            return Ok(record);
        }
        self.check_vacant(&new.record)?;
        let record = Record { limit: self.prepare(new, backend)?, ..new.record.clone() };
        let parent_if_in_place = self.place(&record, new);
        if parent_if_in_place.is_err() {
            // If this fails too, the pending record has the controller try again.
            let _ = self.roll_back(&record);
        }
        self.update_account()?;
        parent_if_in_place?;
        tracing::info!(volume = %record.name, path = self.root.path_of(record.directory.as_str()), "made a volume");
        Ok(record)
    }

    fn place(&mut self, record: &Record, new: &NewVolume) -> Result<(), StoreError> {
        let name = record.name.as_str();
        self.records.add(record, RecordState::Pending)?;
        self.with_limiter(record, self.staging.open(name)?, |limiter, volume| limiter.build(volume, new.access))?;
        let parent = self.make_parents(record)?;
        new.parent_mode.map(|mode| parent.set_mode(mode)).transpose()?;
        Ok(self.staging.rename(name, &parent, record.directory.split().1)?)
    }

    /// Ends a volume's pending state. One that no PV will name is removed only if it is empty.
    pub fn settle(&mut self, volume: &VolumeName, handed_out: bool) -> Result<(), StoreError> {
        match self.records.get(volume)? {
            Some((record, _)) if record.is_arriving() => {}
            Some((record, RecordState::Pending)) if !handed_out => self.roll_back(&record)?,
            _ => self.records.hand_out(volume)?,
        }
        Ok(self.update_account().map(drop)?)
    }

    fn roll_back(&mut self, record: &Record) -> Result<(), StoreError> {
        let is_free = match record.origin() {
            DirOrigin::Agent => self.withdraw_if_blank(record)?,
            DirOrigin::Script => !self.is_taken(&record.directory)?,
            DirOrigin::Found | DirOrigin::Left => {
                self.records.overlapping(record).next().is_some() || !self.is_taken(&record.directory)?
            }
        };
        if !is_free {
            tracing::warn!(volume = %record.name, "kept a volume that has no PV, because it holds data; see `kubectl holdfast orphans`");
            return Ok(self.records.hand_out(&record.name)?);
        }
        self.clear_staged(record)?;
        self.forget(record)?;
        tracing::info!(volume = %record.name, "rolled back a new volume that never got a PV");
        Ok(())
    }

    /// Takes a volume out of its place unless it holds data, and says whether the place is free.
    fn withdraw_if_blank(&self, record: &Record) -> Result<bool, StoreError> {
        let (Some(parent), leaf) = (self.parent_if_in_place(record)?, record.directory.split().1) else {
            return Ok(true);
        };
        match self.with_limiter(record, parent.open(leaf)?, |limiter, volume| limiter.is_blank(volume))? {
            None => Ok(parent.remove_if_empty(leaf)?),
            // In one step, so that no crash leaves half of a volume in its place.
            Some(true) => Ok(parent.rename(leaf, &self.staging, record.name.as_str()).map(|()| true)?),
            Some(false) => Ok(false),
        }
    }
}
