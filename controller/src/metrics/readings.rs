//! The gauges' values at one instant. Names are shared with the world, so this is small and quick to take.

use std::collections::HashMap;

use holdfast_core::{
    model::{Condition, Home, MovePhase, ObjectKey, Phase, Place, Report, Stance, Trashed, Usage, Volume, World},
    reconcile::known_disks,
    runtime::labels::DiskState,
    settings::Pool,
};
use holdfast_proto::{
    Backend, NodeName, VolumeName,
    fitness::{Misfit, Room, check_file_system, check_identity},
};
use tokio::time::Instant;

#[derive(Debug, Default)]
pub struct Readings {
    pub agents: Vec<(NodeName, bool)>,
    pub claims_pending: u64,
    pub awaiting_cleanup: u64,
    pub disks: Vec<DiskReading>,
    pub volumes: Vec<VolumeReading>,
    pub moves: HashMap<MovePhase, u64>,
}

#[derive(Debug)]
pub struct DiskReading {
    pub place: Place,
    pub state: DiskState,
    pub space: Option<Space>,
    pub requested: u64,
    pub orphans: u64,
    pub trash_volumes: u64,
    pub trash_bytes: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub size: u64,
    pub free: u64,
    pub reserved: u64,
}

#[derive(Debug)]
pub struct VolumeReading {
    pub name: VolumeName,
    pub claim: ObjectKey,
    pub node: NodeName,
    pub requested: u64,
    pub usage: Option<Usage>,
    pub is_healthy: bool,
    pub is_limited: bool,
}

impl Readings {
    pub fn of(world: &World) -> Self {
        let mut readings = Self { claims_pending: claims_pending(world), ..Self::default() };
        for node in world.nodes.keys() {
            let places = world.places_on(node);
            if !places.is_empty() {
                readings.agents.push((node.clone(), world.agents.contains(node)));
            }
            readings.disks.extend(places.into_iter().map(|place| disk(world, place)));
        }
        for (it, home) in world.volumes.values().filter_map(|it| Some((it, it.home()?))) {
            readings.awaiting_cleanup += u64::from(it.is_due());
            readings.volumes.extend(volume(world, it, home));
        }
        for it in world.moves.values() {
            *readings.moves.entry(it.status.phase).or_default() += 1;
        }
        readings
    }
}

fn claims_pending(world: &World) -> u64 {
    let waiting = world.unbound_claims().filter(|claim| !claim.terminating && world.volume_of(claim).is_none());
    let requests = waiting.filter_map(|claim| claim.request.as_deref());
    requests.filter(|it| it.selected_node.is_some() && world.stance(&it.provisioner) == Stance::Served).count() as u64
}

fn disk(world: &World, place: Place) -> DiskReading {
    let (report, inventory) = (world.reports.get(&place), world.inventories.get(&place));
    let state = report.map_or(DiskState::Unknown, |report| disk_state(world, &place, report));
    // Where the disk is missing, the report is of whatever lies beneath it.
    let shown = report.filter(|_| matches!(state, DiskState::Ready | DiskState::Unwritable));
    let rules = world.pool_at(&place).map_or(Pool::DEFAULT_RULES, |pool| pool.rules);
    let (trash_volumes, trash_bytes) = match (shown, inventory) {
        (Some(report), _) => (report.trash_count, report.trash_bytes),
        (None, Some(last_seen)) => (last_seen.trash_count as u64, bytes_of(last_seen.trash.iter())),
        (None, None) => (0, 0),
    };
    DiskReading {
        state,
        space: shown.and_then(|report| report.space).map(|space| Space {
            size: space.total,
            free: space.free,
            reserved: space.free - Room::new(&rules, space).unheld(),
        }),
        requested: world.volumes_at(&place).map(|(volume, _)| volume.bytes).fold(0, u64::saturating_add),
        orphans: inventory.map_or(0, |it| it.orphan_count as u64),
        trash_volumes,
        trash_bytes,
        place,
    }
}

fn bytes_of<'a>(trash: impl Iterator<Item = &'a Trashed>) -> u64 {
    trash.filter_map(|it| it.bytes).fold(0, u64::saturating_add)
}

fn disk_state(world: &World, place: &Place, report: &Report) -> DiskState {
    let rules = world.pool_at(place).map_or(Pool::DEFAULT_RULES, |pool| pool.rules);
    let known = known_disks(world, place, &rules, Instant::now());
    let fitness = check_identity(&place.path, &known, report.disk.as_ref(), &report.mount_point)
        .and_then(|()| check_file_system(&place.path, &rules, &report.mount_point, &report.volatile_type));
    match fitness {
        _ if report.fault.is_some() => DiskState::Faulty,
        Err(Misfit::DiskMissing { .. } | Misfit::NotMounted { .. } | Misfit::OnRoot(_)) => DiskState::Missing,
        Ok(()) if report.unwritable.is_none() && report.misplaced.is_none() => DiskState::Ready,
        _ => DiskState::Unwritable,
    }
}

/// Nothing for a released volume: its claim's name may be another volume's by now.
fn volume(world: &World, volume: &Volume, home: &Home) -> Option<VolumeReading> {
    let claim = volume.claim.clone().filter(|_| !matches!(volume.phase, Phase::Released | Phase::Failed))?;
    let report = world.reports.get(&home.place).filter(|report| report.disk.as_ref() == Some(&home.disk));
    let usage = report.and_then(|report| report.usage.get(&volume.name).copied());
    // Pods do not depend on the agent, whose absence has its own gauge.
    let is_in_place = matches!(Condition::of(world, volume, home), Condition::Healthy | Condition::Unknown);
    Some(VolumeReading {
        name: volume.name.clone(),
        claim,
        node: home.place.node.clone(),
        requested: volume.bytes,
        usage: usage.map(|usage| if home.limit == Some(Backend::Block) { Usage { inodes: 0, ..usage } } else { usage }),
        is_healthy: is_in_place && report.is_none_or(|report| !report.volume_faults.contains_key(&volume.name)),
        is_limited: home.limit.is_some(),
    })
}
