//! Finds the labels and annotations that are meant for Holdfast and have no effect.

use std::fmt;

use holdfast_types::text::quoted;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::PolicyKey;
use crate::keys::{self, KEEP_DELETED_FOR, PROVISIONER};

pub const VOLUME: &str = "PersistentVolume";
pub const CLAIM: &str = "PersistentVolumeClaim";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Field {
    Annotation,
    Label,
    Finalizer,
    Taint,
}

/// Where each key has a meaning. The first place of a key is the one that users are told of.
const KNOWN: &[(&str, Field, &[&str])] = &[
    (
        VOLUME,
        Field::Annotation,
        &[
            keys::KEEP_DELETED_FOR,
            keys::CLEANUP,
            keys::ON_NODE_LOSS,
            keys::NODE_LOSS_GRACE,
            keys::PROTECT_NODE,
            keys::FOLLOW_POD,
            keys::FOLLOW_AFTER,
            keys::FOLLOW_MAX_SIZE,
            keys::MAX_PAUSE,
            keys::ON_NODE_RETIRE,
            keys::STANDBY_EVERY,
            keys::MAX_KEEP_DELETED_FOR,
            keys::MIN_STANDBY_EVERY,
            keys::CLAIM_NOTE,
            keys::STANDBYS,
            keys::FAILOVERS,
            keys::FORMAT,
            keys::NODE,
            keys::MACHINE_ID,
            keys::NODE_UID,
            keys::DISK_ID,
            keys::POOL,
            keys::POOL_PATH,
            keys::MOUNT_POINT,
            keys::LIMIT,
            keys::USED,
            keys::FORGOTTEN,
            keys::REPLACEMENT,
            keys::SCRIPTED,
            keys::MOVED_FROM,
            keys::BOUND,
            keys::LAST_MOVE,
            keys::TAKES_OLD_COPY,
            keys::KEEP_IN_DOUBT,
        ],
    ),
    (
        CLAIM,
        Field::Annotation,
        &[keys::KEEP_DELETED_FOR, keys::STANDBY_EVERY, keys::REBOUND, keys::CONSISTENCY, keys::REPLACED],
    ),
    (CLAIM, Field::Finalizer, &[keys::CLONING, keys::SNAPSHOTTING]),
    ("VolumeSnapshot", Field::Annotation, &[keys::GROUP, keys::GROUP_SIZE]),
    ("VolumeSnapshotContent", Field::Annotation, &[keys::NODE, keys::POOL_PATH, keys::DISK_ID]),
    ("VolumeMove", Field::Annotation, &[keys::CREATED_AS]),
    ("DiskRequest", Field::Annotation, &[keys::CREATED_AS]),
    ("VolumeMove", Field::Finalizer, &[keys::MOVING]),
    ("Pod", Field::Annotation, &[keys::PLACEHOLDER, keys::SCRIPT, keys::POOL_PATH]),
    ("Node", Field::Label, &[keys::NO_NEW_VOLUMES, keys::RETIRE, keys::NODE_NAME]),
    ("Node", Field::Taint, &[keys::EVICTING]),
    ("Node", Field::Annotation, &[keys::PROTECTED_WITH]),
    ("Disk", Field::Annotation, &[keys::NODE, keys::POOL_PATH]),
    ("Survey", Field::Annotation, &[keys::NODE, keys::POOL_PATH]),
    ("CSIStorageCapacity", Field::Annotation, &[keys::NODE]),
];

/// A name with one of these in it may well ask for data to be kept, however far it is from the right one.
const WORDS_FOR_KEEPING: [&str; 6] = ["keep", "kept", "delet", "retain", "retention", "trash"];

/// A key that has no effect where it is.
#[derive(Debug)]
pub struct UnknownKey<'a> {
    kind: &'a str,
    field: Field,
    key: &'a str,
    /// The key that it is nearest to, which may be itself.
    meant: &'static str,
}

pub fn unknown_keys<'a>(kind: &'a str, meta: &'a ObjectMeta) -> impl Iterator<Item = UnknownKey<'a>> {
    let fields = [(Field::Annotation, &meta.annotations), (Field::Label, &meta.labels)];
    let all = fields.into_iter().flat_map(|(field, map)| map.iter().flatten().map(move |(key, _)| (field, key)));
    all.filter_map(move |(field, key)| {
        let is_in_place = || KNOWN.iter().any(|it| (it.0, it.1) == (kind, field) && it.2.contains(&key.as_str()));
        // Nearly every key is one of Kubernetes's own or one that is right, and must cost next to nothing.
        let is_suspect = !key.contains("kubernetes.io/") && !is_in_place();
        Some(UnknownKey { kind, field, key, meant: is_suspect.then(|| meaning(key))?? })
    })
}

/// A key that seems to mean `keep-deleted-for`, and has no effect.
pub fn wish_to_keep<'a>(kind: &'a str, meta: &'a ObjectMeta) -> Option<&'a str> {
    unknown_keys(kind, meta).find(|slip| slip.meant == KEEP_DELETED_FOR).map(|slip| slip.key)
}

/// The nearest of Holdfast's keys, unless this one is someone else's.
fn meaning(key: &str) -> Option<&'static str> {
    let has = |part: &[u8]| key.as_bytes().windows(4).any(|it| it.eq_ignore_ascii_case(part));
    if !(has(b"hold") || has(b"fast") || has(b"stor") || has(b"keep")) {
        return None;
    }
    let known = || KNOWN.iter().flat_map(|(_, _, keys)| keys.iter().copied());
    if let Some(exact) = known().find(|it| *it == key) {
        return Some(exact);
    }
    let key = key.to_ascii_lowercase();
    let without_slash = || Some((PROVISIONER, key.strip_prefix(PROVISIONER).or(key.strip_prefix("holdfast"))?));
    let (prefix, name) = key.split_once('/').or_else(without_slash).unwrap_or(("", key.as_str()));
    let name = letters(name);
    let name_of = |key: &str| letters(&key[PROVISIONER.len()..]);
    let likeness = |key: &&str| strsim::jaro_winkler(&name, &name_of(key));
    let nearest = known().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
    let is_close = strsim::damerau_levenshtein(&name, &name_of(nearest)) <= name.len() / 5;
    let is_ours = match prefix {
        _ if key.contains('/') && strsim::damerau_levenshtein(prefix, PROVISIONER) <= 2 => true,
        _ if prefix.contains("holdfast") => is_close || key.starts_with(PROVISIONER),
        "" => is_close && nearest == KEEP_DELETED_FOR,
        _ => false,
    };
    let asks_to_keep = WORDS_FOR_KEEPING.iter().any(|word| name.contains(word));
    is_ours.then_some(if asks_to_keep { KEEP_DELETED_FOR } else { nearest })
}

fn letters(text: &str) -> String {
    text.chars().filter(char::is_ascii_alphanumeric).collect()
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Annotation => "annotation",
            Self::Label => "label",
            Self::Finalizer => "finalizer",
            Self::Taint => "taint",
        })
    }
}

impl fmt::Display for UnknownKey<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, field, key, meant } = *self;
        write!(f, "The {field} {} means nothing to Holdfast on a {kind}. The nearest known key is ", quoted(key))?;
        let places = || KNOWN.iter().filter(|(_, _, keys)| keys.contains(&meant));
        if let Some((carrier, field, _)) = places().find(|it| it.0 == kind).or(places().next()) {
            write!(f, "the {field} {meant} on a {carrier}")?;
        }
        if let Some(setting) = PolicyKey::ALL.into_iter().find(|it| it.annotation() == meant && kind != VOLUME) {
            write!(f, ", or the class parameter {}", setting.parameter())?;
        }
        f.write_str(". Correct it, or remove it")?;
        if meant == KEEP_DELETED_FOR && [VOLUME, CLAIM].contains(&kind) {
            f.write_str(". Until then, a deleted volume is not erased, and stays in the trash until it is purged")?;
            f.write_str(if kind == CLAIM { ", or for its maxKeepDeletedFor if it has one" } else { "" })?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::settings::Policy;

    fn with(field: &str, key: &str) -> ObjectMeta {
        serde_json::from_value(json!({field: {key: "72h"}})).unwrap()
    }

    fn said(kind: &str, field: &str, key: &str) -> String {
        unknown_keys(kind, &with(field, key)).map(|slip| slip.to_string()).collect()
    }

    #[test]
    fn every_key_that_has_a_name_is_known() {
        let named = include_str!("../keys.rs").split('"').filter(|it| it.starts_with("holdfast.storage/"));
        let (known, unknown): (Vec<_>, Vec<_>) = named.partition(|key| KNOWN.iter().any(|it| it.2.contains(key)));
        assert!(unknown.is_empty() && known.len() > 30, "add {unknown:?} to KNOWN");
    }

    #[test]
    fn whatever_looks_like_a_wish_to_keep_the_data_keeps_it() {
        let keeps = |meta| Policy::of_volume(&meta).0.keep_deleted_for.as_secs() > 72 * 3600;
        for key in [
            "holdfast.storage/keep-delete-for",
            "holdfast.storage/keepDeletedFor",
            "holdfast.storage/kep-dleted-for",
            "holdfast.storage/retain-for",
            "Holdfast.Storage/keep-deleted-for",
            "holdfast.stroage/keep-deleted-for",
            "holfdast.storage/keep",
            "holdfast.io/keep-deleted-for",
            "storage.holdfast/keep_deleted_for",
            "holdfast.storage.keep-deleted-for",
            "keepDeletedFor",
        ] {
            assert!(said(VOLUME, "annotations", key).contains(&format!("annotation {KEEP_DELETED_FOR} on")), "{key}");
            assert!(keeps(with("annotations", key)), "{key}");
        }
        assert!(keeps(with("labels", KEEP_DELETED_FOR)) && keeps(with("annotations", keys::KEEP_IN_DOUBT)));
        assert!(!keeps(with("annotations", KEEP_DELETED_FOR)) && !keeps(with("annotations", "holdfast.storage/folow")));
    }

    #[test]
    fn a_key_in_the_wrong_place_is_told_the_right_one() {
        for (kind, field, key, words) in [
            (CLAIM, "annotations", keys::CLEANUP, "on a PersistentVolume, or the class parameter cleanup"),
            ("StorageClass", "annotations", keys::FOLLOW_POD, "class parameter followPod"),
            ("Node", "annotations", keys::NO_NEW_VOLUMES, "the label holdfast.storage/no-new-volumes on a Node"),
            ("Node", "labels", "holdfast.storage/no-new-volume", "the label holdfast.storage/no-new-volumes on"),
            ("Pod", "labels", "holdfast.storage/x", "means nothing"),
        ] {
            assert!(said(kind, field, key).contains(words), "{}", said(kind, field, key));
        }
    }

    #[test]
    fn the_keys_of_others_are_left_alone() {
        for key in [
            keys::SELECTED_NODE,
            keys::CAPACITY_DRIVER,
            "helm.sh/resource-policy",
            "example.com/keep-deleted-for",
            "holdfast.example.com/team",
            "holdfast",
            "holdfast-test",
            "storage",
            "keep",
            "",
        ] {
            assert_eq!(said(VOLUME, "labels", key), "", "{key}");
        }
    }
}
