//! The switch from local-path-provisioner, its scripts, and its shared file systems.

use anyhow::Result;
use holdfast_integration::lab::kubectl;
use holdfast_integration::local_path::{self, CONFIG_MAP, PROVISIONER, Release, everywhere};
use holdfast_integration::{Events, NODES, Objects, SHARED_NODE, Test, Volume, plugin, wait_until};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolume, Pod};
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::NONE;

const OLD: &str = "local-path-provisioner";

/// Its pod counts as running from the moment that it exists, so it needs no image.
fn start_old_provisioner(namespace: &str) -> Result<()> {
    let container = json!({
        "name": "main",
        "image": "absent",
        "command": [OLD, "start", "--config", "/etc/config/config.json"],
        "env": [{"name": "POD_NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}}],
        "volumeMounts": [{"name": "config", "mountPath": "/etc/config/"}],
    });
    let volume = json!({"name": "config", "configMap": {"name": CONFIG_MAP}});
    let pod = json!({"containers": [container], "volumes": [volume], "nodeSelector": {"no": "node"}});
    let template = json!({"metadata": {"labels": {"app": OLD}}, "spec": pod});
    let spec = json!({"selector": {"matchLabels": {"app": OLD}}, "template": template});
    Objects::<Deployment>::within(namespace).create(json!({"metadata": {"name": OLD}, "spec": spec}))?;
    wait_until("its pod exists", || Ok(!Objects::<Pod>::within(namespace).list("", "")?.is_empty()))
}

#[test]
fn holdfast_takes_over_under_a_writer_outlives_the_old_install_and_hands_back() -> Result<()> {
    Test::exclusive(|t| {
        t.config()?;
        let (namespace, base) = (t.second_namespace()?, t.unique_path());
        local_path::install(&namespace, &json!({"config.json": everywhere(&base).to_string()}))?;
        let class = t.class().with(json!({"provisioner": PROVISIONER})).create()?;
        start_old_provisioner(&namespace)?;
        SHARED_NODE.write(&format!("{base}/leaked/file"), "forgotten")?;
        let (claim, old) =
            t.old_volume("data", &class, (Release::V37, SHARED_NODE, &format!("{base}/data")), json!({}))?;
        let writer = t.pod("writer").mount(&claim).run_and_stay("while sleep 0.2; do echo line >>/data/log; done &")?;
        let report = t.run_with_listed_rights(&["migrate", "-n", &namespace])?;
        assert!(report.contains(&format!("--ignore-not-found {}", class.name)), "{report}");
        assert!(!plugin::run_under(&[], &["migrate", "--values"])?.text.contains(&base));
        assert!(
            report.contains(&format!("{base}/data on node {SHARED_NODE}")) && report.contains("stock setup"),
            "{report}"
        );

        let values: Value = serde_saphyr::from_str(&plugin::run(&["migrate", "-n", &namespace, "--values"])?)?;
        local_path::apply_chart(&json!({"enabled": true, "namespace": namespace}))?;
        let new = t.claim("new", &class).on(SHARED_NODE).create()?;
        new.events().normal("OldProvisionerRunning", &[OLD])?;
        wait_until("the leak is seen", || Ok(plugin::run(&["migrate"])?.contains(&format!("{base}/leaked on node"))))?;
        assert_eq!(SHARED_NODE.existing(&format!("{base}/.holdfast {base}/pvc-*"))?, NONE);

        Objects::<Deployment>::within(&namespace).delete(OLD)?;
        let (adopted, made) = (old.adopted()?, new.volume()?);
        Objects::<ConfigMap>::within(&namespace).delete(CONFIG_MAP)?;
        class.delete()?;
        local_path::apply_chart(&values["localPath"])?;
        let (later, _) = t.claim("later", &class).provision(SHARED_NODE)?;
        let lines = adopted.read("log")?.len();
        wait_until("the writer goes on", || Ok(adopted.read("log")?.len() > lines))?;
        assert_eq!(json!(writer.get()?.status)["containerStatuses"][0]["restartCount"], 0);
        writer.delete()?;
        claim.delete_and_wait_erased()?;
        later.delete_and_wait_erased()?;

        start_old_provisioner(&namespace)?;
        let is_free = |pv: &PersistentVolume| pv.finalizers() == ["kubernetes.io/pv-protection"];
        Objects::all().wait(&made.name, "free of Holdfast's finalizer", is_free)?;
        new.delete()?;
        made.wait_released()?;
        let probe = t.claim("probe", &class).on(SHARED_NODE).create()?;
        probe.events().normal("OldProvisionerRunning", &[])?;
        // It would get a volume, which nothing erases once the test has put the config back.
        probe.delete()?;
        probe.wait_gone()?;
        assert_eq!(SHARED_NODE.existing(&made.path)?, [&*made.path]);
        Objects::<Deployment>::within(&namespace).delete(OLD)?;
        made.wait_erased()
    })
}

#[test]
fn a_users_scripts_run_with_the_environment_arguments_and_mounts_that_they_know() -> Result<()> {
    Test::exclusive(|t| {
        t.config()?;
        let (namespace, base) = (t.second_namespace()?, t.unique_path());
        let template = |more: &str| {
            format!(
                "metadata: {{name: mine}}\nspec: {{containers: [{{name: c, image: busybox, imagePullPolicy: IfNotPresent, env: [{{name: OWN, value: own}}]}}], terminationGracePeriodSeconds: 1, {more}}}"
            )
        };
        let told = r#"echo "$* $OWN $VOL_DIR $VOL_MODE $VOL_SIZE_BYTES $VOL_USER,$VOL_GROUP,$VOL_PERM""#;
        let data = json!({
            "config.json": everywhere(&base).to_string(),
            "helperPod.yaml": template(""),
            "setup": format!("set -e; [ $VOL_USER != bad ] || {{ echo no such user; exit 3; }}; mkdir $VOL_DIR; {told} >$VOL_DIR/told"),
            "teardown": format!("set -e; mv $VOL_DIR $VOL_DIR.archived; {told} >>$VOL_DIR.archived/told"),
        });
        let map = local_path::install(&namespace, &data)?;
        local_path::apply_chart(&json!({"enabled": true, "namespace": namespace}))?;
        let fields = json!({
            "provisioner": PROVISIONER,
            "metadata": {"annotations": {"permPattern": " 0750 "}},
            "parameters": {"pathPattern": "{{ .PVC.Namespace }}/{{ .PVC.Name }}/v", "userPattern": "{{ .PVC.Annotations.user }}"},
        });
        let class = t.class().with(fields).create()?;
        let failing = t.claim("failing", &class).annotation("user", "bad").on(SHARED_NODE).create()?;
        t.claim("no-user", &class).on(SHARED_NODE).create()?.wait_refused(&["userPattern"])?;
        let (claim, volume) = t.claim("data", &class).annotation("user", "$(OWN)").provision(SHARED_NODE)?;
        failing.wait_refused(&["code 3", "no such user", &format!("{namespace}/mine-create-pvc-")])?;
        failing.delete()?;

        claim.delete_and_wait_erased()?;
        let expected = |action, access| {
            format!("-p {0} -s 1048576 -m Filesystem -a {action} own {0} Filesystem 1048576 {access}", volume.path)
        };
        let told = SHARED_NODE.read(&format!("{}.archived/told", volume.path))?;
        assert_eq!(told, format!("{}\n{}", expected("create", "$(OWN),,0750"), expected("delete", ",,")));

        Objects::<ConfigMap>::within(&namespace)
            .patch(CONFIG_MAP, json!({"data": {"helperPod.yaml": template("hostPID: true")}}))?;
        Events::of(&map).warning("ConfigRejected", &["host namespace", "allowUnsafeHelperPodTemplate"])?;
        let mut config = everywhere(&base);
        (config["setupCommand"], config["cmdTimeoutSeconds"]) = (json!("/bin/absent"), json!(4));
        local_path::reconfigure(
            &namespace,
            &json!({"helperPod.yaml": template(""), "config.json": config.to_string()}),
        )?;
        let commanded = t.claim("commanded", &class).annotation("user", "1").on(SHARED_NODE).create()?;
        commanded.wait_refused(&["/bin/absent"])?;
        config["setupCommand"] = Value::Null;
        local_path::reconfigure(&namespace, &json!({"setup": "sleep 600", "config.json": config.to_string()}))?;
        commanded.wait_refused(&["cmdTimeoutSeconds (4s)"])?;
        commanded.delete()?;
        wait_until("no pod and no record is left", || {
            let records = SHARED_NODE.existing(&format!("{base}/.holdfast/records/*"))?;
            Ok(records.is_empty() && kubectl(&["get", "pods", "-n", &namespace, "-o=name"])?.is_empty())
        })
    })
}

#[test]
fn a_shared_file_system_serves_every_node_through_whichever_agent_is_there() -> Result<()> {
    Test::exclusive(|t| {
        let disk = t.disk(NODES[0], &t.unique_path())?;
        let device = NODES[0].sh(&format!("findmnt -no SOURCE {}", disk.path))?;
        NODES[1..].iter().try_for_each(|node| t.mount(*node, &device, &disk.path).map(drop))?;
        let class =
            t.guest_class(json!({"sharedFileSystemPath": disk.path}), json!({"volumeBindingMode": "Immediate"}))?;
        let claim = t.claim("data", &class).spec(json!({"accessModes": ["ReadWriteMany"]})).create()?;
        let volume = claim.volume()?;
        assert_eq!(volume.affinity(), Value::Null);
        t.pod("writer").on(NODES[1]).mount(&claim).run("echo hello >/data/file")?;
        let reader = t.pod("reader").on(NODES[2]).mount(&claim).start("cat /data/file")?;
        let path = format!("{}/older", disk.path);
        NODES[0].write(&format!("{path}/file"), "older")?;
        let (older, old) =
            t.old_volume("older", &class, (Release::V24, NODES[0], &path), json!({"spec": {"nodeAffinity": null}}))?;
        old.adopted()?;

        t.stop_agent(volume.node)?;
        assert_eq!(reader.finish()?.output, "hello");
        wait_until("another agent has it", || Ok(Volume::named(&volume.name)?.node != volume.node))?;
        assert_ne!(t.claim("later", &class).create()?.volume()?.node, volume.node);
        claim.delete_and_wait_erased()?;
        older.delete_and_wait_erased()
    })
}
