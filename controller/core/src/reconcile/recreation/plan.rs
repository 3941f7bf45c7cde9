//! What one pass over a namespace has decided to write, and to report.

use std::time::Duration;

use crate::{
    keys,
    model::{ObjectKey, Recreation, Volume, VolumeAttributes},
    runtime::{Event, Write},
};

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    /// Each with what to say once it is done.
    pub actions: Vec<(Action, Vec<Event>)>,
    /// Why replicas wait.
    pub events: Vec<Event>,
    /// Why recreations that are under way wait, which is usual for a while.
    pub lingering: Vec<Event>,
    pub recheck: Option<Duration>,
}

impl Plan {
    pub fn act(&mut self, checks: Vec<Check>, write: Write, then: Vec<Event>) {
        self.actions.push((Action { checks, write }, then));
    }

    /// Step 1.
    pub fn enrol(&mut self, volume: &Volume, checks: Vec<Check>, journal: &Recreation) {
        let annotations = [(keys::REPLACEMENT, serde_json::to_string(journal).ok())].into();
        let (name, version) = (volume.name.clone(), volume.version.clone());
        self.act(checks, Write::AnnotateVolume { volume: name, version, annotations, retain: true }, Vec::new());
    }
}

/// A write, and what live reads must show first.
#[derive(Debug, PartialEq)]
pub struct Action {
    pub checks: Vec<Check>,
    pub write: Write,
}

#[derive(Debug, PartialEq)]
pub enum Check {
    StillLost(VolumeAttributes),
    /// The PV still has this version's claim, and would keep its data without it.
    Retained(Volume),
    /// The claim of this name has this UID, or there is none.
    ClaimIs(ObjectKey, Option<String>),
}
