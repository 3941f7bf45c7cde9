//! Condemns a volume's data. This is the only way into the `erasing` folder.

use std::time::Instant;

use holdfast_proto::{RelativePath, VolumeName, wire::Teardown};

use super::Disk;
use crate::{error::Error, fs::Folder};

/// How far a release has come.
#[derive(Debug)]
pub enum Released {
    /// No byte is left.
    Gone,
    /// The directory stays, under another volume's record or as an orphan.
    Kept,
    /// A user's script may remove the directory.
    LeftToScript,
    /// The data is in the `erasing` folder.
    SetAside,
    /// The data is condemned, but the disk is too full to move it. It must be erased from this folder, and its
    /// record keeps others off the path until then.
    TooFullToMove(Folder),
}

impl Disk<'_> {
    /// Sets the volume aside if its record agrees with the PV about its directory, and `deadline` has not passed.
    pub fn release(
        &mut self,
        volume: &VolumeName,
        directory: &RelativePath,
        teardown: Teardown,
        deadline: Instant,
    ) -> Result<Released, Error> {
        if self.erasing.has(volume.as_str())? && !self.records.has(volume) {
            return Ok(Released::SetAside);
        }
        let Some((record, _)) = self.records.get(volume)? else {
            let reused = self.records.readable().any(|(other, _)| other.directory.overlaps(directory));
            if !reused && self.holder(directory)?.is_some() {
                return Err(Error::NoRecord(self.root.path_of(directory.as_str())));
            }
            // The PV is about to go, so no power cut may bring the data back.
            self.erasing.sync()?;
            return Ok(Released::Gone);
        };
        if record.directory != *directory {
            return Err(Error::WrongDirectory { named: directory.clone(), recorded: record.directory });
        }
        if self.records.overlapping(&record).any(|(other, _)| !directory.contains(&other.directory)) {
            self.records.remove(volume)?;
            return Ok(Released::Kept);
        }
        if let Some((inner, _)) = self.records.overlapping(&record).next() {
            return Err(Error::HoldsAnother(inner.name.clone()));
        }
        if let Some(unreadable) = self.records.unreadable().next().filter(|_| record.guest.is_some()) {
            // It may name the same directory.
            return Err(unreadable.clone().into());
        }
        match teardown {
            Teardown::Before if !self.erasing.has(volume.as_str())? => return Ok(Released::LeftToScript),
            Teardown::After if self.is_taken(directory)? => return Ok(Released::Kept),
            _ => {}
        }
        if let Some(parent) = self.placed(&record)? {
            if self.erasing.has(volume.as_str())? {
                // An earlier volume of this name is in the way, and will be gone soon.
                return Ok(Released::SetAside);
            }
            if Instant::now() >= deadline {
                return Err(Error::Expired);
            }
            tracing::info!(%volume, claim = format!("{}/{}", record.claim.namespace, record.claim.name), "condemning a volume");
            self.limit(&record, parent.open(directory.split().1)?, |limiter, volume| limiter.retire(volume))?;
            match parent.rename(directory.split().1, &self.erasing, volume.as_str()) {
                Err(error) if error.is_full() => return Ok(Released::TooFullToMove(parent)),
                other => other?,
            }
        }
        self.clear_staged(&record)?;
        self.forget(&record)?;
        Ok(if self.erasing.has(volume.as_str())? { Released::SetAside } else { Released::Gone })
    }
}
