//! A whole StatefulSet comes back in one run.

use anyhow::Result;
use holdfast_integration::{Objects, SHARED_NODE, Test, wait_for, wait_until};
use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::PersistentVolumeClaim};
use kube::ResourceExt;
use serde_json::json;

use super::{discard, keeping, with_data};

const CLAIMS: [&str; 4] = ["data-db-0", "data-db-1", "wal-db-0", "wal-db-1"];

#[test]
fn a_stateful_set_gets_its_claims_back_from_the_empty_ones_that_have_taken_their_names() -> Result<()> {
    come_back(true)
}

#[test]
fn so_it_does_if_their_class_has_no_trash_and_they_go_there_all_the_same() -> Result<()> {
    come_back(false)
}

fn come_back(keeps_its_class: bool) -> Result<()> {
    Test::shared(|t| {
        let (ns, pool) = (t.namespace(), t.pool().only_on(SHARED_NODE).create()?);
        let (team, claims) = (t.account("edit", ns)?, Objects::<PersistentVolumeClaim>::within(ns));
        let start = |class| -> Result<_> {
            let replicas = t.stateful_set(2, class, &["data", "wal"], t.pod("db"), "")?;
            replicas.ready(0).and(replicas.ready(1)).map(|_| replicas)
        };
        let (class, erasing) =
            (keeping(t, &pool).create()?, t.class().pool(&pool).parameter("cleanup", "agent").create()?);
        start(&class)?;
        for name in CLAIMS {
            let marks =
                json!({"labels": {"tier": "gold"}, "annotations": {"example.com/note": format!("{name}; $(reboot)")}});
            claims.patch(name, json!({"metadata": marks}))?;
            let volume = t.claim_named(name)?.volume()?;
            volume.write("file", name)?;
            let is_noted =
                || Ok(holdfast_integration::Volume::named(&volume.name)?.annotation("claim-note")?.contains("gold"));
            wait_until("the PV has the labels", is_noted)?;
        }
        discard(&with_data(t, &class, ns, "unrelated")?)?;
        Objects::<StatefulSet>::within(ns).delete("db")?;
        CLAIMS.iter().try_for_each(|name| discard(&t.claim_named(name)?))?;
        wait_until("all are listed", || Ok(team.list("trash")?.len() == 5))?;
        assert_eq!(team.run(&["restore", "statefulset/db", "--dry-run"])?.matches("Restore claim").count(), 4);

        let replicas = start(if keeps_its_class { &class } else { &erasing })?;
        t.claim_named("data-db-0")?.volume()?.write("new", "since")?;
        wait_until("all are measured", || Ok(team.list("volumes")?.iter().all(|it| it["usedBytes"].is_number())))?;
        let plan = team.refusal(&["restore", "statefulset/db"])?;
        for words in ["Restore claim", "wal-db-1", "goes to the trash", &format!("Delete pod {ns}/db-1"), "--yes"] {
            assert!(plan.contains(words) && !plan.contains("unrelated"), "{plan}");
        }
        team.run(&["restore", "statefulset/db", "--yes"])?;

        for name in CLAIMS {
            let claim = claims.get(name)?;
            assert_eq!((&*claim.labels()["tier"], &*claim.labels()["app"]), ("gold", "db"));
            assert_eq!(claim.annotations()["example.com/note"], format!("{name}; $(reboot)"));
            assert_eq!(t.claim_named(name)?.volume()?.read("file")?, name);
        }
        for ordinal in [0, 1] {
            let pod = replicas.ready(ordinal)?.name_any();
            assert_eq!(team.kubectl(&["exec", &pod, "--", "cat", "/wal/file"])?.trim(), format!("wal-db-{ordinal}"));
        }
        wait_for("the empty ones to be listed", || {
            Ok((team.list("trash")?.iter().filter(|it| it["replaced"] == true).count() >= 4).then_some(()))
        })?;
        assert_eq!(SHARED_NODE.sh(&format!("cat {}/.holdfast/trash/*/new", pool.path))?, "since");

        // A second run swaps nothing back.
        let again = team.run(&["restore", "--all", "--yes"])?;
        assert!(again.contains("unrelated") && !again.contains("db-"), "{again}");
        let explained = team.run(&["explain", "sts/db"])?;
        assert_eq!(explained.matches("stays in the trash for 1h").count(), 4, "{explained}");
        assert_eq!(team.run(&["explain", "db-1"])?.matches("is Bound to").count(), 2);
        Ok(())
    })
}
