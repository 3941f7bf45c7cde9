//! Where a volume follows its pod to: a node that has yet to come, and one with room in each pool.

use anyhow::Result;
use holdfast_integration::{HOSTNAME, Node, Pool, SHARED_NODE, Test, node_of};
use serde_json::json;

use super::follow::{following, placeholders};

#[test]
fn a_placeholder_waits_for_a_node_of_the_pool_in_terms_that_karpenter_takes() -> Result<()> {
    Test::with_own_node(|t, node| {
        let (disk, zone) = (t.unique_name(), t.unique_name());
        t.label(node, &disk, Some("fast"))?;
        t.label(node, &zone, Some("east"))?;
        let pool = t.pool().with(json!({"nodeSelector": {&disk: "fast"}})).create()?;
        let topologies = json!([{"matchLabelExpressions": [{"key": zone, "values": ["east"]}]}]);
        let class = following(t).pool(&pool).with(json!({"allowedTopologies": topologies})).create()?;
        let ((claim, volume), watch) = (t.claim("data", &class).provision(node)?, placeholders(t)?);
        volume.write("file", "result")?;

        let elsewhere = json!({"matchExpressions": [{"key": HOSTNAME, "operator": "NotIn", "values": [node.0]}]});
        let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [elsewhere]}});
        let pod =
            t.pod("app").mount(&claim).spec(json!({"affinity": {"nodeAffinity": required}})).start("cat /data/file")?;
        let placeholder = watch.first()?;
        holdfast_integration::Events::of(&placeholder).warning("FailedScheduling", &[])?;
        pod.events().warning("FollowWaiting", &["No other node would do"])?;
        let affinity = &json!(placeholder.spec)["affinity"]["nodeAffinity"];
        let terms = &affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"];
        for term in terms.as_array().unwrap().iter().map(ToString::to_string) {
            assert!(term.contains(&disk) && term.contains(&zone), "{term}");
            assert!(!term.contains(HOSTNAME) && !term.contains("matchFields"), "{term}");
        }
        assert_eq!(watch.seen().iter().map(node_of).collect::<Vec<_>>(), [None]);

        // To the scheduler and to Holdfast, this is a node of the pool that joins.
        t.label(SHARED_NODE, &zone, Some("east"))?;
        t.label(SHARED_NODE, &disk, Some("fast"))?;
        let finished = pod.finish()?;
        assert_eq!((&*finished.node, &*finished.output), (SHARED_NODE.0, "result"));
        assert!(watch.seen().iter().filter_map(node_of).all(|name| name == SHARED_NODE.0));
        claim.delete_and_wait_erased()
    })
}

/// A pool that has a disk of 16Mi to itself on each of two nodes.
fn small_pool(t: &Test, node: Node) -> Result<Pool> {
    let (path, rules) = (t.unique_path(), json!({"ephemeral": true, "reserve": 0}));
    for node in [node, SHARED_NODE] {
        t.mount(node, "-t tmpfs -o size=16m tmpfs", &path)?;
    }
    let pool = t.pool().at(&path).only_on(node).with(rules.clone()).create()?;
    t.pool().extending(&pool).at(&path).only_on(SHARED_NODE).with(rules).create()
}

#[test]
fn claims_of_two_pools_are_made_and_follow_where_each_fits_its_own() -> Result<()> {
    Test::with_own_node(|t, node| {
        let claim = |name| {
            let class = following(t).pool(&small_pool(t, node)?).parameter("cleanup", "agent").create()?;
            t.claim(name, &class).size("12Mi").create()
        };
        let (data, log) = (claim("data")?, claim("log")?);
        let pod = |node| t.pod("app").on(node).mount(&data).mount(&log);
        pod(node).run("echo one >/data/file; echo two >/log/file")?;
        assert_eq!(pod(SHARED_NODE).run("cat /data/file /log/file")?.output, "one\ntwo");
        t.moves()?.iter().try_for_each(|it| it.wait("Succeeded", &[]))
    })
}

#[test]
fn a_volume_does_not_follow_to_where_the_pods_new_claim_cannot_be_made() -> Result<()> {
    Test::with_own_node(|t, node| {
        let (claim, _) = t.claim("data", &following(t).pool(&t.pool().create()?).create()?).provision(node)?;
        let pool = t.pool().only_on(node).create()?;
        let scratch = t.claim("scratch", &t.class().pool(&pool).create()?).create()?;
        let pod = t.pod("app").on(SHARED_NODE).mount(&claim).mount(&scratch).start("echo done")?;
        pod.events().warning("FollowWaiting", &["No other node would do"])?;
        t.pool().extending(&pool).only_on(SHARED_NODE).create()?;
        assert_eq!(pod.finish()?.node, SHARED_NODE.0);
        t.moves()?.iter().try_for_each(|it| it.wait("Succeeded", &[]))
    })
}
