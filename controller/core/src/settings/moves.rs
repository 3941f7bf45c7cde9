//! The `moves` section of `config.yaml`: the bounds of moves and clones.

use std::num::NonZeroU32;

use serde::Deserialize;

use super::{
    quantity::{self, InvalidQuantity},
    selector::Selector,
};
use crate::keys;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Moves {
    /// A node sends this many volumes at once, and receives as many.
    pub max_per_node: NonZeroU32,
    /// Of all that a node sends, each second. Zero is no limit.
    pub bandwidth: Bytes,
    /// A pod that one of these selects is evicted if it keeps a volume from following another.
    pub evictable_holders: Vec<Selector>,
}

impl Default for Moves {
    fn default() -> Self {
        Self {
            max_per_node: NonZeroU32::MIN.saturating_add(1),
            bandwidth: Bytes(0),
            evictable_holders: vec![Selector::label(keys::APP_COMPONENT, "affinity-assistant")],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Bytes(pub u64);

impl TryFrom<String> for Bytes {
    type Error = InvalidQuantity;

    fn try_from(text: String) -> Result<Self, InvalidQuantity> {
        quantity::bytes(&text).map(Self)
    }
}
