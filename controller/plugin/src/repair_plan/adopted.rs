//! The repairs of PVs that local-path-provisioner has written.

use std::collections::BTreeMap;

use holdfast_core::{
    keys::HOSTNAME,
    model::{Cache, Condition, ProvisionerStatus, Volume, VolumeAttributes, pv::PvChange},
    reconcile::preview::health,
};
use holdfast_proto::{NodeName, text::size};
use k8s_openapi::jiff::Timestamp;

use super::{Scope, fix::Fix};

const HIDDEN: &str = "its kubelet runs in a container that lacks the base path, and would start no pod if it had to \
    find the directory; mount that path into the kubelet first";

pub fn is_unpinned(cache: &Cache, volume: &Volume) -> bool {
    let provisioner =
        volume.attrs().map(VolumeAttributes::provisioner).or(volume.foreign().map(|it| it.provisioner.as_str()));
    volume.field_node.is_some()
        && provisioner.is_some_and(|name| cache.provisioner_status(name) != ProvisionerStatus::NotServed)
}

/// Pins a PV whose pods could start anywhere to the node that has its data.
pub fn pin(cache: &Cache, volume: &Volume, chosen: Option<&NodeName>) -> Result<Option<Fix>, String> {
    let (Some(named), Some(path)) = (&volume.field_node, volume.path()) else { return Ok(None) };
    let copies = copies(cache, volume, &path);
    let list = || copies.iter().map(|(node, what)| format!("node {node} ({what})")).collect::<Vec<_>>().join(" and ");
    let name = match (chosen, &copies.keys().collect::<Vec<_>>()[..]) {
        (Some(chosen), _) if copies.is_empty() || copies.contains_key(chosen) => chosen,
        (Some(chosen), _) => return Err(format!("node {chosen} has none of its data, which is on {}", list())),
        (None, _) if let Some(node) = unsurveyed(cache, &path) => {
            return Err(format!(
                "node {node} has not reported what it holds; check its agent, or choose with `repair {} --node NODE`",
                volume.name
            ));
        }
        (None, []) => named,
        (None, [only]) => only,
        (None, _) => {
            return Err(format!("it has data on {}; choose one with `repair {} --node NODE`", list(), volume.name));
        }
    };
    let node = cache.nodes.get(name).ok_or_else(|| format!("its node {name} is gone"))?;
    let pin = cache.pin_to(node, HOSTNAME).map_err(|flaw| format!("node {name} {flaw}"))?;
    let others = if copies.len() > 1 {
        "; the other copies are kept, and a pod that runs on one loses sight of it when it is made again"
    } else {
        ""
    };
    let what = format!("pin to {}={}, on node {name}, in place of matchFields{others}", pin.key, pin.value);
    let readopt_on = volume.attrs().is_none_or(|attrs| attrs.place.node != *name).then(|| name.clone());
    let mut bases = cache.places_on(name).into_iter().filter(|place| place.path.directory_of(&path).is_some());
    let hidden_from_kubelet = bases.any(|place| cache.is_hidden_from_kubelet(&place));
    let change = PvChange { pin: Some(pin), readopt_on, hidden_from_kubelet, ..PvChange::default() };
    Ok(Some(Fix::Replace(volume.clone(), change, what)))
}

/// The nodes on which the PV's path holds anything, or is in use, and what is known of each.
fn copies(cache: &Cache, volume: &Volume, path: &str) -> BTreeMap<NodeName, String> {
    let mut copies: BTreeMap<NodeName, Vec<String>> = BTreeMap::new();
    for (place, survey) in &cache.surveys {
        let Some(directory) = place.path.directory_of(path) else { continue };
        let strays = survey.strays.iter().filter(|it| it.directory.overlaps(&directory) && it.entries > 0).map(|it| {
            let changed = Timestamp::from_second(it.changed).unwrap_or_default();
            format!("{} files and folders, {}, changed {changed}", it.entries, size(it.bytes))
        });
        let is_current_node =
            volume.attrs().is_some_and(|attrs| attrs.place == *place) && !survey.missing.contains(&volume.name);
        let recorded = match survey.usage.get(&volume.name) {
            Some(usage) => {
                (usage.inodes > 1).then(|| format!("{} files and folders, {}", usage.inodes - 1, size(usage.bytes)))
            }
            None => is_current_node.then(|| "not measured yet".to_owned()),
        };
        strays.chain(recorded).for_each(|what| copies.entry(place.node.clone()).or_default().push(what));
    }
    for pod in cache.claim_of(volume).into_iter().flat_map(|claim| cache.users(&claim.key)).filter(|pod| !pod.finished)
    {
        pod.node
            .iter()
            .for_each(|node| copies.entry(node.clone()).or_default().push(format!("pod {} runs there", pod.key)));
    }
    copies.into_iter().map(|(node, facts)| (node, facts.join("; "))).collect()
}

/// A node that has the path's base, and has not said what is in it.
fn unsurveyed<'a>(cache: &'a Cache, path: &str) -> Option<&'a NodeName> {
    cache.nodes.keys().find(|node| {
        let mut bases = cache.places_on(node).into_iter().filter(|place| place.path.directory_of(path).is_some());
        bases.any(|place| cache.surveys.get(&place).is_none_or(|survey| !survey.current || survey.fault.is_some()))
    })
}

/// Adds the change from `hostPath` to `local` to whatever else a volume needs.
pub fn make_local(cache: &Cache, volume: &Volume, fix: Option<Fix>) -> Option<Fix> {
    let can_change = volume.is_host_path && !volume.terminating && volume.attrs().is_some_and(|it| !it.is_in_flux());
    let what = "change from hostPath to local, with the data in place";
    let is_hidden = volume.attrs().is_some_and(|attrs| health::is_hidden(cache, attrs));
    match fix {
        None if can_change && is_hidden => Some(Fix::Leave(HIDDEN.to_owned())),
        Some(Fix::Replace(_, PvChange { hidden_from_kubelet: true, .. }, _)) => fix,
        Some(Fix::Replace(volume, change, first)) if can_change => {
            Some(Fix::Replace(volume, PvChange { to_local: true, ..change }, format!("{first}; {what}")))
        }
        None if can_change && volume.pin.is_some() => {
            Some(Fix::Replace(volume.clone(), PvChange { to_local: true, ..PvChange::default() }, what.to_owned()))
        }
        other => other,
    }
}

/// Has the kubelet insist on the directory. The PV stays a hostPath, so `fsGroup` still leaves the files alone.
pub fn require_directory(cache: &Cache, volume: &Volume, scope: &Scope) -> Option<Fix> {
    let attrs = volume.attrs().filter(|_| health::is_lax(volume))?;
    if health::is_hidden(cache, attrs) {
        return (!scope.volumes.is_empty()).then(|| Fix::Leave(HIDDEN.to_owned()));
    }
    let condition = Condition::of(cache, volume, attrs);
    Some(if condition == Condition::Healthy {
        let what = "give the hostPath the type Directory, so that no pod starts on an empty stand-in";
        Fix::Replace(volume.clone(), PvChange::default(), what.to_owned())
    } else {
        let why = health::explain(&condition, volume, attrs).map_or("Its agent has not reported".into(), |it| it.1);
        Fix::Leave(format!("its type is changed only while its directory is seen. {why}"))
    })
}
