//! One test's share of the cluster, and its removal.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::{ReplicaSet, StatefulSet};
use k8s_openapi::api::core::v1::{Namespace, PersistentVolume, PersistentVolumeClaim, Pod, ServiceAccount};
use kube::ResourceExt;
use serde_json::json;
use tokio::sync::{Mutex, RwLock};

use crate::api::{Objects, connection};
use crate::node::{NODES, Node};
use crate::wait::wait_at_most;
use crate::{events, snapshot, volume};

static CLUSTER: RwLock<()> = RwLock::const_new(());
static SPARE_NODES: [Mutex<Node>; 2] = [Mutex::const_new(NODES[1]), Mutex::const_new(NODES[2])];

type Step = Box<dyn FnOnce() -> Result<()>>;

/// Takes back one change. It runs when the test ends, unless the test has run it before.
#[derive(Clone)]
pub struct Undo(Rc<Cell<Option<Step>>>);

impl Undo {
    fn new(step: impl FnOnce() -> Result<()> + 'static) -> Self {
        Self(Rc::new(Cell::new(Some(Box::new(step)))))
    }

    /// Takes the change back now.
    pub fn undo(&self) -> Result<()> {
        self.0.take().map_or(Ok(()), |step| step())
    }
}

/// A running test: its namespace, and all that must be undone after it.
pub struct Test {
    namespace: String,
    names: Cell<u32>,
    disturbances: RefCell<Vec<Undo>>,
    fixtures: RefCell<Vec<Undo>>,
}

impl Test {
    /// Runs a test beside others. It disturbs nothing.
    pub fn shared(body: impl FnOnce(&Test) -> Result<()>) -> Result<()> {
        let _shared = CLUSTER.blocking_read();
        Self::run(body)
    }

    /// Runs a test beside others, with a node that no other test runs anything on meanwhile.
    pub fn with_own_node(body: impl FnOnce(&Test, Node) -> Result<()>) -> Result<()> {
        let node = connection()?.runtime.block_on(async {
            tokio::select! {
                node = SPARE_NODES[0].lock() => node,
                node = SPARE_NODES[1].lock() => node,
            }
        });
        Self::shared(|test| body(test, *node))
    }

    /// Runs a test alone.
    pub fn exclusive(body: impl FnOnce(&Test) -> Result<()>) -> Result<()> {
        let _exclusive = CLUSTER.blocking_write();
        Self::run(body)
    }

    /// The test's namespace.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// A name that nothing else in the cluster has, or begins with.
    pub fn unique_name(&self) -> String {
        self.names.set(self.names.get() + 1);
        format!("{}-{:02}", self.namespace, self.names.get())
    }

    /// A path that does not exist yet. Whatever is there in the end is removed from all of [`NODES`].
    pub fn unique_path(&self) -> String {
        let path = format!("/mnt/{}", self.unique_name());
        let removed = path.clone();
        self.remove_later(move || NODES.iter().try_for_each(|node| node.remove_pools(&removed)));
        path
    }

    /// Makes a second namespace, which goes like the first.
    pub fn second_namespace(&self) -> Result<String> {
        let name = self.unique_name();
        self.create_namespace(&name)?;
        Ok(name)
    }

    /// Notes how to end a disturbance, before the test's volumes are removed. Call it before making the change.
    pub fn restore_later(&self, step: impl FnOnce() -> Result<()> + 'static) -> Undo {
        let undo = Undo::new(step);
        self.disturbances.borrow_mut().push(undo.clone());
        undo
    }

    /// Notes how to remove something that volumes may need, after they are gone. Call it before making the thing.
    pub fn remove_later(&self, step: impl FnOnce() -> Result<()> + 'static) -> Undo {
        let undo = Undo::new(step);
        self.fixtures.borrow_mut().push(undo.clone());
        undo
    }

    /// Takes no share of the cluster, so that an exclusive test can run several of these side by side.
    pub(crate) fn run(body: impl FnOnce(&Test) -> Result<()>) -> Result<()> {
        connection()?;
        let test = Test {
            namespace: format!("e2e-{:08x}", fastrand::u32(..)),
            names: Cell::default(),
            disturbances: RefCell::default(),
            fixtures: RefCell::default(),
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            test.create_namespace(&test.namespace)?;
            body(&test)
        }));
        let passed = matches!(outcome, Ok(Ok(())));
        if !passed {
            events::print_related(&test.namespace);
        }
        let cleanup = test.clean_up(passed);
        outcome.unwrap_or_else(|panic| resume_unwind(panic)).and(cleanup)
    }

    fn create_namespace(&self, name: &str) -> Result<()> {
        let owned = name.to_owned();
        self.remove_later(move || Objects::<Namespace>::all().delete(&owned));
        Objects::<Namespace>::all().create(json!({"metadata": {"name": name, "labels": {"e2e": self.namespace}}}))?;
        Objects::<ServiceAccount>::within(name).wait("default", "there", |_| true).map(drop)
    }

    /// Takes every step, whatever fails, and returns the first failure.
    fn clean_up(&self, passed: bool) -> Result<()> {
        let mut results: Vec<_> = self.disturbances.take().iter().rev().map(Undo::undo).collect();
        results.push(self.remove_volumes(passed));
        results.extend(self.fixtures.take().iter().rev().map(Undo::undo));
        for error in results.iter().filter_map(|result| result.as_ref().err()) {
            eprintln!("cleanup: {error:#}");
        }
        results.into_iter().collect::<Result<()>>().context("cannot clean up after the test")
    }

    /// Has the product erase what is left, so that every test also shows that its volumes can go.
    fn remove_volumes(&self, passed: bool) -> Result<()> {
        for namespace in Objects::<Namespace>::all().list(&format!("e2e={}", self.namespace), "")? {
            let name = namespace.name_any();
            Objects::<StatefulSet>::within(&name).delete_all()?;
            Objects::<ReplicaSet>::within(&name).delete_all()?;
            Objects::<Pod>::within(&name).delete_all()?;
            Objects::<PersistentVolumeClaim>::within(&name).delete_all()?;
        }
        let delete = json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}});
        for name in self.volume_names()? {
            Objects::<PersistentVolume>::all().patch_if_present(&name, delete.clone())?;
        }
        // After a failure they are likely to be stuck, and the verdict is in already.
        let limit = Duration::from_secs(if passed { 90 } else { 15 });
        let snapshots_gone = snapshot::remove_all(&self.namespace, limit);
        let gone =
            wait_at_most(limit, "for the test's PVs to go", || Ok(self.volume_names()?.is_empty().then_some(())));
        if snapshots_gone.is_err() || gone.is_err() {
            events::print_related(&self.namespace);
            self.volume_names()?.iter().try_for_each(|name| volume::discard(name))?;
        }
        snapshots_gone.and(gone)
    }

    /// The PVs that were made for the test's claims.
    pub fn volume_names(&self) -> Result<Vec<String>> {
        let claim_namespace = |pv: &PersistentVolume| pv.spec.as_ref()?.claim_ref.as_ref()?.namespace.clone();
        let ours = |pv: &&PersistentVolume| claim_namespace(pv).is_some_and(|name| name.starts_with(&self.namespace));
        Ok(Objects::<PersistentVolume>::all().list("", "")?.iter().filter(ours).map(ResourceExt::name_any).collect())
    }
}
