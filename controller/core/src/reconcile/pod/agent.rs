//! Makes way for a new agent where the old one cannot end.
//!
//! A thread that waits for a frozen or hung disk cannot be killed, and a DaemonSet starts no pod beside one that is
//! still there. The old process runs no more code, and keeps the lock of that one disk.

use std::time::Duration;

use tokio::time::Instant;

use super::plan::Plan;
use crate::{
    model::{Cache, Pod},
    runtime::{Event, Reason, Write},
};

/// After its grace period, in seconds.
const TIME_TO_END: i64 = 10;
/// Longer than any restart, or than the agents take to find a new leader.
const AWAY_FOR_LONG: Duration = Duration::from_secs(45);

/// `now` is in seconds since 1970, as is the end of the pod's grace period.
pub fn decide(cache: &Cache, pod: &Pod, ends_by: Option<i64>, waited: Duration, now: i64) -> Plan {
    let node = pod.node.as_ref().and_then(|name| cache.nodes.get(name));
    let Some(node) = node.filter(|node| node.ready && !cache.agents.contains(&node.name)) else {
        return Plan::default();
    };
    let later = |wait| Plan { recheck: Some(wait), ..Plan::default() };
    let (name, namespace) = (&pod.key.name, &pod.key.namespace);
    match (ends_by.map(|time| time.saturating_add(TIME_TO_END).saturating_sub(now)), cache.detached_at.get(&node.name))
    {
        (Some(left @ 1..), _) => later(Duration::from_secs(left.unsigned_abs())),
        (Some(_), _) => {
            let message = format!(
                "Pod {name} has not ended in time, as when one of the node's disks is frozen or hangs. It is removed by \
                 force, so that a new agent serves the other disks"
            );
            let removal = Write::RemovePod { pod: pod.key.clone(), uid: pod.uid.clone(), at_once: true };
            let event = Some(Event::warning(node, Reason::AgentStuck, message));
            Plan { event, writes: vec![removal], ..Plan::default() }
        }
        (None, Some(since)) => match AWAY_FOR_LONG.checked_sub(waited.min(Instant::now() - *since)) {
            Some(left) if !left.is_zero() => later(left),
            _ => {
                let message = format!(
                    "The agent has gone away, so none of the node's disks is served. If a frozen or hung disk keeps it \
                     from restarting, run `kubectl delete pod -n {namespace} {name} --force`"
                );
                Plan::telling(Event::warning(node, Reason::AgentStuck, message))
            }
        },
        (None, None) => Plan::default(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        keys,
        model::{Change, Node},
    };

    #[tokio::test(start_paused = true)]
    async fn only_an_overdue_pod_with_no_stream_is_removed_and_a_long_absence_names_the_command() {
        let node = json!({"metadata": {"name": "a"}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        let node = Node::digest(serde_json::from_value(node).unwrap()).unwrap();
        let labels = json!({keys::APP_NAME: "holdfast", keys::APP_COMPONENT: "agent"});
        let pod = json!({
            "metadata": {"namespace": "own", "name": "p", "labels": labels},
            "spec": {"nodeName": "a", "containers": []},
        });
        let digest = |own| Pod::digest(serde_json::from_value(pod.clone()).unwrap(), own).unwrap();
        let (pod, name, mut cache) = (digest("own"), node.name.clone(), Cache::default());
        assert_eq!((pod.agent(), digest("other").agent()), (Some(None), None));
        cache.apply(Change::Node(name.clone(), Some(node)));
        cache.apply(Change::Attached(name.clone(), Instant::now()));
        let removals = |cache: &Cache, ends_by| decide(cache, &pod, ends_by, AWAY_FOR_LONG, 100).writes.len();
        assert_eq!(removals(&cache, Some(0)), 0);

        cache.apply(Change::Detached(name, Instant::now()));
        assert_eq!([None, Some(91), Some(90)].map(|ends_by| removals(&cache, ends_by)), [0, 0, 1]);
        assert!(decide(&cache, &pod, None, AWAY_FOR_LONG, 100).event.is_none());
        tokio::time::advance(AWAY_FOR_LONG).await;
        let event = decide(&cache, &pod, None, AWAY_FOR_LONG, 100).event.unwrap();
        assert!(event.message.contains("kubectl delete pod -n own p --force"));
    }
}
