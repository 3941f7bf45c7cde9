//! Medians, and Markdown tables of them.

use std::time::Duration;

/// Repeated measurements of one thing. Times are in seconds.
#[derive(Clone, Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn add(&mut self, value: f64) {
        self.0.insert(self.0.partition_point(|other| *other < value), value);
    }

    pub fn add_time(&mut self, time: Duration) {
        self.add(time.as_secs_f64());
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn median(&self) -> Option<f64> {
        let count = self.0.len();
        Some(self.0.get(count.checked_sub(1)? / 2)?.midpoint(*self.0.get(count / 2)?))
    }

    /// The median time, and its ratio to another's.
    pub fn against(&self, base: &Self) -> String {
        match (self.median(), base.median()) {
            (Some(own), Some(base)) => format!("{} ({:.2} x)", seconds(own), own / base),
            _ => self.time(),
        }
    }

    pub fn time(&self) -> String {
        self.median().map(seconds).unwrap_or_default()
    }

    pub fn spread(&self) -> String {
        match &self.0[..] {
            [] => String::new(),
            [_] => "one run".to_owned(),
            [least, .., most] => format!("{} to {}, {} runs", seconds(*least), seconds(*most), self.0.len()),
        }
    }
}

pub fn seconds(value: f64) -> String {
    match value {
        ..1.0 => format!("{:.0} ms", value * 1000.0),
        ..10.0 => format!("{value:.2} s"),
        _ => format!("{value:.1} s"),
    }
}

pub fn time(time: Duration) -> String {
    seconds(time.as_secs_f64())
}

pub fn mebibytes(value: f64) -> String {
    format!("{value:.1} MiB")
}

/// A table that is filled cell by cell. Rows and columns keep the order of their first mention.
#[derive(Default)]
pub struct Table {
    columns: Vec<String>,
    rows: Vec<String>,
    cells: std::collections::BTreeMap<(usize, usize), String>,
}

impl Table {
    pub fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }

    pub fn set(&mut self, row: &str, column: &str, text: String) {
        let index = |names: &mut Vec<String>, name: &str| {
            names.iter().position(|other| other == name).unwrap_or_else(|| {
                names.push(name.to_owned());
                names.len() - 1
            })
        };
        self.cells.insert((index(&mut self.rows, row), index(&mut self.columns, column)), text);
    }
}

impl std::fmt::Display for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        writeln!(f, "| | {} |\n|---|{}", self.columns.join(" | "), "---|".repeat(self.columns.len()))?;
        for (row, name) in self.rows.iter().enumerate() {
            let cell = |column| self.cells.get(&(row, column)).map_or("", String::as_str);
            writeln!(f, "| {name} | {} |", (0..self.columns.len()).map(cell).collect::<Vec<_>>().join(" | "))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_does_not_depend_on_order() {
        let mut samples = Samples::default();
        let medians = [9.0, 1.0, 2.0].map(|value| {
            samples.add(value);
            samples.median()
        });
        assert_eq!(medians, [Some(9.0), Some(5.0), Some(2.0)]);
        assert_eq!(Samples::default().median(), None);
    }
}
