//! Recognises the scripts that do no more than the agent does by itself.

/// What a stock setup script leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DefaultScripts {
    pub mode: u32,
    pub parent_mode: Option<u32>,
}

impl Default for DefaultScripts {
    fn default() -> Self {
        Self { mode: 0o777, parent_mode: None }
    }
}

const DIRECTORY: &str = "$VOL_DIR";

/// Gives nothing for a script that does anything but make the directory and set modes.
pub fn setup(script: &str) -> Option<DefaultScripts> {
    let octal = |text: &str| u32::from_str_radix(text, 8).ok().filter(|mode| *mode <= 0o777);
    let commands = commands(script)?;
    let words: Vec<Vec<&str>> = commands.iter().map(|line| line.split(' ').collect()).collect();
    let (first, rest) = words.split_first()?;
    let (["mkdir", "-m", mode, "-p", DIRECTORY] | ["mkdir", "-p", "-m", mode, DIRECTORY]) = first[..] else {
        return None;
    };
    let parent_mode = match &rest.concat()[..] {
        [] => None,
        ["chmod", mode, "$VOL_DIR/.."] if rest.len() == 1 => Some(octal(mode)?),
        _ => return None,
    };
    Some(DefaultScripts { mode: octal(mode)?, parent_mode })
}

/// Whether a script does nothing but remove the directory.
pub fn is_teardown(script: &str) -> bool {
    commands(script).is_some_and(|commands| commands == [format!("rm -rf {DIRECTORY}")])
}

/// The lines that do something, each in one spelling.
fn commands(script: &str) -> Option<Vec<String>> {
    let is_idle =
        |line: &&str| line.is_empty() || line.starts_with('#') || matches!(*line, "set -e" | "set -eu" | "set -u");
    let plain = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ").replace(['"', '{', '}'], "");
    let mut lines: Vec<String> = script.lines().map(str::trim).filter(|line| !is_idle(line)).map(plain).collect();
    // Older scripts take the directory from their arguments.
    if is_options_loop(lines.first()?) {
        let options: Vec<String> = lines.drain(..=lines.iter().position(|line| line == "done")?).skip(1).collect();
        let variable = |line: &String| {
            let is_name = |name: &&str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric());
            line.strip_suffix("=$OPTARG").filter(is_name).map(str::to_owned)
        };
        let is_syntax =
            |line: &str| matches!(line, "do" | "case $opt in" | ";;" | "esac" | "done" | "p)" | "s)" | "m)" | "a)");
        options.iter().all(|line| is_syntax(line) || variable(line).is_some()).then_some(())?;
        let directory = format!("${}", variable(options.iter().skip_while(|line| *line != "p)").nth(1)?)?);
        lines.iter_mut().for_each(|line| *line = line.replace(&directory, DIRECTORY));
    }
    Some(lines)
}

/// The whole line must match, since anything more on it would be a command that is never run.
fn is_options_loop(line: &str) -> bool {
    let head = line.strip_suffix("; do").unwrap_or(line).trim_end();
    let letters = head.strip_prefix("while getopts ").and_then(|rest| rest.strip_suffix(" opt"));
    letters.is_some_and(|letters| letters.chars().all(|c| c.is_ascii_alphabetic() || matches!(c, ':' | '\'')))
}

#[cfg(test)]
mod tests {
    use super::*;

    const OPTIONS: &str =
        "while getopts \"p:s:\" opt\ndo\ncase $opt in\np)\nwhere=$OPTARG\n;;\ns)\nsize=$OPTARG\n;;\nesac\ndone\n";

    #[test]
    fn each_spelling_of_a_stock_script_gives_its_modes() {
        for (script, mode, parent_mode) in [
            ("#!/bin/sh\nset -eu\nmkdir -m 0777 -p \"$VOL_DIR\"".to_owned(), 0o777, None),
            (
                "mkdir  -m 0777 -p \"${VOL_DIR}\"\n# private\nchmod 700 \"${VOL_DIR}/..\"\n".to_owned(),
                0o777,
                Some(0o700),
            ),
            (format!("{OPTIONS}mkdir -m 0700 -p ${{where}}\nchmod 701 $where/.."), 0o700, Some(0o701)),
        ] {
            assert_eq!(setup(&script), Some(DefaultScripts { mode, parent_mode }), "{script}");
        }
        assert!(is_teardown("set -eu\nrm -rf \"${VOL_DIR}\"") && is_teardown(&format!("{OPTIONS}rm -rf ${{where}}")));
    }

    #[test]
    fn a_command_on_the_line_of_the_options_loop_is_not_overlooked() {
        let is_stock = |from, to| is_teardown(&format!("{}rm -rf $where", OPTIONS.replacen(from, to, 1)));
        assert!(is_stock(" opt\ndo", " opt; do") && is_stock("\"p:s:\"", "'p:s:'"));
        for (from, to) in [("p:s:", "p:`backup`:"), (" opt\n", " opt && backup\n"), (" opt\ndo", " opt; do backup")] {
            assert!(!is_stock(from, to), "{to}");
        }
    }

    #[test]
    fn any_other_script_is_the_users_own() {
        for script in
            ["", "mkdir -p $VOL_DIR", "mkdir -m 777 -p $VOL_DIR/x", "mkdir -m 777 -p $VOL_DIR\nchown 5 $VOL_DIR"]
        {
            assert_eq!(setup(script), None, "{script}");
        }
        let with_more = format!("{}rm -rf $where", OPTIONS.replace(";;\ns)", "tar cf /a $where\n;;\ns)"));
        for script in ["", "# rm -rf $VOL_DIR", "rm -rf $VOL_DIR/*", "cp -a $VOL_DIR /a\nrm -rf $VOL_DIR", &with_more] {
            assert!(!is_teardown(script), "{script}");
        }
    }
}
