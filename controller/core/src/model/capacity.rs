//! A CSIStorageCapacity object: what the scheduler is told of one class on one node.

use holdfast_types::NodeName;
use k8s_openapi::{
    api::storage::v1::CSIStorageCapacity,
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::ObjectMeta},
};
use serde_json::{Value, json};

use super::{Pin, annotation, short_hash};
use crate::{keys, settings::quantity};

const PREFIX: &str = "holdfast-";

/// Keys sort by node. Without one, the object is for the nodes that an autoscaler could add.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CapacityKey {
    pub node: Option<NodeName>,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capacity {
    pub class: String,
    pub pin: Pin,
    /// Of all of the pool's file systems together.
    pub total: u64,
    /// The largest claim that fits one of them.
    pub largest: u64,
}

impl CapacityKey {
    /// Class and topology cannot be edited, so both are in the name.
    pub fn new(node: Option<&NodeName>, class: &str, pin: &Pin) -> Self {
        let identity = format!("{} {class} {}={}", node.map_or("", NodeName::as_str), pin.key, pin.value);
        Self { node: node.cloned(), name: format!("{PREFIX}{}", short_hash(&identity)) }
    }

    pub fn of(meta: &ObjectMeta) -> Option<Self> {
        let node = annotation(meta, keys::NODE).map(str::parse).transpose().ok()?;
        Some(Self { node, name: meta.name.clone().filter(|name| name.starts_with(PREFIX))? })
    }
}

impl Capacity {
    pub fn digest(object: CSIStorageCapacity) -> Option<Self> {
        let bytes = |quantity: Option<Quantity>| quantity.and_then(|it| quantity::bytes(&it.0).ok()).unwrap_or(0);
        let (key, value) = object.node_topology?.match_labels?.pop_first()?;
        Some(Self {
            class: object.storage_class_name,
            pin: Pin { key, value },
            total: bytes(object.capacity),
            largest: bytes(object.maximum_volume_size),
        })
    }

    pub fn render(&self, key: &CapacityKey) -> Value {
        let annotations: serde_json::Map<_, _> = key.node.iter().map(|node| (keys::NODE.into(), json!(node))).collect();
        json!({
            "metadata": {"annotations": annotations, "labels": {keys::CAPACITY_DRIVER: keys::PROVISIONER}},
            "storageClassName": self.class,
            "nodeTopology": {"matchLabels": {&self.pin.key: self.pin.value}},
            "capacity": quantity::text(self.total),
            "maximumVolumeSize": quantity::text(self.largest),
        })
    }
}
