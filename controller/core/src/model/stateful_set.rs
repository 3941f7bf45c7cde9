//! A StatefulSet, as a maker of claims.

use std::ops::Range;

use k8s_openapi::api::apps::v1 as apps;

use super::ObjectKey;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StatefulSet {
    pub key: ObjectKey,
    pub uid: String,
    /// The replicas that it wants.
    pub ordinals: Range<i64>,
    /// The names of its claim templates.
    pub templates: Vec<String>,
}

impl StatefulSet {
    /// Gives nothing for one that will make no more claims.
    pub fn digest(set: apps::StatefulSet) -> Option<Self> {
        let spec = set.spec.filter(|_| set.metadata.deletion_timestamp.is_none())?;
        let first = i64::from(spec.ordinals.and_then(|ordinals| ordinals.start).unwrap_or(0));
        Some(Self {
            key: ObjectKey::of(&set.metadata)?,
            uid: set.metadata.uid?,
            ordinals: first..first + i64::from(spec.replicas.unwrap_or(1)),
            templates: spec.volume_claim_templates?.into_iter().filter_map(|template| template.metadata.name).collect(),
        })
    }

    pub fn claims(&self, ordinal: i64) -> impl Iterator<Item = ObjectKey> {
        let name = move |template| format!("{template}-{}-{ordinal}", self.key.name);
        self.templates.iter().filter_map(move |template| ObjectKey::new(self.key.namespace.as_str(), &name(template)))
    }

    /// The wanted replica that this claim is made for.
    pub fn ordinal_of(&self, claim: &ObjectKey) -> Option<i64> {
        let ordinal = claim.name.as_str().rsplit_once('-')?.1.parse().ok()?;
        (self.ordinals.contains(&ordinal) && self.claims(ordinal).any(|key| key == *claim)).then_some(ordinal)
    }
}
