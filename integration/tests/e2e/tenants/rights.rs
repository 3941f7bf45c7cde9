//! The manual's two tables of rights. The tests of the commands that need a lost node or the whole cluster use the
//! second table themselves.

use std::collections::BTreeSet;

use anyhow::Result;
use holdfast_integration::{Account, NODES, SHARED_NODE, Test, manuals_table, plugin, snapshot};

use super::{discard, keeping, text, with_data};

#[test]
fn each_built_in_role_can_run_the_commands_that_the_manual_says_and_no_others() -> Result<()> {
    Test::shared(|t| {
        let (ns, table) = (t.namespace(), manuals_table("In one namespace")?);
        let class = keeping(t, &t.pool().create()?).parameter("maxKeepDeletedFor", "9h").create()?;
        let claim = with_data(t, &class, ns, "data")?;
        snapshot::install()?;
        plugin::run(&["snapshot", "data", "--name", "before", "-n", ns])?;
        for (column, role) in [(1, "view"), (2, "edit"), (2, "admin")] {
            let (account, gone, time) =
                (t.account(role, ns)?, format!("gone-{role}"), format!("keepDeletedFor={}h", role.len()));
            discard(&with_data(t, &class, ns, &gone)?)?;
            let mut rows = Vec::new();
            holdfast_integration::wait_until("it is listed", || {
                rows = account.list("trash")?;
                Ok(rows.iter().any(|it| it["claim"] == *gone))
            })?;
            let commands: [(&[&str], &str); _] = [
                (&["volumes"], "data"),
                (&["explain", "data"], "stays in the trash for"),
                (&["trash"], &gone),
                (&["snapshots"], "before"),
                (&["restore", &gone, "--yes"], "has its data"),
                (&["snapshot", "data", "--name", role], role),
                (&["rollback", "data", "before", "--yes"], "has the data of snapshot"),
                (&["set", "data", &time, "--yes"], "changed: 1"),
                (&["purge", text(&rows[0], "name")?, "--yes"], ""),
                (&["orphans"], ""),
                (&["disks"], ""),
                (&["move", "data", "--to", NODES[1].0], ""),
            ];
            let listed = BTreeSet::from_iter(table.iter().flat_map(|row| row[0].split('`').skip(1).step_by(2)));
            assert!(listed.iter().all(|name| commands.iter().any(|(args, _)| args[0] == *name)), "{listed:?}");
            for (args, words) in commands {
                let row = table.iter().find(|row| row[0].contains(&format!("`{}`", args[0])));
                check(&account, args, row.is_some_and(|row| row[column] == "Yes").then_some(words))?;
            }
        }
        assert_eq!(
            (&*claim.volume()?.read("file")?, &*t.claim_named("gone-edit")?.volume()?.read("file")?),
            ("data", "gone-edit")
        );
        Ok(())
    })
}

fn check(account: &Account, args: &[&str], words_if_allowed: Option<&str>) -> Result<()> {
    let printed = if words_if_allowed.is_some() { account.run(args)? } else { account.refusal(args)? };
    anyhow::ensure!(printed.contains(words_if_allowed.unwrap_or("forbidden")), "{args:?} has printed {printed}");
    Ok(())
}

#[test]
fn the_listed_cluster_wide_rights_suffice() -> Result<()> {
    Test::shared(|t| {
        let (ns, class) = (t.namespace(), keeping(t, &t.pool().create()?).create()?);
        let run = |args: &[&str]| t.run_with_listed_rights(&[args, &["-n", ns]].concat());
        let claim = with_data(t, &class, ns, "data")?;
        for name in ["first", "second", "third"] {
            discard(&with_data(t, &class, ns, name)?)?;
        }
        let trash = plugin::wait_listed("trash", ns, 3)?;
        snapshot::install()?;
        run(&["snapshot", "data", "--name", "before"])?;
        for (args, words) in [
            (&["volumes", "-A"][..], "data"),
            (&["disks"], SHARED_NODE.0),
            (&["explain", "data"], "Nothing is waiting"),
            (&["trash", "-A"], "first"),
            (&["orphans", "-A"], ""),
            (&["snapshots", "-A"], "before"),
            (&["set", "data", "maxPause=9s", "--yes"], "changed: 1"),
            (&["restore", "first", "--yes"], "has its data"),
            (&["purge", text(&trash[2], "name")?, "--yes"], "purged"),
        ] {
            let printed = run(args)?;
            assert!(printed.contains(words) && !printed.contains("forbidden"), "{args:?}: {printed}");
        }
        let taker = t.claim("second", &class).provision(SHARED_NODE)?.0;
        t.pod("taker").mount(&taker).run_and_stay("")?;
        run(&["restore", "second", "--replace", "--yes"])?;
        run(&["rollback", "data", "before", "--yes"])?;
        run(&["move", "data", "--to", NODES[1].0])?;
        assert_eq!((claim.volume()?.node, &*t.claim_named("second")?.volume()?.read("file")?), (NODES[1], "second"));
        Ok(())
    })
}
