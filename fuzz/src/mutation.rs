//! One random change to an input.

use std::ops::Range;

use fastrand::Rng;

const MAX_INPUT_BYTES: usize = 16 << 10;

/// What troubles parsers of any format, with `|` between.
const COMMON: &str = "0|1|-1|255|65536|4294967295|9223372036854775807|9223372036854775808|18446744073709551615|\
    1e999|NaN|0.0000000001|null|true|/|.|..|/../|//| |\t|\n|\r\n|\0|\x1b|\\|\"|'|,|:|-|+|é|İ|\u{feff}|\u{202e}|\u{a0}|🦀";

pub fn mutate(rng: &mut Rng, input: &mut Vec<u8>, donor: &[u8], tokens: &[&str]) {
    let short = span(rng, input, 8);
    let point = short.start..short.start;
    let (place, with) = match rng.u8(..12) {
        0 => (short, Vec::new()),
        1 => (span(rng, input, input.len()), Vec::new()),
        2 => (point, vec![rng.u8(..)]),
        3 => (short.clone(), input[short].iter().map(|byte| byte ^ (1 << rng.u8(..8))).collect()),
        4 => (short.start..input.len().min(short.start + 1), vec![rng.u8(..)]),
        5 => (short.clone(), vec![if rng.bool() { 0 } else { 0xff }; short.len()]),
        6 => (point, donor[span(rng, donor, 200)].to_vec()),
        7 => (point, input[short].repeat(1 << rng.u8(..9))),
        8 => (point, token(rng, tokens)),
        9 | 10 => (run_around(input, short.start, u8::is_ascii_alphanumeric), token(rng, tokens)),
        _ => {
            let in_line = |byte: &u8| *byte != b'\n';
            let line = &donor[run_around(donor, rng.usize(..=donor.len()), in_line)];
            let start = run_around(input, short.start, in_line).start;
            (start..start, [line, b"\n"].concat())
        }
    };
    input.splice(place, with);
    input.truncate(MAX_INPUT_BYTES);
}

fn span(rng: &mut Rng, bytes: &[u8], longest: usize) -> Range<usize> {
    let start = rng.usize(..=bytes.len());
    start..bytes.len().min(start + rng.usize(1..=longest.max(1)))
}

fn run_around(bytes: &[u8], at: usize, belongs: impl Fn(&u8) -> bool) -> Range<usize> {
    let before = bytes[..at].iter().rev().take_while(|byte| belongs(byte)).count();
    at - before..at + bytes[at..].iter().take_while(|byte| belongs(byte)).count()
}

fn token(rng: &mut Rng, tokens: &[&str]) -> Vec<u8> {
    let own = rng.choice(tokens).copied().filter(|_| rng.u8(..3) > 0);
    own.or_else(|| rng.choice(Vec::from_iter(COMMON.split('|')))).unwrap_or_default().into()
}
