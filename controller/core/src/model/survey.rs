//! The Survey object: the latest figures of one pool path, for the plugin. No decision of the controller reads it.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_types::{DiskId, RelativePath, VolumeName, rpc};
use k8s_openapi::{ClusterResourceScope, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::{Deserialize, Serialize};

use super::{Report, Standby, Usage, figure};

/// A figure that is off by less than this part of itself is not worth a write.
const TOLERANCE: u64 = 50;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Survey {
    pub pool: String,
    /// False while the agent is away. The rest is then as it was last seen.
    pub current: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk_id: Option<DiskId>,
    pub mount_point: String,
    /// The file system's type, if it does not outlive a reboot.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub volatile_type: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub hidden_from_kubelet: bool,
    /// Why the path cannot be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
    /// Why it takes no new volume.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    /// Why no pod on its node can be paused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cannot_pause: Option<String>,
    pub size: u64,
    pub free: u64,
    /// The part of that which no new claim is offered.
    pub reserved: u64,
    pub usage: BTreeMap<VolumeName, Usage>,
    pub missing: BTreeSet<VolumeName>,
    pub volume_faults: BTreeMap<VolumeName, String>,
    pub strays: Vec<Stray>,
    /// By ID.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub standbys: BTreeMap<VolumeName, Standby>,
}

/// A directory in another provisioner's base path that has no record. A large one is measured only in part.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stray {
    pub directory: RelativePath,
    pub entries: u64,
    pub bytes: u64,
    /// In seconds since 1970.
    pub changed: i64,
}

impl Stray {
    pub fn checked(rpc::Stray { directory, entries, bytes, changed }: rpc::Stray) -> Option<Self> {
        Some(Self { directory: directory.parse().ok()?, entries: figure(entries), bytes: figure(bytes), changed })
    }
}

impl Survey {
    /// Whether `old` still says much the same.
    pub fn is_near(&self, old: &Self) -> bool {
        let keep_if_near = |new: &mut u64, old: u64| {
            if new.abs_diff(old) <= old / TOLERANCE {
                *new = old;
            }
        };
        let mut new = self.clone();
        keep_if_near(&mut new.free, old.free);
        keep_if_near(&mut new.reserved, old.reserved);
        for (new, old) in new.usage.values_mut().zip(old.usage.values()) {
            keep_if_near(&mut new.bytes, old.bytes);
            keep_if_near(&mut new.inodes, old.inodes);
        }
        new == *old
    }

    /// The same but for how far the standbys that are whole have come, which is as `old` has it.
    pub fn with_standbys_as_in(&self, old: &Self) -> Self {
        let mut new = self.clone();
        // The plugin knows an idle group by its common cut, so one that has just formed is news.
        let groups = |it: &Self| BTreeSet::from_iter(it.standbys.values().filter_map(|it| Some(it.whole?.cut))).len();
        if groups(self) < groups(old) {
            return new;
        }
        for (id, standby) in &mut new.standbys {
            if let Some(old) = old.standbys.get(id).filter(|old| old.whole.is_some() && standby.whole.is_some()) {
                standby.clone_from(old);
            }
        }
        new
    }

    /// As much of the agent's report as tells a volume's condition.
    pub fn report(&self) -> Option<Report> {
        self.current.then(|| Report {
            disk: self.disk_id.clone(),
            mount_point: self.mount_point.clone(),
            volatile_type: self.volatile_type.clone(),
            hidden_from_kubelet: self.hidden_from_kubelet,
            fault: self.fault.clone(),
            volumes: self.usage.keys().cloned().collect(),
            missing: self.missing.clone(),
            usage: self.usage.clone(),
            volume_faults: self.volume_faults.clone(),
            standbys: self.standbys.clone(),
            ..Report::default()
        })
    }
}

/// It has the name and the annotations of the place's Disk object.
#[derive(Clone, Debug, Deserialize)]
pub struct SurveyObject {
    metadata: ObjectMeta,
    #[serde(default)]
    status: serde_json::Value,
}

impl SurveyObject {
    pub fn digest(self) -> Option<Survey> {
        Some(serde_json::from_value(self.status).unwrap_or_default())
    }
}

holdfast_types::custom_resource!(SurveyObject, "Survey", "surveys", ClusterResourceScope);
