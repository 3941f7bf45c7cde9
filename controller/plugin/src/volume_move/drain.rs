//! `drain`: finds what can leave a node or one of its disks, and what keeps the rest there.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_core::{
    keys,
    model::{Cache, Change, Move, ObjectKey, Place, StatefulSet, on_node},
    reconcile::obstacle_to_moving,
};
use holdfast_proto::{NodeName, PoolPath};
use k8s_openapi::api::apps::v1 as apps;
use kube::Client;

use super::{Options, same, start};
use crate::{
    PluginError,
    console::{Consent, say},
    load,
};

pub async fn drain(
    client: &Client,
    node: &NodeName,
    path: Option<&PoolPath>,
    options: &Options,
    consent: Consent,
) -> Result<(), PluginError> {
    let mut cache = load::read(client).await?;
    let Some(labels) = cache.nodes.get(node) else {
        return Err(PluginError::Refused(format!("there is no node {node}")));
    };
    if let Some(path) = path.filter(|path| !cache.places_on(node).iter().any(|it| it.path == **path)) {
        return Err(PluginError::Refused(format!(
            "node {node} has no pool path {path}; `kubectl holdfast disks` lists them"
        )));
    }
    let stays_on_node = options.target(Some(node)) == Some(node);
    if path.is_some() && !stays_on_node {
        return Err(PluginError::Refused(
            "--from-path moves volumes within their node; give it --to-path or --to-pool, and no other node".to_owned(),
        ));
    }
    if labels.takes_new_volumes() && labels.taints.is_empty() && !stays_on_node {
        say(format!("Node {node} still takes new volumes. Cordon it, or label it {}=true.", keys::NO_NEW_VOLUMES));
    }
    load::add_pods(client, &mut cache, None).await?;
    for set in load::all::<apps::StatefulSet>(client).await?.into_iter().filter_map(StatefulSet::digest) {
        cache.apply(Change::StatefulSet(set.key.clone(), Some(set)));
    }
    let (groups, blockers) = plan(&cache, node, path, options);
    groups.iter().flatten().for_each(|claim| say(format!("{claim}: move")));
    options.evictions(&cache, groups.iter().flatten()).iter().for_each(say);
    blockers.iter().for_each(say);
    if groups.is_empty() {
        say(format!("Nothing on node {node} can be moved now."));
    } else if consent.ask()? {
        let specs = groups.iter().flat_map(|group| options.specs(group, Some(node))).collect();
        start(client, &cache, specs, options.no_wait).await?;
    }
    if blockers.is_empty() {
        Ok(())
    } else {
        Err(PluginError::Refused(format!("some data stays on node {node}; see above")))
    }
}

/// The claims to move, in groups that must stay together, and a line for all that stays.
fn plan(
    cache: &Cache,
    node: &NodeName,
    path: Option<&PoolPath>,
    options: &Options,
) -> (Vec<BTreeSet<ObjectKey>>, Vec<String>) {
    let (mut verdicts, mut blockers) = (BTreeMap::new(), Vec::new());
    let is_drained = |place: &Place| path.is_none_or(|path| place.path == *path);
    // As after Ctrl-C.
    let is_joined = |it: &Move| {
        let group = it.spec.claims().collect();
        options.evict
            && options
                .specs(&group, Some(node))
                .iter()
                .filter_map(|spec| same(cache, spec))
                .any(|own| own.name == it.name)
    };
    for (volume, attrs) in cache.volumes_on(node).filter(|(_, attrs)| !attrs.is_shared() && is_drained(&attrs.place)) {
        let Some(claim) = cache.claim_of(volume) else {
            blockers.push(format!("{}: stays, because it has no claim; bind one to it, or delete it", volume.name));
            continue;
        };
        let user = || {
            cache
                .users(&claim.key)
                .find(|pod| pod.holds_volumes() && !options.evict)
                .map(|pod| format!("pod {} uses it; pass --evict, or drain or delete that", pod.key))
        };
        let other = || {
            cache
                .moves_of(&claim.key)
                .find(|it| !it.status.phase.has_ended() && !is_joined(it))
                .map(|it| format!("VolumeMove {} is already moving it", it.name))
        };
        let away = || (!cache.shows(attrs)).then(|| "the node's agent does not report its disk".to_owned());
        verdicts
            .insert(&claim.key, obstacle_to_moving(cache, volume, attrs).or_else(user).or_else(other).or_else(away));
    }
    let mut groups = cache.groups_among(&verdicts.keys().copied().collect());
    groups.retain(|group| {
        let Some((culprit, why)) = group.iter().find_map(|key| Some((key, verdicts.get(key)?.as_ref()?))) else {
            return true;
        };
        blockers.extend(group.iter().map(|key| match key == culprit {
            true => format!("{key}: stays, because {why}"),
            false => format!("{key}: stays, because it must be on the same node as claim {}", culprit.name),
        }));
        false
    });
    let disks = || on_node(&cache.disks, node).filter(|(place, _)| is_drained(place));
    for (place, disk_status) in disks().filter(|(_, it)| it.orphan_count > 0) {
        blockers
            .push(format!("{} orphans stay at {place}; see `kubectl holdfast orphans -A`", disk_status.orphan_count));
    }
    let kept = disks().filter(|(_, it)| it.present).map(|(_, it)| it.trash.len()).sum::<usize>();
    blockers.extend((kept > 0).then(|| {
        format!("{kept} deleted volumes stay in the trash until they expire; see `kubectl holdfast trash -A`")
    }));
    blockers.extend(cache.snapshots_on(node).filter(|(place, _)| is_drained(place)).map(|(_, it)| {
        format!(
            "{}: this snapshot of claim {} stays, and is lost with the node; restore it elsewhere, or delete it",
            it.owner, it.claim
        )
    }));
    let standbys = disks().filter(|(_, it)| it.present).map(|(_, it)| it.standbys.len()).sum::<usize>();
    let leaves_node = options.target(Some(node)) != Some(node);
    blockers.extend((standbys > 0 && (leaves_node || path.is_some())).then(|| match leaves_node {
        true => {
            format!("{standbys} standbys stay; label the node {}=true to have them made again elsewhere", keys::RETIRE)
        }
        false => format!("{standbys} standbys stay, and are made again elsewhere once their disk is gone"),
    }));
    (groups, blockers)
}

#[cfg(test)]
mod tests {
    use holdfast_core::testing::cluster::*;

    use super::*;

    #[test]
    fn standbys_are_listed_among_what_stays_on_a_node_or_a_disk() {
        let (mut cache, Place { node, path }) = (cache(), place());
        trash(&mut cache, serde_json::json!({}));
        let disk = cache.disks.get_mut(&place()).unwrap();
        disk.trash.clear();
        disk.standbys.insert("standby-1".parse().unwrap(), "pvc-far".parse().unwrap());
        let stays = |from, to_path| {
            let options =
                Options { to: None, to_pool: None, to_path, evict: false, max_downtime: None, no_wait: false };
            plan(&cache, &node, from, &options).1.concat()
        };
        assert!(stays(None, None).starts_with("1 standbys stay; label the node"));
        assert!(stays(Some(&path), "/new".parse().ok()).ends_with("once their disk is gone"));
        assert_eq!(stays(None, "/new".parse().ok()), "");
    }
}
