//! `migrate`, on an install that is unlike the stock one.

use anyhow::{Context, Result};
use holdfast_integration::chart::Rendered;
use holdfast_integration::local_path::everywhere;
use holdfast_integration::{Objects, Test, plugin};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{ConfigMap, Secret, ServiceAccount};
use serde_json::{Value, json};

#[test]
fn migrate_reads_an_install_as_it_runs_and_carries_what_its_class_says() -> Result<()> {
    Test::shared(|t| {
        let (namespace, provisioner) = (t.namespace(), format!("e2e.test/{}", t.unique_name()));
        let (config, setup) = (everywhere(&t.unique_path()).to_string(), "if true; then\n\tmkdir $VOL_DIR \nfi\n");
        for (name, data) in [
            ("scripts", json!({"config.json": "{}", "setup": setup, "helperPod.yaml": "unread"})),
            ("paths", json!({"real": config})),
            ("variables", json!({"NAME": provisioner})),
        ] {
            Objects::<ConfigMap>::within(namespace).create(json!({"metadata": {"name": name}, "data": data}))?;
        }
        let template = json!({"helperPod.yaml": "spec: {hostPID: true, containers: [{name: c, image: private}]}"});
        Objects::<Secret>::within(namespace).create(json!({"metadata": {"name": "pod"}, "stringData": template}))?;
        let account = json!({"metadata": {"name": "helper"}, "imagePullSecrets": [{"name": "registry"}]});
        Objects::<ServiceAccount>::within(namespace).create(account)?;
        let script = "exec /app start --configmap-name first --configmap-name scripts --config $FILE \
            --service-account-name=$(ACCOUNT)";
        let pod = json!({
            "nodeSelector": {"no": "node"},
            "containers": [{
                "name": "main",
                "image": "localhost/local-path:v0.0.31",
                "command": ["sh", "-c", script],
                "envFrom": [{"prefix": "PROVISIONER_", "configMapRef": {"name": "variables"}}],
                "env": [
                    {"name": "POD_NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}},
                    {"name": "FILE", "value": "/etc/paths.json"},
                    {"name": "ACCOUNT", "value": "helper"},
                    {"name": "CONFIG_MOUNT_PATH", "value": "/pod/"},
                ],
                "volumeMounts": [
                    {"name": "paths", "mountPath": "/etc/paths.json", "subPath": "real"},
                    {"name": "pod", "mountPath": "/pod"},
                ],
            }],
            "volumes": [
                {"name": "paths", "configMap": {"name": "paths"}},
                {"name": "pod", "projected": {"sources": [{"secret": {"name": "pod"}}]}},
            ],
        });
        Objects::<DaemonSet>::within(namespace).create(json!({
            "metadata": {"name": "old", "labels": {"kustomize.toolkit.fluxcd.io/name": "infra"}},
            "spec": {"selector": {"matchLabels": {"a": "b"}}, "template": {"metadata": {"labels": {"a": "b"}}, "spec": pod}},
        }))?;
        let annotations = json!({
            "storageclass.beta.kubernetes.io/is-default-class": "false",
            "storageclass.kubevirt.io/is-default-virt-class": "true",
        });
        let mut metadata = json!({"annotations": annotations, "labels": {"tier": "007"}});
        metadata["annotations"]["argocd.argoproj.io/tracking-id"] = json!("classes:storage.k8s.io/StorageClass:/any");
        let class = t.class().with(json!({"provisioner": provisioner, "metadata": metadata})).create()?;

        let report = plugin::run(&["migrate", "-n", namespace])?;
        for words in ["Kustomization", "Application", "would not notice", "patch daemonset/old", "--force-conflicts"] {
            assert!(report.contains(words), "{words}: {report}");
        }
        let printed =
            plugin::run_under(&["sh", "-c", r#""$0" "$@" 2>/dev/null"#], &["migrate", "-n", namespace, "--values"])?;
        let values: Value = serde_saphyr::from_str(&printed.text)?;
        let (old, rendered) = (&values["localPath"], Rendered::with(&values)?);
        assert_eq!((&old["provisioners"], &old["allowUnsafeHelperPodTemplate"]), (&json!([provisioner]), &json!(true)));
        let data = &rendered.get("ConfigMap", "holdfast-local-path")?["data"];
        assert_eq!((&data["config.json"], &data["setup"]), (&json!(config), &json!(setup)));
        let helper: Value = serde_saphyr::from_str(data["helperPod.yaml"].as_str().context("no template")?)?;
        assert_eq!(
            (&helper["spec"]["hostPID"], &helper["spec"]["imagePullSecrets"][0]["name"]),
            (&json!(true), &json!("registry"))
        );
        let metadata = &rendered.get("StorageClass", &class.name)?["metadata"];
        assert_eq!((&metadata["annotations"], &metadata["labels"]["tier"]), (&annotations, &json!("007")));
        assert!(values["pools"].is_array(), "Helm would replace the config of the manifest install");
        Ok(())
    })
}
