//! Placement by free space.

use anyhow::Result;
use holdfast_integration::{Claim, Class, HOSTNAME, Node, Pool, SHARED_NODE, Test, Volume, wait_until};
use serde_json::json;

use crate::{NONE, count_served};

/// A pool on a disk of its own, which takes requests of this many Mi in all.
fn pool_of(t: &Test, node: Node, mebibytes: u32, extending: Option<&Pool>) -> Result<Pool> {
    let disk = t.mount(node, &format!("-t tmpfs -o size={}m tmpfs", mebibytes * 4), &t.unique_path())?;
    let draft =
        t.pool().at(&disk.path).only_on(node).with(json!({"ephemeral": true, "reserve": 0, "overcommit": 0.25}));
    extending.into_iter().fold(draft, |draft, pool| draft.extending(pool)).create()
}

/// A class with 16Mi on `small`, and 64Mi on the shared node.
fn small_and_large(t: &Test, small: Node) -> Result<(Class, Pool)> {
    let pool = pool_of(t, small, 16, None)?;
    pool_of(t, SHARED_NODE, 64, Some(&pool))?;
    let class = t.class().pool(&pool).parameter("cleanup", "agent").create()?;
    class.wait_offer(Some(small), Some("16Mi"))?;
    class.wait_offer(Some(SHARED_NODE), Some("64Mi"))?;
    Ok((class, pool))
}

/// A pod that would rather run on `node`.
fn run_preferring(t: &Test, node: Node, claims: &[&Claim]) -> Result<String> {
    let preference = json!({"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [node.0]}]});
    let affinity =
        json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": preference}]});
    let pod = claims.iter().fold(t.pod("user"), |pod, claim| pod.mount(claim));
    Ok(pod.spec(json!({"affinity": {"nodeAffinity": affinity}})).run("true")?.node)
}

#[test]
fn pods_land_where_their_claims_fit_and_one_that_fits_nowhere_says_so() -> Result<()> {
    Test::with_own_node(|t, small| {
        let (class, _) = small_and_large(t, small)?;
        let (little, big) =
            (t.claim("little", &class).size("10Mi").create()?, t.claim("big", &class).size("0.05Gi").create()?);
        assert_eq!(run_preferring(t, small, &[&big])?, SHARED_NODE.0);
        assert_eq!(run_preferring(t, small, &[&little])?, small.0);
        assert_eq!(big.events().messages("ProvisioningFailed")?, NONE, "the scheduler tried the small disk");
        class.wait_offer(Some(small), Some("6Mi"))?;

        let late = t.claim("late", &class).size("20Mi").create()?;
        let pod = t.pod("late").mount(&late).start("true")?;
        pod.wait_unschedulable(&["did not have enough free storage"])?;
        late.wait_refused(&["No node can take 20Mi", "has room for 12.8Mi"])?;

        big.delete()?;
        assert_eq!(pod.finish()?.node, SHARED_NODE.0);
        // A new node is expected to be like the larger one, with no volumes.
        class.wait_offer(None, Some("64Mi"))
    })
}

#[test]
fn a_pods_claims_are_admitted_together_or_all_go_elsewhere() -> Result<()> {
    Test::with_own_node(|t, small| {
        let (class, pool) = small_and_large(t, small)?;
        let (data, log) =
            (t.claim("data", &class).size("12Mi").create()?, t.claim("log", &class).size("8Mi").create()?);

        assert_eq!(run_preferring(t, small, &[&data, &log])?, SHARED_NODE.0);

        data.wait_refused(&[small.0, "together", "12Mi of 16Mi is promised", "handed back"])?;
        assert_eq!(pool.traces(small)?, NONE);
        Ok(())
    })
}

#[test]
fn fifty_pods_at_once_fill_both_disks_and_oversubscribe_neither() -> Result<()> {
    Test::with_own_node(|t, small| {
        let (class, _) = small_and_large(t, small)?;
        for number in 0..50 {
            let claim = t.claim(&format!("data-{number}"), &class).size("2Mi").create()?;
            // It is scheduled and never starts, which spares the machine.
            t.pod(&format!("user-{number}"))
                .mount(&claim)
                .volume("absent", json!({"configMap": {"name": "absent"}}))
                .start("true")?;
        }

        wait_until("40 volumes are made", || Ok(t.volume_names()?.len() >= 40))?;
        [small, SHARED_NODE].into_iter().try_for_each(|node| class.wait_offer(Some(node), Some("0")))?;

        let nodes = t.volume_names()?.iter().map(|name| Ok(Volume::named(name)?.node)).collect::<Result<Vec<_>>>()?;
        assert_eq!((nodes.iter().filter(|node| **node == small).count(), nodes.len()), (8, 40));
        Ok(())
    })
}

#[test]
fn paths_on_one_file_system_share_one_account_even_in_a_burst() -> Result<()> {
    Test::shared(|t| {
        let disk = t.mount(SHARED_NODE, "-t tmpfs -o size=64m tmpfs", &t.unique_path())?;
        let class = |name| {
            let rules = json!({"ephemeral": true, "reserve": 0, "overcommit": 0.25});
            let pool = t.pool().at(&format!("{}/{name}", disk.path)).only_on(SHARED_NODE).with(rules).create()?;
            t.class().pool(&pool).parameter("cleanup", "agent").create()
        };
        let classes = [class("one")?, class("other")?];

        let claim = |number: usize| t.claim(&format!("data-{number}"), &classes[number % 2]).on(SHARED_NODE).create();
        let claims = (0..50).map(claim).collect::<Result<Vec<_>>>()?;

        assert_eq!(count_served(t, &claims)?, 16);
        Ok(())
    })
}

#[test]
fn the_path_with_most_room_is_taken_and_a_missing_disk_offers_nothing() -> Result<()> {
    Test::shared(|t| {
        let node = SHARED_NODE;
        let (small, large) =
            (t.disk(node, &t.unique_path())?, t.disk_of(node, &t.unique_path(), "64M", "mkfs.ext4 -q")?);
        let pool =
            t.pool().at(&small.path).only_on(node).also_at(&large.path).with(json!({"requireMount": true})).create()?;
        let class = t.class().pool(&pool).create()?;

        assert!(large.holds(&t.claim("first", &class).provision(node)?.1.path)?);
        node.sh(&format!("fallocate -l {} {}/other", large.free_bytes()? - (9 << 20), large.path))?;
        assert!(small.holds(&t.claim("second", &class).provision(node)?.1.path)?);

        wait_until("there is an offer", || Ok(class.offer_on(Some(node))?.is_some_and(|offer| offer != "0")))?;
        small.unmount()?;
        large.unmount()?;
        let offered = class.wait_offer(Some(node), Some("0"));
        small.mount().and(large.mount()).and(offered)
    })
}

#[test]
fn a_pod_of_a_class_that_cannot_serve_is_told_why_though_no_node_is_chosen() -> Result<()> {
    Test::shared(|t| {
        for (name, key, value, words) in
            [("typo", "pol", "default", "nearest"), ("limited", "limit", "image", "limits.enabled")]
        {
            let claim = t.claim(name, &t.class().parameter(key, value).create()?).create()?;
            t.pod(name).on(SHARED_NODE).mount(&claim).start("true")?;
            claim.wait_refused(&[words])?;
        }
        let device =
            t.claim("device", &Class::shipped()).spec(json!({"volumeMode": "Block"})).on(SHARED_NODE).create()?;
        device.wait_handed_back(&["limits.enabled"])?;
        assert_eq!(t.volume_names()?, NONE);
        Ok(())
    })
}
