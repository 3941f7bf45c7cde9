//! What is to become of a volume, and the classes that bring that about.

use std::collections::BTreeMap;
use std::fmt;
use std::iter::repeat;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use serde_json::json;

use crate::claim::Class;
use crate::config::Pool;
use crate::node::{NODES, Node};
use crate::test::Test;

/// The `keepDeletedFor` of volumes that are left to expire.
pub(super) const SHORT_TERM: Duration = Duration::from_secs(10);

/// What a life can do besides being made, read and deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feat {
    /// Its data was written into an image volume.
    Limited,
    /// It went to another node.
    Moved,
    /// It was written to in the rounds of a move, which then evicted its pod.
    Evicted,
    /// It went on as its own clone.
    Cloned,
    /// It went on as a claim that was restored from its snapshot.
    Snapshotted,
    /// It came back from the trash.
    Restored,
    /// It was purged from the trash.
    Purged,
    /// Its time in the trash ran out.
    Expired,
    /// Its data has reached a standby.
    Standby,
    /// Its standby has taken its place, and its old primary came back and was kept.
    FailedOver,
    /// Its standby went to the trash, and was not erased with it.
    StandbyKept,
}

impl fmt::Display for Feat {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FailedOver => formatter.write_str("failed over"),
            Self::StandbyKept => formatter.write_str("standby kept"),
            _ => formatter.write_str(&format!("{self:?}").to_lowercase()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fate {
    /// The claim is deleted as soon as it is made.
    Abandoned,
    Erased,
    /// The claim is deleted, and the PV stays.
    Retained,
    /// The claim stays to the end.
    Kept,
    /// It comes back from the trash, is read, and is then purged.
    Restored,
    Purged,
    Expired,
}

/// What happens between writing and reading.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Detour {
    /// To the node that is this many further on.
    Move(usize),
    /// The same, while a ReplicaSet's pod uses it.
    LiveMove(usize),
    Clone(Node),
    /// It is restored on this node.
    Snapshot(Node),
}

/// What a class does with a deleted volume.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ending {
    ByHelper,
    ByAgent,
    Retain,
    LongTerm,
    ShortTerm,
}

#[derive(Clone, Copy)]
pub(super) struct Course {
    pub(super) fate: Fate,
    pub(super) detour: Option<Detour>,
    pub(super) ending: Ending,
    pub(super) is_limited: bool,
    /// Without one, the scheduler chooses, and pods write and read the data.
    pub(super) node: Option<Node>,
}

impl Course {
    pub(super) fn draw(has_limits: bool, rng: &mut Rng) -> Self {
        let erasure = if rng.bool() { Ending::ByHelper } else { Ending::ByAgent };
        let (fate, ending) = match rng.u8(..100) {
            0..5 => (Fate::Kept, erasure),
            5..10 => (Fate::Retained, Ending::Retain),
            10..25 => (Fate::Abandoned, erasure),
            25..32 => (Fate::Restored, Ending::LongTerm),
            32..39 => (Fate::Purged, Ending::LongTerm),
            39..49 => (Fate::Expired, Ending::ShortTerm),
            _ => (Fate::Erased, erasure),
        };
        let detour = match rng.u8(..100) {
            // The old copy would stay in the trash to the end, and the original of a clone under Retain.
            _ if ending == Ending::LongTerm => None,
            0..15 if fate != Fate::Retained => Some(Detour::Clone(NODES[rng.usize(..NODES.len())])),
            33..45 => Some(Detour::LiveMove(rng.usize(1..NODES.len()))),
            15..33 => Some(Detour::Move(rng.usize(1..NODES.len()))),
            roll @ 45..60 if fate != Fate::Retained => Some(Detour::Snapshot(NODES[usize::from(roll) % NODES.len()])),
            _ => None,
        };
        let has_pods = fate != Fate::Abandoned && rng.u8(..100) < 8;
        let node = (!has_pods).then(|| NODES[rng.usize(..NODES.len())]);
        Self { fate, detour, ending, is_limited: has_limits && rng.u8(..100) < 12, node }
    }
}

/// One pool, and a class for each ending, with a limit and without, and with a standby and without.
pub(super) struct Storage {
    pub(super) pool: Pool,
    pub(super) has_limits: bool,
    pub(super) has_standbys: bool,
    classes: BTreeMap<(Ending, bool, bool), Class>,
}

impl Storage {
    pub(super) fn create(test: &Test, has_limits: bool, has_standbys: bool) -> Result<Self> {
        let (pool, mut classes) = (test.pool().create()?, BTreeMap::new());
        let choices = |is_offered: bool| [false].into_iter().chain(is_offered.then_some(true));
        for (is_limited, has_standby) in choices(has_limits).flat_map(|it| repeat(it).zip(choices(has_standbys))) {
            let plain = || match test.class().pool(&pool) {
                draft if has_standby => draft.parameter("standbyEvery", "2s").parameter("onNodeLoss", "failover"),
                draft => draft,
            };
            let class = || if is_limited { plain().parameter("limit", "image") } else { plain() };
            for (ending, draft) in [
                (Ending::ByHelper, class()),
                (Ending::ByAgent, class().parameter("cleanup", "agent")),
                (Ending::Retain, class().with(json!({"reclaimPolicy": "Retain"}))),
                (Ending::LongTerm, class().parameter("keepDeletedFor", "168h")),
                (Ending::ShortTerm, class().parameter("keepDeletedFor", &format!("{}s", SHORT_TERM.as_secs()))),
            ] {
                classes.insert((ending, is_limited, has_standby), draft.create()?);
            }
        }
        Ok(Self { pool, has_limits, has_standbys, classes })
    }

    pub(super) fn class(&self, ending: Ending, is_limited: bool, has_standby: bool) -> &Class {
        &self.classes[&(ending, is_limited, has_standby)]
    }
}
