//! Gathers what an explanation rests on.

use holdfast_core::model::{Cache, ObjectKey};
use holdfast_proto::ObjectName;
use holdfast_view::explain::{Context, add_room};
use k8s_openapi::{
    api::{
        core::v1::{Event, PersistentVolumeClaim},
        storage::v1::StorageClass,
    },
    jiff::Timestamp,
};
use kube::{Api, Client, ResourceExt};

use super::warnings;
use crate::{PluginError, install, load};

/// The cluster, with the pods and Events of one namespace.
pub async fn read(client: &Client, namespace: &ObjectName) -> Result<(Cache, Context), PluginError> {
    let (mut cache, leader, config, classes) = tokio::try_join!(
        load::read_anyway(client),
        install::leader(client),
        install::config_map(client),
        load::all::<StorageClass>(client),
    )?;
    let context = Context {
        own_namespace: client.default_namespace().to_owned(),
        edit_config: install::edit_config(client.default_namespace(), config.as_ref()),
        has_leader: leader.is_some(),
        provisioners: classes.into_iter().map(|class| (class.name_any(), class.provisioner)).collect(),
        ..add_namespace(client, &mut cache, namespace).await?
    };
    crate::snapshots::add_if_allowed(client, &mut cache).await;
    add_room(&mut cache);
    Ok((cache, context))
}

/// The part that the role `view` may read. It adds the pods to the cache.
pub async fn add_namespace(client: &Client, cache: &mut Cache, namespace: &ObjectName) -> Result<Context, PluginError> {
    let (claims, events, ()) = tokio::try_join!(
        load::list(Api::<PersistentVolumeClaim>::namespaced(client.clone(), namespace.as_str()), ""),
        load::list(Api::<Event>::namespaced(client.clone(), namespace.as_str()), ""),
        load::add_pods(client, cache, Some(namespace.as_str())),
    )?;
    let classless = claims.iter().filter(|it| it.spec.as_ref().is_some_and(|it| it.storage_class_name.is_none()));
    Ok(Context {
        classless: classless.filter_map(|claim| ObjectKey::of(&claim.metadata)).collect(),
        standby_warnings: warnings::of_standbys(&events, Timestamp::now()),
        warnings: warnings::standing(cache, events, Timestamp::now()),
        ..Context::default()
    })
}
