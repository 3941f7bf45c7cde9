//! The `staging` directory, where a new volume or a copy is built before any pod can see it.

use holdfast_fs::erase;
use holdfast_types::Backend;

use crate::{
    disk::{Disk, PRIVATE},
    eligibility,
    error::StoreError,
    limit::{Limit, LimitedVolume, Limiter},
    record::Record,
    request::NewVolume,
};

impl Disk<'_> {
    /// Makes the directory in `staging`. It stays empty until it has a record.
    pub(crate) fn prepare(&self, new: &NewVolume, backend: Option<Backend>) -> Result<Option<Limit>, StoreError> {
        eligibility::check_inodes(&self.root, self.path)?;
        let name = &new.record.name;
        let Some(backend) = backend else {
            self.staging.ensure(name.as_str(), PRIVATE)?.set_ownership(new.access)?;
            return Ok(None);
        };
        self.staging.remove_if_empty(name.as_str())?;
        Limit::prepare(backend, self.host, &self.staging, name).map(Some)
    }

    /// Removes what a back end has built in `staging`, where no pod has seen it.
    pub(crate) fn clear_staged(&self, record: &Record) -> Result<(), StoreError> {
        let clear = |limiter: &dyn Limiter, volume: &LimitedVolume<'_>| {
            limiter.retire(volume)?;
            let own_files =
                if record.backend().is_some_and(Backend::is_loop) { volume.dir.names()? } else { Vec::new() };
            Ok(own_files.iter().try_for_each(|name| erase(&volume.dir, name))?)
        };
        self.with_limiter(record, self.staging.open(record.name.as_str())?, clear).map(drop)
    }

    /// Removes the directories that a crash left in `staging` before they had a record.
    pub(crate) fn sweep_staging(&self) -> Result<(), StoreError> {
        for name in self.staging.names()? {
            if name.parse().is_ok_and(|volume| !self.records.has(&volume)) {
                let _not_ours_or_not_now = self.staging.remove_if_empty(&name);
            }
        }
        Ok(())
    }
}
