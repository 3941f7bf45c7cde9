//! The `moves` section of `config.yaml`: the bounds of moves and clones.

use std::{num::NonZeroU32, time::Duration};

use serde::Deserialize;

use super::{
    policy::duration,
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
    /// No pod is evicted for a move whose last round is expected to take longer.
    pub max_downtime: Downtime,
    /// The volumes of this many pods leave retiring nodes at once, in the whole cluster.
    pub max_retiring: NonZeroU32,
}

impl Default for Moves {
    fn default() -> Self {
        Self {
            max_per_node: NonZeroU32::MIN.saturating_add(1),
            bandwidth: Bytes(0),
            evictable_holders: vec![Selector::label(keys::APP_COMPONENT, "affinity-assistant")],
            max_downtime: Downtime(Duration::from_secs(10)),
            max_retiring: NonZeroU32::MIN.saturating_add(1),
        }
    }
}

/// At least a second, since expected downtimes are rounded up to those.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Downtime(pub Duration);

impl TryFrom<String> for Downtime {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let time = duration(&text).ok().filter(|time| time.as_secs() > 0);
        time.map(Self).ok_or("it must be a duration of a second or more, such as 10s or 5m")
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
