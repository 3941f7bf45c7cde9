//! Tells an object that was made here from one that was saved elsewhere and applied again.
//!
//! A copy has all of the original's annotations, so each mark holds the UID of the object that it was written on.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta};

use super::{annotation, short_hash};
use crate::keys;

/// The field managers under which provisioners create PVs.
const PROVISIONERS: [&str; 2] = [keys::MANAGER, "local-path-provisioner"];
/// Velero puts back an object's `managedFields`, and labels it so.
const RESTORED_BY_VELERO: &str = "velero.io/restore-name";

/// Why a PV's `claimRef` can be believed. A PV that is applied again names a claim's UID that is gone, and so turns
/// Released although nobody has deleted a claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    /// Its provisioner wrote it into this very object.
    Provisioned,
    /// Holdfast has seen this very object Bound to that claim.
    Witnessed,
    Unproven,
}

impl Binding {
    pub fn of(meta: &ObjectMeta, claim_uid: Option<&str>) -> Self {
        // The API server stamps the fields a moment before it stamps the object.
        let born = meta.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second()) - 1;
        let has_bound_it = |entry: &ManagedFieldsEntry| {
            entry.manager.as_deref().is_some_and(|name| PROVISIONERS.contains(&name))
                && entry.time.as_ref().is_some_and(|time| time.0.as_second() >= born)
                && entry.fields_v1.as_ref().is_some_and(|it| it.0.pointer("/f:spec/f:claimRef/f:uid").is_some())
        };
        let mark = meta.uid.as_deref().zip(claim_uid).map(|(volume, claim)| Self::mark(volume, claim));
        if meta.managed_fields.iter().flatten().any(has_bound_it) && !is_from_velero(meta) {
            Self::Provisioned
        } else if mark.is_some() && mark.as_deref() == annotation(meta, keys::BOUND) {
            Self::Witnessed
        } else {
            Self::Unproven
        }
    }

    /// The value of [`keys::BOUND`].
    pub fn mark(volume_uid: &str, claim_uid: &str) -> String {
        format!("{volume_uid}/{claim_uid}")
    }
}

/// Whether a request, such as a VolumeMove, is new, or has been made again from a saved one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stamp {
    /// With the value for [`keys::CREATED_AS`], which it lacks.
    Due(String),
    Original,
    MadeAgain,
}

impl Stamp {
    /// A saved request that was given another name or spec is a new one.
    pub fn of(meta: &ObjectMeta, spec: &impl serde::Serialize) -> Self {
        let (request, uid) = (fingerprint(meta.name.as_deref().unwrap_or_default(), spec), meta.uid.as_deref());
        match annotation(meta, keys::CREATED_AS).and_then(|text| text.split_once('/')).filter(|it| it.0 == request) {
            Some((_, first)) if Some(first) == uid => Self::Original,
            Some(_) => Self::MadeAgain,
            None if is_from_velero(meta) => Self::MadeAgain,
            None => Self::Due(format!("{request}/{}", uid.unwrap_or_default())),
        }
    }
}

/// The same for two requests of one name and spec.
pub fn fingerprint(name: &str, spec: &impl serde::Serialize) -> String {
    short_hash(&format!("{name} {}", serde_json::json!(spec)))
}

fn is_from_velero(meta: &ObjectMeta) -> bool {
    meta.labels.as_ref().is_some_and(|labels| labels.contains_key(RESTORED_BY_VELERO))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn meta(mut fields: Value) -> ObjectMeta {
        (fields["name"], fields["uid"]) = ("name".into(), "new".into());
        fields["creationTimestamp"] = "2026-05-01T12:00:00Z".into();
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn only_a_binding_of_this_very_object_is_believed() {
        let by = |manager, time, field: &str| json!([{"manager": manager, "time": time, "fieldsV1": {"f:spec": {"f:claimRef": {field: {}}}}}]);
        let (now, earlier) = ("2026-05-01T11:59:59Z", "2026-05-01T11:00:00Z");
        for (fields, expected) in [
            (json!({"managedFields": by(keys::MANAGER, now, "f:uid")}), Binding::Provisioned),
            (json!({"managedFields": by("local-path-provisioner", now, "f:uid")}), Binding::Provisioned),
            (json!({"managedFields": by("kubectl-create", now, "f:uid")}), Binding::Unproven),
            (json!({"managedFields": by(keys::MANAGER, earlier, "f:uid")}), Binding::Unproven),
            (json!({"managedFields": by(keys::MANAGER, now, "f:name")}), Binding::Unproven),
            (
                json!({"managedFields": by(keys::MANAGER, now, "f:uid"), "labels": {RESTORED_BY_VELERO: "r"}}),
                Binding::Unproven,
            ),
            (json!({"annotations": {keys::BOUND: "new/claim"}}), Binding::Witnessed),
            (json!({"annotations": {keys::BOUND: "old/claim"}}), Binding::Unproven),
            (json!({"annotations": {keys::BOUND: "new/earlier-claim"}}), Binding::Unproven),
        ] {
            assert_eq!(Binding::of(&meta(fields.clone()), Some("claim")), expected, "{fields}");
        }
    }

    #[test]
    fn a_request_is_made_again_only_with_the_same_name_and_spec() {
        let Stamp::Due(value) = Stamp::of(&meta(json!({})), &"to b") else { panic!("it has no stamp yet") };
        let stamped = |value: &str| meta(json!({"annotations": {keys::CREATED_AS: value}}));
        assert_eq!(Stamp::of(&stamped(&value), &"to b"), Stamp::Original);
        assert_eq!(Stamp::of(&stamped(&value.replace("new", "old")), &"to b"), Stamp::MadeAgain);
        assert!(matches!(Stamp::of(&stamped(&value.replace("new", "old")), &"to c"), Stamp::Due(_)));
    }
}
