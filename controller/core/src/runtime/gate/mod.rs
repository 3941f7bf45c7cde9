//! The one gate before every erasure.
//!
//! [`authorize`] decides on live reads whether data may go, and nothing else can make the [`Permit`] that an agent is
//! sent. The permit lists the other PVs that may be on the node. The agent follows their paths, and refuses if one leads
//! to the data or if a process has that mounted. Doubt keeps the data.
//!
//! | File | Cause |
//! |---|---|
//! | `reclaim` | A PV is Released with the policy Delete. The data is erased, put into the trash, or left to a script |
//! | `purge` | `purge`, and the end of an entry of the trash |
//! | `old_copy` | A move has finished |
//! | `snapshot` | A snapshot is deleted, purged or given up, or a volume is rolled back to one |
//! | `standby` | A standby or a mirror is of no more use, or a volume has failed over from a copy that is back |
//! | `unfinished` | A volume was never handed out, or a copy was never put in its place |

mod denial;
mod evidence;
mod live_list;
mod old_copy;
mod permit;
mod purge;
mod reclaim;
mod snapshot;
mod standby;
mod unfinished;

use std::time::Duration;

use holdfast_types::{DiskId, ObjectName, VolumeName};
use tokio::time::Instant;

use super::{Ports, State};
use crate::model::{
    CopyId, Move, Pending, Place, Side, Standby, StandbyRef, Transit, Volume, VolumeCopy,
    snapshot::{Handle, SnapshotRecord},
};

pub use self::denial::{Denial, named_by};
pub use self::evidence::{examine, others};
pub use self::{
    permit::Permit,
    purge::{Leftover, cached_objection as objection_to_expiry, check_unnamed},
    reclaim::objection as objection_to_reclaim,
    snapshot::is_wanted as is_snapshot_wanted,
    standby::is_named as is_standby_named,
    unfinished::{Verdict, is_wanted, judge},
};

/// Why data is to go.
#[derive(Clone, Copy, Debug)]
pub enum Cause<'a> {
    /// As the cache has the PV, which has been due for this long.
    Released(&'a Volume, Duration),
    /// Asks only whether the erasing of such a PV's data has ended. The permit lets nothing leave its place.
    Condemned(&'a Volume),
    /// The source of a move, whose journal was read live.
    Moved(&'a Move),
    /// Lists of the cluster's objects that were begun after this instant will do.
    Expired(Leftover<'a>, Instant),
    Purged(Leftover<'a>),
    NeverHandedOut {
        place: &'a Place,
        disk: &'a DiskId,
        name: &'a VolumeName,
        pending: &'a Pending,
    },
    /// A move or a clone ends what it has on one of its two nodes.
    GivenUp(&'a VolumeCopy, Side),
    /// A seal or a copy whose move or clone seems to be over.
    Unowned {
        place: &'a Place,
        disk: &'a DiskId,
        name: &'a VolumeName,
        transit: &'a Transit,
    },
    /// The content of this name seems to be deleted, with its VolumeSnapshot.
    SnapshotDeleted(&'a ObjectName),
    SnapshotPurged(&'a Place, &'a Handle),
    /// A snapshot that is partial, or was made for a clone, and whose owner seems to have no more use for it.
    SnapshotUnowned(&'a Place, &'a DiskId, &'a SnapshotRecord),
    /// A clone does without the snapshot that it could not finish.
    SnapshotGivenUp(&'a Place, &'a Handle),
    /// The volume's data goes to the trash for this many seconds, and this whole copy takes its place.
    RolledBack(&'a Volume, &'a CopyId, u32),
    /// A standby of this ID that no PV seems to name. If it may be the last copy of something, it goes to the trash.
    StandbyUnnamed(&'a Place, &'a DiskId, &'a VolumeName, &'a Standby),
    /// The gate has let its volume go, and that is done.
    StandbySpent(&'a StandbyRef, &'a DiskId),
    /// The mirror of this ID is only a cache, and is made again if it is needed after all.
    MirrorUnused(&'a Place, &'a DiskId, &'a VolumeName),
    /// An orphan from which its volume has failed over goes to the trash, and never expires there.
    Superseded(Leftover<'a>),
}

pub async fn authorize(state: &State, ports: &impl Ports, cause: Cause<'_>) -> Result<Permit, Denial> {
    match cause {
        Cause::Released(volume, waited) => reclaim::authorize(state, ports, volume, waited).await,
        Cause::Condemned(volume) => reclaim::authorize_question(volume),
        Cause::Moved(it) => old_copy::authorize(state, ports, it).await,
        Cause::Expired(it, since) => purge::authorize(state, ports, it, true, since).await,
        Cause::Purged(it) => purge::authorize(state, ports, it, false, Instant::now()).await,
        Cause::NeverHandedOut { place, disk, name, pending } => {
            unfinished::authorize_rollback(state, ports, (place, disk), name, pending).await
        }
        Cause::SnapshotDeleted(content) => snapshot::authorize_deletion(state, ports, content).await,
        Cause::SnapshotPurged(place, handle) => snapshot::authorize_purge(state, ports, place, handle).await,
        Cause::SnapshotUnowned(place, disk, record) => {
            snapshot::authorize_sweep(state, ports, (place, disk), record).await
        }
        Cause::SnapshotGivenUp(place, handle) => Ok(snapshot::permit(state, place, handle, true, &[])),
        Cause::RolledBack(volume, copy, seconds) => {
            snapshot::authorize_roll_back(state, ports, volume, copy, seconds).await
        }
        Cause::StandbyUnnamed(place, disk, id, it) => standby::authorize(state, ports, (place, disk), id, it).await,
        Cause::StandbySpent(named, disk) => Ok(standby::permit(state, (&named.place(), disk), &named.id, None, &[])),
        Cause::MirrorUnused(place, disk, id) => Ok(standby::permit(state, (place, disk), id, None, &[])),
        Cause::Superseded(it) => standby::authorize_superseded(state, ports, it).await,
        Cause::GivenUp(copy, side) => unfinished::authorize_abort(state, ports, copy, side).await,
        Cause::Unowned { place, disk, name, transit } => {
            unfinished::authorize_sweep(state, ports, (place, disk), name, transit).await
        }
    }
}
