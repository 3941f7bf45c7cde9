//! Hard limits: one interface, and a back end for each kind.

mod btrfs;
mod loop_device;
mod loop_volume;
mod project;
mod xfs;

use holdfast_proto::{Backend, VolumeName};
pub use loop_volume::loop_file_name;
use serde::{Deserialize, Serialize};

use crate::{
    error::Error,
    fs::{Access, Folder, Usage},
    host::Host,
};

pub const SWITCHED_OFF: &str = "hard limits and block volumes are switched off; set the chart value limits.enabled";

/// A volume's limit, as its record stores it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum Limit {
    /// The ID is never read from the directory, whose owner can change it there.
    Project {
        id: u32,
    },
    Btrfs,
    Image,
    Block,
}

/// A limited volume, wherever its directory is at present.
pub struct Limited<'a> {
    pub host: &'a Host,
    pub folder: Folder,
    pub name: &'a VolumeName,
    pub bytes: u64,
}

/// What a back end knows of a volume.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    /// What it takes of its disk now.
    pub taken: u64,
    pub used: Usage,
    pub is_enforced: bool,
}

/// What every back end can do. Each step is safe to repeat.
pub trait Limiter {
    /// Fills a new volume's directory.
    fn build(&self, volume: &Limited<'_>, access: Access) -> Result<(), Error> {
        volume.folder.set_access(access)?;
        self.enforce(volume)
    }

    /// Puts the volume into service at its recorded size, after a reboot or an expansion.
    fn enforce(&self, volume: &Limited<'_>) -> Result<(), Error>;

    fn read(&self, volume: &Limited<'_>) -> Result<Reading, Error>;

    /// Whether a pod has written nothing.
    fn is_blank(&self, volume: &Limited<'_>) -> Result<bool, Error> {
        Ok(volume.folder.is_empty()?)
    }

    /// Takes it out of service, and leaves plain files to erase.
    fn retire(&self, volume: &Limited<'_>) -> Result<(), Error>;
}

impl Limit {
    /// Makes the empty directory of a new volume.
    pub fn prepare(backend: Backend, host: &Host, parent: &Folder, name: &VolumeName) -> Result<Self, Error> {
        match backend {
            Backend::Project => project::prepare(host, parent, name).map(|id| Self::Project { id }),
            Backend::Btrfs => btrfs::prepare(parent, name).map(|()| Self::Btrfs),
            Backend::Image => loop_volume::prepare(parent, name).map(|()| Self::Image),
            Backend::Block => loop_volume::prepare(parent, name).map(|()| Self::Block),
        }
    }

    pub fn backend(self) -> Backend {
        match self {
            Self::Project { .. } => Backend::Project,
            Self::Btrfs => Backend::Btrfs,
            Self::Image => Backend::Image,
            Self::Block => Backend::Block,
        }
    }

    pub fn limiter(self) -> Box<dyn Limiter> {
        match self {
            Self::Project { id } => Box::new(project::Project(id)),
            Self::Btrfs => Box::new(btrfs::Subvolume),
            Self::Image => Box::new(loop_volume::LoopVolume::Image),
            Self::Block => Box::new(loop_volume::LoopVolume::Block),
        }
    }
}

/// Why a volume in `pool`, or in a folder made there, cannot have this back end.
pub fn obstacle(backend: Backend, host: &Host, pool: &Folder) -> Option<String> {
    match backend {
        _ if !host.has_limits => Some(SWITCHED_OFF),
        Backend::Project => project::obstacle(host, pool),
        Backend::Btrfs => btrfs::obstacle(pool),
        Backend::Image | Backend::Block => loop_device::obstacle(host),
    }
    .map(str::to_owned)
}
