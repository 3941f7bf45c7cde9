//! Reads the tables of a page under docs/reference.

use std::collections::BTreeSet;

pub type Names = BTreeSet<String>;

pub struct Row {
    /// The last heading above its table.
    pub heading: String,
    pub cells: Vec<String>,
}

/// The rows of every table whose first column has this title.
pub fn rows(page: &str, title: &str) -> Vec<Row> {
    let text = std::fs::read_to_string(format!("../docs/reference/{page}")).unwrap();
    let (mut rows, mut heading, mut is_wanted) = (Vec::new(), "", None);
    for line in text.lines() {
        let Some(line) = line.strip_prefix('|') else {
            heading = line.strip_prefix("##").map_or(heading, |it| it.trim_start_matches(['#', ' ']));
            is_wanted = None;
            continue;
        };
        let cells: Vec<String> = line.split('|').map(|cell| cell.trim().to_owned()).collect();
        match is_wanted {
            None => is_wanted = Some(cells[0] == title),
            Some(true) if !line.starts_with('-') => rows.push(Row { heading: heading.to_owned(), cells }),
            Some(_) => {}
        }
    }
    assert!(!rows.is_empty(), "docs/reference/{page} has no table whose first column is {title}");
    rows
}

/// What stands between backticks.
pub fn code(cell: &str) -> Names {
    cell.split('`').skip(1).step_by(2).map(str::to_owned).collect()
}

/// What the first column of those tables names.
pub fn named(page: &str, title: &str) -> Names {
    rows(page, title).iter().flat_map(|row| code(&row.cells[0])).collect()
}

#[track_caller]
pub fn assert_in_step(what: &str, in_code: &Names, in_docs: &Names) {
    let [undocumented, unknown] = [in_code - in_docs, in_docs - in_code];
    assert!(in_code == in_docs, "{what}: the docs lack {undocumented:?}, and the code lacks {unknown:?}");
}
