//! What a disk's volumes lay claim to, and the steps that keep each at its size.

use holdfast_fs::{Dir, FsError};
use holdfast_types::{
    VolumeName,
    eligibility::{Misfit, Room},
    rpc,
};

use crate::{
    accounting::Allocation,
    disk::Disk,
    error::StoreError,
    limit::{LimitStatus, LimitedVolume, Limiter},
    record::Record,
    record_dir::RecordState,
    transit::Transit,
};

fn promise(record: &Record) -> u64 {
    if record.local_path.is_some() { 0 } else { record.bytes }
}

impl Disk<'_> {
    /// Does `step` to a volume whose directory is `dir`, if it has a limit.
    pub(crate) fn with_limiter<T>(
        &self,
        record: &Record,
        dir: Option<Dir>,
        step: impl FnOnce(&dyn Limiter, &LimitedVolume<'_>) -> Result<T, StoreError>,
    ) -> Result<Option<T>, StoreError> {
        self.records.taken().borrow_mut().remove(&record.name);
        let limited = |dir| LimitedVolume { host: self.host, dir, name: &record.name, bytes: record.bytes };
        record.limit.zip(dir).map(|(limit, dir)| step(&*limit.limiter(), &limited(dir))).transpose()
    }

    /// Gives nothing for a volume that has no limit, or no directory.
    pub(crate) fn limit_status(&self, record: &Record) -> Option<LimitStatus> {
        let dir = record.limit.and_then(|_| self.dir_of(record).ok()?);
        let limit_status = self.with_limiter(record, dir, |limiter, volume| limiter.read(volume));
        let limit_status = limit_status.unwrap_or(Some(LimitStatus::default()))?;
        self.records.taken().borrow_mut().insert(record.name.clone(), limit_status.taken);
        Some(limit_status)
    }

    /// Has the next account read each limited volume again. Every inspection does this.
    pub(crate) fn forget_limit_statuses(&self) {
        self.records.taken().borrow_mut().clear();
    }

    fn allocation_of(&self, record: &Record, state: RecordState) -> Allocation {
        let held = match (record.backend(), record.transit.as_deref()) {
            (None, Some(Transit::Arriving { reserved, filled, .. })) => reserved.saturating_sub(*filled),
            // Its size was never checked, and is often far more than any disk has.
            _ if record.local_path.is_some() => 0,
            (Some(backend), _) => {
                let known = self.records.taken().borrow().get(&record.name).copied();
                let taken = known.unwrap_or_else(|| self.limit_status(record).unwrap_or_default().taken);
                backend.footprint(record.bytes).saturating_sub(taken)
            }
            // It is in flight, and its pod has had no time to write.
            (None, _) if state == RecordState::Pending => record.bytes,
            (None, _) => 0,
        };
        Allocation { promised: promise(record), held }
    }

    /// The free space that this disk's limited volumes have been promised.
    pub(crate) fn held_for_limits(&self) -> u64 {
        let limited = self.records.readable().filter(|(record, _)| record.limit.is_some());
        limited.map(|(record, state)| self.allocation_of(record, state).held).fold(0, u64::saturating_add)
    }

    /// Brings the account of this disk's file system up to date.
    pub fn update_account(&self) -> Result<rpc::Space, FsError> {
        let volumes = self.records.readable().map(|(record, state)| self.allocation_of(record, state));
        let trash = self.trashed().map(|(_, entry)| Allocation { promised: promise(&entry.volume), held: 0 });
        self.host.accounts.update(
            self.path,
            &self.root,
            volumes
                .chain(trash)
                .chain(self.allocations_of_standbys())
                .fold(self.allocation_of_snapshots(), Allocation::plus),
        )
    }

    /// Nothing is refused on old readings, by which what a volume has written since would count twice.
    pub(crate) fn check_room<T>(
        &self,
        rules: &rpc::PoolRules,
        check: impl Fn(&Room) -> Result<T, Misfit>,
    ) -> Result<T, StoreError> {
        check(&Room::new(rules, self.update_account()?)).or_else(|_| {
            self.forget_limit_statuses();
            Ok(check(&Room::new(rules, self.update_account()?))?)
        })
    }

    pub(crate) fn enforce_if_lapsed(&mut self, record: &Record) -> Result<(), StoreError> {
        if self.limit_status(record).is_some_and(|limit_status| !limit_status.is_enforced) {
            self.enforce(&record.name)
        } else {
            Ok(())
        }
    }

    /// Puts a limited volume into service at its recorded size.
    pub fn enforce(&mut self, volume: &VolumeName) -> Result<(), StoreError> {
        let Some((record, _)) = self.records.get(volume)? else { return Ok(()) };
        let dir = self.dir_of(&record)?.ok_or_else(|| StoreError::DirectoryMissing(volume.clone()))?;
        self.with_limiter(&record, Some(dir), |limiter, volume| limiter.enforce(volume)).map(drop)
    }

    /// The record comes first: it reserves the room, and tells the next agent what size to bring about.
    pub fn expand(&mut self, volume: &VolumeName, bytes: u64, rules: &rpc::PoolRules) -> Result<(), StoreError> {
        let (record, state) = self.recorded(volume)?;
        record.check_at_rest()?;
        if record.local_path.is_some() {
            return self.records.replace(&Record { bytes: bytes.max(record.bytes), ..record }, state);
        }
        // A volume that is out of order is not made larger.
        self.enforce(volume)?;
        if bytes <= record.bytes {
            return Ok(());
        }
        self.host.accounts.with_admission_lock(&self.root.duplicate()?, || {
            self.check_room(rules, |room| room.admit(self.path, record.backend(), Some(record.bytes), bytes))?;
            self.records.replace(&Record { bytes, ..record.clone() }, state)?;
            let grown = self.enforce(volume);
            if grown.is_err() {
                self.records.replace(&record, state)?;
            }
            self.update_account()?;
            grown.inspect(|()| tracing::info!(%volume, bytes, "expanded a volume"))
        })?
    }
}
