//! How things really stand, which no leader can see directly.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use fastrand::Rng;
use holdfast_core::model::{Change, Task};
use holdfast_types::NodeName;
use tokio::time::Instant;

use crate::{
    api::Api,
    ledger::Ledger,
    node::{
        disk::Disk,
        host::{Host, place},
    },
    watches::Leader,
};

pub struct Cluster {
    pub api: Api,
    pub hosts: BTreeMap<NodeName, Host>,
    /// All that ever existed. Hosts name theirs by position.
    pub disks: Vec<Disk>,
    pub leaders: BTreeMap<u64, Leader>,
    pub ledger: Ledger,
    pub rng: Rng,
    /// Until then, requests are slow and get lost, and so do their replies.
    pub flaky_until: Instant,
    /// Until then, Kubernetes's own controllers do nothing.
    pub stalled_until: Instant,
    /// StatefulSets start one pod after another.
    pub is_ordered: bool,
    /// Most classes ask for a standby.
    pub has_standbys: bool,
    /// What a restore of etcd would bring back.
    pub backup: Option<Api>,
    pub blindness: Option<Blindness>,
    /// The UIDs of the objects that no leader is shown.
    pub hidden: BTreeSet<String>,
    pub began: Instant,
    pub is_traced: bool,
}

/// What is kept from the gate, to show that the checks would catch a gate without that rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blindness {
    /// That a PV was applied again.
    Provenance,
    /// That a deleted PV and its claim are back.
    Returns,
    /// Where a path leads.
    Symlinks,
}

impl Cluster {
    pub fn trace(&self, line: fmt::Arguments<'_>) {
        if self.is_traced {
            println!("{:9.3} {:.260}", self.began.elapsed().as_secs_f64(), line.to_string());
        }
    }

    /// The wall clock, in seconds.
    pub fn now(&self) -> i64 {
        self.began.elapsed().as_secs().cast_signed()
    }

    pub fn shows(&self, change: &Change) -> bool {
        match change {
            Change::Claim(_, Some(it)) => !self.hidden.contains(&it.version.uid),
            Change::Volume(_, Some(it)) => !self.hidden.contains(&it.version.uid),
            _ => true,
        }
    }

    /// A time up to `longest`, and mostly far shorter.
    pub fn delay(&mut self, longest: Duration) -> Duration {
        longest.mul_f64(self.rng.f64().powi(4))
    }
}

impl Cluster {
    pub fn new_disk(&mut self, size: u64) -> usize {
        self.disks.push(Disk { size, ..Disk::default() });
        self.disks.len() - 1
    }

    pub fn disk_of(&mut self, node: &NodeName) -> &mut Disk {
        &mut self.disks[self.hosts[node].shown()]
    }

    /// The agent's DiskChanged.
    pub fn ring(&self, node: &NodeName) {
        if let Some(leader) = self.hosts[node].leader.and_then(|id| self.leaders.get(&id)) {
            leader.state.wake([Task::Disk(place(node))]);
        }
    }
}
