//! What a standby holds, and what is said of it.

use anyhow::{Context, Result};
use holdfast_integration::local_path::Release;
use holdfast_integration::{SHARED_NODE, Test, plugin, wait_for, wait_until};
use serde_json::{Value, json};

use super::{Standby, every_second, pool_of, pool_with_shared_node, set_interval, wait_no_trace, write_through};
use crate::moves::{LIST, fill};

fn listed(t: &Test) -> Result<Value> {
    let text = plugin::run(&["volumes", "-n", t.namespace(), "-o", "json"])?;
    let mut printed: Value = serde_json::Deserializer::from_str(&text).into_iter().next().context("no JSON")??;
    Ok(printed["items"][0]["standby"].take())
}

#[test]
fn a_volume_that_exists_gets_a_standby_which_follows_every_change_and_goes_when_it_is_switched_off() -> Result<()> {
    Test::with_own_node(|t, node| {
        let pool = pool_with_shared_node(t, node)?;
        let (claim, volume) = t.claim("data", &t.class().pool(&pool).create()?).provision(node)?;
        fill(node, &volume.path)?;
        // Rounds keep further names of a standby's files.
        let script = LIST.replace(" %n", "") + "; find . -samefile file -o -samefile holes | sort";
        let listing = || node.sh(&format!("cd {}; {script}", volume.path));
        assert_eq!((pool.traces(SHARED_NODE)?.len(), listed(t)?), (0, Value::Null));

        set_interval(&volume, "1s")?;
        claim.events().normal("StandbyReady", &[SHARED_NODE.0])?;
        let standby = Standby::of(&claim)?;
        assert_eq!(wait_for("a look at the standby", || standby.look(&script))?, listing()?);
        let changes = "echo more >>file; mv dir/empty moved; rm program; mkdir program; chmod 700 dir; ln holes twin";
        node.sh(&format!("cd {}; {changes}", volume.path))?;
        standby.wait(&script, &listing()?)?;

        // It is as young as the latest look at the volume, although nothing is sent.
        let first = wait_for("an instant", || Ok(listed(t)?["instant"].as_str().map(str::to_owned)))?;
        wait_until("a later instant is listed", || Ok(listed(t)?["instant"] != first))?;
        assert_eq!((&listed(t)?["node"], &listed(t)?["every"]), (&json!(SHARED_NODE.0), &json!("1s")));
        let explained = plugin::run(&["explain", "data", "-n", t.namespace()])?;
        assert!(explained.contains(&format!("Its standby on node {SHARED_NODE} is of 20")), "{explained}");

        set_interval(&volume, "0s")?;
        wait_no_trace(&pool, SHARED_NODE)?;
        wait_until("the mirror is erased", || Ok(pool.traces(node)?.len() == 2))?;
        assert_eq!(volume.read("file")?, "precious\nmore");
        Ok(())
    })
}

#[test]
fn an_adopted_volume_has_a_standby_too_which_is_erased_with_it() -> Result<()> {
    Test::with_own_node(|t, node| {
        let base = t.unique_path();
        let paths = [node, SHARED_NODE].map(|it| json!({"node": it.0, "paths": [base]}));
        let (class, path) = (t.guest_class(json!({"nodePathMap": paths}), json!({}))?, format!("{base}/old"));
        node.write(&format!("{path}/file"), "old")?;
        let (claim, old) = t.old_volume("data", &class, (Release::V37, node, &path), json!({}))?;
        set_interval(&old.adopted()?, "1s")?;
        write_through(&claim, "precious")?;

        claim.delete_and_wait_erased()?;
        wait_until("its standby and its mirror are erased", || {
            let left = [node, SHARED_NODE].map(|it| it.existing(&format!("{base}/.holdfast/*/*")));
            left.into_iter().try_fold(true, |is_empty, left| Ok(is_empty && left?.is_empty()))
        })
    })
}

#[test]
fn a_standby_that_falls_behind_says_why_and_stays_whole() -> Result<()> {
    Test::with_own_node(|t, node| {
        let path = t.unique_path();
        let small = t.disk_of(SHARED_NODE, &path, "64M", "mkfs.ext4 -q -m 0")?;
        let pool = pool_of(t, [node, SHARED_NODE], &format!("{path}/pool"))?;
        let (claim, volume) = t.claim("data", &every_second(t, &pool).create()?).size("8Mi").provision(node)?;
        let standby = write_through(&claim, "first")?;
        let most = (small.free_bytes()? - (12 << 20)).to_string();
        let large = t.claim("large", &t.class().pool(&pool).create()?).size(&most).on(SHARED_NODE).create()?;
        large.wait_handed_back(&["other volumes hold 8Mi"])?;

        let cut = t.cut_transfers(node)?;
        volume.write("file", "second")?;
        claim.events().warning("StandbyBehind", &["is behind, because", "connect"])?;
        let explained = plugin::run_under(&[], &["explain", "data", "-n", t.namespace()])?.text;
        assert!(explained.contains("is behind, because"), "{explained}");
        standby.wait("cat file", "first")?;
        node.sh(&format!("head -c 100M /dev/urandom >{}/more", volume.path))?;
        cut.undo()?;

        claim.events().warning("StandbyBehind", &["is behind, because", "room"])?;
        standby.wait("cat file; ls", "first\nfile")?;
        node.sh(&format!("rm {}/more", volume.path))?;
        standby.wait("cat file; ls", "second\nfile")
    })
}

#[test]
fn a_move_to_the_standbys_node_starts_from_it_and_the_standby_changes_sides() -> Result<()> {
    Test::with_own_node(|t, node| {
        let pool = pool_with_shared_node(t, node)?;
        let (claim, volume) = t.claim("data", &every_second(t, &pool).create()?).size("64Mi").provision(node)?;
        node.sh(&format!("head -c 48M /dev/urandom >{}/large", volume.path))?;
        write_through(&claim, "first")?;
        set_interval(&volume, "1h")?;
        let sum = node.sh(&format!("cd {}; echo second >file; echo end >>large; sha256sum *", volume.path))?;

        // What the node sends out, and not what it takes in once it has the standby.
        let counter = "FORWARD -o eth0 -p tcp --dport 9500:9531";
        t.restore_later(move || node.sh(&format!("iptables -D {counter}")).map(drop));
        node.sh(&format!("iptables -I {counter}"))?;
        t.start_move(&claim, SHARED_NODE)?.wait("Succeeded", &[])?;
        let sent: u64 = node.sh("iptables -nvxL FORWARD | awk '/dpts:9500/ {print $2; exit}'")?.parse()?;
        let moved = claim.volume()?;
        assert_eq!(SHARED_NODE.sh(&format!("cd {}; sha256sum *", moved.path))?, sum);
        assert!(sent < 24 << 20, "{sent} bytes were sent");

        let standby = Standby::of(&claim)?;
        assert_eq!(standby.node, node);
        standby.wait("sha256sum *", &sum)?;
        claim.delete_and_wait_erased()?;
        [node, SHARED_NODE].into_iter().try_for_each(|node| wait_no_trace(&pool, node))
    })
}
