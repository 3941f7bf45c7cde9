//! What happens in the rounds over a volume in use, which a low bandwidth makes last.

use anyhow::Result;
use holdfast_integration::{NODES, Test, wait_until};
use serde_json::json;

#[test]
fn a_writer_that_outruns_the_link_is_reported_and_stopped_only_with_consent() -> Result<()> {
    Test::exclusive(|t| {
        let (class, [source, target, _]) = (t.class().pool(&t.pool().create()?).create()?, NODES);
        t.bound_moves(json!({"bandwidth": "4Mi", "maxDowntime": "1s"}))?;
        let (db, claims) = t.scribes(&class, &[source], t.pod("db"))?;
        let churn = "while dd if=/dev/urandom of=/data/churn bs=1M count=8 conv=notrunc; do sleep 1; done";
        db.exec(0, &format!("({churn}) >/dev/null 2>&1 &"))?;
        let uid = db.ready_uid(0)?;

        let moving = t.start_evicting(&claims[0], target)?;
        moving.wait("PreCopying", &["written faster than it can be copied", "Mi in ", "may be 1s at most"])?;
        claims[0].events().warning("MoveWaiting", &["written faster", "maxDowntimeSeconds"])?;
        assert!(moving.now()?["rounds"]["leftBytes"].as_u64() > Some(4 << 20) && db.ready_uid(0)? == uid);

        moving.edit(json!({"maxDowntimeSeconds": 60}))?;
        moving.wait("Succeeded", &[])?;
        db.verify(0, target, &[source])
    })
}

#[test]
fn the_link_may_be_cut_in_the_first_round_in_later_ones_and_in_the_last() -> Result<()> {
    Test::exclusive(|t| {
        let (pool, [source, target, _]) = (t.pool().create()?, NODES);
        t.bound_moves(json!({"bandwidth": "2Mi"}))?;
        let (db, claims) = t.scribes(&t.class().pool(&pool).create()?, &[source], t.pod("db"))?;
        let (budget, moving) = (t.budget(1)?, t.start_evicting(&claims[0], target)?);
        let rounds = || Ok::<_, anyhow::Error>(moving.now()?["rounds"].clone());
        moving.wait_progress()?;
        for _ in 0..3 {
            let mended = t.cut_transfers(source)?;
            moving.wait("PreCopying", &["Trying again"])?;
            let before = rounds()?;
            mended.undo()?;
            wait_until("a further round has ended", || {
                rounds().map(|now| now != before && now["downtimeSeconds"].is_u64())
            })?;
        }

        db.linger(true)?;
        budget.undo()?;
        moving.wait("Evicting", &["terminate"])?;
        let mended = t.cut_transfers(source)?;
        db.linger(false)?;
        moving.wait("Copying", &["Trying again"])?;
        mended.undo()?;
        moving.wait("Succeeded", &[])?;
        assert_eq!(pool.traces(source)?, crate::NONE);
        db.verify(0, target, &[source])
    })
}
