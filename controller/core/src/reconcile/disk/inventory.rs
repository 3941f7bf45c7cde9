//! Keeps a place's Disk object true.

use futures::future::join_all;
use holdfast_types::{
    VolumeName, is_unmounted,
    rpc::{self, call::Request, reply::Outcome},
};

use crate::{
    model::{Home, Inventory, Orphan, Place, Report, Stance, Trashed, Volume, World},
    runtime::{ApiError, CallError, Error, Notice, Ports, Reason, State, Write},
};

/// Keeps the object far below the API server's size limit. The rest follows once these are dealt with.
const MAX_LISTED_ORPHANS: usize = 500;
const MAX_LISTED_TRASH: usize = 1100;

#[derive(Debug, PartialEq)]
enum Step {
    Nothing,
    Write(Option<Inventory>),
    /// Writes this, once it has the records of these orphans.
    Describe(Inventory, Vec<VolumeName>),
}

pub async fn take(state: &State, ports: &impl Ports, place: &Place, report: Option<&Report>) -> Result<(), Error> {
    let step = decide(&state.world(), place, report);
    let (mut inventory, orphans) = match step {
        Step::Nothing => return Ok(()),
        Step::Write(inventory) => {
            return Ok(ports.write(Write::Inventory(place.clone(), inventory)).await?);
        }
        Step::Describe(inventory, orphans) => (inventory, orphans),
    };
    let is_news = |name: &&VolumeName| {
        let world = state.world();
        let mut listed = world.inventories.get(place).into_iter().flat_map(|old| &old.orphans);
        !world.volumes.contains_key(*name) && listed.all(|orphan| orphan.name != **name)
    };
    // A PV that was just written may not be in the cache yet.
    for volume in join_all(orphans.iter().filter(is_news).map(|name| ports.live_volume(name))).await {
        volume?.map_or(Ok(()), |_| Err(ApiError::Stale))?;
    }
    let call = rpc::Describe {
        disk: report.and_then(|report| report.disk_ref(place)),
        volumes: orphans.iter().map(VolumeName::to_string).collect(),
    };
    let Outcome::Described(described) = ports.call(&place.node, Request::Describe(call)).await? else {
        return Err(CallError::Nonsense.into());
    };
    inventory.orphans = described.volumes.into_iter().take(orphans.len()).filter_map(Orphan::from_record).collect();
    date(&mut inventory, state.world().inventories.get(place), ports.now());
    report.into_iter().for_each(|report| mark_old_copies(&mut inventory, report));
    let message = format!(
        "Pool path {} holds {} volumes that no PV names. They are kept, and `kubectl holdfast orphans -A` lists them",
        place.path, inventory.orphan_count
    );
    ports.write(Write::Inventory(place.clone(), Some(inventory))).await?;
    if let Some(node) = state.world().nodes.get(&place.node) {
        ports.notify(Notice::warning(node, Reason::OrphansFound, message));
    }
    Ok(())
}

/// `report` is absent while nothing is known about the path.
fn decide(world: &World, place: &Place, report: Option<&Report>) -> Step {
    let old = world.inventories.get(place);
    let write = |new: Option<Inventory>| if new.as_ref() == old { Step::Nothing } else { Step::Write(new) };
    let has_node = world.nodes.contains_key(&place.node);
    let is_named = || {
        let is_configured = has_node && (world.config.is_none() || world.pool_at(place).is_some());
        is_configured || world.volumes_at(place).next().is_some()
    };
    let is_faulty = world.reports.get(place).is_some_and(|report| report.fault.is_some());
    if report.is_none() && has_node && !is_faulty {
        return write(old.map(|old| Inventory { transits: world.transits_at(place, None), ..old.clone() }));
    }

    let shown = report.filter(|_| has_node).and_then(|report| Some((report, report.disk.as_ref()?)));
    let Some((report, disk)) = shown.filter(|(report, _)| !stands_in(world, place, report)) else {
        let kept = old.filter(|old| old.orphan_count + old.trash_count > 0 || is_named());
        return write(kept.map(|old| Inventory { present: false, ..old.clone() }));
    };
    let is_empty = report.volumes.is_empty()
        && report.pending.is_empty()
        && report.transits.is_empty()
        && report.trash.is_empty()
        && report.erasures.is_empty();
    if is_empty && report.unreadable_records.is_empty() && !is_named() {
        return write(None);
    }

    let is_orphan = |name: &&VolumeName| {
        let volume = world.volumes.get(*name);
        let is_being_adopted =
            volume.and_then(Volume::evidence).is_some_and(|it| world.stance(&it.provisioner) == Stance::Served);
        // Its PV is about to get this disk's ID.
        let is_here =
            |home: &Home| [Some(disk), report.replaces.as_ref()].into_iter().flatten().any(|it| home.is_at(place, it));
        !is_being_adopted
            && world.move_under_way(name).is_none()
            && !world.is_being_restored(name)
            && volume.and_then(Volume::home).is_none_or(|home| !is_here(home))
    };
    let names: Vec<VolumeName> = report.volumes.iter().filter(is_orphan).take(MAX_LISTED_ORPHANS).cloned().collect();
    let mut trash: Vec<_> = report.trash.values().collect();
    trash.sort_by_key(|entry| std::cmp::Reverse(entry.since));
    let is_unnamed = |(name, claim): &(VolumeName, String)| {
        world.volumes.get(name).and_then(|it| it.claim.as_ref()).is_none_or(|key| key.to_string() != *claim)
    };
    let mut new = Inventory {
        rebound: report.rebound.clone().into_iter().filter(is_unnamed).take(MAX_LISTED_ORPHANS).collect(),
        disk_id: disk.clone(),
        mount_point: report.mount_point.clone(),
        present: true,
        orphan_count: report.volumes.iter().filter(is_orphan).count(),
        orphans: Vec::new(),
        trash_count: usize::try_from(report.trash_count).unwrap_or(usize::MAX),
        trash: trash.into_iter().take(MAX_LISTED_TRASH).map(|it| Trashed { deleted: false, ..it.clone() }).collect(),
        transits: world.transits_at(place, Some(report)),
        missing: names.iter().filter(|name| report.missing.contains(*name)).cloned().collect(),
    };
    match old.filter(|old| old.disk_id == *disk && old.orphans.iter().map(|orphan| &orphan.name).eq(&names)) {
        Some(old) => new.orphans.clone_from(&old.orphans),
        None if names.is_empty() => {}
        None => return Step::Describe(new, names),
    }
    mark_old_copies(&mut new, report);
    write(Some(new))
}

fn mark_old_copies(inventory: &mut Inventory, report: &Report) {
    inventory.orphans.iter_mut().for_each(|orphan| orphan.old_copy = report.old_copies.contains(&orphan.name));
}

/// Notes on each orphan since when it has been listed.
fn date(new: &mut Inventory, old: Option<&Inventory>, now: i64) {
    for orphan in &mut new.orphans {
        let earlier = old.into_iter().flat_map(|old| &old.orphans).find(|it| it.name == orphan.name);
        orphan.since = earlier.and_then(|it| it.since).or(Some(now));
    }
}

/// Whether the path shows what its disk was mounted on. The Disk object then goes on remembering that disk.
pub fn stands_in(world: &World, place: &Place, report: &Report) -> bool {
    let is_beneath = |old: &Inventory| {
        report.disk.as_ref() != Some(&old.disk_id) && is_unmounted(&old.mount_point, &report.mount_point)
    };
    world.inventories.get(place).is_some_and(is_beneath)
        && !world.volumes_at(place).any(|(_, home)| report.disk.as_ref() == Some(&home.disk))
}
