//! The target of a move or a clone. The copy stays in `staging`, under a pending record, until it is committed.

use holdfast_fs::{Checkpoint, CopyStage, ResolvedPath, VolumeData};
use holdfast_types::{
    Backend, PoolPath, VolumeName,
    eligibility::{Misfit, Room},
    rpc,
};

use crate::{
    disk::Disk,
    error::StoreError,
    record::Record,
    record_dir::RecordState,
    request::{NewCopy, NewVolume},
    transit::{Stage, Transit},
};

/// A copy that is ready to be filled.
#[derive(Debug)]
pub struct PartialCopy {
    /// Where its data goes.
    pub data: VolumeData,
    /// How far an earlier attempt has come.
    pub checkpoint: Option<Checkpoint>,
    /// No round has ended in it, and no attempt has left anything to resume.
    pub is_fresh: bool,
    /// What enforces its hard limit, and that limit in bytes.
    pub limit: Option<(Backend, u64)>,
}

/// A commit takes several steps, and this is true from the first.
pub fn is_committed(record: &Record, state: RecordState) -> bool {
    state == RecordState::HandedOut || record.stage() == Some(Stage::Admitted)
}

/// `spoken_for` is the part of the copy's room that the volume's standby holds for it.
pub fn admit_copy(
    room: &Room,
    path: &PoolPath,
    backend: Option<Backend>,
    copy: &NewCopy,
    spoken_for: u64,
) -> Result<(), Misfit> {
    room.admit(path, backend, (spoken_for > 0).then_some(spoken_for.min(copy.reserved)), copy.reserved)
}

impl Disk<'_> {
    pub(crate) fn incoming_copy(
        &mut self,
        volume: &VolumeName,
        ticket: &VolumeName,
    ) -> Result<Option<(Record, RecordState)>, StoreError> {
        Ok(self.records.get(volume)?.filter(|(record, _)| record.is_arriving_under(ticket)))
    }

    /// The copy that an earlier call has made room for, and whether it is whole.
    pub(crate) fn find_copy(&mut self, new: &NewVolume, copy: &NewCopy) -> Result<Option<(Record, bool)>, StoreError> {
        let Some((mut record, state)) = self.records.get(&new.record.name)? else { return Ok(None) };
        if record.admitted.as_ref() == Some(&copy.ticket) {
            return Ok(Some((record, true)));
        }
        if !record.is_arriving_under(&copy.ticket) {
            return Err(StoreError::NameTaken(record.name));
        }
        if is_committed(&record, state) {
            return Ok(Some((record, true)));
        }
        if record.stage() == Some(Stage::Building) || !self.staging.has(record.name.as_str())? {
            // A crash has cut short its making, or its removal.
            self.clear_staged(&record)?;
            self.forget(&record)?;
            return Ok(None);
        }
        let (is_whole, backend) = (record.stage() == Some(Stage::Whole), record.backend());
        let has_expanded = record.bytes < new.record.bytes;
        if let Some(Transit::Arriving { reserved, .. }) = record.transit.as_deref_mut()
            && !is_whole
            && (*reserved < copy.reserved || has_expanded)
        {
            // The source is in use, and has grown or has been expanded. The next attempt enforces the new size.
            let old = std::mem::replace(reserved, copy.reserved.max(*reserved));
            record.bytes = record.bytes.max(new.record.bytes);
            self.host.accounts.with_admission_lock(&self.root.duplicate()?, || {
                self.check_room(&new.rules, |room| room.admit(self.path, backend, Some(old), copy.reserved.max(old)))?;
                self.records.replace(&record, state)?;
                self.update_account().map_err(StoreError::from)
            })??;
        }
        Ok(Some((record, is_whole)))
    }

    pub(crate) fn make_copy(
        &mut self,
        new: &NewVolume,
        copy: &NewCopy,
        with: Option<Backend>,
    ) -> Result<Record, StoreError> {
        let (plain, spoken_for) = match &copy.fails_over {
            Some(id) => (self.record_for_failover(id, &new.record)?, copy.reserved),
            None => (new.record.clone(), self.held_for_standby_of(&new.record.name)),
        };
        self.check_room(&new.rules, |room| admit_copy(room, self.path, with, copy, spoken_for))?;
        self.check_vacant(&new.record)?;
        let empty = Stage::Filling { checkpoint: None };
        let transit = Transit::Arriving {
            ticket: copy.ticket.clone(),
            reserved: copy.reserved,
            filled: 0,
            parent_mode: new.parent_mode,
            stage: if with.is_some() { Stage::Building } else { empty },
        };
        let record = Record { limit: self.prepare(new, with)?, transit: Some(Box::new(transit)), ..plain };
        self.records.add(&record, RecordState::Pending)?;
        let dir = self.staging.open(record.name.as_str())?;
        let record = record.at_stage(empty);
        let built = self
            .with_limiter(&record, dir, |limiter, volume| limiter.build(volume, new.access))
            .and_then(|built| built.map_or(Ok(()), |()| self.records.replace(&record, RecordState::Pending)));
        if built.is_err() {
            // If this fails too, the report shows the transit, and the controller aborts it.
            let _ = self.clear_staged(&record).and_then(|()| Ok(self.forget(&record)?));
        }
        self.update_account()?;
        built.map(|()| record)
    }

    pub(crate) fn filling(
        &mut self,
        volume: &VolumeName,
        ticket: &VolumeName,
    ) -> Result<(Record, Option<Checkpoint>), StoreError> {
        if let Some((record, RecordState::Pending)) = self.incoming_copy(volume, ticket)?
            && let Some(Stage::Filling { checkpoint }) = record.stage()
            && self.staging.has(volume.as_str())?
        {
            return Ok((record, checkpoint));
        }
        Err(StoreError::UnknownTicket(ticket.clone()))
    }

    /// Opens a copy that is not whole yet. No other volume is ever given to a receiver.
    pub fn open_copy(&mut self, volume: &VolumeName, ticket: &VolumeName) -> Result<PartialCopy, StoreError> {
        let (record, checkpoint) = self.filling(volume, ticket)?;
        self.enforce_if_lapsed(&record)?;
        let dir = self.staging.open(volume.as_str())?.ok_or_else(|| StoreError::DirectoryMissing(volume.clone()))?;
        let limit = record.backend().map(|backend| (backend, record.bytes));
        let is_fresh =
            checkpoint.is_none() && matches!(record.transit.as_deref(), Some(Transit::Arriving { filled: 0, .. }));
        Ok(PartialCopy { data: self.content(&record, dir)?, checkpoint, is_fresh, limit })
    }

    /// Records how far a copy has come. Its data must be synced that far.
    pub fn note_stage(&mut self, volume: &VolumeName, ticket: &VolumeName, stage: CopyStage) -> Result<(), StoreError> {
        let (mut record, _) = self.filling(volume, ticket)?;
        if let (CopyStage::Levelled { bytes }, Some(Transit::Arriving { filled, .. })) =
            (stage, record.transit.as_deref_mut())
        {
            *filled = bytes;
        }
        self.records.replace(&record.at_stage(stage.into()), RecordState::Pending)
    }

    /// Puts a whole copy into its place.
    pub fn commit_copy(
        &mut self,
        volume: &VolumeName,
        ticket: &VolumeName,
        handed_out: bool,
    ) -> Result<rpc::Created, StoreError> {
        let (record, state) = self.recorded(volume)?;
        let created = self.describe(&ResolvedPath::new(&self.host.root, self.path)?, &record);
        if record.admitted.as_ref() == Some(ticket) {
            return Ok(created);
        }
        if !record.is_arriving_under(ticket) {
            return Err(StoreError::NameTaken(record.name));
        }
        if !is_committed(&record, state) {
            if record.stage() != Some(Stage::Whole) || !self.staging.has(volume.as_str())? {
                return Err(StoreError::NotWhole(record.name));
            }
            // What can be foreseen to fail does so while the copy can still be given up.
            self.check_vacant(&record)?;
            self.enforce_if_lapsed(&record)?;
            if handed_out {
                self.records.hand_out(volume)?;
            } else {
                self.records.replace(&record.at_stage(Stage::Admitted), state)?;
            }
        }
        self.finish_commit(volume).map(|()| created)
    }

    pub(crate) fn finish_commit(&mut self, volume: &VolumeName) -> Result<(), StoreError> {
        let (mut record, state) = self.recorded(volume)?;
        let Some(Transit::Arriving { ticket, parent_mode, .. }) = record.transit.take().map(|it| *it) else {
            return Ok(());
        };
        if self.staging.has(volume.as_str())? {
            let parent = self.make_parents(&record)?;
            parent_mode.map(|mode| parent.set_mode(mode)).transpose()?;
            self.staging.rename(volume.as_str(), &parent, record.directory.split().1)?;
        }
        tracing::info!(%volume, %ticket, "put the finished copy of a volume into its place");
        self.records.replace(&Record { admitted: Some(ticket), ..record }, state)
    }
}
