//! What a restore needs of a deleted claim. Its PV carries it for as long as there is one, and then the trash.

use std::collections::BTreeMap;

use holdfast_types::{ObjectName, VolumeName, rpc};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Claim, Volume};
use crate::{
    keys,
    settings::{Parameters, Policy, PolicyKey},
};

const VERSION: u32 = 1;
/// Of all keys and values. Each copy of a PV in the API server has them too.
const MAX_METADATA_BYTES: usize = 8192;
/// A restore deletes the claim within minutes of its mark. The rest allows for the clock of whoever runs it.
const MARK_LASTS_SECONDS: i64 = 3600;
/// These tell of one binding or one object, and would mislead on the next.
const NOT_CARRIED: [&str; 7] = [
    "pv.kubernetes.io/",
    "volume.kubernetes.io/",
    "volume.beta.kubernetes.io/",
    "kubectl.kubernetes.io/last-applied-configuration",
    "velero.io/",
    keys::REBOUND,
    keys::CONSISTENCY,
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClaimMetadata {
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

/// The value of [`keys::CLAIM_NOTE`].
#[derive(Debug, Serialize, Deserialize)]
pub struct ClaimNote {
    version: u32,
    uid: String,
    pub name: ObjectName,
    created: i64,
    metadata: ClaimMetadata,
    /// The PV's, by their class parameters. Only the trash has these.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    policies: BTreeMap<String, String>,
}

impl ClaimMetadata {
    /// As JSON, which takes the cache less room. Past the limit, the longest annotations are left out first.
    pub(super) fn text_of(meta: &ObjectMeta) -> Option<Box<str>> {
        let labels = meta.labels.iter().flatten().map(|it| (false, it));
        let annotations = meta.annotations.iter().flatten().map(|it| (true, it));
        let mut all = Vec::from_iter(
            labels
                .chain(annotations)
                .filter(|(_, (key, value))| is_carried(key) && !(*key == keys::REPLACED && has_lapsed(value, meta))),
        );
        all.sort_by_key(|(is_annotation, (key, value))| (*is_annotation && *key != keys::REPLACED, value.len()));
        let (mut kept, mut room) = (Self::default(), MAX_METADATA_BYTES);
        for (is_annotation, (key, value)) in all {
            let Some(left) = room.checked_sub(key.len() + value.len()) else { continue };
            room = left;
            if is_annotation { &mut kept.annotations } else { &mut kept.labels }.insert(key.clone(), value.clone());
        }
        (room < MAX_METADATA_BYTES).then(|| json!(kept).to_string().into())
    }

    pub(crate) fn of(claim: &Claim) -> Self {
        claim.metadata.as_ref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }
}

fn is_carried(key: &str) -> bool {
    !NOT_CARRIED.iter().any(|start| key.starts_with(start))
}

/// An interrupted restore leaves its mark on a claim that may go on to hold real data, and be deleted much later.
fn has_lapsed(mark: &str, claim: &ObjectMeta) -> bool {
    let made = mark.split_once(' ').and_then(|it| it.1.parse::<i64>().ok());
    let times = claim.deletion_timestamp.as_ref().zip(made);
    times.is_some_and(|(deleted, made)| deleted.0.as_second().saturating_sub(made) > MARK_LASTS_SECONDS)
}

impl ClaimNote {
    pub fn of(claim: &Claim) -> Self {
        let (uid, name) = (claim.version.uid.clone(), claim.key.name.clone());
        Self {
            version: VERSION,
            uid,
            name,
            created: claim.created,
            metadata: ClaimMetadata::of(claim),
            policies: BTreeMap::new(),
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok().filter(|it: &Self| it.version == VERSION)
    }

    /// A PV that was given to another claim may still have the note of the one before.
    pub fn on(volume: &Volume) -> Option<Self> {
        Self::parse(volume.attrs()?.claim_note.as_ref()?).filter(|it| volume.claim_uid.as_ref() == Some(&it.uid))
    }

    pub fn text(&self) -> String {
        json!(self).to_string()
    }

    pub fn created(&self) -> i64 {
        self.created
    }

    /// The entry of the trash for whose sake the claim is to be deleted.
    pub fn replaced_by(&self) -> Option<VolumeName> {
        self.metadata.annotations.get(keys::REPLACED)?.split(' ').next()?.parse().ok()
    }

    /// The value of [`keys::REPLACED`].
    pub fn mark(entry: &str, now: i64) -> String {
        format!("{entry} {now}")
    }

    pub fn for_agent(mut self, policy: &Policy, replaced: bool) -> rpc::ClaimNote {
        let texts = PolicyKey::ALL.into_iter().filter_map(|key| Some((key.parameter().to_owned(), policy.text(key)?)));
        self.policies = texts.collect();
        rpc::ClaimNote { created: self.created, replaced, text: self.text() }
    }

    /// Puts into a record's parameters the policies that had been changed on its PV, but for the time in the trash.
    pub fn amend(&self, parameters: &mut BTreeMap<String, String>) {
        let Ok(Parameters { mut policy, .. }) = Parameters::parse(parameters) else { return };
        for key in PolicyKey::ALL.into_iter().filter(|key| *key != PolicyKey::KeepDeletedFor) {
            let is_bound = [PolicyKey::MaxKeepDeletedFor, PolicyKey::MinStandbyEvery].contains(&key);
            match self.policies.get(key.parameter()) {
                Some(text) if policy.text(key).as_ref() != Some(text) && policy.set(key, text).is_ok() => {
                    parameters.insert(key.parameter().to_owned(), text.clone());
                }
                // One that is not set has no text.
                None if is_bound && !self.policies.is_empty() => drop(parameters.remove(key.parameter())),
                _ => {}
            }
        }
    }

    /// What a later claim of the same name lacks. Its own values stand.
    pub fn lacking_in(self, claim: &Claim) -> Option<ClaimMetadata> {
        let (mut lacking, own) = (self.metadata, ClaimMetadata::of(claim));
        lacking.labels.retain(|key, _| is_carried(key) && !own.labels.contains_key(key));
        lacking
            .annotations
            .retain(|key, _| is_carried(key) && key != keys::REPLACED && !own.annotations.contains_key(key));
        Some(lacking).filter(|it| self.name == claim.key.name && *it != ClaimMetadata::default())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::testing::cluster::merged;

    const VERSION_1: &str = r#"{"created":1735689600,"metadata":{"annotations":{"owner":"ops"},"labels":{"app":"db"}},"name":"data","uid":"1","version":1}"#;

    fn claim(metadata: Value) -> Claim {
        let own = json!({"namespace": "shop", "name": "data", "uid": "1", "creationTimestamp": "2025-01-01T00:00:00Z"});
        Claim::digest(merged(json!({"metadata": own}), json!({"metadata": metadata}))).unwrap()
    }

    #[test]
    fn version_1_has_what_people_have_written_and_not_what_kubernetes_has() {
        let annotations = json!({"owner": "ops", keys::SELECTED_NODE: "a", "pv.kubernetes.io/bind-completed": "yes"});
        let note = ClaimNote::of(&claim(json!({"labels": {"app": "db"}, "annotations": annotations})));
        assert_eq!(json!(note), serde_json::from_str::<Value>(VERSION_1).unwrap());
        assert!(ClaimNote::parse(&VERSION_1.replace("\"version\":1", "\"version\":2")).is_none());
    }

    #[test]
    fn a_later_claim_gets_only_what_it_lacks_and_another_name_gets_nothing() {
        let lacking = |metadata| ClaimNote::parse(VERSION_1).unwrap().lacking_in(&claim(metadata)).map(|it| json!(it));
        let expected = json!({"labels": {}, "annotations": {"owner": "ops"}});
        assert_eq!(lacking(json!({"labels": {"app": "new"}})), Some(expected));
        assert_eq!(lacking(json!({"name": "copy"})), None);
    }

    #[test]
    fn the_policies_that_were_changed_on_the_pv_come_back() {
        let mut parameters = BTreeMap::from([("cleanup".to_owned(), "agent".to_owned())]);
        let mut policy = Parameters::parse(&parameters).unwrap().policy;
        for (key, text) in
            [(PolicyKey::OnNodeLoss, "recreate"), (PolicyKey::ProtectNode, "always"), (PolicyKey::KeepDeletedFor, "1h")]
        {
            policy.set(key, text).unwrap();
        }
        let stored = ClaimNote::of(&claim(json!({}))).for_agent(&policy, false).text;
        ClaimNote::parse(&stored).unwrap().amend(&mut parameters);
        assert_eq!(json!(parameters), json!({"cleanup": "agent", "onNodeLoss": "recreate", "protectNode": "always"}));
    }

    #[test]
    fn a_bound_that_was_removed_stays_away() {
        let mut parameters =
            BTreeMap::from(["minStandbyEvery", "maxKeepDeletedFor"].map(|it| (it.to_owned(), "1m".to_owned())));
        let stored = ClaimNote::of(&claim(json!({}))).for_agent(&Policy::default(), false).text;
        ClaimNote::parse(&stored).unwrap().amend(&mut parameters);
        assert_eq!(json!(parameters), json!({}));
    }

    #[test]
    fn the_mark_of_a_restore_counts_only_if_the_claim_is_deleted_soon_after() {
        let marks = json!({keys::REPLACED: ClaimNote::mark("entry", 0)});
        for (deleted, counts) in
            [(None, true), (Some("1970-01-01T01:00:00Z"), true), (Some("1970-01-01T01:00:01Z"), false)]
        {
            let note = ClaimNote::of(&claim(json!({"annotations": marks, "deletionTimestamp": deleted})));
            assert_eq!(note.replaced_by(), counts.then(|| "entry".parse().unwrap()), "{deleted:?}");
        }
    }

    #[test]
    fn a_long_annotation_costs_only_itself() {
        let annotations = json!({"long": "x".repeat(MAX_METADATA_BYTES), "short": "y", keys::REPLACED: "entry"});
        let note = ClaimNote::of(&claim(json!({"labels": {"app": "db"}, "annotations": annotations})));
        assert!(note.replaced_by().is_some());
        let expected = json!({"labels": {"app": "db"}, "annotations": {"short": "y"}});
        assert_eq!(json!(note.lacking_in(&claim(json!({})))), expected);
    }
}
