//! What Holdfast keeps in a pool path, and the steps that change it.
//!
//! ```text
//! <pool path>/<directory>                       what a pod sees
//! <pool path>/.holdfast/disk.json               the disk ID
//!                       records/<pv>.pending    a volume that no PV is known to name yet
//!                       records/<pv>.json       a volume that was handed out
//!                       staging/<pv>            a directory that is not in its place yet
//!                       leaving/<pv>            the sealed source of a move
//!                       trash/<id>, <id>.json   a deleted volume that is kept, and its record
//!                       snapshots/<id>, .json   a snapshot, whose files are in `data`, and its record
//!                       standbys/<id>, .json    the standby of another node's volume, or a volume's mirror
//!                       erasing/<pv>            data that is to be erased
//!                       .spare-v1/              room for these steps on a full disk
//! ```
//!
//! Every step is durable before the next, and a repeat of any call finishes what a crash interrupted.
//!
//! [`Disk`] is a pool path that is open and locked. Its steps are in one file for each job: `create`, `release`,
//! `trash`, `copy_source`, `copy_target` and so on. They block, and the caller runs one at a time for each pool path.
//! What a record holds, and that it is part of at most one move or clone, is known only to this crate.

mod accounting;
mod adopt;
mod capacity;
mod copy_abort;
mod copy_source;
mod copy_target;
mod create;
mod disk;
mod eligibility;
mod erase_checks;
mod error;
mod format;
mod host;
mod limit;
mod placement;
mod reattach;
mod record;
mod record_dir;
mod record_history;
mod record_updates;
mod release;
mod replace_data;
mod report;
mod request;
mod snapshot;
mod snapshot_record;
mod spare_space;
mod staging;
mod standby;
#[cfg(test)]
mod tests;
mod transit;
mod trash;
mod trash_entry;

pub use adopt::adopt;
pub use copy_target::PartialCopy;
pub use create::{Offer, Provisioned, create, offer};
pub use disk::{Disk, sealed_directory, snapshot_directory, standby_directory, trash_directory};
pub use erase_checks::Permit;
pub use error::{StoreError, Unreadable};
pub use host::Host;
pub use limit::LimitStatus;
pub use reattach::reattach;
pub use record::{Claim, Record};
pub use record_dir::RecordCache;
pub use release::{Release, Released};
pub use report::{Inspection, MAX_LISTED, VolumeSize, inspect};
pub use request::{Candidate, NewVolume, parse_candidate, parse_create, parse_disk};
pub use snapshot::NewSnapshot;
pub use snapshot_record::Cut;
pub use standby::{Generation, Incoming, NewMirror, NewStandby, admit_standby};
