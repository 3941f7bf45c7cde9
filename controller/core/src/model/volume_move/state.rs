//! The state of a move, in which each step has exactly the data that it works on, and its mapping to the stored status.

use std::ops::Deref;

use holdfast_types::{NodeName, VolumeName, text::printable};
use serde_json::Value;

use super::status::{Eviction, MovePhase, MoveStatus, Rounds, Switch};
use crate::model::{CopyId, CopyLocation, Read, VolumeCopy};

/// Each change of state is a compare-and-swap, so a move either switches or is cancelled, and never both.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum MoveState {
    /// It waits for its turn, and for a node.
    #[default]
    Waiting,
    /// A `DirectoryOrCreate` PV is being replaced by one for which the kubelet makes no empty directory.
    Converting { volume: VolumeName, switch: Box<Switch> },
    /// It waits again after that replacement, so a claim that is not Bound is no failure.
    Rebinding { volume: VolumeName },
    /// Pods use the volume, and rounds keep its copy nearly up to date.
    PreCopying { copy: VolumeCopy, rounds: Rounds },
    /// Those pods are being evicted.
    Evicting { copy: VolumeCopy, eviction: Eviction },
    /// The source is being sealed and measured. `evicted` has the UIDs of the pods that were evicted for that.
    Sealing { copy: VolumeCopy, evicted: Vec<String> },
    /// The source is sealed, and its data is being sent.
    Copying { copy: VolumeCopy, bytes: u64, total_bytes: u64 },
    /// The copy is whole, and no pod can see it.
    Copied { copy: VolumeCopy, target: CopyLocation },
    /// The new PV is in the journal, and the copy is being put in its place.
    Admitting { copy: VolumeCopy, target: CopyLocation, switch: Box<Switch> },
    /// The copy is in its place, and the PV is being replaced.
    Switching { copy: VolumeCopy, target: CopyLocation, switch: Box<Switch> },
    /// The PV names the copy, and the source is being released.
    Cleaning { copy: VolumeCopy, target: CopyLocation },
    /// The seal is being lifted, and the copy erased. With `failed`, the move then ends as Failed.
    Cancelling { copy: VolumeCopy, failed: bool },
    /// Nothing is left to do.
    Ended(Ending),
    /// The status is damaged, or is a later release's. No step is taken, so the seal and both copies stay.
    Unreadable,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Moved,
    AlreadyOn(NodeName),
    Cancelled,
    Failed,
}

/// What is wrong with a stored status.
#[derive(Debug, thiserror::Error)]
enum Damage {
    #[error("it does not parse ({})", printable(&.0.to_string(), 200))]
    Malformed(#[from] serde_json::Error),
    #[error("its phase is not one that a move goes through")]
    UnknownPhase,
    #[error("its phase is {0:?}, but it has no `{1}`")]
    Missing(MovePhase, &'static str),
    #[error("its phase is {0:?}, and its `{1}` contradicts that")]
    Contradicts(MovePhase, &'static str),
    #[error("its `target` is not on the node that `to` names")]
    WrongTarget,
}

/// A stored status with the state that it stands for. It is read-only, so the two always agree.
///
/// Steps match on [`Self::state`]. The stored fields serve those who only ask what a move names or shows.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ParsedStatus {
    stored: MoveStatus,
    state: MoveState,
}

impl ParsedStatus {
    pub fn new(id: CopyId, stored: MoveStatus) -> Self {
        match stored.parse(id) {
            Ok(state) => Self { stored, state },
            Err(damage) => Self::unreadable(stored, &damage),
        }
    }

    pub fn from_json(id: CopyId, status: Value) -> Self {
        match serde_json::from_value(status) {
            Ok(stored) => Self::new(id, stored),
            Err(error) => Self::unreadable(MoveStatus::default(), &error.into()),
        }
    }

    /// The volume and the nodes that it does name stay protected. The result is never written.
    fn unreadable(stored: MoveStatus, damage: &Damage) -> Self {
        let reason = format!(
            "Holdfast cannot read the status of this VolumeMove, because {damage}. The move is paused, and all copies \
             of the volume are kept as they are. If a later release wrote the status, upgrade Holdfast. Otherwise, \
             correct it with `kubectl edit volumemove NAME --subresource=status`"
        );
        Self { stored: stored.enter(MoveState::Unreadable, reason), state: MoveState::Unreadable }
    }

    pub fn state(&self) -> &MoveState {
        &self.state
    }

    pub fn stored(&self) -> &MoveStatus {
        &self.stored
    }

    /// The status that leads to Cancelled, once what the move has done is undone.
    pub fn cancel(&self, reason: String) -> MoveStatus {
        self.give_up(false, reason)
    }

    /// The status that leads to Failed, once what the move has done is undone.
    pub fn fail(&self, reason: String) -> MoveStatus {
        self.give_up(true, reason)
    }

    fn give_up(&self, failed: bool, reason: String) -> MoveStatus {
        let next = match &self.state {
            MoveState::Waiting | MoveState::Converting { .. } | MoveState::Rebinding { .. } => {
                MoveState::Ended(Ending::given_up(failed))
            }
            MoveState::PreCopying { copy, .. }
            | MoveState::Evicting { copy, .. }
            | MoveState::Sealing { copy, .. }
            | MoveState::Copying { copy, .. }
            | MoveState::Copied { copy, .. }
            | MoveState::Admitting { copy, .. }
            | MoveState::Switching { copy, .. } => MoveState::Cancelling { copy: copy.clone(), failed },
            // The copy is in service, or the move's end is settled or unknown.
            MoveState::Cleaning { .. } | MoveState::Cancelling { .. } | MoveState::Ended(_) | MoveState::Unreadable => {
                return self.stored.clone();
            }
        };
        self.stored.enter(next, reason)
    }
}

impl Deref for ParsedStatus {
    type Target = MoveStatus;

    fn deref(&self) -> &MoveStatus {
        &self.stored
    }
}

impl Ending {
    pub fn given_up(failed: bool) -> Self {
        if failed { Self::Failed } else { Self::Cancelled }
    }
}

impl MoveState {
    /// Whether the move holds neither the volume nor its PV.
    pub fn is_waiting(&self) -> bool {
        matches!(self, Self::Waiting | Self::Rebinding { .. })
    }

    /// Where the whole copy is, while the move is under way and not given up.
    pub fn target(&self) -> Option<&CopyLocation> {
        match self {
            Self::Copied { target, .. }
            | Self::Admitting { target, .. }
            | Self::Switching { target, .. }
            | Self::Cleaning { target, .. } => Some(target),
            _ => None,
        }
    }

    pub fn phase(&self) -> MovePhase {
        match self {
            Self::Waiting | Self::Converting { .. } | Self::Rebinding { .. } => MovePhase::Waiting,
            Self::PreCopying { .. } => MovePhase::PreCopying,
            Self::Evicting { .. } => MovePhase::Evicting,
            Self::Sealing { .. } | Self::Copying { .. } => MovePhase::Copying,
            Self::Copied { .. } => MovePhase::Copied,
            Self::Admitting { .. } | Self::Switching { .. } => MovePhase::Switching,
            Self::Cleaning { .. } => MovePhase::Cleaning,
            Self::Cancelling { .. } => MovePhase::Cancelling,
            Self::Ended(Ending::Moved | Ending::AlreadyOn(_)) => MovePhase::Succeeded,
            Self::Ended(Ending::Cancelled) => MovePhase::Cancelled,
            Self::Ended(Ending::Failed) => MovePhase::Failed,
            Self::Unreadable => MovePhase::Unreadable,
        }
    }
}

impl MoveStatus {
    pub fn enter(&self, state: MoveState, reason: String) -> Self {
        Self { reason, ..self.with_state(state) }
    }

    pub fn with_reason(&self, reason: String) -> Self {
        Self { reason, ..self.clone() }
    }

    /// Stores a state. The fields that it does not have keep what earlier states have put there.
    pub fn with_state(&self, state: MoveState) -> Self {
        let failed = matches!(state, MoveState::Cancelling { failed: true, .. } | MoveState::Ended(Ending::Failed));
        let next = Self { phase: state.phase(), switch: None, failed, ..self.clone() };
        match state {
            MoveState::Waiting | MoveState::Unreadable => next,
            MoveState::Converting { volume, switch } => Self { volume: Some(volume), switch: Some(switch), ..next },
            MoveState::Rebinding { volume } => Self { volume: Some(volume), ..next },
            MoveState::PreCopying { copy, rounds } => {
                Self { rounds: Some(rounds), eviction: None, ..next.with_copy(copy) }
            }
            MoveState::Evicting { copy, eviction } => Self { eviction: Some(eviction), ..next.with_copy(copy) },
            MoveState::Sealing { copy, evicted } => Self { evicted, total_bytes: None, ..next.with_copy(copy) },
            MoveState::Copying { copy, bytes, total_bytes } => {
                Self { bytes, total_bytes: Some(total_bytes), ..next.with_copy(copy) }
            }
            MoveState::Copied { copy, target } => Self { target: Some(target), ..next.with_copy(copy) },
            MoveState::Admitting { copy, target, switch } => {
                Self { target: Some(target), switch: Some(switch), admitted: false, ..next.with_copy(copy) }
            }
            MoveState::Switching { copy, target, switch } => {
                Self { target: Some(target), switch: Some(switch), admitted: true, ..next.with_copy(copy) }
            }
            MoveState::Cleaning { copy, target } => {
                Self { target: Some(target), admitted: true, ..next.with_copy(copy) }
            }
            MoveState::Cancelling { copy, .. } => next.with_copy(copy),
            MoveState::Ended(Ending::AlreadyOn(node)) => Self { to: Some(node), ..next },
            MoveState::Ended(Ending::Moved | Ending::Cancelled | Ending::Failed) => next,
        }
    }

    fn with_copy(self, copy: VolumeCopy) -> Self {
        Self { volume: Some(copy.volume), source: Some(copy.source), to: Some(copy.to), ..self }
    }

    fn parse(&self, id: CopyId) -> Result<MoveState, Damage> {
        self.check_flags()?;
        let missing = |field| Damage::Missing(self.phase, field);
        let volume = || self.volume.clone().ok_or_else(|| missing("volume"));
        let copy = || -> Result<_, Damage> {
            let source = self.source.clone().ok_or_else(|| missing("source"))?;
            let to = self.to.clone().ok_or_else(|| missing("to"))?;
            let read = match (self.phase, &self.rounds) {
                (MovePhase::PreCopying | MovePhase::Evicting, _) => Read::Rounds,
                (_, Some(_)) => Read::LastRound,
                (_, None) => Read::Sealed,
            };
            Ok(VolumeCopy { id, volume: volume()?, source, to, read })
        };
        let target = || match self.target.clone() {
            Some(target) if self.to.as_ref() == Some(&target.node) => Ok(target),
            Some(_) => Err(Damage::WrongTarget),
            None => Err(missing("target")),
        };
        let switch = || self.switch.clone().ok_or_else(|| missing("switch"));
        Ok(match self.phase {
            MovePhase::Waiting if self.switch.is_some() => {
                MoveState::Converting { volume: volume()?, switch: switch()? }
            }
            MovePhase::Waiting => {
                self.volume.clone().map_or(MoveState::Waiting, |volume| MoveState::Rebinding { volume })
            }
            MovePhase::PreCopying => {
                MoveState::PreCopying { copy: copy()?, rounds: self.rounds.clone().ok_or_else(|| missing("rounds"))? }
            }
            MovePhase::Evicting => {
                let eviction = self.eviction.clone().ok_or_else(|| missing("eviction"))?;
                MoveState::Evicting { copy: copy()?, eviction }
            }
            MovePhase::Copying => match self.total_bytes {
                None => MoveState::Sealing { copy: copy()?, evicted: self.evicted.clone() },
                Some(total_bytes) => MoveState::Copying { copy: copy()?, bytes: self.bytes, total_bytes },
            },
            MovePhase::Copied => MoveState::Copied { copy: copy()?, target: target()? },
            MovePhase::Switching if self.admitted => {
                MoveState::Switching { copy: copy()?, target: target()?, switch: switch()? }
            }
            MovePhase::Switching => MoveState::Admitting { copy: copy()?, target: target()?, switch: switch()? },
            MovePhase::Cleaning => MoveState::Cleaning { copy: copy()?, target: target()? },
            MovePhase::Cancelling => MoveState::Cancelling { copy: copy()?, failed: self.failed },
            MovePhase::Succeeded => {
                let never_copied = self.to.clone().filter(|_| self.source.is_none());
                MoveState::Ended(never_copied.map_or(Ending::Moved, Ending::AlreadyOn))
            }
            MovePhase::Cancelled => MoveState::Ended(Ending::Cancelled),
            MovePhase::Failed => MoveState::Ended(Ending::Failed),
            MovePhase::Unreadable => return Err(Damage::UnknownPhase),
        })
    }

    /// `switch` and `admitted` say which copy counts. If they disagree with the phase, any step would be a guess.
    fn check_flags(&self) -> Result<(), Damage> {
        use MovePhase::{Cancelling, Cleaning, Copied, Copying, Evicting, PreCopying, Waiting};
        match (self.phase, self.switch.is_some(), self.admitted) {
            (PreCopying | Evicting | Copying | Copied | Cleaning | Cancelling, true, _) => {
                Err(Damage::Contradicts(self.phase, "switch"))
            }
            (Waiting | PreCopying | Evicting | Copying | Copied, _, true) | (Cleaning, _, false) => {
                Err(Damage::Contradicts(self.phase, "admitted"))
            }
            _ => Ok(()),
        }
    }
}
