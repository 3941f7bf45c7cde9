//! What the kernel says of paused pods.

use anyhow::{Context, Result};
use kube::ResourceExt;

use crate::node::Node;
use crate::pod::TestPod;
use crate::pod_status::node_of;
use crate::wait::wait_until;

/// Prints the v2 cgroups of a node's pods.
const POD_CGROUPS: &str = "root=/sys/fs/cgroup; [ ! -d $root/unified ] || root=$root/unified
    for it in $root/kubepods/pod* $root/kubepods/*/pod*; do echo $it; done";

/// The cgroups of a node's pods that are frozen.
pub fn paused_pods(node: Node) -> Result<Vec<String>> {
    let script = format!("({POD_CGROUPS}) | while read -r it; do grep -ls '^frozen 1' $it/cgroup.events || true; done");
    Ok(node.sh(&script)?.lines().map(str::to_owned).collect())
}

/// Waits until no pod of a node is frozen, or noted as paused.
pub fn wait_none_paused(node: Node) -> Result<()> {
    wait_until(&format!("no pod on {node} is paused"), || {
        Ok(paused_pods(node)?.is_empty() && node.existing("/run/holdfast/paused-v1/*")?.is_empty())
    })
}

/// Notices that a running pod is frozen, however briefly. It ends with that, or with the pod.
pub struct PauseWitness {
    node: Node,
    log: String,
}

impl PauseWitness {
    /// Begins to watch.
    pub fn of(pod: &TestPod) -> Result<Self> {
        let pod = pod.get()?;
        let node = Node(node_of(&pod).context("the pod has no node")?.to_owned().leak());
        let (uid, log) = (pod.uid().unwrap_or_default(), format!("/tmp/witness-{}", fastrand::u64(..)));
        // The kernel signals each change of this file, which says only whether the cgroup is populated and frozen.
        let watch = r#"$| = 1; open F, "$ARGV[0]/cgroup.events" or die; <F>; print "watching\n";
            vec($change, fileno F, 1) = 1; select undef, undef, $change, undef; print "changed\n""#;
        node.sh(&format!(": >{log}; perl -e '{watch}' $( ({POD_CGROUPS}) | grep {uid}) >{log} 2>&1 &"))?;
        let witness = Self { node, log };
        witness.wait_said("watching").map(|()| witness)
    }

    /// Waits until the pod has been frozen. It must still be running.
    pub fn wait_seen(self) -> Result<()> {
        self.wait_said("watching\nchanged")
    }

    fn wait_said(&self, text: &str) -> Result<()> {
        wait_until(&format!("{} on {} says {text:?}", self.log, self.node), || Ok(self.node.read(&self.log)? == text))
    }
}
