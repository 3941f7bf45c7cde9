//! `snapshot`. It needs only the rights of the claims' own namespace.

use std::{collections::BTreeSet, time::Duration};

use holdfast_core::{
    keys,
    model::{
        ObjectKey,
        snapshot::{MAX_GROUP_SIZE, NOT_TAKEN, Snapshot, SnapshotObject},
    },
};
use holdfast_k8s::{create_raw, snapshots::is_served};
use holdfast_proto::ObjectName;
use k8s_openapi::{api::core::v1::Event, jiff::Timestamp};
use kube::{
    Api, Client,
    api::{DeleteParams, ListParams},
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::NOT_INSTALLED;
use crate::{
    PluginError,
    api::{attempt, claim_named},
    console::{Consent, say, warn},
};

const POLL: Duration = Duration::from_millis(200);
/// The snapshot-controller binds a snapshot within moments, however long its data takes.
const BINDING: Duration = Duration::from_secs(60);

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The names of the PersistentVolumeClaims.
    #[arg(required = true)]
    claims: Vec<ObjectName>,
    /// The snapshot's name. With several claims, each has NAME-CLAIM. By default, the claim's name and the time.
    #[arg(long)]
    name: Option<ObjectName>,
    /// The VolumeSnapshotClass. By default, Holdfast's default one.
    #[arg(long)]
    class: Option<ObjectName>,
    /// Return once the VolumeSnapshots are created.
    #[arg(long)]
    no_wait: bool,
}

pub async fn run(
    client: &Client,
    namespace: &ObjectName,
    options: Options,
    consent: Consent,
) -> Result<(), PluginError> {
    let claims = BTreeSet::from_iter(&options.claims);
    if claims.len() > MAX_GROUP_SIZE {
        return Err(PluginError::Refused(format!(
            "at most {MAX_GROUP_SIZE} claims can be taken at one instant; name fewer"
        )));
    }
    if !attempt("look for the snapshot API", is_served(client)).await? {
        return Err(PluginError::Refused(NOT_INSTALLED.to_owned()));
    }
    let (now, api) = (Timestamp::now(), Api::<SnapshotObject>::namespaced(client.clone(), namespace.as_str()));
    let mut plan = Vec::new();
    for claim in &claims {
        let key = ObjectKey { namespace: namespace.clone(), name: (*claim).clone() };
        if claim_named(client, &key).await?.volume.is_none() {
            return Err(PluginError::Refused(format!("claim {key} is not Bound, so it has no data yet")));
        }
        let name = match &options.name {
            Some(name) if claims.len() == 1 => name.to_string(),
            Some(name) => format!("{name}-{claim}"),
            None => format!("{claim}-{}", now.strftime("%Y%m%d-%H%M%S")),
        };
        let name: ObjectName =
            name.parse().map_err(|error| PluginError::Refused(format!("{error}; pass a shorter --name")))?;
        if attempt("read the VolumeSnapshots", api.get_opt(name.as_str())).await?.is_some() {
            return Err(PluginError::Refused(format!("VolumeSnapshot {name} exists already; pass another --name")));
        }
        say(format!("Take VolumeSnapshot {name} of claim {key}"));
        plan.push((name, claim));
    }
    if consent.is_dry_run() {
        return Ok(());
    }
    let group =
        (plan.len() > 1).then(|| json!({keys::GROUP: format!("{now}"), keys::GROUP_SIZE: plan.len().to_string()}));
    for (position, (name, claim)) in plan.iter().enumerate() {
        let spec = json!({"volumeSnapshotClassName": options.class, "source": {"persistentVolumeClaimName": claim}});
        let fields = json!({"metadata": {"name": name, "annotations": group}, "spec": spec});
        let created = create_raw::<SnapshotObject>(client, Some(namespace.as_str()), fields);
        if let Err(error) = attempt(format!("create VolumeSnapshot {name}"), created).await {
            // Their group can never be complete, so they have no data.
            for (earlier, _) in &plan[..position] {
                let _fails_by_itself = attempt("", api.delete(earlier.as_str(), &DeleteParams::default())).await;
            }
            return Err(error);
        }
    }
    let mut failed = 0;
    for (name, _) in plan.iter().filter(|_| !options.no_wait) {
        let outcome = follow(client, &ObjectKey { namespace: namespace.clone(), name: name.clone() }).await?;
        failed += usize::from(outcome.is_err());
        say(format!("{name}: {}", outcome.map_or_else(|why| why, |()| "ready".to_owned())));
    }
    match failed {
        0 => Ok(()),
        _ => Err(PluginError::Refused(format!("{failed} of the snapshots failed; see above, and delete them"))),
    }
}

/// Waits until it is ready or has failed, and passes on what Holdfast says meanwhile.
async fn follow(client: &Client, key: &ObjectKey) -> Result<Result<(), String>, PluginError> {
    let api = Api::<SnapshotObject>::namespaced(client.clone(), key.namespace.as_str());
    let (began, mut told) = (Instant::now(), BTreeSet::new());
    for turn in 1_u64.. {
        let snapshot =
            attempt("read the VolumeSnapshot", api.get_opt(key.name.as_str())).await?.and_then(SnapshotObject::digest);
        match snapshot {
            None => break,
            Some(Snapshot { is_ready: true, .. }) => return Ok(Ok(())),
            Some(Snapshot { error: Some(why), .. }) if why.starts_with(NOT_TAKEN) => return Ok(Err(why)),
            Some(Snapshot { is_bound: false, .. }) if began.elapsed() > BINDING => {
                return Err(PluginError::Refused(format!(
                    "VolumeSnapshot {key} is not bound after a minute; check that the snapshot-controller runs, that the \
                     chart value snapshots.enabled is true, and that the claim is Holdfast's"
                )));
            }
            Some(snapshot) if turn % 10 == 0 => {
                let events = Api::<Event>::namespaced(client.clone(), key.namespace.as_str());
                let waits = ListParams::default()
                    .fields(&format!("involvedObject.uid={},reason=SnapshotWaiting", snapshot.version.uid));
                let messages = attempt("", events.list(&waits)).await.into_iter().flatten().filter_map(|it| it.message);
                messages.filter(|it| told.insert(it.clone())).for_each(|it| warn(format!("{}: {it}", key.name)));
            }
            Some(_) => {}
        }
        sleep(POLL).await;
    }
    Ok(Err("it was deleted".to_owned()))
}
