//! Data that has no PV: `orphans` and `trash` list it, `restore` gives it to a claim, and `purge` erases it.

mod claims;
mod leaked;
pub mod list;
mod plan;
mod pointing;
pub mod purge;
pub mod request;
pub mod restore;

use std::fmt;

use holdfast_core::model::{Cache, DiskStatus, ObjectKey, Orphan, Place, Stray, TrashEntry};
use holdfast_proto::{NodeName, text::size};

use crate::PluginError;

#[derive(Clone, Copy)]
pub struct Leftover<'a> {
    place: &'a Place,
    /// A base path has none until its first volume.
    disk_status: Option<&'a DiskStatus>,
    kind: Kind<'a>,
    /// What it takes of the disk, if that is known.
    bytes: Option<u64>,
}

#[derive(Clone, Copy)]
enum Kind<'a> {
    Trashed(&'a TrashEntry),
    Orphan(&'a Orphan),
    Stray(&'a Stray),
}

impl<'a> Leftover<'a> {
    fn all(cache: &'a Cache) -> Vec<Self> {
        let mut all = Vec::new();
        for (place, disk_status) in &cache.disks {
            let one = |kind, bytes| Self { place, disk_status: Some(disk_status), kind, bytes };
            let used = |it: &Orphan| Some(cache.surveys.get(place)?.usage.get(&it.name)?.bytes);
            all.extend(disk_status.trash.iter().map(|it| one(Kind::Trashed(it), it.bytes)));
            all.extend(disk_status.orphans.iter().map(|it| one(Kind::Orphan(it), used(it))));
        }
        for (place, survey) in &cache.surveys {
            let is_unnamed = |it: &&Stray| cache.rival(place, None, &it.directory).is_none();
            let (disk_status, strays) = (cache.disks.get(place), survey.strays.iter().filter(is_unnamed));
            all.extend(strays.map(|it| Self { place, disk_status, kind: Kind::Stray(it), bytes: Some(it.bytes) }));
        }
        all
    }

    /// Those that pass the test, on one node if that is named.
    fn matching(cache: &'a Cache, node: Option<&NodeName>, test: impl Fn(&Self) -> bool) -> Vec<Self> {
        let is_there = |it: &Self| node.is_none_or(|node| it.place.node == *node);
        Self::all(cache).into_iter().filter(|it| is_there(it) && test(it)).collect()
    }

    /// No guess is made between several, for the latest is often the empty one that took the real one's place.
    fn only(mut found: Vec<Self>, name: &str) -> Result<Self, PluginError> {
        if found.len() > 1 {
            found.iter().for_each(crate::console::say);
            let count = found.len();
            return Err(PluginError::Refused(format!(
                "{count} match {name}; name one as above, with --node if need be"
            )));
        }
        found.pop().ok_or_else(|| {
            PluginError::Refused(format!(
                "nothing named {name} is in the trash or an orphan; see `kubectl holdfast trash -A` and `kubectl \
                 holdfast orphans -A`. A deleted claim is kept only under keepDeletedFor, and once its pods are gone"
            ))
        })
    }

    fn name(&self) -> &'a str {
        match self.kind {
            Kind::Trashed(it) => it.id.as_str(),
            Kind::Orphan(it) => it.name.as_str(),
            Kind::Stray(it) => it.directory.as_str(),
        }
    }

    fn record(&self) -> Option<&'a Orphan> {
        match self.kind {
            Kind::Trashed(it) => Some(&it.record),
            Kind::Orphan(it) => Some(it),
            Kind::Stray(_) => None,
        }
    }

    /// Its volume has gone on with another copy, as after a move.
    fn is_old_copy(&self) -> bool {
        self.record().is_some_and(|record| record.old_copy)
    }

    fn is_replaced(&self) -> bool {
        matches!(self.kind, Kind::Trashed(it) if it.replaced)
    }

    fn claim(&self) -> Option<ObjectKey> {
        self.record().map(Orphan::claim)
    }

    /// When it was deleted, first listed as an orphan, or last changed.
    fn time(&self) -> Option<i64> {
        match self.kind {
            Kind::Trashed(it) => Some(it.since),
            Kind::Orphan(it) => it.since,
            Kind::Stray(it) => Some(it.changed),
        }
    }
}

impl fmt::Display for Leftover<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, place, bytes) = (self.name(), self.place, self.bytes.map_or("not measured yet".to_owned(), size));
        let age = crate::output::age(self.time().unwrap_or_default());
        match self.kind {
            Kind::Trashed(TrashEntry { record, .. }) | Kind::Orphan(record) if record.old_copy => {
                write!(f, "{name} ({bytes}, an old copy of claim {}, set aside {age} ago) in {place}", record.claim())
            }
            Kind::Trashed(it) => {
                write!(f, "{name} ({bytes}, of claim {}, deleted {age} ago) in {place}", it.record.claim())
            }
            Kind::Orphan(it) => write!(f, "{name} ({bytes}, an orphan of claim {}) in {place}", it.claim()),
            Kind::Stray(_) => write!(f, "{name} ({bytes} or more, changed {age} ago, with no record) in {place}"),
        }
    }
}
