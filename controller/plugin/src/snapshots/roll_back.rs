//! `rollback`. The controller does the work, so it goes on if this command is interrupted.

use std::time::Duration;

use holdfast_core::{
    model::{
        Cache, ObjectKey, VolumeRequestSpec,
        snapshot::{SnapshotObject, SnapshotState},
    },
    reconcile::self_service,
    settings::{PolicyKey, duration, duration_text},
};
use holdfast_proto::ObjectName;
use holdfast_view::{query::Question, snapshots, volumes};
use kube::{Api, Client, ResourceExt};
use tokio::time::{Instant, sleep};

use crate::{
    PluginError,
    api::{attempt, claim_named},
    console::{Consent, say},
    install, load,
    output::{age, or_none},
    tenant::{self, Need},
    trash::request,
};

/// The controller refuses a request that is older.
const PATIENCE: Duration = Duration::from_hours(24);
const LISTED_WITHIN: Duration = Duration::from_secs(15);

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The name of the PersistentVolumeClaim.
    claim: ObjectName,
    /// The name of a VolumeSnapshot in the same namespace.
    snapshot: ObjectName,
    /// For how long the trash keeps the data that is replaced. A longer keepDeletedFor of the volume counts instead.
    #[arg(long, default_value = "168h", value_parser = time_in_trash)]
    keep_for: Duration,
}

fn time_in_trash(text: &str) -> Result<Duration, String> {
    match duration(text) {
        Ok(time) if time < Duration::from_secs(1) => {
            Err("it must be at least 1s; to erase the data at once, purge it afterwards".to_owned())
        }
        other => other.map_err(|expected| format!("it must be {expected}")),
    }
}

/// Waits a little for the objects of the disks, which show a snapshot only some moments after it is ready.
async fn read_showing(client: &Client, snapshot: &ObjectKey) -> Result<Cache, PluginError> {
    let until = Instant::now() + LISTED_WITHIN;
    loop {
        let mut cache = load::read(client).await?;
        super::add(client, &mut cache).await?;
        let content = cache.snapshots.get(snapshot).and_then(|it| cache.content_of(it));
        if content.is_none_or(|it| cache.state_of(it) != SnapshotState::Unavailable) || Instant::now() > until {
            return Ok(cache);
        }
        sleep(Duration::from_secs(1)).await;
    }
}

pub async fn run(
    client: &Client,
    namespace: &ObjectName,
    options: Options,
    consent: Consent,
) -> Result<(), PluginError> {
    let [key, snapshot] =
        [&options.claim, &options.snapshot].map(|name| ObjectKey { namespace: namespace.clone(), name: name.clone() });
    let is_done = match tenant::confined_to(client, Some(namespace), Need::DiskRequests).await? {
        Some(_) => as_tenant(client, &key, &options, consent).await?,
        None => as_administrator(client, (&key, &snapshot), &options, consent).await?,
    };
    if is_done {
        say(format!(
            "Claim {key} has the data of snapshot {}. `kubectl holdfast trash` lists what it had.",
            snapshot.name
        ));
    }
    Ok(())
}

fn refusal(key: &ObjectKey, why: impl std::fmt::Display) -> PluginError {
    PluginError::Refused(format!("claim {key} cannot be rolled back, because {why}"))
}

async fn as_administrator(
    client: &Client,
    (key, snapshot_key): (&ObjectKey, &ObjectKey),
    options: &Options,
    consent: Consent,
) -> Result<bool, PluginError> {
    let (claim, mut cache) = tokio::try_join!(claim_named(client, key), read_showing(client, snapshot_key))?;
    load::add_pods(client, &mut cache, Some(key.namespace.as_str())).await?;
    let snapshot = cache.snapshots.get(snapshot_key);
    let wanted = (&options.snapshot, snapshot.map_or("", |it| &it.version.uid));
    let spec = self_service::roll_back(&cache, &claim, wanted, options.keep_for).map_err(|why| refusal(key, why))?;
    if install::leader(client).await?.is_none() {
        return Err(refusal(key, "no controller leads; run `kubectl holdfast doctor`"));
    }
    let volume = cache.volume_of(&claim).and_then(|it| volumes::row(&cache, it));
    let snapshot = snapshot.and_then(|it| cache.content_of(it)).map(|it| snapshots::Row::of(&cache, it));
    if !confirm(key, volume.as_ref(), snapshot.as_ref(), options, consent)? {
        return Ok(false);
    }
    request::ask_within(PATIENCE, client, &spec, async |_| Ok(true)).await
}

async fn as_tenant(client: &Client, key: &ObjectKey, options: &Options, consent: Consent) -> Result<bool, PluginError> {
    let (own, api) = (&key.namespace, Api::<SnapshotObject>::namespaced(client.clone(), key.namespace.as_str()));
    let (claim, object, volumes) = tokio::try_join!(
        claim_named(client, key),
        attempt("read the VolumeSnapshot", api.get(options.snapshot.as_str())),
        tenant::rows::<volumes::Row>(client, own, Question::Volumes {}),
    )?;
    let snapshots: Vec<snapshots::Row> = tenant::rows(client, own, Question::Snapshots {}).await?;
    let volume = volumes.iter().find(|it| claim.volume.as_deref() == Some(it.volume.as_str()));
    if !confirm(key, volume, snapshots.iter().find(|it| it.name == options.snapshot), options, consent)? {
        return Ok(false);
    }
    let spec = VolumeRequestSpec::RollBack {
        claim: key.name.clone(),
        claim_uid: claim.version.uid,
        snapshot: options.snapshot.clone(),
        snapshot_uid: object.uid().unwrap_or_default(),
        keep_seconds: u32::try_from(options.keep_for.as_secs()).unwrap_or(u32::MAX),
    };
    tenant::request(client, own, &spec, PATIENCE).await.map(|()| true).map_err(|error| match error {
        PluginError::Refused(why) => refusal(key, why),
        other => other,
    })
}

/// Shows the plan, and asks.
fn confirm(
    key: &ObjectKey,
    volume: Option<&volumes::Row>,
    snapshot: Option<&snapshots::Row>,
    options: &Options,
    consent: Consent,
) -> Result<bool, PluginError> {
    let volume = volume.ok_or_else(|| refusal(key, "it is not Bound to a volume of Holdfast's"))?;
    let taken = snapshot.and_then(|it| Some((or_none(it.claim.as_ref()), age(it.taken?.as_second()))));
    let (of, ago) = taken.ok_or_else(|| refusal(key, "the snapshot is not ready; see `kubectl holdfast snapshots`"))?;
    let own_time = volume.policies.get(PolicyKey::KeepDeletedFor.parameter()).and_then(|it| duration(it).ok());
    let keep = duration_text(options.keep_for.max(own_time.unwrap_or_default()));
    say(format!("Give claim {key} the data of snapshot {}, taken of claim {of} {ago} ago.", options.snapshot));
    say(format!("What it has now goes to the trash on node {} for {keep}.", or_none(volume.node.as_ref())));
    let goes_ahead = consent.ask()?;
    if goes_ahead {
        say("Copying. Start no pod with the claim until this has ended. It goes on if you interrupt this command.");
    }
    Ok(goes_ahead)
}
