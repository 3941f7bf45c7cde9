//! What a disk's volumes lay claim to, and the steps that keep each at its size.

use holdfast_proto::{VolumeName, fitness::Room, wire};

use super::{Disk, Record, records::State};
use crate::{
    account::Share,
    error::Error,
    fs::{Folder, FsError},
    limit::{Limited, Limiter, Reading},
};

impl Disk<'_> {
    /// A volume's directory, if it is in its place.
    pub fn folder_of(&self, record: &Record) -> Result<Option<Folder>, FsError> {
        Ok(self.placed(record)?.map(|parent| parent.open(record.directory.split().1)).transpose()?.flatten())
    }

    /// Does `step` to a volume whose directory is `folder`, if it has a limit.
    pub(super) fn limit<T>(
        &self,
        record: &Record,
        folder: Option<Folder>,
        step: impl FnOnce(&dyn Limiter, &Limited<'_>) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        let limited = |folder| Limited { host: self.host, folder, name: &record.name, bytes: record.bytes };
        record.limit.zip(folder).map(|(limit, folder)| step(&*limit.limiter(), &limited(folder))).transpose()
    }

    /// Gives nothing for a volume that has no limit, or no directory.
    pub fn reading(&self, record: &Record) -> Option<Reading> {
        let folder = record.limit.and_then(|_| self.folder_of(record).ok()?);
        self.limit(record, folder, |limiter, volume| limiter.read(volume)).unwrap_or(Some(Reading::default()))
    }

    /// Brings the account of this disk's file system up to date.
    pub fn post_share(&self) -> Result<wire::Space, FsError> {
        let share = |(record, state): (&Record, State)| {
            let held = match record.backend() {
                // Its size was never checked, and is often far more than any disk has.
                _ if record.guest.is_some() => return Share::default(),
                Some(backend) => {
                    backend.footprint(record.bytes).saturating_sub(self.reading(record).unwrap_or_default().taken)
                }
                // It is in flight, and its pod has had no time to write.
                None if state == State::Pending => record.bytes,
                None => 0,
            };
            Share { promised: record.bytes, held }
        };
        self.host.accounts.post(
            self.path,
            &self.root,
            self.records.readable().map(share).fold(Share::default(), Share::plus),
        )
    }

    /// Puts a limited volume into service at its recorded size.
    pub fn enforce(&mut self, volume: &VolumeName) -> Result<(), Error> {
        let Some((record, _)) = self.records.get(volume)? else { return Ok(()) };
        let folder = self.folder_of(&record)?.ok_or_else(|| Error::DirectoryMissing(volume.clone()))?;
        self.limit(&record, Some(folder), |limiter, volume| limiter.enforce(volume)).map(drop)
    }

    /// The record comes first: it reserves the room, and tells the next agent what size to bring about.
    pub fn expand(&mut self, volume: &VolumeName, bytes: u64, rules: &wire::PoolRules) -> Result<(), Error> {
        let (record, state) = self.records.get(volume)?.ok_or_else(|| Error::Unrecorded(volume.clone()))?;
        if record.guest.is_some() {
            return self.records.replace(&Record { bytes: bytes.max(record.bytes), ..record }, state);
        }
        // A volume that is out of order is not made larger.
        self.enforce(volume)?;
        if bytes <= record.bytes {
            return Ok(());
        }
        self.host.accounts.alone(&self.root.duplicate()?, || {
            Room::new(rules, self.post_share()?).admit(self.path, record.backend(), Some(record.bytes), bytes)?;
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
