//! Which entries of the trash go back to which claims, and which claims must make way.

mod gaps;

use std::collections::{BTreeMap, BTreeSet};

use holdfast_core::model::{Claim, ObjectKey, Pod, StatefulSet};
use holdfast_proto::{ObjectName, text::size};
use holdfast_view::{trash::Row, volumes};
use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::pointing::{Fit, check_fit};
use crate::output::age;

/// A database that has only just started has written a few hundred megabytes.
const MOST_OF_AN_EMPTY_ONE: u64 = 512 << 20;
/// Longer than a restore waits for the claim that makes way.
const LEAST_TIME_LEFT: SignedDuration = SignedDuration::from_mins(20);

pub enum Wanted<'a> {
    All,
    StatefulSet(&'a ObjectName),
    /// The name of a claim or of an entry, and the claim that is to have the data if that is another.
    One(&'a str, Option<&'a ObjectName>),
}

/// All of one namespace.
pub struct Facts<'a> {
    pub namespace: &'a ObjectName,
    pub fit: Fit,
    pub trash: Vec<Row>,
    /// A tenant sees none.
    pub orphans: Vec<Row>,
    pub volumes: Vec<volumes::Row>,
    pub claims: BTreeMap<ObjectName, Claim>,
    /// Those that are Pending, and name no entry of any node's trash.
    pub unserved: BTreeSet<ObjectName>,
    pub sets: Vec<StatefulSet>,
    pub pods: Vec<Pod>,
}

pub struct Step<'a> {
    pub key: ObjectKey,
    pub entry: &'a Row,
    /// The claim that has taken the name, with its volume.
    pub occupant: Option<(&'a Claim, &'a volumes::Row)>,
    /// The other claims of the plan that one pod has, or would have, with this one.
    pub fellows: Vec<ObjectName>,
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
        let mut plan: Plan<'_> = by_claim.into_iter().map(step).collect();
        for (name, why) in self.out_of_reach(wanted, &plan) {
            plan.entry(name.clone()).or_insert(Err(why));
        }
        self.keep_together(&mut plan, wanted);
        plan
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
        let is_named = matches!(wanted, Wanted::One(name, _) if *name == entry.name) || awaited.is_some();
        if !entry.present {
            return Err(format!("its disk on node {} is not there", entry.node));
        } else if let Some(why) = entry.obstacle.clone().or_else(|| self.later_data(name).filter(|_| !is_named)) {
            return Err(why);
        }
        let Some((claim, misfit)) = claim.and_then(|it| Some((it, check_fit(it, entry, self.fit).err()?))) else {
            return Ok(Step { key, entry, occupant: None, fellows: Vec::new() });
        };
        let volume = self.volumes.iter().find(|it| it.bound && claim.volume.as_deref() == Some(it.volume.as_str()));
        let volume = volume
            .filter(|it| (replaces_any || !matches!(wanted, Wanted::One(..))) && (!claim.terminating || it.replaced))
            .ok_or(misfit)?;
        let objection = match volume.used_bytes {
            // An interrupted run has deleted it.
            _ if claim.terminating => None,
            _ if let Err(why) = check_time_left(entry) => return Err(why),
            _ if replaces_any => None,
            _ if self.is_restored(name) => {
                return Err(format!(
                    "it was restored already; to use {} instead, give that name and --replace",
                    entry.name
                ));
            }
            _ if claim.own_volume().as_ref() != Some(&volume.volume) => Some("was bound by hand".to_owned()),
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
            None => Ok(Step { key, entry, occupant: Some((claim, volume)), fellows: Vec::new() }),
        }
    }
}

/// Nothing holds an entry until a claim names it. The error completes "because".
pub fn check_time_left(entry: &Row) -> Result<(), String> {
    match entry.until.is_some_and(|until| Timestamp::now().duration_until(until) < LEAST_TIME_LEFT) {
        true => Err("it might expire while the present claim goes; restore it with --to".to_owned()),
        false => Ok(()),
    }
}

pub fn describe(entry: &Row) -> String {
    let (bytes, since) =
        (entry.used_bytes.map_or("not measured yet".to_owned(), size), entry.since.unwrap_or_default());
    format!("{} ({bytes}, deleted {} ago, on node {})", entry.name, age(since.as_second()), entry.node)
}

#[cfg(test)]
mod tests;
