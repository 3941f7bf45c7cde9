//! One attempt to give copies one instant: with a pause if that fits, and with none if nothing writes.

use std::{
    thread::sleep,
    time::{Duration, Instant, SystemTime},
};

use holdfast_copy::{CopyError, LeaseGuard, Mirrors, Round};
use holdfast_fs::MirrorPair;
use holdfast_proto::text::size;
use holdfast_store::Cut;

use crate::guard::{Freezer, Pause, PauseError};

/// For a volume whose pod has only just gone.
const ROUNDS_WITHOUT_PODS: u32 = 3;
const TURN_PATIENCE: Duration = Duration::from_secs(5);

/// The pods that may write to the volumes.
pub struct Pods<'a> {
    pub uids: &'a [String],
    pub max_pause: Duration,
    pub freezer: Option<&'a Freezer>,
}

/// Why an attempt has no cut.
#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    #[error("the volume is being written to, and its maxPause of 0s allows no pause; {RAISE}, or stop the pod")]
    NoPauseAllowed,
    #[error(
        "the last round takes {:.2?}, and maxPause is {max_pause:?}. It looks at {} files, and reads {} of those that are being written; {RAISE}, or stop the pod{}",
        round.took, round.entries, size(round.bytes_read),
        if *could_share { ", or use a pool on XFS or btrfs, where no data has to be read" } else { "" }
    )]
    TooSlow { round: Round, max_pause: Duration, could_share: bool },
    #[error("the pod cannot be paused, because {0}")]
    CannotPause(#[from] PauseError),
    #[error("something that is not one of the claim's pods writes to the volume; stop it on the node")]
    OtherWriter,
}

const RAISE: &str = "raise maxPause with the annotation holdfast.storage/max-pause on the PV";

#[derive(Default)]
enum Stage {
    #[default]
    Unlevelled,
    Levelled(Round),
    /// Other nodes have the rest of the group, so the instant is one that the controller has chosen.
    Paused(Option<Pause>),
    Cut(SystemTime, Duration),
}

#[derive(Default)]
pub struct Attempt {
    pub mirrors: Mirrors,
    stage: Stage,
    pub has_paused: bool,
}

fn too_slow(round: Round, pairs: &[MirrorPair], pods: &Pods<'_>) -> Obstacle {
    let could_share = round.bytes_read > 0 && pairs.iter().any(|pair| !pair.shares_blocks && !pair.home.has_reflinks());
    Obstacle::TooSlow { round, max_pause: pods.max_pause, could_share }
}

impl Attempt {
    pub fn of(mirrors: Mirrors) -> Self {
        Self { mirrors, ..Self::default() }
    }

    /// Whether the levelling has shown that nothing writes, so that a cut needs no pause.
    pub fn is_at_rest(&self) -> bool {
        matches!(self.stage, Stage::Levelled(round) if round.is_proven)
    }

    pub fn level(&mut self, pairs: &[MirrorPair], max_pause: Duration, watch: &LeaseGuard) -> Result<(), CopyError> {
        (self.stage, self.has_paused) = Default::default();
        self.stage = Stage::Levelled(self.mirrors.converge(pairs, max_pause, watch)?);
        Ok(())
    }

    pub fn pause(&mut self, pairs: &[MirrorPair], pods: &Pods<'_>) -> Result<(), Obstacle> {
        if let Stage::Levelled(round) = std::mem::take(&mut self.stage) {
            self.stage = Stage::Paused((!pods.uids.is_empty()).then(|| self.freeze(round, pairs, pods)).transpose()?);
        }
        Ok(())
    }

    pub fn cut(
        &mut self,
        pairs: &[MirrorPair],
        pods: &Pods<'_>,
        watch: &LeaseGuard,
    ) -> Result<Result<(), Obstacle>, CopyError> {
        let unpaused = |round: Round| Stage::Cut(round.began, Duration::ZERO);
        let cut = match std::mem::take(&mut self.stage) {
            Stage::Unlevelled | Stage::Cut(..) => return Err(CopyError::Stopped),
            Stage::Paused(Some(pause)) => self.under(pause, pairs, pods, watch)?,
            Stage::Paused(None) => self.without_pods(1, pairs, watch)?.map(unpaused),
            Stage::Levelled(round) if round.is_proven => Ok(unpaused(round)),
            Stage::Levelled(_) if pods.uids.is_empty() => {
                self.without_pods(ROUNDS_WITHOUT_PODS, pairs, watch)?.map(unpaused)
            }
            Stage::Levelled(round) => match self.freeze(round, pairs, pods) {
                Ok(pause) => self.under(pause, pairs, pods, watch)?,
                Err(obstacle) => {
                    Some(self.mirrors.await_rest(pairs, watch)?).filter(|it| it.is_proven).map(unpaused).ok_or(obstacle)
                }
            },
        };
        Ok(cut.map(|cut| self.stage = cut))
    }

    pub fn sync(&mut self, pairs: &[MirrorPair], id: u64) -> Result<Cut, CopyError> {
        let cut = self.take_cut(id)?;
        self.mirrors.complete(pairs).map(|()| cut)
    }

    pub fn take_cut(&mut self, id: u64) -> Result<Cut, CopyError> {
        let Stage::Cut(at, pause) = std::mem::take(&mut self.stage) else { return Err(CopyError::Stopped) };
        let at = at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
        Ok(Cut { id, at: i64::try_from(at).unwrap_or(i64::MAX), pause_micros: pause.as_micros() as u64 })
    }

    /// Pauses the pods only if the round before says that the next will fit.
    fn freeze(&mut self, before: Round, pairs: &[MirrorPair], pods: &Pods<'_>) -> Result<Pause, Obstacle> {
        if pods.max_pause.is_zero() {
            return Err(Obstacle::NoPauseAllowed);
        }
        if before.took > pods.max_pause {
            return Err(too_slow(before, pairs, pods));
        }
        let (freezer, began) = (pods.freezer.ok_or(PauseError::NoGuard)?, Instant::now());
        let pause = loop {
            match freezer.pause(pods.uids, pods.max_pause) {
                // Another claim of the pod may be having its snapshot taken.
                Err(PauseError::Frozen(_)) if began.elapsed() < TURN_PATIENCE => sleep(TURN_PATIENCE / 20),
                other => break other,
            }
        };
        self.has_paused = matches!(pause, Ok(_) | Err(PauseError::TooSlowToStop));
        Ok(pause?)
    }

    /// If the time is up, the pods go on and the round does too, since the next attempt starts from it.
    fn under(
        &mut self,
        pause: Pause,
        pairs: &[MirrorPair],
        pods: &Pods<'_>,
        watch: &LeaseGuard,
    ) -> Result<Result<Stage, Obstacle>, CopyError> {
        let round = self.mirrors.last_round(pairs, watch)?;
        Ok(match pause.end() {
            Ok(_) if round.is_disturbed => Err(Obstacle::OtherWriter),
            Ok(paused) => Ok(Stage::Cut(round.began, paused)),
            Err(PauseError::Expired) => Err(too_slow(round, pairs, pods)),
            Err(error) => Err(error.into()),
        })
    }

    fn without_pods(
        &mut self,
        rounds: u32,
        pairs: &[MirrorPair],
        watch: &LeaseGuard,
    ) -> Result<Result<Round, Obstacle>, CopyError> {
        for _ in 0..rounds {
            let round = self.mirrors.last_round(pairs, watch)?;
            if round.seems_same {
                return Ok(Ok(round));
            }
        }
        Ok(Err(Obstacle::OtherWriter))
    }
}
