//! What `repair` would do. Records are a node's word, so each is checked against the config and the live PVs.

mod adopted;
mod fix;

use std::collections::{BTreeMap, BTreeSet};

use holdfast_core::model::{
    Cache, NewVolume, ObjectKey, Phase, Place, ProvisionerStatus, Sighting, Volume, VolumeAttributes, pv::PvChange,
};
use holdfast_proto::{NodeName, RelativePath, VolumeName, text::quoted};

pub use self::fix::Fix;

/// What the operator asked about. Empty means all.
#[derive(Debug, Default)]
pub struct Scope {
    pub volumes: Vec<VolumeName>,
    pub node: Option<NodeName>,
    pub to_local: bool,
    pub require_directory: bool,
}

impl Scope {
    fn names_a_copy(&self) -> bool {
        self.node.is_some() && !self.volumes.is_empty()
    }
}

pub fn plan(cache: &Cache, scope: &Scope) -> BTreeMap<VolumeName, Fix> {
    let is_wanted = |name: &VolumeName| scope.volumes.is_empty() || scope.volumes.contains(name);
    let is_on_node = |place: &Place| scope.node.as_ref().is_none_or(|node| *node == place.node);
    let mut sightings: BTreeMap<&VolumeName, Vec<Sighting<'_>>> = BTreeMap::new();
    for (place, disk_status) in
        cache.disks.iter().filter(|(place, disk_status)| disk_status.present && is_on_node(place))
    {
        let Some(node) = cache.nodes.get(&place.node) else { continue };
        for record in
            disk_status.orphans.iter().filter(|it| is_wanted(&it.name) && !disk_status.missing.contains(&it.name))
        {
            sightings.entry(&record.name).or_default().push(Sighting { node, place, disk_status, record });
        }
    }

    let mut fixes = BTreeMap::new();
    for volume in cache.volumes.values().filter(|volume| is_wanted(&volume.name)) {
        let seen = sightings.remove(&volume.name).unwrap_or_default();
        let fix = match volume.attrs() {
            _ if volume.terminating || volume.attrs().is_some_and(VolumeAttributes::is_in_flux) => Ok(None),
            // The node is a choice only for a volume that is named.
            _ if adopted::is_unpinned(cache, volume) => match (&scope.node, scope.volumes.is_empty()) {
                (Some(node), true) if volume.field_node.as_ref() != Some(node) => Ok(None),
                (node, is_unnamed) => adopted::pin(cache, volume, node.as_ref().filter(|_| !is_unnamed)),
            },
            Some(attrs) if is_on_node(&attrs.place) || !seen.is_empty() => repin(cache, volume, attrs, &seen, scope),
            None if !seen.is_empty()
                && volume
                    .foreign()
                    .is_none_or(|it| cache.provisioner_status(&it.provisioner) == ProvisionerStatus::NotServed) =>
            {
                Err("a PV of that name exists, and is not one that Holdfast can read".to_owned())
            }
            _ => Ok(None),
        };
        let fix = fix.unwrap_or_else(|why| Some(Fix::Leave(why)));
        let fix = if scope.to_local && volume.attrs().is_some_and(|it| is_on_node(&it.place)) {
            adopted::make_local(cache, volume, fix)
        } else {
            fix
        };
        let fix = match binding(cache, volume, scope) {
            Some(uid) => {
                doubt(cache, volume, scope).map(Fix::Leave).or(fix).or_else(|| Some(Fix::Bind(volume.clone(), uid)))
            }
            None => fix,
        };
        let is_asked = (scope.require_directory || !scope.volumes.is_empty())
            && volume.attrs().is_some_and(|it| is_on_node(&it.place));
        let fix = fix.or_else(|| is_asked.then(|| adopted::require_directory(cache, volume, scope))?);
        fixes.extend(fix.map(|fix| (volume.name.clone(), fix)));
    }
    for (name, seen) in sightings {
        let fix = match &current(&seen, scope)[..] {
            [] => Fix::Skip(
                "it is an old copy, from before a move or failover; to use it anyway, name it and its --node".into(),
            ),
            seen => only(seen).and_then(|seen| rebuild(cache, seen)).unwrap_or_else(Fix::Leave),
        };
        fixes.insert(name.clone(), fix);
    }
    fixes.retain(|name, _| cache.move_under_way(name).is_none());
    for (name, why) in clashes(&fixes) {
        fixes.insert(name, Fix::Leave(why));
    }
    fixes
}

/// How to point a PV that was applied again at its claim, whose UID is another now: see [`Fix::Bind`].
pub fn binding(cache: &Cache, volume: &Volume, scope: &Scope) -> Option<Option<String>> {
    let is_ours =
        |it: &&VolumeAttributes| !it.is_in_flux() && scope.node.as_ref().is_none_or(|node| *node == it.place.node);
    volume.attrs().filter(is_ours).filter(|_| !volume.terminating && volume.phase != Phase::Bound)?;
    let claim = cache.claims.get(volume.claim.as_ref()?).filter(|claim| !claim.terminating);
    match claim.map(|claim| (claim.volume.as_deref(), &claim.version.uid)) {
        Some((_, uid)) if volume.claim_uid.as_ref() == Some(uid) => None,
        Some((Some(wanted), uid)) => (wanted == volume.name.as_str()).then(|| Some(uid.clone())),
        // Kubernetes checks that the two fit.
        Some((None, _)) | None => volume.is_released_unproven().then_some(None),
    }
}

/// Why a PV is bound to the claim that it names only if the operator names it.
fn doubt(cache: &Cache, volume: &Volume, scope: &Scope) -> Option<String> {
    let (name, claim) = (&volume.name, volume.claim.as_ref().filter(|_| scope.volumes.is_empty())?);
    let heir = cache.disks.get(&volume.attrs()?.place).and_then(|it| it.rebound.get(name));
    if let Some(heir) = heir.filter(|heir| **heir != claim.to_string()) {
        return Some(format!(
            "it names claim {claim}, and its disk says that it has been given to claim {} since; delete the PV and \
             run `repair` again, or run `repair {name}` to give the data to {claim} anyway",
            quoted(heir)
        ));
    }
    // A backup also has the PVs that earlier claims of this name have left.
    let is_rival = |it: &&Volume| it.name != *name && it.claim.as_ref() == Some(claim);
    let rival = cache
        .volumes
        .values()
        .find(is_rival)
        .filter(|_| cache.claims.get(claim).is_none_or(|it| it.volume.is_none()))?;
    Some(format!(
        "PV {} names claim {claim} too; create that claim from its backup, or name the PV that you want",
        rival.name
    ))
}

/// Leaves out the old copies, unless the operator has named both volume and node.
fn current<'a>(seen: &[Sighting<'a>], scope: &Scope) -> Vec<Sighting<'a>> {
    seen.iter().filter(|it| !it.record.old_copy || scope.names_a_copy()).copied().collect()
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
    cache: &Cache,
    volume: &Volume,
    attrs: &VolumeAttributes,
    seen: &[Sighting<'_>],
    scope: &Scope,
) -> Result<Option<Fix>, String> {
    let Some(old_pin) = &volume.pin else { return Ok(None) };
    let (seen, lacks_data) = (&current(seen, scope)[..], cache.lacks_data(volume));
    // A record on another disk is that of a copy which was given up, unless the PV is from before a move.
    let is_served = cache.shows(attrs) && !lacks_data;
    let seen = if is_served && seen.iter().all(|it| it.disk_status.disk_id != attrs.disk) { &[] } else { seen };
    let last_seen = cache.disks.get(&attrs.place);
    let is_gone = attrs.forgotten
        || (lacks_data && !seen.is_empty())
        || last_seen.is_some_and(|it| !it.present || it.disk_id != attrs.disk);
    let (node, attrs) = match (cache.nodes.get(&attrs.place.node).filter(|_| !is_gone), seen) {
        (None, []) => return Ok(None),
        (Some(node), []) => (node, attrs.clone()),
        (Some(node), _) if !node.ready => {
            return Err(format!(
                "its PV names node {}, which is down; if that is gone for good, delete the Node",
                node.name
            ));
        }
        (Some(_), _) if scope.node.is_some() => {
            return Err(format!("its PV is live at {}, and no live PV is displaced", attrs.place));
        }
        (Some(_), _) => return Err(shown_twice([&attrs.place].into_iter().chain(seen.iter().map(|it| it.place)))),
        (None, _) => {
            let seen = only(seen)?;
            let is_the_disk = seen.disk_status.disk_id == attrs.disk && seen.record.limit == attrs.limit;
            if seen.record.directory != attrs.directory {
                return Err(format!("the record at {} names another directory than the PV", seen.place));
            } else if !is_the_disk && !lacks_data && !scope.names_a_copy() {
                return Err(format!(
                    "the record at {} names another disk or limit than the PV, and may be of an older copy; to go on with \
                     it, run `repair {} --node {}`",
                    seen.place, volume.name, seen.place.node
                ));
            }
            (
                seen.node,
                VolumeAttributes {
                    local_path: attrs.local_path.clone(),
                    // Another copy may be older than they are, and they must not be brought level with it.
                    standbys: if is_the_disk { attrs.standbys.clone() } else { Box::default() },
                    ..seen.attrs(cache, &old_pin.key, attrs.policy)?.0
                },
            )
        }
    };
    let pin = cache.pin_to(node, &old_pin.key).map_err(|flaw| format!("node {} {flaw}", node.name));
    let is_right = volume.attrs() == Some(&attrs) && node.labels.get(&old_pin.key) == Some(&old_pin.value);
    if is_right {
        return Ok(None);
    }
    let pin = pin?;
    let what = format!("re-pin from {} to {}={}, at {}", old_pin.value, pin.key, pin.value, attrs.place);
    let hidden_from_kubelet = cache.is_hidden_from_kubelet(&attrs.place);
    let change = PvChange { attrs: Some(attrs), pin: Some(pin), hidden_from_kubelet, ..PvChange::default() };
    Ok(Some(Fix::Replace(volume.clone(), change, what)))
}

fn rebuild(cache: &Cache, seen: Sighting<'_>) -> Result<Fix, String> {
    let record = seen.record;
    let claim = record.claim();
    let bound_to =
        cache.claims.get(&claim).and_then(|claim| claim.volume.clone()).filter(|name| name != record.name.as_str());
    let waiting = || cache.volumes.values().find(|it| it.claim.as_ref() == Some(&claim) && it.claim_uid.is_none());
    if let Some(other) = bound_to.or_else(|| Some(waiting()?.name.to_string())) {
        return Ok(Fix::Skip(format!("its claim {claim} has PV {other} now")));
    }
    seen.new_volume(cache, claim).map(Fix::Rebuild)
}

/// Rebuilds that are fine one by one, and want the same claim or nested directories.
fn clashes(fixes: &BTreeMap<VolumeName, Fix>) -> BTreeMap<VolumeName, String> {
    let mut by_claim: BTreeMap<&ObjectKey, BTreeSet<&VolumeName>> = BTreeMap::new();
    let mut by_place: BTreeMap<&Place, Vec<(&VolumeName, &RelativePath)>> = BTreeMap::new();
    for (name, fix) in fixes {
        if let Fix::Rebuild(NewVolume { terms, attrs }) = fix {
            by_claim.entry(&terms.claim).or_default().insert(name);
            by_place.entry(&attrs.place).or_default().push((name, &attrs.directory));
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
