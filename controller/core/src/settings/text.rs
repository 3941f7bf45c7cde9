//! Small checks of text that several settings share.

/// The candidate that `text` is most likely a slip for.
pub fn nearest<'a>(text: &str, candidates: &[&'a str]) -> &'a str {
    let text = text.to_lowercase();
    let likeness = |candidate: &&str| strsim::jaro_winkler(&text, &candidate.to_lowercase());
    candidates.iter().copied().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default()
}

/// A text such as `5%`, as a number from 0 to 1.
pub fn share(text: &str) -> Option<f64> {
    let percent: f64 = text.strip_suffix('%')?.trim_end().parse().ok()?;
    (0.0..=100.0).contains(&percent).then_some(percent / 100.0)
}

/// Whether Kubernetes accepts `text` as a label's value, or as the last part of its key.
pub fn is_label_name(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|c| plain(c) || "-_.".contains(c))
}

pub fn is_label_key(text: &str) -> bool {
    match text.split_once('/') {
        Some((prefix, name)) => prefix.parse::<holdfast_types::ObjectName>().is_ok() && is_label_name(name),
        None => is_label_name(text),
    }
}
