//! A ConfigMap of local-path-provisioner that Holdfast can use only in part, or not at all.

use anyhow::Result;
use holdfast_integration::local_path::{self, CONFIG_MAP, PROVISIONER};
use holdfast_integration::product::restart_controllers;
use holdfast_integration::{Events, NODES, Objects, Test, plugin};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;

#[test]
fn what_can_be_used_is_in_effect_and_the_last_good_config_outlasts_a_restart() -> Result<()> {
    Test::exclusive(|t| {
        t.config()?;
        let (namespace, [default, own]) = (t.second_namespace()?, [(); 2].map(|()| t.unique_path()));
        let paths = json!({"nodePathMap": [
            {"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": [default]},
            {"node": NODES[0].0, "paths": [own]},
            {"node": NODES[1].0, "paths": ["/var/lib/docker/volumes"]},
        ]});
        let as_root =
            "spec: {securityContext: {runAsUser: 0}, containers: [{name: c, securityContext: {privileged: true}}]}";
        let data = json!({
            "config.json": paths.to_string(),
            "helperPod.yaml": as_root,
            "setup": "mkdir -m 0777 -p \"$VOL_DIR\"",
            "teardown": "rm -rf \"$VOL_DIR\"",
        });
        let map = local_path::install(&namespace, &data)?;
        local_path::apply_chart(&json!({"enabled": true, "namespace": namespace}))?;
        let class = t.class().with(json!({"provisioner": PROVISIONER})).create()?;
        assert!(t.claim("first", &class).provision(NODES[0])?.1.path.starts_with(&own));
        t.claim("unusable", &class).on(NODES[1]).create()?.wait_handed_back(&["no base path"])?;
        let message = Events::of(&map).warning("ConfigRejected", &["is in effect", NODES[1].0, "system folder"])?;
        let report = plugin::run(&["migrate"])?;
        assert!(report.contains("would not be used: config.json: for node \"node-2\""), "{report}");
        assert!(!message.contains("helperPod.yaml") && !report.contains("needs a pod"), "{message} {report}");

        Objects::<ConfigMap>::within(&namespace).patch(CONFIG_MAP, json!({"data": {"config.json": "{,}"}}))?;
        Events::of(&map).warning("ConfigRejected", &["not valid JSON"])?;
        restart_controllers()?;
        let (later, volume) = t.claim("later", &class).provision(NODES[0])?;
        assert!(volume.path.starts_with(&own));
        later.events().warning("ConfigRejected", &["last good config.json"]).map(drop)
    })
}
