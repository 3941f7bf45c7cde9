//! The ConfigMap and the flags of local-path-provisioner.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, Pod};

use super::{YAML_TOKENS, is_one_line};
use crate::{
    local_path::{self, Setup},
    model::{
        ScriptRun, Stage,
        takeover::{Install, Invocation},
    },
    settings::LocalPath,
};

const HELPER_POD: &str = "\
apiVersion: v1
kind: Pod
metadata:
  name: helper-pod
spec:
  priorityClassName: system-node-critical
  hostPID: false
  tolerations: [{key: node.kubernetes.io/disk-pressure, operator: Exists}]
  containers:
  - name: helper-pod
    image: busybox
    env: [{name: A, value: b}]
    securityContext: {privileged: false, runAsUser: 5}
";

const OPTIONS: &str =
    "while getopts \"p:s:\" opt\ndo\ncase $opt in\np)\ndir=$OPTARG\n;;\ns)\nsize=$OPTARG\n;;\nesac\ndone\n";

fn settings() -> LocalPath {
    serde_saphyr::from_str("{provisioners: [old], namespace: a, configMap: b, serviceAccount: c}").unwrap()
}

/// Of a ConfigMap with these keys, and an empty `config.json` unless it is one of them, if all of it can be used.
fn setup(keys: &[(&str, &str)]) -> Option<Setup> {
    let data = [("config.json", "{}")].iter().chain(keys).map(|(key, text)| (key.to_string(), text.to_string()));
    let setup = Setup::parse(&settings(), &BTreeMap::from_iter(data));
    let flaws = setup.as_ref().map_or_else(|problem| vec![problem.clone()], Setup::flaws);
    assert!(flaws.iter().all(|flaw| is_one_line(flaw)));
    setup.ok().filter(|_| flaws.is_empty())
}

fn teardown_pod(setup: &Setup) -> Option<Pod> {
    let (volume, node) = ("pvc-1".parse().unwrap(), "a".parse().unwrap());
    let run = ScriptRun { stage: Stage::Teardown, volume, claim: None, node, path: "/opt/base/pvc-1".into() };
    setup.scripts.pod(&Invocation { run, bytes: 1, access: Default::default() })
}

#[test]
fn fuzz_config_json() {
    let samples = [
        r#"{"nodePathMap": [{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": ["/opt/a"]},
            {"node": "a", "paths": ["/mnt", "/data/x/../y/"]}], "cmdTimeoutSeconds": 5}"#,
        r#"{"storageClassConfigs": {"a": {"sharedFileSystemPath": "/nfs"}, "b": {"nodePathMap": null}}}"#,
    ];
    let tokens = ["{}", "[]", "Paths", "node", "setupCommand", "\\u0000", "\\ud800", "\\n", "etc"];
    let settings = settings();
    holdfast_fuzz::text(1000, &samples, &tokens, |text| {
        let Some(parsed) = setup(&[("config.json", text)]) else { return false };
        assert!(parsed.ignored().iter().all(|key| is_one_line(key)));
        assert!(
            !parsed.scripts.timeout.is_zero()
                && std::time::Instant::now().checked_add(parsed.scripts.timeout).is_some()
        );
        let pools = local_path::translate(&settings, Some(&parsed), [].into_iter()).pools;
        assert!(pools.iter().all(|pool| pool.rules.guest && pool.name.contains(':')));
        assert_eq!(setup(&[("config.json", &format!("\u{feff}{}", text.replace('\n', "\r\n")))]), Some(parsed));
        true
    });
}

#[test]
fn fuzz_script_recognition() {
    let samples = [
        "#!/bin/sh\nset -eu\nmkdir -m 0777 -p \"$VOL_DIR\"\nchmod 700 \"${VOL_DIR}/..\"".to_owned(),
        "#!/bin/sh\nrm -rf \"$VOL_DIR\"\n".to_owned(),
        format!("{OPTIONS}mkdir -m 0777 -p ${{dir}}"),
        format!("{OPTIONS}rm -rf ${{dir}}"),
    ];
    let tokens =
        ["; backup", " && backup", "$(backup)", "`backup`", "\nbackup\n", " | backup", " > backup", "#", "{", "}"];
    holdfast_fuzz::text(2000, &samples, &tokens, |script| {
        // With no pod to run it in, only a script that counts as stock is accepted.
        let is_stock = ["setup", "teardown"].map(|key| setup(&[(key, script)]).is_some());
        let mut commands = script.lines().map(str::trim).filter(|line| !line.starts_with('#'));
        let does_more = commands
            .any(|line| line.contains(['&', '|', '`', '(', '<', '>']) || line.contains("; backup") || line == "backup");
        assert!(is_stock != [true; 2] && !(does_more && is_stock.contains(&true)));
        is_stock.contains(&true)
    });
}

#[test]
fn fuzz_helper_pod_yaml() {
    let tokens =
        [YAML_TOKENS, &["yes", "True", "hostNetwork", "volumes", "nodeName", "initContainers", "a.a"]].concat();
    // It is cut just after the dot.
    let long_name = format!("{{metadata: {{name: {}.a}}, spec: {{containers: [{{name: a}}]}}}}", "a".repeat(79));
    holdfast_fuzz::text(400, &[HELPER_POD, &long_name], &tokens, |text| {
        let Some(setup) = setup(&[("helperPod.yaml", text), ("teardown", "backup")]) else { return false };
        let spec = teardown_pod(&setup).unwrap().spec.unwrap();
        assert!(![spec.host_pid, spec.host_network, spec.host_ipc].contains(&Some(true)));
        assert_eq!((spec.node_name.as_deref(), spec.service_account_name.as_deref()), (Some("a"), Some("c")));
        assert_eq!((spec.containers.len(), spec.volumes.unwrap().len()), (1, 2));
        assert!(spec.containers[0].security_context.iter().all(|it| it.privileged != Some(true)));
        true
    });
}

#[test]
fn fuzz_flags() {
    let samples = ["start --provisioner-name a --debug", "start -provisioner-name=a.io/b"];
    holdfast_fuzz::text(1000, &samples, &["--", "=", " --provisioner-name"], |line| {
        let container = Container { args: Some(line.split(' ').map(str::to_owned).collect()), ..Container::default() };
        let found = Install(&container).setting("provisioner-name", "UNSET");
        assert!(
            found.is_none_or(|value| line.contains("-provisioner-name") && (value == "true" || line.contains(value)))
        );
        found.is_some()
    });
}
