//! `onNodeLoss: recreate`. One test only: two lost nodes at once could engage the brake, and wait for each other.

use anyhow::Result;
use holdfast_integration::lab::lab;
use holdfast_integration::{Claim, Events, SHARED_NODE, Test, Volume, node_of};
use kube::ResourceExt;

use super::{filled, impatient};
use crate::NONE;

const TEMPLATES: [&str; 2] = ["data", "log"];

#[test]
fn replicas_of_a_lost_node_start_again_one_by_one_and_their_old_data_is_kept() -> Result<()> {
    Test::shared(|t| {
        let (node, pool) = (t.add_node("lost", "lost")?, t.pool().create()?);
        let class = impatient(t, &pool, "recreate")?;
        let replica = |ordinal, node| -> Result<Vec<(Claim, Volume)>> {
            TEMPLATES.iter().map(|name| filled(t, &format!("{name}-db-{ordinal}"), &class, node)).collect()
        };
        let (first, bystander, last) = (replica(0, node)?, replica(1, SHARED_NODE)?, replica(2, node)?);
        let (unowned, _) = filled(t, "unowned", &class, node)?;
        let pod = t.pod("db").on(node).on(SHARED_NODE);
        let replicas = t.stateful_set(3, &class, &TEMPLATES, pod, "until [ -e /data/file ]; do sleep 1; done")?;
        let pods = [replicas.ready(0)?, replicas.ready(1)?, replicas.ready(2)?];

        lab(&["stop-node", node.0])?;
        first[0].0.events().warning("NodeDown", &[node.0])?;
        last[1].0.events().warning("NodeDown", &[node.0])?;
        assert!(first[0].0.stands()? && first[0].1.reclaim_policy()? == "Delete", "NotReady is no loss");

        node.vanish()?;
        for (ordinal, lost) in [(0, &first), (2, &last)] {
            for (claim, volume) in lost {
                claim.wait_gone()?;
                assert_eq!(volume.reclaim_policy()?, "Retain");
                volume.events().warning("Recreating", &[&claim.name()])?;
            }
            let heir = t.claim_named(&lost[0].0.name())?;
            let empty = heir.volume()?;
            assert_eq!(empty.node.existing(&format!("{}/*", empty.path))?, NONE);
            if ordinal == 0 {
                last[0].0.events().warning("RecreateWaiting", &["recreated first"])?;
                assert!(last[0].0.stands()? && last[1].0.stands()?, "the first is not Ready yet");
            }
            empty.write("file", "restored")?;
            heir.events().normal("Recreated", &[&lost[0].1.name])?;

            let pod = replicas.ready(ordinal)?;
            assert_eq!(node_of(&pod), Some(SHARED_NODE.0));
            let errors = Events::of(&pod).messages("FailedScheduling")?;
            assert!(!errors.iter().any(|error| error.contains("being deleted")), "{errors:?}");
        }
        unowned.events().warning("RecreateWaiting", &["nothing would make it again"])?;
        unowned.events().warning("NodeGone", &["unless an Event RecreateWaiting"])?;
        assert!(unowned.stands()? && bystander[0].0.stands()?);
        assert_eq!(replicas.ready(1)?.uid(), pods[1].uid());

        node.boot()?;
        for (_, volume) in first.iter().chain(&last) {
            volume.wait_orphan_on(node)?;
            assert_eq!(volume.read("file")?, "precious");
        }
        Ok(())
    })
}
