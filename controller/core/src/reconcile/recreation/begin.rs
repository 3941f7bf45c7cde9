//! Which lost replicas may be recreated now.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use holdfast_types::{ObjectName, text::quoted};
use tokio::time::Instant;

use super::{
    plan::{Check, Plan},
    replica::{Maker, Replica, owned_by},
    resume::UnderWay,
};
use crate::{
    keys::CONFIG_MAP,
    model::{Cache, Claim, Member, ObjectKey, Recreation, Volume, VolumeAttributes},
    reconcile::node_loss,
    runtime::{Event, Reason},
    settings::OnNodeLoss,
};

/// One volume that is gone, and how long until it counts as lost.
struct Gone<'a> {
    claim: &'a Claim,
    volume: &'a Volume,
    attrs: &'a VolumeAttributes,
    time_left: Duration,
}

impl<'a> Gone<'a> {
    fn of(cache: &'a Cache, claim: &'a Claim, now: Instant) -> Option<Self> {
        let (volume, attrs) = cache.bound_volume(claim).filter(|_| !claim.terminating)?;
        Some(Self { claim, volume, attrs, time_left: node_loss::time_left(cache, volume, attrs, now)? })
    }
}

pub fn all(cache: &Cache, namespace: &ObjectName, under_way: &[UnderWay<'_>], now: Instant, plan: &mut Plan) {
    // For each workload, its replicas that could be recreated, lowest first.
    let mut queues: BTreeMap<&str, BTreeMap<_, (Replica<'_>, Vec<Gone<'_>>)>> = BTreeMap::new();
    let enrolled: BTreeSet<_> =
        under_way.iter().flat_map(|it| &it.journal.members).map(|member| &member.volume).collect();
    for (volume, attrs) in cache.troubled(namespace) {
        let wanted = attrs.policy.on_node_loss == OnNodeLoss::Recreate
            && attrs.replacement.is_none()
            && cache.move_under_way(&volume.name).is_none()
            && !enrolled.contains(&volume.name);
        let Some(first) = cache.claim_of(volume).and_then(|claim| Gone::of(cache, claim, now)).filter(|_| wanted)
        else {
            continue;
        };
        match assess(cache, &first, now) {
            Ok((replica, gone)) => {
                let rank = (replica.maker.ordinal, gone.first().map(|it| &it.claim.key));
                queues.entry(replica.maker.uid).or_default().insert(rank, (replica, gone));
            }
            Err(why) => plan.events.push(Event::warning(first.claim, Reason::RecreateWaiting, why)),
        }
    }
    for (workload, queue) in queues {
        for (position, (replica, gone)) in queue.into_values().enumerate() {
            let time_left = gone.iter().map(|it| it.time_left).max().unwrap_or_default();
            let is_held_up =
                |other: &UnderWay<'_>| other.journal.workload == workload && !other.needs(replica.maker.ordinal);
            let hold = if !time_left.is_zero() {
                plan.recheck = Some(plan.recheck.map_or(time_left, |other| other.min(time_left)));
                continue;
            } else if let Some(message) =
                node_loss::brake(cache, "is recreated").filter(|_| !gone.iter().all(|it| it.attrs.forgotten))
            {
                (Reason::RecreateHalted, message)
            } else if position > 0 || under_way.iter().any(is_held_up) {
                let name = quoted(replica.maker.name);
                (
                    Reason::RecreateWaiting,
                    format!("Another replica of {name} is recreated first; this one follows when that is Ready"),
                )
            } else {
                start(cache, namespace, &replica, &gone, plan);
                continue;
            };
            plan.events.extend(gone.iter().map(|it| Event::warning(it.claim, hold.0, hold.1.clone())));
        }
    }
}

/// The claim's replica and all that is gone of it, or why deleting those would do no good.
fn assess<'a>(cache: &'a Cache, first: &Gone<'a>, now: Instant) -> Result<(Replica<'a>, Vec<Gone<'a>>), String> {
    let replica = Replica::of(cache, first.claim).ok_or_else(|| {
        format!(
            "The claim is not deleted, because nothing would make it again: it belongs neither to a current replica \
             of a StatefulSet nor to an owner listed in nodeLoss.ownerKinds of ConfigMap {CONFIG_MAP}. Delete it \
             and create it again yourself"
        )
    })?;
    let gone: Vec<_> = replica.claims.iter().filter_map(|key| Gone::of(cache, cache.claims.get(key)?, now)).collect();
    let is_kept = |it: &&Gone<'_>| {
        it.attrs.policy.on_node_loss != OnNodeLoss::Recreate
            || Maker::of(cache, it.claim).as_ref() != Some(&replica.maker)
    };
    if let Some(kept) = gone.iter().find(is_kept) {
        return Err(format!(
            "The claim is not deleted, because its pod also needs claim {}, which is lost and is not to be recreated. \
             Have that claim fail over, or delete it, to go on",
            kept.claim.key.name
        ));
    }
    if let Some(going) = gone.iter().find(|it| it.volume.terminating && !it.volume.has_finalizer) {
        return Err(format!(
            "The claim is not deleted, because someone has deleted PV {}. Delete the claim and its pod to go on",
            going.volume.name
        ));
    }
    for it in gone.iter().filter(|it| !it.attrs.forgotten) {
        if let Some((place, _)) = cache.orphan_of(&it.volume.name).filter(|(_, orphan)| !orphan.old_copy) {
            return Err(format!(
                "The claim is not deleted, because {place} has a copy of PV {0}. To go on with that, run `kubectl holdfast \
                 repair {0} --node {1}`; to start empty, delete the claim",
                it.volume.name, place.node
            ));
        }
    }
    let is_closed = |it: &&Gone<'_>| node_loss::time_until_written_off(cache, it.volume, it.attrs, now).is_none();
    let ties_to_closed_path = |key: &&ObjectKey| {
        let node = cache.claims.get(key).and_then(|claim| cache.bound_volume(claim)).map(|it| &it.1.place.node);
        gone.iter().all(|it| it.claim.key != **key)
            && gone.iter().filter(is_closed).any(|it| node == Some(&it.attrs.place.node))
    };
    if let Some(survivor) = replica.claims.iter().find(ties_to_closed_path) {
        return Err(format!(
            "The claim is not deleted, because claim {} keeps its pod on that node, where the missing disk takes no new \
             volume. Mount the disk, forget it and mount a blank one, or delete that claim too",
            survivor.name
        ));
    }
    // One that has finished holds its claims too.
    for pod in replica.pods.iter().filter(|pod| !pod.terminating) {
        let Some(node) = &pod.node else { continue };
        // A pod keeps its volume when the disk is unmounted from the node alone.
        if pod.ready && cache.nodes.get(node).is_some_and(|node| node.ready) {
            return Err(format!(
                "The claim is not deleted while pod {} is Ready with it. Delete the pod to go on",
                pod.key.name
            ));
        }
        if pod.controller.is_none() {
            return Err(format!(
                "The claim is not deleted, because nothing would make pod {} again. Delete the pod to go on",
                pod.key.name
            ));
        }
    }
    Ok((replica, gone))
}

/// One write starts it, so that two leaders cannot start it in two ways.
fn start(cache: &Cache, namespace: &ObjectName, replica: &Replica<'_>, gone: &[Gone<'_>], plan: &mut Plan) {
    let member = |it: &Gone<'_>| Member {
        volume: it.volume.name.clone(),
        claim_uid: it.claim.version.uid.clone(),
        discard: it.volume.deletes,
    };
    let journal = Recreation {
        workload: replica.maker.uid.to_owned(),
        ordinal: replica.maker.ordinal,
        newest_claim: owned_by(cache, namespace, replica.maker.uid)
            .map(|claim| claim.created)
            .max()
            .unwrap_or_default(),
        members: gone.iter().map(member).collect(),
        pods: replica.pods.iter().map(|pod| pod.uid.clone()).collect(),
    };
    if let Some(first) = gone.first() {
        plan.enrol(first.volume, gone.iter().map(|it| Check::StillLost(it.attrs.clone())).collect(), &journal);
    }
}
