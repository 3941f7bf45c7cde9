//! The warnings that a pool path gives its Node.

use holdfast_types::text::{quoted, size};

use super::status;
use crate::{
    model::{Cache, DiskObject, Place, Report},
    runtime::{Event, Reason},
    settings::Pool,
};

pub fn troubles(cache: &Cache, place: &Place, report: &Report) -> Vec<Event> {
    let Some(node) = cache.nodes.get(&place.node) else { return Vec::new() };
    let pool = cache.pool_at(place);
    let once = [
        (Reason::PoolPathUnusable, report.unwritable.clone()),
        (Reason::OrphansFound, hidden_orphans(cache, place, report)),
        (Reason::DiskNearlyFull, nearly_full(report)),
        (Reason::PoolPathAtRisk, pool.and_then(|pool| out_of_sight(pool, report).or(wrong_mount(pool, report)))),
    ];
    let unreadable = report.unreadable_records.iter().map(|why| (Reason::RecordUnreadable, why.clone()));
    let all = once.into_iter().filter_map(|(reason, why)| Some((reason, why?))).chain(unreadable);
    all.map(|(reason, why)| Event::warning(node, reason, format!("Pool path {}: {why}", place.path))).collect()
}

fn hidden_orphans(cache: &Cache, place: &Place, report: &Report) -> Option<String> {
    (!report.volumes.is_empty() && status::stands_in(cache, place, report)).then(|| {
        let (count, object) = (report.volumes.len(), DiskObject::name_of(place));
        format!(
            "its disk is not mounted, and {count} orphans lie beneath it. To list them instead, delete the Disk object \
             {object}"
        )
    })
}

fn nearly_full(report: &Report) -> Option<String> {
    let space = report.space.filter(|_| report.disk.is_some())?;
    let (share, danger) = match space.free {
        free if free < space.total / 20 => (5, "its volumes' writes may soon fail"),
        free if free < space.total / 5 && report.is_on_system_disk() => {
            (20, "as that is the system's disk, a stock kubelet evicts pods below 15%")
        }
        _ => return None,
    };
    Some(format!("less than {share}% of its {} is free, and {danger}; free some space", size(space.total)))
}

fn out_of_sight(pool: &Pool, report: &Report) -> Option<String> {
    let effect = match pool.rules.guest {
        true => {
            "subPath and fsGroup do not work there, and a pod would start with an empty directory if the disk were missing"
        }
        false => "no pod can mount its volumes",
    };
    report.hidden_from_kubelet.then(|| {
        format!("the kubelet runs in a container that lacks this path, so {effect}; bind the path into that container")
    })
}

/// `requireMount` is content with any mount, and these are there before a data disk is.
fn wrong_mount(pool: &Pool, report: &Report) -> Option<String> {
    let is_suspect = report.mount_point != "/" && (report.is_on_system_disk() || !report.volatile_type.is_empty());
    (pool.rules.require_mount && pool.mount_point.is_empty() && is_suspect).then(|| {
        format!(
            "requireMount accepts the mount at {}, which is probably not its disk; set the pool's mountPoint",
            quoted(&report.mount_point)
        )
    })
}
