//! Applies ConfigMap `holdfast-config` as it changes.

use std::{convert::Infallible, time::Duration};

use futures::StreamExt;
use holdfast_core::{
    keys::{CONFIG_KEY, CONFIG_MAP, LAST_GOOD_CONFIG_MAP},
    model::{Change, Version},
    runtime::{ApiError, Event, InvolvedObject, REMINDER, REPORTER, Reason, Reporter, State},
    settings::{Config, LocalPath},
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, Resource};
use tokio::sync::watch;

use crate::{Events, request, stream::states, watch_events};

const RETRY: Duration = Duration::from_secs(5);

/// Comes before a term's work, which would otherwise resume with no config, and so with no cap on bandwidth.
/// [`follow`] reports what is wrong with it.
pub async fn load(client: &Client, state: &State) {
    let api: Api<ConfigMap> = Api::default_namespaced(client.clone());
    let loading = async {
        // The controller may list it by name, and has no right to get it.
        let maps =
            request(api.list(&kube::api::ListParams::default().fields(&format!("metadata.name={CONFIG_MAP}")))).await?;
        if let Some(Ok((_, config))) = maps.items.first().map(parse) {
            state.observe(Change::Config(config));
        }
        fall_back(&api, state).await
    };
    if let Err(error) = loading.await {
        tracing::warn!("cannot read ConfigMap {CONFIG_MAP}: {error}");
    }
}

pub async fn follow(
    client: &Client,
    state: &State,
    events: &Events,
    local_path: &watch::Sender<Option<LocalPath>>,
) -> Infallible {
    let api: Api<ConfigMap> = Api::default_namespaced(client.clone());
    let mut states = states(api.clone(), CONFIG_MAP);
    let reporter = Reporter::Watch(CONFIG_MAP.to_owned());
    let mut current = states.select_next_some().await;
    loop {
        let again = REPORTER.scope(reporter.clone(), apply(&api, state, events, current.as_ref())).await;
        events.close(&reporter);
        let again = again.unwrap_or_else(|error| {
            tracing::warn!("cannot reach ConfigMap {LAST_GOOD_CONFIG_MAP}: {error}");
            Some(RETRY)
        });
        let settings = state.cache().config.as_ref().and_then(|config| config.local_path.clone());
        local_path.send_if_modified(|old| std::mem::replace(old, settings.clone()) != settings);
        tokio::select! {
            next = states.select_next_some() => current = next,
            () = tokio::time::sleep(again.unwrap_or_default()), if again.is_some() => {}
        }
    }
}

/// Returns when to look again, if the user should be reminded.
async fn apply(
    api: &Api<ConfigMap>,
    state: &State,
    events: &Events,
    map: Option<&ConfigMap>,
) -> Result<Option<Duration>, ApiError> {
    let Some(map) = map else {
        state.counters.set_config_valid(false);
        tracing::warn!("ConfigMap {CONFIG_MAP} is missing; the last good config, if any, stays in effect");
        return fall_back(api, state).await;
    };
    let (subject, resource_version) = (InvolvedObject::of(map), Version::of(&map.metadata).resource_version);
    let remarks = watch_events::on_keys(map);
    let reminder = (!remarks.is_empty()).then_some(REMINDER);
    remarks.into_iter().for_each(|event| events.notify(event));
    let (text, config) = match parse(map) {
        Ok(parsed) => parsed,
        Err(problem) => {
            state.counters.set_config_valid(false);
            let message = format!("{CONFIG_KEY} is refused, and the last good one, if any, stays in effect: {problem}");
            events.notify(Event::warning(subject, Reason::ConfigRejected, message));
            return fall_back(api, state).await;
        }
    };
    state.counters.set_config_valid(true);
    state.observe(Change::Config(config.clone()));
    for (index, pool) in config.pools.iter().enumerate() {
        if !state.cache().nodes.values().any(|node| pool.matches(&node.name, &node.labels)) {
            let message = format!(
                "The nodeSelector of pools[{index}] ({}) matches no node at present; check its labels",
                pool.name
            );
            events.notify(Event::warning(subject.clone(), Reason::PoolMatchesNoNode, message));
        }
    }
    let copy = serde_json::json!({"metadata": {"ownerReferences": [map.owner_ref(&())]}, "data": {CONFIG_KEY: text}});
    request(crate::apply(api, LAST_GOOD_CONFIG_MAP, copy)).await?;
    let names: Vec<&str> = config.pools.iter().map(|pool| pool.name.as_str()).collect();
    let message = format!("Applied resourceVersion {resource_version}, with the pools [{}]", names.join(", "));
    events.notify(Event::normal(subject, Reason::ConfigApplied, message));
    Ok(reminder)
}

async fn fall_back(api: &Api<ConfigMap>, state: &State) -> Result<Option<Duration>, ApiError> {
    if state.cache().config.is_none()
        && let Some(Ok((_, config))) = request(api.get_opt(LAST_GOOD_CONFIG_MAP)).await?.as_ref().map(parse)
    {
        state.observe(Change::Config(config));
    }
    Ok(Some(REMINDER))
}

pub fn parse(map: &ConfigMap) -> Result<(&str, Config), String> {
    let text = map.data.as_ref().and_then(|data| data.get(CONFIG_KEY));
    let text = text.ok_or_else(|| format!("the ConfigMap's data has no key {CONFIG_KEY}; add it, as UTF-8 text"))?;
    Ok((text, Config::parse(text).map_err(|error| error.to_string())?))
}
