//! Which nodes are to be removed, and which volumes leave them by themselves.

use std::collections::BTreeSet;

use holdfast_types::{NodeName, ObjectName};

use super::{Cache, replace, set, wake};
use crate::{
    keys,
    model::{Node, Retirement, Task},
};

impl Cache {
    pub(super) fn apply_drift(&mut self, claim: &ObjectName, new: Option<NodeName>, tasks: &mut BTreeSet<Task>) {
        let Some(old) = replace(&mut self.drifts, claim, new.clone()) else { return };
        self.drifts_by_node.update(claim, old.clone(), new.clone());
        for node in old.iter().chain(&new) {
            self.note_retirement(node);
            wake::node(self, node, tasks);
        }
    }

    pub(super) fn note_retirement(&mut self, name: &NodeName) {
        let is_meant_to = |node: &Node| node.labels.get(keys::RETIRE).is_some_and(|value| value != "false");
        let is_listed = self.nodes.get(name).is_some_and(|node| self.retirement(node).is_some() || is_meant_to(node));
        set(&mut self.retiring, name, is_listed);
    }

    /// The most pressing sign that the node is to be removed.
    pub fn retirement(&self, node: &Node) -> Option<Retirement> {
        let signs = [
            (Retirement::Deleted, node.terminating),
            (Retirement::Tainted, node.has_taint(keys::KARPENTER_TAINT) || node.has_taint(keys::AUTOSCALER_TAINT)),
            (Retirement::Labelled, node.is_labelled_to_retire()),
            (Retirement::Drifted, self.drifts_by_node.get(&node.name).next().is_some()),
        ];
        signs.into_iter().find_map(|(sign, is_there)| is_there.then_some(sign))
    }

    /// Whether it is known not to retire. A new leader learns of drift a moment after all else.
    pub fn stays(&self, node: &Node) -> bool {
        self.retirement(node).is_none() && (self.are_drifts_known || !node.is_karpenters())
    }

    /// Also those whose label for that has no known value.
    pub fn retiring_nodes(&self) -> impl Iterator<Item = &Node> {
        self.retiring.iter().filter_map(|name| self.nodes.get(name))
    }
}
