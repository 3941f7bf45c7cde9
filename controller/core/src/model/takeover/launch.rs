//! Works out the words and the environment that a container's program is really started with.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, EnvVar, EnvVarSource};

const SHELLS: [&str; 4] = ["sh", "bash", "ash", "dash"];
/// In bytes, for one expanded word, and for all that a script expands to.
const MAX_TEXT: usize = 1 << 15;

type Environment = BTreeMap<String, String>;

/// A container with plain words and plain values. A variable that cannot be told has no value.
///
/// `inherited` is what `envFrom` gives, and `read` looks up a `valueFrom`. Of a shell script, the command that has
/// the word `verb` is taken.
pub fn resolve(
    container: &Container,
    verb: &str,
    inherited: Environment,
    read: impl Fn(&EnvVarSource) -> Option<String>,
) -> Container {
    let (mut known, mut unknown) = (inherited, Vec::new());
    for EnvVar { name, value, value_from } in container.env.iter().flatten() {
        match value_from.as_ref().map_or_else(|| Some(expand(value.as_deref().unwrap_or_default(), &known)), &read) {
            Some(value) => drop(known.insert(name.clone(), value)),
            None => {
                known.remove(name);
                unknown.push(name.clone());
            }
        }
    }
    let words = container.command.iter().chain(&container.args).flatten().map(|word| expand(word, &known));
    let mut words: Vec<_> = words.collect();
    if let Some((script, rest)) = script(&words) {
        words = command_with(verb, script, rest.get(1..).unwrap_or_default(), &mut known).unwrap_or(words);
    }
    let unknown = unknown.into_iter().map(|name| (name, None));
    let env = unknown.chain(known.into_iter().map(|(name, value)| (name, Some(value))));
    Container {
        name: container.name.clone(),
        image: container.image.clone(),
        command: Some(words),
        env: Some(env.map(|(name, value)| EnvVar { name, value, value_from: None }).collect()),
        ..Container::default()
    }
}

/// The script of `sh -c`, and the words after it.
pub fn script(words: &[String]) -> Option<(&str, &[String])> {
    let shell = words.iter().position(|word| word.rsplit('/').next().is_some_and(|name| SHELLS.contains(&name)))?;
    let is_option = |word: &String| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
    let option = shell + words[shell..].iter().position(is_option)?;
    let at = option + words[option..].iter().position(|word| !word.starts_with('-'))?;
    Some((&words[at], &words[at + 1..]))
}

/// As the kubelet does: `$(NAME)` is replaced if it is known, and `$$` is `$`.
fn expand(text: &str, known: &Environment) -> String {
    let (mut result, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('$') {
        let reference = after.strip_prefix('(').and_then(|it| it.split_once(')'));
        let found = reference.and_then(|(name, tail)| Some((known.get(name)?.as_str(), tail)));
        let (value, tail) = found.unwrap_or(("$", after.strip_prefix('$').unwrap_or(after)));
        result.extend([before, value]);
        rest = tail;
        // Variables that repeat one another could otherwise fill the memory.
        if result.len() > MAX_TEXT {
            return text.to_owned();
        }
    }
    result + rest
}

/// Follows quotes, variables and assignments, and no more of the shell's language.
fn command_with(verb: &str, script: &str, arguments: &[String], known: &mut Environment) -> Option<Vec<String>> {
    let (mut rest, mut room) = (script, MAX_TEXT);
    while !rest.is_empty() {
        let mut command = Vec::new();
        while let Some(word) = next_word(&mut rest, known) {
            let size = if word == "$@" { arguments.iter().map(|it| it.len() + 1).sum() } else { word.len() };
            room = room.checked_sub(size)?;
            match word.split_once('=') {
                Some((name, value)) if command.is_empty() && !name.starts_with('-') => {
                    known.insert(name.to_owned(), value.to_owned());
                }
                _ if command.is_empty() && ["export", "exec", "env"].contains(&word.as_str()) => {}
                _ if word == "$@" => command.extend_from_slice(arguments),
                _ => command.push(word),
            }
        }
        if command.iter().skip(1).any(|word| word == verb) && command[0] != "echo" {
            return Some(command);
        }
    }
    None
}

/// Gives nothing at the end of a command, which it consumes.
fn next_word(rest: &mut &str, known: &Environment) -> Option<String> {
    let (mut word, mut quote) = (None::<String>, None);
    while let Some(letter) = rest.chars().next() {
        let before = std::mem::replace(rest, &rest[letter.len_utf8()..]);
        match (letter, quote) {
            (' ' | '\t' | '\n' | ';' | '&' | '|', None) if word.is_some() => {
                *rest = before;
                break;
            }
            (' ' | '\t', None) => {}
            ('\n' | ';' | '&' | '|', None) => break,
            ('#', None) if word.is_none() => *rest = rest.trim_start_matches(|it| it != '\n'),
            ('\'' | '"', None) => (quote, word) = (Some(letter), word.or(Some(String::new()))),
            _ if quote == Some(letter) => quote = None,
            ('\\', None | Some('"')) if quote.is_none() || rest.starts_with(['"', '\\', '$', '\n']) => {
                let escaped = rest.chars().next()?;
                *rest = &rest[escaped.len_utf8()..];
                (escaped != '\n').then(|| word.get_or_insert_default().push(escaped));
            }
            ('$', None | Some('"')) if let Some((value, tail)) = variable(rest, known) => {
                word.get_or_insert_default().push_str(value);
                *rest = tail;
            }
            _ => word.get_or_insert_default().push(letter),
        }
        if word.as_ref().is_some_and(|word| word.len() > MAX_TEXT) {
            *rest = "";
        }
    }
    word
}

/// The value of the `NAME`, `{NAME}` or `{NAME:-default}` with which `text` begins, and the text after that.
fn variable<'t: 'v, 'v>(text: &'t str, known: &'v Environment) -> Option<(&'v str, &'t str)> {
    let plain = || text.split_at(text.find(|it: char| !it.is_ascii_alphanumeric() && it != '_').unwrap_or(text.len()));
    let (inner, tail) = text.strip_prefix('{').and_then(|it| it.split_once('}')).unwrap_or_else(plain);
    let (name, default) = inner.split_once(":-").map_or((inner, None), |(name, default)| (name, Some(default)));
    let value = known.get(name).map(String::as_str);
    Some((value.filter(|it| !it.is_empty()).or(default).or(value)?, tail))
}
