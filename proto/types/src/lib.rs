//! The values that all of Holdfast shares: the messages of `holdfast.proto`, names and paths that are valid by
//! construction, and the rules for whether a pool path may take a volume. Nothing here does I/O.

mod backend;
mod checked_string;
mod constants;
mod custom_resource;
pub mod eligibility;
mod level;
mod message_size;
mod names;
mod paths;
pub mod text;
pub mod util;

pub use backend::Backend;
pub use constants::{ERASING_FOLDER, MAX_SNAPSHOTS, MAX_STANDBYS, STATE_FOLDER, TOKEN_AUDIENCE};
pub use level::LEVEL;
pub use message_size::MAX_MESSAGE_BYTES;
pub use names::{DiskId, InvalidName, NodeName, ObjectName, VolumeName};
pub use paths::{InvalidPath, PoolPath, RelativePath, is_unmounted};

/// The messages of `holdfast.proto`. They gain fields and variants from release to release.
#[allow(missing_docs, clippy::large_enum_variant, reason = "generated code")]
pub mod rpc {
    include!(concat!(env!("OUT_DIR"), "/holdfast.v1.rs"));
}
