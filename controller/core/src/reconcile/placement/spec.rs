//! The scheduling fields of a placeholder. Nothing else of a tenant's pod gets into it, and no label.

use k8s_openapi::api::core::v1::{
    Affinity, Container, NodeSelector, NodeSelectorTerm, PodAffinityTerm, PodSpec, ResourceRequirements,
    WeightedPodAffinityTerm,
};

use crate::{
    keys::HOSTNAME,
    model::{Pod, SchedulingConstraints},
};

const STRONGEST: i32 = 100;
const MAX_CONTAINERS: usize = 32;

/// `terms` stand for all that the pods require of a node's labels.
pub fn render(
    pod: Option<(&Pod, &SchedulingConstraints)>,
    company: &[(&Pod, SchedulingConstraints)],
    terms: Vec<NodeSelectorTerm>,
) -> PodSpec {
    let mut needs = pod.map(|(_, needs)| needs.clone()).unwrap_or_default();
    company.iter().for_each(|(_, theirs)| bring_along(&mut needs, theirs));
    let mut affinity = needs.affinity.clone();
    affinity.node_affinity.get_or_insert_default().required_during_scheduling_ignored_during_execution =
        Some(NodeSelector { node_selector_terms: terms });
    pod.into_iter().for_each(|(pod, _)| relocate(&mut affinity, pod.key.namespace.as_str(), &needs));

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

/// Adds the needs of a pod that will be on the same node, wherever it is now.
fn bring_along(needs: &mut SchedulingConstraints, theirs: &SchedulingConstraints) {
    let sidecars = theirs.init_containers.iter().filter(|(_, is_sidecar)| *is_sidecar).map(|(it, _)| it);
    needs.containers.extend(theirs.containers.iter().chain(sidecars).cloned());
    if let Some(it) = &mut needs.affinity.pod_affinity {
        let required = it.required_during_scheduling_ignored_during_execution.iter_mut();
        required.for_each(|terms| terms.retain(|term| !theirs.is_meant_by(term)));
    }
    let apart = theirs.affinity.pod_anti_affinity.iter();
    let apart = apart.flat_map(|it| it.required_during_scheduling_ignored_during_execution.iter().flatten());
    // It would keep the placeholder out of the whole zone that it is about to leave.
    for term in apart.filter(|term| term.topology_key == HOSTNAME || !theirs.is_meant_by(term)) {
        let own = needs.affinity.pod_anti_affinity.get_or_insert_default();
        own.required_during_scheduling_ignored_during_execution.get_or_insert_default().push(term.clone());
    }
}

/// Makes the terms about other pods mean from Holdfast's namespace what they meant from the tenant's.
fn relocate(affinity: &mut Affinity, namespace: &str, needs: &SchedulingConstraints) {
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
        let is_own = |term: &mut PodAffinityTerm| needs.is_meant_by(term);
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

    fn placeholder() -> Value {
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
        json!(render(Some((&pod, pod.needs().unwrap())), &[], Vec::new()))
    }

    #[test]
    fn it_has_the_scheduling_fields_and_nothing_else() {
        let spec = placeholder();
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
    fn it_asks_for_the_pods_own_requests_and_its_overhead() {
        let asking = |requests| json!({"name": "c", "resources": {"requests": requests}});
        let pod = json!({
            "metadata": {"namespace": "shop", "name": "p"},
            "spec": {
                "resources": {"requests": {"cpu": "8"}}, "overhead": {"memory": "120Mi"},
                "volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}],
                "initContainers": [asking(json!({"cpu": "2"}))],
                "containers": [asking(json!({"cpu": "1", "memory": "1Gi"}))],
            },
        });
        let pod = Pod::digest(serde_json::from_value(pod).unwrap(), "own").unwrap();
        let needs = pod.needs_anywhere().unwrap();
        let requests = |list: &[Container]| {
            json!(Vec::from_iter(list.iter().map(|it| (&it.resources.as_ref().unwrap().requests, &it.restart_policy))))
        };
        let spec = render(Some((&pod, &needs)), &[], Vec::new());
        assert_eq!(requests(&spec.containers), json!([[{"cpu": "8"}, null], [{"cpu": "0", "memory": "1Gi"}, null]]));
        let init = requests(&spec.init_containers.unwrap());
        assert_eq!(init, json!([[{"memory": "120Mi"}, "Always"], [{"cpu": "0"}, null]]));

        let spec = render(None, &[(&pod, needs)], Vec::new());
        assert_eq!(requests(&spec.containers)[2], json!([{"memory": "120Mi"}, null]));
    }
}
