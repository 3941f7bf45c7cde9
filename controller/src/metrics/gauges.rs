//! The gauges' values at one instant. Names are shared with the cache, so this is small and quick to take.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use holdfast_core::{
    model::{
        Cache, Condition, MovePhase, ObjectKey, Phase, Place, ProvisionerStatus, Report, TrashEntry, Usage, Volume,
        VolumeAttributes, snapshot::SnapshotState,
    },
    reconcile::known_disks,
    runtime::metric_labels::DiskState,
    settings::Pool,
};
use holdfast_proto::{
    Backend, NodeName, VolumeName,
    fitness::{Misfit, Room, check_file_system, check_identity, check_mount},
};
use k8s_openapi::jiff::Timestamp;
use tokio::time::Instant;

#[derive(Debug, Default)]
pub struct Gauges {
    pub agents: Vec<(NodeName, bool)>,
    pub claims_pending: u64,
    pub awaiting_cleanup: u64,
    pub disks: Vec<DiskGauges>,
    pub volumes: Vec<VolumeGauges>,
    pub moves: HashMap<MovePhase, u64>,
    pub snapshots: BTreeMap<SnapshotState, u64>,
}

#[derive(Debug)]
pub struct DiskGauges {
    pub place: Place,
    pub state: DiskState,
    pub space: Option<Space>,
    pub requested: u64,
    pub orphans: u64,
    pub trash_volumes: u64,
    pub trash_bytes: u64,
    pub snapshots: u64,
    pub snapshot_bytes: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub size: u64,
    pub free: u64,
    pub reserved: u64,
}

#[derive(Debug)]
pub struct VolumeGauges {
    pub name: VolumeName,
    pub claim: ObjectKey,
    pub node: NodeName,
    pub requested: u64,
    pub usage: Option<Usage>,
    pub is_healthy: bool,
    pub is_limited: bool,
    pub standby: Option<Box<StandbyGauges>>,
}

#[derive(Debug)]
pub struct StandbyGauges {
    pub every: Duration,
    /// With none that is whole, since the leader has known that there is to be one.
    pub age_seconds: u64,
    pub is_whole: bool,
    pub pause: Option<Duration>,
    pub sent_bytes: u64,
}

impl Gauges {
    pub fn of(cache: &Cache) -> Self {
        let mut readings = Self { claims_pending: claims_pending(cache), ..Self::default() };
        for node in cache.nodes.keys() {
            let places = cache.places_on(node);
            if !places.is_empty() {
                readings.agents.push((node.clone(), cache.agents.contains(node)));
            }
            readings.disks.extend(places.into_iter().map(|place| disk(cache, place)));
        }
        for (it, attrs) in cache.volumes.values().filter_map(|it| Some((it, it.attrs()?))) {
            readings.awaiting_cleanup += u64::from(it.is_due());
            readings.volumes.extend(volume(cache, it, attrs));
        }
        for it in cache.moves.values() {
            *readings.moves.entry(it.status.phase).or_default() += 1;
        }
        for state in cache.snapshot_states() {
            *readings.snapshots.entry(state).or_default() += 1;
        }
        readings
    }
}

fn claims_pending(cache: &Cache) -> u64 {
    let waiting = cache.unbound_claims().filter(|claim| !claim.terminating && cache.volume_of(claim).is_none());
    let requests = waiting.filter_map(|claim| claim.request.as_deref());
    requests
        .filter(|it| {
            it.selected_node.is_some() && cache.provisioner_status(&it.provisioner) == ProvisionerStatus::Served
        })
        .count() as u64
}

fn disk(cache: &Cache, place: Place) -> DiskGauges {
    let (report, inventory) = (cache.reports.get(&place), cache.disks.get(&place));
    let state = report.map_or(DiskState::Unknown, |report| disk_state(cache, &place, report));
    // Where the disk is missing, the report is of whatever lies beneath it.
    let shown = report.filter(|_| matches!(state, DiskState::Ready | DiskState::Unwritable));
    let rules = cache.pool_at(&place).map_or(Pool::DEFAULT_RULES, |pool| pool.rules);
    let (trash_volumes, trash_bytes) = match (shown, inventory) {
        (Some(report), _) => (report.trash_count, report.trash_bytes),
        (None, Some(last_seen)) => (last_seen.trash_count as u64, bytes_of(last_seen.trash.iter())),
        (None, None) => (0, 0),
    };
    DiskGauges {
        state,
        space: shown.and_then(|report| report.space).map(|space| Space {
            size: space.total,
            free: space.free,
            reserved: space.free - Room::new(&rules, space).unheld(),
        }),
        requested: cache.volumes_at(&place).map(|(volume, _)| volume.bytes).fold(0, u64::saturating_add),
        orphans: inventory.map_or(0, |it| it.orphan_count as u64),
        trash_volumes,
        trash_bytes,
        snapshots: inventory.map_or(0, |it| it.snapshots.len() as u64),
        snapshot_bytes: inventory.iter().flat_map(|it| &it.snapshots).map(|it| it.bytes).fold(0, u64::saturating_add),
        place,
    }
}

fn bytes_of<'a>(trash: impl Iterator<Item = &'a TrashEntry>) -> u64 {
    trash.filter_map(|it| it.bytes).fold(0, u64::saturating_add)
}

fn disk_state(cache: &Cache, place: &Place, report: &Report) -> DiskState {
    let pool = cache.pool_at(place);
    let rules = pool.map_or(Pool::DEFAULT_RULES, |pool| pool.rules);
    let known = known_disks(cache, place, &rules, Instant::now());
    let fitness = check_identity(&place.path, &known, report.disk.as_ref(), &report.mount_point)
        .and_then(|()| check_file_system(&place.path, &rules, &report.mount_point, &report.volatile_type));
    match fitness {
        _ if report.fault.is_some() => DiskState::Faulty,
        Err(Misfit::DiskMissing { .. } | Misfit::NotMounted { .. } | Misfit::OnRoot(_)) => DiskState::Missing,
        _ if pool.is_some_and(|it| check_mount(&place.path, &it.mount_point, &report.mount_point).is_err()) => {
            DiskState::Missing
        }
        Ok(()) if report.unwritable.is_none() && report.obstacle(&rules).is_none() => DiskState::Ready,
        _ => DiskState::Unwritable,
    }
}

/// Nothing for a released volume: its claim's name may be another volume's by now.
fn volume(cache: &Cache, volume: &Volume, attrs: &VolumeAttributes) -> Option<VolumeGauges> {
    let claim = volume.claim.clone().filter(|_| !matches!(volume.phase, Phase::Released | Phase::Failed))?;
    let report = cache.reports.get(&attrs.place).filter(|report| report.disk.as_ref() == Some(&attrs.disk));
    let usage = report.and_then(|report| report.usage.get(&volume.name).copied());
    // Pods do not depend on the agent, whose absence has its own gauge.
    let is_in_place = matches!(Condition::of(cache, volume, attrs), Condition::Healthy | Condition::Unknown);
    Some(VolumeGauges {
        name: volume.name.clone(),
        claim,
        node: attrs.place.node.clone(),
        requested: volume.bytes,
        usage: usage
            .map(|usage| if attrs.limit == Some(Backend::Block) { Usage { inodes: 0, ..usage } } else { usage }),
        is_healthy: is_in_place && report.is_none_or(|report| !report.volume_faults.contains_key(&volume.name)),
        is_limited: attrs.limit.is_some(),
        standby: standby(cache, volume, attrs).map(Box::new),
    })
}

fn standby(cache: &Cache, volume: &Volume, attrs: &VolumeAttributes) -> Option<StandbyGauges> {
    let figures = cache.standby_figures.get(&volume.name).filter(|_| attrs.policy.has_standby())?;
    let whole = cache.own_generation(volume).map(|it| it.seconds());
    // The reports are a moment behind, and are gone while the standby's agent is away.
    let instant = whole.max(figures.latest.map(|it| it.seconds())).unwrap_or(figures.since);
    Some(StandbyGauges {
        every: attrs.policy.standby_every,
        age_seconds: Timestamp::now().as_second().saturating_sub(instant).try_into().unwrap_or(0),
        is_whole: whole.is_some(),
        pause: figures.latest.map(|it| Duration::from_micros(it.pause_micros)),
        sent_bytes: figures.sent_bytes,
    })
}
