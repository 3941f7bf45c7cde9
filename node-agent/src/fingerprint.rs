//! Tells whether a pool path has changed enough for the controller to look again.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    time::{Duration, Instant},
};

use holdfast_proto::rpc::{self, DiskReport};
use prost::Message;

use crate::error::Error;

/// Changes of what volumes use are reported no more often than this.
const FIGURES_EVERY: Duration = Duration::from_secs(20);

/// Enough of a report to tell whether the controller should see a later one.
#[derive(Debug)]
pub struct ReportFingerprint {
    facts: u64,
    figures: u64,
    /// The free space that nothing holds.
    room: u64,
    at: Instant,
}

impl ReportFingerprint {
    pub fn of(report: &Result<DiskReport, Error>) -> Self {
        let mut report = match report {
            Ok(report) => report.clone(),
            Err(error) => return Self { facts: hash(&error.to_string()), figures: 0, room: 0, at: Instant::now() },
        };
        let rough = |it: &rpc::Usage| (roughly(it.bytes), roughly(it.inodes));
        let figures = hash(&Vec::from_iter(report.usage.iter().map(rough)));
        let space = report.space.take().unwrap_or_default();
        report.usage.retain(|usage| usage.exceeds_request);
        report.usage.iter_mut().for_each(|usage| (usage.bytes, usage.inodes) = (0, 0));
        let facts = hash(&(report.encode_to_vec(), space.file_system, space.promised));
        Self { facts, figures, room: space.free.saturating_sub(space.held), at: Instant::now() }
    }

    pub fn differs_from(&self, before: &Self) -> bool {
        self.facts != before.facts
            || self.room.abs_diff(before.room) > before.room / 50
            || (self.figures != before.figures && self.at - before.at > FIGURES_EVERY)
    }
}

/// The same for numbers within about 3% of each other.
fn roughly(number: u64) -> u64 {
    let spare_bits = number.max(1).ilog2().saturating_sub(5);
    number >> spare_bits << spare_bits
}

fn hash(value: &impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}
