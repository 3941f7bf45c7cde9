//! Snapshots of real databases under load. `HOLDFAST_DATABASE_SNAPSHOTS` says how many each test takes.

use std::env::{self, VarError};
use std::num::NonZeroUsize;

use anyhow::{Context, Result};
use holdfast_integration::database::{Database, POSTGRESQL, Restored, SQLITE};
use holdfast_integration::lab::kubectl;
use holdfast_integration::{Claim, Class, SHARED_NODE, Test, plugin, snapshot, wait_for};

const EXT4: &str = "mkfs.ext4 -q -m 0";
const XFS: &str = "mkfs.xfs -q";
const SIZE: &str = "64Mi";
/// One pod checks this many copies, since its start costs more than a check.
const BATCH: usize = 10;

#[test]
fn postgresql_on_ext4() -> Result<()> {
    every_restore_is_sound(&POSTGRESQL, EXT4)
}

#[test]
fn postgresql_on_xfs() -> Result<()> {
    every_restore_is_sound(&POSTGRESQL, XFS)
}

#[test]
fn sqlite_on_ext4() -> Result<()> {
    every_restore_is_sound(&SQLITE, EXT4)
}

#[test]
fn sqlite_on_xfs() -> Result<()> {
    every_restore_is_sound(&SQLITE, XFS)
}

fn every_restore_is_sound(database: &Database, mkfs: &str) -> Result<()> {
    let count = match env::var("HOLDFAST_DATABASE_SNAPSHOTS") {
        Err(VarError::NotPresent) => 2,
        text => text?.parse::<NonZeroUsize>().context("HOLDFAST_DATABASE_SNAPSHOTS takes a number from 1 up")?.get(),
    };
    Test::shared(|t| {
        snapshot::install()?;
        let disk = t.disk_of(SHARED_NODE, &t.unique_path(), "8G", mkfs)?;
        let pool = t.pool().at(&format!("{}/pool", disk.path)).only_on(SHARED_NODE).create()?;
        let class = t.class().pool(&pool).parameter("maxPause", "20s").parameter("cleanup", "agent").create()?;
        let claims = database.claims.iter().map(|name| t.claim(name, &class).size(SIZE).on(SHARED_NODE).create());
        let server = database.serve(t, SHARED_NODE, &claims.collect::<Result<Vec<_>>>()?)?;

        let (mut pauses, mut commits) = (Vec::new(), String::new());
        for batch in Vec::from_iter(1..=count).chunks(BATCH) {
            let mut copies = Vec::new();
            for number in batch {
                // An idle database would prove nothing.
                commits = wait_for("a further commit", || {
                    Ok(Some(database.acknowledged(&server)?).filter(|now| *now != commits))
                })?;
                let claims = take_and_restore(t, database, &class, &format!("s{number}"))?;
                copies.push(Restored { claims, commits: commits.clone() });
            }
            database.check(t, SHARED_NODE, &copies)?;

            let rows = wait_for("the disk to report every snapshot", || {
                let rows = plugin::wait_listed("snapshots", t.namespace(), batch.len() * database.claims.len())?;
                Ok(rows.iter().all(|row| row["taken"].is_string()).then_some(rows))
            })?;
            for row in rows {
                assert_eq!(row["sharesBlocks"], mkfs == XFS, "{row}");
                pauses.push(row["pauseMicros"].as_u64().context("a snapshot has no pause")?);
            }
            copies.iter().flat_map(|it| &it.claims).try_for_each(Claim::delete)?;
            kubectl(&["delete", "volumesnapshots", "--all", "-n", t.namespace(), "--wait=false"])?;
            plugin::wait_listed("snapshots", t.namespace(), 0)?;
        }
        pauses.sort_unstable();
        let (median, longest) = (pauses[pauses.len() / 2], pauses[pauses.len() - 1]);
        assert!(longest > 0, "the database was never paused");
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        println!("{test}: {count} restores are sound; the median pause is {median} µs, and the longest {longest} µs");
        Ok(())
    })
}

/// Takes all of the database's claims at one instant, and asks for a new claim from each snapshot.
fn take_and_restore(t: &Test, database: &Database, class: &Class, name: &str) -> Result<Vec<Claim>> {
    plugin::run(&[&["snapshot", "-n", t.namespace(), "--name", name], database.claims].concat())?;
    let restore = |claim: &&str| {
        let name = if database.claims.len() == 1 { name.to_owned() } else { format!("{name}-{claim}") };
        t.claim(&name, class).size(SIZE).restoring(&name).on(SHARED_NODE).create()
    };
    database.claims.iter().map(restore).collect()
}
