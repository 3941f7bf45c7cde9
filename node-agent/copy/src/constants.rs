//! The bounds that both ends of a transfer keep to.

use std::{ops::RangeInclusive, time::Duration};

/// A network policy can name these.
pub const PORTS: RangeInclusive<u16> = 9500..=9531;

/// A link is cut if it is silent for this long.
pub const LINK_TIMEOUT: Duration = Duration::from_secs(10);

/// Each level costs both ends a descriptor.
pub const MAX_DEPTH: usize = 256;
