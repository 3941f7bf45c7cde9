//! A StatefulSet whose pods write all the time, and the proof that none of their writes is lost.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use serde_json::json;

use crate::lab::kubectl;
use crate::{Claim, Class, Node, Objects, PodDraft, Test, Undo, pod_status::is_ready, wait_until};

/// Each number goes into a page of a large file, to the end of a log, and then to the node's own disk as a receipt. A pod
/// goes on from the log's last number, so a write that was lost shows as a receipt that was given twice.
const SCRIPT: &str = r#"cd /data
[ -e log ] || { head -c 8388608 /dev/zero | tr '\0' ' ' >pages; : >log; }
[ "$(tr -d ' ' <pages | sort -n)" = "$(tail -n 1024 log)" ] || { echo 'the pages and the log differ'; exit 1; }
number=$(tail -n 1 log)
trap stop=yes TERM
until [ "$stop" ] && [ ! -e /tmp/linger ]; do
  number=$((number + 1))
  printf '%-15s\n' $number | dd of=pages bs=8k seek=$((number * 37 % 1024)) conv=notrunc status=none
  echo $number >>log
  echo $number >>/receipts/$HOSTNAME
  : >/tmp/ready
  usleep 100000
done
exit 0"#;

/// The StatefulSet `db`.
pub struct Scribes {
    namespace: String,
    receipts: String,
    pods: Objects<Pod>,
}

impl Test {
    /// Starts one replica on each of `homes`, with the claim `data-db-<ordinal>`, and waits until all write.
    pub fn scribes(&self, class: &Class, homes: &[Node], pod: PodDraft) -> Result<(Scribes, Vec<Claim>)> {
        let claim = |(ordinal, node): (usize, &Node)| {
            self.claim(&format!("data-db-{ordinal}"), class).size("32Mi").provision(*node).map(|it| it.0)
        };
        let claims = homes.iter().enumerate().map(claim).collect::<Result<_>>()?;
        let (namespace, receipts) = (self.namespace().to_owned(), self.unique_path());
        let pod = pod.volume("receipts", json!({"hostPath": {"path": receipts, "type": "DirectoryOrCreate"}}));
        let pod = pod.spec(json!({"terminationGracePeriodSeconds": 120}));
        let replicas = self.stateful_set(homes.len().try_into()?, class, &["data"], pod, SCRIPT)?;
        (0..).zip(homes).try_for_each(|(ordinal, _)| replicas.ready(ordinal).map(drop))?;
        Ok((Scribes { pods: Objects::within(&namespace), namespace, receipts }, claims))
    }

    /// Makes a PodDisruptionBudget for the StatefulSet `db`.
    pub fn budget(&self, min_available: u32) -> Result<Undo> {
        let budgets = Objects::<PodDisruptionBudget>::within(self.namespace());
        let spec = json!({"minAvailable": min_available, "selector": {"matchLabels": {"app": "db"}}});
        budgets.create(json!({"metadata": {"name": "db"}, "spec": spec}))?;
        Ok(self.restore_later(move || budgets.delete("db")))
    }
}

impl Scribes {
    /// The UID of a replica's pod, unless that is not Ready.
    pub fn ready_uid(&self, ordinal: usize) -> Result<Option<String>> {
        Ok(self.pods.find(&format!("db-{ordinal}"))?.filter(is_ready).and_then(|pod| pod.uid()))
    }

    /// Runs a script in a replica.
    pub fn exec(&self, ordinal: usize, script: &str) -> Result<String> {
        kubectl(&["exec", "-n", &self.namespace, &format!("db-{ordinal}"), "--", "sh", "-ec", script])
    }

    /// Has the first replica go on writing after it is told to stop, or lets it stop.
    pub fn linger(&self, lingers: bool) -> Result<()> {
        // In the background, since the pod's end would fail the command.
        self.exec(0, if lingers { "touch /tmp/linger" } else { "(sleep 1; rm /tmp/linger) >/dev/null 2>&1 &" })
            .map(drop)
    }

    /// Waits until a replica writes on `node`, and checks that it has all that it wrote on that and on `earlier` ones.
    pub fn verify(&self, ordinal: usize, node: Node, earlier: &[Node]) -> Result<()> {
        let name = format!("db-{ordinal}");
        let is_there = |pod: &Pod| is_ready(pod) && crate::node_of(pod) == Some(node.0);
        wait_until(&format!("{name} is Ready on {node}"), || {
            Ok(self.pods.find(&name)?.is_some_and(|it| is_there(&it)))
        })?;
        let mut receipts = Vec::new();
        for node in earlier.iter().chain([&node]) {
            let given = numbers(&node.read(&format!("{}/{name}", self.receipts))?)?;
            receipts.extend(given);
        }
        receipts.sort_unstable();
        let log = numbers(&self.exec(ordinal, "cat /data/log")?)?;
        ensure!(log.iter().copied().eq(1..=log.len()), "the log of {name} has a gap: {log:?}");
        ensure!(log.starts_with(&receipts), "the log of {name} ends at {:?}; receipts: {receipts:?}", log.last());
        Ok(())
    }
}

fn numbers(text: &str) -> Result<Vec<usize>> {
    Ok(text.lines().map(str::parse).collect::<Result<_, _>>()?)
}
