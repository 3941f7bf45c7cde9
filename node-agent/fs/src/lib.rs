//! File system primitives for Holdfast's node agent.
//!
//! All access goes through an open directory, a [`Folder`]. Beneath a pool path nothing here follows a symlink or enters
//! a mount. This crate knows nothing of volumes' records, and [`kernel`] has the project's only `unsafe` code.

mod blocker;
mod dir;
mod dir_summary;
mod erase;
mod error;
pub mod kernel;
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

pub use dir::{Folder, path_through};
pub use dir_summary::{Glance, glance};
pub use erase::{erase, erase_entry};
pub use error::FsError;
pub use lazy_dir::LazyFolder;
pub use mountinfo::{Reach, find_user, find_user_of};
pub use path_alias::Directories;
pub use permissions::Access;
pub use readdir::{Listed, Listing};
pub use resolve::Site;
pub use spare_space::Spare;
pub use statfs::Space;
pub use usage::{Usage, measure, sample};
pub use volume_data::{Checkpoint, Content, CopyStage};
