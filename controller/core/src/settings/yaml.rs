//! The bounds within which YAML is read. Aliases let a short text stand for a huge one.

use holdfast_types::text::size;
use serde_saphyr::{Error, Options, UserMessageFormatter, budget::BudgetBreach};

/// All that a ConfigMap holds.
const MAX_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 32;
/// Both count what an alias stands for each time that it is used.
const MAX_VALUES: usize = 100_000;
const MAX_TEXT_BYTES: usize = 4 << 20;

#[derive(Debug, thiserror::Error)]
#[error("it is longer than the limit of {}; shorten it", size(MAX_BYTES as u64))]
pub struct TooLong;

pub fn check_length(text: &str) -> Result<(), TooLong> {
    if text.len() <= MAX_BYTES { Ok(()) } else { Err(TooLong) }
}

pub fn options() -> Options {
    serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_VALUES,
            max_total_scalar_bytes: MAX_TEXT_BYTES,
            // It would refuse a hundred entries that share one list of paths.
            enforce_alias_anchor_ratio: false,
        },
    }
}

pub fn explain(error: &Error) -> String {
    let limit = match breach(error) {
        Some(BudgetBreach::Depth { .. }) => format!("{MAX_DEPTH} levels"),
        Some(BudgetBreach::Nodes { .. }) => format!("{MAX_VALUES} keys and values"),
        Some(BudgetBreach::ScalarBytes { .. }) => format!("{} of text", size(MAX_TEXT_BYTES as u64)),
        _ => return error.render_with_formatter(&UserMessageFormatter),
    };
    format!("with any aliases written out, it has more than the limit of {limit}; remove some")
}

fn breach(error: &Error) -> Option<&BudgetBreach> {
    match error {
        Error::Budget { breach, .. } => Some(breach),
        Error::AliasError { error, .. } => breach(error),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn depth_and_nested_aliases_are_refused_by_the_name_of_their_limit() {
        let level = |n: u32| format!("a{}: &a{0} [{}]\n", n + 1, format!("*a{n}, ").repeat(9));
        let aliases = format!("a0: &a0 x\n{}", String::from_iter((0..12).map(level)));
        for (text, limit) in [(aliases, "100000 keys"), (format!("{}x", "- ".repeat(5000)), "32 levels")] {
            let error = serde_saphyr::from_str_with_options::<serde_json::Value>(&text, options()).unwrap_err();
            assert!(explain(&error).contains(limit), "{error}");
        }
    }
}
