//! Gathers what an explanation rests on.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_core::model::{Change, ObjectKey, Report, World};
use holdfast_proto::{ObjectName, fitness::Room, rpc::Space};
use k8s_openapi::{
    api::{
        core::v1::{Event, PersistentVolumeClaim},
        storage::v1::StorageClass,
    },
    jiff::Timestamp,
};
use kube::{Api, Client, ResourceExt};

use crate::{PluginError, install, snapshot};

/// The cluster, with the pods and Events of one namespace.
#[derive(Debug)]
pub struct Facts {
    pub world: World,
    pub own_namespace: String,
    pub has_leader: bool,
    /// Of every StorageClass, by its name.
    pub provisioners: BTreeMap<String, String>,
    /// The claims that have no `storageClassName`, not even an empty one. Only they can still be given a class.
    pub classless: BTreeSet<ObjectKey>,
    /// The message of the latest Warning that may still hold, by the object's UID.
    pub warnings: BTreeMap<String, String>,
}

impl Facts {
    pub async fn read(client: &Client, namespace: &ObjectName) -> Result<Self, PluginError> {
        let (mut world, leader, classes, claims, events) = tokio::try_join!(
            snapshot::read_anyway(client),
            install::leader(client),
            snapshot::all::<StorageClass>(client),
            snapshot::list(Api::<PersistentVolumeClaim>::namespaced(client.clone(), namespace.as_str()), ""),
            snapshot::list(Api::<Event>::namespaced(client.clone(), namespace.as_str()), ""),
        )?;
        snapshot::add_pods(client, &mut world, Some(namespace.as_str())).await?;
        add_room(&mut world);
        let warnings = super::warnings::standing(&world, events, Timestamp::now());
        let classless = claims.iter().filter(|it| it.spec.as_ref().is_some_and(|it| it.storage_class_name.is_none()));
        Ok(Self {
            world,
            own_namespace: client.default_namespace().to_owned(),
            has_leader: leader.is_some(),
            provisioners: classes.into_iter().map(|class| (class.name_any(), class.provisioner)).collect(),
            classless: classless.filter_map(|claim| ObjectKey::of(&claim.metadata)).collect(),
            warnings,
        })
    }
}

/// Works back from the Surveys to the figures that the controller's rules for room take.
pub fn add_room(world: &mut World) {
    let mut changes = Vec::new();
    for (file_system, (place, survey)) in (0..).zip(&world.surveys) {
        let Some((report, pool)) = survey.report().zip(world.pool_at(place)) else { continue };
        let promised = world.volumes_at(place).map(|(volume, _)| volume.bytes).fold(0, u64::saturating_add);
        let mut space = Space { file_system, total: survey.size, free: survey.free, promised, ..Space::default() };
        space.held = Room::new(&pool.rules, space).unheld().saturating_sub(survey.free.saturating_sub(survey.reserved));
        let report = Report { space: Some(space), unwritable: survey.refusal.clone(), ..report };
        changes.push(Change::Report(place.clone(), Some(report)));
    }
    changes.into_iter().for_each(|change| drop(world.apply(change)));
}
