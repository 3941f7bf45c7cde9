//! Makes other people's text safe to put in Events, logs and terminals.

/// `text` in quotes, with escapes for what is not printable, and cut if it is long.
pub fn quoted(text: &str) -> String {
    format!("{:?}", shortened(text, 200))
}

/// `text` on one line of at most `max_bytes`, with escapes in place of control characters.
pub fn printable(text: &str, max_bytes: usize) -> String {
    let escaped: String = text
        .trim()
        .chars()
        .take(max_bytes + 1)
        .map(|c| if matches!(c, '"' | '\'' | '\\') { c.to_string() } else { c.escape_debug().to_string() })
        .collect();
    shortened(&escaped, max_bytes)
}

/// An error and its causes on one line, less those that an earlier one already spells out.
pub fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(error.source(), |cause| cause.source()).fold(error.to_string(), |line, cause| {
        let cause = cause.to_string();
        if line.contains(&cause) { line } else { format!("{line}: {cause}") }
    })
}

/// A size in the binary units of Kubernetes, to one decimal place.
pub fn size(bytes: u64) -> String {
    let power = bytes.max(1).ilog2() / 10;
    let unit = [" bytes", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"][power as usize];
    let number = format!("{:.1}", bytes as f64 / 1024_f64.powi(power as i32));
    format!("{}{unit}", number.trim_end_matches(".0"))
}

fn shortened(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    format!("{}...", &text[..text.floor_char_boundary(max_bytes.saturating_sub(3))])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_newlines_become_text() {
        assert_eq!(printable("a\x1b[31m\n\"b\"\u{202e}", 99), "a\\u{1b}[31m\\n\"b\"\\u{202e}");
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(printable("ééééé", 8), "éé...");
    }

    #[test]
    fn sizes_read_like_quantities() {
        assert_eq!([0, 1000, 1536, 10 << 30, u64::MAX].map(size), ["0 bytes", "1000 bytes", "1.5Ki", "10Gi", "16Ei"]);
    }
}
