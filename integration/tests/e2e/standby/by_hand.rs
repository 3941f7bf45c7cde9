//! `kubectl holdfast failover`, and a volume that returns after it.

use anyhow::{Context, Result, ensure};
use holdfast_integration::plugin::{self, wait_listed};
use holdfast_integration::{SHARED_NODE, Test, node_of, wait_for, wait_until};

use super::{Standby, every_second, pool_of};

/// No instant has a number in the log that the data lacks, or more than one in the data that the log lacks.
pub const WRITER: &str = r#"touch /data/n /log/n /tmp/ready; trap exit TERM
while :; do date +%s >>/data/n; date +%s >>/log/n; usleep 20000; done"#;

#[test]
fn the_claims_of_a_pod_fail_over_together_by_hand_and_their_old_copies_are_kept() -> Result<()> {
    Test::with_own_node(|t, node| {
        let (ns, path) = (t.namespace(), t.unique_path());
        let disk = t.disk_of(node, &path, "400M", "mkfs.xfs -q")?;
        let class = every_second(t, &pool_of(t, [node, SHARED_NODE], &format!("{path}/pool"))?).create()?;
        let [data, log] = ["data", "log"].map(|name| t.claim(name, &class).provision(node));
        let ((data, old), (log, _)) = (data?, log?);
        let pod = || t.pod("db").on(node).on(SHARED_NODE).mount(&data).mount(&log);
        let writer = pod().run_and_stay(WRITER)?;
        for claim in [&data, &log] {
            Standby::of(claim)?.wait("[ $(wc -l <n) -gt 50 ] && echo many", "many")?;
        }
        wait_until("the two are listed with one instant", || {
            let instants =
                Vec::from_iter(plugin::list("volumes", ns)?.into_iter().map(|it| it["standby"]["instant"].clone()));
            Ok(instants[0].is_string() && instants[0] == instants[1])
        })?;
        let failover = ["failover", "log", "-n", ns];
        assert!(plugin::refusal(&[&failover[..], &["--yes"]].concat())?.contains("is in order"));

        let cut = t.cut_transfers(node)?;
        old.write("late", "only here")?;
        writer.delete()?;
        disk.unmount()?;
        cut.undo()?;
        let plan = wait_for("a plan", || Ok(Some(plugin::refusal(&failover)?).filter(|it| it.contains("--yes"))))?;
        for claim in ["data", "log"] {
            assert!(plan.contains(&format!("{ns}/{claim}: fail over from node {node}")), "{plan}");
        }
        assert!(plan.contains(" ago") && t.moves()?.is_empty(), "{plan}");
        plugin::run(&[&failover[..], &["--yes"]].concat())?;

        let instant = |message: String| Some(message.split_once("the data of ")?.1.split_once(',')?.0.to_owned());
        let [of_data, of_log] = [&data, &log].map(|it| it.events().warning("FailedOver", &[SHARED_NODE.0]));
        let of_data = instant(of_data?).context("the Event names no instant")?;
        assert_eq!(Some(&of_data), instant(of_log?).as_ref());
        let reader = pod().run_and_stay("")?;
        assert_eq!(node_of(&reader.get()?), Some(SHARED_NODE.0));
        let number = |script: &str| anyhow::Ok(reader.exec(script)?.parse::<i64>()?);
        let (in_data, in_log) = (number("wc -l </data/n")?, number("wc -l </log/n")?);
        ensure!(in_log > 50 && (0..=1).contains(&(in_data - in_log)), "{in_data} in the data, {in_log} in the log");
        let seconds: i64 = SHARED_NODE.sh(&format!("date +%s -d {of_data}"))?.parse()?;
        assert!(number("tail -n 1 /data/n")? <= seconds);
        assert_eq!(reader.exec("ls /data")?, "n");

        disk.mount()?;
        data.events().warning("OldPrimaryKept", &[node.0, "stays in the trash"])?;
        let rows = wait_listed("trash", ns, 2)?;
        let row = rows.iter().find(|it| it["claim"] == "data").with_context(|| format!("{rows:?}"))?;
        plugin::run(&["restore", row["name"].as_str().context("no name")?, "--to", "old", "-n", ns, "--yes"])?;
        assert_eq!(t.claim_named("old")?.volume()?.read("late")?, "only here");
        assert_eq!(reader.exec("ls /data")?, "n");
        wait_until("the standby is made again", || Ok(Standby::of(&data)?.node == node))
    })
}
