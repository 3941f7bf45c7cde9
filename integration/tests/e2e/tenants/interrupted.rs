//! A restore that fails half-way starts no pod on half of its data, and ends once the cause is gone.

use anyhow::Result;
use holdfast_integration::{Objects, SHARED_NODE, Test, lab::kubectl, plugin, wait_until};
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{PersistentVolume, PersistentVolumeClaim},
};
use serde_json::json;

use super::{discard, keeping, text, with_data};

#[test]
fn a_replica_stays_down_while_one_of_its_claims_cannot_make_way() -> Result<()> {
    Test::shared(|t| {
        let (ns, class) = (t.namespace(), keeping(t, &t.pool().only_on(SHARED_NODE).create()?).create()?);
        let (team, names) = (t.account("edit", ns)?, ["data-db-0", "wal-db-0"]);
        names.iter().try_for_each(|name| discard(&with_data(t, &class, ns, name)?))?;
        plugin::wait_listed("trash", ns, 2)?;
        let replicas = t.stateful_set(1, &class, &["data", "wal"], t.pod("db"), "")?;
        replicas.ready(0)?;
        wait_until("both are listed", || {
            Ok(team.list("volumes")?.iter().filter(|it| it["bound"] == true).count() == 2)
        })?;

        let own = ns.to_owned();
        let probe = move || kubectl(&["delete", "pvc", "wal-db-0", "-n", &own, "--dry-run=server"]).map(drop);
        let condition = format!("request.namespace == '{ns}' && request.name == 'wal-db-0'");
        let policy = t.forbid(("DELETE", "persistentvolumeclaims"), &condition, "the log must stay", probe)?;
        let command = ["restore", "statefulset/db", "--replace", "--yes"];
        let printed = team.refusal(&command)?;
        assert!(printed.contains("the log must stay") && printed.contains("also needs claim wal-db-0"), "{printed}");
        let waiting = Objects::<PersistentVolumeClaim>::within(ns).get("data-db-0")?;
        assert_eq!(waiting.status.and_then(|it| it.phase).as_deref(), Some("Pending"));

        policy.undo()?;
        assert_eq!(team.run(&command)?.matches("has its data").count(), 2);
        replicas.ready(0)?;
        assert_eq!(team.kubectl(&["exec", "db-0", "--", "cat", "/data/file", "/wal/file"])?, names.join("\n"));
        Objects::<StatefulSet>::within(ns).delete("db")
    })
}

#[test]
fn data_that_has_left_the_trash_gets_its_pv_after_the_plugin_is_gone_even_without_its_labels() -> Result<()> {
    Test::shared(|t| {
        let (ns, class) = (t.namespace(), keeping(t, &t.pool().create()?).create()?);
        let (claim, claims) = (with_data(t, &class, ns, "data")?, Objects::<PersistentVolumeClaim>::within(ns));
        claims.patch("data", json!({"metadata": {"labels": {"tier": "gold"}}}))?;
        wait_until("the PV has the label", || Ok(claim.volume()?.annotation("claim-note")?.contains("gold")))?;
        discard(&claim)?;
        let entries = plugin::wait_listed("trash", ns, 1)?;
        let entry = text(&entries[0], "name")?;

        let volume = json!({"metadata": {"name": entry}, "spec": {"accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "1"}, "hostPath": {"path": "/none"}}});
        let probe = move || {
            let objection = Objects::<PersistentVolume>::all().objection_to(volume.clone())?;
            objection.map_or(Ok(()), |message| Err(anyhow::anyhow!(message)))
        };
        let condition = format!("object.metadata.name == '{entry}'");
        let policy = t.forbid(("CREATE", "persistentvolumes"), &condition, "no such PV", probe)?;
        with_data(t, &class, ns, "probe")?;
        let own = ns.to_owned();
        let probe = move || kubectl(&["label", "pvc", "probe", "tier=gold", "-n", &own, "--dry-run=server"]).map(drop);
        let condition = format!("request.namespace == '{ns}' && has(object.metadata.labels)");
        t.forbid(("UPDATE", "persistentvolumeclaims"), &condition, "no labels", probe)?;

        let is_begun = || Ok(plugin::list("trash", ns)?.is_empty());
        wait_until("the entry has left the trash", || {
            plugin::run_under(&["timeout", "3"], &["restore", "--all", "-n", ns, "--yes"]).and_then(|_| is_begun())
        })?;
        let again = t.account("edit", ns)?.refusal(&["restore", "pvc/data", "--yes"])?;
        assert!(again.contains(&format!("still waits for PV {entry}")), "{again}");

        let restored = t.claim_named("data")?;
        restored.events().warning("ProvisioningFailed", &["The restore waits", "no such PV"])?;
        policy.undo()?;
        assert_eq!(restored.volume()?.read("file")?, "data");
        restored.events().warning("MetadataNotRestored", &["no labels"]).map(drop)
    })
}
