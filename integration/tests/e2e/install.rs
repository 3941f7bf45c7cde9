//! The install as it runs: its permissions, its chart and its logs.

use anyhow::{Context, Result};
use holdfast_integration::lab::{kubectl, lab};
use holdfast_integration::product::{self, Component, NAMESPACE};
use holdfast_integration::{Config, Objects, Test, wait_until};
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use crate::NONE;

/// What no part of the product may do: verb, `resource[/subresource][.group]`, and perhaps a namespace and a name.
const NEVER: &[&str] = &[
    "get secrets holdfast-system",
    "list secrets",
    "create pods default",
    "patch pods kube-system",
    "create pods/exec holdfast-system",
    "create serviceaccounts/token holdfast-system",
    "impersonate serviceaccounts holdfast-system",
    "get configmaps kube-system",
    "update leases.coordination.k8s.io kube-system",
    "patch daemonsets.apps holdfast-system",
    "create clusterrolebindings.rbac.authorization.k8s.io",
    "create storageclasses.storage.k8s.io",
    "list namespaces",
    "get nodes/proxy",
    "delete nodes",
];

/// What the controller alone may do.
const CONTROLLER_ONLY: &[&str] = &[
    "get namespaces kube-system kube-system",
    "create persistentvolumes",
    "delete persistentvolumes",
    "list persistentvolumeclaims",
    "list nodes",
    "create pods holdfast-system",
    "patch leaders.holdfast.storage holdfast-system holdfast-controller",
    "create tokenreviews.authentication.k8s.io",
];

/// Those of the requests that the API server answers with `allowed` for a component's account.
fn answered<'a>(allowed: bool, component: Component, requests: &[&'a str]) -> Result<Vec<&'a str>> {
    let mut matching = Vec::new();
    for request in requests {
        let mut words = request.split(' ');
        let (verb, resource, namespace) = (words.next(), words.next().context("no resource")?, words.next());
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let review = Objects::<SubjectAccessReview>::all().create(json!({"spec": {
            "user": format!("system:serviceaccount:{NAMESPACE}:{}", component.name()),
            "groups": ["system:authenticated", "system:serviceaccounts", format!("system:serviceaccounts:{NAMESPACE}")],
            "resourceAttributes": {
                "verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": namespace,
                "name": words.next(),
            },
        }}))?;
        if review.status.context("no verdict")?.allowed == allowed {
            matching.push(*request);
        }
    }
    Ok(matching)
}

#[test]
fn each_account_may_do_its_own_work_and_no_more() -> Result<()> {
    Test::shared(|_| {
        assert_eq!(answered(false, Component::Controller, CONTROLLER_ONLY)?, NONE);
        assert_eq!(answered(true, Component::Controller, NEVER)?, NONE);

        let own =
            ["get namespaces holdfast-system holdfast-system", "get daemonsets.apps holdfast-system holdfast-agent"];
        assert_eq!(answered(false, Component::Agent, &own)?, NONE);

        let redirect_agents = ["update leaders.holdfast.storage holdfast-system holdfast-controller"];
        for component in [Component::Agent, Component::Helper] {
            let requests = [NEVER, CONTROLLER_ONLY, &redirect_agents].concat();
            assert_eq!(answered(true, component, &requests)?, NONE, "{component:?}");
        }
        Ok(())
    })
}

#[test]
fn helm_and_the_api_server_accept_the_chart() -> Result<()> {
    Test::shared(|t| {
        let chart = product::deploy_path("chart");
        let chart = chart.to_str().unwrap();
        let release = ["holdfast", chart, "--namespace", t.namespace()];

        // The manifest's objects are there already, hence a dry run that may adopt them.
        let install = ["run", "helm", "install", "--dry-run=server", "--take-ownership"];
        assert!(lab(&[&install[..], &release].concat())?.contains("kind: DaemonSet"));

        let rendered = tempfile::NamedTempFile::new()?;
        let values = "--set=log.format=json,imagePullSecrets[0].name=registry,seLinuxOptions.type=spc_t";
        std::fs::write(&rendered, lab(&[&["run", "helm", "template", values][..], &release].concat())?)?;
        let verdicts =
            kubectl(&["apply", "--dry-run=server", "--validate=strict", "-f", rendered.path().to_str().unwrap()])?;
        assert!(verdicts.contains("daemonset.apps/holdfast-agent configured"), "{verdicts}");
        Ok(())
    })
}

#[test]
fn a_pool_that_matches_no_node_is_reported() -> Result<()> {
    Test::shared(|t| {
        let pool = t.pool().with(json!({"nodeSelector": {"disk": "mistyped"}})).create()?;
        Config::events()?.warning("PoolMatchesNoNode", &[&pool.name]).map(drop)
    })
}

/// Runs a copy of one of the product's pods with JSON logs, up to its first line, and returns its log.
fn json_log(t: &Test, component: Component, original: &Pod) -> Result<String> {
    let mut spec = json!(original.spec);
    let variables = spec["containers"][0]["env"].as_array_mut().context("no environment")?;
    let format = variables.iter_mut().find(|variable| variable["name"] == "HOLDFAST_LOG_FORMAT");
    format.context("the manifest does not set HOLDFAST_LOG_FORMAT")?["value"] = json!("json");

    let name = t.unique_name();
    let copy = name.clone();
    t.restore_later(move || product::pods().delete(&copy).and_then(|()| product::pods().wait_gone(&copy)));
    product::pods().create(json!({"metadata": {"name": name}, "spec": spec}))?;
    product::pods().wait(&name, "Running", |pod| json!(pod.status)["phase"] == "Running")?;
    let log = || kubectl(&["logs", "-n", NAMESPACE, &name, "-c", component.container()]);
    wait_until(&format!("{name} has logged"), || Ok(!log()?.is_empty()))?;
    log()
}

#[test]
fn both_binaries_can_log_json() -> Result<()> {
    // The copy of the agent displaces the real one. That of the controller is one more standby.
    Test::with_own_node(|t, node| {
        let controller = Component::Controller.ready_pods()?.remove(0);
        for (component, pod) in
            [(Component::Controller, controller), (Component::Agent, product::wait_for_agent(node)?)]
        {
            for line in json_log(t, component, &pod)?.lines() {
                let entry: Value =
                    serde_json::from_str(line).with_context(|| format!("{component:?} logged {line}"))?;
                assert!(entry["level"].is_string() && entry["timestamp"].is_string(), "{line}");
            }
        }
        Ok(())
    })
}
