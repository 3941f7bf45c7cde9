//! What `repair` would do. Records are a node's word, so each is checked against the config and the live PVs.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use holdfast_proto::{NodeName, RelativePath, VolumeName, text::quoted};

use crate::{
    keys::ACCESS_MODES,
    model::{Home, Inventory, Node, ObjectKey, Orphan, Pin, Place, Volume, World},
    reconcile::{NewVolume, Terms},
    settings::{Parameters, Policy, quantity},
};

/// What the operator asked about. Empty means all.
#[derive(Debug, Default)]
pub struct Scope {
    pub volumes: Vec<VolumeName>,
    pub node: Option<NodeName>,
}

#[derive(Debug, PartialEq)]
pub enum Fix {
    /// Replaces a PV by one with this home and affinity.
    Repin {
        volume: Volume,
        home: Home,
        pin: Pin,
    },
    Rebuild(NewVolume),
    /// The data is kept, and is meant to have no PV.
    Skip(String),
    /// A person must decide.
    Leave(String),
}

impl fmt::Display for Fix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Repin { volume, home, pin } => {
                let old = volume.pin.as_ref().map(|pin| pin.value.as_str()).unwrap_or_default();
                write!(f, "re-pin from {old} to {}={}, at {}", pin.key, pin.value, home.place)
            }
            Self::Rebuild(NewVolume { terms, home }) => {
                let directory = quoted(home.directory.as_str());
                write!(
                    f,
                    "rebuild for claim {} ({}, Retain) from {directory} in {}",
                    terms.claim, terms.size, home.place
                )
            }
            Self::Skip(why) => write!(f, "stays an orphan, because {why}"),
            Self::Leave(why) => write!(f, "left to you, because {why}"),
        }
    }
}

/// A record on a disk that is present.
#[derive(Clone, Copy)]
struct Sighting<'a> {
    node: &'a Node,
    place: &'a Place,
    inventory: &'a Inventory,
    record: &'a Orphan,
}

pub fn plan(world: &World, scope: &Scope) -> BTreeMap<VolumeName, Fix> {
    let is_wanted = |name: &VolumeName| scope.volumes.is_empty() || scope.volumes.contains(name);
    let is_on_node = |place: &Place| scope.node.as_ref().is_none_or(|node| *node == place.node);
    let mut sightings: BTreeMap<&VolumeName, Vec<Sighting<'_>>> = BTreeMap::new();
    for (place, inventory) in
        world.inventories.iter().filter(|(place, inventory)| inventory.present && is_on_node(place))
    {
        let Some(node) = world.nodes.get(&place.node) else { continue };
        for record in inventory.orphans.iter().filter(|it| is_wanted(&it.name) && !inventory.missing.contains(&it.name))
        {
            sightings.entry(&record.name).or_default().push(Sighting { node, place, inventory, record });
        }
    }

    let mut fixes = BTreeMap::new();
    for volume in world.volumes.values().filter(|volume| is_wanted(&volume.name)) {
        let seen = sightings.remove(&volume.name).unwrap_or_default();
        let fix = match volume.home() {
            Some(home) if is_on_node(&home.place) || !seen.is_empty() => {
                repin(world, volume, home, &seen, scope.node.is_some())
            }
            None if !seen.is_empty() => {
                Err("a PV of that name exists, and is not one that Holdfast can read".to_owned())
            }
            _ => Ok(None),
        };
        fixes.extend(fix.unwrap_or_else(|why| Some(Fix::Leave(why))).map(|fix| (volume.name.clone(), fix)));
    }
    for (name, seen) in sightings {
        fixes.insert(name.clone(), only(&seen).and_then(|seen| rebuild(world, seen)).unwrap_or_else(Fix::Leave));
    }
    for (name, why) in clashes(&fixes) {
        fixes.insert(name, Fix::Leave(why));
    }
    fixes
}

fn only<'a>(seen: &[Sighting<'a>]) -> Result<Sighting<'a>, String> {
    match seen {
        [only] => Ok(*only),
        _ => Err(shown_twice(seen.iter().map(|it| it.place))),
    }
}

fn shown_twice<'a>(places: impl Iterator<Item = &'a Place>) -> String {
    let places: Vec<String> = places.map(Place::to_string).collect();
    format!("it shows at {}; find the copy that is current, and name its node with --node", places.join(" and at "))
}

fn repin(
    world: &World,
    volume: &Volume,
    home: &Home,
    seen: &[Sighting<'_>],
    node_is_named: bool,
) -> Result<Option<Fix>, String> {
    let Some(old_pin) = volume.pin.as_ref().filter(|_| !volume.terminating && home.replacement.is_none()) else {
        return Ok(None);
    };
    let last_seen = world.inventories.get(&home.place);
    let is_gone = home.forgotten || last_seen.is_some_and(|it| !it.present || it.disk_id != home.disk);
    let (node, home) = match (world.nodes.get(&home.place.node).filter(|_| !is_gone), seen) {
        (None, []) => return Ok(None),
        (Some(node), []) => (node, home.clone()),
        (Some(node), _) if !node.ready => {
            return Err(format!(
                "its PV names node {}, which is down; if that is gone for good, delete the Node",
                node.name
            ));
        }
        (Some(_), _) if node_is_named => {
            return Err(format!("its PV is live at {}, and no live PV is displaced", home.place));
        }
        (Some(_), _) => return Err(shown_twice([&home.place].into_iter().chain(seen.iter().map(|it| it.place)))),
        (None, _) => {
            let seen = only(seen)?;
            if seen.inventory.disk_id != home.disk
                || (&seen.record.directory, seen.record.limit) != (&home.directory, home.limit)
            {
                return Err(format!("the record at {} names another disk, directory or limit than the PV", seen.place));
            }
            (seen.node, home_at(world, seen, &old_pin.key, home.policy)?.0)
        }
    };
    let pin = world.pin_to(node, &old_pin.key).map_err(|flaw| format!("node {} {flaw}", node.name));
    let is_right = volume.home() == Some(&home) && node.labels.get(&old_pin.key) == Some(&old_pin.value);
    Ok(if is_right { None } else { Some(Fix::Repin { volume: volume.clone(), home, pin: pin? }) })
}

fn rebuild(world: &World, seen: Sighting<'_>) -> Result<Fix, String> {
    let record = seen.record;
    let claim = ObjectKey { namespace: record.claim_namespace.clone(), name: record.claim_name.clone() };
    let bound_to =
        world.claims.get(&claim).and_then(|claim| claim.volume.clone()).filter(|name| name != record.name.as_str());
    let waiting = || world.volumes.values().find(|it| it.claim.as_ref() == Some(&claim) && it.claim_uid.is_none());
    if let Some(other) = bound_to.or_else(|| Some(waiting()?.name.to_string())) {
        return Ok(Fix::Skip(format!("its claim {claim} has PV {other} now")));
    }
    let parameters = Parameters::parse(&record.parameters).map_err(|error| format!("its record {error}"))?;
    if record.access_modes.is_empty() || !record.access_modes.iter().all(|mode| ACCESS_MODES.contains(&mode.as_str())) {
        return Err("its record has access modes that Holdfast never gives".to_owned());
    }
    let (home, pin) = home_at(world, seen, &parameters.node_affinity_key, parameters.policy)?;
    let terms = Terms {
        name: record.name.clone(),
        claim,
        claim_uid: None,
        class: record.class.to_string(),
        size: quantity::text(record.bytes),
        access_modes: record.access_modes.clone(),
        mount_options: record.mount_options.clone(),
        deletes: false,
        parameters,
        pin,
    };
    Ok(Fix::Rebuild(NewVolume { terms, home }))
}

fn home_at(world: &World, seen: Sighting<'_>, key: &str, policy: Policy) -> Result<(Home, Pin), String> {
    let Sighting { node, place, inventory, record } = seen;
    world.pool_at(place).ok_or_else(|| format!("{place} is in none of that node's pools; add it to the config"))?;
    let pin = world.pin_to(node, key).map_err(|flaw| format!("node {} {flaw}", node.name))?;
    if let Some(rival) = world.rival(place, &pin, &record.directory).filter(|rival| rival.name != record.name) {
        return Err(format!("its directory collides with that of PV {}", rival.name));
    }
    let (disk, mount_point) = (inventory.disk_id.clone(), inventory.mount_point.clone());
    // It is taken to hold data, since no pod may have come since the PV was made.
    let home = Home {
        used: true,
        limit: record.limit,
        ..Home::new(node, place.path.clone(), record.directory.clone(), disk, mount_point, policy)
    };
    Ok((home, pin))
}

/// Rebuilds that are fine one by one, and want the same claim or nested directories.
fn clashes(fixes: &BTreeMap<VolumeName, Fix>) -> BTreeMap<VolumeName, String> {
    let mut by_claim: BTreeMap<&ObjectKey, BTreeSet<&VolumeName>> = BTreeMap::new();
    let mut by_place: BTreeMap<&Place, Vec<(&VolumeName, &RelativePath)>> = BTreeMap::new();
    for (name, fix) in fixes {
        if let Fix::Rebuild(NewVolume { terms, home }) = fix {
            by_claim.entry(&terms.claim).or_default().insert(name);
            by_place.entry(&home.place).or_default().push((name, &home.directory));
        }
    }
    let mut clashes = BTreeMap::new();
    for (claim, names) in by_claim.into_iter().filter(|(_, names)| names.len() > 1) {
        let why = format!("{} orphans were made for claim {claim}; name the one that you want", names.len());
        clashes.extend(names.into_iter().map(|name| (name.clone(), why.clone())));
    }
    for neighbours in by_place.values() {
        for (name, directory) in neighbours {
            if let Some((other, _)) =
                neighbours.iter().find(|(other, theirs)| other != name && theirs.overlaps(directory))
            {
                clashes.insert((*name).clone(), format!("its directory collides with that of orphan {other}"));
            }
        }
    }
    clashes
}

#[cfg(test)]
mod tests;
