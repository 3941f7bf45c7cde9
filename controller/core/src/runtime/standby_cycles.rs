//! Remembers how far each group of volumes is with its next instant. A new leader starts them again.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use holdfast_types::{NodeName, VolumeName, rpc, util::lock};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

use super::cut_attempts::NamedPods;
use crate::model::StandbyRef;

#[derive(Default)]
pub struct StandbyCycles {
    /// By the first volume of each group. A run has its own taken out.
    groups: Mutex<BTreeMap<VolumeName, Cycle>>,
    /// For the first copies that each node sends, with how many it may.
    turns: Mutex<BTreeMap<NodeName, (u32, Weak<Semaphore>)>>,
}

pub struct Cycle {
    /// What it is sent to. A change of that starts it again.
    pub standbys: Vec<StandbyRef>,
    pub step: Step,
    pub began: Instant,
    /// No step is taken before this.
    pub due: Instant,
    /// No pod is paused before this.
    pub rests_until: Instant,
    pub failures: u32,
    pub trouble: Option<Trouble>,
    /// Since when the standbys' node has been of no use.
    pub unfit_since: Option<Instant>,
    /// How long the latest took that has succeeded, and the bytes that it has sent.
    pub took: Option<(Duration, u64)>,
    pub turn: Option<OwnedSemaphorePermit>,
}

#[derive(Default)]
pub enum Step {
    #[default]
    Idle,
    /// These three have the ID of the attempt.
    Level(u64),
    Name(u64),
    Cut(u64, NamedPods),
    /// The mirrors hold an instant. With the bytes sent, once the sender is done.
    Send(Box<rpc::StandbyProgress>, Option<u64>),
}

/// Why the latest attempt has failed.
#[derive(Clone)]
pub struct Trouble {
    /// It completes "because".
    pub why: String,
    /// Another node might do better.
    pub is_of_standby: bool,
    pub at: Instant,
}

impl Cycle {
    pub fn new(now: Instant) -> Self {
        let (standbys, step, failures, trouble, unfit_since, took, turn) = Default::default();
        Self { standbys, step, began: now, due: now, rests_until: now, failures, trouble, unfit_since, took, turn }
    }
}

impl StandbyCycles {
    pub fn take(&self, first: &VolumeName) -> Option<Cycle> {
        lock(&self.groups).remove(first)
    }

    pub fn put(&self, first: &VolumeName, cycle: Cycle) {
        lock(&self.groups).insert(first.clone(), cycle);
    }

    /// Its permits are the node's turns.
    pub fn turns_of(&self, node: &NodeName, most: u32) -> Arc<Semaphore> {
        let mut turns = lock(&self.turns);
        turns.retain(|_, (_, semaphore)| semaphore.strong_count() > 0);
        turns.get(node).filter(|(count, _)| *count == most).and_then(|(_, it)| it.upgrade()).unwrap_or_else(|| {
            let semaphore = Arc::new(Semaphore::new(most as usize));
            turns.insert(node.clone(), (most, Arc::downgrade(&semaphore)));
            semaphore
        })
    }
}
