//! The chart, and the manifest that is rendered from it. These tests need `helm` and no cluster.

use anyhow::Result;
use holdfast_integration::chart::{Rendered, items, template};
use holdfast_integration::product::deploy_path;
use serde_json::{Value, json};

const DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";

#[test]
fn the_manifest_is_the_charts_default_rendering() -> Result<()> {
    let shipped = std::fs::read_to_string(deploy_path("holdfast.yaml"))?;
    let rendered = template(&json!({}))?;
    let fix = "run: helm template holdfast deploy/chart >deploy/holdfast.yaml";
    for (index, (shipped, rendered)) in shipped.lines().zip(rendered.lines()).enumerate() {
        assert_eq!(shipped, rendered, "line {} differs; {fix}", index + 1);
    }
    assert!(shipped == rendered, "the ends differ; {fix}");
    Ok(())
}

#[test]
fn the_chart_has_no_hooks_or_lookups() -> Result<()> {
    assert!(!template(&json!({}))?.contains("helm.sh/hook"));
    for file in std::fs::read_dir(deploy_path("chart/templates"))? {
        let path = file?.path();
        let text = std::fs::read_to_string(&path)?;
        assert!(!text.contains("helm.sh/hook") && !text.contains("lookup \""), "{}", path.display());
    }
    Ok(())
}

#[test]
fn both_pods_are_critical_probed_sized_and_unprivileged() -> Result<()> {
    let rendered = Rendered::with(&json!({}))?;
    let scopes =
        rendered.all("ResourceQuota").into_iter().map(|quota| &quota["spec"]["scopeSelector"]["matchExpressions"]);
    let with_quota: Vec<_> = scopes.flat_map(items).flat_map(|scope| items(&scope["values"])).collect();
    let [controller, agent] = rendered.pods()?;

    for (pod, priority) in [(controller, "system-cluster-critical"), (agent, "system-node-critical")] {
        assert_eq!(pod["priorityClassName"], priority);
        assert!(with_quota.contains(&&json!(priority)), "some clouds admit a critical pod only under a quota");
        let container = &pod["containers"][0];
        assert_eq!(container["image"], "localhost/holdfast:0.1.0");
        assert_eq!(container["imagePullPolicy"], "IfNotPresent");
        for field in ["/livenessProbe", "/readinessProbe", "/resources/requests/cpu", "/resources/requests/memory"] {
            assert!(container.pointer(field).is_some(), "{} lacks {field}", container["name"]);
        }
        assert_ne!(container["securityContext"]["privileged"], true);
        assert_eq!(container["securityContext"]["capabilities"]["drop"], json!(["ALL"]));
    }
    assert!(items(&agent["tolerations"]).contains(&json!({"operator": "Exists"})));
    let namespace = rendered.get("Namespace", "holdfast-system")?;
    assert_eq!(namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"], "privileged");
    Ok(())
}

#[test]
fn the_guard_has_the_agents_image_no_privilege_and_none_of_the_nodes_data() -> Result<()> {
    let rendered = Rendered::with(&json!({"limits": {"enabled": true}, "image": {"tag": "9.9"}}))?;
    let [_, pod] = rendered.pods()?;
    let [agent, guard] = items(&pod["containers"]) else { panic!("{}", pod["containers"]) };
    assert_eq!((&guard["name"], &guard["image"]), (&json!("guard"), &agent["image"]));
    assert_ne!(guard["securityContext"]["privileged"], true);
    assert_eq!(guard["securityContext"]["capabilities"], json!({"drop": ["ALL"]}));
    let is_mounted = |volume: &&Value| items(&guard["volumeMounts"]).iter().any(|it| it["name"] == volume["name"]);
    let paths = Vec::from_iter(items(&pod["volumes"]).iter().filter(is_mounted).map(|it| &it["hostPath"]["path"]));
    assert_eq!(paths, ["/sys/fs/cgroup", "/run/holdfast"]);
    Ok(())
}

#[test]
fn the_rights_to_snapshots_are_there_unless_snapshots_are_off() -> Result<()> {
    // A release that is upgraded with --reuse-values has no such value.
    for (snapshots, has_rights) in [(json!({}), true), (json!(null), true), (json!({"enabled": false}), false)] {
        let rendered = Rendered::with(&json!({"snapshots": snapshots}))?;
        let role = rendered.get("ClusterRole", "holdfast-controller")?.to_string();
        assert_eq!(role.contains("snapshot.storage.k8s.io"), has_rights, "{snapshots}");
    }
    Ok(())
}

#[test]
fn the_roles_of_teams_are_aggregated_unless_that_is_off() -> Result<()> {
    for (aggregate, is_aggregated) in [(json!(true), true), (json!(null), true), (json!(false), false)] {
        let rendered = Rendered::with(&json!({"rbac": {"aggregate": aggregate}}))?;
        for role in ["view", "edit"] {
            let labels = &rendered.get("ClusterRole", &format!("holdfast-{role}"))?["metadata"]["labels"];
            assert_eq!(labels[format!("rbac.authorization.k8s.io/aggregate-to-{role}")] == "true", is_aggregated);
        }
    }
    Ok(())
}

#[test]
fn routine_events_are_written_unless_they_are_off() -> Result<()> {
    for (events, is_off) in [(json!({}), false), (json!(null), false), (json!({"routine": false}), true)] {
        let rendered = Rendered::with(&json!({"events": events}))?;
        assert_eq!(rendered.pods()?[0].to_string().contains("HOLDFAST_NO_ROUTINE_EVENTS"), is_off, "{events}");
    }
    Ok(())
}

#[test]
fn no_role_has_a_wildcard_or_reads_secrets() -> Result<()> {
    let rendered = Rendered::with(&json!({}))?;
    let roles = [rendered.all("ClusterRole"), rendered.all("Role")].concat();
    assert!(!roles.is_empty());
    for rule in roles.iter().flat_map(|role| items(&role["rules"])) {
        let mut words = ["apiGroups", "resources", "verbs"].into_iter().flat_map(|field| items(&rule[field]));
        assert!(words.all(|word| word != "*" && word != "secrets"), "{rule}");
    }
    Ok(())
}

#[test]
fn the_shipped_class_waits_for_a_pod_deletes_and_is_not_the_default() -> Result<()> {
    let rendered = Rendered::with(&json!({}))?;
    let class = rendered.get("StorageClass", "holdfast")?;
    assert_eq!(class["provisioner"], "holdfast.storage");
    assert_eq!(class["volumeBindingMode"], "WaitForFirstConsumer");
    assert_eq!(class["reclaimPolicy"], "Delete");
    assert_ne!(class["metadata"]["annotations"][DEFAULT_CLASS], "true");
    Ok(())
}

#[test]
fn values_reach_the_pods() -> Result<()> {
    let secrets = json!([{"name": "registry"}]);
    let settings = |name: &str| {
        json!({
            "tolerations": [{"key": name, "operator": "Exists"}],
            "nodeSelector": {"role": name},
            "resources": {"requests": {"cpu": "123m"}},
        })
    };
    let mut values = json!({
        "image": {"repository": "registry.example/storage/holdfast", "tag": "9.9", "pullPolicy": "Always"},
        "imagePullSecrets": secrets,
        "controller": settings("controller"),
        "agent": settings("agent"),
        "seLinuxOptions": {"type": "holdfast_t"},
        "log": {"format": "json"},
    });
    values["controller"]["replicas"] = json!(1);
    let rendered = Rendered::with(&values)?;

    assert_eq!(rendered.get("Deployment", "holdfast-controller")?["spec"]["replicas"], 1);
    let [controller, agent] = rendered.pods()?;
    for (pod, name) in [(controller, "controller"), (agent, "agent")] {
        assert_eq!(pod["imagePullSecrets"], secrets);
        let own = json!({"key": "holdfast.storage/evicting", "operator": "Exists", "effect": "NoSchedule"});
        assert_eq!(pod["tolerations"], json!([own, values[name]["tolerations"][0]]));
        assert_eq!(pod["nodeSelector"]["role"], name);
        let container = &pod["containers"][0];
        assert_eq!(container["image"], "registry.example/storage/holdfast:9.9");
        assert_eq!(container["imagePullPolicy"], "Always");
        assert_eq!(container["resources"]["requests"]["cpu"], "123m");
        assert!(items(&container["env"]).contains(&json!({"name": "HOLDFAST_LOG_FORMAT", "value": "json"})));
    }
    let contexts = [&agent["securityContext"], &agent["containers"][0]["securityContext"]];
    assert!(contexts.iter().any(|context| context["seLinuxOptions"]["type"] == "holdfast_t"));
    Ok(())
}

#[test]
fn values_reach_the_pools_and_classes() -> Result<()> {
    let pools = json!([{"name": "fast", "nodeSelector": {"disk": "nvme"}, "paths": ["/mnt/nvme"], "reserve": "5%"}]);
    let class = json!({
        "name": "fast",
        "default": true,
        "reclaimPolicy": "Retain",
        "parameters": {"pool": "fast", "mode": "0770"},
        "mountOptions": ["noatime"],
        "allowedTopologies": [{"matchLabelExpressions": [{"key": "disk", "values": ["nvme"]}]}],
    });
    let rendered = Rendered::with(&json!({"pools": pools, "classes": [class]}))?;

    let config = rendered.get("ConfigMap", "holdfast-config")?["data"]["config.yaml"].as_str().unwrap();
    assert_eq!(serde_saphyr::from_str::<Value>(config)?["pools"], pools);
    let [rendered_class] = rendered.all("StorageClass")[..] else { panic!("not exactly one class") };
    assert_eq!(rendered_class["metadata"]["name"], "fast");
    assert_eq!(rendered_class["metadata"]["annotations"][DEFAULT_CLASS], "true");
    for field in ["reclaimPolicy", "parameters", "mountOptions", "allowedTopologies"] {
        assert_eq!(rendered_class[field], class[field]);
    }
    Ok(())
}

#[test]
fn the_chart_can_go_into_a_namespace_that_exists() -> Result<()> {
    let values = json!({"namespace": {"name": "storage", "create": false}});
    let rendered = Rendered::with(&values)?;
    assert!(rendered.all("Namespace").is_empty());
    assert_eq!(rendered.get("DaemonSet", "holdfast-agent")?["metadata"]["namespace"], "storage");
    assert!(!json!(rendered.0).to_string().contains("holdfast-system"));
    Ok(())
}

#[test]
fn a_class_is_kept_to_the_nodes_of_its_pool_and_can_expand() -> Result<()> {
    let pools = json!([
        {"name": "fast", "nodeSelector": {"disk": "nvme", "generation": 2}, "paths": ["/mnt/a"]},
        {"name": "fast", "nodeSelector": {"disk": "none"}, "paths": []},
        {"name": "fast", "nodeSelector": {"disk": "ssd"}, "paths": ["/mnt/b"]},
        {"name": "default", "nodeSelector": {"disk": "ssd"}, "paths": ["/mnt/c"]},
        {"name": "default", "paths": ["/mnt/d"]},
    ]);
    let classes =
        json!([{"name": "fast", "parameters": {"pool": "fast"}}, {"name": "any", "allowVolumeExpansion": false}]);
    let rendered = Rendered::with(&json!({"pools": pools, "classes": classes}))?;

    let need = |key, value| json!({"key": key, "values": [value]});
    let terms = json!([
        {"matchLabelExpressions": [need("disk", "nvme"), need("generation", "2")]},
        {"matchLabelExpressions": [need("disk", "ssd")]},
    ]);
    let (fast, any) = (rendered.get("StorageClass", "fast")?, rendered.get("StorageClass", "any")?);
    assert_eq!((&fast["allowedTopologies"], &fast["allowVolumeExpansion"]), (&terms, &json!(true)));
    assert_eq!((&any["allowedTopologies"], &any["allowVolumeExpansion"]), (&Value::Null, &json!(false)));
    Ok(())
}

#[test]
fn capacity_can_be_switched_off_and_limits_make_only_the_agent_privileged() -> Result<()> {
    assert_eq!(Rendered::with(&json!({}))?.get("CSIDriver", "holdfast.storage")?["spec"]["storageCapacity"], true);
    let rendered = Rendered::with(&json!({"capacity": {"enabled": false}, "limits": {"enabled": true}}))?;
    assert!(rendered.all("CSIDriver").is_empty());
    assert_eq!(
        rendered.pods()?.map(|pod| pod["containers"][0]["securityContext"]["privileged"] == true),
        [false, true]
    );
    Ok(())
}

#[test]
fn the_right_to_evict_is_there_unless_it_is_withdrawn() -> Result<()> {
    // A release that is upgraded with --reuse-values has no such value.
    for (rbac, may_evict) in [(json!({}), true), (json!({"evict": null}), true), (json!({"evict": false}), false)] {
        let rendered = Rendered::with(&json!({"rbac": rbac}))?;
        let role = rendered.get("ClusterRole", "holdfast-controller")?.to_string();
        assert_eq!(role.contains("pods/eviction"), may_evict, "{rbac}");
    }
    Ok(())
}

#[test]
fn every_tool_spares_the_crds_and_the_namespace_and_nothing_else() -> Result<()> {
    let spared = json!({
        "helm.sh/resource-policy": "keep",
        "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
        "kustomize.toolkit.fluxcd.io/prune": "disabled",
    });
    let rendered = Rendered::with(&json!({}))?;
    assert_eq!((rendered.all("CustomResourceDefinition").len(), rendered.all("Namespace").len()), (7, 1));
    for object in &rendered.0 {
        let (kind, metadata) = (&object["kind"], &object["metadata"]);
        let stays = kind == "CustomResourceDefinition" || kind == "Namespace";
        assert_eq!(metadata["annotations"] == spared, stays, "{kind} {metadata}");
        // The manual's `kubectl delete` selects by this label.
        let component = metadata["labels"]["app.kubernetes.io/component"].as_str();
        assert_eq!(component.is_none_or(|it| it == "api"), stays, "{kind} {metadata}");
    }
    Ok(())
}

#[test]
fn entries_of_a_pool_that_select_by_the_same_label_share_a_term() -> Result<()> {
    let entry = |selector| json!({"name": "default", "nodeSelector": selector, "paths": ["/mnt/a"]});
    let selectors = [json!({"disk": "nvme"}), json!({"rack": 7}), json!({"disk": "ssd"}), json!({"disk": "nvme"})];
    let rendered = Rendered::with(&json!({"pools": selectors.map(entry)}))?;

    let terms = json!([
        {"matchLabelExpressions": [{"key": "disk", "values": ["nvme", "ssd"]}]},
        {"matchLabelExpressions": [{"key": "rack", "values": ["7"]}]},
    ]);
    assert_eq!(rendered.get("StorageClass", "holdfast")?["allowedTopologies"], terms);
    Ok(())
}

#[test]
fn classes_carry_labels_and_annotations_as_they_are_written() -> Result<()> {
    let annotations = json!({"example.com/note": "two\nlines: {{ x }}", "example.com/empty": ""});
    let labels = json!({"tier": "true", "app.kubernetes.io/name": "local-path-provisioner"});
    let class = |name| json!([{"name": name, "labels": labels, "annotations": annotations}]);
    let values = json!({"classes": class("own"), "localPath": {"enabled": true, "classes": class("old")}});
    let rendered = Rendered::with(&values)?;

    for name in ["own", "old"] {
        let metadata = &rendered.get("StorageClass", name)?["metadata"];
        assert_eq!(metadata["annotations"], annotations);
        assert_eq!(metadata["labels"]["tier"], "true");
        assert_eq!(metadata["labels"]["app.kubernetes.io/name"], "holdfast");
    }
    Ok(())
}

#[test]
fn both_pods_stay_out_of_service_meshes() -> Result<()> {
    let rendered = Rendered::with(&json!({}))?;
    for workload in [rendered.get("Deployment", "holdfast-controller")?, rendered.get("DaemonSet", "holdfast-agent")?] {
        let pod = &workload["spec"]["template"]["metadata"];
        assert_eq!(pod["labels"]["sidecar.istio.io/inject"], "false");
        assert_eq!(pod["annotations"]["linkerd.io/inject"], "disabled");
        assert_eq!(workload["spec"]["selector"]["matchLabels"].as_object().unwrap().len(), 2, "it cannot change");
    }
    Ok(())
}
