//! Prints lists as kubectl does: as a table, JSON or YAML. Other people's words in them are only text.

use std::io::{self, Write};

use holdfast_proto::text::printable;
pub use holdfast_view::words::{age, span};
use serde::Serialize;
use serde_json::{Value, json};
use tabwriter::TabWriter;

use crate::PluginError;

/// The cell for what is absent or unknown.
pub const NONE: &str = "-";
const GAP: usize = 3;
const MAX_TEXT: usize = 1 << 16;

#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Output {
    /// Print more columns, or all fields for a program to read.
    #[arg(long = "output", short = 'o')]
    format: Option<Format>,
    /// Leave out the table's first line.
    #[arg(long)]
    no_headers: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Wide,
    Json,
    Yaml,
}

/// One column of a table whose rows are `R`.
pub struct Column<R> {
    title: &'static str,
    cell: fn(&R) -> String,
    is_wide: bool,
}

impl<R> Column<R> {
    pub fn new(title: &'static str, cell: fn(&R) -> String) -> Self {
        Self { title, cell, is_wide: false }
    }

    /// One that only `-o wide` shows.
    pub fn wide(title: &'static str, cell: fn(&R) -> String) -> Self {
        Self { title, cell, is_wide: true }
    }
}

impl Output {
    /// `plural` completes "No ... found", which goes to stderr so that a pipe gets nothing.
    pub fn print<R: Serialize>(self, plural: &str, rows: &[R], columns: &[Column<R>]) -> Result<(), PluginError> {
        let text = self.render(rows, columns).map_err(PluginError::Output)?;
        if text.is_empty() {
            let _closed = writeln!(io::stderr(), "No {} found.", printable(plural, MAX_TEXT));
        }
        write_out(text.as_bytes())
    }

    fn render<R: Serialize>(self, rows: &[R], columns: &[Column<R>]) -> io::Result<String> {
        let list = || serde_json::to_value(rows).map(|items| json!({"items": as_text(items)}));
        Ok(match self.format {
            Some(Format::Json) => format!("{:#}\n", list()?),
            Some(Format::Yaml) => serde_saphyr::to_string(&list()?).map_err(io::Error::other)?,
            _ if rows.is_empty() => String::new(),
            _ => self.table(rows, columns)?,
        })
    }

    fn table<R>(self, rows: &[R], columns: &[Column<R>]) -> io::Result<String> {
        let shown: Vec<_> = columns.iter().filter(|it| !it.is_wide || self.format == Some(Format::Wide)).collect();
        let cell = |text: String| or_none(Some(printable(&text, MAX_TEXT)).filter(|text| !text.is_empty()));
        let header = (!self.no_headers).then(|| shown.iter().map(|it| it.title.to_owned()).collect());
        let body = rows.iter().map(|row| shown.iter().map(|it| cell((it.cell)(row))).collect());
        let mut table = TabWriter::new(Vec::new()).minwidth(0).padding(GAP);
        header.into_iter().chain(body).try_for_each(|line: Vec<String>| writeln!(table, "{}", line.join("\t")))?;
        String::from_utf8(table.into_inner().map_err(io::Error::other)?).map_err(io::Error::other)
    }
}

/// A reader that has seen enough, such as `head`, is no failure. A full disk is one.
pub fn write_out(bytes: &[u8]) -> Result<(), PluginError> {
    match io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(PluginError::Output(error)),
        _ => Ok(()),
    }
}

/// JSON escapes only some control characters, and `jq -r` would bring those back.
fn as_text(value: Value) -> Value {
    match value {
        Value::String(text) => printable(&text, MAX_TEXT).into(),
        Value::Array(items) => items.into_iter().map(as_text).collect(),
        Value::Object(fields) => fields.into_iter().map(|(key, it)| (printable(&key, MAX_TEXT), as_text(it))).collect(),
        other => other,
    }
}

pub fn or_none(value: Option<impl ToString>) -> String {
    value.map_or_else(|| NONE.to_owned(), |it| it.to_string())
}

/// A size in one word, so that `awk` can count the columns.
pub fn size(bytes: u64) -> String {
    if bytes < 1024 { bytes.to_string() } else { holdfast_proto::text::size(bytes) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(format: Option<Format>, no_headers: bool, rows: &[(&'static str, u64)]) -> String {
        let columns = [
            Column::new("NAME", |row: &(&str, u64)| row.0.to_owned()),
            Column::wide("BYTES", |row| row.1.to_string()),
            Column::new("SIZE", |row| size(row.1)),
        ];
        Output { format, no_headers }.render(rows, &columns).unwrap()
    }

    #[test]
    fn columns_line_up_and_no_cell_is_blank() {
        let rows = [("日本語", 2048), ("", 7)];
        assert_eq!(render(None, false, &rows), "NAME     SIZE\n日本語   2Ki\n-        7\n");
        assert_eq!(render(Some(Format::Wide), true, &rows), "日本語   2048   2Ki\n-        7      7\n");
    }

    #[test]
    fn no_format_lets_an_escape_through() {
        for format in [None, Some(Format::Json), Some(Format::Yaml)] {
            let text = render(format, false, &[("a\x1b[2J\u{9b}\u{202e}", 1)]);
            assert!(text.is_ascii() && !text.contains('\x1b') && text.contains("u{1b}[2J"), "{text}");
        }
    }

    #[test]
    fn an_empty_list_is_no_table_but_still_json() {
        assert_eq!(render(None, false, &[]), "");
        assert_eq!(render(Some(Format::Json), false, &[]), "{\n  \"items\": []\n}\n");
    }

    #[test]
    fn spans_read_like_ages() {
        let spans = [-5, 119, 150, 600, 7260, 86_400, 180_000, 9_000_000].map(span);
        assert_eq!(spans, ["0s", "119s", "2m30s", "10m", "2h1m", "24h", "2d2h", "104d"]);
    }
}
