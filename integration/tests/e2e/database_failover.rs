//! PostgreSQL loses its node for good. `HOLDFAST_DATABASE_LOSSES` says how often, and `HOLDFAST_SEED` when.

use std::env::{self, VarError};
use std::num::NonZeroUsize;
use std::str::FromStr;

use anyhow::{Result, anyhow};
use holdfast_integration::Test;
use holdfast_integration::database::failover::{GRACE, Series, side_by_side};

/// The long form has a database for each, and shares the losses out among them.
const FILE_SYSTEMS: [&str; 4] = ["xfs", "ext4", "xfs", "ext4"];

#[test]
fn postgresql_goes_on_from_its_standby_with_every_commit_up_to_the_named_instant() -> Result<()> {
    let count = number("HOLDFAST_DATABASE_LOSSES")?.map_or(1, NonZeroUsize::get);
    let seed = number("HOLDFAST_SEED")?.unwrap_or_else(|| fastrand::u64(..1_000_000_000));
    println!("HOLDFAST_SEED={seed}");
    let mut rng = fastrand::Rng::with_seed(seed);
    let series = FILE_SYSTEMS.iter().enumerate().take(count).map(|(nth, file_system)| Series {
        file_system,
        losses: (count - nth).div_ceil(FILE_SYSTEMS.len()),
        seed: rng.u64(..),
    });

    let mut losses = Vec::new();
    match &Vec::from_iter(series)[..] {
        [one] => Test::shared(|t| one.run(t).map(|all| losses = all))?,
        many => Test::exclusive(|t| side_by_side(t, many).map(|all| losses.extend(all.into_iter().flatten())))?,
    }

    assert_eq!(losses.len(), count);
    losses.sort_by_key(|it| it.until_running);
    let [least, median, most] = [0, count / 2, count - 1].map(|nth| losses[nth].until_running);
    let oldest = losses.iter().map(|it| it.age).max().unwrap_or_default();
    println!(
        "Losses outlived: {count}. With a nodeLossGrace of {GRACE}, the pod is Running after {least:.1?} to \
         {most:.1?}, with a median of {median:.1?}. The commits of {oldest:.1?} are lost at most"
    );
    Ok(())
}

fn number<T: FromStr>(name: &str) -> Result<Option<T>> {
    match env::var(name) {
        Err(VarError::NotPresent) => Ok(None),
        text => text?.parse().map(Some).map_err(|_| anyhow!("{name} takes a whole number from 1 up")),
    }
}
