//! Makes a volume, and settles it or rolls it back.
//!
//! The directory is made in `staging`, then recorded, then moved into place. So a pod never sees it with the
//! wrong owner, and while it is still in `staging`, whatever is in its place is known to be someone else's.

use holdfast_fs::Site;
use holdfast_proto::{
    Backend, PoolPath, VolumeName,
    fitness::{Misfit, Room},
    rpc,
};

use crate::{
    accounting::Share,
    disk::Disk,
    eligibility,
    error::StoreError,
    host::Host,
    record::{Maker, Record},
    record_dir::{Index, State},
    request::{Candidate, NewVolume},
};

/// What a pool path can do for a volume. The greater offer is the better one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Offer {
    /// It has this many bytes to offer.
    Room(u64),
    /// The directory was retained here.
    HoldsItsData,
    /// An earlier call made the volume here.
    HoldsIt,
}

/// A volume that is there.
#[derive(Debug, PartialEq)]
pub struct Made {
    /// Where it is, for the controller.
    pub created: rpc::Created,
    /// No earlier call can have told of it.
    pub is_new: bool,
    /// It is a copy, and nothing is left to receive.
    pub is_whole: bool,
}

/// Finds out what the path offers, and changes nothing.
pub fn offer(host: &Host, index: &mut Index, candidate: &Candidate, new: &NewVolume) -> Result<Offer, StoreError> {
    let (path, site) = (&candidate.path, Site::find(&host.root, &candidate.path)?);
    let mut disk = Disk::open(host, path, &site, index)?;
    eligibility::check(&site, disk.as_ref().map(|disk| &disk.id), candidate, new)?;
    if disk.as_mut().map(|disk| disk.records.get(&new.record.name)).transpose()?.flatten().is_some() {
        return Ok(Offer::HoldsIt);
    }
    if new.rules.guest && new.copy.is_none() && disk.as_ref().is_some_and(|disk| disk.has_retained(&new.record)) {
        return Ok(Offer::HoldsItsData);
    }
    let backend = eligibility::backend(host, &site, path, new)?;
    let offer = |room: &Room| admit(room, path, backend, new).map(|()| Offer::Room(room.largest(backend)));
    match disk {
        Some(disk) => disk.check_room(&new.rules, offer),
        None => Ok(offer(&Room::new(&new.rules, host.accounts.post(path, &site.nearest, Share::default())?))?),
    }
}

/// A guest's volume is admitted whatever its size, unless it is a copy.
fn admit(room: &Room, path: &PoolPath, backend: Option<Backend>, new: &NewVolume) -> Result<(), Misfit> {
    match &new.copy {
        Some(copy) => room.admit(path, backend, None, copy.reserved),
        None if new.rules.guest => Ok(()),
        None => room.admit(path, backend, None, new.record.bytes),
    }
}

/// Makes the volume, or finishes or finds the one that an earlier call made.
pub fn create(host: &Host, index: &mut Index, candidate: &Candidate, new: &NewVolume) -> Result<Made, StoreError> {
    let (path, site) = (&candidate.path, Site::find(&host.root, &candidate.path)?);
    let Some(mut disk) = Disk::open(host, path, &site, index)? else {
        offer(host, index, candidate, new)?;
        Disk::initialise(&site)?;
        return create(host, index, candidate, new);
    };
    eligibility::check(&site, Some(&disk.id), candidate, new)?;
    disk.put_spare_by();
    if !new.rules.guest {
        disk.root.make_private()?;
    }
    if let Some(copy) = &new.copy {
        let earlier = disk.find_copy(new, copy)?;
        let (is_new, is_whole) = (earlier.is_none(), earlier.as_ref().is_some_and(|(_, is_whole)| *is_whole));
        let make = || disk.make_copy(new, copy, eligibility::backend(host, &site, path, new)?);
        let record = match earlier {
            _ if !is_whole && !copy.has_slot => return Err(StoreError::Busy("receives")),
            Some((record, _)) => record,
            None => host.accounts.alone(&site.nearest, make)??,
        };
        return Ok(Made { created: disk.describe(&site, &record), is_new, is_whole });
    }
    let earlier = disk.find_earlier(&new.record.name)?;
    let is_new = earlier.is_none();
    let record = match earlier {
        Some(record) => record,
        None => {
            host.accounts.alone(&site.nearest, || disk.make(new, eligibility::backend(host, &site, path, new)?))??
        }
    };
    let mut created = disk.describe(&site, &record);
    if new.rules.guest {
        let misfit = Room::new(&new.rules, disk.post_share()?).admit(path, None, None, record.bytes).err();
        created.shortfall = misfit.map(|misfit| misfit.to_string()).unwrap_or_default();
    }
    Ok(Made { created, is_new, is_whole: false })
}

impl Disk<'_> {
    /// The volume that an earlier call has finished. One that it left half made is rolled back.
    fn find_earlier(&mut self, volume: &VolumeName) -> Result<Option<Record>, StoreError> {
        let earlier = self.records.get(volume)?;
        earlier.iter().try_for_each(|(record, _)| record.check_at_rest())?;
        match earlier {
            Some((record, _)) if record.maker() == Maker::Script || self.placed(&record)?.is_some() => Ok(Some(record)),
            Some((record, State::HandedOut)) => Err(StoreError::DirectoryMissing(record.name)),
            Some((record, State::Pending)) => self.roll_back(&record).map(|()| None),
            None => Ok(None),
        }
    }

    fn make(&mut self, new: &NewVolume, backend: Option<Backend>) -> Result<Record, StoreError> {
        self.check_room(&new.rules, |room| admit(room, self.path, backend, new))?;
        if new.rules.guest
            && let Some(record) = self.record_as_guest(&new.record)?
        {
            return Ok(record);
        }
        self.check_vacant(&new.record)?;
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

    fn place(&mut self, record: &Record, new: &NewVolume) -> Result<(), StoreError> {
        let name = record.name.as_str();
        self.records.add(record, State::Pending)?;
        self.limit(record, self.staging.open(name)?, |limiter, volume| limiter.build(volume, new.access))?;
        let parent = self.make_parents(record)?;
        new.parent_mode.map(|mode| parent.set_mode(mode)).transpose()?;
        Ok(self.staging.rename(name, &parent, record.directory.split().1)?)
    }

    /// Ends a volume's pending state. One that no PV will name is removed only if it is empty.
    pub fn settle(&mut self, volume: &VolumeName, handed_out: bool) -> Result<(), StoreError> {
        match self.records.get(volume)? {
            Some((record, _)) if record.is_arriving() => {}
            Some((record, State::Pending)) if !handed_out => self.roll_back(&record)?,
            _ => self.records.hand_out(volume)?,
        }
        Ok(self.post_share().map(drop)?)
    }

    fn roll_back(&mut self, record: &Record) -> Result<(), StoreError> {
        let is_free = match record.maker() {
            Maker::Agent => self.withdraw_if_blank(record)?,
            Maker::Script => !self.is_taken(&record.directory)?,
            Maker::Found | Maker::Left => {
                self.records.overlapping(record).next().is_some() || !self.is_taken(&record.directory)?
            }
        };
        if !is_free {
            tracing::warn!(volume = %record.name, "kept a volume that no PV names, because it holds data");
            return Ok(self.records.hand_out(&record.name)?);
        }
        self.clear_staged(record)?;
        self.forget(record)?;
        tracing::info!(volume = %record.name, "rolled back a volume that was never handed out");
        Ok(())
    }

    /// Takes a volume out of its place unless it holds data, and says whether the place is free.
    fn withdraw_if_blank(&self, record: &Record) -> Result<bool, StoreError> {
        let (Some(parent), leaf) = (self.placed(record)?, record.directory.split().1) else { return Ok(true) };
        match self.limit(record, parent.open(leaf)?, |limiter, volume| limiter.is_blank(volume))? {
            None => Ok(parent.remove_if_empty(leaf)?),
            // In one step, so that no crash leaves half of a volume in its place.
            Some(true) => Ok(parent.rename(leaf, &self.staging, record.name.as_str()).map(|()| true)?),
            Some(false) => Ok(false),
        }
    }
}
