//! File system primitives for Holdfast's node agent.
//!
//! All access goes through an open directory, a [`Dir`]. Beneath a pool path nothing here follows a symlink or enters
//! a mount. This crate knows nothing of volumes' records, and [`kernel`] has the project's only `unsafe` code.

mod blocker;
mod dir;
mod dir_summary;
mod erase;
mod error;
pub mod kernel;
mod kubelet_view;
mod lazy_dir;
mod mountinfo;
mod path_alias;
mod permissions;
mod readdir;
mod resolve;
mod spare_space;
mod statfs;
mod usage;
mod volume_data;

pub use dir::{Dir, proc_fd_path};
pub use dir_summary::{DirSummary, summarize};
pub use erase::{erase, erase_entry};
pub use error::FsError;
pub use kubelet_view::KubeletView;
pub use lazy_dir::LazyDir;
pub use mountinfo::{MountPattern, find_mounter, find_mounter_by_path};
pub use path_alias::AliasFinder;
pub use permissions::Ownership;
pub use readdir::{DirEntry, Listing};
pub use resolve::ResolvedPath;
pub use spare_space::SpareSpace;
pub use statfs::{Capacity, block_device_in_sysfs, block_device_name};
pub use usage::{Usage, measure, sample};
pub use volume_data::{Checkpoint, CopyStage, MirrorPair, ReflinkRoom, VolumeData};
