//! The scheduling fields of a placeholder. Nothing else of a tenant's pod gets into it, and no label.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Affinity, Container, NodeAffinity, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, PodAffinityTerm,
    PodSpec, PreferredSchedulingTerm, ResourceRequirements, WeightedPodAffinityTerm,
};

use crate::{
    keys::HOSTNAME,
    model::{Needs, Node, Pin, Pod},
};

const STRONGEST: i32 = 100;
const MAX_CONTAINERS: usize = 32;

/// `ties` are the pins of the pod's other volumes.
pub fn render<'a>(
    pod: Option<(&Pod, &Needs)>,
    ties: &[&Pin],
    unfit: impl Iterator<Item = &'a Node>,
    is_strict: bool,
) -> PodSpec {
    let needs = pod.map(|(_, needs)| needs.clone()).unwrap_or_default();
    let need = |key: &str, operator: &str, values| NodeSelectorRequirement {
        key: key.into(),
        operator: operator.into(),
        values: Some(values),
    };
    let selector = needs.node_selector.iter().chain(ties.iter().map(|pin| (&pin.key, &pin.value)));
    let mut always: Vec<_> = selector.map(|(key, value)| need(key, "In", vec![value.clone()])).collect();
    let unfit: Vec<_> = unfit.filter_map(|node| node.labels.get(HOSTNAME).cloned()).collect();
    always.extend((!unfit.is_empty()).then(|| need(HOSTNAME, "NotIn", unfit)));
    // No term is left empty by this, and the image runs on nothing else.
    always.push(need("kubernetes.io/os", "NotIn", vec!["windows".to_owned()]));

    let mut affinity = needs.affinity.clone();
    affinity.node_affinity = Some(node_affinity(&needs, &always, is_strict));
    pod.into_iter().for_each(|(pod, _)| relocate(&mut affinity, pod.key.namespace.as_str(), &needs.labels));

    let container = |name: String, resources: &ResourceRequirements| {
        // Kubernetes wants a limit on all but these, and one on memory could be too low for the placeholder.
        let mut limits = resources.requests.clone().unwrap_or_default();
        limits.retain(|name, _| !matches!(name.as_str(), "cpu" | "memory" | "ephemeral-storage"));
        let resources =
            ResourceRequirements { requests: resources.requests.clone(), limits: Some(limits), claims: None };
        Container { name, resources: Some(resources), ..Container::default() }
    };
    let nothing = [ResourceRequirements::default()];
    let main = if needs.containers.is_empty() { &nothing } else { &needs.containers[..] };
    let init =
        needs.init_containers.iter().take(MAX_CONTAINERS).enumerate().map(|(nth, (resources, is_sidecar))| Container {
            restart_policy: is_sidecar.then(|| "Always".to_owned()),
            ..container(format!("init-{nth}"), resources)
        });
    PodSpec {
        affinity: Some(affinity),
        tolerations: Some(needs.tolerations.clone()),
        scheduler_name: needs.scheduler.clone(),
        containers: main
            .iter()
            .take(MAX_CONTAINERS)
            .enumerate()
            .map(|(nth, it)| container(format!("main-{nth}"), it))
            .collect(),
        init_containers: Some(init.collect()),
        ..PodSpec::default()
    }
}

fn node_affinity(needs: &Needs, always: &[NodeSelectorRequirement], is_strict: bool) -> NodeAffinity {
    let and_always = |own: &NodeSelectorTerm| {
        let mut term = own.clone();
        term.match_expressions.get_or_insert_default().extend_from_slice(always);
        term
    };
    // An empty term admits no node, and must go on doing so.
    let is_empty = |it: &NodeSelectorTerm| it.match_expressions.iter().chain(&it.match_fields).all(Vec::is_empty);
    let mut terms: Vec<_> = match needs.required_terms() {
        Some(own) => own.iter().map(|term| if is_empty(term) { term.clone() } else { and_always(term) }).collect(),
        None => vec![and_always(&NodeSelectorTerm::default())],
    };
    let preferred = needs
        .affinity
        .node_affinity
        .as_ref()
        .and_then(|it| it.preferred_during_scheduling_ignored_during_execution.clone());
    let mut preferred = preferred.unwrap_or_default();
    if !is_strict {
        for term in &mut terms {
            preferred.push(PreferredSchedulingTerm { weight: STRONGEST, preference: term.clone() });
            term.match_fields = None;
            term.match_expressions.iter_mut().for_each(|needs| needs.retain(|need| need.key != HOSTNAME));
        }
    }
    NodeAffinity {
        required_during_scheduling_ignored_during_execution: Some(NodeSelector { node_selector_terms: terms }),
        preferred_during_scheduling_ignored_during_execution: Some(preferred),
    }
}

/// Makes the terms about other pods mean from Holdfast's namespace what they meant from the tenant's.
fn relocate(affinity: &mut Affinity, namespace: &str, labels: &BTreeMap<String, String>) {
    let adapt = |term: &mut PodAffinityTerm| {
        if term.namespace_selector.is_none() && term.namespaces.as_ref().is_none_or(Vec::is_empty) {
            term.namespaces = Some(vec![namespace.to_owned()]);
        }
        // The API server has merged these into the selector.
        (term.match_label_keys, term.mismatch_label_keys) = (None, None);
    };
    if let Some(it) = &mut affinity.pod_affinity {
        let preferred = it.preferred_during_scheduling_ignored_during_execution.get_or_insert_default();
        let required = it.required_during_scheduling_ignored_during_execution.get_or_insert_default();
        // The first pod of a group satisfies such a term by its own labels, which the placeholder lacks.
        let is_own = |term: &mut PodAffinityTerm| {
            let selector = term.label_selector.clone().and_then(|it| kube::core::Selector::try_from(it).ok());
            selector.is_some_and(|selector| kube::core::SelectorExt::matches(&selector, labels))
        };
        preferred.extend(
            required
                .extract_if(.., is_own)
                .map(|term| WeightedPodAffinityTerm { weight: STRONGEST, pod_affinity_term: term }),
        );
        required.iter_mut().chain(preferred.iter_mut().map(|it| &mut it.pod_affinity_term)).for_each(adapt);
    }
    if let Some(it) = &mut affinity.pod_anti_affinity {
        let preferred = it.preferred_during_scheduling_ignored_during_execution.iter_mut().flatten();
        let required = it.required_during_scheduling_ignored_during_execution.iter_mut().flatten();
        required.chain(preferred.map(|it| &mut it.pod_affinity_term)).for_each(adapt);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn placeholder(is_strict: bool) -> Value {
        let not_a = json!({"matchExpressions": [{"key": HOSTNAME, "operator": "NotIn", "values": ["a"]}]});
        let apart = json!({"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "db"}}});
        let pod = json!({
            "metadata": {"namespace": "shop", "name": "p", "labels": {"secret": "label"}},
            "spec": {
                "hostNetwork": true, "priorityClassName": "secret", "serviceAccountName": "secret", "nodeSelector": {"disk": "ssd"},
                "volumes": [{"name": "secret", "persistentVolumeClaim": {"claimName": "secret"}}],
                "containers": [{"name": "secret", "image": "secret", "resources": {"requests": {"cpu": "2", "a.io/gpu": "1"}}}],
                "affinity": {
                    "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [not_a]}},
                    "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]},
                },
            },
            "status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]},
        });
        let pod = Pod::digest(serde_json::from_value(pod).unwrap(), "own").unwrap();
        json!(render(Some((&pod, pod.needs().unwrap())), &[], [].into_iter(), is_strict))
    }

    #[test]
    fn it_has_the_scheduling_fields_and_nothing_else() {
        let spec = placeholder(false);
        assert!(!spec.to_string().contains("secret") && spec["hostNetwork"].is_null(), "{spec}");
        assert_eq!(
            spec["containers"][0]["resources"],
            json!({"requests": {"cpu": "2", "a.io/gpu": "1"}, "limits": {"a.io/gpu": "1"}})
        );
        assert_eq!(
            spec["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][0]["namespaces"],
            json!(["shop"])
        );
    }

    #[test]
    fn a_term_that_admits_no_node_admits_none_for_the_placeholder() {
        let affinity =
            json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{}]}}});
        let needs = Needs { affinity: serde_json::from_value(affinity).unwrap(), ..Needs::default() };
        let required = node_affinity(&needs, &[NodeSelectorRequirement::default()], true)
            .required_during_scheduling_ignored_during_execution;
        assert_eq!(required.unwrap().node_selector_terms, [NodeSelectorTerm::default()]);
    }

    #[test]
    fn only_the_second_requires_anything_of_host_names() {
        for is_strict in [false, true] {
            let affinity = &placeholder(is_strict)["affinity"]["nodeAffinity"];
            let required = affinity["requiredDuringSchedulingIgnoredDuringExecution"].to_string();
            assert!(required.contains("ssd") && affinity.to_string().contains(HOSTNAME));
            assert_eq!(required.contains(HOSTNAME), is_strict);
        }
    }
}
