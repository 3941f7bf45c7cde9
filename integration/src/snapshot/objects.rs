//! The kinds of the standard snapshot API.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(super) const GROUP: &str = "snapshot.storage.k8s.io";
pub(super) const API_VERSION: &str = "snapshot.storage.k8s.io/v1";

macro_rules! kind {
    ($name:ident, $kind:literal, $plural:literal, $scope:ty) => {
        #[doc = concat!("A ", $kind, ", as it was when it was read.")]
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub struct $name {
            /// Its metadata.
            pub metadata: ObjectMeta,
            /// Its spec, if the kind has one.
            #[serde(default, skip_serializing_if = "Value::is_null")]
            pub spec: Value,
            /// Its status, if it has one.
            #[serde(default, skip_serializing)]
            pub status: Value,
            #[serde(flatten)]
            other_fields: serde_json::Map<String, Value>,
        }

        holdfast_proto::custom_resource!($name, $kind, $plural, $scope, "snapshot.storage.k8s.io", "v1");
    };
}

kind!(VolumeSnapshot, "VolumeSnapshot", "volumesnapshots", NamespaceResourceScope);
kind!(Content, "VolumeSnapshotContent", "volumesnapshotcontents", ClusterResourceScope);
kind!(SnapshotClass, "VolumeSnapshotClass", "volumesnapshotclasses", ClusterResourceScope);

impl VolumeSnapshot {
    /// Whether its status says that it can be restored.
    pub fn is_ready(&self) -> bool {
        self.status["readyToUse"] == true
    }

    /// Why Holdfast has given it up. The snapshot-controller's own errors clear again.
    pub fn failure(&self) -> Option<&str> {
        self.status["error"]["message"].as_str().filter(|message| message.starts_with("The snapshot is not taken"))
    }

    /// The name that its content has, or will have.
    pub fn content_name(&self) -> String {
        let named = self.spec["source"]["volumeSnapshotContentName"].as_str().map(str::to_owned);
        named.unwrap_or_else(|| format!("snapcontent-{}", self.metadata.uid.as_deref().unwrap_or_default()))
    }
}

impl Content {
    /// The name of its snapshot on the disk, once that is whole.
    pub fn id(&self) -> Option<&str> {
        Some(self.status["snapshotHandle"].as_str()?.split_once('/')?.1)
    }
}
