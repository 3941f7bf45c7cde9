//! The checks that only read.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_core::{
    keys::{CONFIG_MAP, PROVISIONER},
    model::{Cache, Pod},
    reconcile::preview::{Refusal, health},
};
use holdfast_k8s::{config_map, crd};
use holdfast_proto::{NodeName, text::quoted};
use k8s_openapi::api::core::v1 as core;
use kube::{Api, Client};

use super::{options::Options, verdicts::Verdicts};
use crate::{
    PluginError,
    api::attempt,
    disks::{self, State},
    install, load,
};

pub async fn kinds(client: &Client, verdicts: &Verdicts) -> Result<(), PluginError> {
    let missing = attempt("list Holdfast's kinds", crd::all_missing(client)).await?;
    verdicts.section(|| {
        missing.iter().for_each(|it| verdicts.fail(it));
        "The CRDs are installed".to_owned()
    });
    Ok(())
}

pub async fn leader(client: &Client, verdicts: &Verdicts) -> Result<bool, PluginError> {
    let (namespace, leader) = (client.default_namespace(), install::leader(client).await?);
    match &leader {
        Some(name) => verdicts.pass(format!("Controller {name} leads")),
        None => verdicts.fail(format!(
            "No controller leads in namespace {namespace}; check --holdfast-namespace, and `{}`",
            install::look_at(namespace, "controller", None)
        )),
    }
    Ok(leader.is_some())
}

pub async fn config(client: &Client, verdicts: &Verdicts) -> Result<(), PluginError> {
    let map = install::config_map(client).await?;
    match map.as_ref().map(config_map::parse) {
        Some(Ok(_)) => verdicts.pass("The config is valid"),
        Some(Err(problem)) => {
            verdicts.fail(format!(
                "The config is refused: {problem}. To correct it: `{}`",
                install::edit_config(client.default_namespace(), map.as_ref())
            ));
        }
        None => verdicts.fail(format!("ConfigMap {CONFIG_MAP} is missing; install Holdfast again")),
    }
    Ok(())
}

/// Returns the nodes whose agent is attached, which is when its pod is Ready.
pub async fn agents(
    client: &Client,
    cache: &Cache,
    options: &Options,
    verdicts: &Verdicts,
) -> Result<BTreeSet<NodeName>, PluginError> {
    let pods = load::list(Api::<core::Pod>::default_namespaced(client.clone()), &install::selector("agent")).await?;
    let waiting: BTreeMap<_, _> =
        pods.iter().filter_map(|pod| pod.spec.as_ref()?.node_name.clone().zip(install::why_waiting(pod))).collect();
    let pods: Vec<_> = pods.into_iter().filter_map(|pod| Pod::digest(pod, client.default_namespace())).collect();
    let mut attached = BTreeSet::new();
    let on = |ready_only: bool| -> BTreeSet<_> {
        pods.iter()
            .filter(|pod| !ready_only || pod.ready && pod.is_live())
            .filter_map(|pod| pod.node.as_ref())
            .collect()
    };
    let (with_pod, with_ready_pod) = (on(false), on(true));
    verdicts.section(|| {
        for node in cache.nodes.values().filter(|node| options.has_node(&node.name)) {
            let name = &node.name;
            let look = install::look_at(client.default_namespace(), "agent", Some(name));
            if node.ready && with_ready_pod.contains(name) {
                attached.insert(name.clone());
            } else if !with_pod.contains(name) && cache.volumes_on(name).next().is_none() {
                verdicts.warn(format!(
                    "Node {name} runs no agent; if it should, check agent.nodeSelector and agent.tolerations"
                ));
            } else if !node.ready {
                verdicts.fail(format!("Node {name} is not Ready; run `kubectl describe node {name}`"));
            } else if let Some(why) = waiting.get(name.as_str()) {
                let fix = match why.contains("not a shared") {
                    true => "On that node, run `mount --make-rshared /`, now and at each boot".to_owned(),
                    false => format!("Run `{look}`"),
                };
                verdicts
                    .fail(format!("The agent on node {name} is not attached, and its container waits: {why}. {fix}"));
            } else {
                verdicts.fail(format!("The agent on node {name} is not attached; run `{look}`"));
            }
        }
        if attached.is_empty() {
            verdicts.fail(format!(
                "No agent is attached; run `kubectl -n {} describe daemonset {}`",
                client.default_namespace(),
                install::AGENT
            ));
        }
        format!("Agents attached: {}", attached.len())
    });
    Ok(attached)
}

pub fn disks(cache: &Cache, options: &Options, attached: &BTreeSet<NodeName>, verdicts: &Verdicts) -> String {
    let mut ready = 0;
    for place in disks::places(cache).into_iter().filter(|place| options.has_node(&place.node)) {
        if !options.has_pool(cache.pool_at(&place).map_or("", |pool| &pool.name)) {
            continue;
        }
        let (state, why) = disks::state(cache, &place);
        let advice = why.unwrap_or_else(|| format!("see `kubectl holdfast disks --node {}`", place.node));
        let text = format!("{place} is {state:?}: {advice}");
        match state {
            State::Ready => ready += 1,
            State::Faulty | State::Missing | State::Unusable => verdicts.fail(text),
            State::Full | State::NodeGone => verdicts.warn(text),
            State::NoAgent if attached.contains(&place.node) => {
                verdicts.warn(format!("{place} has not been reported; if this lasts, read the leader's log"))
            }
            // An operator's choice, or said with the agents.
            State::Closed | State::Retired | State::NoAgent | State::NodeDown => {}
        }
    }
    format!("Disks that take volumes: {ready}")
}

pub fn classes(cache: &Cache, options: &Options, verdicts: &Verdicts) -> String {
    let mut usable = 0;
    for (name, class) in &cache.classes {
        if !options.has_pool(class.written_parameters.get("pool").map_or("default", String::as_str)) {
            continue;
        }
        match &class.parameters {
            Err(error) => verdicts.fail(Refusal::Parameters(name.clone(), error.clone())),
            Ok(it) if !cache.nodes.values().any(|node| cache.pool(&it.pool, node).is_some()) => {
                verdicts.warn(format!(
                    "No node has the pool {} of StorageClass {name}; add it to the config",
                    quoted(&it.pool)
                ));
            }
            Ok(it) if !class.waits_for_consumer && !it.is_shared() => verdicts.warn(Refusal::Immediate(name.clone())),
            Ok(_) => usable += 1,
        }
    }
    if usable == 0 {
        verdicts.warn(format!("No StorageClass is usable; create one with the provisioner {PROVISIONER}"));
    }
    format!("Usable StorageClasses: {usable}")
}

/// Only the first few of these get an Event.
pub fn stand_ins(cache: &Cache, options: &Options, verdicts: &Verdicts) {
    let exposed = cache.volumes.values().filter(|volume| health::may_start_empty(cache, volume));
    let count = exposed.filter_map(|it| it.attrs()).filter(|attrs| options.has_node(&attrs.place.node)).count();
    if count > 0 {
        verdicts.warn(format!(
            "Adopted PVs whose pod would start on an empty directory if the disk were missing: {count}; run `kubectl \
             holdfast repair --require-directory`"
        ));
    }
}

pub fn protection(cache: &Cache, options: &Options, verdicts: &Verdicts) {
    let mut bare = holdfast_view::protection::unprotected(cache);
    bare.retain(|it| it.attrs().is_some_and(|attrs| options.has_node(&attrs.place.node)));
    match bare.len() {
        0 => verdicts.pass("No volume is without protection"),
        count => verdicts.warn(format!(
            "Volumes whose only copy has no trash, Retain policy, standby or snapshot: {count}. See `kubectl holdfast \
             volumes -A -o wide`, and protect them with `kubectl holdfast set`"
        )),
    }
}
