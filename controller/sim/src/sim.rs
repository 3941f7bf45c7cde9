//! Applies one change to the cluster, and checks the invariants after it.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    fmt,
    rc::Rc,
    time::Duration,
};

use fastrand::Rng;
use holdfast_core::model::Change;
use tokio::{sync::Notify, time::Instant};

use crate::{api::Api, cluster::Cluster, invariants, ledger::Ledger};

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
            has_standbys: false,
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

pub struct Summary<'a>(&'a Change);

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
