//! The snapshots that the agent is taking. What must outlast the process is in their records.

pub mod cut;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use holdfast_copy::{CopyError, Job, LeaseGuard, measure};
use holdfast_fs::MirrorPair;
use holdfast_proto::{
    process::lock,
    rpc::{SnapshotProgress, SnapshotStep},
};
use holdfast_store::NewSnapshot;

use self::cut::{Attempt, Pods};
use crate::{guard::Freezer, transfers::VolumeLocation};

/// The snapshots of one instant on this node.
pub struct Group {
    pub members: Vec<Member>,
    /// The latest step that was asked for, with the ID of its attempt.
    pub step: Mutex<Option<(u64, SnapshotStep, Job<SnapshotProgress>)>>,
    /// Locked by the thread of a step.
    attempt: Mutex<Attempt>,
}

pub struct Member {
    pub new: NewSnapshot,
    pub location: VolumeLocation,
}

/// What a step is told.
pub struct Terms {
    pub cut: u64,
    pub pods: Vec<String>,
    pub max_pause: Duration,
    pub freezer: Option<Arc<Freezer>>,
}

impl Terms {
    /// No one wants a longer pause, and no clock overflows on this one.
    const LONGEST_PAUSE: Duration = Duration::from_hours(24);

    pub fn new(cut: u64, pods: Vec<String>, max_pause_millis: u64, freezer: Option<Arc<Freezer>>) -> Self {
        Self { cut, pods, max_pause: Duration::from_millis(max_pause_millis).min(Self::LONGEST_PAUSE), freezer }
    }

    pub fn pods(&self) -> Pods<'_> {
        Pods { uids: &self.pods, max_pause: self.max_pause, freezer: self.freezer.as_deref() }
    }

    /// Or a restart of the agent's pod would count as an attempt that has failed.
    pub fn await_guard(&self, watch: &LeaseGuard) -> Result<(), CopyError> {
        while self.freezer.as_ref().is_some_and(|it| it.is_guard_starting()) {
            watch.advance()?;
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }
}

impl Group {
    pub fn new(members: Vec<Member>) -> Self {
        Self { members, step: Mutex::default(), attempt: Mutex::default() }
    }

    /// Blocks until the step has ended.
    pub fn run(&self, step: SnapshotStep, terms: &Terms, watch: &LeaseGuard) -> Result<SnapshotProgress, CopyError> {
        let done = SnapshotProgress { done: true, ..SnapshotProgress::default() };
        if step == SnapshotStep::Level && self.begin(watch)? {
            return Ok(SnapshotProgress { whole: true, ..done });
        }
        if step == SnapshotStep::Level {
            terms.await_guard(watch)?;
        }
        // Each step opens them afresh, so an attempt that rests keeps no disk busy.
        let open = |Member { new, location }: &Member| location.on_disk(|disk| disk.open_for_rounds(new));
        let pairs: Vec<MirrorPair> = self.members.iter().map(open).collect::<Result<_, _>>()?;
        // Another agent may have the same folder for its base path.
        let _locks = pairs.iter().map(|pair| pair.home.lock()).collect::<Result<Vec<_>, _>>()?;
        let pods = terms.pods();
        let mut attempt = lock(&self.attempt);
        let outcome = match step {
            SnapshotStep::Level => attempt.level(&pairs, terms.max_pause, watch).map(Ok)?,
            SnapshotStep::Pause => attempt.pause(&pairs, &pods),
            SnapshotStep::Cut => attempt.cut(&pairs, &pods, watch)?,
            SnapshotStep::Sync | SnapshotStep::Finish => {
                let cut = attempt.sync(&pairs, terms.cut)?;
                for (Member { new, location }, pair) in self.members.iter().zip(&pairs) {
                    let bytes = measure(&pair.copy()?, true, watch)?.bytes;
                    location.on_disk(|disk| disk.note_cut(&new.id, cut, bytes))?;
                }
                Ok(())
            }
        };
        let obstacle = outcome.err().map(|it| it.to_string()).unwrap_or_default();
        Ok(SnapshotProgress { obstacle, has_paused: attempt.has_paused, ..done })
    }

    /// Has each snapshot admitted to its disk. Says whether all are whole already.
    fn begin(&self, watch: &LeaseGuard) -> Result<bool, CopyError> {
        let mut are_whole = true;
        for Member { new, location } in &self.members {
            let is_whole = location.on_disk(|disk| disk.is_snapshot_whole(new))?;
            if is_whole.is_none() {
                let totals = measure(&location.on_disk(|disk| disk.open_source(&new.volume, None))?, false, watch)?;
                location.on_disk(|disk| disk.begin_snapshot(new, totals))?;
            }
            are_whole &= is_whole == Some(true);
        }
        Ok(are_whole)
    }
}
