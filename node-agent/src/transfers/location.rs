//! Lets a transfer's threads reach its volume.

use std::sync::Arc;

use holdfast_copy::CopyError;
use holdfast_proto::{DiskId, VolumeName, rpc::Failure};
use holdfast_store::{Disk, Host, StoreError};

use crate::queue::PoolQueue;

/// Where a transfer's volume is. Each attempt opens it afresh, so a transfer that is idle keeps no disk busy.
#[derive(Clone)]
pub struct VolumeLocation {
    pub host: Arc<Host>,
    pub queue: Arc<PoolQueue>,
    pub disk: DiskId,
    pub volume: VolumeName,
    pub ticket: VolumeName,
}

impl VolumeLocation {
    /// For a transfer's own threads.
    pub fn on_disk<T>(&self, step: impl FnOnce(&mut Disk<'_>) -> Result<T, StoreError>) -> Result<T, CopyError> {
        self.queue
            .run_blocking(|cache| step(&mut Disk::expect(&self.host, &self.queue.path, &self.disk, cache)?))
            .map_err(in_thread)
    }
}

/// An error of the store, as a transfer's thread ends with it.
pub fn in_thread(error: StoreError) -> CopyError {
    match error {
        // The copy engine tells these apart by their error number.
        StoreError::Fs(error) => CopyError::Fs(error),
        other => CopyError::Relayed(Failure { kind: other.kind().into(), message: other.to_string() }),
    }
}
