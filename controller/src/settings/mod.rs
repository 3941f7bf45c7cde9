//! Parses what admins write: the pools, and each class's parameters.

mod config;
mod parameters;
mod pattern;
pub mod quantity;

pub use config::{Config, Pool};
pub use parameters::{Cleanup, ParameterError, Parameters, VolumeType};
pub use pattern::{PatternError, PatternInput};

/// The candidate that `text` is most likely a slip for.
fn nearest<'a>(text: &str, candidates: &[&'a str]) -> &'a str {
    let text = text.to_lowercase();
    let likeness = |candidate: &&str| strsim::jaro_winkler(&text, &candidate.to_lowercase());
    candidates.iter().copied().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default()
}

/// Whether Kubernetes accepts `text` as a label's value, or as the last part of its key.
fn is_label_name(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|c| plain(c) || "-_.".contains(c))
}

fn is_label_key(text: &str) -> bool {
    match text.split_once('/') {
        Some((prefix, name)) => prefix.parse::<holdfast_proto::ObjectName>().is_ok() && is_label_name(name),
        None => is_label_name(text),
    }
}
