//! What a node must be like for a pod and its volumes, in terms that an autoscaler can meet.
//!
//! Karpenter ignores a pod that requires anything of host names or fields, so no term here does. It also takes a term
//! whose values exclude each other for one that asks for no label, and adds a node for it, so those are left out.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm};

use super::request::{PlacementRequest, ties};
use crate::{
    keys::HOSTNAME,
    model::{Cache, Class, Node, holds},
    reconcile::new_node_room,
    settings::{Nodes, Pool, quantity},
};

/// Of terms, of requirements in one, and of values in one of those. Nodes that exist are judged one by one, so what is
/// cut off matters only to an autoscaler.
const MOST: usize = 64;

/// Requirements that must all hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Term {
    pub requirements: Vec<NodeSelectorRequirement>,
    /// No new node can meet it, as when it has listed nodes by name.
    pub is_closed: bool,
}

pub fn requirement(key: &str, operator: &str, values: Vec<String>) -> NodeSelectorRequirement {
    NodeSelectorRequirement { key: key.to_owned(), operator: operator.to_owned(), values: Some(values) }
}

/// A node must meet one of these.
pub fn of(cache: &Cache, wanted: &PlacementRequest<'_>) -> Vec<Term> {
    // The image runs on nothing else.
    let linux = Term::new([requirement("kubernetes.io/os", "NotIn", vec!["windows".to_owned()])]);
    let mut factors = vec![vec![Term { is_closed: wanted.only.is_some(), ..linux }]];
    for (_, needs) in wanted.pods() {
        factors.push(vec![Term::labelled(&needs.node_selector)]);
        factors.extend(needs.required_terms().map(|terms| terms.iter().filter_map(Term::written).collect()));
    }
    let pins = ties(cache, wanted).into_iter().map(|pin| requirement(&pin.key, "In", vec![pin.value.clone()]));
    factors.push(vec![Term::new(pins)]);
    for (volume, attrs) in &wanted.volumes {
        let names = match super::request::pool_of_local_path_volume(cache, volume, attrs) {
            Some(name) => [Some(name), None],
            None => [attrs.pool.as_ref(), cache.pool_at(&attrs.place).map(|pool| &pool.name)],
        };
        factors.push(of_pool(cache, &names, attrs.local_path.is_some(), volume.bytes));
        factors.extend(cache.classes.get(&volume.class).and_then(of_class));
    }
    for (request, class, parameters) in super::request::unbound(cache, wanted) {
        factors.push(of_pool(
            cache,
            &[Some(&parameters.pool)],
            !class.is_own(),
            quantity::bytes(&request.size).unwrap_or_default(),
        ));
        factors.extend(of_class(class));
    }
    factors.into_iter().fold(vec![Term::default()], |terms, factor| {
        let factor = distinct(factor.into_iter());
        distinct(terms.iter().flat_map(|term| factor.iter().filter_map(|other| term.and(other))))
    })
}

fn of_class(class: &Class) -> Option<Vec<Term>> {
    Some(class.topologies()?.iter().filter_map(Term::written).collect())
}

/// One for each entry of a volume's pool that has paths.
fn of_pool(cache: &Cache, names: &[Option<&String>], is_local_path: bool, bytes: u64) -> Vec<Term> {
    let is_meant = |pool: &&Pool| names.contains(&Some(&pool.name)) && pool.rules.guest == is_local_path;
    let (mut terms, mut left_out) = (Vec::new(), Vec::new());
    for pool in cache.pools().filter(is_meant) {
        match &pool.nodes {
            // The first entry that matches counts, so one with no paths keeps its nodes from those after it.
            Nodes::Labelled(labels) if pool.paths.is_empty() => {
                let only = labels.iter().filter(|_| labels.len() == 1);
                left_out.extend(only.map(|(key, value)| requirement(key, "NotIn", vec![value.clone()])));
            }
            Nodes::Labelled(labels) => {
                let is_closed = !pool.rules.guest && new_node_room::of_entry(cache, pool) < bytes;
                let rest = Term { is_closed, ..Term::new(left_out.iter().cloned()) };
                terms.extend(Term::labelled(labels).and(&rest));
            }
            Nodes::Named(_) | Nodes::Sharing => terms.push(Term { is_closed: true, ..Term::default() }),
        }
    }
    terms
}

fn distinct(terms: impl Iterator<Item = Term>) -> Vec<Term> {
    let mut kept = Vec::new();
    for term in terms {
        if kept.len() == MOST {
            break;
        } else if !kept.contains(&term) {
            kept.push(term);
        }
    }
    kept
}

impl Term {
    fn new(requirements: impl IntoIterator<Item = NodeSelectorRequirement>) -> Self {
        let (of_hosts, mut requirements): (Vec<_>, Vec<_>) =
            requirements.into_iter().partition(|it| it.key == HOSTNAME);
        requirements.truncate(MOST);
        requirements.iter_mut().flat_map(|it| &mut it.values).for_each(|values| values.truncate(MOST));
        Self { requirements, is_closed: !of_hosts.iter().all(admits_strangers) }
    }

    fn labelled(labels: &BTreeMap<String, String>) -> Self {
        Self::new(labels.iter().map(|(key, value)| requirement(key, "In", vec![value.clone()])))
    }

    /// Gives nothing for an empty term, which admits no node.
    fn written(term: &NodeSelectorTerm) -> Option<Self> {
        let (labels, fields) = (term.match_expressions.iter().flatten(), term.match_fields.iter().flatten());
        labels.clone().chain(fields.clone()).next()?;
        let own = Self::new(labels.cloned());
        Some(Self { is_closed: own.is_closed || !fields.into_iter().all(admits_strangers), ..own })
    }

    /// Gives nothing if no value is left for a label.
    fn and(&self, other: &Self) -> Option<Self> {
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        for it in self.requirements.iter().chain(&other.requirements) {
            by_key.entry(&it.key).or_default().push(it);
        }
        let mut requirements = Vec::new();
        for (key, mut all) in by_key {
            all.dedup();
            let Some(list) = all.iter().find(|it| it.operator == "In") else {
                requirements.extend(all.into_iter().cloned());
                continue;
            };
            let values = list.values.iter().flatten().filter(|value| all.iter().all(|it| holds(it, Some(value))));
            let values = Some(values.cloned().collect::<Vec<_>>()).filter(|it| !it.is_empty())?;
            requirements.push(requirement(key, "In", values));
        }
        Some(Self { requirements, is_closed: self.is_closed || other.is_closed })
    }

    pub fn admits(&self, node: &Node) -> bool {
        self.requirements.iter().all(|it| holds(it, node.labels.get(&it.key).map(String::as_str)))
    }

    pub fn with(&self, more: Option<NodeSelectorRequirement>) -> NodeSelectorTerm {
        let match_expressions = Some(self.requirements.iter().cloned().chain(more).collect());
        NodeSelectorTerm { match_expressions, match_fields: None }
    }
}

/// Whether a node whose name nobody knows yet meets a requirement on names.
fn admits_strangers(requirement: &NodeSelectorRequirement) -> bool {
    matches!(requirement.operator.as_str(), "NotIn" | "Exists")
}
