//! The one gate before every erasure.
//!
//! [`authorize`] decides on live reads whether data may go, and nothing else can make the [`Permit`] that an agent is
//! sent. The permit lists the other PVs that may be on the node. The agent follows their paths, and refuses if one leads
//! to the data or if a process has that mounted. Doubt keeps the data.
//!
//! | File | Cause |
//! |---|---|
//! | `reclaim` | A PV is Released with the policy Delete. The data is erased, put into the trash, or left to a script |
//! | `leftover` | `purge`, and the end of an entry of the trash |
//! | `old_copy` | A move has finished |
//! | `unfinished` | A volume was never handed out, or a copy was never put in its place |

mod live_list;
mod old_copy;
mod permit;
mod purge;
mod reclaim;
mod unfinished;

use std::time::Duration;

use holdfast_types::{
    DiskId, RelativePath, VolumeName,
    rpc::{self, FailureKind, call::Request, reply::Outcome},
};
use tokio::time::Instant;

use super::{CallError, Error, Ports, State};
use crate::model::{Cache, Move, Pending, Place, Side, Transit, Volume, VolumeCopy};

pub use self::{
    permit::Permit,
    purge::{Leftover, cached_objection as objection_to_expiry, check_unnamed},
    reclaim::objection as objection_to_reclaim,
    unfinished::{Verdict, is_wanted, judge},
};

/// Why data is to go.
#[derive(Clone, Copy, Debug)]
pub enum Cause<'a> {
    /// As the cache has the PV, which has been due for this long.
    Released(&'a Volume, Duration),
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
}

/// Why it does not.
#[derive(Debug)]
pub enum Denial {
    /// The text completes "because".
    Kept(String),
    /// What is under way has yet to make it safe. The text is a sentence.
    NotYet(String),
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Denial {
    fn from(error: E) -> Self {
        match error.into() {
            Error::Call(CallError::Failed { kind: FailureKind::InUse, message }) => Self::Kept(message),
            error => Self::Failed(error),
        }
    }
}

pub async fn authorize(state: &State, ports: &impl Ports, cause: Cause<'_>) -> Result<Permit, Denial> {
    match cause {
        Cause::Released(volume, waited) => reclaim::authorize(state, ports, volume, waited).await,
        Cause::Moved(it) => old_copy::authorize(state, ports, it).await,
        Cause::Expired(it, since) => purge::authorize(state, ports, it, true, since).await,
        Cause::Purged(it) => purge::authorize(state, ports, it, false, Instant::now()).await,
        Cause::NeverHandedOut { place, disk, name, pending } => {
            unfinished::authorize_rollback(state, ports, (place, disk), name, pending).await
        }
        Cause::GivenUp(copy, side) => unfinished::authorize_abort(state, ports, copy, side).await,
        Cause::Unowned { place, disk, name, transit } => {
            unfinished::authorize_sweep(state, ports, (place, disk), name, transit).await
        }
    }
}

/// The paths of the PVs that may be at a place, but for `own`.
pub fn others(
    cache: &Cache,
    (place, disk): (&Place, &DiskId),
    own: Option<&VolumeName>,
    unseen: &[Volume],
) -> Vec<rpc::NamedPath> {
    cache.volumes_near(place, disk, unseen).filter(|it| Some(&it.name) != own).filter_map(named_path).collect()
}

fn named_path(volume: &Volume) -> Option<rpc::NamedPath> {
    Some(rpc::NamedPath { volume: volume.name.to_string(), path: volume.path()? })
}

/// What the agent finds at each of these directories. It finds nothing if the pool path is absent.
pub async fn examine(
    ports: &impl Ports,
    place: &Place,
    directories: impl IntoIterator<Item = &RelativePath>,
    others: Vec<rpc::NamedPath>,
    with_mounts: bool,
) -> Result<Vec<rpc::Finding>, CallError> {
    let directories: Vec<_> = directories.into_iter().map(ToString::to_string).collect();
    let count = directories.len();
    let call = rpc::Examine { pool_path: place.path.to_string(), directories, others, with_mounts };
    let Outcome::Examined(rpc::Examined { mut findings }) = ports.call(&place.node, Request::Examine(call)).await?
    else {
        return Err(CallError::Nonsense);
    };
    findings.resize(count, rpc::Finding::default());
    Ok(findings)
}

/// Completes "because".
pub fn named_by(other: impl std::fmt::Display) -> String {
    format!("PV {other} names the same files; delete that PV if it does not need them")
}

/// Whether the volume's agent shows its record and its directory now.
async fn has_data(ports: &impl Ports, volume: &Volume) -> bool {
    let Some(attrs) = volume.attrs() else { return false };
    ports.look(&attrs.place).await.is_ok_and(|report| report.has_data_of(&volume.name, &attrs.disk))
}
