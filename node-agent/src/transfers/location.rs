//! Lets a transfer's threads reach its volume.

use std::sync::Arc;

use holdfast_copy::CopyError;
use holdfast_proto::{DiskId, VolumeName, rpc::Failure};
use holdfast_store::{Disk, Host, StoreError};

use crate::queue::Lane;

/// Where a transfer's volume is. Each attempt opens it afresh, so a transfer that is idle keeps no disk busy.
#[derive(Clone)]
pub struct Place {
    pub host: Arc<Host>,
    pub lane: Arc<Lane>,
    pub disk: DiskId,
    pub volume: VolumeName,
    pub ticket: VolumeName,
}

impl Place {
    /// For a transfer's own threads.
    pub fn on_disk<T>(&self, step: impl FnOnce(&mut Disk<'_>) -> Result<T, StoreError>) -> Result<T, CopyError> {
        self.lane
            .run_blocking(|index| step(&mut Disk::expect(&self.host, &self.lane.path, &self.disk, index)?))
            .map_err(|error| match error {
                // The copy engine tells these apart by their error number.
                StoreError::Fs(error) => CopyError::Fs(error),
                other => CopyError::Relayed(Failure { kind: other.kind().into(), message: other.to_string() }),
            })
    }
}
