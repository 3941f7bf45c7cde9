//! Where standbys go, and when `onNodeLoss: failover` holds back.

use anyhow::Result;
use holdfast_integration::lab::lab;
use holdfast_integration::{NODES, Test, wait_until};
use serde_json::json;

use crate::moves::{fill, list};
use crate::standby::{Standby, every_second, pool_of, wait_no_trace, write_through};

const ZONE: &str = "topology.kubernetes.io/zone";

#[test]
fn a_standby_is_in_another_zone_where_the_pod_could_run_and_leaves_a_node_that_retires_or_is_lost() -> Result<()> {
    Test::exclusive(|t| {
        let ([home, near, unsuited], far) = (NODES, t.add_node("far", "far")?);
        for (node, zone, suits) in [(home, "a", "yes"), (near, "a", "yes"), (unsuited, "b", "no"), (far, "b", "yes")] {
            for (key, value) in [(ZONE, zone), ("suits", suits)] {
                // The labels of the new node go with it.
                if node == far { node.set_label(key, Some(value))? } else { drop(t.label(node, key, Some(value))?) }
            }
        }
        let pool = t.pool().create()?;
        let claim = t.claim("data", &every_second(t, &pool).parameter("onNodeLoss", "failover").create()?).create()?;
        let others = [t.cordon(near)?, t.cordon(far)?];
        t.pod("db").mount(&claim).spec(json!({"nodeSelector": {"suits": "yes"}})).run_and_stay("")?;
        claim.events().warning("StandbyBehind", &["no whole standby", "no other node can take it"])?;
        others.iter().rev().try_for_each(|it| it.undo())?;
        let wait_on = |node| wait_until(&format!("the standby is on {node}"), || Ok(Standby::of(&claim)?.node == node));
        assert_eq!(write_through(&claim, "first")?.node, far);

        let retiring = t.label(far, "holdfast.storage/retire", Some("true"))?;
        wait_on(near)?;
        Standby::of(&claim)?.wait("cat file", "first")?;
        wait_no_trace(&pool, far)?;
        retiring.undo()?;
        let retiring = t.label(near, "holdfast.storage/retire", Some("true"))?;
        wait_on(far)?;
        wait_no_trace(&pool, near)?;
        retiring.undo()?;

        far.vanish()?;
        wait_on(near)?;
        write_through(&claim, "second").map(drop)
    })
}

#[test]
fn a_failover_waits_for_a_real_loss_for_a_whole_standby_and_within_max_share() -> Result<()> {
    Test::exclusive(|t| {
        let (node, spare) = (t.add_node("doomed", "doomed")?, NODES[1]);
        let (paired, lone) = (pool_of(t, [node, spare], &t.unique_path())?, t.pool().only_on(node).create()?);
        let provision = |name, pool| {
            let class = every_second(t, pool).parameter("onNodeLoss", "failover").parameter("nodeLossGrace", "1s");
            anyhow::Ok(t.claim(name, &class.create()?).provision(node)?.0)
        };
        let (guarded, bare) = (provision("guarded", &paired)?, provision("bare", &lone)?);
        fill(node, &guarded.volume()?.path)?;
        write_through(&guarded, "precious")?;
        node.sh(&format!("touch {}/last", guarded.volume()?.path))?;
        Standby::of(&guarded)?.wait("ls last", "last")?;
        let listing = list(&guarded.volume()?)?;
        let bound = |share: &str| t.set_config("nodeLoss", json!({"maxShare": share}));
        bound("10%")?;

        lab(&["stop-node", node.0])?;
        guarded.events().warning("NodeDown", &[node.0])?;
        assert!(t.moves()?.is_empty(), "NotReady is no loss");
        node.vanish()?;
        guarded.events().warning("FailoverWaiting", &["nodeLoss.maxShare"])?;
        assert!(t.moves()?.is_empty());

        bound("40%")?;
        guarded.events().warning("FailedOver", &[spare.0])?;
        assert_eq!(list(&guarded.volume()?)?, listing);
        assert_eq!(t.pod("reader").mount(&guarded).run("cat /guarded/file")?.output, "precious");
        bare.events().warning("FailoverWaiting", &["has no standby"])?;
        assert!(bare.stands()? && bare.volume()?.node == node);
        bare.volume()?.discard()
    })
}
