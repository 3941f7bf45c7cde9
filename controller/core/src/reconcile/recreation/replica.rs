//! Finds what would make a claim again, and what else belongs to the same replica.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_types::ObjectName;

use crate::model::{Cache, Claim, ObjectKey, Pod, StatefulSet};

/// What makes a claim again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Maker<'a> {
    pub uid: &'a str,
    pub name: &'a str,
    pub ordinal: Option<i64>,
}

/// Claims that stand and fall together, and the pods that name them.
pub struct Replica<'a> {
    pub maker: Maker<'a>,
    pub claims: BTreeSet<ObjectKey>,
    pub pods: Vec<&'a Pod>,
}

impl<'a> Maker<'a> {
    pub fn of(cache: &'a Cache, claim: &'a Claim) -> Option<Self> {
        let by_template = |set: &'a StatefulSet| {
            Some(Self { uid: &set.uid, name: set.key.name.as_str(), ordinal: Some(set.ordinal_of(&claim.key)?) })
        };
        let by_owner = || {
            let owner = claim
                .owners
                .iter()
                .find(|owner| cache.config.as_ref().is_some_and(|it| it.node_loss.lists(&owner.kind)))?;
            Some(Self { uid: &owner.uid, name: &owner.name, ordinal: None })
        };
        within(&cache.stateful_sets, &claim.key.namespace).find_map(by_template).or_else(by_owner)
    }
}

impl<'a> Replica<'a> {
    pub fn of(cache: &'a Cache, claim: &'a Claim) -> Option<Self> {
        let (maker, namespace) = (Maker::of(cache, claim)?, &claim.key.namespace);
        let mut claims = BTreeSet::from([claim.key.clone()]);
        if let Some(ordinal) = maker.ordinal {
            claims.extend(stateful_set(cache, namespace, maker.uid).into_iter().flat_map(|set| set.claims(ordinal)));
        } else if cache.users(&claim.key).next().is_none() {
            // No pod says which of an operator's claims belong together, but their node does.
            let node = |claim| cache.bound_volume(claim).map(|(_, attrs)| &attrs.place.node);
            let idle = owned_by(cache, namespace, maker.uid).filter(|other| cache.users(&other.key).next().is_none());
            claims.extend(idle.filter(|other| node(other) == node(claim)).map(|other| other.key.clone()));
        }
        let pods: BTreeMap<_, _> = claims.iter().flat_map(|key| cache.users(key)).map(|pod| (&pod.key, pod)).collect();
        let pods: Vec<&Pod> = pods.into_values().collect();
        claims.extend(pods.iter().filter(|pod| !pod.finished).flat_map(|pod| pod.claims.iter().cloned()));
        Some(Self { maker, claims, pods })
    }
}

pub fn stateful_set<'a>(cache: &'a Cache, namespace: &ObjectName, uid: &str) -> Option<&'a StatefulSet> {
    within(&cache.stateful_sets, namespace).find(|set| set.uid == uid)
}

pub fn owned_by<'a>(cache: &'a Cache, namespace: &ObjectName, uid: &str) -> impl Iterator<Item = &'a Claim> {
    within(&cache.claims, namespace).filter(move |claim| claim.owners.iter().any(|owner| owner.uid == uid))
}

fn within<'a, V>(objects: &'a BTreeMap<ObjectKey, V>, namespace: &ObjectName) -> impl Iterator<Item = &'a V> {
    // No name sorts before "0".
    let from_first = ObjectKey::new(namespace.as_str(), "0").into_iter().flat_map(|first| objects.range(first..));
    from_first.take_while(move |(key, _)| key.namespace == *namespace).map(|(_, object)| object)
}
