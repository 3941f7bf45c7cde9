//! A PV and the data behind it.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeSpec};
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::api::Objects;
use crate::components::PROVISIONER;
use crate::events::Events;
use crate::lab::{kubectl, lab};
use crate::node::Node;
use crate::wait::{wait_for, wait_until};

/// A PV as it was when it was read, and the data behind it.
pub struct Volume {
    /// The PV's name.
    pub name: String,
    /// The node that it names as its owner.
    pub node: Node,
    /// Its directory on that node.
    pub path: String,
    /// The PV's spec.
    pub spec: PersistentVolumeSpec,
    /// The whole PV.
    pub object: PersistentVolume,
}

impl Volume {
    /// Reads a PV.
    pub fn named(name: &str) -> Result<Self> {
        let object: PersistentVolume = Objects::all().get(name)?;
        let spec = object.spec.clone().context("the PV has no spec")?;
        let path = spec.local.clone().map(|local| local.path).or(spec.host_path.clone().map(|host| host.path));
        let node = Node(annotation(&object, "node")?.to_owned().leak());
        Ok(Self { name: name.to_owned(), node, path: path.context("the PV has no path")?, spec, object })
    }

    /// One of Holdfast's annotations, by the part of its key after the slash.
    pub fn annotation(&self, name: &str) -> Result<&str> {
        annotation(&self.object, name)
    }

    /// The PV's node affinity, for comparison with [`Volume::affinity_to`].
    pub fn affinity(&self) -> Value {
        json!(self.spec.node_affinity)
    }

    /// The node affinity of a PV that is pinned by one label and nothing else.
    pub fn affinity_to(key: &str, value: &str) -> Value {
        let expression = json!({"key": key, "operator": "In", "values": [value]});
        json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}})
    }

    /// The PV's Events.
    pub fn events(&self) -> Events {
        Events::of(&self.object)
    }

    /// Reads a file of the volume from its node.
    pub fn read(&self, file: &str) -> Result<String> {
        self.node.read(&format!("{}/{file}", self.path))
    }

    /// Writes a file into the volume from its node.
    pub fn write(&self, file: &str, word: &str) -> Result<()> {
        self.node.write(&format!("{}/{file}", self.path), word)
    }

    /// Waits until the volume's record on the disk is no longer pending, and returns its text.
    pub fn settled_record(&self) -> Result<String> {
        let path = format!("{}/.holdfast/records/{}.json", self.annotation("pool-path")?, self.name);
        wait_until(&format!("{} has {path}", self.node), || Ok(!self.node.existing(&path)?.is_empty()))?;
        self.node.read(&path)
    }

    /// The PV's reclaim policy as it is now.
    pub fn reclaim_policy(&self) -> Result<String> {
        Self::named(&self.name)?.spec.persistent_volume_reclaim_policy.context("the PV has no reclaim policy")
    }

    /// Waits until a Disk object of `node` lists the volume as an orphan, and returns that object's name.
    pub fn wait_orphan_on(&self, node: Node) -> Result<String> {
        wait_for(&format!("{} to be listed as an orphan on {node}", self.name), || {
            let disks: Value = serde_json::from_str(&kubectl(&["get", "disks.holdfast.storage", "-o=json"])?)?;
            let lists_it = |disk: &&Value| {
                let mut orphans = disk["status"]["orphans"].as_array().into_iter().flatten();
                disk["metadata"]["annotations"]["holdfast.storage/node"] == node.0
                    && disk["status"]["present"] == true
                    && orphans.any(|orphan| orphan["name"] == self.name)
            };
            let disk = disks["items"].as_array().into_iter().flatten().find(lists_it);
            Ok(disk.and_then(|disk| disk["metadata"]["name"].as_str()).map(str::to_owned))
        })
    }

    /// Makes a DiskRequest for the volume's disk, and returns why it is refused.
    pub fn refusal_of(&self, name: &str, action: Value) -> Result<String> {
        let (path, disk) = (self.annotation("pool-path")?, self.annotation("disk-id")?);
        let request = json!({
            "apiVersion": "holdfast.storage/v1alpha1",
            "kind": "DiskRequest",
            "metadata": {"name": name},
            "spec": {"node": self.node.0, "poolPath": path, "diskId": disk, "action": action},
        });
        lab(&["run", "sh", "-c", r#"printf %s "$0" | kubectl create -f -"#, &request.to_string()])?;
        kubectl(&["wait", "diskrequest", name, "--for=jsonpath={.status.done}=false", "--timeout=60s"])?;
        kubectl(&["get", "diskrequest", name, "-o=jsonpath={.status.reason}"])
    }

    /// Whether the PV is still there.
    pub fn exists(&self) -> Result<bool> {
        Ok(Objects::<PersistentVolume>::all().find(&self.name)?.is_some())
    }

    /// Applies a JSON merge patch to the PV.
    pub fn patch(&self, patch: Value) -> Result<()> {
        Objects::<PersistentVolume>::all().patch(&self.name, patch).map(drop)
    }

    /// Asks for the PV's deletion, and does not wait.
    pub fn delete(&self) -> Result<()> {
        Objects::<PersistentVolume>::all().delete(&self.name)
    }

    /// Removes the PV in spite of its finalizers, and leaves the disk alone.
    pub fn discard(&self) -> Result<()> {
        discard(&self.name)
    }

    /// Waits until the PV is Released.
    pub fn wait_released(&self) -> Result<()> {
        let phase = |pv: &PersistentVolume| pv.status.clone()?.phase;
        Objects::all().wait(&self.name, "Released", |pv| phase(pv).as_deref() == Some("Released")).map(drop)
    }

    /// Waits until the PV is gone.
    pub fn wait_gone(&self) -> Result<()> {
        Objects::<PersistentVolume>::all().wait_gone(&self.name)
    }

    /// Waits until the PV is gone, by when its directory, its record and all that was set aside must be gone too.
    pub fn wait_erased(&self) -> Result<()> {
        self.wait_gone()?;
        let pool_path = self.annotation("pool-path")?;
        let left = self.node.existing(&format!("'{}' '{pool_path}'/.holdfast/*/{}*", self.path, self.name))?;
        ensure!(left.is_empty(), "the PV {} is gone, but {} still has {left:?}", self.name, self.node);
        Ok(())
    }
}

fn annotation<'a>(pv: &'a PersistentVolume, name: &str) -> Result<&'a str> {
    let key = format!("{PROVISIONER}/{name}");
    Ok(pv.annotations().get(&key).with_context(|| format!("the PV {} has no annotation {key}", pv.name_any()))?)
}

pub(crate) fn discard(name: &str) -> Result<()> {
    let volumes = Objects::<PersistentVolume>::all();
    volumes.delete(name)?;
    volumes.patch_if_present(name, json!({"metadata": {"finalizers": null}}))
}
