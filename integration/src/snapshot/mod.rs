//! VolumeSnapshots. A test that makes them by other means than [`Test::snapshot`] calls [`install`] first.

mod install;
mod objects;
mod stand_in;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kube::ResourceExt;
use serde_json::{Value, json};

pub(crate) use self::install::is_installed;
pub use self::install::{install, uninstall};
use self::objects::{API_VERSION, GROUP};
pub use self::objects::{Content, SnapshotClass, VolumeSnapshot};
use crate::api::{Objects, merge};
use crate::claim::{Claim, ClaimDraft};
use crate::components::{POOL_PATH, PROVISIONER};
use crate::events::Events;
use crate::node::Node;
use crate::test::Test;
use crate::wait::{wait_at_most, wait_until};

/// The VolumeSnapshotClass that the controller makes.
pub const SHIPPED_CLASS: &str = "holdfast";
/// The snapshot-controller's finalizer on a claim that has a snapshot that is not ready.
pub const SOURCE_PROTECTION: &str = "snapshot.storage.kubernetes.io/pvc-as-source-protection";

impl Test {
    /// Asks for a snapshot of the shipped class, and does not wait.
    pub fn snapshot(&self, name: &str, claim: &Claim) -> Result<Snapshot> {
        Snapshot::start(self.namespace(), name, &claim.name(), json!({}))
    }

    /// A snapshot that something else makes. Waits until it is there.
    pub fn snapshot_named(&self, name: &str) -> Result<Snapshot> {
        Objects::within(self.namespace()).wait(name, "there", |_| true).map(Snapshot)
    }

    /// Makes a VolumeSnapshotClass with this deletion policy, and returns its name.
    pub fn snapshot_class(&self, policy: &str) -> Result<String> {
        install()?;
        let name = self.unique_name();
        let made = name.clone();
        self.remove_later(move || Objects::<SnapshotClass>::all().delete(&made));
        Objects::<SnapshotClass>::all().create(json!({
            "apiVersion": API_VERSION,
            "kind": "VolumeSnapshotClass",
            "metadata": {"name": name},
            "driver": PROVISIONER,
            "deletionPolicy": policy,
        }))?;
        Ok(name)
    }
}

impl ClaimDraft {
    /// Has it filled from the VolumeSnapshot of this name.
    pub fn restoring(self, snapshot: &str) -> Self {
        self.spec(json!({"dataSource": {"apiGroup": GROUP, "kind": "VolumeSnapshot", "name": snapshot}}))
    }
}

/// A VolumeSnapshot.
pub struct Snapshot(VolumeSnapshot);

/// Where the data of a whole snapshot is.
pub struct Taken {
    /// The node that has it.
    pub node: Node,
    /// Its directory on that node or, for a block volume, its file.
    pub path: String,
    /// Its name in the whole cluster.
    pub handle: String,
    /// Its content, as it was when it became ready.
    pub content: Content,
}

impl Snapshot {
    /// As [`Test::snapshot`], from any thread, and with any other fields of the object.
    pub fn start(namespace: &str, name: &str, claim: &str, fields: Value) -> Result<Self> {
        let spec = json!({"volumeSnapshotClassName": SHIPPED_CLASS, "source": {"persistentVolumeClaimName": claim}});
        let mut object = json!({"metadata": {"name": name}, "spec": spec});
        merge(&mut object, fields);
        Self::create(namespace, object)
    }

    /// Creates any VolumeSnapshot, which needs no `apiVersion` or `kind`.
    pub fn create(namespace: &str, mut object: Value) -> Result<Self> {
        install()?;
        merge(&mut object, json!({"apiVersion": API_VERSION, "kind": "VolumeSnapshot"}));
        Objects::within(namespace).create(object).map(Self)
    }

    /// Its name.
    pub fn name(&self) -> String {
        self.0.name_any()
    }

    /// Its Events.
    pub fn events(&self) -> Events {
        Events::of(&self.0)
    }

    /// The object as it is now, unless it is gone.
    pub fn now(&self) -> Result<Option<VolumeSnapshot>> {
        self.objects().find(&self.name())
    }

    /// Waits until it is ready, or has failed for the reason that is returned.
    pub fn wait_outcome(&self) -> Result<Result<Taken, String>> {
        let now = self.objects().wait(&self.name(), "ready or failed", |it| it.is_ready() || it.failure().is_some())?;
        if let Some(why) = now.failure() {
            return Ok(Err(why.to_owned()));
        }
        let content = Objects::<Content>::all().get(&now.content_name())?;
        let annotation = |key: &str| content.annotations().get(key).cloned().with_context(|| format!("no {key}"));
        let id = content.id().context("a ready content has no handle")?;
        Ok(Ok(Taken {
            node: Node(annotation("holdfast.storage/node")?.leak()),
            path: format!("{}/.holdfast/snapshots/{id}/data", annotation(POOL_PATH)?),
            handle: content.status["snapshotHandle"].as_str().unwrap_or_default().to_owned(),
            content,
        }))
    }

    /// Waits until it is ready. It must not fail.
    pub fn wait_ready(&self) -> Result<Taken> {
        self.wait_outcome()?.or_else(|why| bail!("snapshot {} has failed: {why}", self.name()))
    }

    /// Waits until it has failed, with a message that has all the `words`.
    pub fn wait_failed(&self, words: &[&str]) -> Result<()> {
        let why = self.wait_outcome()?.err().with_context(|| format!("snapshot {} is ready", self.name()))?;
        ensure!(words.iter().all(|word| why.contains(word)), "the failure lacks some of {words:?}: {why}");
        Ok(())
    }

    /// Asks for its deletion, and does not wait.
    pub fn delete(&self) -> Result<()> {
        self.objects().delete(&self.name())
    }

    /// Waits until it is gone.
    pub fn wait_gone(&self) -> Result<()> {
        self.objects().wait_gone(&self.name())
    }

    /// Deletes one that is ready, and waits until nothing is left of it.
    pub fn delete_and_wait_erased(&self) -> Result<()> {
        let taken = self.wait_ready()?;
        self.delete()?;
        self.wait_gone()?;
        Objects::<Content>::all().wait_gone(&taken.content.name_any())?;
        taken.wait_erased()
    }

    fn objects(&self) -> Objects<VolumeSnapshot> {
        Objects::within(&self.0.namespace().unwrap_or_default())
    }
}

impl Taken {
    /// Reads a file of the snapshot from its node.
    pub fn read(&self, file: &str) -> Result<String> {
        self.node.read(&format!("{}/{file}", self.path))
    }

    /// Waits until its node has no trace of it.
    pub fn wait_erased(&self) -> Result<()> {
        let anywhere = format!("{}*", self.path.trim_end_matches("/data").replace("/snapshots/", "/*/"));
        wait_until(&format!("{} has no {anywhere}", self.node), || Ok(self.node.existing(&anywhere)?.is_empty()))
    }
}

/// Has the product erase the snapshots of every namespace whose name begins with `prefix`.
pub(crate) fn remove_all(prefix: &str, limit: Duration) -> Result<()> {
    if !is_installed() {
        return Ok(());
    }
    let (contents, is_ours) = (Objects::<Content>::all(), |name: &str| name.starts_with(prefix));
    wait_at_most(limit, "for the test's snapshots to go", || {
        let mut left = contents.list("", "")?;
        left.retain(|it| it.spec["volumeSnapshotRef"]["namespace"].as_str().is_some_and(is_ours));
        let mut snapshots = Objects::<VolumeSnapshot>::all().list("", "")?;
        snapshots.retain(|it| it.metadata.namespace.as_deref().is_some_and(is_ours));
        for content in &left {
            if content.spec["deletionPolicy"] != "Delete" {
                contents.patch_if_present(&content.name_any(), json!({"spec": {"deletionPolicy": "Delete"}}))?;
            }
            if snapshots.is_empty() {
                contents.delete(&content.name_any())?;
            }
        }
        snapshots.iter().try_for_each(|it| Snapshot(it.clone()).delete())?;
        Ok((left.is_empty() && snapshots.is_empty()).then_some(()))
    })
}
