//! Completes the command line: for a shell, and for kubectl.

use std::{ffi::OsString, path::Path};

use clap::{Arg, Command, CommandFactory, ValueHint};

use crate::{Plugin, PluginError, output::write_out};

/// kubectl runs a program of this name with the words so far.
const KUBECTL_HOOK: &str = "kubectl_complete-holdfast";
/// The last line of the answer tells the shell whether to offer file names.
const WITH_FILES: &str = ":0";
const WITHOUT_FILES: &str = ":4";

pub fn script(shell: clap_complete::Shell) -> Result<(), PluginError> {
    write_out(script_for(shell).as_bytes())
}

fn script_for(shell: clap_complete::Shell) -> String {
    // The generator panics if its writer fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Plugin::command(), "kubectl-holdfast", &mut script);
    // For bash it spells a name with a hyphen in two ways, and so would complete no command's flags.
    String::from_utf8_lossy(&script).replace("kubectl__subcmd__holdfast", "kubectl__holdfast")
}

/// Answers kubectl, if the program was started under the name of its hook.
pub fn complete_for_kubectl(mut args: impl Iterator<Item = OsString>) -> Option<Result<(), PluginError>> {
    args.next().filter(|program| Path::new(program).file_stem().is_some_and(|name| name == KUBECTL_HOOK))?;
    let words: Vec<_> = args.map(|word| word.to_string_lossy().into_owned()).collect();
    Some(write_out(format!("{}\n", answer(&words).join("\n")).as_bytes()))
}

/// The last word is the one to complete.
fn answer(words: &[String]) -> Vec<String> {
    let (prefix, before) = words.split_last().map_or(("", words), |(last, before)| (last.as_str(), before));
    let mut root = Plugin::command();
    root.build();
    let (mut command, mut awaited) = (&root, None);
    for word in before {
        if awaited.take().is_none() {
            awaited = option_named(command, word);
            command = command.find_subcommand(word).unwrap_or(command);
        }
    }
    let values = |arg: &Arg| arg.get_possible_values().into_iter().map(|it| it.get_name().to_owned());
    let mut lines: Vec<String> = match awaited {
        Some(option) if option.get_value_hint() == ValueHint::FilePath => return vec![WITH_FILES.to_owned()],
        Some(option) => values(option).collect(),
        None if prefix.starts_with('-') => {
            command.get_arguments().filter_map(|arg| Some(format!("--{}", arg.get_long()?))).collect()
        }
        None => {
            let names = command.get_subcommands().map(|it| it.get_name().to_owned());
            names.chain(command.get_positionals().flat_map(values)).collect()
        }
    };
    lines.retain(|line| line.starts_with(prefix));
    lines.push(WITHOUT_FILES.to_owned());
    lines
}

/// The option that takes the next word as its value.
fn option_named<'a>(command: &'a Command, word: &str) -> Option<&'a Arg> {
    command.get_opts().find(|arg| {
        arg.get_long().is_some_and(|long| word == format!("--{long}"))
            || arg.get_short().is_some_and(|short| word == format!("-{short}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bash_completes_the_flags_of_a_command() {
        let press_tab = "COMP_WORDS=(kubectl-holdfast volumes --so) COMP_CWORD=2
            _kubectl__holdfast kubectl-holdfast --so volumes; echo ${COMPREPLY[@]}";
        let script = script_for(clap_complete::Shell::Bash) + press_tab;
        // It is longer than one argument may be.
        let piped = std::process::Stdio::piped;
        let mut bash = std::process::Command::new("bash").stdin(piped()).stdout(piped()).spawn().unwrap();
        std::io::Write::write_all(&mut bash.stdin.take().unwrap(), script.as_bytes()).unwrap();
        let output = bash.wait_with_output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), "--sort-by\n");
    }

    #[test]
    fn commands_flags_and_values_are_completed() {
        for (line, expected) in [
            ("vol", "volumes :4"),
            ("-n disks expl", "explain :4"),
            ("volumes -A --so", "--sort-by :4"),
            ("disks --all", "--all-namespaces :4"),
            ("disks -o ", "wide json yaml :4"),
            ("completion z", "zsh :4"),
            ("--kubeconfig ", ":0"),
        ] {
            assert_eq!(answer(&Vec::from_iter(line.split(' ').map(str::to_owned))).join(" "), expected, "{line}");
        }
    }
}
