//! What an explanation rests on.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_core::model::{Cache, Change, ObjectKey, Report};
use holdfast_types::{eligibility::Room, rpc::Space};

/// The cache must have the pods of the claim's namespace.
pub struct Facts<'a> {
    pub cache: &'a Cache,
    pub context: &'a Context,
}

/// What no cache has.
#[derive(Debug, Default)]
pub struct Context {
    /// The reader may learn nothing of other namespaces.
    pub is_tenant: bool,
    pub own_namespace: String,
    /// The command that changes the config.
    pub edit_config: String,
    pub has_leader: bool,
    /// Of every StorageClass, by its name.
    pub provisioners: BTreeMap<String, String>,
    /// The claims that have no `storageClassName`, not even an empty one. Only they can still be given a class.
    pub classless: BTreeSet<ObjectKey>,
    /// The message of the latest Warning that may still hold, by the object's UID.
    pub warnings: BTreeMap<String, String>,
    /// The same for those about a standby or a failover, each with its time.
    pub standby_warnings: BTreeMap<String, (i64, String)>,
}

/// Works back from the Surveys to the figures that the controller's rules for room take.
pub fn add_room(cache: &mut Cache) {
    let mut changes = Vec::new();
    for (file_system, (place, survey)) in (0..).zip(&cache.surveys) {
        let Some((report, pool)) = survey.report().zip(cache.pool_at(place)) else { continue };
        let promised = cache.volumes_at(place).map(|(volume, _)| volume.bytes).fold(0, u64::saturating_add);
        let mut space = Space { file_system, total: survey.size, free: survey.free, promised, ..Space::default() };
        space.held = Room::new(&pool.rules, space).unheld().saturating_sub(survey.free.saturating_sub(survey.reserved));
        let report = Report { space: Some(space), unwritable: survey.refusal.clone(), ..report };
        changes.push(Change::Report(place.clone(), Some(Box::new(report))));
    }
    changes.into_iter().for_each(|change| drop(cache.apply(change)));
}
