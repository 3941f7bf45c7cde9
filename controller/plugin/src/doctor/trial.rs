//! Runs a probe for each pool of each node, and removes all that they made.
//!
//! The probes get classes of their own, since a user's may retain a volume or keep it in the trash. Each class owns
//! its claims and pods, so deleting it is all that a killed run needs.

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
};

use futures::{FutureExt, StreamExt};
use holdfast_core::{
    keys,
    model::{Cache, ObjectKey},
};
use holdfast_k8s::HelperTemplate;
use holdfast_proto::{NodeName, process::told_to_stop};
use holdfast_view::explain::{Facts, diagnose};
use k8s_openapi::{
    api::{apps::v1::DaemonSet, core::v1::PersistentVolume, storage::v1::StorageClass},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, PostParams},
};

use super::{
    options::Options,
    probe::{Failure, Probe},
    verdicts::Verdicts,
};
use crate::{
    PluginError,
    api::attempt,
    console::{say, warn},
    explain, install, load,
    wait::poll,
};

const COMPONENT: &str = "doctor";
const AT_ONCE: usize = 16;

pub async fn run(
    client: &Client,
    cache: &Cache,
    options: &Options,
    attached: &BTreeSet<NodeName>,
    verdicts: &Verdicts,
) -> Result<(), PluginError> {
    let targets = targets(cache, options, attached);
    if targets.is_empty() {
        verdicts
            .fail("No node with an agent takes a new volume there; check --pool, --node and `kubectl holdfast disks`");
        return Ok(());
    }
    let template = template(client).await?;
    // The first poll takes over the signals, before there is anything to clean up.
    let mut stop = pin!(told_to_stop());
    if stop.as_mut().now_or_never().is_some() {
        return Err(PluginError::Interrupted);
    }
    let (mut classes, mut probes) = (Vec::new(), Vec::new());
    let outcome = async {
        for (pool, nodes) in targets {
            let class = create_class(client, pool).await?;
            probes.extend(
                nodes.into_iter().enumerate().map(|(index, node)| Probe::new(client, &class, index, pool, node)),
            );
            classes.push(class.name_any());
        }
        tokio::select! {
            _ = stop => Err(PluginError::Interrupted),
            outcome = try_all(client, &probes, &template, options, verdicts) => outcome,
        }
    }
    .await;
    let is_clean = verdicts.failures.get() == 0 && outcome.is_ok();
    let swept = tokio::select! {
        _ = told_to_stop() => Err(PluginError::Interrupted),
        swept = sweep(client, &classes, if is_clean { &[] } else { &probes }, options) => swept,
    };
    if swept.is_err() {
        warn(format!(
            "test objects may be left; run `kubectl delete storageclass -l {}={COMPONENT}`",
            keys::APP_COMPONENT
        ));
    }
    outcome.and(swept)
}

/// The nodes to try, for each pool.
fn targets<'a>(
    cache: &'a Cache,
    options: &Options,
    attached: &BTreeSet<NodeName>,
) -> BTreeMap<&'a str, Vec<&'a NodeName>> {
    let mut targets = BTreeMap::<_, Vec<_>>::new();
    for node in cache.nodes.values().filter(|node| attached.contains(&node.name) && node.takes_new_volumes()) {
        for pool in
            cache.pools_on(node).filter(|it| !it.rules.guest && !it.paths.is_empty() && options.has_pool(&it.name))
        {
            targets.entry(pool.name.as_str()).or_default().push(&node.name);
        }
    }
    targets
}

async fn template(client: &Client) -> Result<HelperTemplate, PluginError> {
    let api: Api<DaemonSet> = Api::default_namespaced(client.clone());
    let set = attempt(format!("read DaemonSet {}", install::AGENT), api.get(install::AGENT)).await?;
    set.spec.and_then(|spec| HelperTemplate::like_agent(spec.template.spec?)).ok_or_else(|| {
        PluginError::Refused(format!(
            "DaemonSet {} has no container named agent; install Holdfast again",
            install::AGENT
        ))
    })
}

async fn create_class(client: &Client, pool: &str) -> Result<StorageClass, PluginError> {
    let map = |pairs: [(&str, &str); 2]| Some(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into());
    let class = StorageClass {
        metadata: ObjectMeta {
            generate_name: Some(format!("holdfast-{COMPONENT}-")),
            labels: map([(keys::APP_NAME, "holdfast"), (keys::APP_COMPONENT, COMPONENT)]),
            ..ObjectMeta::default()
        },
        provisioner: keys::PROVISIONER.to_owned(),
        volume_binding_mode: Some("WaitForFirstConsumer".to_owned()),
        parameters: map([("pool", pool), ("protectNode", "never")]),
        ..StorageClass::default()
    };
    attempt("create a test StorageClass", Api::all(client.clone()).create(&PostParams::default(), &class)).await
}

async fn try_all(
    client: &Client,
    probes: &[Probe],
    template: &HelperTemplate,
    options: &Options,
    verdicts: &Verdicts,
) -> Result<(), PluginError> {
    let runs = futures::stream::iter(probes).map(async |probe| (probe, probe.run(template, options.patience()).await));
    let (mut runs, mut failed) = (pin!(runs.buffer_unordered(AT_ONCE)), Vec::new());
    while let Some((probe, outcome)) = runs.next().await {
        match outcome {
            Ok(()) => verdicts.pass(format!("{probe}: a pod wrote to a new volume, which is erased again")),
            Err(failure) => failed.push((probe, failure)),
        }
    }
    let key = |probe: &Probe| ObjectKey::new(client.default_namespace(), &probe.name);
    let Some(first) = failed.first().and_then(|(probe, _)| key(probe)) else { return Ok(()) };
    // One reading serves all, and a failure is worth telling without it.
    let facts = explain::read(client, &first.namespace).await.inspect_err(|error| warn(error)).ok();
    let facts = facts.as_ref().map(|(cache, context)| Facts { cache, context });
    for (probe, failure) in failed {
        verdicts.fail(format!("{probe}: {failure}"));
        let Some((facts, claim)) = facts.as_ref().and_then(|it| Some((it, it.cache.claims.get(&key(probe)?)?))) else {
            continue;
        };
        let causes = match failure {
            Failure::TurnedAway => Vec::from_iter(facts.context.warnings.get(&claim.version.uid).cloned()),
            Failure::NoVolume | Failure::NoStart => diagnose(facts, claim).into_iter().map(|it| it.cause).collect(),
            _ => Vec::new(),
        };
        causes.iter().for_each(|cause| say(format!("      {cause}")));
    }
    Ok(())
}

async fn sweep(client: &Client, classes: &[String], probes: &[Probe], options: &Options) -> Result<(), PluginError> {
    let mut outcomes: Vec<_> =
        futures::stream::iter(probes).map(Probe::remove).buffer_unordered(AT_ONCE).collect().await;
    let api: Api<StorageClass> = Api::all(client.clone());
    for name in classes {
        outcomes.push(
            attempt(format!("delete StorageClass {name}"), api.delete_opt(name, &DeleteParams::default()))
                .await
                .map(drop),
        );
    }
    outcomes.into_iter().collect::<Result<(), _>>()?;
    let is_ours = |it: &PersistentVolume| {
        it.spec.as_ref().and_then(|spec| spec.storage_class_name.as_ref()).is_some_and(|name| classes.contains(name))
    };
    let are_gone = async || Ok((!load::all(client).await?.iter().any(is_ours)).then_some(()));
    if !probes.is_empty() && poll(options.patience(), are_gone).await?.is_none() {
        warn("a test volume is not erased yet; Holdfast keeps trying, and `kubectl holdfast volumes -A` shows it");
    }
    Ok(())
}
