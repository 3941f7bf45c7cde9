//! How things really stand, which no leader can see directly.

use std::{cell::RefCell, collections::{BTreeMap, BTreeSet}, fmt, rc::Rc, time::Duration};

use fastrand::Rng;
use holdfast_core::model::Change;
use holdfast_types::NodeName;
use tokio::{sync::Notify, time::Instant};

use crate::{agent::{Disk, Host}, api::Api, invariants::{self, Ledger}, leader::Leader};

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
    /// What a restore of etcd would bring back.
    pub backup: Option<Api>,
    pub blindness: Option<Blindness>,
    /// The UIDs of the objects that no leader is shown.
    pub hidden: BTreeSet<String>,
    began: Instant,
    is_traced: bool,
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

/// A handle on the one [`Cluster`] of a history.
#[derive(Clone)]
pub struct Sim(Rc<(RefCell<Cluster>, Notify)>);

impl Sim {
    pub fn new(seed: u64, is_traced: bool) -> Self {
        let cluster = Cluster {
            api: Api::default(),
            hosts: BTreeMap::new(),
            disks: Vec::new(),
            leaders: BTreeMap::new(),
            ledger: Ledger::default(),
            rng: Rng::with_seed(seed),
            flaky_until: Instant::now(),
            stalled_until: Instant::now(),
            is_ordered: false,
            backup: None,
            blindness: None,
            hidden: BTreeSet::new(),
            began: Instant::now(),
            is_traced,
        };
        Self(Rc::new((RefCell::new(cluster), Notify::new())))
    }

    /// For what changes neither the cluster nor a disk.
    pub fn peek<T>(&self, look: impl FnOnce(&mut Cluster) -> T) -> T {
        look(&mut self.0.0.borrow_mut())
    }

    /// Makes one change, tells the watches, and checks the promises.
    pub fn step<T>(&self, change: impl FnOnce(&mut Cluster) -> T) -> T {
        self.peek(|cluster| {
            invariants::note_the_time(cluster);
            let outcome = change(cluster);
            for change in std::mem::take(&mut cluster.api.changes) {
                cluster.trace(format_args!("  {}", Summary(&change)));
                cluster
                    .leaders
                    .values()
                    .filter(|_| cluster.shows(&change))
                    .for_each(|leader| leader.send(change.clone()));
            }
            invariants::check_state(cluster);
            self.0.1.notify_one();
            outcome
        })
    }

    pub fn later(&self, delay: Duration, change: impl FnOnce(&mut Cluster) + 'static) {
        let sim = self.clone();
        tokio::task::spawn_local(async move {
            tokio::time::sleep(delay).await;
            sim.step(change);
        });
    }

    pub async fn next_step(&self) {
        self.0.1.notified().await;
    }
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

struct Summary<'a>(&'a Change);

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let going = |terminating| if terminating { " terminating" } else { "" };
        match self.0 {
            Change::Claim(key, Some(it)) => {
                let node = it.request.as_ref().and_then(|request| request.selected_node.as_ref());
                write!(f, "claim {key} {}{}: {node:?} {:?}", it.version.uid, going(it.terminating), it.volume)
            }
            Change::Volume(name, Some(it)) => {
                let attrs = it.attrs().map(|attrs| (attrs.place.node.as_str(), attrs.replacement.is_some()));
                write!(f, "PV {name}{}: {:?} deletes={} {attrs:?}", going(it.terminating), it.phase, it.deletes)
            }
            Change::Pod(key, Some(it)) => {
                write!(f, "pod {key} {}{}: {:?} ready={}", it.uid, going(it.terminating), it.node, it.ready)
            }
            Change::Node(name, Some(it)) => write!(f, "node {name} {} ready={}", it.uid, it.ready),
            other => write!(f, "{other:?}"),
        }
    }
}
