//! An install of local-path-provisioner that has stopped: its ConfigMap, its classes, and the PVs of its releases.

use std::sync::{LazyLock, Mutex, PoisonError};

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, PersistentVolume, PersistentVolumeClaim, ServiceAccount};
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::api::{Objects, merge};
use crate::claim::{Claim, Class};
use crate::config::edit_config;
use crate::events::Events;
use crate::lab::lab;
use crate::node::{HOSTNAME, Node};
use crate::product::deploy_path;
use crate::test::Test;
use crate::volume::Volume;
use crate::wait::wait_until;

/// The name that it provisions under.
pub const PROVISIONER: &str = "rancher.io/local-path";
/// The name of its ConfigMap.
pub const CONFIG_MAP: &str = "local-path-config";
/// The namespace of the install that tests share.
pub const NAMESPACE: &str = "local-path-storage";

/// A setup script that does what the stock one of k3s does.
pub const CLOSING_SETUP: &str = "mkdir -p -m 777 $VOL_DIR\nchmod 700 $VOL_DIR/..";

/// The shapes of PV that its releases write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Release {
    /// A label's value, and no annotation.
    V24,
    /// `matchFields`.
    V29,
    /// A label's value, and the node's name in an annotation. 0.0.25 to 0.0.28 write the same.
    V37,
}

/// A `nodePathMap` with this one path for every node.
pub fn everywhere(path: &str) -> Value {
    json!({"nodePathMap": [{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": [path]}]})
}

/// Applies what the chart renders for these values of `localPath`, and leaves the rest of the install as it is.
pub fn apply_chart(values: &Value) -> Result<()> {
    let (chart, values) = (deploy_path("chart"), format!("localPath={values}"));
    let render = |template: &str, then: &str| {
        let script = format!(r#"helm template holdfast "$0" --set-json "$1" -s templates/{template} {then}"#);
        lab(&["run", "sh", "-c", &script, &chart.to_string_lossy(), &values])
    };
    render("local-path.yaml", "| kubectl apply -f -")?;
    let map: Value = serde_saphyr::from_str(&render("config.yaml", "")?)?;
    let rendered: Value = serde_saphyr::from_str(map["data"]["config.yaml"].as_str().context("no config.yaml")?)?;
    edit_config(|config| {
        config["localPath"] = rendered["localPath"].clone();
        Ok(())
    })
}

/// Makes the ConfigMap and the service account of an install.
pub fn install(namespace: &str, data: &Value) -> Result<ConfigMap> {
    let account = json!({"metadata": {"name": "local-path-provisioner-service-account"}});
    Objects::<ServiceAccount>::within(namespace).create(account)?;
    Objects::within(namespace).create(json!({"metadata": {"name": CONFIG_MAP}, "data": data}))
}

/// Changes keys of the ConfigMap, and waits until Holdfast has applied it.
pub fn reconfigure(namespace: &str, data: &Value) -> Result<()> {
    let map = Objects::<ConfigMap>::within(namespace).patch(CONFIG_MAP, json!({"data": data}))?;
    let version = format!("resourceVersion {}", map.resource_version().unwrap_or_default());
    Events::of(&map).normal("ConfigApplied", &[&version]).map(drop)
}

/// Sets a class's entry in the install that tests share. That is made at first use, and stays.
fn set_layout(class: &str, layout: Option<Value>) -> Result<()> {
    static INSTALLED: LazyLock<Result<()>> = LazyLock::new(|| {
        if Objects::<Namespace>::all().find(NAMESPACE)?.is_none() {
            Objects::<Namespace>::all().create(json!({"metadata": {"name": NAMESPACE}}))?;
            install(NAMESPACE, &json!({"config.json": "{}", "setup": CLOSING_SETUP, "teardown": "rm -rf $VOL_DIR"}))?;
        }
        apply_chart(&json!({"enabled": true}))
    });
    static LAYOUTS: LazyLock<Mutex<serde_json::Map<String, Value>>> = LazyLock::new(Mutex::default);
    INSTALLED.as_ref().map_err(|error| anyhow!("{error:#}"))?;
    let mut layouts = LAYOUTS.lock().unwrap_or_else(PoisonError::into_inner);
    layouts.remove(class);
    layouts.extend(layout.map(|layout| (class.to_owned(), layout)));
    reconfigure(NAMESPACE, &json!({"config.json": json!({"StorageClassConfigs": *layouts}).to_string()}))
}

impl Test {
    /// A class of the shared install, with its entry in `storageClassConfigs` and any other fields of the object.
    pub fn guest_class(&self, layout: Value, fields: Value) -> Result<Class> {
        let class = self.class().with(json!({"provisioner": PROVISIONER})).with(fields).create()?;
        let name = class.name.clone();
        self.remove_later(move || set_layout(&name, None));
        set_layout(&class.name, Some(layout))?;
        Ok(class)
    }

    /// Writes a bound claim and its PV as a release does, with `changes` to the PV. It makes no directory.
    pub fn old_volume(
        &self,
        name: &str,
        class: &Class,
        (release, node, path): (Release, Node, &str),
        changes: Value,
    ) -> Result<(Claim, OldVolume)> {
        let volume = self.unique_name();
        let claim = self.claim(name, class).spec(json!({"volumeName": volume})).create()?;
        let mut pv = self.old_pv(&volume, (name, &claim.uid()), class, (release, node, path))?;
        merge(&mut pv, changes);
        let pv = Objects::all().create(pv)?;
        // A claim that names its PV is otherwise bound at Kubernetes's next round.
        wait_until("the claim is Bound", || {
            let nudge = json!({"metadata": {"annotations": {"e2e/nudge": fastrand::u32(..).to_string()}}});
            Ok(json!(Objects::<PersistentVolumeClaim>::within(self.namespace()).patch(name, nudge)?.status)["phase"]
                == "Bound")
        })?;
        Ok((claim, OldVolume(pv)))
    }

    /// Writes a PV as the provisioner itself has, for a claim that has been deleted since. It makes no directory.
    pub fn released_volume(&self, volume: &str, class: &Class, node: Node, path: &str) -> Result<OldVolume> {
        let pv = self.old_pv(volume, ("deleted", volume), class, (Release::V37, node, path))?;
        let create = r#"printf %s "$0" | kubectl create --field-manager=local-path-provisioner -o json -f -"#;
        Ok(OldVolume(serde_json::from_str(&lab(&["run", "sh", "-c", create, &pv.to_string()])?)?))
    }

    fn old_pv(
        &self,
        volume: &str,
        (name, uid): (&str, &str),
        class: &Class,
        (release, node, path): (Release, Node, &str),
    ) -> Result<Value> {
        let need = |key: &str, value: &str| json!([{"key": key, "operator": "In", "values": [value]}]);
        let term = match release {
            Release::V29 => json!({"matchFields": need("metadata.name", node.0)}),
            _ => {
                json!({"matchExpressions": need(HOSTNAME, node.object()?.labels().get(HOSTNAME).context("no label")?)})
            }
        };
        let mut pv = json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": volume, "annotations": {"pv.kubernetes.io/provisioned-by": PROVISIONER}},
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "capacity": {"storage": "1Mi"},
                "claimRef": {"namespace": self.namespace(), "name": name, "uid": uid},
                "hostPath": {"path": path, "type": "DirectoryOrCreate"},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
                "persistentVolumeReclaimPolicy": "Delete",
                "storageClassName": class.name,
            },
        });
        if release != Release::V24 {
            pv["metadata"]["annotations"]["local.path.provisioner/selected-node"] = json!(node.0);
        }
        Ok(pv)
    }
}

/// A PV that Holdfast did not write.
pub struct OldVolume(pub PersistentVolume);

impl OldVolume {
    /// Waits until Holdfast has adopted it.
    pub fn adopted(&self) -> Result<Volume> {
        let has_format = |pv: &PersistentVolume| pv.annotations().contains_key("holdfast.storage/format");
        Objects::all().wait(&self.0.name_any(), "adopted", has_format)?;
        Volume::named(&self.0.name_any())
    }

    /// Waits until the PV is gone.
    pub fn wait_gone(&self) -> Result<()> {
        Objects::<PersistentVolume>::all().wait_gone(&self.0.name_any())
    }

    /// Waits until Holdfast says why it does not adopt it, and then removes the PV.
    pub fn wait_refused(&self, words: &[&str]) -> Result<()> {
        Events::of(&self.0).warning("NotAdopted", words)?;
        let now = Objects::<PersistentVolume>::all().get(&self.0.name_any())?;
        anyhow::ensure!(now.annotations() == self.0.annotations(), "the PV was changed: {:?}", now.metadata);
        crate::volume::discard(&self.0.name_any())
    }
}
