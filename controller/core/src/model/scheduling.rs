//! What a pod that waits for a node asks of one.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Affinity, Container, NodeSelectorRequirement, NodeSelectorTerm, PodAffinityTerm, PodSpec, ResourceRequirements,
    Toleration,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube_core::{Selector, SelectorExt};
use serde::{Deserialize, Serialize};

use super::{Node, Taint};
use crate::keys;

/// The only fields of a tenant's pod that a placeholder gets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SchedulingConstraints {
    pub node_selector: BTreeMap<String, String>,
    pub affinity: Affinity,
    pub tolerations: Vec<Toleration>,
    pub scheduler: Option<String>,
    pub containers: Vec<ResourceRequirements>,
    /// Each with whether it is a sidecar.
    pub init_containers: Vec<(ResourceRequirements, bool)>,
    /// Only to tell which affinity terms and selectors mean this pod.
    pub labels: BTreeMap<String, String>,
    /// A field that rules nodes out, and would mean something else in another namespace or for another pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub untestable: Option<String>,
}

impl SchedulingConstraints {
    pub fn of(spec: &PodSpec, labels: Option<&BTreeMap<String, String>>) -> Self {
        let resources = |container: &Container| container.resources.clone().unwrap_or_default();
        let init = |container: &Container| (resources(container), container.restart_policy.is_some());
        let of_containers = Self {
            node_selector: spec.node_selector.clone().unwrap_or_default(),
            affinity: spec.affinity.clone().unwrap_or_default(),
            tolerations: spec.tolerations.clone().unwrap_or_default(),
            scheduler: spec.scheduler_name.clone(),
            containers: spec.containers.iter().map(resources).collect(),
            init_containers: spec.init_containers.iter().flatten().map(init).collect(),
            labels: labels.cloned().unwrap_or_default(),
            untestable: untestable(spec).map(str::to_owned),
        };
        of_containers.with_needs_of_pod(spec)
    }

    /// Restates the pod's own requests and its overhead as containers, which the scheduler adds up to the same. A
    /// placeholder may have no overhead of its own, and its requests must add to those of other pods.
    fn with_needs_of_pod(mut self, spec: &PodSpec) -> Self {
        let asking = |requests: Option<&BTreeMap<String, Quantity>>| {
            let requests = requests.filter(|it| !it.is_empty()).cloned();
            requests.is_some().then(|| ResourceRequirements { requests, ..Default::default() })
        };
        if let Some(whole) = asking(spec.resources.as_ref().and_then(|it| it.requests.as_ref())) {
            let all = self.containers.iter_mut().chain(self.init_containers.iter_mut().map(|(it, _)| it));
            for (name, request) in all.flat_map(|it| it.requests.iter_mut().flatten()) {
                // Not removed, since a container with huge pages must name CPU or memory.
                if whole.requests.as_ref().is_some_and(|it| it.contains_key(name)) {
                    *request = Quantity("0".to_owned());
                }
            }
            self.containers.insert(0, whole);
        }
        // The first sidecar counts beside every other container.
        self.init_containers.splice(..0, asking(spec.overhead.as_ref()).map(|it| (it, true)));
        self
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        let is = |field: &Option<String>, text: &str| field.as_deref().is_none_or(|it| it.is_empty() || it == text);
        let has_value = |it: &Toleration| {
            it.operator.as_deref() == Some("Exists") || it.value.as_deref().unwrap_or_default() == taint.value
        };
        self.tolerations.iter().any(|it| is(&it.key, &taint.key) && is(&it.effect, &taint.effect) && has_value(it))
    }

    /// A taint of the node that the pod does not tolerate. Holdfast's own is gone in a moment, and does not count.
    pub fn repelled_by<'a>(&self, node: &'a Node) -> Option<&'a Taint> {
        node.taints.iter().find(|taint| taint.key != keys::EVICTING && !self.tolerates(taint))
    }

    /// Why the pod can never be scheduled onto the node as that is now, in words that follow the node's name.
    pub fn obstacle(&self, node: &Node) -> Option<String> {
        if let Some(taint) = self.repelled_by(node) {
            return Some(if taint.key == Taint::CORDON {
                "is cordoned".to_owned()
            } else {
                format!("has the taint {}", taint.key)
            });
        }
        let is_selected = self.node_selector.iter().all(|(key, value)| node.labels.get(key) == Some(value));
        let has_affinity = self.required_terms().is_none_or(|terms| terms.iter().any(|term| admits(term, node)));
        (!is_selected || !has_affinity).then(|| "is excluded by the pod's node affinity".to_owned())
    }

    pub fn required_terms(&self) -> Option<&[NodeSelectorTerm]> {
        let required =
            self.affinity.node_affinity.as_ref()?.required_during_scheduling_ignored_during_execution.as_ref();
        Some(&required?.node_selector_terms)
    }

    /// Whether it can go only where some other pod is.
    pub fn leans_on_another(&self) -> bool {
        self.supports().next().is_some()
    }

    /// Whether it can go only where this pod of its namespace is.
    pub fn leans_on(&self, other: &Self) -> bool {
        self.supports().any(|term| other.is_meant_by(term))
    }

    pub fn is_meant_by(&self, term: &PodAffinityTerm) -> bool {
        let selector = term.label_selector.clone().and_then(|it| Selector::try_from(it).ok());
        selector.is_some_and(|selector| selector.matches(&self.labels))
    }

    fn supports(&self) -> impl Iterator<Item = &PodAffinityTerm> {
        let affinity = self.affinity.pod_affinity.iter();
        affinity.flat_map(|it| it.required_during_scheduling_ignored_during_execution.iter().flatten())
    }
}

fn untestable(spec: &PodSpec) -> Option<&'static str> {
    let spreads = spec.topology_spread_constraints.iter().flatten().any(|it| it.when_unsatisfiable == "DoNotSchedule");
    let mut ports = spec.containers.iter().flat_map(|it| it.ports.iter().flatten());
    let fields = [
        ("topologySpreadConstraints", spreads),
        ("hostPort", ports.any(|it| it.host_port.is_some_and(|port| port != 0))),
        ("resourceClaims", spec.resource_claims.iter().flatten().next().is_some()),
    ];
    fields.into_iter().find_map(|(name, is_set)| is_set.then_some(name))
}

/// An empty term admits no node.
fn admits(term: &NodeSelectorTerm, node: &Node) -> bool {
    let by_label =
        term.match_expressions.iter().flatten().map(|need| holds(need, node.labels.get(&need.key).map(String::as_str)));
    let by_name = term.match_fields.iter().flatten().map(|need| holds(need, Some(node.name.as_str())));
    by_label.chain(by_name).reduce(|all, next| all && next).unwrap_or(false)
}

/// Whether a node meets a requirement, given its value of that key.
pub fn holds(need: &NodeSelectorRequirement, value: Option<&str>) -> bool {
    let values = need.values.as_deref().unwrap_or_default();
    let numbers = || Some((value?.parse::<i64>().ok()?, values.first()?.parse::<i64>().ok()?));
    match need.operator.as_str() {
        "In" => values.iter().any(|it| Some(it.as_str()) == value),
        "NotIn" => values.iter().all(|it| Some(it.as_str()) != value),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers().is_some_and(|(own, bound)| own > bound),
        "Lt" => numbers().is_some_and(|(own, bound)| own < bound),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn obstacle(node_spec: Value, mut pod_spec: Value) -> Option<String> {
        let node = json!({"metadata": {"name": "a", "labels": {"host": "a", "cores": "8"}}, "spec": node_spec});
        pod_spec["containers"] = json!([]);
        let needs = SchedulingConstraints::of(&serde_json::from_value(pod_spec).unwrap(), None);
        needs.obstacle(&Node::digest(serde_json::from_value(node).unwrap()).unwrap())
    }

    #[test]
    fn only_a_taint_that_is_not_tolerated_is_an_obstacle() {
        let tainted = |effect| json!({"taints": [{"key": "k", "value": "v", "effect": effect}]});
        assert_eq!(obstacle(json!({"unschedulable": true}), json!({})).as_deref(), Some("is cordoned"));
        assert_eq!(obstacle(tainted("PreferNoSchedule"), json!({})), None);
        for (toleration, is_enough) in [
            (json!({"operator": "Exists"}), true),
            (json!({"key": "k", "value": "v"}), true),
            (json!({"key": "k", "value": "w"}), false),
            (json!({"key": "k", "operator": "Exists", "effect": "NoExecute"}), false),
        ] {
            assert_eq!(obstacle(tainted("NoSchedule"), json!({"tolerations": [toleration]})).is_none(), is_enough);
        }
    }

    #[test]
    fn one_term_whose_requirements_all_hold_admits_a_node() {
        let need = |key, operator, value| json!({"key": key, "operator": operator, "values": [value]});
        for (terms, is_admitted) in [
            (json!([{"matchExpressions": [need("host", "NotIn", "a")]}]), false),
            (json!([{"matchExpressions": [need("absent", "NotIn", "a"), need("cores", "Gt", "4")]}]), true),
            (json!([{}, {"matchFields": [need("metadata.name", "In", "a")]}]), true),
            (json!([{}]), false),
        ] {
            let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}});
            assert_eq!(obstacle(json!({}), json!({"affinity": affinity})).is_none(), is_admitted);
        }
    }
}
