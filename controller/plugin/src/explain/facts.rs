//! Gathers what an explanation rests on.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_core::model::{Cache, Change, ObjectKey, Report};
use holdfast_proto::{ObjectName, fitness::Room, rpc::Space};
use k8s_openapi::{
    api::{
        core::v1::{Event, PersistentVolumeClaim},
        storage::v1::StorageClass,
    },
    jiff::Timestamp,
};
use kube::{Api, Client, ResourceExt};

use crate::{PluginError, install, load};

/// The cluster, with the pods and Events of one namespace.
#[derive(Debug)]
pub struct Facts {
    pub cache: Cache,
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

impl Facts {
    pub async fn read(client: &Client, namespace: &ObjectName) -> Result<Self, PluginError> {
        let (mut cache, leader, config, classes, claims, events) = tokio::try_join!(
            load::read_anyway(client),
            install::leader(client),
            install::config_map(client),
            load::all::<StorageClass>(client),
            load::list(Api::<PersistentVolumeClaim>::namespaced(client.clone(), namespace.as_str()), ""),
            load::list(Api::<Event>::namespaced(client.clone(), namespace.as_str()), ""),
        )?;
        load::add_pods(client, &mut cache, Some(namespace.as_str())).await?;
        crate::snapshots::add_if_allowed(client, &mut cache).await;
        add_room(&mut cache);
        let standby_warnings = super::warnings::of_standbys(&events, Timestamp::now());
        let warnings = super::warnings::standing(&cache, events, Timestamp::now());
        let classless = claims.iter().filter(|it| it.spec.as_ref().is_some_and(|it| it.storage_class_name.is_none()));
        Ok(Self {
            cache,
            own_namespace: client.default_namespace().to_owned(),
            edit_config: install::edit_config(client.default_namespace(), config.as_ref()),
            has_leader: leader.is_some(),
            provisioners: classes.into_iter().map(|class| (class.name_any(), class.provisioner)).collect(),
            classless: classless.filter_map(|claim| ObjectKey::of(&claim.metadata)).collect(),
            warnings,
            standby_warnings,
        })
    }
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
