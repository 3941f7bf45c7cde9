//! `uninstall`: takes off what would outlive the chart. It deletes no object and erases nothing.

mod plan;
mod unmark;

use std::time::Duration;

use holdfast_core::model::Cache;
use holdfast_proto::Leader;
use k8s_openapi::api::apps::v1::Deployment;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;

use crate::{
    PluginError,
    api::attempt,
    console::{Consent, say},
    install::{self, CONTROLLER},
    load,
    replace::Journal,
    wait::poll,
};

/// More than the grace period of a controller's pod.
const STOPPING: Duration = Duration::from_secs(45);

pub async fn run(client: &Client, consent: Consent) -> Result<(), PluginError> {
    check_namespace(client).await?;
    let deployments: Api<Deployment> = Api::default_namespaced(client.clone());
    let deployment = attempt("read the controller's Deployment", deployments.get_opt(CONTROLLER)).await?;
    let is_removed = deployment.is_none();
    let cache = read_unhindered(client, is_removed).await?;
    let replicas = deployment.and_then(|it| it.spec?.replicas).unwrap_or(0);
    let marks = plan::marks(&cache);
    if replicas > 0 {
        say(format!("Scale Deployment {CONTROLLER} from {replicas} to 0, since it would put everything back"));
    }
    marks.iter().for_each(|mark| say(format!("Remove {mark}")));
    let interrupted = if is_removed { plan::interrupted(&cache) } else { Vec::new() };
    plan::leftovers(&cache).iter().chain(&interrupted).for_each(|it| say(format!("Warning: {it}")));
    say("Nothing is erased.");
    if consent.is_dry_run() || (replicas > 0 || !marks.is_empty()) && !consent.ask()? {
        return Ok(());
    }

    let scale = async |to: i32| {
        let patch = Patch::Merge(json!({"spec": {"replicas": to}}));
        if replicas > 0 {
            attempt("scale the controller", deployments.patch_scale(CONTROLLER, &PatchParams::default(), &patch))
                .await?;
        }
        Ok::<_, PluginError>(())
    };
    scale(0).await?;
    // The controller may have begun a move while the question was open.
    let settled = async {
        wait_stopped(client).await?;
        read_unhindered(client, is_removed).await
    };
    let cache = match settled.await {
        Ok(cache) => cache,
        Err(error) => return scale(replicas).await.and(Err(error)),
    };
    for mark in plan::marks(&cache) {
        unmark::remove(client, &mark).await?;
    }
    if let Some(mark) = plan::marks(&load::read_anyway(client).await?).first() {
        return Err(PluginError::Refused(format!(
            "something has put back {mark}; stop whatever starts the controller again, such as a GitOps tool, and run \
             this again"
        )));
    }
    say(match is_removed {
        true => "Done.",
        false => {
            "Done. Now remove Holdfast as it was installed: with `helm uninstall`, or `kubectl delete -f holdfast.yaml`."
        }
    });
    if replicas > 0 {
        let namespace = client.default_namespace();
        say(format!(
            "To keep it after all, run `kubectl -n {namespace} scale deployment {CONTROLLER} --replicas={replicas}`."
        ));
    }
    Ok(())
}

/// A controller in another namespace would be neither seen nor stopped.
async fn check_namespace(client: &Client) -> Result<(), PluginError> {
    let namespaces: Vec<_> = load::all::<Leader>(client).await?.iter().filter_map(ResourceExt::namespace).collect();
    match namespaces.first().filter(|_| !namespaces.iter().any(|it| it == client.default_namespace())) {
        Some(it) => {
            Err(PluginError::Refused(format!("Holdfast runs in namespace {it}; pass --holdfast-namespace {it}")))
        }
        None => Ok(()),
    }
}

async fn read_unhindered(client: &Client, is_removed: bool) -> Result<Cache, PluginError> {
    let (mut cache, repairs) = tokio::try_join!(load::read_anyway(client), Journal::all(client))?;
    crate::snapshots::add_if_allowed(client, &mut cache).await;
    let mut obstacles = plan::obstacles(&cache, is_removed);
    obstacles.extend(repairs.iter().map(|it| {
        format!("The replacement of PV {} was interrupted. Run `kubectl holdfast repair`", it.volume_name())
    }));
    if obstacles.is_empty() {
        return Ok(cache);
    }
    obstacles.iter().for_each(say);
    Err(PluginError::Refused("Holdfast is still needed, so nothing was removed; see above".to_owned()))
}

async fn wait_stopped(client: &Client) -> Result<(), PluginError> {
    let pods = || install::pods(client, "controller");
    let are_gone = async || Ok(pods().await?.iter().all(|pod| pod.finished).then_some(()));
    // A pod on a dead node never goes, and does no harm.
    if poll(STOPPING, are_gone).await?.is_some()
        || (!pods().await?.iter().any(|pod| pod.is_live()) && install::leader(client).await?.is_none())
    {
        return Ok(());
    }
    Err(PluginError::Refused(format!(
        "the controller still runs, so nothing was removed; stop whatever scales it up, such as a GitOps tool, and see `{}`",
        install::look_at(client.default_namespace(), "controller", None)
    )))
}
