//! What a node that an autoscaler could add is expected to offer.
//!
//! An entry of a pool says so with `newNodeRoom`, or else goes by its largest disk. A Disk object goes with its node, so
//! the memory of a pool that is scaled to zero is the figure that was last published.

use holdfast_types::{
    eligibility::{Room, choose_backend},
    rpc::{Limit, Space},
};
use tokio::time::Instant;

use super::node_capacity::room_at;
use crate::{
    model::{Cache, Node, Place, on_node},
    settings::Pool,
};

/// For a pool that has never had a node. It gets one added, which is then measured.
pub const UNMEASURED: u64 = 1 << 40;

/// For a whole pool. Nothing if it has no path, or only nodes that have never shown a usable disk.
///
/// While `is_patient`, a node that has not reported may be the one that the last figure came from.
pub fn of_pool(cache: &Cache, name: &str, limit: Limit, is_patient: impl Fn(&Node) -> bool) -> Option<u64> {
    let entries = cache.config.iter().flat_map(|it| &it.pools).filter(|it| it.name == name && !it.paths.is_empty());
    let (mut room, mut is_empty) = (None, None);
    for entry in entries {
        let is_awaited =
            |node: &Node| is_patient(node) && places(entry, node).any(|it| !cache.reports.contains_key(&it));
        room = room.max(entry.new_node_room.or_else(|| {
            let measured = measured(cache, entry, limit);
            let is_partial = measured.is_none() || nodes_of(cache, entry).any(is_awaited);
            measured.max(remembered(cache, name, limit).filter(|_| is_partial))
        }));
        is_empty = Some(is_empty.unwrap_or(true) && nodes_of(cache, entry).next().is_none());
    }
    room.or(is_empty?.then_some(UNMEASURED))
}

/// For one entry, whatever the limit.
pub fn of_entry(cache: &Cache, entry: &Pool) -> u64 {
    let known = || measured(cache, entry, Limit::None).or_else(|| remembered(cache, &entry.name, Limit::None));
    entry.new_node_room.or_else(known).unwrap_or(UNMEASURED)
}

fn nodes_of<'a>(cache: &'a Cache, entry: &'a Pool) -> impl Iterator<Item = &'a Node> {
    cache.nodes.values().filter(move |node| cache.pool(&entry.name, node).is_some_and(|it| std::ptr::eq(it, entry)))
}

fn places<'a>(entry: &'a Pool, node: &'a Node) -> impl Iterator<Item = Place> {
    entry.paths.iter().map(|path| Place { node: node.name.clone(), path: path.clone() })
}

fn measured(cache: &Cache, entry: &Pool, limit: Limit) -> Option<u64> {
    let places = nodes_of(cache, entry).flat_map(|node| places(entry, node));
    places.filter_map(|place| room_when_new(cache, &place, entry, limit)).max()
}

/// The largest claim that a disk would take without its volumes. What else is on it, such as the system, counts.
fn room_when_new(cache: &Cache, place: &Place, entry: &Pool, limit: Limit) -> Option<u64> {
    room_at(cache, place, entry, limit, Instant::now()).ok()??;
    let report = cache.reports.get(place)?;
    let backend = choose_backend(&place.path, limit, |backend| report.obstacles.get(&backend).cloned()).ok()?;
    let space = report.space?;
    let reports = on_node(&cache.reports, &place.node).map(|(_, it)| it);
    let taken = reports.filter(|it| it.space.is_some_and(|it| it.file_system == space.file_system)).flat_map(|it| {
        // A loop file takes its whole size, whatever its pod has written.
        let volumes = it.usage.iter().map(|(name, usage)| {
            let volume = cache.volumes.get(name);
            let file =
                volume.and_then(|it| Some(it.attrs()?.limit.filter(|limit| limit.is_loop())?.footprint(it.bytes)));
            file.unwrap_or(usage.bytes)
        });
        volumes.chain([it.trash_bytes])
    });
    // Images and logs that fill an old node are not on a new one, and a figure of nothing would never get one added.
    let free = taken.fold(space.free, u64::saturating_add).clamp(space.total / 2, space.total);
    Some(Room::new(&entry.rules, Space { free, held: 0, promised: 0, ..space }).largest(backend).min(i64::MAX as u64))
}

/// A class with a limit goes by its like, since the limit may take room or rule disks out.
fn remembered(cache: &Cache, pool: &str, limit: Limit) -> Option<u64> {
    let published = cache.capacities_of(None).filter_map(|key| cache.capacities.get(key));
    let is_alike = |class: &str| {
        let parameters = cache.classes.get(class).and_then(|it| it.parameters.as_ref().ok());
        parameters.is_some_and(|it| it.pool == pool && (limit == Limit::None || limit == it.limit.into()))
    };
    published.filter(|it| it.largest != UNMEASURED && is_alike(&it.class)).map(|it| it.largest).max()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        keys,
        model::{Capacity, CapacityKey, Change, Pin, Report, Usage},
        settings::Config,
        testing::cluster::{class, merged},
    };

    const GI: u64 = 1 << 30;

    fn cluster(entries: &str) -> Cache {
        let mut cache = Cache::default();
        cache.apply(Change::Config(Config::parse(&format!("pools: [{entries}]")).unwrap()));
        class(&mut cache, json!({}));
        cache
    }

    /// A disk is its size, what is free, and what its one volume takes.
    fn join(cache: &mut Cache, name: &str, disk: Option<[u64; 3]>) {
        let node = merged(json!({"metadata": {"name": name, "labels": {"kind": name}}}), json!({}));
        cache.apply(Change::Node(name.parse().unwrap(), Node::digest(node)));
        let report = disk.map(|sizes| sizes.map(|it| it * GI)).map(|[total, free, bytes]| Report {
            mount_point: "/".to_owned(),
            space: Some(Space { total, free, promised: 2 * bytes, ..Space::default() }),
            usage: [("pv".parse().unwrap(), Usage { bytes, inodes: 1 })].into(),
            ..Report::default()
        });
        cache.apply(Change::Report(
            Place { node: name.parse().unwrap(), path: "/data".parse().unwrap() },
            report.map(Box::new),
        ));
    }

    fn leave(cache: &mut Cache, name: &str) {
        cache.apply(Change::Node(name.parse().unwrap(), None));
    }

    /// In Gi.
    fn publish(cache: &mut Cache, is_patient: bool) -> Option<u64> {
        let room = of_pool(cache, "default", Limit::None, |_| is_patient);
        let pin = Pin { key: keys::TEMPLATE_NODE.to_owned(), value: "true".to_owned() };
        let key = CapacityKey::new(None, "holdfast", &pin);
        let capacity = room.map(|room| Capacity { class: "holdfast".to_owned(), pin, total: room, largest: room });
        cache.apply(Change::Capacity(key, capacity));
        room.map(|room| room / GI)
    }

    #[test]
    fn a_new_node_is_like_the_best_disk_without_its_volumes_also_after_the_last_has_gone() {
        let mut cache = cluster("{name: default, paths: [/data], reserve: 10Gi, overcommit: 1}");
        assert_eq!(publish(&mut cache, false), Some(1024), "no node has ever been seen");
        join(&mut cache, "small", None);
        assert_eq!(publish(&mut cache, true), None);
        join(&mut cache, "small", Some([50, 50, 0]));
        join(&mut cache, "large", Some([100, 20, 60]));
        assert_eq!(publish(&mut cache, false), Some(70), "20Gi are the system's, and 10Gi the reserve");

        join(&mut cache, "large", None);
        assert_eq!(publish(&mut cache, true), Some(70), "a new leader has heard of only one");
        leave(&mut cache, "large");
        assert_eq!(publish(&mut cache, true), Some(40));
        join(&mut cache, "small", Some([100, 1, 0]));
        assert_eq!(publish(&mut cache, false), Some(40), "at most half counts as the system's");
        leave(&mut cache, "small");
        assert_eq!(publish(&mut cache, false), Some(40));
        assert_eq!(of_entry(&cache, cache.pools().next().unwrap()), 40 * GI);
    }

    #[test]
    fn a_written_value_stands_and_a_disk_that_takes_no_volume_says_nothing() {
        let entry = |kind, rest| format!("{{name: default, nodeSelector: {{kind: {kind}}}, paths: [/data], {rest}}}");
        for (entries, expected) in [
            (entry("a", "newNodeRoom: 2Ti"), Some(2048)),
            (entry("a", "newNodeRoom: 1Gi"), Some(1)),
            (entry("a", "requireMount: true"), None),
            ([entry("a", "reserve: 0"), entry("never", "reserve: 0")].join(","), Some(100)),
            ([entry("a", "reserve: 0"), entry("b", "newNodeRoom: 300Gi")].join(","), Some(300)),
        ] {
            let mut cache = cluster(&entries);
            join(&mut cache, "a", Some([100, 100, 0]));
            assert_eq!(publish(&mut cache, false), expected, "{entries}");
        }
    }
}
