//! The chart's optional parts and its values schema. These tests need `helm` and no cluster.

use anyhow::Result;
use holdfast_integration::chart::{Rendered, items, template};
use holdfast_integration::product::deploy_path;
use serde_json::{Value, json};

#[test]
fn the_optional_parts_are_off_by_default() -> Result<()> {
    let rendered = Rendered::with(&json!({}))?;
    for kind in ["PodMonitor", "PrometheusRule", "NetworkPolicy", "PodDisruptionBudget"] {
        assert!(rendered.all(kind).is_empty(), "{kind}");
    }
    assert!(rendered.get("ConfigMap", "holdfast-dashboard").is_err());
    Ok(())
}

#[test]
fn the_monitor_and_the_budget_select_the_controllers() -> Result<()> {
    let rendered = Rendered::with(&json!({
        "monitoring": {"podMonitor": {"enabled": true, "labels": {"release": "metrics"}}},
        "podDisruptionBudget": {"enabled": true},
    }))?;
    let controllers = &rendered.get("Deployment", "holdfast-controller")?["spec"]["selector"];
    assert_eq!(&rendered.get("PodDisruptionBudget", "holdfast-controller")?["spec"]["selector"], controllers);
    let monitor = rendered.get("PodMonitor", "holdfast-controller")?;
    assert_eq!(&monitor["spec"]["selector"], controllers);
    assert_eq!(monitor["metadata"]["labels"]["release"], "metrics");

    let endpoint = &monitor["spec"]["podMetricsEndpoints"][0];
    assert_eq!(endpoint["honorLabels"], true);
    let [controller, _] = rendered.pods()?;
    assert!(items(&controller["containers"][0]["ports"]).iter().any(|port| port["name"] == endpoint["port"]));
    Ok(())
}

#[test]
fn the_rules_are_those_of_the_file_less_the_disabled() -> Result<()> {
    let file: Value = serde_saphyr::from_str(&std::fs::read_to_string(deploy_path("chart/files/alerts.yaml"))?)?;
    let all = items(&file["groups"][0]["rules"]);
    let without = |names: Value| json!({"monitoring": {"rules": {"enabled": true, "disabled": names}}});

    let rendered = Rendered::with(&without(json!([])))?;
    assert_eq!(rendered.get("PrometheusRule", "holdfast")?["spec"], file);
    let rendered = Rendered::with(&without(json!([all[0]["alert"]])))?;
    assert_eq!(items(&rendered.get("PrometheusRule", "holdfast")?["spec"]["groups"][0]["rules"]), &all[1..]);
    assert!(template(&without(json!(["HoldfastMistyped"]))).unwrap_err().to_string().contains("HoldfastMistyped"));
    Ok(())
}

#[test]
fn the_dashboard_reaches_grafana_unchanged() -> Result<()> {
    let file = std::fs::read_to_string(deploy_path("chart/files/dashboard.json"))?;
    let rendered = Rendered::with(&json!({"monitoring": {"dashboard": {"enabled": true}}}))?;
    let map = rendered.get("ConfigMap", "holdfast-dashboard")?;
    assert_eq!(map["metadata"]["labels"]["grafana_dashboard"], "1");
    let shipped: Value = serde_json::from_str(map["data"]["holdfast.json"].as_str().unwrap())?;
    assert_eq!(shipped, serde_json::from_str::<Value>(&file)?);
    Ok(())
}

#[test]
fn with_no_http_peers_the_policies_admit_only_agents() -> Result<()> {
    let rendered = Rendered::with(&json!({"networkPolicy": {"enabled": true, "httpFrom": []}}))?;
    let agents = &rendered.get("DaemonSet", "holdfast-agent")?["spec"]["selector"];
    for (name, ports) in [
        ("holdfast-controller", json!({"protocol": "TCP", "port": 9443})),
        ("holdfast-agent", json!({"protocol": "TCP", "port": 9500, "endPort": 9531})),
    ] {
        let policy = &rendered.get("NetworkPolicy", name)?["spec"];
        assert_eq!(policy["policyTypes"], json!(["Ingress"]));
        assert_eq!(policy["ingress"], json!([{"from": [{"podSelector": agents}], "ports": [ports]}]));
    }
    Ok(())
}

#[test]
fn the_schema_names_a_mistaken_value() -> Result<()> {
    template(&json!({"global": {"anything": 1}}))?;
    for (values, key) in [
        (json!({"limit": {"enabled": true}}), "limit"),
        (json!({"pools": [{"name": "a", "paths": ["/mnt/a"], "requiremount": true}]}), "requiremount"),
        (json!({"pools": [{"name": "a", "paths": ["/mnt/a/b"], "mountPoint": "mnt/a"}]}), "mountPoint"),
        (json!({"classes": [{"name": "a", "reclaimPolicy": "Keep"}]}), "reclaimPolicy"),
        (json!({"moves": {"maxPerNode": 0}}), "maxPerNode"),
        (json!({"moves": {"bandwidth": "10MB/s"}}), "bandwidth"),
    ] {
        let error = template(&values).unwrap_err().to_string();
        assert!(error.contains("schema") && error.contains(key), "{error}");
    }
    Ok(())
}

#[test]
fn on_openshift_each_account_may_use_the_constraint_that_its_pods_need() -> Result<()> {
    // A release that is upgraded with --reuse-values has no such value.
    assert!(!template(&json!({"openshift": null}))?.contains("openshift"));

    let local_path = json!({"enabled": true, "namespace": "old", "data": {"config.json": "{}"}});
    let rendered = Rendered::with(&json!({"openshift": {"enabled": true}, "localPath": local_path}))?;
    let mut grants = Vec::new();
    for role in rendered.all("Role") {
        let (metadata, rule) = (&role["metadata"], &role["rules"][0]);
        if rule["resources"] == json!(["securitycontextconstraints"]) && rule["verbs"] == json!(["use"]) {
            let binding = rendered.all("RoleBinding").into_iter().find(|binding| {
                binding["roleRef"]["name"] == metadata["name"]
                    && binding["metadata"]["namespace"] == metadata["namespace"]
            });
            let account = &binding.unwrap()["subjects"][0];
            grants.push(json!([account["namespace"], account["name"], rule["resourceNames"]]));
        }
    }
    let expected = json!([
        ["holdfast-system", "holdfast-controller", ["nonroot-v2"]],
        ["holdfast-system", "holdfast-agent", ["privileged"]],
        ["holdfast-system", "holdfast-helper", ["privileged"]],
        ["old", "holdfast-helper", ["privileged"]],
    ]);
    assert_eq!(json!(grants), expected);
    Ok(())
}
