//! Keeps a placeholder to the nodes that would do, with no word of host names: the nodes that its terms get wrong are
//! given a label with their name, and it goes by that.

use std::time::Duration;

use holdfast_types::NodeName;
use k8s_openapi::api::core::v1::NodeSelectorTerm;

use super::terms::{Term, requirement};
use crate::{
    keys::{NODE_NAME, TEMPLATE_NODE},
    model::{Cache, Node, SchedulingConstraints, short_hash},
    runtime::Write,
};

/// A label is set before its placeholder is made, and must outlast that gap.
const LINGER: Duration = Duration::from_secs(30);
const MAX_LABEL_LENGTH: usize = 63;
/// No node can have this name.
const NO_NODE: &str = "no_node";

/// A placeholder's required node affinity, and the labels that must be set for it to mean what it should.
pub struct Fence {
    pub terms: Vec<NodeSelectorTerm>,
    pub labels: Vec<Write>,
}

/// `needs` has the placeholder's tolerations.
pub fn fence(cache: &Cache, terms: &[Term], needs: &SchedulingConstraints, would_do: impl Fn(&Node) -> bool) -> Fence {
    let open = || terms.iter().filter(|term| !term.is_closed);
    let (mut shunned, mut invited) = (Vec::new(), Vec::new());
    for node in cache.nodes.values().filter(|node| needs.repelled_by(node).is_none()) {
        match (open().any(|term| term.admits(node)), would_do(node)) {
            (true, false) => shunned.push(node),
            (false, true) => invited.push(node),
            _ => {}
        }
    }
    let by_name = |operator, nodes: &[&Node]| {
        (!nodes.is_empty()).then(|| requirement(NODE_NAME, operator, nodes.iter().map(|node| value(node)).collect()))
    };
    let mut fenced: Vec<_> = open().map(|term| term.with(by_name("NotIn", &shunned))).collect();
    // Cluster Autoscaler imagines a new node with the labels of one that exists, which may be shunned.
    if cache.publishes_capacity && !shunned.is_empty() {
        fenced.extend(open().map(|term| term.with(Some(requirement(TEMPLATE_NODE, "In", vec!["true".to_owned()])))));
    }
    fenced.extend(by_name("In", &invited).map(|these| Term::default().with(Some(these))));
    if fenced.is_empty() {
        let nowhere = requirement(NODE_NAME, "In", vec![NO_NODE.to_owned()]);
        fenced.push(terms.first().unwrap_or(&Term::default()).with(Some(nowhere)));
    }
    let unnamed = shunned.into_iter().chain(invited).filter(|node| !is_named(node));
    let labels = unnamed.map(|node| Write::NameNode { node: node.name.clone(), value: Some(value(node)) }).collect();
    Fence { terms: fenced, labels }
}

pub fn is_named(node: &Node) -> bool {
    node.labels.get(NODE_NAME) == Some(&value(node))
}

fn value(node: &Node) -> String {
    let name = node.name.as_str();
    if name.len() <= MAX_LABEL_LENGTH { name.to_owned() } else { short_hash(name) }
}

/// Takes the label off a node once no placeholder is left. Until then, it says when to ask again.
pub fn unnaming(cache: &Cache, name: &NodeName, waited: Duration) -> (Option<Write>, Option<Duration>) {
    let has_label = cache.nodes.get(name).is_some_and(|node| node.labels.contains_key(NODE_NAME));
    match has_label && cache.holders().next().is_none() {
        true if waited < LINGER => (None, Some(LINGER - waited)),
        is_due => (is_due.then(|| Write::NameNode { node: name.clone(), value: None }), None),
    }
}
