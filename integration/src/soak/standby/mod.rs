//! Lives whose pods write while their standby is called upon. Each case has two of the nodes, and a pool of its own.

mod case;
mod site;
mod verdict;

use std::collections::BTreeMap;
use std::time::Instant;

use fastrand::Rng;

pub use self::case::Case;
use self::site::Site;
use super::{Feat, Plan};
use crate::Test;
use crate::crash::Audit;

/// What the cases have come to.
#[derive(Default)]
pub(super) struct Tally {
    /// Those that were played to their end.
    pub(super) cases: BTreeMap<Case, usize>,
    pub(super) feats: Vec<Feat>,
    pub(super) audit: Audit,
}

/// Deals the cases from a deck, so that a short run has each of them.
pub(super) fn play(plan: &Plan, began: Instant) -> Tally {
    let (mut rng, mut deck, mut tally) = (Rng::with_seed(plan.seed), Vec::new(), Tally::default());
    for _ in (0..plan.standby_cases).take_while(|_| began.elapsed() < plan.time) {
        if deck.is_empty() {
            deck.extend(Case::ALL);
            rng.shuffle(&mut deck);
        }
        let (Some(case), mut rng) = (deck.pop(), rng.fork()) else { break };
        let outcome = Test::run(|t| {
            let site = Site::open(t, case, &mut rng)?;
            println!("{:4} s: {case}, with volumes on {}", began.elapsed().as_secs(), site.primary);
            case.play(&site, &mut rng)?;
            verdict::judge(&site, case, &mut tally)?;
            site.close(&mut tally.audit)
        });
        match outcome {
            Ok(()) => *tally.cases.entry(case).or_default() += 1,
            Err(error) => tally.audit.stuck.push(format!("{case}: {error:#}")),
        }
    }
    tally
}
