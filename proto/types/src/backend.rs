//! The ways to hold a volume to its size, as far as both ends must agree on them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::rpc::Limit;

const MI: u64 = 1 << 20;
/// The smallest file system that `mkfs.xfs` makes.
const SMALLEST_IMAGE: u64 = 300 * MI;
const PAGE: u64 = 4096;

/// What enforces a volume's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Backend {
    /// An XFS or ext4 project quota.
    Project,
    /// A subvolume with a quota group.
    Btrfs,
    /// XFS in a loop file.
    Image,
    /// A loop file that the pod gets as a device.
    Block,
}

impl Backend {
    /// Every one.
    pub const ALL: [Self; 4] = [Self::Project, Self::Btrfs, Self::Image, Self::Block];
    /// The folder in a loop volume's directory on which it is mounted.
    pub const MOUNT_FOLDER: &str = "mnt";
    /// The entry in that mount which the PV names. While nothing is mounted it is absent, and no pod starts.
    pub const PAYLOAD: &str = "data";

    /// Those that can serve a request, best first.
    pub fn serving(limit: Limit) -> &'static [Self] {
        match limit {
            Limit::None => &[],
            Limit::Auto => &[Self::Project, Self::Btrfs, Self::Image],
            Limit::Project => &[Self::Project],
            Limit::Btrfs => &[Self::Btrfs],
            Limit::Image => &[Self::Image],
            Limit::Block => &[Self::Block],
        }
    }

    /// The one that a message names.
    pub fn named(limit: Limit) -> Option<Self> {
        Self::ALL.into_iter().find(|backend| Limit::from(*backend) == limit)
    }

    /// The number by which a message names a back end, or none.
    pub fn code(backend: Option<Self>) -> i32 {
        backend.map_or(Limit::None, Into::into).into()
    }

    /// Whether the data is in a loop file.
    pub fn is_loop(self) -> bool {
        matches!(self, Self::Image | Self::Block)
    }

    /// What a volume of `bytes` takes of its disk.
    pub fn footprint(self, bytes: u64) -> u64 {
        let size = match self {
            Self::Project | Self::Btrfs => return bytes,
            Self::Block => bytes.max(PAGE),
            // XFS keeps 64Mi for its log, 5% up to 32Mi for emergencies, and under 2% for its trees.
            Self::Image => bytes.saturating_add(72 * MI + (bytes / 19).min(32 * MI) + bytes / 50).max(SMALLEST_IMAGE),
        };
        size.checked_next_multiple_of(PAGE).unwrap_or(u64::MAX)
    }

    /// The largest volume whose footprint fits `room`, which may be 0.
    pub fn largest_in(self, room: u64) -> u64 {
        let fits = |bytes| self.footprint(bytes) <= room;
        (0..63).rev().fold(0, |bytes, bit| if fits(bytes | 1 << bit) { bytes | 1 << bit } else { bytes })
    }
}

impl From<Backend> for Limit {
    fn from(backend: Backend) -> Self {
        match backend {
            Backend::Project => Self::Project,
            Backend::Btrfs => Self::Btrfs,
            Backend::Image => Self::Image,
            Backend::Block => Self::Block,
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Project => "project",
            Self::Btrfs => "btrfs",
            Self::Image => "image",
            Self::Block => "block",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_volume_fits_and_one_byte_more_does_not() {
        for backend in Backend::ALL {
            for room in [300 * MI, 301 * MI + 7, 1 << 30, 900 << 40] {
                let largest = backend.largest_in(room);
                assert!(
                    backend.footprint(largest) <= room && backend.footprint(largest + 1) > room,
                    "{backend} {room}"
                );
            }
            assert!(backend.footprint(u64::MAX) == u64::MAX && backend.largest_in(0) == 0);
        }
        assert_eq!(Backend::Image.largest_in(299 * MI), 0);
    }
}
