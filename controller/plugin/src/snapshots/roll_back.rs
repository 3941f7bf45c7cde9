//! `rollback`. The controller does the work, so it goes on if this command is interrupted.

use std::time::Duration;

use holdfast_core::{
    model::{Action, Cache, ObjectKey, RequestSpec, snapshot::SnapshotState},
    reconcile::preview::check_snapshot_source,
    settings::{duration, duration_text},
};
use holdfast_proto::{Backend, ObjectName};
use kube::Client;
use tokio::time::{Instant, sleep};

use crate::{
    PluginError,
    api::claim_named,
    console::{Consent, say},
    install, load,
    output::age,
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
    let [key, snapshot_key] =
        [options.claim, options.snapshot].map(|name| ObjectKey { namespace: namespace.clone(), name });
    let (claim, mut cache) = tokio::try_join!(claim_named(client, &key), read_showing(client, &snapshot_key))?;
    load::add_pods(client, &mut cache, Some(namespace.as_str())).await?;
    let refuse = |why: String| PluginError::Refused(format!("claim {key} cannot be rolled back, because {why}"));
    let (volume, attrs) =
        cache.bound_volume(&claim).ok_or_else(|| refuse("it is not Bound to a volume of Holdfast's".into()))?;
    if let Some(pod) = cache.users(&key).find(|pod| !pod.finished) {
        return Err(refuse(format!("pod {} uses it; stop the workload first", pod.key.name)));
    }
    if let Some(it) = cache.moves_of(&key).find(|it| !it.status.phase.has_ended()) {
        return Err(refuse(format!("VolumeMove {} has not ended; wait for it, or delete it", it.name)));
    }
    if attrs.local_path.as_ref().is_some_and(|it| it.is_scripted) {
        return Err(refuse("a script has made its directory, and may have put a quota or a mount there; restore the snapshot into a new claim".into()));
    }
    check_snapshot_source(&cache, &snapshot_key, attrs.limit == Some(Backend::Block), volume.bytes).map_err(|why| {
        PluginError::Refused(format!("VolumeSnapshot {snapshot_key} cannot be restored, because {why}"))
    })?;
    if install::leader(client).await?.is_none() {
        return Err(refuse("no controller leads; run `kubectl holdfast doctor`".into()));
    }
    let snapshot = cache.snapshots.get(&snapshot_key).ok_or_else(|| refuse("the snapshot is gone".into()))?;
    let record = cache.content_of(snapshot).and_then(|it| cache.record_of(it));
    let (of, taken) =
        record.map_or(("unknown", 0), |it| (it.claim.as_str(), it.taken.map_or(0, |it| it.at / 1_000_000_000)));
    let keep = options.keep_for.max(attrs.policy.keep_deleted_for);
    say(format!(
        "Give claim {key} the data of snapshot {}, taken of claim {of} {} ago.",
        snapshot_key.name,
        age(taken)
    ));
    say(format!("What it has now goes to the trash on node {} for {}.", attrs.place.node, duration_text(keep)));
    if !consent.ask()? {
        return Ok(());
    }
    let (snapshot_uid, keep_seconds) =
        (snapshot.version.uid.clone(), u32::try_from(keep.as_secs()).unwrap_or(u32::MAX));
    let spec = RequestSpec {
        node: attrs.place.node.clone(),
        pool_path: attrs.place.path.clone(),
        disk_id: attrs.disk.clone(),
        action: Action::RollBack {
            volume: volume.name.clone(),
            snapshot: snapshot_key.clone(),
            snapshot_uid,
            keep_seconds,
        },
    };
    say("Copying. Start no pod with the claim until this has ended. It goes on if you interrupt this command.");
    request::ask_within(PATIENCE, client, &spec, async |_| Ok(())).await?;
    say(format!(
        "Claim {key} has the data of snapshot {}. `kubectl holdfast trash` lists what it had.",
        snapshot_key.name
    ));
    Ok(())
}
