//! Draws times as bars. Each group has a linear scale of its own.

use crate::bench::report::seconds;

const COLOURS: [&str; 6] = ["#8c8c8c", "#0072b2", "#56b4e9", "#d55e00", "#e69f00", "#009e73"];
const WIDTH: usize = 760;
const LEFT: usize = 190;
const LONGEST_BAR: f64 = 490.0;
const LINE: usize = 18;

/// A title, and for each class its time in seconds, if it has one.
pub type Group = (String, Vec<Option<f64>>);

/// The names of classes need no escaping, since Kubernetes allows no markup in them.
pub fn svg(classes: &[&str], groups: &[Group]) -> String {
    let (mut lines, mut y) = (Vec::new(), 0);
    for (title, times) in groups {
        y += LINE + LINE / 2;
        lines.push(format!(r#"<text x="10" y="{y}" font-weight="bold">{title}</text>"#));
        let longest = times.iter().flatten().copied().fold(f64::EPSILON, f64::max);
        for ((class, time), colour) in classes.iter().zip(times).zip(COLOURS.iter().cycle()) {
            let Some(time) = *time else { continue };
            y += LINE;
            let (length, top) = ((time / longest * LONGEST_BAR).max(1.0) as usize, y - 11);
            lines.push(format!(r#"<text x="{}" y="{y}" text-anchor="end">{class}</text>"#, LEFT - 6));
            lines.push(format!(r#"<rect x="{LEFT}" y="{top}" width="{length}" height="14" fill="{colour}"/>"#));
            lines.push(format!(r#"<text x="{}" y="{y}">{}</text>"#, LEFT + length + 6, seconds(time)));
        }
    }
    let (height, body) = (y + LINE, lines.join("\n"));
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"
  font-family="sans-serif" font-size="12">
<title>Median times; shorter is better</title>
<rect width="100%" height="100%" fill="white"/>
{body}
</svg>
"#
    )
}
