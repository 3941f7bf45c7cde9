//! Installs the snapshot API, as a cluster's admin would.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use holdfast_proto::process::lock;
use serde_json::{Value, json};

use super::objects::{GROUP, SnapshotClass};
use super::{SHIPPED_CLASS, stand_in::StandIn};
use crate::api::Objects;
use crate::lab::kubectl;

const KINDS: [(&str, &str, &str); 3] = [
    ("VolumeSnapshot", "volumesnapshots", "Namespaced"),
    ("VolumeSnapshotContent", "volumesnapshotcontents", "Cluster"),
    ("VolumeSnapshotClass", "volumesnapshotclasses", "Cluster"),
];

/// The snapshot-controller, which ends when this is dropped.
static CONTROLLER: Mutex<Option<Box<dyn Send>>> = Mutex::new(None);
static IS_INSTALLED: AtomicBool = AtomicBool::new(false);

/// Installs the CRDs and starts a snapshot-controller, unless that is done, and waits until Holdfast has noticed.
///
/// The CRDs are minimal ones, unless `HOLDFAST_SNAPSHOT_CRDS` names the folder of the real ones. The controller is a
/// stand-in, unless `HOLDFAST_SNAPSHOT_CONTROLLER` names the real binary.
pub fn install() -> Result<()> {
    let mut controller = lock(&CONTROLLER);
    if controller.is_none() {
        let variable = |name| std::env::var_os(name).map(PathBuf::from);
        let crds = variable("HOLDFAST_SNAPSHOT_CRDS").map(|folder| crds_in(&folder)).transpose()?;
        let binary = variable("HOLDFAST_SNAPSHOT_CONTROLLER");
        ensure!(binary.is_none() || crds.is_some(), "HOLDFAST_SNAPSHOT_CONTROLLER needs HOLDFAST_SNAPSHOT_CRDS too");
        apply(&crds.unwrap_or_else(|| KINDS.map(minimal_crd).into()))?;
        *controller = Some(match binary {
            Some(binary) => Box::new(Real::start(&binary)?),
            None => Box::new(StandIn::start()?),
        });
        IS_INSTALLED.store(true, Ordering::SeqCst);
    }
    drop(controller);
    Objects::<SnapshotClass>::all().wait(SHIPPED_CLASS, "made by the controller", |_| true).map(drop)
}

/// Deletes the CRDs, and so every snapshot object, for an exclusive test. [`install`] brings them back.
pub fn uninstall() -> Result<()> {
    let mut controller = lock(&CONTROLLER);
    IS_INSTALLED.store(false, Ordering::SeqCst);
    let names = KINDS.map(|(_, plural, _)| format!("{plural}.{GROUP}"));
    let delete = ["delete", "crd", "--ignore-not-found", "--timeout=120s"];
    let deleted = kubectl(&[delete.as_slice(), &names.each_ref().map(String::as_str)].concat());
    *controller = None;
    deleted.map(drop)
}

pub(crate) fn is_installed() -> bool {
    IS_INSTALLED.load(Ordering::SeqCst)
}

/// It takes any fields.
fn minimal_crd((kind, plural, scope): (&str, &str, &str)) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": format!("{plural}.{GROUP}"),
            "annotations": {"api-approved.kubernetes.io": "unapproved, a stand-in for tests"},
        },
        "spec": {
            "group": GROUP,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
        },
    })
}

fn crds_in(folder: &Path) -> Result<Vec<Value>> {
    let mut objects: Vec<Value> = Vec::new();
    for entry in std::fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))? {
        let path = entry?.path();
        if path.extension().is_some_and(|it| it == "yaml") {
            objects.extend(serde_saphyr::from_multiple::<Value>(&std::fs::read_to_string(path)?)?);
        }
    }
    objects.retain(|object| object["kind"] == "CustomResourceDefinition");
    ensure!(objects.len() >= KINDS.len(), "{} lacks the snapshot CRDs", folder.display());
    Ok(objects)
}

fn apply(crds: &[Value]) -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": crds}).to_string())?;
    let path = file.path().to_string_lossy();
    kubectl(&["apply", "--server-side", "--force-conflicts", "-f", &path])?;
    kubectl(&["wait", "--for=condition=Established", "--timeout=120s", "-f", &path]).map(drop)
}

/// The real snapshot-controller, whose log goes to standard error.
struct Real(Child);

impl Real {
    fn start(binary: &Path) -> Result<Self> {
        ensure!(binary.is_file(), "there is no snapshot-controller at {}", binary.display());
        // The shell ends it when its input ends, and so also if this process is killed.
        let script = r#""$0" --kubeconfig="$KUBECONFIG" --kube-api-qps=200 --kube-api-burst=200 & read -r _; kill $!"#;
        let mut lab = Command::new(std::env::var_os("HOLDFAST_LAB").context("HOLDFAST_LAB is not set")?);
        Ok(Self(lab.args(["run", "sh", "-c", script]).arg(binary).stdin(Stdio::piped()).spawn()?))
    }
}

impl Drop for Real {
    fn drop(&mut self) {
        let _closes_its_input_first = self.0.wait();
    }
}
