//! Kubernetes quantities as whole bytes, with no floating point.

use holdfast_types::text::quoted;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} is not a size from 0 to 8Ei, such as 500Mi or 10G", quoted(.0))]
pub struct InvalidQuantity(String);

/// Rounds up, as Kubernetes does.
pub fn bytes(text: &str) -> Result<u64, InvalidQuantity> {
    parse(text).filter(|&bytes| bytes <= 1 << 63).ok_or_else(|| InvalidQuantity(text.to_owned()))
}

/// The shortest exact quantity in binary units.
pub fn text(bytes: u64) -> String {
    let power = (bytes.trailing_zeros() / 10).min(6) * u32::from(bytes > 0);
    format!("{}{}", bytes >> (10 * power), ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"][power as usize])
}

fn parse(text: &str) -> Option<u64> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let (power_of_two, power_of_ten) = scale(suffix)?;

    // Least significant first.
    let digit = |c: char| c.to_digit(10).map(u128::from);
    let mut digits = whole.chars().chain(fraction.chars()).rev().map(digit).collect::<Option<Vec<_>>>()?;
    if digits.is_empty() {
        return None;
    }
    let mut carry = 0;
    for digit in &mut digits {
        let product = (*digit << power_of_two) + carry;
        (*digit, carry) = (product % 10, product / 10);
    }
    while carry > 0 {
        digits.push(carry % 10);
        carry /= 10;
    }

    let (mut sum, mut inexact) = (0_u64, false);
    let lowest_power = i64::from(power_of_ten) - i64::try_from(fraction.len()).ok()?;
    for (digit, power) in digits.into_iter().zip(lowest_power..).filter(|(digit, _)| *digit != 0) {
        if power < 0 {
            inexact = true;
        } else {
            let unit = 10_u64.checked_pow(power.try_into().ok()?)?;
            sum = sum.checked_add(unit.checked_mul(digit.try_into().ok()?)?)?;
        }
    }
    sum.checked_add(inexact.into())
}

/// The powers of two and of ten that a suffix stands for.
fn scale(suffix: &str) -> Option<(u32, i32)> {
    let binary =
        ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].into_iter().zip((10..).step_by(10)).map(|(s, power)| (s, (power, 0)));
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].into_iter().zip((-9..).step_by(3));
    match binary.chain(decimal.map(|(s, power)| (s, (0, power)))).find(|(known, _)| *known == suffix) {
        Some((_, powers)) => Some(powers),
        None => Some((0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?)),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn every_form_is_exact() {
        for (text, expected) in [
            ("0", 0),
            ("+1.", 1),
            (".5Ki", 512),
            ("1.5Gi", 3 << 29),
            ("1288490188800m", 1_288_490_189),
            ("1n", 1),
            ("12e6", 12_000_000),
            ("15E-1", 2),
            ("1E", 1_000_000_000_000_000_000),
            ("9007199254740993", 9_007_199_254_740_993),
            ("8Ei", 1 << 63),
            ("0e2000000000", 0),
            ("1.000000000000000000000000000000000000000001Ki", 1025),
        ] {
            assert_eq!(bytes(text), Ok(expected), "{text}");
        }
    }

    #[test]
    fn the_rest_is_refused() {
        for text in ["", ".", "Gi", "-1", "1 Gi", "1GB", "1K", "1.2.3", "1e", "9Ei", "1e30", "1,5Gi", "١"] {
            assert!(bytes(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn what_is_written_reads_back(odd in 0_u64..1 << 20, shift in 0_u32..43) {
            prop_assert_eq!(bytes(&text(odd << shift)), Ok(odd << shift));
        }

        #[test]
        fn fractions_round_up(whole in 0_u64..1 << 30, thousandths in 0_u64..1000) {
            let expected = ((whole * 1000 + thousandths) << 20).div_ceil(1000);
            prop_assert_eq!(bytes(&format!("{whole}.{thousandths:03}Mi")), Ok(expected));
        }
    }
}
