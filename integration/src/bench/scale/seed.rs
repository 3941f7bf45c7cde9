//! Writes the objects of simulated nodes, in their final state and with as few requests as the API allows.

use anyhow::{Context, Result};
use holdfast_proto::{DiskId, TOKEN_AUDIENCE};
use serde_json::{Value, json};

use crate::bench::rest;
use crate::bench::rig::{SHIPPED_CLASS, affinity, claim_spec};
use crate::product::{self, Component, PROVISIONER};
use crate::{HOSTNAME, SELECTED_NODE};

pub const NAMESPACE: &str = "bench-crowd";
pub const VOLUMES_ON_A_NODE: usize = 10;
pub const PODS_ON_A_NODE: usize = 20;
/// That of the shipped config.
pub const POOL_PATH: &str = "/var/lib/holdfast";
const FIELD_MANAGER: &str = "holdfast-controller";

/// What a simulated agent knows.
pub struct Machine {
    pub node: String,
    pub token: String,
    pub disk: String,
    pub volumes: Vec<String>,
}

pub async fn machine(index: usize) -> Result<Machine> {
    let (node, disk) = (format!("simulated-{index}"), DiskId::from_bits(fastrand::u128(..)).to_string());
    let room = json!({"cpu": "8", "memory": "32Gi", "pods": "110"});
    let object = json!({
        "metadata": {"name": node, "labels": {HOSTNAME: node}},
        "status": {
            "capacity": room,
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": "True"}],
            "nodeInfo": {"machineID": disk},
        },
    });
    let uid = rest::create(rest::NODES, &object).await?.metadata.uid;
    let mut machine = Machine { token: agent_token(&node).await?, node, disk, volumes: Vec::new() };
    for number in 0..VOLUMES_ON_A_NODE {
        let name = bound_volume(&machine, &uid, &format!("data-{index}-{number}")).await?;
        machine.volumes.push(name);
    }
    for number in 0..PODS_ON_A_NODE {
        rest::create(&rest::pods(NAMESPACE), &pod(&format!("web-{index}-{number}"), &machine.node, "default")).await?;
    }
    Ok(machine)
}

fn pod(name: &str, node: &str, account: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": {
        "nodeName": node,
        "serviceAccountName": account,
        "automountServiceAccountToken": false,
        "containers": [{"name": "main", "image": "busybox"}],
    }})
}

async fn agent_token(node: &str) -> Result<String> {
    let account = Component::Agent.name();
    let pod = rest::create(&rest::pods(product::NAMESPACE), &pod(node, node, &account)).await?.metadata;
    let request = json!({"spec": {
        "audiences": [TOKEN_AUDIENCE],
        "expirationSeconds": 24 * 60 * 60,
        "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid},
    }});
    let answer = rest::create(&format!("{}/{account}/token", rest::accounts(product::NAMESPACE)), &request).await?;
    answer.status["token"].as_str().map(str::to_owned).context("the API server gave no token")
}

/// Leaves a claim and a PV as the binder and Holdfast would, so that neither has anything to write.
async fn bound_volume(Machine { node, disk, .. }: &Machine, node_uid: &str, claim_name: &str) -> Result<String> {
    let (claims, mut spec) = (rest::claims(NAMESPACE), claim_spec(SHIPPED_CLASS));
    // A PV with another name or writer would count as one from a backup, and be compared with its record.
    let uid = rest::create(&claims, &json!({"metadata": {"name": claim_name}, "spec": spec})).await?.metadata.uid;
    let name = format!("pvc-{uid}");
    spec["volumeName"] = json!(name);
    let (size, modes) = (&spec["resources"]["requests"], &spec["accessModes"]);
    let claim = json!({
        "metadata": {"name": claim_name, "finalizers": ["kubernetes.io/pvc-protection"], "annotations": {
            SELECTED_NODE: node,
            "pv.kubernetes.io/bind-completed": "yes",
            "pv.kubernetes.io/bound-by-controller": "yes",
            "volume.kubernetes.io/storage-provisioner": PROVISIONER,
        }},
        "spec": spec,
        "status": {"phase": "Bound", "accessModes": modes, "capacity": size},
    });
    rest::replace(&claims, &claim).await?;
    let volume = json!({
        "metadata": {
            "name": name,
            "finalizers": ["external-provisioner.volume.kubernetes.io/finalizer", "kubernetes.io/pv-protection"],
            "annotations": {
                "pv.kubernetes.io/provisioned-by": PROVISIONER,
                "holdfast.storage/format": "1",
                "holdfast.storage/pool": "default",
                "holdfast.storage/pool-path": POOL_PATH,
                "holdfast.storage/mount-point": "/",
                "holdfast.storage/node": node,
                "holdfast.storage/node-uid": node_uid,
                "holdfast.storage/machine-id": disk,
                "holdfast.storage/disk-id": disk,
                "holdfast.storage/cleanup": "helperPod",
                "holdfast.storage/on-node-loss": "keep",
                "holdfast.storage/node-loss-grace": "5m",
                "holdfast.storage/protect-node": "always",
            },
        },
        "spec": {
            "storageClassName": SHIPPED_CLASS,
            "accessModes": modes,
            "capacity": size,
            "persistentVolumeReclaimPolicy": "Delete",
            "claimRef": {"kind": "PersistentVolumeClaim", "namespace": NAMESPACE, "name": claim_name, "uid": uid},
            "local": {"path": format!("{POOL_PATH}/{name}_{NAMESPACE}_{claim_name}")},
            "nodeAffinity": affinity(node),
        },
        "status": {"phase": "Bound"},
    });
    rest::create_as(Some(FIELD_MANAGER), rest::VOLUMES, &volume).await?;
    rest::set_status(rest::VOLUMES, &volume).await?;
    rest::set_status(&claims, &claim).await?;
    Ok(name)
}
