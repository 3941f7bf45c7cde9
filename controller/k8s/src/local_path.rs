//! Applies the other provisioner's ConfigMap and classes as they change.

mod last_good;

use std::{collections::BTreeMap, convert::Infallible, pin::pin};

use futures::StreamExt;
use holdfast_core::{
    local_path::{self, Setup},
    model::{Change, takeover::CONFIG_KEY},
    runtime::{Event, InvolvedObject, REMINDER, REPORTER, Reason, Reporter, State},
    settings::LocalPath,
};
use k8s_openapi::api::{core::v1::ConfigMap, storage::v1::StorageClass};
use kube::{Api, Client, ResourceExt, runtime::watcher};
use tokio::sync::watch;

use self::last_good::LastGood;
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
    let (mut classes, mut is_listed, mut setup) = (BTreeMap::new(), false, None);
    let mut last_good = LastGood::new(client, settings);
    let mut map: Option<ConfigMap> = maps.select_next_some().await;
    let reporter = Reporter::Watch(format!("{}/{}", settings.namespace, settings.config_map));
    loop {
        if let Some(map) = &map {
            setup = REPORTER.scope(reporter.clone(), read(settings, map, &mut last_good, events)).await;
        }
        events.close(&reporter);
        if is_listed {
            state.observe(Change::Takeover(Some(Box::new(local_path::translate(
                settings,
                setup.as_ref(),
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

async fn read(settings: &LocalPath, map: &ConfigMap, last_good: &mut LastGood, events: &Events) -> Option<Setup> {
    watch_events::on_keys(map).into_iter().for_each(|event| events.notify(event));
    let reject = |message| events.notify(Event::warning(InvolvedObject::of(map), Reason::ConfigRejected, message));
    let data = map.data.clone().unwrap_or_default();
    let setup = match Setup::parse(settings, &data) {
        Ok(setup) => setup,
        Err(problem) => {
            reject(format!("Its {CONFIG_KEY} is refused, and the last good one, if any, stays in effect: {problem}"));
            return Setup::fall_back(settings, &data, last_good.get().await?, problem);
        }
    };
    last_good.set(data.get(CONFIG_KEY)?).await;
    if let flaws @ [_, ..] = &setup.flaws()[..] {
        reject(format!("This ConfigMap is in effect, except for these parts: {}", flaws.join(". ")));
    }
    if !setup.ignored().is_empty() {
        let message = format!("These keys of config.json have no effect: {}", setup.ignored().join(", "));
        events.notify(Event::warning(InvolvedObject::of(map), Reason::ConfigKeyIgnored, message));
    }
    let message = format!("Holdfast has applied resourceVersion {}", map.resource_version().unwrap_or_default());
    events.notify(Event::normal(InvolvedObject::of(map), Reason::ConfigApplied, message));
    Some(setup)
}
