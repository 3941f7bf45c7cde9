//! The source of a move or a clone.
//!
//! A seal is the ticket in the record, then the directory in `leaving`, then a blocker in its place. It is lifted in
//! the opposite order. A revocable one may be lifted with no controller, until a controller has made it firm.

use std::{ffi::CString, fs::File};

use holdfast_fs::{Dir, MountPattern, ReflinkRoom, VolumeData, find_mounter_by_path};
use holdfast_types::{Backend, VolumeName};

use crate::{
    disk::{Disk, sealed_directory},
    erase_checks::inner_device,
    error::StoreError,
    limit::loop_file_name,
    record::Record,
    record_dir::RecordState,
    transit::Transit,
};

/// One part in this many of the disk.
pub const KEPT_FREE: u64 = 20;

impl Disk<'_> {
    /// Takes a volume out of its place. Says whether this call did, so that its users have yet to be looked for.
    ///
    /// The seal is revocable only while every call for it has said so.
    pub fn seal(
        &mut self,
        volume: &VolumeName,
        ticket: &VolumeName,
        revocable: bool,
        is_being_cloned: bool,
    ) -> Result<bool, StoreError> {
        self.try_seal(volume, ticket, revocable, is_being_cloned).map_err(StoreError::of_seal)
    }

    fn make_firm(&mut self, volume: &VolumeName, ticket: &VolumeName) -> Result<(), StoreError> {
        let (record, state) = self.recorded(volume)?;
        if !record.is_revocable_under(ticket) {
            return Ok(());
        }
        let transit = Some(Box::new(Transit::Sealed { ticket: ticket.clone(), revocable: false }));
        match self.records.replace(&Record { transit, ..record }, state) {
            // The volume must still get off such a disk. The agent has the same fact in memory, and needs both.
            Err(StoreError::Fs(error)) if error.is_unwritable() => {
                tracing::warn!(%volume, %ticket, "a move goes on without a note of that in its volume's record: {error}");
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Lifts a seal for good, if it is revocable. Says whether it was.
    pub fn revoke(&mut self, volume: &VolumeName, ticket: &VolumeName) -> Result<bool, StoreError> {
        if !self.recorded(volume)?.0.is_revocable_under(ticket) {
            return Ok(false);
        }
        // No controller knows of this, so only the note keeps the move from going on with an outdated copy.
        self.note_ended(ticket)?;
        self.unseal(volume, ticket).map(|()| true)
    }

    fn try_seal(
        &mut self,
        volume: &VolumeName,
        ticket: &VolumeName,
        revocable: bool,
        is_being_cloned: bool,
    ) -> Result<bool, StoreError> {
        if !revocable {
            self.make_firm(volume, ticket)?;
        }
        let (mut record, state) = self.recorded(volume)?;
        if record.is_sealed_under(ticket) && self.leaving.has(volume.as_str())? {
            self.make_parents(&record)?.block(record.directory.split().1)?;
            return Ok(false);
        }
        if record.ended_moves.contains(ticket) {
            return Err(StoreError::MoveEnded);
        }
        let is_begun = record.is_sealed_under(ticket);
        if !is_begun {
            record.check_at_rest()?;
        }
        if state == RecordState::Pending {
            return Err(StoreError::StillProvisioning(record.name));
        }
        if is_being_cloned {
            return Err(StoreError::BeingCloned(record.name));
        }
        if let Some((other, _)) = self.records.overlapping(&record).next() {
            return Err(StoreError::Shared(other.name.clone()));
        }
        self.check_none_unreadable(&record)?;
        let parent = self.parent_if_in_place(&record)?.ok_or_else(|| StoreError::DirectoryMissing(volume.clone()))?;
        if !is_begun {
            if self.leaving.has(volume.as_str())? {
                return Err(StoreError::Obstructed(self.leaving.made()?.path_of(volume.as_str())));
            }
            record.transit = Some(Box::new(Transit::Sealed { ticket: ticket.clone(), revocable }));
            self.records.replace(&record, state)?;
        }
        parent.rename(record.directory.split().1, self.leaving.made()?, volume.as_str())?;
        // Or a container runtime would make an empty directory for a pod that has just passed the kubelet's check.
        parent.block(record.directory.split().1)?;
        tracing::info!(%volume, %ticket, "sealed a volume for a move, so that no pod can mount it");
        Ok(true)
    }

    /// Checks that the seal holds, and that nothing on the node has the volume mounted.
    pub fn check_unused(&mut self, volume: &VolumeName, ticket: &VolumeName) -> Result<(), StoreError> {
        let (record, dir) = self.locate_source(volume, Some(ticket))?;
        let device = inner_device(&record, &dir)?;
        let reach = MountPattern { path_end: format!("/{}", sealed_directory(volume.as_str())), device };
        match find_mounter_by_path(&self.host.root, &reach)? {
            Some(process) => Err(StoreError::Mounted { volume: record.name, process }),
            None => Ok(()),
        }
    }

    /// Puts a volume back, if it is sealed under this ticket.
    pub fn unseal(&mut self, volume: &VolumeName, ticket: &VolumeName) -> Result<(), StoreError> {
        let Some((record, state)) = self.records.get(volume)?.filter(|it| it.0.is_sealed_under(ticket)) else {
            return Ok(());
        };
        if self.leaving.has(volume.as_str())? {
            let (parent, leaf) = (self.make_parents(&record)?, record.directory.split().1);
            parent.unblock(leaf)?;
            // The kubelet makes an empty one for a hostPath of type DirectoryOrCreate.
            if self.records.overlapping(&record).next().is_some() || !parent.remove_if_empty(leaf)? {
                return Err(StoreError::Obstructed(parent.path_of(leaf)));
            }
            self.leaving.made()?.rename(volume.as_str(), &parent, leaf)?;
        }
        self.records.replace(&Record { transit: None, ..record }, state)?;
        tracing::info!(%volume, %ticket, "unsealed a volume, so that pods can mount it again");
        Ok(())
    }

    /// Checks that a volume may be read: for a move it is sealed under `seal`, and for a clone it is in its place.
    pub fn check_source(&mut self, volume: &VolumeName, seal: Option<&VolumeName>) -> Result<Record, StoreError> {
        self.locate_source(volume, seal).map(|(record, _)| record)
    }

    /// As [`Self::check_source`], and opens the volume's data.
    pub fn open_source(&mut self, volume: &VolumeName, seal: Option<&VolumeName>) -> Result<VolumeData, StoreError> {
        let (record, dir) = self.locate_source(volume, seal)?;
        self.content(&record, dir)
    }

    /// Nothing on a disk without reflinks, or for a loop file, whose blocks must stay its own.
    pub fn reflink_room(&mut self, volume: &VolumeName) -> Result<Option<ReflinkRoom>, StoreError> {
        let is_loop = self.recorded(volume)?.0.backend().is_some_and(Backend::is_loop);
        if is_loop || !self.staging.has_reliable_ctimes() || !self.staging.has_reflinks() {
            return Ok(None);
        }
        Ok(Some(ReflinkRoom { dir: self.staging.duplicate()?, keep_free: self.kept_free()? }))
    }

    /// Whether the disk has too little free space for reflinks to be kept.
    pub fn is_short_of_space(&self) -> Result<bool, StoreError> {
        Ok(self.root.space()?.free < self.kept_free()?)
    }

    /// The free space that is left to the disk's volumes, and that no helper of a copy may take.
    pub(crate) fn kept_free(&self) -> Result<u64, StoreError> {
        Ok(self.held_for_limits().saturating_add(self.root.space()?.total / KEPT_FREE))
    }

    /// The loop device of a block volume, if it has one. Its file lacks the writes that are in the device's cache.
    pub fn open_device(&mut self, volume: &VolumeName) -> Result<Option<File>, StoreError> {
        let (record, _) = self.recorded(volume)?;
        let dir = self.dir_of(&record)?;
        Ok(self.with_limiter(&record, dir, |limiter, volume| limiter.device(volume))?.flatten())
    }

    fn locate_source(&mut self, volume: &VolumeName, seal: Option<&VolumeName>) -> Result<(Record, Dir), StoreError> {
        let (record, _) = self.recorded(volume)?;
        match seal {
            Some(ticket) if record.is_sealed_under(ticket) && self.leaving.has(volume.as_str())? => {}
            Some(ticket) => return Err(StoreError::UnknownTicket(ticket.clone())),
            // The seal can be neither lifted nor released, and a clone is the only way off the disk.
            None if record.is_sealed() && self.root.check_writable().is_err() => {}
            None => record.check_at_rest()?,
        }
        if let Some((inner, _)) =
            self.records.overlapping(&record).find(|it| record.directory.contains(&it.0.directory))
        {
            return Err(StoreError::Shared(inner.name.clone()));
        }
        let dir = self.dir_of(&record)?.ok_or_else(|| StoreError::DirectoryMissing(volume.clone()))?;
        Ok((record, dir))
    }

    /// What a pod sees of the volume whose directory is `dir`.
    pub(crate) fn content(&mut self, record: &Record, dir: Dir) -> Result<VolumeData, StoreError> {
        match record.backend() {
            Some(Backend::Block) => {
                let name =
                    CString::new(loop_file_name(&record.name)).or(Err(StoreError::System("name a loop file")))?;
                Ok(VolumeData::Device(dir, name))
            }
            Some(Backend::Image) => {
                match self.enforce_if_lapsed(record) {
                    // What is mounted can still be read.
                    Err(StoreError::Fs(error)) if error.is_unwritable() && dir.has_mount(Backend::MOUNT_FOLDER) => {}
                    other => other?,
                }
                let data = dir.open_mount(Backend::MOUNT_FOLDER)?.map(|mounted| mounted.open(Backend::PAYLOAD));
                data.transpose()?
                    .flatten()
                    .map(VolumeData::Tree)
                    .ok_or_else(|| StoreError::DirectoryMissing(record.name.clone()))
            }
            None | Some(Backend::Project | Backend::Btrfs) => Ok(VolumeData::Tree(dir)),
        }
    }
}
