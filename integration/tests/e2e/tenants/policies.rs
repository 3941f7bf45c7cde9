//! What a claim may ask for, `set`, and how the policies are shown.

use anyhow::Result;
use holdfast_integration::{NODES, SHARED_NODE, Test, Volume, plugin, wait_for, wait_until};

use super::{keeping, text, with_data};
use crate::standby::pool_of;

#[test]
fn a_claim_gets_more_protection_within_its_classs_bounds_and_never_less() -> Result<()> {
    Test::shared(|t| {
        let (ns, pool) = (t.namespace(), pool_of(t, [SHARED_NODE, NODES[1]], &t.unique_path())?);
        let class =
            keeping(t, &pool).parameter("maxKeepDeletedFor", "72h").parameter("minStandbyEvery", "5s").create()?;
        let (team, claim) = (t.account("edit", ns)?, with_data(t, &class, ns, "data")?);
        let annotate = |name: &str, wish: &str| {
            team.kubectl(&["annotate", "--overwrite", "pvc", name, &format!("holdfast.storage/{wish}")])
        };
        let policy =
            |name: &str| Ok::<_, anyhow::Error>(Volume::named(&claim.volume()?.name)?.annotation(name)?.to_owned());

        for (wish, words) in [
            ("keep-deleted-for=1m", "protects less"),
            ("keep-deleted-for=1000h", "maxKeepDeletedFor is 72h"),
            ("standby-every=1s", "minStandbyEvery is 5s"),
        ] {
            annotate("data", wish)?;
            claim.events().warning("PolicyRefused", &[words])?;
        }
        claim.events().normal("PolicyRaised", &["standbyEvery is 5s"])?;
        claim.events().normal("StandbyReady", &[NODES[1].0])?;
        let shown = || Ok([team.list("volumes")?, plugin::list("volumes", ns)?].map(|it| it[0]["onNodeLoss"].clone()));
        wait_until("the standby counts", || shown().map(|cells: [_; 2]| cells == ["wait:standby"; 2]))?;
        assert!(plugin::refusal(&["set", "data", "keepDeletedFor=1h", "-n", ns, "--yes"])?.contains("asks for more"));
        for wish in ["standby-every=0s", "keep-deleted-for-", "on-node-loss=recreate", "cleanup=helperPod"] {
            annotate("data", wish)?;
        }
        claim.events().warning("PolicyRefused", &["standbyEvery", "protects less"])?;
        claim.events().warning("UnknownKey", &["on-node-loss"])?;
        let all = ["keep-deleted-for", "standby-every", "on-node-loss", "cleanup"].map(policy);
        assert_eq!(all.into_iter().collect::<Result<Vec<_>>>()?, ["72h", "5s", "keep", "agent"]);
        for (setting, words) in [
            ("onNodeLoss=failover", "only an administrator"),
            ("keepDeletedFor=73h", "72h"),
            ("standbyEvery=0s", "less"),
        ] {
            assert!(team.refusal(&["set", "data", setting, "--yes"])?.contains(words), "{setting}");
        }

        // Nothing waits between the wish and the deletion.
        let bare =
            t.class().pool(&pool).parameter("cleanup", "agent").parameter("maxKeepDeletedFor", "72h").create()?;
        let hasty = with_data(t, &bare, ns, "hasty")?;
        plugin::run(&["set", "hasty", "maxPause=7s", "-n", ns, "--yes"])?;
        let wish = serde_json::json!({"metadata": {"annotations": {"holdfast.storage/keep-deleted-for": "2h"}}});
        holdfast_integration::Objects::<k8s_openapi::api::core::v1::PersistentVolumeClaim>::within(ns)
            .patch("hasty", wish)?;
        hasty.delete()?;
        wait_for("the team's trash to have it", || Ok(team.list("trash")?.pop()))?;
        team.run(&["restore", "hasty", "--yes"])?;
        assert_eq!(t.claim_named("hasty")?.volume()?.read("file")?, "hasty");
        assert_eq!(t.claim_named("hasty")?.volume()?.annotation("max-pause")?, "7s");
        assert!(team.run(&["explain", "hasty"])?.contains("stays in the trash for 2h."));
        Ok(())
    })
}

#[test]
fn set_changes_a_claim_a_namespace_or_a_class_and_the_lists_show_what_would_happen() -> Result<()> {
    Test::with_own_node(|t, node| {
        let (ns, other, pool) = (t.namespace(), t.second_namespace()?, t.pool().create()?);
        let (first, second) = (t.class().pool(&pool).create()?, t.class().pool(&pool).create()?);
        for (name, class, namespace) in [("a", &first, ns), ("b", &second, ns), ("c", &first, &other)] {
            t.claim(name, class).within(namespace).provision(node)?;
        }
        let shown = || -> Result<Vec<String>> {
            let rows = [plugin::list("volumes", ns)?, plugin::list("volumes", &other)?].concat();
            rows.iter().map(|it| Ok(format!("{} {}", text(it, "onDelete")?, text(it, "onNodeLoss")?))).collect()
        };
        let doctor =
            || Ok::<_, anyhow::Error>(plugin::run_under(&[], &["doctor", "--node", node.0, "--dry-run"])?.text);
        let set = |args: &[&str]| plugin::run(&[&["set", "--yes"], args].concat());
        assert_eq!(shown()?, ["erase wait"; 3]);
        assert!(doctor()?.contains("standby or snapshot: 3."));

        assert!(plugin::refusal(&["set", "a", "keepDeletedFor=7d", "-n", ns, "--yes"])?.contains("such as 90s"));
        assert!(plugin::refusal(&["set", "keepDeletedFor=1h", "-n", ns, "--yes"])?.contains("--all"));
        assert!(plugin::refusal(&["set", "a", "typo", "keepDeletedFor=1h", "-n", ns, "--yes"])?.contains("/typo"));
        assert!(plugin::refusal(&["set", "a", "keepDeletedFor=1h", "-n", ns])?.contains("keepDeletedFor 0s -> 1h"));
        assert_eq!(shown()?, ["erase wait"; 3]);
        set(&["a", "onNodeLoss=recreate", "nodeLossGrace=600s", "-n", ns])?;
        set(&["--all", "keepDeletedFor=1h", "-n", ns])?;
        assert!(doctor()?.contains("standby or snapshot: 1."));
        set(&["--class", &first.name, "keepDeletedFor=2h"])?;
        assert_eq!(shown()?, ["trash:2h recreate:10m", "trash:1h wait", "trash:2h wait"]);
        wait_until("none is counted", || Ok(doctor()?.contains("No volume is without protection")))?;

        let wide = plugin::run(&["volumes", "-n", ns, "-o", "wide"])?;
        assert!(wide.contains("ON-DELETE   ON-NODE-LOSS") && wide.contains("recreate:10m"), "{wide}");
        assert!(
            plugin::run(&["explain", "a", "-n", ns])?
                .contains("If its node is lost, it is made again after 10m, empty, provided that")
        );
        Ok(())
    })
}
