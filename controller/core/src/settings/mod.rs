//! Parses what admins write: the pools, and each class's parameters.

mod choice;
mod config;
pub mod known_keys;
mod local_path;
mod moves;
mod node_loss;
mod parameters;
mod pattern;
mod policy;
mod policy_keys;
mod pool;
pub mod quantity;
mod selector;
mod template;
mod template_budget;
pub mod yaml;

pub use config::Config;
pub use local_path::LocalPath;
pub use moves::Moves;
pub use parameters::names as parameter_names;
pub use parameters::{LocalPathParameters, ParameterError, Parameters, VolumeType};
pub use pattern::{PathPattern, clean};
pub use policy::{Cleanup, OnNodeLoss, Policy, ProtectNode, duration_text};
pub use policy_keys::Setting;
pub use pool::{MAX_PATHS_PER_ENTRY, Nodes, Pool};
pub use template::{Absent, PatternError, PatternInput, render};

/// The candidate that `text` is most likely a slip for.
pub fn nearest<'a>(text: &str, candidates: &[&'a str]) -> &'a str {
    let text = text.to_lowercase();
    let likeness = |candidate: &&str| strsim::jaro_winkler(&text, &candidate.to_lowercase());
    candidates.iter().copied().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default()
}

/// A text such as `5%`, as a number from 0 to 1.
fn share(text: &str) -> Option<f64> {
    let percent: f64 = text.strip_suffix('%')?.trim_end().parse().ok()?;
    (0.0..=100.0).contains(&percent).then_some(percent / 100.0)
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
        Some((prefix, name)) => prefix.parse::<holdfast_types::ObjectName>().is_ok() && is_label_name(name),
        None => is_label_name(text),
    }
}
