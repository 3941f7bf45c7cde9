//! Runs the soak on a lab cluster that has Holdfast with `limits.enabled`. `integration/soak` makes one and starts this.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use holdfast_integration::{Test, soak};

fn main() -> Result<()> {
    let plan = parse(std::env::args().skip(1))?;
    println!("Seed {}, {} lives", plan.seed, plan.lives);
    Test::exclusive(|test| {
        let outcome = soak::run(test, &plan)?;
        println!("{outcome}");
        ensure!(outcome.audit.is_clean(), "the audit has findings");
        ensure!(outcome.lives == plan.lives, "time ran out before {} lives: raise --minutes", plan.lives);
        ensure!(outcome.cases.values().sum::<usize>() == plan.standby_cases, "time ran out: raise --minutes");
        Ok(())
    })
}

fn parse(mut arguments: impl Iterator<Item = String>) -> Result<soak::Plan> {
    let mut plan = soak::Plan {
        lives: 1000,
        seed: fastrand::u64(..1_000_000_000),
        time: Duration::from_mins(60),
        longest_outage: Duration::from_secs(75),
        has_limits: true,
        has_standbys: true,
        standby_cases: soak::Case::ALL.len(),
    };
    while let Some(option) = arguments.next() {
        let value = arguments.next().and_then(|value| value.parse::<u32>().ok());
        let value = value.with_context(|| format!("{option} takes a whole number"))?;
        match option.as_str() {
            "--lives" => plan.lives = value.try_into()?,
            "--cases" => plan.standby_cases = value.try_into()?,
            "--seed" => plan.seed = value.into(),
            "--minutes" => plan.time = Duration::from_mins(value.into()),
            _ => bail!("unknown option {option}: see integration/soak --help"),
        }
    }
    Ok(plan)
}
