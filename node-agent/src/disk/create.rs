//! Makes a volume, and settles it or rolls it back.
//!
//! The directory is made in `staging`, then recorded, then moved into place. So a pod never sees it with the
//! wrong owner, and while it is still in `staging`, whatever is in its place is known to be someone else's.

use std::path::Path;

use holdfast_proto::{RelativePath, STATE_FOLDER, VolumeName, wire};

use super::{Disk, Index, PRIVATE, Record, fitness, records::State};
use crate::{
    error::Error,
    fs::Site,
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

/// Finds out what the path offers, and changes nothing.
pub fn offer(host: &Path, index: &mut Index, candidate: &Candidate, new: &NewVolume) -> Result<Offer, Error> {
    let site = Site::find(host, &candidate.path)?;
    assess(&site, Disk::open(&site, index)?.as_mut(), candidate, new)
}

/// Makes the volume, or finishes or finds the one that an earlier call made.
pub fn create(host: &Path, index: &mut Index, candidate: &Candidate, new: &NewVolume) -> Result<wire::Created, Error> {
    let site = Site::find(host, &candidate.path)?;
    let Some(mut disk) = Disk::open(&site, index)? else {
        assess(&site, None, candidate, new)?;
        Disk::initialise(&site)?;
        return create(host, index, candidate, new);
    };
    assess(&site, Some(&mut disk), candidate, new)?;
    disk.root.make_private()?;
    let directory = disk.make(new)?;
    Ok(wire::Created {
        pool_path: candidate.path.to_string(),
        disk_id: disk.id.to_string(),
        mount_point: site.mount_point,
        directory: directory.to_string(),
    })
}

fn assess(
    site: &Site,
    mut disk: Option<&mut Disk<'_>>,
    candidate: &Candidate,
    new: &NewVolume,
) -> Result<Offer, Error> {
    fitness::check_identity(candidate, disk.as_ref().map(|disk| &disk.id), &site.mount_point)?;
    fitness::check_site(site, &candidate.path, &new.rules)?;
    let mut promised = 0;
    if let Some(disk) = &mut disk {
        if disk.records.get(&new.record.name)?.is_some() {
            return Ok(Offer::HoldsIt);
        }
        promised = disk.records.readable().fold(0, |sum: u64, (record, _)| sum.saturating_add(record.bytes));
    }
    fitness::room(&candidate.path, &new.rules, site.nearest.space()?, promised, new.record.bytes).map(Offer::Room)
}

impl Disk<'_> {
    fn make(&mut self, new: &NewVolume) -> Result<RelativePath, Error> {
        if let Some((record, state)) = self.records.get(&new.record.name)? {
            if self.placed(&record)?.is_some() {
                return Ok(record.directory);
            }
            if state == State::HandedOut {
                return Err(Error::DirectoryMissing(record.name));
            }
            self.roll_back(&record)?;
        }
        self.check_vacant(&new.record.directory)?;
        if let Err(error) = self.place(new) {
            // If this fails too, the pending record has the controller try again.
            let _ = self.roll_back(&new.record);
            return Err(error);
        }
        tracing::info!(volume = %new.record.name, path = self.root.path_of(new.record.directory.as_str()), "made a volume");
        Ok(new.record.directory.clone())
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

    fn place(&mut self, new: &NewVolume) -> Result<(), Error> {
        let name = new.record.name.as_str();
        self.staging.ensure(name, PRIVATE)?.set_access(new.owner, new.group, new.mode)?;
        self.records.add_pending(&new.record)?;
        let (names, leaf) = new.record.directory.split();
        let parent = names.iter().try_fold(self.root.duplicate()?, |folder, name| folder.ensure(name, PRIVATE))?;
        Ok(self.staging.rename(name, &parent, leaf)?)
    }

    /// Ends a volume's pending state. One that no PV will name is removed only if it is empty.
    pub fn settle(&mut self, volume: &VolumeName, handed_out: bool) -> Result<(), Error> {
        match self.records.get(volume)? {
            Some((record, State::Pending)) if !handed_out => self.roll_back(&record),
            _ => Ok(self.records.hand_out(volume)?),
        }
    }

    fn roll_back(&mut self, record: &Record) -> Result<(), Error> {
        if let Some(parent) = self.placed(record)?
            && !parent.remove_if_empty(record.directory.split().1)?
        {
            tracing::warn!(volume = %record.name, "kept a volume that no PV names, because it holds data");
            return Ok(self.records.hand_out(&record.name)?);
        }
        self.forget(record)?;
        tracing::info!(volume = %record.name, "rolled back a volume that was never handed out");
        Ok(())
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
