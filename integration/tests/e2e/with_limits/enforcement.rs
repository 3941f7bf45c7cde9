//! A writer is stopped at the requested size, and goes on after an expansion.

use anyhow::Result;
use holdfast_integration::{Pool, SHARED_NODE, Test, wait_for};

use super::{BTRFS, EXT4, enable_btrfs_quotas, limited, pool_on, switch_on, wait_nothing_left};
use crate::{NONE, count_served};

/// One process with one open file. It notes the size at which it was last stopped, and tries again.
const WRITER: &str = "while :; do
    dd if=/dev/zero bs=1M 2>/dev/null || true
    sync /data/file || true
    stat -c %s /data/file >/tmp/size; mv /tmp/size /tmp/stopped; sleep 1
done >>/data/file &";

/// `least` is the part of the request, in percent, that the writer must get.
fn a_writer_is_stopped_and_goes_on(t: &Test, pool: &Pool, expected: &str, least: u64) -> Result<()> {
    let class = limited(t, pool, "auto")?;
    let (claim, volume) = t.claim("data", &class).size("256Mi").provision(SHARED_NODE)?;
    let (neighbour, _) = t.claim("neighbour", &class).size("16Mi").provision(SHARED_NODE)?;
    assert_eq!(volume.annotation("limit")?, expected);
    let pod = t.pod("writer").user(1000).mount(&claim).mount(&neighbour).run_and_stay(WRITER)?;
    let wait_stopped = |request: u64| {
        let mut before = 0;
        let written = wait_for("the writer to stay stopped", || {
            let now = pod.exec("sleep 2; cat /tmp/stopped 2>/dev/null || echo 0")?.parse::<u64>()? >> 20;
            Ok((now == std::mem::replace(&mut before, now) && now * 100 >= request * least).then_some(now))
        })?;
        println!("{expected} stopped the writer at {written}Mi of {request}Mi");
        assert!(written * 100 <= request * 110, "{written}Mi of {request}Mi");
        anyhow::Ok(())
    };

    wait_stopped(256)?;
    assert_eq!(
        pod.exec("dd if=/dev/zero of=/neighbour/file bs=1M count=8 conv=fsync; wc -c </neighbour/file")?,
        "8388608"
    );

    claim.request("384Mi")?;
    claim.wait_size("384Mi")?;
    wait_stopped(384)?;

    claim.request("2Gi")?;
    claim.events().warning("VolumeResizeFailed", &["has room for"])?;
    pod.delete()?;
    claim.delete()?;
    volume.wait_gone()?;
    wait_nothing_left(SHARED_NODE, pool, &volume.name)
}

#[test]
fn an_image_gives_the_whole_request_and_little_more() -> Result<()> {
    switch_on()?;
    Test::shared(|t| a_writer_is_stopped_and_goes_on(t, &pool_on(t, SHARED_NODE, EXT4)?.1, "image", 100))
}

#[test]
fn a_subvolume_holds_to_the_request_once_quotas_are_on() -> Result<()> {
    switch_on()?;
    Test::shared(|t| {
        let (disk, pool) = pool_on(t, SHARED_NODE, BTRFS)?;
        t.claim("early", &limited(t, &pool, "btrfs")?)
            .on(SHARED_NODE)
            .create()?
            .wait_handed_back(&["btrfs quota enable"])?;

        enable_btrfs_quotas(SHARED_NODE, &disk)?;
        a_writer_is_stopped_and_goes_on(t, &pool, "btrfs", 90)
    })
}

#[test]
fn a_limit_that_the_disk_cannot_enforce_is_refused_with_the_reason() -> Result<()> {
    switch_on()?;
    Test::shared(|t| {
        let (_, pool) = pool_on(t, SHARED_NODE, EXT4)?;
        for (limit, reason) in [("project", "prjquota"), ("btrfs", "not on btrfs")] {
            t.claim(limit, &limited(t, &pool, limit)?).on(SHARED_NODE).create()?.wait_handed_back(&[reason])?;
        }
        assert_eq!(pool.traces(SHARED_NODE)?, NONE);
        Ok(())
    })
}

#[test]
fn limited_volumes_reserve_their_whole_size_while_they_are_empty() -> Result<()> {
    switch_on()?;
    Test::shared(|t| {
        let (disk, pool) = pool_on(t, SHARED_NODE, BTRFS)?;
        enable_btrfs_quotas(SHARED_NODE, &disk)?;
        t.claim("first", &limited(t, &pool, "btrfs")?).size("1Gi").provision(SHARED_NODE)?.1.settled_record()?;

        let unlimited = t.claim("second", &limited(t, &pool, "none")?).size("1Gi").on(SHARED_NODE).create()?;

        unlimited.wait_handed_back(&["other volumes hold 1024Mi"])
    })
}

#[test]
fn fifty_limited_claims_at_once_take_no_more_than_the_disk_offers() -> Result<()> {
    switch_on()?;
    Test::shared(|t| {
        let (disk, pool) = pool_on(t, SHARED_NODE, BTRFS)?;
        enable_btrfs_quotas(SHARED_NODE, &disk)?;
        let class = limited(t, &pool, "btrfs")?;
        let offered = (disk.free_bytes()? - (2 << 30) / 10) >> 20;

        let claim = |number| t.claim(&format!("data-{number}"), &class).size("200Mi").on(SHARED_NODE).create();
        let claims = (0..50).map(claim).collect::<Result<Vec<_>>>()?;

        assert_eq!(count_served(t, &claims)? as u64, offered / 200, "of {offered}Mi");
        Ok(())
    })
}
