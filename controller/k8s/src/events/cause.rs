//! Tells when two Events are of one cause: they differ in their figures at most.

use std::{
    collections::BTreeSet,
    hash::{DefaultHasher, Hash, Hasher},
};

use holdfast_core::runtime::Event;

const UNITS: [&str; 12] = ["", "%", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei", "h", "m", "s", "ms"];

pub fn hash(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// It names the Event, so the next leader writes to the same object.
pub fn identity(event: &Event) -> u64 {
    // A list of nodes is in the order of their figures.
    let sentences: BTreeSet<_> = event.message.split(". ").map(wording).collect();
    hash(&(&event.subject, format!("{:?}", event.reason), event.warning, sentences))
}

fn wording(sentence: &str) -> Vec<&str> {
    let words = sentence.split(' ').map(|word| word.trim_matches(['(', ')', ',', ';', ':', '.']));
    let mut words: Vec<_> = words.filter(|word| !is_figure(word) && *word != "bytes").collect();
    // The figures also decide which nodes are named as those with the most room.
    if let ["Node", name, "has", "room", ..] = &mut words[..] {
        *name = "";
    }
    words
}

/// A count, a size, a share or a duration, and not a name that has digits in it.
fn is_figure(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_digit())
        && word.matches('.').count() <= 1
        && word.split(|c: char| c.is_ascii_digit() || c == '.').all(|unit| UNITS.contains(&unit))
}
