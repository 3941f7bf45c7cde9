//! What every kind of hard limit can do.

use std::fs::File;

use holdfast_fs::{Dir, Ownership, Usage};
use holdfast_types::VolumeName;

use crate::{error::StoreError, host::Host};

pub const SWITCHED_OFF: &str =
    "hard limits and block volumes are switched off; set the chart value limits.enabled to true";

/// A limited volume, wherever its directory is at present.
pub struct LimitedVolume<'a> {
    pub host: &'a Host,
    pub dir: Dir,
    pub name: &'a VolumeName,
    pub bytes: u64,
}

/// What a back end knows of a volume.
#[derive(Clone, Copy, Debug, Default)]
pub struct LimitStatus {
    /// What it takes of its disk now.
    pub taken: u64,
    /// What its files use.
    pub used: Usage,
    /// Whether the limit holds at the recorded size.
    pub is_enforced: bool,
}

/// What every back end can do. Each step is safe to repeat.
pub trait Limiter {
    /// Fills a new volume's directory.
    fn build(&self, volume: &LimitedVolume<'_>, access: Ownership) -> Result<(), StoreError> {
        volume.dir.set_ownership(access)?;
        self.enforce(volume)
    }

    /// Puts the volume into service at its recorded size, after a reboot or an expansion.
    fn enforce(&self, volume: &LimitedVolume<'_>) -> Result<(), StoreError>;

    fn read(&self, volume: &LimitedVolume<'_>) -> Result<LimitStatus, StoreError>;

    /// Whether a pod has written nothing.
    fn is_blank(&self, volume: &LimitedVolume<'_>) -> Result<bool, StoreError> {
        Ok(volume.dir.is_empty()?)
    }

    /// The device that a pod gets, if it gets one and that is attached.
    fn device(&self, _: &LimitedVolume<'_>) -> Result<Option<File>, StoreError> {
        Ok(None)
    }

    /// Takes it out of service, and leaves plain files to erase.
    fn retire(&self, volume: &LimitedVolume<'_>) -> Result<(), StoreError>;
}
