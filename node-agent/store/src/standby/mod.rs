//! The standbys of other nodes' volumes, and the mirrors from which this disk's own are sent.
//!
//! ```text
//! standbys/<id>.json            the record, which comes before the directory and goes after it
//! standbys/<id>/data            a mirror
//! standbys/<id>/incoming/data   the copy of a standby that rounds patch
//! standbys/<id>/kept/data       the copy that stays whole meanwhile
//! ```
//!
//! Whatever lies beside a `data` is only for the rounds, and may have further names of its files.

mod mirror;
mod receive;
mod record;
mod take;

use std::time::Instant;

use holdfast_fs::Dir;
use holdfast_types::{Backend, VolumeName, rpc};

use self::record::{Role, StandbyRecord};
pub use self::{
    mirror::NewMirror,
    receive::{Incoming, NewStandby, admit_standby},
    record::{StandbyRecords, refresh},
    take::Generation,
};
use crate::{
    accounting::Allocation,
    disk::{Disk, PRIVATE},
    erase_checks::Permit,
    error::StoreError,
    format,
    record::Record,
    trash_entry::{record_name, sweep_beside},
};

fn parse_id(id: &str) -> Result<VolumeName, StoreError> {
    if id.contains('.') { Err(StoreError::MissingField("a standby's ID without a dot")) } else { Ok(id.parse()?) }
}

impl Disk<'_> {
    fn readable_standbys(&self) -> impl Iterator<Item = (&VolumeName, &StandbyRecord)> {
        self.records.standbys().iter().filter_map(|(id, record)| Some((id, record.as_ref().ok()?)))
    }

    /// Read again from the disk, because the caller is about to act on it.
    fn standby(&mut self, id: &VolumeName) -> Result<Option<StandbyRecord>, StoreError> {
        let Some(dir) = self.standbys.existing().filter(|_| self.records.standbys().contains_key(id)) else {
            return Ok(None);
        };
        let record = record::read(dir, id);
        self.records.standbys_mut().insert(id.clone(), record.clone());
        Ok(Some(record?))
    }

    fn write_standby(&mut self, id: &VolumeName, record: StandbyRecord) -> Result<(), StoreError> {
        self.standbys.made()?.replace(&record_name(id), &format::encode(&record)?)?;
        self.standbys.made()?.ensure(id.as_str(), PRIVATE)?;
        self.records.standbys_mut().insert(id.clone(), Ok(record));
        Ok(self.update_account().map(drop)?)
    }

    /// The directory of a standby or a mirror. Whoever reads or writes its files holds its lock.
    pub fn standby_home(&self, id: &VolumeName) -> Result<Dir, StoreError> {
        self.standbys.open(id.as_str())?.ok_or_else(|| StoreError::NoStandby(id.clone()))
    }

    pub(crate) fn allocations_of_standbys(&self) -> impl Iterator<Item = Allocation> {
        self.readable_standbys().map(|(_, it)| match &it.role {
            Role::Standby(standby) => Allocation {
                promised: if it.volume.local_path.is_some() { 0 } else { standby.reserved },
                held: standby.reserved.saturating_sub(standby.filled),
            },
            // A write to a shared block needs a new one, and a block volume has been promised all of its own.
            Role::Mirror => {
                let is_owed = it.shares_blocks && it.volume.backend() == Some(Backend::Block);
                Allocation { promised: 0, held: if is_owed { it.volume.bytes } else { 0 } }
            }
        })
    }

    /// The free space that a standby holds for the day on which its volume comes here.
    pub(crate) fn held_for_standby_of(&self, volume: &VolumeName) -> u64 {
        let own = self.readable_standbys().filter(|(_, it)| it.volume.name == *volume);
        own.filter_map(|(_, it)| it.standby()).map(|it| it.reserved.saturating_sub(it.filled)).max().unwrap_or(0)
    }

    pub(crate) fn report_standbys(&self, report: &mut rpc::DiskReport) {
        for (id, record) in self.readable_standbys() {
            match record.standby() {
                Some(standby) => report.standbys.push(standby.describe(id, &record.volume)),
                None => drop(report.mirrors.insert(id.to_string(), record.volume.name.to_string())),
            }
        }
    }

    /// Moves a standby or a mirror into `erasing`, if it is there. No round may be running.
    pub fn discard_standby(
        &mut self,
        id: &VolumeName,
        keep: Option<rpc::Keep>,
        (permit, deadline): (Option<&Permit>, Instant),
    ) -> Result<(), StoreError> {
        let Some(record) = self.standby(id)? else { return Ok(()) };
        if self.erasing.has(id.as_str())? {
            return Err(StoreError::StillErasing(id.clone()));
        }
        // Its directory is a plain one, whatever its volume's is.
        let plain = Record { limit: None, ..record.volume.clone() };
        let erasable = self.check_erasable(&plain, (self.standbys.made()?, id.as_str()), permit, deadline)?;
        if let Some(keep) = keep {
            self.trash_generation(id, &record, keep)?;
        }
        let what = if record.standby().is_some() { "a standby" } else { "a volume's mirror" };
        self.move_to_erasing(erasable, (self.standbys.made()?, id.as_str()), id, what)?;
        self.records.standbys_mut().remove(id);
        self.standbys.made()?.remove_file(&record_name(id))?;
        Ok(self.update_account().map(drop)?)
    }

    /// Removes the records that a crash has left without a directory.
    pub(crate) fn sweep_standbys(&self) -> Result<(), StoreError> {
        Ok(sweep_beside(&self.standbys, |id| self.records.standbys().contains_key(id))?)
    }
}
