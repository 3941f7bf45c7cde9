//! What goes wrong during a soak.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, bail};
use fastrand::Rng;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;
use serde_json::json;

use crate::api::Objects;
use crate::claim::{Class, SELECTED_NODE};
use crate::crash::{Outage, Process, Stepper, election};
use crate::node::{NODES, Node};
use crate::wait::wait_for;

/// A kind of fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// SIGKILL for the leading controller.
    KillLeader,
    /// SIGKILL for the other.
    KillStandby,
    /// SIGKILL for an agent.
    KillAgent,
    /// SIGKILL for a helper that has begun to erase.
    KillHelper,
    /// See [`Outage::PowerCut`].
    PowerCut,
    /// See [`Outage::Partition`].
    Partition,
    /// See [`Outage::Api`].
    ApiOutage,
}

impl Fault {
    /// Every kind.
    pub const ALL: [Self; 7] = [
        Self::KillLeader,
        Self::KillStandby,
        Self::KillAgent,
        Self::KillHelper,
        Self::PowerCut,
        Self::Partition,
        Self::ApiOutage,
    ];

    pub(super) fn aim(self, rng: &mut Rng, longest: Duration) -> Strike {
        // Mostly short, and now and then long enough for a node to turn NotReady.
        Strike { fault: self, node: NODES[rng.usize(..NODES.len())], length: longest.mul_f64(rng.f64().powi(3)) }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::KillLeader => "kill leader",
            Self::KillStandby => "kill standby",
            Self::KillAgent => "kill agent",
            Self::KillHelper => "kill helper",
            Self::PowerCut => "power cut",
            Self::Partition => "partition",
            Self::ApiOutage => "API outage",
        })
    }
}

/// A fault, with its place and length if it has them.
pub(super) struct Strike {
    fault: Fault,
    node: Node,
    length: Duration,
}

impl fmt::Display for Strike {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { fault, node, length } = self;
        match fault {
            Fault::KillLeader | Fault::KillStandby => write!(formatter, "{fault}"),
            Fault::KillAgent | Fault::KillHelper => write!(formatter, "{fault} on {node}"),
            Fault::PowerCut | Fault::Partition => write!(formatter, "{fault} of {node} for {length:.1?}"),
            Fault::ApiOutage => write!(formatter, "{fault} for {length:.1?}"),
        }
    }
}

impl Strike {
    /// Returns when the fault is over, which may be long before the product has recovered.
    pub(super) fn land(&self, namespace: &str, by_helper: &Class) -> Result<()> {
        match self.fault {
            Fault::KillLeader => kill(&election::leader()?),
            Fault::KillStandby => kill(&election::standby()?),
            Fault::KillAgent => kill(&Process::agent(self.node)?),
            Fault::KillHelper => self.kill_helper(namespace, by_helper),
            Fault::PowerCut => self.keep_up(Outage::PowerCut(self.node)),
            Fault::Partition => self.keep_up(Outage::Partition(self.node)),
            Fault::ApiOutage => self.keep_up(Outage::Api),
        }
    }

    fn keep_up(&self, outage: Outage) -> Result<()> {
        let begun = outage.begin();
        std::thread::sleep(self.length);
        begun.and(outage.end())
    }

    /// The lives may call for no helper on this node, so a volume is made and deleted there until one comes.
    fn kill_helper(&self, namespace: &str, class: &Class) -> Result<()> {
        let claims = Objects::<PersistentVolumeClaim>::within(namespace);
        let volumes = Objects::<PersistentVolume>::all();
        let stepper = Stepper::in_next_helper(self.node, "unlinkat", "/erasing", 1)?;
        let selected = json!({SELECTED_NODE: self.node.0});
        for _ in 0..20 {
            let metadata = json!({"generateName": "bait-", "annotations": selected});
            let bait = claims.create(json!({"metadata": metadata, "spec": class.claim_spec()}))?;
            let volume = format!("pvc-{}", bait.uid().unwrap_or_default());
            wait_for("the PV of a claim that is to call a helper", || {
                // The claim is handed back if its node has been down for long.
                claims.patch(&bait.name_any(), json!({"metadata": {"annotations": selected}}))?;
                volumes.find(&volume)
            })?;
            claims.delete(&bait.name_any())?;
            if let Some(step) = stepper.wait_halted(|| Ok(volumes.find(&volume)?.is_none()))? {
                stepper.kill(&step);
                return Ok(());
            }
        }
        bail!("no helper started on {}", self.node)
    }
}

/// A container comes back in place once. After that its pod is replaced, as the kubelet's backoff grows to minutes.
fn kill(process: &Process) -> Result<()> {
    let mut containers = process.pod.status.iter().flat_map(|status| &status.container_statuses).flatten();
    if containers.any(|container| container.restart_count > 0) {
        process.kill_with_pod()
    } else {
        process.end_with("KILL")
    }
}
