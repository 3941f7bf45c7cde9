//! Several claims at one instant.

use anyhow::{Context, Result};
use holdfast_integration::{Claim, SHARED_NODE, Test, TestPod, plugin, snapshot};

use super::writer::{check_pair, in_turn, wait_goes_on, written};
use super::{patient, set_max_pause};

/// As [`in_turn`], but with a pod for each claim. The first waits for the second's word that it has written.
pub fn in_turn_across_nodes(t: &Test, first: &Claim, second: &Claim) -> Result<[TestPod; 2]> {
    let (a, z) = (first.name(), second.name());
    let follow = format!("nc -l -p 7000 -e sh -c 'while read i; do echo $i >>/{z}/z; echo; done' &");
    let listen = "until netstat -ltn | grep -q :7000; do usleep 10000; done";
    let follower = t.pod(&z).mount(second).run_and_stay(&format!("{follow}\n{listen}"))?;
    let address = follower.get()?.status.and_then(|it| it.pod_ip).context("the pod has no address")?;
    let lead = format!(
        "nc {address} 7000 -e sh -c 'i=0; while i=$((i + 1)); echo $i >>/{a}/a; echo $i; read _; do usleep 3000; done' &
        until grep -qsx 2 /{a}/a; do kill -0 $!; usleep 10000; done"
    );
    Ok([t.pod(&a).mount(first).run_and_stay(&lead)?, follower])
}

fn take_and_check(t: &Test, name: &str, first: &Claim, second: &Claim) -> Result<()> {
    let (volume, before) = (second.volume()?, written(&second.volume()?)?);
    snapshot::install()?;
    plugin::run(&["snapshot", &first.name(), &second.name(), "--name", name, "-n", t.namespace()])?;
    let [a, z] = [first, second].map(|it| t.snapshot_named(&format!("{name}-{}", it.name()))?.wait_ready());
    let (a, z) = (a?, z?);
    check_pair((a.node, &a.path), (z.node, &z.path), before)?;
    wait_goes_on(&volume)
}

#[test]
fn the_claims_of_one_pod_are_taken_at_one_instant_or_not_at_all() -> Result<()> {
    Test::shared(|t| {
        let claim = |name| t.claim(name, &patient(t, &t.pool().create()?).create()?).provision(SHARED_NODE);
        let ((data, _), (log, volume)) = (claim("data")?, claim("log")?);
        t.pod("writer").mount(&data).mount(&log).run_and_stay(&in_turn("/data", "/log"))?;
        take_and_check(t, "both", &data, &log)?;

        set_max_pause(&volume, "0s")?;
        let told = plugin::refusal(&["snapshot", "data", "log", "--name", "none", "-n", t.namespace()])?;
        assert!(told.contains("2 of the snapshots failed"), "{told}");
        t.snapshot_named("none-log")?.wait_failed(&["none-data of its group has failed", "maxPause of 0s"])
    })
}

#[test]
fn claims_on_two_nodes_are_taken_at_one_instant() -> Result<()> {
    Test::with_own_node(|t, node| {
        let class = patient(t, &t.pool().create()?).create()?;
        let (near, far) =
            (t.claim("near", &class).on(SHARED_NODE).create()?, t.claim("far", &class).on(node).create()?);
        in_turn_across_nodes(t, &near, &far)?;
        ["first", "second"].into_iter().try_for_each(|name| take_and_check(t, name, &near, &far))
    })
}
