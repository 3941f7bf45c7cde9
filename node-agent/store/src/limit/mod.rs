//! Hard limits: one interface, and a back end for each kind.

mod btrfs;
mod limiter;
mod loop_device;
mod loop_volume;
mod project_quota;
mod xfsprogs;

use holdfast_fs::Dir;
use holdfast_types::{Backend, VolumeName};
use limiter::SWITCHED_OFF;
pub use limiter::{LimitStatus, LimitedVolume, Limiter};
pub use loop_volume::loop_file_name;
use serde::{Deserialize, Serialize};

use crate::{error::StoreError, host::Host};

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

impl Limit {
    /// Makes the empty directory of a new volume.
    pub fn prepare(backend: Backend, host: &Host, parent: &Dir, name: &VolumeName) -> Result<Self, StoreError> {
        match backend {
            Backend::Project => project_quota::prepare(host, parent, name).map(|id| Self::Project { id }),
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
            Self::Project { id } => Box::new(project_quota::Project(id)),
            Self::Btrfs => Box::new(btrfs::Subvolume),
            Self::Image => Box::new(loop_volume::LoopVolume::Image),
            Self::Block => Box::new(loop_volume::LoopVolume::Block),
        }
    }
}

/// Why a volume in `pool`, or in a directory made there, cannot have this back end.
pub fn obstacle(backend: Backend, host: &Host, pool: &Dir) -> Option<String> {
    match backend {
        _ if !host.has_limits => Some(SWITCHED_OFF),
        Backend::Project => project_quota::obstacle(host, pool),
        Backend::Btrfs => btrfs::obstacle(pool),
        Backend::Image | Backend::Block => loop_device::obstacle(host),
    }
    .map(str::to_owned)
}
