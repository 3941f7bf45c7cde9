//! One row for each of Holdfast's PVs.

use std::collections::BTreeMap;

use holdfast_core::{
    model::{Cache, ClaimNote, Condition, Origin, Phase, Volume, VolumeAttributes},
    reconcile::preview::health,
    runtime::Reason,
    settings::{PolicyKey, duration_text},
};
use holdfast_types::{Backend, NodeName, ObjectName, VolumeName};
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::protection::{OnDelete, OnNodeLoss};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub namespace: Option<ObjectName>,
    pub claim: Option<ObjectName>,
    pub volume: VolumeName,
    /// Its claim exists.
    pub bound: bool,
    pub class: String,
    pub node: Option<NodeName>,
    pub path: Option<String>,
    pub requested_bytes: u64,
    pub used_bytes: Option<u64>,
    pub used_percent: Option<u64>,
    pub inodes: Option<u64>,
    pub limit: Option<Backend>,
    pub standby: Option<StandbyCell>,
    pub on_delete: Option<String>,
    pub on_node_loss: Option<String>,
    /// By the names of their class parameters.
    pub policies: BTreeMap<String, String>,
    /// Its claim is about to be deleted by a restore, and it would go to the trash then.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replaced: bool,
    pub health: String,
    pub message: Option<String>,
    /// In seconds since 1970.
    pub created: i64,
}

/// Of a volume that is to have a standby. The last two are absent until one is whole and within reach.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StandbyCell {
    pub every: String,
    pub node: Option<NodeName>,
    pub instant: Option<String>,
    pub age_seconds: Option<i64>,
}

pub fn row(cache: &Cache, volume: &Volume) -> Option<Row> {
    let (health, message) = match &volume.origin {
        Origin::Foreign(_) => return None,
        Origin::Ours(attrs) => health_of(cache, volume, attrs),
        Origin::Unreadable(why) => ("InvalidAnnotation".to_owned(), Some(why.clone())),
    };
    let attrs = volume.attrs();
    let usage = attrs.and_then(|attrs| cache.surveys.get(&attrs.place)?.usage.get(&volume.name));
    Some(Row {
        namespace: volume.claim.as_ref().map(|key| key.namespace.clone()),
        claim: volume.claim.as_ref().map(|key| key.name.clone()),
        volume: volume.name.clone(),
        bound: volume.phase == Phase::Bound && cache.claim_of(volume).is_some(),
        class: volume.class.clone(),
        node: attrs.filter(|attrs| !attrs.is_shared()).map(|attrs| attrs.place.node.clone()),
        path: volume.path(),
        requested_bytes: volume.bytes,
        used_bytes: usage.map(|it| it.bytes),
        used_percent: usage.and_then(|it| it.bytes.saturating_mul(100).checked_div(volume.bytes)),
        inodes: usage.map(|it| it.inodes),
        limit: attrs.and_then(|attrs| attrs.limit),
        standby: attrs.and_then(|attrs| standby(cache, volume, attrs)),
        on_delete: attrs.map(|attrs| OnDelete::of(volume, attrs).to_string()),
        on_node_loss: attrs.map(|attrs| OnNodeLoss::of(cache, volume, attrs).to_string()),
        policies: PolicyKey::ALL
            .into_iter()
            .filter_map(|key| Some((key.parameter().to_owned(), attrs?.policy.text(key)?)))
            .collect(),
        replaced: attrs.is_some_and(|attrs| OnDelete::of(volume, attrs) != OnDelete::Erase)
            && ClaimNote::on(volume).is_some_and(|it| it.replaced_by().is_some()),
        health,
        message,
        created: volume.created,
    })
}

fn standby(cache: &Cache, volume: &Volume, attrs: &VolumeAttributes) -> Option<StandbyCell> {
    let generation =
        (attrs.policy.has_standby() || !attrs.standbys.is_empty()).then(|| cache.own_generation(volume))?;
    Some(StandbyCell {
        every: duration_text(attrs.policy.standby_every),
        node: generation.as_ref().map(|it| &it.standby).or(attrs.standbys.first()).map(|it| it.node.clone()),
        instant: generation.as_ref().map(|it| it.instant()),
        age_seconds: generation.map(|it| Timestamp::now().as_second().saturating_sub(it.seconds()).max(0)),
    })
}

/// Trouble has the name of its Event.
fn health_of(cache: &Cache, volume: &Volume, attrs: &VolumeAttributes) -> (String, Option<String>) {
    let condition = Condition::of(cache, volume, attrs);
    let plain = |word: &str| (word.to_owned(), None);
    let trouble = health::explain(&condition, volume, attrs)
        .or_else(|| Some((Reason::NotPinned, health::explain_unpinned(volume)?)))
        .or_else(|| health::explain_size(cache, volume, attrs));
    match trouble {
        _ if cache.move_under_way(&volume.name).is_some() => plain("Moving"),
        _ if volume.is_due() && matches!(condition, Condition::Healthy) => plain("Deleting"),
        _ if volume.deletes && volume.is_released_unproven() => plain("NeverBound"),
        Some((reason, message)) => {
            (format!("{reason:?}"), Some(message + &health::other_copy(cache, &condition, volume)))
        }
        None if condition == Condition::Unknown => plain("NoAgent"),
        None if volume.phase == Phase::Bound => plain("Healthy"),
        None => plain(&format!("{:?}", volume.phase)),
    }
}
