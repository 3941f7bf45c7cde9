//! When an absent node or disk counts as lost. No loss ever erases data: at most, it leaves an orphan.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use holdfast_types::rpc;
use tokio::time::Instant;

use crate::{
    keys::CONFIG_MAP,
    model::{Cache, Condition, Phase, Place, Report, Volume, VolumeAttributes},
    runtime::{ApiError, Error, Ports},
};

/// How long until the volume counts as lost: zero if it does, and nothing while it is not gone.
pub fn time_left(cache: &Cache, volume: &Volume, attrs: &VolumeAttributes, now: Instant) -> Option<Duration> {
    match Condition::of(cache, volume, attrs) {
        // Its disk may be about to be reported, which would end the loss.
        Condition::Unknown | Condition::DiskMoved(_) => None,
        _ if attrs.forgotten && !cache.shows(attrs) => Some(Duration::ZERO),
        condition if condition.is_absence() => {
            let since = cache.absent_since.get(&volume.name).copied().unwrap_or(now);
            Some((since + attrs.policy.node_loss_grace).saturating_duration_since(now))
        }
        _ => None,
    }
}

/// As [`time_left`], but a disk that is missing from a machine that is still there is waited for without end.
pub fn time_until_written_off(
    cache: &Cache,
    volume: &Volume,
    attrs: &VolumeAttributes,
    now: Instant,
) -> Option<Duration> {
    if is_wiped(cache, attrs) {
        return Some(Duration::ZERO);
    }
    let is_ephemeral = cache.pool_at(&attrs.place).is_some_and(|pool| pool.rules.ephemeral);
    let may_return = Condition::of(cache, volume, attrs) == Condition::DiskMissing && !is_ephemeral && !attrs.forgotten;
    time_left(cache, volume, attrs, now).filter(|_| !may_return)
}

/// Whether a base path is on a tmpfs or the like, which is mounted where it was and has lost its contents.
pub fn is_wiped(cache: &Cache, attrs: &VolumeAttributes) -> bool {
    let is_wiped = |report: &Report| {
        !report.volatile_type.is_empty()
            && report.mount_point == attrs.mount_point
            && report.disk.as_ref() != Some(&attrs.disk)
    };
    attrs.local_path.is_some() && cache.reports.get(&attrs.place).is_some_and(is_wiped)
}

/// The disks that an agent must expect at a place, and whether another may take the place of each.
pub fn known_disks(cache: &Cache, place: &Place, rules: &rpc::PoolRules, now: Instant) -> Vec<rpc::KnownDisk> {
    let mut disks = BTreeMap::new();
    for (volume, attrs) in cache.volumes_at(place).chain(cache.shared_at(&place.path)) {
        let (_, replaceable) = disks.entry(&attrs.disk).or_insert((&attrs.mount_point, true));
        // A path that is said to be shared may be a plain folder on each node.
        let is_elsewhere = attrs.place.node != place.node;
        *replaceable = *replaceable
            && (rules.ephemeral
                || is_elsewhere
                || time_until_written_off(cache, volume, attrs, now) == Some(Duration::ZERO));
    }
    // No PV needs this one, but the file system that it was mounted on must still not stand in for it.
    if let Some(last_seen) = cache.disks.get(place).filter(|_| disks.is_empty()) {
        disks.insert(&last_seen.disk_id, (&last_seen.mount_point, true));
    }
    let known =
        disks.into_iter().map(|(id, (mount_point, replaceable))| (id.to_string(), mount_point.clone(), replaceable));
    known.map(|(id, mount_point, replaceable)| rpc::KnownDisk { id, mount_point, replaceable }).collect()
}

pub fn candidate(cache: &Cache, place: &Place, rules: &rpc::PoolRules, now: Instant) -> rpc::Candidate {
    let mount_point = cache.pool_at(place).map(|pool| pool.mount_point.clone()).unwrap_or_default();
    rpc::Candidate {
        pool_path: place.path.to_string(),
        known_disks: known_disks(cache, place, rules, now),
        mount_point,
    }
}

/// Why nothing `happens` to lost volumes. Only nodes whose data is missed count, so that a scale-down stops nothing.
pub fn brake(cache: &Cache, happens: &str) -> Option<String> {
    let Some(config) = &cache.config else {
        return Some(format!("Nothing {happens} until ConfigMap {CONFIG_MAP} is valid"));
    };
    let absent = cache.absent_since.keys().filter_map(|name| cache.volumes.get(name));
    let missed = absent.filter_map(|volume| {
        volume.attrs().filter(|attrs| volume.phase == Phase::Bound || attrs.replacement.is_some())
    });
    let lost: BTreeSet<_> = missed.filter(|attrs| !attrs.forgotten).map(|attrs| &attrs.place.node).collect();
    let total = cache.nodes.len() - cache.newcomers.len()
        + lost.iter().filter(|node| !cache.nodes.contains_key(**node)).count();
    config.node_loss.is_too_many(lost.len(), total).then(|| {
        format!(
            "Nothing {happens}, because {} of {total} nodes are gone with their data, which looks like an outage or a \
             mistake. To resume, bring them back, run `kubectl holdfast forget NODE` for each that will not return, or \
             raise nodeLoss.maxShare in ConfigMap {CONFIG_MAP}",
            lost.len()
        )
    })
}

/// Asks the API server and the agent, past every cache, whether the volume's node or disk is still gone.
pub async fn confirm(ports: &impl Ports, attrs: &VolumeAttributes) -> Result<(), Error> {
    if ports.live_node(&attrs.place.node).await?.is_none() {
        return Ok(());
    }
    match ports.look(&attrs.place).await {
        Ok(report) if report.disk.as_ref() == Some(&attrs.disk) => Err(ApiError::Stale.into()),
        Err(error) if !attrs.forgotten => Err(error.into()),
        _ => Ok(()),
    }
}
