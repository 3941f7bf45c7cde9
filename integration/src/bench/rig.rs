//! A namespace in which claims are made, filled, deleted and timed.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::rest;
use super::timeline::{Sighting, Stage, Timeline};
use crate::lab::lab;
use crate::product::PROVISIONER;
use crate::{NODES, SELECTED_NODE};

/// The class that the manifest ships.
pub const SHIPPED_CLASS: &str = "holdfast";
/// The class that [`Rig::add_agent_class`] makes.
pub const AGENT_CLASS: &str = "holdfast-cleanup-agent";

/// A claim, and the node that was selected for it.
pub struct Placed {
    pub name: String,
    pub node: &'static str,
}

pub struct Rig {
    pub namespace: String,
    pub timeline: Timeline,
    roots: BTreeMap<&'static str, PathBuf>,
    classes: RefCell<Vec<&'static str>>,
    serial: Cell<u32>,
}

pub async fn add_namespace(name: &str) -> Result<()> {
    rest::create(rest::NAMESPACES, &json!({"metadata": {"name": name}})).await?;
    // The controller that makes this account may be slow, or paused.
    rest::allow(409, rest::create(&rest::accounts(name), &json!({"metadata": {"name": "default"}})).await)
}

pub fn claim_spec(class: &str) -> Value {
    json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}})
}

pub fn affinity(node: &str) -> Value {
    let need = json!({"key": crate::HOSTNAME, "operator": "In", "values": [node]});
    json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [need]}]}})
}

impl Rig {
    /// The receiver is for a stand-in provisioner, and may be dropped.
    pub async fn open() -> Result<(Self, mpsc::UnboundedReceiver<Sighting>)> {
        let namespace = format!("bench-{:08x}", fastrand::u32(..));
        let roots = NODES.iter().map(|node| Ok((node.0, lab(&["root", node.0])?.into()))).collect::<Result<_>>()?;
        add_namespace(&namespace).await?;
        let (sender, sightings) = mpsc::unbounded_channel();
        let timeline = Timeline::open(&namespace, sender).await?;
        Ok((Self { namespace, timeline, roots, classes: RefCell::default(), serial: Cell::default() }, sightings))
    }

    /// Removes the namespace and the classes, whatever the outcome was.
    pub async fn close<T>(&self, outcome: Result<T>) -> Result<T> {
        let mut removed = rest::delete(rest::NAMESPACES, &self.namespace).await;
        for class in self.classes.take() {
            removed = removed.and(rest::delete(rest::CLASSES, class).await);
        }
        outcome.and_then(|value| removed.map(|()| value))
    }

    pub async fn add_class(&self, name: &'static str, provisioner: &str, parameters: Value) -> Result<()> {
        let class = json!({
            "metadata": {"name": name},
            "provisioner": provisioner,
            "parameters": parameters,
            "volumeBindingMode": "WaitForFirstConsumer",
        });
        self.classes.borrow_mut().push(name);
        rest::allow(409, rest::create(rest::CLASSES, &class).await)
    }

    pub async fn add_agent_class(&self) -> Result<()> {
        self.add_class(AGENT_CLASS, PROVISIONER, json!({"cleanup": "agent"})).await
    }

    /// Where the host sees a path of a node.
    pub fn on_host(&self, node: &str, path: &str) -> Result<PathBuf> {
        let root = self.roots.get(node).with_context(|| format!("{node} is not one of the lab's three nodes"))?;
        Ok(root.join(path.trim_start_matches('/')))
    }

    fn new_name(&self) -> String {
        format!("claim-{}", self.serial.replace(self.serial.get() + 1))
    }

    /// Names for new claims, on each of the nodes in turn.
    pub fn place(&self, count: usize, nodes: &[&'static str]) -> Vec<Placed> {
        nodes.iter().cycle().take(count).map(|node| Placed { name: self.new_name(), node }).collect()
    }

    /// Returns the time from the first request until all are Bound.
    pub async fn claim(&self, class: &str, claims: &[Placed]) -> Result<Duration> {
        let (start, path) = (Instant::now(), rest::claims(&self.namespace));
        rest::many(claims.iter().map(async |Placed { name, node }| {
            let claim =
                json!({"metadata": {"name": name, "annotations": {SELECTED_NODE: node}}, "spec": claim_spec(class)});
            rest::create(&path, &claim).await.map(drop)
        }))
        .await?;
        self.until(Stage::Bound, claims, start).await
    }

    /// Returns the time from the first request until all of their PVs are gone.
    pub async fn reclaim(&self, claims: &[Placed]) -> Result<Duration> {
        let (start, path) = (Instant::now(), rest::claims(&self.namespace));
        rest::many(claims.iter().map(|claim| rest::delete(&path, &claim.name))).await?;
        self.until(Stage::Reclaimed, claims, start).await
    }

    /// The same, with a file in each volume, which must be gone afterwards.
    pub async fn fill_and_reclaim(&self, claims: &[Placed]) -> Result<Duration> {
        let mut files = Vec::new();
        for claim in claims {
            let file = self.on_host(claim.node, &self.timeline.path(&claim.name).await?)?.join("file");
            std::fs::write(&file, "data").with_context(|| format!("cannot write {}", file.display()))?;
            files.push(file);
        }
        let time = self.reclaim(claims).await?;
        ensure!(!files.iter().any(|file| file.exists()), "a PV is gone, and its data is not");
        Ok(time)
    }

    pub async fn until(&self, stage: Stage, claims: &[Placed], start: Instant) -> Result<Duration> {
        let mut last = start;
        for claim in claims {
            last = last.max(self.timeline.reached(stage, &claim.name).await?);
        }
        Ok(last - start)
    }

    /// Returns the time from a claim and its pod to Running, with the scheduler choosing the node. Then removes both.
    pub async fn run_pod(&self, class: &str) -> Result<Duration> {
        let (name, claims, pods) = (self.new_name(), rest::claims(&self.namespace), rest::pods(&self.namespace));
        let pod = json!({"metadata": {"name": name}, "spec": {
            "automountServiceAccountToken": false,
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}],
            "containers": [{
                "name": "main",
                "image": "busybox",
                "imagePullPolicy": "Never",
                "command": ["sh", "-c", "trap exit TERM; sleep 3600 & wait"],
                "volumeMounts": [{"name": "data", "mountPath": "/data"}],
            }],
        }});
        let start = Instant::now();
        rest::create(&claims, &json!({"metadata": {"name": name}, "spec": claim_spec(class)})).await?;
        rest::create(&pods, &pod).await?;
        let time = self.timeline.reached(Stage::Running, &name).await? - start;
        rest::delete(&pods, &name).await?;
        self.timeline.reached(Stage::PodGone, &name).await?;
        rest::delete(&claims, &name).await?;
        self.timeline.reached(Stage::Reclaimed, &name).await?;
        Ok(time)
    }
}
