//! What has been decided for one pod.

use std::time::Duration;

use holdfast_types::VolumeName;

use crate::runtime::{Event, REMINDER, Write};

#[derive(Debug, Default)]
pub struct Plan {
    pub event: Option<Event>,
    pub writes: Vec<Write>,
    /// A PV with its UID. Nothing is told or written unless a live read shows that one.
    pub rests_on: Option<(VolumeName, String)>,
    pub recheck: Option<Duration>,
    /// After the writes, whatever wakes the task.
    pub pause: Option<Duration>,
    pub keeps_placeholder: bool,
    /// What is told if an eviction is refused, before the refusal.
    pub if_not_evicted: Option<Event>,
}

impl Plan {
    pub fn telling(event: Event) -> Self {
        Self { event: Some(event), recheck: Some(REMINDER), ..Self::default() }
    }
}
