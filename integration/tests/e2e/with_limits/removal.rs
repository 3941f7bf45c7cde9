//! Holdfast is removed in the middle of moves, with no warning.

use anyhow::Result;
use holdfast_integration::lab::kubectl;
use holdfast_integration::product::{self, NAMESPACE};
use holdfast_integration::{NODES, Test, wait_until};
use serde_json::json;

use super::{block_claim, install, limited, switch_on, with_manifest};

const SUMS: &str = "sha256sum /small/* /plain/* /image/* /dev/block";

#[test]
fn deleting_the_namespace_or_the_manifest_in_mid_move_ends_and_leaves_every_volume_usable() -> Result<()> {
    switch_on()?;
    Test::exclusive(|t| {
        let (pool, [source, target, _]) = (t.pool().create()?, NODES);
        t.bound_moves(json!({"bandwidth": "256Ki", "maxPerNode": 4}))?;
        let config =
            kubectl(&["-n", NAMESPACE, "get", "configmap/holdfast-config", r"-o=jsonpath={.data.config\.yaml}"])?;
        let class = t.class().pool(&pool).create()?;
        let small = t.claim("small", &class).provision(source)?.0;
        let plain = t.claim("plain", &class).provision(source)?.0;
        let image = t.claim("image", &limited(t, &pool, "image")?).size("32Mi").provision(source)?.0;
        let block = block_claim(t, "block", &class, source)?;
        let run = |name, script: &str| {
            t.pod(name).mount(&small).mount(&plain).mount(&image).device(&block).run(script).map(|it| it.output)
        };
        let fill = "for it in /plain/file /image/file /dev/block; do dd if=/dev/urandom of=$it bs=1M count=16 conv=fsync 2>/dev/null; done";
        let mut sums = run("filler", &format!("{fill}; echo 1 >/small/file; {SUMS}"))?;

        let delete_namespace = || kubectl(&["delete", "namespace", NAMESPACE, "--timeout=90s"]).map(drop);
        let delete_manifest = || with_manifest("delete --ignore-not-found --timeout=90s");
        for (name, remove) in [("namespace", &delete_namespace as &dyn Fn() -> _), ("manifest", &delete_manifest)] {
            let (large, group) = ([t.start_move(&image, target)?, t.start_move(&block, target)?], ["plain", "small"]);
            let [slow, quick] = group.map(|claim| t.start_move_together(claim, &group, target));
            let (slow, quick) = (slow?, quick?);
            large.iter().chain([&slow]).try_for_each(|it| it.wait_progress().map(drop))?;
            quick.wait("Copying", &["plain", "together"])?;

            let (config, handle) = (config.clone(), t.config()?);
            let reinstall = t.restore_later(move || {
                install().and_then(|()| product::wait_for_controllers()).and_then(|()| handle.write(&config))
            });
            remove()?;
            let before_and_after = run(name, &format!("{SUMS}; echo; echo {name} >/small/file; {SUMS}"))?;
            let (before, after) = before_and_after.split_once("\n\n").unwrap_or_default();
            assert_eq!(before, sums, "after deleting the {name}");
            sums = after.to_owned();

            reinstall.undo()?;
            // The copy of `small` is whole, and lacks that write.
            for it in t.moves()? {
                wait_until("the move has ended", || it.has_ended())?;
                assert_ne!(it.now()?["phase"], "Succeeded");
            }
            wait_until("the copies are gone", || Ok(pool.traces(target)?.is_empty()))?;
            t.moves()?.iter().try_for_each(|it| it.cancel())?;
        }
        assert_eq!(run("reader", SUMS)?, sums);
        Ok(())
    })
}
