//! One Event for one cause, the newest for the present state, and one for each key that has no effect.

use anyhow::Result;
use holdfast_integration::{Claim, Events, Objects, SHARED_NODE, Test, Volume, plugin, wait_for, wait_until};
use k8s_openapi::api::core::v1::{Event, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;
use serde_json::json;

use crate::{NONE, volume_with_data};

const KEEP: &str = "holdfast.storage/keep-deleted-for";
const MISSPELT: &str = "holdfast.storage/keep-delete-for";

/// Holdfast's Warnings on a claim, in the order in which they were last written.
fn warnings(t: &Test, claim: &Claim) -> Result<Vec<Event>> {
    let fields = format!("involvedObject.uid={},type=Warning,source=holdfast-controller", claim.uid());
    let mut events = Objects::<Event>::within(t.namespace()).list("", &fields)?;
    events.sort_by_key(|event| event.resource_version().and_then(|version| version.parse::<u64>().ok()));
    Ok(events)
}

#[test]
fn a_claim_that_waits_for_room_has_one_event_with_the_latest_figures_and_explain_drops_it_afterwards() -> Result<()> {
    Test::shared(|t| {
        let disk = t.disk(SHARED_NODE, &t.unique_path())?;
        let pool = t.pool().at(&disk.path).only_on(SHARED_NODE).create()?;
        let fill = |name: &str| SHARED_NODE.sh(&format!("fallocate -l 3M {}/{name}", disk.path));
        fill("first")?;
        let claim = t.claim("data", &t.class().pool(&pool).create()?).size("10Mi").create()?;
        let pod = t.pod("app").on(SHARED_NODE).mount(&claim).start("true")?;
        let before = claim.wait_refused(&["No node can take", "has room for"])?;

        fill("second")?;
        let about_room = || -> Result<Vec<String>> {
            let messages = warnings(t, &claim)?.into_iter().filter_map(|event| event.message);
            Ok(messages
                .filter(|message| message.contains("No node can take") && message.contains("has room for"))
                .collect())
        };
        let after = wait_for("a new figure", || Ok(Some(about_room()?).filter(|all| all.last() != Some(&before))))?;
        assert_eq!(after.len(), 1, "{after:?}");

        pod.delete()?;
        SHARED_NODE.sh(&format!("rm {0}/first {0}/second", disk.path))?;
        let text = wait_for("explain to see the room", || {
            Ok(Some(plugin::run(&["explain", "data", "-n", t.namespace()])?).filter(|it| it.contains("No pod uses it")))
        })?;
        assert!(!text.contains("has room for"), "{text}");
        Ok(())
    })
}

#[test]
fn a_fault_that_returns_is_the_newest_event_again() -> Result<()> {
    Test::shared(|t| {
        let (claim, volume) = volume_with_data(t, &t.pool().only_on(SHARED_NODE).create()?, SHARED_NODE)?;
        volume.settled_record()?;
        let rename = |from: &str, to: &str| SHARED_NODE.sh(&format!("mv {0}{from} {0}{to}", volume.path));
        let newest_is = |reason: &str, count| {
            wait_until(&format!("the newest Warning is {reason}, told {count} times"), || {
                let newest = warnings(t, &claim)?.pop();
                Ok(newest.is_some_and(|it| it.reason.as_deref() == Some(reason) && it.count == Some(count)))
            })
        };
        rename("", ".away")?;
        newest_is("DirectoryMissing", 1)?;
        rename(".away", "")?;
        let annotate = json!({"metadata": {"annotations": {"holdfast.storage/folow-pod": "true"}}});
        Objects::<PersistentVolumeClaim>::within(t.namespace()).patch("data", annotate)?;
        newest_is("UnknownKey", 1)?;
        wait_until(
            "the volume is healthy",
            || Ok(plugin::run(&["volumes", "-n", t.namespace()])?.contains("Healthy")),
        )?;

        rename("", ".away")?;
        newest_is("DirectoryMissing", 2)?;
        assert_eq!(warnings(t, &claim)?.len(), 2);
        rename(".away", "").map(drop)
    })
}

#[test]
fn a_key_with_no_effect_is_reported_and_a_wish_to_keep_the_data_is_granted() -> Result<()> {
    Test::shared(|t| {
        let pool = t.pool().only_on(SHARED_NODE).create()?;
        let class = t.class().pool(&pool).parameter("cleanup", "agent");
        let class = class.with(json!({"metadata": {"annotations": {KEEP: "72h"}}})).create()?;
        Events::of(&Objects::<StorageClass>::all().get(&class.name)?).warning("UnknownKey", &["keepDeletedFor"])?;
        let provision = |name| t.claim(name, &class).provision(SHARED_NODE);
        let ((first, misspelt), (second, _), (third, corrected)) = (provision("a")?, provision("b")?, provision("c")?);
        let annotate = |name, value: Option<&str>| {
            let patch = json!({"metadata": {"annotations": {KEEP: value}}});
            Objects::<PersistentVolumeClaim>::within(t.namespace()).patch(name, patch)
        };

        misspelt.write("file", "precious")?;
        misspelt.patch(json!({"metadata": {"annotations": {MISSPELT: "72h"}}}))?;
        misspelt.events().warning("UnknownKey", &[MISSPELT, KEEP, "not erased"])?;
        first.delete()?;
        // Nothing waits between the two.
        annotate("b", Some("72h"))?;
        second.delete()?;
        second.events().warning("PolicyRefused", &["no maxKeepDeletedFor"])?;

        annotate("c", Some("72h"))?;
        corrected.events().warning("KeptInDoubt", &[KEEP])?;
        annotate("c", None)?;
        wait_until("the doubt is gone", || Ok(Volume::named(&corrected.name)?.annotation("keep-in-doubt").is_err()))?;
        third.delete_and_wait_erased()?;
        assert_eq!(corrected.events().messages("UnknownKey")?, NONE);

        plugin::wait_listed("trash", t.namespace(), 2)?;
        assert_eq!(SHARED_NODE.sh(&format!("cat {}/.holdfast/trash/*/file", pool.path))?, "precious");
        Ok(())
    })
}
