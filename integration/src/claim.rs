//! StorageClasses and claims.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::api::storage::v1::{CSIStorageCapacity, StorageClass};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use crate::api::{Objects, merge};
use crate::components::PROVISIONER;
use crate::config::Pool;
use crate::events::Events;
use crate::node::{HOSTNAME, Node};
use crate::test::Test;
use crate::volume::Volume;
use crate::wait::wait_until;

/// The annotation by which the scheduler asks for a volume on a node.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

impl Test {
    /// Drafts a class with WaitForFirstConsumer, Delete and no parameters.
    pub fn class(&self) -> ClassDraft<'_> {
        ClassDraft {
            test: self,
            object: json!({"provisioner": PROVISIONER, "volumeBindingMode": "WaitForFirstConsumer", "allowVolumeExpansion": true}),
        }
    }

    /// Drafts a ReadWriteOnce claim of 1Mi.
    pub fn claim(&self, name: &str, class: &Class) -> ClaimDraft {
        let object = json!({"metadata": {"name": name}, "spec": class.claim_spec()});
        ClaimDraft { namespace: self.namespace().to_owned(), object }
    }

    /// A claim that something else makes. Waits until it is there.
    pub fn claim_named(&self, name: &str) -> Result<Claim> {
        Objects::within(self.namespace()).wait(name, "there", |_| true).map(Claim)
    }
}

/// A StorageClass that is yet to be made.
#[must_use]
pub struct ClassDraft<'t> {
    test: &'t Test,
    object: Value,
}

impl ClassDraft<'_> {
    /// Sets a parameter.
    pub fn parameter(self, key: &str, value: &str) -> Self {
        self.with(json!({"parameters": {key: value}}))
    }

    /// Sets the parameter `pool`.
    pub fn pool(self, pool: &Pool) -> Self {
        self.parameter("pool", &pool.name)
    }

    /// Sets any other fields of the object.
    pub fn with(mut self, fields: Value) -> Self {
        merge(&mut self.object, fields);
        self
    }

    /// Makes the class.
    pub fn create(mut self) -> Result<Class> {
        let class = Class { name: self.test.unique_name() };
        self.object["metadata"]["name"] = json!(class.name);
        let made = class.clone();
        self.test.remove_later(move || made.delete());
        Objects::<StorageClass>::all().create(self.object)?;
        Ok(class)
    }
}

/// A StorageClass.
#[derive(Clone)]
pub struct Class {
    /// Its name.
    pub name: String,
}

impl Class {
    /// The class that the manifest installs.
    pub fn shipped() -> Self {
        Self { name: "holdfast".to_owned() }
    }

    /// The spec of a small claim of this class.
    pub fn claim_spec(&self) -> Value {
        json!({
            "storageClassName": self.name,
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "1Mi"}},
        })
    }

    /// The largest claim that the scheduler is told fits on a node or, with none, on a node that is yet to be added.
    pub fn offer_on(&self, node: Option<Node>) -> Result<Option<String>> {
        let (key, value) =
            node.map_or(("cluster-autoscaler.kubernetes.io/template-node", "true"), |node| (HOSTNAME, node.0));
        let topology = json!({"matchLabels": {key: value}});
        let mut objects = Objects::<CSIStorageCapacity>::all().list("", "")?.into_iter();
        let own = objects.find(|it| it.storage_class_name == self.name && json!(it.node_topology) == topology);
        Ok(own.and_then(|it| it.maximum_volume_size).map(|size| size.0))
    }

    /// Waits until [`Class::offer_on`] gives this.
    pub fn wait_offer(&self, node: Option<Node>, expected: Option<&str>) -> Result<()> {
        wait_until(&format!("{node:?} offers {expected:?}"), || Ok(self.offer_on(node)?.as_deref() == expected))
    }

    /// Deletes the class.
    pub fn delete(&self) -> Result<()> {
        Objects::<StorageClass>::all().delete(&self.name)
    }
}

/// A claim that is yet to be made.
#[must_use]
pub struct ClaimDraft {
    namespace: String,
    object: Value,
}

impl ClaimDraft {
    /// Selects a node as the scheduler would, so that the claim is served with no pod.
    pub fn on(self, node: Node) -> Self {
        self.annotation(SELECTED_NODE, node.0)
    }

    /// Sets an annotation.
    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.object["metadata"]["annotations"][key] = json!(value);
        self
    }

    /// Puts it in another namespace of the test.
    pub fn within(mut self, namespace: &str) -> Self {
        namespace.clone_into(&mut self.namespace);
        self
    }

    /// Gives it an owner.
    pub fn owned_by<K: Resource<DynamicType = ()>>(mut self, owner: &K) -> Self {
        self.object["metadata"]["ownerReferences"] = json!([owner.owner_ref(&())]);
        self
    }

    /// Sets the requested size.
    pub fn size(self, quantity: &str) -> Self {
        self.spec(json!({"resources": {"requests": {"storage": quantity}}}))
    }

    /// Sets any other fields of the spec.
    pub fn spec(mut self, fields: Value) -> Self {
        merge(&mut self.object["spec"], fields);
        self
    }

    /// Makes the claim.
    pub fn create(self) -> Result<Claim> {
        Objects::within(&self.namespace).create(self.object).map(Claim)
    }

    /// Makes the claim, and waits until it has a volume on `node`.
    pub fn provision(self, node: Node) -> Result<(Claim, Volume)> {
        let claim = self.on(node).create()?;
        let volume = claim.volume()?;
        Ok((claim, volume))
    }
}

/// A claim.
pub struct Claim(PersistentVolumeClaim);

impl Claim {
    /// Its name.
    pub fn name(&self) -> String {
        self.0.name_any()
    }

    /// Its UID.
    pub fn uid(&self) -> String {
        self.0.uid().unwrap_or_default()
    }

    /// Its Events.
    pub fn events(&self) -> Events {
        Events::of(&self.0)
    }

    /// Waits until it is Bound, and returns its volume.
    pub fn volume(&self) -> Result<Volume> {
        let phase = |claim: &PersistentVolumeClaim| claim.status.clone()?.phase;
        let claim = self.objects().wait(&self.name(), "Bound", |claim| phase(claim).as_deref() == Some("Bound"))?;
        Volume::named(&claim.spec.and_then(|spec| spec.volume_name).context("a Bound claim names no PV")?)
    }

    /// The node that is selected now.
    pub fn selected_node(&self) -> Result<Option<String>> {
        Ok(self.objects().get(&self.name())?.annotations().get(SELECTED_NODE).cloned())
    }

    /// Selects a node as the scheduler would, or as a tenant could.
    pub fn select(&self, node: Node) -> Result<()> {
        self.objects().patch(&self.name(), json!({"metadata": {"annotations": {SELECTED_NODE: node.0}}})).map(drop)
    }

    /// Selects a node as often as the claim is handed back, and returns the volume that it gets there in the end.
    pub fn insist_on(&self, node: Node) -> Result<Volume> {
        wait_until(&format!("claim {} is served on {node}", self.name()), || {
            self.select(node)?;
            Ok(self.objects().get(&self.name())?.spec.is_some_and(|spec| spec.volume_name.is_some()))
        })?;
        self.volume()
    }

    /// Waits for a refusal whose message has all the `words`, and returns the message.
    pub fn wait_refused(&self, words: &[&str]) -> Result<String> {
        self.events().warning("ProvisioningFailed", words)
    }

    /// Waits until it is handed back to the scheduler, with a message that has all the `words`.
    pub fn wait_handed_back(&self, words: &[&str]) -> Result<()> {
        self.wait_refused(&[words, &["handed back"]].concat())?;
        let unselected = |claim: &PersistentVolumeClaim| !claim.annotations().contains_key(SELECTED_NODE);
        self.objects().wait(&self.name(), "without a selected node", unselected).map(drop)
    }

    /// Asks for another size, and does not wait.
    pub fn request(&self, size: &str) -> Result<()> {
        self.objects().patch(&self.name(), json!({"spec": {"resources": {"requests": {"storage": size}}}})).map(drop)
    }

    /// The size in its status, and the types of its conditions.
    pub fn size_and_conditions(&self) -> Result<(String, Vec<String>)> {
        let status = self.objects().get(&self.name())?.status.unwrap_or_default();
        let size = status.capacity.and_then(|mut sizes| sizes.remove("storage")).unwrap_or_default();
        let mut conditions: Vec<_> = status.conditions.into_iter().flatten().map(|it| it.type_).collect();
        conditions.sort();
        Ok((size.0, conditions))
    }

    /// Waits until its status has this size, and no condition.
    pub fn wait_size(&self, size: &str) -> Result<()> {
        wait_until(&format!("claim {} has {size}", self.name()), || {
            Ok(self.size_and_conditions()? == (size.to_owned(), Vec::new()))
        })
    }

    /// Whether this very claim is there, and is not being deleted.
    pub fn stands(&self) -> Result<bool> {
        let now = self.objects().find(&self.name())?;
        Ok(now.is_some_and(|it| it.uid() == self.0.uid() && it.metadata.deletion_timestamp.is_none()))
    }

    /// Waits until it is gone, or another claim has its name.
    pub fn wait_gone(&self) -> Result<()> {
        wait_until(&format!("claim {} is gone", self.name()), || {
            Ok(self.objects().find(&self.name())?.is_none_or(|it| it.uid() != self.0.uid()))
        })
    }

    /// Asks for its deletion, and does not wait.
    pub fn delete(&self) -> Result<()> {
        self.objects().delete(&self.name())
    }

    /// Deletes it, and waits until its volume is erased.
    pub fn delete_and_wait_erased(&self) -> Result<()> {
        let volume = self.volume()?;
        self.delete()?;
        volume.wait_erased()
    }

    fn objects(&self) -> Objects<PersistentVolumeClaim> {
        Objects::within(&self.0.namespace().unwrap_or_default())
    }
}
