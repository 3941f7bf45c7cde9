//! A team learns nothing of another namespace, or of an earlier one of its name, and gets none of their data.

use anyhow::Result;
use holdfast_integration::{Account, Objects, Test, plugin, snapshot, wait_for};
use k8s_openapi::api::core::v1::Namespace;
use serde_json::{Value, json};

use super::{discard, keeping, text, with_data};

/// Asks without the plugin, and gives the controller's answer.
fn ask(account: &Account, name: &str, spec: &Value) -> Result<Value> {
    let object = json!({"apiVersion": "holdfast.storage/v1alpha1", "kind": "VolumeRequest", "metadata": {"name": name},
        "spec": spec, "status": {"done": true}});
    let file = std::env::temp_dir().join(format!("{name}.json"));
    std::fs::write(&file, object.to_string())?;
    let created = account.kubectl(&["create", "-f", &file.to_string_lossy()]);
    std::fs::remove_file(file)?;
    created?;
    wait_for("an answer", || {
        let object: Value = serde_json::from_str(&account.kubectl(&["get", "volumerequest", name, "-o=json"])?)?;
        Ok(object.get("status").cloned())
    })
}

/// Has a claim name the entry, and asks for it. The entry must stay where it is.
fn try_to_take(t: &Test, (account, namespace): (&Account, &str), entry: &str) -> Result<()> {
    let thief = t.claim("thief", &holdfast_integration::Class::shipped()).within(namespace);
    let thief = thief.spec(json!({"volumeName": entry})).create()?;
    let reason = |name: &str| -> Result<String> {
        let spec = json!({"restore": {"name": name, "claim": "thief", "claimUid": thief.uid()}});
        let answer = ask(account, &t.unique_name(), &spec)?;
        anyhow::ensure!(answer["done"] == false, "{answer}");
        Ok(text(&answer, "reason")?.replace(name, "NAME"))
    };
    assert_eq!(reason(entry)?, reason("no-such-entry")?);
    assert!(account.refusal(&["restore", entry, "--to", "other", "--yes"])?.contains("the trash has nothing"));
    thief.delete()?;
    thief.wait_gone()
}

#[test]
fn a_team_neither_sees_nor_takes_what_is_another_namespaces() -> Result<()> {
    Test::shared(|t| {
        let (own, other, class) = (t.namespace(), t.second_namespace()?, keeping(t, &t.pool().create()?).create()?);
        let live = with_data(t, &class, &other, "secret-live")?.volume()?;
        discard(&with_data(t, &class, &other, "secret-gone")?)?;
        let (entries, team) = (plugin::wait_listed("trash", &other, 1)?, t.account("admin", own)?);
        with_data(t, &class, own, "mine")?;
        snapshot::install()?;
        plugin::run(&["snapshot", "secret-live", "--name", "secret-snapshot", "-n", &other])?;
        t.claim("prying", &class).spec(json!({"volumeName": live.name})).create()?;

        assert_eq!(Vec::from_iter(team.list("volumes")?.iter().map(|it| it["claim"].clone())), ["mine"]);
        for args in [
            &["volumes", "-o", "yaml"][..],
            &["trash", "-o", "yaml"],
            &["trash"],
            &["snapshots"],
            &["explain", "prying"],
        ] {
            let printed = team.run(args)?;
            assert!(
                !["secret", &other, "Other namespaces"].iter().any(|it| printed.contains(it)),
                "{args:?}: {printed}"
            );
        }
        assert!(team.refusal(&["volumes", "-A"])?.contains("name your namespace with -n"));
        assert!(team.refusal(&["trash", "-n", &other])?.contains("forbidden"));
        try_to_take(t, (&team, own), text(&entries[0], "name")?)?;
        let forged = team.kubectl(&["auth", "can-i", "patch", "volumerequests", "--subresource=status"]);
        assert!(forged.is_err(), "{forged:?}");

        plugin::run(&["restore", "secret-gone", "-n", &other, "--yes"])?;
        Ok(())
    })
}

#[test]
fn the_trash_of_a_namespace_that_was_made_again_is_for_an_administrator() -> Result<()> {
    Test::shared(|t| {
        let (ns, class) = (t.second_namespace()?, keeping(t, &t.pool().create()?).create()?);
        for name in ["first", "second"] {
            with_data(t, &class, &ns, name)?;
        }
        let namespaces = Objects::<Namespace>::all();
        let labels = namespaces.get(&ns)?.metadata.labels;
        namespaces.delete(&ns)?;
        namespaces.wait_gone(&ns)?;
        let entries = plugin::wait_listed("trash", &ns, 2)?;
        namespaces.create(json!({"metadata": {"name": ns, "labels": labels}}))?;

        let team = t.account("admin", &ns)?;
        assert_eq!(team.list("trash")?, Vec::<Value>::new());
        assert!(team.refusal(&["restore", "--all", "--yes"])?.contains("is for an administrator"));
        try_to_take(t, (&team, &ns), text(&entries[0], "name")?)?;

        let printed = plugin::run(&["restore", "--all", "-n", &ns, "--yes"])?;
        assert_eq!(["earlier namespace", "has its data"].map(|it| printed.matches(it).count()), [2, 2], "{printed}");
        // What an administrator has handed over is the team's own from then on.
        let volume = holdfast_integration::Volume::named(text(&team.list("volumes")?[0], "volume")?)?;
        assert!(["first", "second"].contains(&&*volume.read("file")?));
        team.kubectl(&["delete", "pvc", "first"])?;
        wait_for("the team's trash to have it", || Ok(team.list("trash")?.pop()))?;
        assert!(!plugin::run(&["restore", "--all", "-n", &ns, "--dry-run"])?.contains("earlier namespace"));
        team.run(&["restore", "first", "--yes"]).map(drop)
    })
}

#[test]
fn a_team_gets_no_large_volume_for_a_claim_that_its_quota_counts_as_small() -> Result<()> {
    Test::shared(|t| {
        let (ns, class) = (t.namespace(), keeping(t, &t.pool().create()?).create()?);
        discard(&t.claim("large", &class).size("100Mi").provision(holdfast_integration::SHARED_NODE)?.0)?;
        let (entries, team) = (plugin::wait_listed("trash", ns, 1)?, t.account("edit", ns)?);
        let entry = text(&entries[0], "name")?;
        let small = t.claim("small", &class).size("1Mi").spec(json!({"volumeName": entry})).create()?;
        let spec = json!({"restore": {"name": entry, "claim": "small", "claimUid": small.uid()}});
        let answer = ask(&team, &t.unique_name(), &spec)?;
        assert!(text(&answer, "reason")?.contains("must ask for 100Mi"), "{answer}");
        assert_eq!(team.list("trash")?.len(), 1);
        Ok(())
    })
}
