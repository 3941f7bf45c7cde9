//! The next steps of recreations that have a journal.

use std::{collections::BTreeSet, time::Duration};

use holdfast_types::ObjectName;
use tokio::time::Instant;

use super::{
    plan::{Check, Plan},
    replica::{owned_by, stateful_set},
};
use crate::{
    keys,
    model::{Cache, Claim, Condition, Member, Phase, Pod, Recreation, Volume, VolumeAttributes},
    reconcile::node_loss,
    runtime::{Event, InvolvedObject, Reason, Write},
    settings::OnNodeLoss,
};

/// A recreation that holds up the rest of its workload.
pub struct UnderWay<'a> {
    pub journal: &'a Recreation,
    /// Its claims are gone, and its owner has made no pod.
    lacks_pod: bool,
}

impl UnderWay<'_> {
    /// Whether it cannot finish before this replica does: a StatefulSet makes its pods in order.
    pub fn needs(&self, ordinal: Option<i64>) -> bool {
        self.lacks_pod && ordinal.zip(self.journal.ordinal).is_some_and(|(other, own)| other < own)
    }
}

/// A member whose PV is still the one that the journal means.
struct Part<'a> {
    member: &'a Member,
    volume: &'a Volume,
    attrs: &'a VolumeAttributes,
    /// The lost claim, while it exists.
    claim: Option<&'a Claim>,
}

struct Job<'a> {
    cache: &'a Cache,
    namespace: &'a ObjectName,
    journal: &'a Recreation,
    parts: Vec<Part<'a>>,
    now: Instant,
}

pub fn all<'a>(cache: &'a Cache, namespace: &'a ObjectName, now: Instant, plan: &mut Plan) -> Vec<UnderWay<'a>> {
    let mut journals = BTreeSet::new();
    for (volume, attrs) in cache.troubled(namespace) {
        let Some(journal) = attrs.replacement.as_deref() else { continue };
        if journal.members.iter().any(|it| it.volume == volume.name && volume.claim_uid.as_ref() == Some(&it.claim_uid))
        {
            journals.insert(journal);
        } else {
            // An admin has given the PV to another claim.
            plan.act(Vec::new(), strike(volume), Vec::new());
        }
    }
    let resume = |journal: &'a Recreation| {
        let part = |member: &'a Member| {
            let volume =
                cache.volumes.get(&member.volume).filter(|it| it.claim_uid.as_ref() == Some(&member.claim_uid))?;
            Some(Part { member, volume, attrs: volume.attrs()?, claim: cache.claim_of(volume) })
        };
        let job = Job { cache, namespace, journal, parts: journal.members.iter().filter_map(part).collect(), now };
        let actions_before = plan.actions.len();
        job.advance(plan);
        if plan.actions.len() == actions_before {
            plan.lingering.extend(job.explain_wait());
        }
        UnderWay {
            journal,
            lacks_pod: job.parts.iter().all(|part| part.claim.is_none()) && job.pods().next().is_none(),
        }
    };
    journals.into_iter().map(resume).collect()
}

/// Takes the journal off a PV. It stays Retain: another leader may be deleting its claim this instant.
fn strike(volume: &Volume) -> Write {
    let annotations = [(keys::REPLACEMENT, None)].into();
    Write::AnnotateVolume { volume: volume.name.clone(), version: volume.version.clone(), annotations, retain: false }
}

impl<'a> Job<'a> {
    fn advance(&self, plan: &mut Plan) {
        let standing: Vec<_> =
            self.parts.iter().filter_map(|it| Some((it, it.claim.filter(|claim| !claim.terminating)?))).collect();
        // Once one claim has gone, the rest must follow, or the replica would start with half of its data.
        let can_turn_back = standing.len() == self.parts.len();
        let is_called_off = |part: &Part<'_>| {
            self.cache.shows(part.attrs)
                || matches!(Condition::of(self.cache, part.volume, part.attrs), Condition::DiskMoved(_))
                || part.attrs.policy.on_node_loss != OnNodeLoss::Recreate
        };
        if can_turn_back && self.parts.iter().any(is_called_off) {
            return self.cancel(plan);
        }
        if can_turn_back
            && self.parts.iter().any(|it| node_loss::time_left(self.cache, it.volume, it.attrs, self.now).is_none())
        {
            return;
        }
        let still_lost =
            || self.parts.iter().filter(|_| can_turn_back).map(|part| Check::StillLost(part.attrs.clone()));

        let exposed: Vec<_> =
            standing.iter().filter(|(it, _)| it.volume.deletes || it.attrs.replacement.is_none()).collect();
        for (part, _) in &exposed {
            plan.enrol(part.volume, Vec::new(), self.journal);
        }
        for (part, claim) in standing.iter().filter(|_| exposed.is_empty()) {
            let message = format!(
                "The volume at {} is lost, so claim {} is deleted and will be made again, empty. PV {} is set to Retain: if \
                 the data returns, it is kept",
                part.attrs.place, claim.key, part.volume.name
            );
            let subjects = [InvolvedObject::from(*claim), InvolvedObject::from(part.volume)];
            plan.act(
                still_lost().chain([Check::Retained(part.volume.clone())]).collect(),
                Write::RemoveClaim { claim: claim.key.clone(), uid: claim.version.uid.clone() },
                subjects.map(|subject| Event::warning(subject, Reason::Recreating, message.clone())).into(),
            );
        }
        if standing.is_empty() && !self.remove_stuck_pods(plan) {
            self.finish(plan);
        }
    }

    /// What the job waits for, when it has no step of its own to take.
    fn explain_wait(&self) -> impl Iterator<Item = Event> {
        self.parts.iter().filter_map(|part| {
            let key = part.volume.claim.as_ref()?;
            let cause = match (part.claim, self.cache.users(key).next()) {
                (Some(claim), _) if !claim.terminating => {
                    format!("a report of the disk at {}; check that node", part.attrs.place)
                }
                (Some(_), Some(pod)) => format!("pod {} to go; check its node and its finalizers", pod.key),
                (Some(_), None) => format!("claim {key} to go; check its finalizers"),
                (None, _) => {
                    format!("the new claim {key} and its pod to be Ready; check them and their owner")
                }
            };
            Some(Event::warning(part.volume, Reason::RecreateWaiting, format!("The recreation waits for {cause}")))
        })
    }

    fn cancel(&self, plan: &mut Plan) {
        for part in self.parts.iter().filter(|part| part.attrs.replacement.is_some()) {
            let message =
                format!("The claim is not recreated after all. PV {} keeps the policy Retain", part.volume.name);
            let event = part.claim.map(|claim| Event::warning(claim, Reason::RecreateCancelled, message));
            plan.act(Vec::new(), strike(part.volume), event.into_iter().collect());
        }
    }

    /// The pods that name the lost claims, or their successors of the same names.
    fn pods(&self) -> impl Iterator<Item = (&Part<'a>, &'a Pod)> {
        let users = |part: &Part<'a>| part.volume.claim.iter().flat_map(|key| self.cache.users(key));
        self.parts.iter().flat_map(move |part| users(part).map(move |pod| (part, pod)))
    }

    /// Says whether there are any.
    fn remove_stuck_pods(&self, plan: &mut Plan) -> bool {
        let claims_are_gone = self.parts.iter().all(|part| part.claim.is_none());
        let mut stuck = BTreeSet::new();
        for (part, pod) in self.pods().filter(|(_, pod)| pod.controller.is_some()) {
            let Some(key) = &part.volume.claim else { continue };
            let was_stuck = self.journal.pods.contains(&pod.uid);
            let is_replica = self.journal.ordinal.is_some() && pod.controller.as_ref() == Some(&self.journal.workload);
            let is_lacking = !self.cache.claims.contains_key(key);
            // The checks keep a stale cache from taking the new pod for the old one.
            let checks = match &pod.node {
                Some(_) if part.claim.is_some() => {
                    vec![Check::ClaimIs(key.clone(), Some(part.member.claim_uid.clone()))]
                }
                None if was_stuck && claims_are_gone => Vec::new(),
                // An operator may make the pod before the claim, and a StatefulSet never means to.
                _ if is_lacking && (was_stuck || claims_are_gone && is_replica) => {
                    vec![Check::ClaimIs(key.clone(), None)]
                }
                _ => continue,
            };
            let has_kubelet =
                pod.node.as_ref().and_then(|node| self.cache.nodes.get(node)).is_some_and(|node| node.ready);
            if stuck.insert(&pod.key) && !(pod.terminating && has_kubelet) {
                // One that looks unscheduled may be running by now.
                let at_once = pod.node.is_some() && !has_kubelet;
                let write = Write::RemovePod { pod: pod.key.clone(), uid: pod.uid.clone(), at_once };
                plan.act(checks, write, Vec::new());
            }
        }
        !stuck.is_empty()
    }

    /// The claims that take the place of the lost ones, or nothing if the workload no longer wants any.
    fn successors(&self) -> Option<Vec<&'a Claim>> {
        let Recreation { workload, ordinal, newest_claim, .. } = self.journal;
        let Some(ordinal) = ordinal else {
            let owned: Vec<_> = owned_by(self.cache, self.namespace, workload).collect();
            return (!owned.is_empty())
                .then(|| owned.into_iter().filter(|claim| claim.created > *newest_claim).collect());
        };
        stateful_set(self.cache, self.namespace, workload).filter(|set| set.ordinals.contains(ordinal))?;
        Some(self.parts.iter().filter_map(|part| self.cache.claims.get(part.volume.claim.as_ref()?)).collect())
    }

    fn finish(&self, plan: &mut Plan) {
        if self.parts.iter().any(|part| part.claim.is_some() || part.volume.phase == Phase::Bound) {
            return;
        }
        let is_ready = |claim: &&Claim| {
            self.cache.users(&claim.key).any(|pod| pod.ready && pod.is_live()) && self.cache.volume_of(claim).is_some()
        };
        let is_lost_too = |claim: &&Claim| {
            self.cache.bound_volume(claim).is_some_and(|(volume, attrs)| {
                node_loss::time_left(self.cache, volume, attrs, self.now) == Some(Duration::ZERO)
            })
        };
        let successors = self.successors();
        if successors.as_ref().is_some_and(|claims| !claims.iter().any(|claim| is_ready(claim) || is_lost_too(claim))) {
            // Nothing else tells when a successor's grace ends.
            let volumes = successors.iter().flatten().filter_map(|claim| self.cache.bound_volume(claim));
            let time_left =
                volumes.filter_map(|(volume, attrs)| node_loss::time_left(self.cache, volume, attrs, self.now));
            plan.recheck = time_left.chain(plan.recheck).min();
            return;
        }
        for part in self.parts.iter().filter(|part| part.attrs.replacement.is_some()) {
            let (volume, version) = (part.volume.name.clone(), part.volume.version.clone());
            let message = format!(
                "The replica runs again, with an empty volume in place of {volume}, which was lost at {}",
                part.attrs.place
            );
            let heirs = successors.iter().flatten().copied().filter(is_ready);
            let heirs =
                heirs.filter(|claim| self.journal.ordinal.is_none() || part.volume.claim.as_ref() == Some(&claim.key));
            let events = heirs.map(|claim| Event::normal(claim, Reason::Recreated, message.clone())).collect();
            // One that has been applied again from a backup may yet be bound.
            let discard = part.member.discard && !part.volume.deletes && part.volume.phase == Phase::Released;
            plan.act(
                Vec::new(),
                if discard { Write::RemoveVolume { volume, version } } else { strike(part.volume) },
                events,
            );
        }
    }
}
