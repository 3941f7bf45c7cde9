//! What a claim asks for its volume. The claim may be gone by the time that this matters, so it is noted on the PV,
//! before anything else is done about that.

use std::time::Duration;

use holdfast_types::{VolumeName, text::quoted, util::lock};
use k8s_openapi::{api::core::v1::PersistentVolumeClaim, apimachinery::pkg::apis::meta::v1::ObjectMeta};

use super::{self_service::KEPT_AFTER_ROLLBACK, volume};
use crate::{
    keys::{CLAIM_NOTE, KEEP_DELETED_FOR, KEEP_IN_DOUBT, REPLACED},
    model::{Annotations, Cache, Claim, ClaimMetadata, ClaimNote, Version, Volume, annotation},
    runtime::{Error, Event, Next, Ports, REMINDER, Reason, State, Write, memory::Wish},
    settings::{Policy, PolicyKey, WISHES, duration_text, known_keys},
};

impl Wish {
    fn matters(&self, cache: &Cache) -> bool {
        let volume = self.claim.volume.as_ref().and_then(|name| name.parse::<VolumeName>().ok());
        cache.claims.get(&self.claim.key).is_some_and(|claim| claim.version.uid == self.claim.version.uid)
            || volume.is_some_and(|name| cache.volumes.contains_key(&name))
    }
}

impl State {
    /// Must see each state of a claim before the cache does.
    pub fn heed(&self, object: PersistentVolumeClaim) -> Option<Claim> {
        let meta = &object.metadata;
        let misspelt = known_keys::wish_to_keep(known_keys::CLAIM, meta).map(str::to_owned);
        let policies = WISHES.into_iter().filter_map(|key| Some((key, annotation(meta, key.annotation())?.to_owned())));
        let (policies, is_replaced) = (Vec::from_iter(policies), annotation(meta, REPLACED).is_some());
        let (claim, mut wishes) = (Claim::digest(object)?, lock(&self.wishes));
        wishes.remove(&claim.version.uid);
        if misspelt.is_some() || !policies.is_empty() || is_replaced {
            if wishes.len().is_power_of_two() {
                let cache = self.cache();
                wishes.retain(|_, wish| wish.matters(&cache));
            }
            wishes.insert(claim.version.uid.clone(), Wish { claim: claim.clone(), misspelt, policies });
        }
        Some(claim)
    }
}

#[derive(Default)]
struct Plan {
    annotations: Annotations,
    /// These follow the write.
    news: Vec<Event>,
    refusals: Vec<Event>,
}

/// Looks after a PV, once that says all that its claim may ask.
pub async fn reconcile(state: &State, ports: &impl Ports, name: &VolumeName, waited: Duration) -> Result<Next, Error> {
    let (version, Plan { annotations, news, refusals }) = planned(state, name).unwrap_or_default();
    let reminder = (!refusals.is_empty()).then_some(REMINDER);
    refusals.into_iter().for_each(|event| ports.notify(event));
    if annotations.is_empty() {
        return Ok(volume::reconcile(state, ports, name, waited).await?.or_sooner(reminder));
    }
    // The write wakes this task again.
    ports.write(Write::AnnotateVolume { volume: name.clone(), version, annotations, retain: false }).await?;
    news.into_iter().for_each(|event| ports.notify(event));
    Ok(Next::Never)
}

/// A wish may come in while the gate reads.
pub fn are_pending(state: &State, name: &VolumeName) -> bool {
    planned(state, name).is_some_and(|(_, plan)| !plan.annotations.is_empty())
}

fn planned(state: &State, name: &VolumeName) -> Option<(Version, Plan)> {
    let (wishes, cache) = (lock(&state.wishes), state.cache());
    let volume = cache.volumes.get(name)?;
    Some((volume.version.clone(), plan(&cache, volume, wishes.get(volume.claim_uid.as_ref()?))?))
}

fn plan(cache: &Cache, volume: &Volume, wish: Option<&Wish>) -> Option<Plan> {
    let (attrs, standing) = (volume.attrs()?, cache.claim_of(volume));
    let (mut plan, mut doubt) = (Plan::default(), wish.and_then(|it| it.misspelt.as_deref()));
    let mut policy = attrs.policy;
    if let Some(Wish { claim, policies, .. }) = wish {
        for (key, text) in policies {
            let (ruling, parameter) = (attrs.policy.rule_on(*key, text), key.parameter());
            doubt = doubt.or(ruling.is_in_doubt.then_some(KEEP_DELETED_FOR));
            if let Some(text) = ruling.granted.map(duration_text).filter(|text| policy.set(*key, text).is_ok()) {
                let message = format!("The volume's {parameter} is {text} now, as the claim asks");
                plan.news.push(Event::normal(claim, Reason::PolicyRaised, message));
                plan.annotations.insert(key.annotation(), Some(text));
            }
            plan.refusals.extend(ruling.refusal.map(|why| {
                let message = format!(
                    "The claim does not get the {parameter} that it asks for, because {why}. Change its annotation {}, or \
                     ask an administrator",
                    key.annotation()
                );
                Event::warning(claim, Reason::PolicyRefused, message)
            }));
        }
        // Where there is a bound, a doubt gets that and no more.
        let bound = policy.max_keep_deleted_for.filter(|_| doubt.is_some());
        doubt = doubt.filter(|_| bound.is_none());
        let terms = bound.into_iter().chain(term_of_predecessor(cache, claim, policy.max_keep_deleted_for));
        if let Some(term) = terms.max().filter(|term| *term > policy.keep_deleted_for) {
            policy.keep_deleted_for = term;
            plan.annotations.insert(KEEP_DELETED_FOR, Some(duration_text(term)));
        }
    }
    // Only a claim that stands can take the doubt back.
    let is_noted = attrs.policy.claim_is_in_doubt;
    if doubt.is_some() != is_noted && (!is_noted || standing.is_some_and(|claim| !claim.terminating)) {
        plan.annotations.insert(KEEP_IN_DOUBT, doubt.map(str::to_owned));
        plan.news.extend(doubt.zip(volume.claim.as_ref()).map(|(key, claim)| {
            let message = format!(
                "Claim {claim} has the key {}, which seems to ask for the data to be kept. So a deleted volume is not \
                 erased, and stays in the trash until it is purged. To end that, remove the key from the claim",
                quoted(key)
            );
            Event::warning(volume, Reason::KeptInDoubt, message)
        }));
    }
    let is_kept = doubt.is_some() || !policy.keep_deleted_for.is_zero();
    let note = wish.map(|it| &it.claim).or(standing).filter(|_| is_kept).map(|claim| ClaimNote::of(claim).text());
    // A replacement writes the PV from its journal.
    if note.is_some() && note.as_deref() != attrs.claim_note.as_deref() && cache.move_holding(&volume.name).is_none() {
        plan.annotations.insert(CLAIM_NOTE, note);
    }
    Some(plan)
}

fn term_of_predecessor(cache: &Cache, claim: &Claim, bound: Option<Duration>) -> Option<Duration> {
    let entry = cache.entry_named(&ClaimNote::of(claim).replaced_by()?).filter(|it| it.record.claim() == claim.key)?;
    Some(term_when_replaced(entry.term(), bound))
}

/// The key on a claim by which one of these policies would be raised again, if its volume had them.
pub fn overruling(claim: &Claim, mut policy: Policy, key: PolicyKey) -> Option<String> {
    let ClaimMetadata { labels, annotations } = ClaimMetadata::of(claim);
    // The doubt is judged anew.
    policy.claim_is_in_doubt = false;
    let ruling = annotations.get(key.annotation()).map(|text| policy.rule_on(key, text)).unwrap_or_default();
    let has_room_for_doubt = key == PolicyKey::KeepDeletedFor
        && policy.max_keep_deleted_for.is_none_or(|bound| bound > policy.keep_deleted_for);
    if ruling.granted.is_some() || (ruling.is_in_doubt && has_room_for_doubt) {
        return Some(key.annotation().to_owned());
    }
    let meta = ObjectMeta { labels: Some(labels), annotations: Some(annotations), ..ObjectMeta::default() };
    known_keys::wish_to_keep(known_keys::CLAIM, &meta).filter(|_| has_room_for_doubt).map(str::to_owned)
}

/// A claim that makes way for a restore is kept for as long as the one that comes back was to be. A tenant writes that
/// mark, so past its volume's bound it gets no more than a rollback would give.
pub fn term_when_replaced(of_entry: Duration, bound: Option<Duration>) -> Duration {
    bound.map_or(of_entry, |bound| of_entry.min(bound.max(KEPT_AFTER_ROLLBACK)))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{keys, model::Change, testing::cluster::*};

    /// What is written to a PV with these annotations, whose claim has those and is gone by now.
    fn written(of_volume: Value, of_claim: Value) -> Value {
        let state = State::default();
        let claim = json!({"metadata": {"namespace": "shop", "name": "db", "uid": "db", "annotations": of_claim}});
        state.heed(merged(claim, json!({})));
        let mut cache = cache();
        volume(&mut cache, "db", json!({"metadata": {"annotations": of_volume}, "status": {"phase": "Released"}}));
        let volume = cache.volumes.into_values().next().unwrap();
        state.observe(Change::Volume(volume.name.clone(), Some(volume.clone())));
        let mut annotations = planned(&state, &volume.name).unwrap().1.annotations;
        assert_eq!(are_pending(&state, &volume.name), !annotations.is_empty());
        annotations.remove(CLAIM_NOTE);
        json!(annotations)
    }

    #[test]
    fn a_doubt_keeps_the_data_for_as_long_as_the_bound_allows() {
        for wish in [json!({KEEP_DELETED_FOR: "for ever"}), json!({"holdfast.storage/keep": "1h"})] {
            assert!(written(json!({}), wish.clone())[KEEP_IN_DOUBT].is_string());
            assert_eq!(
                written(json!({keys::MAX_KEEP_DELETED_FOR: "9h"}), wish.clone()),
                json!({KEEP_DELETED_FOR: "9h"})
            );
            assert_eq!(written(json!({keys::MAX_KEEP_DELETED_FOR: "0s"}), wish), json!({}));
        }
    }

    #[test]
    fn a_mark_gets_its_entrys_time_but_no_way_round_the_bound() {
        let term = |entry, bound: Option<u64>| {
            term_when_replaced(Duration::from_hours(entry), bound.map(Duration::from_hours)).as_secs() / 3600
        };
        assert_eq!([term(900, None), term(1, Some(0)), term(900, Some(0)), term(900, Some(200))], [900, 1, 168, 200]);
    }

    #[test]
    fn a_mark_that_names_no_entry_gets_nothing() {
        assert_eq!(written(json!({}), json!({REPLACED: "true"})), json!({}));
    }
}
