//! Which entries of the trash go back to which claims, and which claims must make way.

use std::collections::BTreeMap;

use holdfast_core::model::{Claim, ObjectKey, StatefulSet};
use holdfast_proto::{ObjectName, text::size};
use holdfast_view::{trash::Row, volumes};
use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::pointing::check_fit;
use crate::output::age;

/// A database that has only just started has written a few hundred megabytes.
const MOST_OF_AN_EMPTY_ONE: u64 = 512 << 20;
const LEAST_TIME_LEFT: SignedDuration = SignedDuration::from_mins(5);

pub enum Wanted<'a> {
    All,
    StatefulSet(&'a ObjectName),
    /// The name of a claim or of an entry, and the claim that is to have the data if that is another.
    One(&'a str, Option<&'a ObjectName>),
}

/// All of one namespace.
pub struct Facts<'a> {
    pub namespace: &'a ObjectName,
    pub trash: Vec<Row>,
    pub volumes: Vec<volumes::Row>,
    pub claims: BTreeMap<ObjectName, Claim>,
    pub sets: Vec<StatefulSet>,
}

pub struct Step<'a> {
    pub key: ObjectKey,
    pub entry: &'a Row,
    /// The claim that has taken the name, with its volume.
    pub occupant: Option<(&'a Claim, &'a volumes::Row)>,
}

/// The errors are for the claims that stay as they are, and complete "because".
pub type Plan<'a> = BTreeMap<ObjectName, Result<Step<'a>, String>>;

impl Facts<'_> {
    /// With `replaces_any`, a claim makes way whatever it holds.
    pub fn plan(&self, wanted: &Wanted<'_>, replaces_any: bool) -> Plan<'_> {
        let mut by_claim = BTreeMap::<&ObjectName, Vec<&Row>>::new();
        for (entry, own) in self.trash.iter().filter_map(|it| Some((it, it.claim.as_ref()?))) {
            // These two are restored only by their own names.
            let is_last = !entry.old_copy && !entry.replaced;
            let claim = match *wanted {
                Wanted::All => is_last.then_some(own),
                Wanted::StatefulSet(set) => (is_last && self.is_of(set, own)).then_some(own),
                Wanted::One(name, to) => {
                    (entry.name == name || (is_last && own.as_str() == name)).then(|| to.unwrap_or(own))
                }
            };
            claim.into_iter().for_each(|claim| by_claim.entry(claim).or_default().push(entry));
        }
        let step =
            |(name, entries): (&ObjectName, Vec<_>)| (name.clone(), self.step(name, &entries, wanted, replaces_any));
        by_claim.into_iter().map(step).collect()
    }

    /// Of a StatefulSet that is gone, only the end of the claim's name tells.
    fn is_of(&self, name: &ObjectName, claim: &ObjectName) -> bool {
        let stem = claim.as_str().rsplit_once('-').filter(|(_, ordinal)| ordinal.parse::<u32>().is_ok()).map(|it| it.0);
        let makes = |set: &StatefulSet| set.templates.iter().any(|it| stem == Some(&format!("{it}-{}", set.key.name)));
        match self.sets.iter().find(|set| set.key.name == *name) {
            Some(set) => makes(set),
            None => stem.is_some_and(|it| it.ends_with(&format!("-{name}"))) && !self.sets.iter().any(makes),
        }
    }

    fn step<'a>(
        &'a self,
        name: &ObjectName,
        entries: &[&'a Row],
        wanted: &Wanted<'_>,
        replaces_any: bool,
    ) -> Result<Step<'a>, String> {
        let (key, claim) = (ObjectKey { namespace: self.namespace.clone(), name: name.clone() }, self.claims.get(name));
        let awaited = entries.iter().find(|it| claim.is_some_and(|claim| claim.volume.as_ref() == Some(&it.name)));
        // No guess is made between several, for the latest is often the empty one that took the real one's place.
        let entry = *awaited.or(entries.first().filter(|_| entries.len() == 1)).ok_or_else(|| {
            format!(
                "the trash has several: {}; restore one by its name",
                Vec::from_iter(entries.iter().map(|it| describe(it))).join(", ")
            )
        })?;
        let is_going = |it: &&volumes::Row| {
            it.claim.as_ref() == Some(name)
                && !it.bound
                && !it.replaced
                && it.on_delete.as_deref().is_some_and(|it| it.starts_with("trash"))
        };
        let is_named = matches!(wanted, Wanted::One(name, _) if *name == entry.name) || awaited.is_some();
        if !entry.present {
            return Err(format!("its disk on node {} is not there", entry.node));
        } else if let Some(going) = self.volumes.iter().find(is_going).filter(|_| !is_named) {
            return Err(format!(
                "PV {} still has its last data; wait until that is in the trash, or name an entry",
                going.volume
            ));
        }
        let Some((claim, misfit)) = claim.and_then(|it| Some((it, check_fit(it, entry).err()?))) else {
            return Ok(Step { key, entry, occupant: None });
        };
        let volume = self.volumes.iter().find(|it| it.bound && claim.volume.as_deref() == Some(it.volume.as_str()));
        let volume = volume
            .filter(|it| (replaces_any || !matches!(wanted, Wanted::One(..))) && (!claim.terminating || it.replaced))
            .ok_or(misfit)?;
        let is_expiring = entry.until.is_some_and(|until| Timestamp::now().duration_until(until) < LEAST_TIME_LEFT);
        let objection = match volume.used_bytes {
            // An interrupted run has deleted it.
            _ if claim.terminating => None,
            _ if is_expiring => {
                return Err("it might expire while the present claim goes; restore it with --to".to_owned());
            }
            _ if replaces_any => None,
            _ if claim.own_volume().as_ref() != Some(&volume.volume) => {
                Some("was restored, or bound by hand".to_owned())
            }
            None => Some("is not measured yet, which takes up to a minute".to_owned()),
            Some(now) if now > entry.used_bytes.unwrap_or(u64::MAX).min(MOST_OF_AN_EMPTY_ONE) => {
                Some(format!("holds {}, and so may have data of its own", size(now)))
            }
            _ => None,
        };
        match objection {
            Some(what) => {
                Err(format!("the claim that has its name now {what}; pass --replace to put that into the trash"))
            }
            None => Ok(Step { key, entry, occupant: Some((claim, volume)) }),
        }
    }
}

pub fn describe(entry: &Row) -> String {
    let (bytes, since) =
        (entry.used_bytes.map_or("not measured yet".to_owned(), size), entry.since.unwrap_or_default());
    format!("{} ({bytes}, deleted {} ago, on node {})", entry.name, age(since.as_second()), entry.node)
}

#[cfg(test)]
mod tests {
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

    fn outline(
        cache: &Cache,
        trash: &[Row],
        sets: &[StatefulSet],
        wanted: &Wanted<'_>,
        replaces_any: bool,
    ) -> Vec<String> {
        let claims = cache.claims.values().map(|it| (it.key.name.clone(), it.clone())).collect();
        let (namespace, volumes) = (&key("db").namespace, crate::volumes::rows(cache));
        let facts = Facts { namespace, trash: trash.to_vec(), volumes, claims, sets: sets.to_vec() };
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
            outline(
                &cache(),
                &[entry("first", "db", json!({})), entry("second", "db", fields)],
                &[],
                &Wanted::All,
                false,
            )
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
        assert!(outline(&cache, &trash, &[], &Wanted::All, false)[0].contains("was restored"));
    }

    #[test]
    fn an_older_entry_does_not_pass_for_data_that_is_still_on_its_way_to_the_trash() {
        let (mut cache, trash) = (cache(), [entry("old", "db", json!({}))]);
        let annotations = json!({holdfast_core::keys::KEEP_DELETED_FOR: "1h"});
        volume(&mut cache, "db", json!({"metadata": {"annotations": annotations}, "status": {"phase": "Released"}}));
        assert!(outline(&cache, &trash, &[], &Wanted::One("db", None), false)[0].contains("still has its last data"));
        assert_eq!(outline(&cache, &trash, &[], &Wanted::One("old", None), false), ["db old"]);
    }
}
