//! Applies the other provisioner's ConfigMap and classes as they change.

use std::{collections::BTreeMap, convert::Infallible, pin::pin};

use futures::StreamExt;
use holdfast_core::{
    local_path::{self, Setup},
    model::Change,
    runtime::{Event, InvolvedObject, REMINDER, REPORTER, Reason, Reporter, State},
    settings::LocalPath,
};
use k8s_openapi::api::{core::v1::ConfigMap, storage::v1::StorageClass};
use kube::{Api, Client, ResourceExt, runtime::watcher};
use tokio::sync::watch;

use crate::{Events, stream::states, watch_events};

pub async fn follow(
    client: &Client,
    state: &State,
    events: &Events,
    mut settings: watch::Receiver<Option<LocalPath>>,
) -> Infallible {
    loop {
        let current = settings.borrow_and_update().clone();
        state.observe(Change::Takeover(None));
        let work = async {
            match &current {
                Some(current) => translate(client, state, events, current).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            Ok(()) = settings.changed() => {}
            never = work => match never {},
        }
    }
}

async fn translate(client: &Client, state: &State, events: &Events, settings: &LocalPath) -> Infallible {
    let mut maps = states(Api::namespaced(client.clone(), settings.namespace.as_str()), settings.config_map.as_str());
    let mut changes =
        pin!(crate::stream::events(Api::<StorageClass>::all(client.clone()), watcher::Config::default()).fuse());
    let (mut classes, mut is_listed, mut last_good) = (BTreeMap::new(), false, None);
    let mut map: Option<ConfigMap> = maps.select_next_some().await;
    let reporter = Reporter::Watch(format!("{}/{}", settings.namespace, settings.config_map));
    loop {
        last_good = REPORTER.sync_scope(reporter.clone(), || read(settings, map.as_ref()?, events)).or(last_good);
        events.close(&reporter);
        if is_listed {
            state.observe(Change::Takeover(Some(Box::new(local_path::translate(
                settings,
                last_good.as_ref(),
                classes.values(),
            )))));
        }
        tokio::select! {
            next = maps.select_next_some() => map = next,
            change = changes.select_next_some() => match change {
                watcher::Event::Init => (classes, is_listed) = (BTreeMap::new(), false),
                watcher::Event::Apply(class) | watcher::Event::InitApply(class) => drop(classes.insert(class.name_any(), class)),
                watcher::Event::Delete(class) => drop(classes.remove(&class.name_any())),
                watcher::Event::InitDone => is_listed = true,
            },
            () = tokio::time::sleep(REMINDER) => {}
        }
    }
}

fn read(settings: &LocalPath, map: &ConfigMap, events: &Events) -> Option<Setup> {
    watch_events::on_keys(map).into_iter().for_each(|event| events.notify(event));
    let setup = Setup::parse(settings, &map.data.clone().unwrap_or_default()).inspect_err(|problem| {
        let message = format!("This ConfigMap is refused, and the last good one, if any, stays in effect: {problem}");
        events.notify(Event::warning(InvolvedObject::of(map), Reason::ConfigRejected, message));
    });
    let setup = setup.ok()?;
    if !setup.ignored().is_empty() {
        let message = format!("These keys of config.json have no effect: {}", setup.ignored().join(", "));
        events.notify(Event::warning(InvolvedObject::of(map), Reason::ConfigKeyIgnored, message));
    }
    let message = format!("Holdfast has applied resourceVersion {}", map.resource_version().unwrap_or_default());
    events.notify(Event::normal(InvolvedObject::of(map), Reason::ConfigApplied, message));
    Some(setup)
}
