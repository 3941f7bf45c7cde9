//! What happens in the middle of a copy, which a low bandwidth makes last.

use anyhow::Result;
use holdfast_integration::{Claim, NODES, Node, Pool, Test, Volume, wait_until};
use kube::ResourceExt;
use serde_json::json;

use crate::moves::clones::clone_of;

const MI: u64 = 1 << 20;

fn large(t: &Test, pool: &Pool, name: &str, node: Node) -> Result<(Claim, Volume, String)> {
    let class = t.class().pool(pool).parameter("followPod", "true").parameter("followAfter", "0s").create()?;
    let (claim, volume) = t.claim(name, &class).provision(node)?;
    node.sh(&format!("head -c 24M /dev/urandom >{}/file", volume.path))?;
    let sum = checksum(&volume)?;
    Ok((claim, volume, sum))
}

fn checksum(volume: &Volume) -> Result<String> {
    volume.node.sh(&format!("sha256sum <{}/file", volume.path))
}

fn wait_no_trace(pool: &Pool, nodes: &[Node]) -> Result<()> {
    nodes
        .iter()
        .try_for_each(|node| wait_until(&format!("nothing is left on {node}"), || Ok(pool.traces(*node)?.is_empty())))
}

#[test]
fn a_pod_a_deletion_or_an_uncordon_cancels_a_move_and_leaves_the_source_in_service() -> Result<()> {
    Test::exclusive(|t| {
        let (pool, [source, target, _]) = (t.pool().create()?, NODES);
        t.bound_moves(json!({"bandwidth": "1Mi", "maxPerNode": 1}))?;
        let ((claim, volume, sum), (other, ..)) = (large(t, &pool, "data", source)?, large(t, &pool, "other", source)?);

        let first = t.start_move(&claim, target)?;
        assert!(first.wait_progress()? < 12 * MI);
        let second = t.start_move(&other, target)?;
        second.wait("Copying", &["Waiting"])?;
        let writer = t.pod("writer").mount(&claim).start("echo late >/data/note")?;
        first.wait("Cancelled", &["writer"])?;
        second.wait_progress()?;
        second.cancel()?;
        assert_eq!(writer.finish()?.node, source.0);

        let [one, two] = ["data", "other"].map(|claim| t.start_move_together(claim, &["data", "other"], target));
        let (one, two) = (one?, two?);
        [&one, &two].iter().try_for_each(|it| it.wait("Copying", &[]))?;
        two.cancel()?;
        one.wait("Cancelled", &["together", "deleted"])?;
        other.events().normal("MoveCancelled", &[&two.name_any(), "was deleted"])?;

        let cordon = t.cordon(source)?;
        let reader = t.pod("reader").mount(&claim).start("cat /data/note")?;
        let following = holdfast_integration::wait_for("a move to follow", || {
            Ok(t.moves()?.into_iter().find(|it| !it.spec["follows"].is_null()))
        })?;
        following.wait_progress()?;
        cordon.undo()?;
        following.wait("Cancelled", &[])?;
        let finished = reader.finish()?;
        assert_eq!((&*finished.node, &*finished.output, checksum(&volume)?), (source.0, "late", sum));
        wait_no_trace(&pool, &NODES[1..])
    })
}

#[test]
fn a_move_outlasts_a_cut_link_and_a_clone_the_deletion_of_its_source() -> Result<()> {
    Test::exclusive(|t| {
        let (pool, [source, target, third]) = (t.pool().create()?, NODES);
        t.bound_moves(json!({"bandwidth": "4Mi"}))?;
        let ((claim, _, sum), (original, _, original_sum)) =
            (large(t, &pool, "data", source)?, large(t, &pool, "original", third)?);
        let (moving, class) = (t.start_move(&claim, target)?, t.class().pool(&pool).create()?);
        moving.wait_progress()?;
        let mended = t.cut_transfers(source)?;
        moving.wait("Copying", &["Trying again"])?;
        mended.undo()?;

        let copy = clone_of(t, "copy", &class, "original").on(target).create()?;
        copy.events().normal("Cloning", &[third.0])?;
        original.delete()?;
        assert_eq!((t.volume_names()?.len(), checksum(&copy.volume()?)?), (2, original_sum));
        moving.wait("Succeeded", &[])?;
        assert_eq!(checksum(&claim.volume()?)?, sum);
        original.wait_gone()?;
        wait_no_trace(&pool, &[source, third])
    })
}
