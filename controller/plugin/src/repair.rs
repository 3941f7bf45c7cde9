//! `repair`: shows its plan, and carries it out.

use holdfast_core::{
    model::{Cache, NewVolume, Volume, pv},
    reconcile::preview::health,
};
use holdfast_proto::VolumeName;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{
    Api, Client,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::json;

use crate::{
    PluginError,
    api::attempt,
    console::{Consent, say},
    load,
    repair_plan::{Fix, Scope, binding, plan},
    replace::{self, Journal},
};

const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";

pub async fn run(client: &Client, scope: &Scope, consent: Consent) -> Result<(), PluginError> {
    // These come first: while such a PV is absent, its record looks like an orphan's.
    let mut interrupted = Journal::all(client).await?;
    // Another volume's journal may be that of a run which is still at work.
    interrupted.retain(|journal| {
        scope.volumes.is_empty() || scope.volumes.iter().any(|it| it.as_str() == journal.volume_name())
    });
    if !interrupted.is_empty() {
        interrupted
            .iter()
            .for_each(|journal| say(format!("{}: finish the repair that was interrupted", journal.volume_name())));
        if !consent.ask()? {
            return Ok(());
        }
        for journal in interrupted {
            journal.resume(client).await?;
        }
    }

    let mut cache = load::read(client).await?;
    if cache.unpinned_volumes().next().is_some() {
        load::add_pods(client, &mut cache, None).await?;
    }
    check_names(&cache, scope)?;
    let fixes = plan(&cache, scope);
    fixes.iter().for_each(|(name, fix)| say(format!("{name}: {fix}")));
    let mut left = fixes.values().filter(|fix| matches!(fix, Fix::Leave(_))).count();
    if !fixes.values().any(|fix| matches!(fix, Fix::Replace(..) | Fix::Rebuild(_) | Fix::Bind(..))) {
        say("Nothing to change.");
    } else if consent.ask()? {
        for (name, fix) in fixes {
            let outcome = match fix {
                Fix::Bind(volume, claim_uid) => bind(client, &volume, claim_uid).await,
                // The successor keeps the old PV's claimRef, so the two are bound first.
                Fix::Replace(volume, change, _) => {
                    let bound = match binding(&cache, &volume, scope) {
                        Some(claim_uid) => bind(client, &volume, claim_uid).await,
                        None => Ok(()),
                    };
                    async { bound.map(|()| replace::run(client, &volume, &change))?.await }.await
                }
                Fix::Rebuild(volume) => rebuild(client, &cache, volume).await,
                Fix::Skip(_) | Fix::Leave(_) => continue,
            };
            left += usize::from(outcome.is_err());
            say(format!("{name}: {}", outcome.map_or_else(|error| error.to_string(), |()| "repaired".to_owned())));
        }
    }
    if scope.volumes.is_empty() {
        left += mention_the_unseen(&cache, scope);
        let count = cache.volumes.values().filter(|volume| health::may_start_empty(&cache, volume)).count();
        if count > 0 && !scope.require_directory && !scope.to_local {
            say(format!(
                "Adopted PVs whose pod could start on an empty directory: {count}. To convert them, add \
                 --require-directory."
            ));
        }
    }
    if left == 0 { Ok(()) } else { Err(PluginError::Left(left)) }
}

/// Says what the plan could not cover, and returns the number of orphans in that.
fn mention_the_unseen(cache: &Cache, scope: &Scope) -> usize {
    let mut unlisted = 0;
    for node in cache.nodes.keys().filter(|node| scope.node.as_ref().is_none_or(|named| named == *node)) {
        let disks: Vec<_> = cache.disks.iter().filter(|(place, it)| place.node == *node && it.present).collect();
        if disks.is_empty() && !cache.agents.contains(node) && !cache.places_on(node).is_empty() {
            say(format!(
                "Node {node} has reported no disk yet. If it holds volumes, check its agent and run this again."
            ));
        }
        for (place, disk_status) in disks.into_iter().filter(|(_, it)| it.orphan_count > it.orphans.len()) {
            let more = disk_status.orphan_count - disk_status.orphans.len();
            say(format!("{more} more orphans at {place} are not listed yet; run this again."));
            unlisted += more;
        }
    }
    unlisted
}

fn check_names(cache: &Cache, scope: &Scope) -> Result<(), PluginError> {
    let is_orphan =
        |name: &VolumeName| cache.disks.values().flat_map(|it| &it.orphans).any(|orphan| orphan.name == *name);
    if let Some(name) = scope.volumes.iter().find(|name| !cache.volumes.contains_key(*name) && !is_orphan(name)) {
        return Err(PluginError::Unknown(format!("volume {name}")));
    }
    match scope.node.as_ref().filter(|node| !cache.nodes.contains_key(*node)) {
        Some(node) => Err(PluginError::Unknown(format!("a live node {node}"))),
        None => Ok(()),
    }
}

/// Points a PV at the claim with this UID or, with none, at the next claim of its name.
async fn bind(client: &Client, volume: &Volume, claim_uid: Option<String>) -> Result<(), PluginError> {
    let claim = json!({"uid": claim_uid, "resourceVersion": null});
    let patch = Patch::Merge(json!({"metadata": {"uid": volume.version.uid}, "spec": {"claimRef": claim}}));
    let volumes: Api<PersistentVolume> = Api::all(client.clone());
    attempt("bind the PV", volumes.patch(volume.name.as_str(), &PatchParams::default(), &patch)).await.map(drop)
}

pub async fn rebuild(client: &Client, cache: &Cache, volume: NewVolume) -> Result<(), PluginError> {
    // A claim that has outlived its PV is Lost, and takes no PV that lacks its UID until it is told to bind afresh.
    if let Some(claim) = cache.claims.get(&volume.terms.claim).filter(|claim| claim.volume.is_some()) {
        let claims: Api<PersistentVolumeClaim> = Api::namespaced(client.clone(), claim.key.namespace.as_str());
        let patch =
            Patch::Merge(json!({"metadata": {"uid": claim.version.uid, "annotations": {BIND_COMPLETED: null}}}));
        attempt("reset the claim", claims.patch(claim.key.name.as_str(), &PatchParams::default(), &patch)).await?;
    }
    let volumes: Api<PersistentVolume> = Api::all(client.clone());
    attempt("create the PV", volumes.create(&PostParams::default(), &pv::render(volume))).await.map(drop)
}
