//! A seeded mutation fuzzer for tests, on stable Rust.
//!
//! A target asserts what must hold of one input, and returns whether its parser accepted it. It runs for a fixed
//! number of cases, or for `HOLDFAST_FUZZ_SECONDS`. `HOLDFAST_SEED` chooses other cases.

mod mutation;
mod panics;

use std::time::{Duration, Instant};

pub use fastrand::Rng;

use self::panics::{OnFailure, forbid_caught};

/// Accepted inputs are mutated further, which leads far from the samples with no coverage to steer by.
const MAX_KEPT: usize = 256;

/// Runs a target that makes its own input.
pub fn repeat(cases: u64, mut target: impl FnMut(&mut Rng) -> bool) {
    let seed = variable("HOLDFAST_SEED").unwrap_or(0);
    let end = variable("HOLDFAST_FUZZ_SECONDS").map(|seconds| Instant::now() + Duration::from_secs(seconds));
    let (mut rng, mut run, mut accepted) = (Rng::with_seed(seed), 0, 0);
    while run < cases || end.is_some_and(|end| Instant::now() < end) {
        let _note = OnFailure(move || format!("in case {run} of HOLDFAST_SEED={seed}"));
        accepted += u64::from(forbid_caught(|| target(&mut rng)));
        run += 1;
    }
    eprintln!("{}: {run} cases, {accepted} accepted", std::thread::current().name().unwrap_or_default());
    assert!(accepted > 0, "no case was accepted, so nothing behind the parser's first check was tried");
}

/// Runs a target on mutations of `samples`, each of which it must accept. `tokens` are words of the format.
pub fn bytes(cases: u64, samples: &[impl AsRef<[u8]>], tokens: &[&str], mut target: impl FnMut(&[u8]) -> bool) {
    let mut attempt = |input: &[u8]| {
        let _note = OnFailure(|| format!("on the input b\"{}\"", input.escape_ascii()));
        forbid_caught(|| target(input))
    };
    let mut corpus: Vec<Vec<u8>> = samples.iter().map(|sample| sample.as_ref().to_vec()).collect();
    for sample in &corpus {
        assert!(attempt(sample), "the sample b\"{}\" is refused", sample.escape_ascii());
    }
    repeat(cases, |rng| {
        let among = if rng.bool() { samples.len() } else { corpus.len() };
        let mut input = corpus[rng.usize(..among)].clone();
        for _ in 0..1 << rng.u8(..3) {
            let donor = &corpus[rng.usize(..corpus.len())];
            mutation::mutate(rng, &mut input, donor, tokens);
        }
        let is_accepted = attempt(&input);
        if is_accepted {
            if corpus.len() == samples.len() + MAX_KEPT {
                corpus.swap_remove(rng.usize(samples.len()..corpus.len()));
            }
            corpus.push(input);
        }
        is_accepted
    });
}

/// As [`bytes`], for a parser of text.
pub fn text(cases: u64, samples: &[impl AsRef<[u8]>], tokens: &[&str], mut target: impl FnMut(&str) -> bool) {
    bytes(cases, samples, tokens, |input| target(&String::from_utf8_lossy(input)));
}

fn variable(name: &str) -> Option<u64> {
    let number = std::env::var(name).ok()?.parse().ok();
    assert!(number.is_some(), "{name} must be a whole number");
    number
}
