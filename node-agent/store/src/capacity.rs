//! What a disk's volumes lay claim to, and the steps that keep each at its size.

use holdfast_fs::{Folder, FsError};
use holdfast_proto::{
    VolumeName,
    fitness::{Misfit, Room},
    rpc,
};

use crate::{
    accounting::Share,
    disk::Disk,
    error::StoreError,
    limit::{Limited, Limiter, Reading},
    record::Record,
    record_dir::State,
    transit::Transit,
};

fn promise(record: &Record) -> u64 {
    if record.guest.is_some() { 0 } else { record.bytes }
}

impl Disk<'_> {
    /// Does `step` to a volume whose directory is `folder`, if it has a limit.
    pub(crate) fn limit<T>(
        &self,
        record: &Record,
        folder: Option<Folder>,
        step: impl FnOnce(&dyn Limiter, &Limited<'_>) -> Result<T, StoreError>,
    ) -> Result<Option<T>, StoreError> {
        self.records.taken().borrow_mut().remove(&record.name);
        let limited = |folder| Limited { host: self.host, folder, name: &record.name, bytes: record.bytes };
        record.limit.zip(folder).map(|(limit, folder)| step(&*limit.limiter(), &limited(folder))).transpose()
    }

    /// Gives nothing for a volume that has no limit, or no directory.
    pub(crate) fn reading(&self, record: &Record) -> Option<Reading> {
        let folder = record.limit.and_then(|_| self.folder_of(record).ok()?);
        let reading = self.limit(record, folder, |limiter, volume| limiter.read(volume));
        let reading = reading.unwrap_or(Some(Reading::default()))?;
        self.records.taken().borrow_mut().insert(record.name.clone(), reading.taken);
        Some(reading)
    }

    /// Has the next account read each limited volume again. Every inspection does this.
    pub(crate) fn forget_readings(&self) {
        self.records.taken().borrow_mut().clear();
    }

    fn share_of(&self, record: &Record, state: State) -> Share {
        let held = match (record.backend(), record.transit.as_deref()) {
            (None, Some(Transit::Arriving { reserved, .. })) => *reserved,
            // Its size was never checked, and is often far more than any disk has.
            _ if record.guest.is_some() => 0,
            (Some(backend), _) => {
                let known = self.records.taken().borrow().get(&record.name).copied();
                let taken = known.unwrap_or_else(|| self.reading(record).unwrap_or_default().taken);
                backend.footprint(record.bytes).saturating_sub(taken)
            }
            // It is in flight, and its pod has had no time to write.
            (None, _) if state == State::Pending => record.bytes,
            (None, _) => 0,
        };
        Share { promised: promise(record), held }
    }

    /// Brings the account of this disk's file system up to date.
    pub fn post_share(&self) -> Result<rpc::Space, FsError> {
        let volumes = self.records.readable().map(|(record, state)| self.share_of(record, state));
        let trash = self.trashed().map(|(_, entry)| Share { promised: promise(&entry.volume), held: 0 });
        self.host.accounts.post(self.path, &self.root, volumes.chain(trash).fold(Share::default(), Share::plus))
    }

    /// Nothing is refused on old readings, by which what a volume has written since would count twice.
    pub(crate) fn check_room<T>(
        &self,
        rules: &rpc::PoolRules,
        check: impl Fn(&Room) -> Result<T, Misfit>,
    ) -> Result<T, StoreError> {
        check(&Room::new(rules, self.post_share()?)).or_else(|_| {
            self.forget_readings();
            Ok(check(&Room::new(rules, self.post_share()?))?)
        })
    }

    pub(crate) fn enforce_if_lapsed(&mut self, record: &Record) -> Result<(), StoreError> {
        if self.reading(record).is_some_and(|reading| !reading.is_enforced) {
            self.enforce(&record.name)
        } else {
            Ok(())
        }
    }

    /// Puts a limited volume into service at its recorded size.
    pub fn enforce(&mut self, volume: &VolumeName) -> Result<(), StoreError> {
        let Some((record, _)) = self.records.get(volume)? else { return Ok(()) };
        let folder = self.folder_of(&record)?.ok_or_else(|| StoreError::DirectoryMissing(volume.clone()))?;
        self.limit(&record, Some(folder), |limiter, volume| limiter.enforce(volume)).map(drop)
    }

    /// The record comes first: it reserves the room, and tells the next agent what size to bring about.
    pub fn expand(&mut self, volume: &VolumeName, bytes: u64, rules: &rpc::PoolRules) -> Result<(), StoreError> {
        let (record, state) = self.recorded(volume)?;
        record.check_at_rest()?;
        if record.guest.is_some() {
            return self.records.replace(&Record { bytes: bytes.max(record.bytes), ..record }, state);
        }
        // A volume that is out of order is not made larger.
        self.enforce(volume)?;
        if bytes <= record.bytes {
            return Ok(());
        }
        self.host.accounts.alone(&self.root.duplicate()?, || {
            self.check_room(rules, |room| room.admit(self.path, record.backend(), Some(record.bytes), bytes))?;
            self.records.replace(&Record { bytes, ..record.clone() }, state)?;
            let grown = self.enforce(volume);
            if grown.is_err() {
                self.records.replace(&record, state)?;
            }
            self.post_share()?;
            grown.inspect(|()| tracing::info!(%volume, bytes, "expanded a volume"))
        })?
    }
}
