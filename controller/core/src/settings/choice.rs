//! Settings that are one of a few words.

/// The error lists the words that would do.
pub fn choice<T: std::str::FromStr + strum::VariantNames>(text: &str) -> Result<T, String> {
    text.parse().map_err(|_| T::VARIANTS.join(" or "))
}
