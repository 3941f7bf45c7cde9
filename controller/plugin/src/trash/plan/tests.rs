//! What a restore would do, with the trash and the claims of one namespace.

use holdfast_core::{model::Cache, testing::cluster::*};
use serde_json::{Value, json};

use super::*;

fn entry(name: &str, claim: &str, fields: Value) -> Row {
    let row = json!({"name": name, "claim": claim, "class": "holdfast", "accessModes": ["ReadWriteOnce"], "node": "a",
        "poolPath": "/data", "present": true, "oldCopy": false, "replaced": false, "requestedBytes": 1 << 30, "usedBytes": 5000});
    merged(row, fields)
}

fn set(name: &str) -> StatefulSet {
    StatefulSet { key: key(name), uid: String::new(), ordinals: 0..1, templates: vec!["data".to_owned()] }
}

/// The row of the name `orphan` is one, and only the claim `bound` has that phase.
fn outline(cache: &Cache, trash: &[Row], sets: &[StatefulSet], wanted: &Wanted<'_>, replaces_any: bool) -> Vec<String> {
    let claims = cache.claims.values().map(|it| (it.key.name.clone(), it.clone())).collect();
    let (namespace, volumes) = (&key("db").namespace, crate::volumes::rows(cache));
    let (trash, orphans) = trash.iter().cloned().partition(|it| it.name != "orphan");
    let unserved = cache.claims.keys().map(|key| key.name.clone()).filter(|name| name.as_str() != "bound").collect();
    let pods = cache.pods.values().cloned().collect();
    let facts =
        Facts { namespace, fit: Fit::Exact, trash, orphans, volumes, claims, unserved, sets: sets.to_vec(), pods };
    let line = |(name, step): (ObjectName, Result<Step<'_>, String>)| match step {
        Ok(it) => format!("{name} {}{}", it.entry.name, it.occupant.map_or("", |_| " replacing")),
        Err(why) => why,
    };
    facts.plan(wanted, replaces_any).into_iter().map(line).collect()
}

#[test]
fn a_stateful_set_gets_its_own_claims_also_beyond_its_replicas_and_when_it_is_gone() {
    let trash = ["data-db-0", "data-db-7", "wal-db-0", "data-my-db-0", "data-db-x", "db-0"]
        .map(|it| entry("pv", it, json!({})));
    let of = |sets: &[_]| outline(&cache(), &trash, sets, &Wanted::StatefulSet(&key("db").name), false);
    assert_eq!(of(&[set("db")]), ["data-db-0 pv", "data-db-7 pv"]);
    assert_eq!(of(&[set("my-db")]), ["data-db-0 pv", "data-db-7 pv", "wal-db-0 pv"]);
}

#[test]
fn no_guess_is_made_between_two_deletions_and_what_has_made_way_does_not_count() {
    let all = |fields| {
        outline(&cache(), &[entry("first", "db", json!({})), entry("second", "db", fields)], &[], &Wanted::All, false)
    };
    assert!(all(json!({}))[0].starts_with("the trash has several: first"));
    assert_eq!(all(json!({"replaced": true})), ["db first"]);
    assert_eq!(all(json!({"oldCopy": true})), ["db first"]);
}

#[test]
fn a_claim_makes_way_unasked_only_if_it_is_new_and_nearly_empty() {
    let (mut cache, trash) = (cache(), [entry("old", "db", json!({}))]);
    bind(&mut cache, "db", "1Gi");
    assert!(outline(&cache, &trash, &[], &Wanted::All, false)[0].contains("not measured yet"));
    survey(&mut cache, |it| it.usage = usage(&[("db", 1 << 30)]));
    let large = [entry("old", "db", json!({"usedBytes": 1_u64 << 40}))];
    assert!(outline(&cache, &large, &[], &Wanted::All, false)[0].contains("data of its own"));
    survey(&mut cache, |it| it.usage = usage(&[("db", 4096)]));
    assert_eq!(outline(&cache, &trash, &[], &Wanted::All, false), ["db old replacing"]);
    assert!(outline(&cache, &trash, &[], &Wanted::One("db", None), false)[0].contains("has another volume now"));
    survey(&mut cache, |it| it.usage = usage(&[("db", 9000)]));
    assert!(outline(&cache, &trash, &[], &Wanted::All, false)[0].contains("data of its own"));
    assert_eq!(outline(&cache, &trash, &[], &Wanted::One("db", None), true), ["db old replacing"]);

    claim(&mut cache, "db", json!({"spec": {"volumeName": "restored"}}));
    volume(&mut cache, "db", json!({"metadata": {"name": "restored"}}));
    assert!(outline(&cache, &trash, &[], &Wanted::All, false)[0].contains("was bound by hand"));
}

#[test]
fn an_older_entry_does_not_pass_for_data_that_is_still_on_its_way_to_the_trash() {
    let (mut cache, trash) = (cache(), [entry("old", "db", json!({}))]);
    let annotations = json!({holdfast_core::keys::KEEP_DELETED_FOR: "1h"});
    volume(&mut cache, "db", json!({"metadata": {"annotations": annotations}, "status": {"phase": "Released"}}));
    assert!(outline(&cache, &trash, &[], &Wanted::One("db", None), false)[0].contains("still has its last data"));
    assert_eq!(outline(&cache, &trash, &[], &Wanted::One("old", None), false), ["db old"]);
}

#[test]
fn nor_for_data_that_is_retained_or_an_orphan() {
    let (mut cache, trash) = (cache(), [entry("old", "db", json!({})), entry("orphan", "db", json!({}))]);
    assert!(outline(&cache, &trash, &[], &Wanted::All, false)[0].starts_with("orphan orphan may have its last data"));
    assert!(outline(&cache, &trash[1..], &[], &Wanted::One("db", None), true)[0].contains("leave out --replace"));
    volume(
        &mut cache,
        "db",
        json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}, "status": {"phase": "Released"}}),
    );
    assert!(outline(&cache, &trash[..1], &[], &Wanted::All, false)[0].contains("last data; bind that"));
}

#[test]
fn the_claims_of_one_pod_come_back_together_or_not_at_all() {
    let mut trash = Vec::from_iter(
        ["data-db-0", "wal-db-0", "data-db-1", "wal-db-1", "certs"].map(|it| entry("pv", it, json!({}))),
    );
    trash.push(entry("second", "wal-db-0", json!({})));
    let sets = [StatefulSet { templates: vec!["data".to_owned(), "wal".to_owned()], ..set("db") }];
    let restored = |cache: &Cache, sets, wanted| {
        Vec::from_iter(outline(cache, &trash, sets, wanted, false).into_iter().filter(|it| it.ends_with(" pv")))
    };
    let (mut cache, name) = (cache(), key("db").name);
    let one_set = Wanted::StatefulSet(&name);
    assert_eq!(restored(&cache, &[], &one_set), ["data-db-1 pv", "wal-db-1 pv"]);
    assert_eq!(restored(&cache, &sets, &Wanted::All), ["certs pv", "data-db-1 pv", "wal-db-1 pv"]);
    let volumes = ["certs", "data-db-0"].map(|it| json!({"name": it, "persistentVolumeClaim": {"claimName": it}}));
    pod(&mut cache, "certs", json!({"spec": {"volumes": volumes}}));
    assert_eq!(restored(&cache, &sets, &Wanted::All), ["data-db-1 pv", "wal-db-1 pv"]);
    assert!(outline(&cache, &trash, &sets, &Wanted::All, false)[0].contains("also needs claim data-db-0"));
}

#[test]
fn no_claim_makes_way_for_an_entry_that_cannot_be_restored_or_is_about_to_expire() {
    let mut cache = cache();
    bind(&mut cache, "db", "1Gi");
    let soon = Timestamp::now() + SignedDuration::from_mins(17);
    for (fields, words) in
        [(json!({"obstacle": "its node is gone"}), "its node is gone"), (json!({"until": soon}), "might expire")]
    {
        assert!(outline(&cache, &[entry("old", "db", fields)], &[], &Wanted::One("db", None), true)[0].contains(words));
    }
}

#[test]
fn a_restore_that_is_half_done_is_not_taken_for_nothing_to_do() {
    let mut cache = cache();
    claim(&mut cache, "db", json!({"spec": {"volumeName": "pvc-db-0123456789abcdef"}}));
    claim(&mut cache, "foreign", json!({"spec": {"volumeName": "pvc-0123456789ab"}}));
    claim(&mut cache, "bound", json!({"spec": {"volumeName": "foreign-0123456789abcdef"}}));
    let lines = outline(&cache, &[], &[], &Wanted::All, false);
    assert!(lines.len() == 1 && lines[0].starts_with("it still waits for PV pvc-db-"), "{lines:?}");
    volume(&mut cache, "db", json!({"metadata": {"name": "pvc-db-0123456789abcdef"}}));
    assert!(outline(&cache, &[], &[], &Wanted::All, false).is_empty());
}

#[test]
fn a_claim_that_has_only_an_old_copy_is_told_of_that() {
    let trash = [entry("old", "db", json!({"oldCopy": true}))];
    assert!(outline(&cache(), &trash, &[], &Wanted::One("db", None), false)[0].contains("such as old;"));
}

#[test]
fn a_claim_whose_data_is_not_in_the_trash_yet_holds_up_its_replica_and_a_restored_one_does_not() {
    let sets = [StatefulSet { templates: vec!["data".to_owned(), "wal".to_owned()], ..set("db") }];
    let (mut cache, name, mut trash) = (cache(), key("db").name, vec![entry("old", "data-db-0", json!({}))]);
    let retained = json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}, "status": {"phase": "Released"}});
    volume(&mut cache, "unrelated", retained.clone());
    volume(&mut cache, "wal-db-0", retained);
    for wanted in [Wanted::All, Wanted::StatefulSet(&name)] {
        let lines = outline(&cache, &trash, &sets, &wanted, false);
        assert!(lines.len() == 2 && lines[0].contains("also needs claim wal-db-0"), "{lines:?}");
    }

    let (mut cache, restored) = (holdfast_core::testing::cluster::cache(), "pvc-wal-0123456789abcdef");
    claim(&mut cache, "wal-db-0", json!({"spec": {"volumeName": restored}}));
    volume(&mut cache, "wal-db-0", json!({"metadata": {"name": restored}}));
    trash.push(entry("other", "wal-db-0", json!({})));
    let lines = outline(&cache, &trash, &sets, &Wanted::All, false);
    assert!(lines[0] == "data-db-0 old" && lines[1].starts_with("it was restored already"), "{lines:?}");
}
