//! What reconcilers remember from one run to the next.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use holdfast_types::VolumeName;
use tokio::time::Instant;

use crate::{
    model::{Claim, Volume},
    settings::PolicyKey,
};

/// What earlier runs have learnt of the erasures on one disk. Without it a helper is merely tried once more.
#[derive(Debug, Default)]
pub struct ErasureMemory {
    /// What the present helper was started for.
    pub assigned: BTreeSet<VolumeName>,
    /// Since when a helper has been wanted and not running.
    pub starting_since: Option<Instant>,
    pub refusal: Option<String>,
    /// The volumes that are left to the agent, its attempts at each, and when the next is due.
    pub by_agent: BTreeMap<VolumeName, (u32, Instant)>,
}

impl ErasureMemory {
    pub fn is_empty(&self) -> bool {
        self.assigned.is_empty() && self.starting_since.is_none() && self.by_agent.is_empty()
    }

    pub fn helper_started(&mut self, volumes: BTreeSet<VolumeName>) {
        self.assigned = volumes;
        self.starting_since = None;
    }

    pub fn helper_refused(&mut self, reason: String) {
        self.refusal = Some(reason);
    }
}

/// The claims that ask something for their volumes, by UID.
/// An entry outlasts its claim, which may go before its PV is looked at.
pub type Wishes = BTreeMap<String, Wish>;

pub struct Wish {
    pub claim: Claim,
    /// A key that seems to ask for the data to be kept, and is not the right one.
    pub misspelt: Option<String>,
    pub policies: Vec<(PolicyKey, String)>,
}

/// What a live list has shown, and the cache did not. It is usually empty.
#[derive(Debug, Default)]
pub struct Unseen {
    pub volumes: Vec<Volume>,
    pub claims: Vec<Claim>,
}

/// The last list, with when it began and ended. All who wait share the next.
#[derive(Debug, Default)]
pub struct Listing(pub tokio::sync::Mutex<Option<(Instant, Instant, Arc<Unseen>)>>);
