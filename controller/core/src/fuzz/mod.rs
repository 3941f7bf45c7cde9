//! Fuzzes all that the controller parses.

mod local_path;
mod objects;
mod settings;

use std::collections::BTreeMap;

/// Lines of `key=value`, which mutate better than JSON does.
fn pairs(text: &str) -> BTreeMap<String, String> {
    text.split('\n').filter_map(|line| line.split_once('=')).map(|(key, value)| (key.into(), value.into())).collect()
}

/// Whether text can go into an Event or a terminal as it is.
fn is_one_line(text: &str) -> bool {
    !text.contains(char::is_control)
}

const YAML_TOKENS: &[&str] = &[
    "&a ",
    "*a",
    "<<: *a",
    "- ",
    "? ",
    ": ",
    "[",
    "]",
    "{",
    "}",
    "|\n",
    "---\n",
    "!!binary ",
    "~",
    ".inf",
    "# ",
    "  ",
    "\\u0000",
];
