//! `move` and `drain`: make VolumeMoves, and wait for them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use holdfast_core::{
    keys,
    model::{Cache, Move, MoveObject, MovePhase, MoveSpec, ObjectKey, StatefulSet, short_hash},
    reconcile::obstacle_to_moving,
};
use holdfast_k8s::apply;
use holdfast_proto::{NodeName, ObjectName, text::size};
use k8s_openapi::{api::apps::v1 as apps, jiff::Timestamp};
use kube::{Api, Client};
use serde_json::json;

use crate::{
    PluginError,
    api::attempt,
    console::{Consent, Gauge, bar, say},
    load,
};

const POLL: Duration = Duration::from_millis(100);

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The node to move to. Without it, the scheduler chooses.
    #[arg(long)]
    to: Option<NodeName>,
    /// Create the VolumeMove and return, without waiting for it to finish.
    #[arg(long)]
    no_wait: bool,
}

pub async fn one(client: &Client, claim: ObjectKey, options: &Options, consent: Consent) -> Result<(), PluginError> {
    crate::api::claim_named(client, &claim).await?;
    let mut cache = load::read(client).await?;
    load::add_pods(client, &mut cache, Some(claim.namespace.as_str())).await?;
    let node_of = |key: &ObjectKey| {
        Some(&cache.bound_volume(cache.claims.get(key)?).filter(|it| it.0.pin.is_some())?.1.place.node)
    };
    let others = cache.users(&claim).filter(|pod| !pod.finished).flat_map(|pod| &pod.claims);
    let others = others.filter(|key| node_of(key).is_some() && node_of(key) == node_of(&claim));
    let group: BTreeSet<ObjectKey> = others.chain([&claim]).cloned().collect();
    group
        .iter()
        .filter(|key| **key != claim)
        .for_each(|key| say(format!("{key}: moves too, because one pod uses both claims")));
    if consent.is_dry_run() {
        let to = options.to.as_ref().map_or("a node that the scheduler chooses", NodeName::as_str);
        say(format!("{claim}: would move to {to}"));
        return Ok(());
    }
    let mut names = Vec::new();
    for spec in specs(&group, options) {
        let same = cache.unfinished_moves().find(|it| it.spec == spec && !it.terminating);
        names.push(match same {
            Some(it) => it.name.clone(),
            None => create(client, spec).await?,
        });
    }
    follow(client, names, options).await
}

fn specs(group: &BTreeSet<ObjectKey>, options: &Options) -> Vec<MoveSpec> {
    let together: Vec<_> = group.iter().filter(|_| group.len() > 1).map(|key| key.name.clone()).collect();
    let spec = |claim: &ObjectKey| MoveSpec {
        claim: claim.clone(),
        to: options.to.clone(),
        together: together.clone(),
        follows: None,
    };
    group.iter().map(spec).collect()
}

pub async fn drain(client: &Client, node: &NodeName, options: &Options, consent: Consent) -> Result<(), PluginError> {
    let mut cache = load::read(client).await?;
    let Some(labels) = cache.nodes.get(node) else {
        return Err(PluginError::Refused(format!("there is no node {node}")));
    };
    if labels.takes_new_volumes() && labels.taints.is_empty() {
        say(format!("Node {node} still takes new volumes. Cordon it, or label it {}=true.", keys::NO_NEW_VOLUMES));
    }
    load::add_pods(client, &mut cache, None).await?;
    let sets: Vec<_> =
        load::all::<apps::StatefulSet>(client).await?.into_iter().filter_map(StatefulSet::digest).collect();
    let (groups, blockers) = plan(&cache, node, &sets);
    groups.iter().flatten().for_each(|claim| say(format!("{claim}: move")));
    blockers.iter().for_each(say);
    if groups.is_empty() {
        say(format!("Nothing on node {node} can be moved now."));
    } else if consent.ask()? {
        let mut names = Vec::new();
        for spec in groups.iter().flat_map(|group| specs(group, options)) {
            names.push(create(client, spec).await?);
        }
        follow(client, names, options).await?;
    }
    if blockers.is_empty() {
        Ok(())
    } else {
        Err(PluginError::Refused(format!("some data stays on node {node}; see above")))
    }
}

/// The claims to move, in groups that must stay together, and a line for all that stays.
fn plan(cache: &Cache, node: &NodeName, sets: &[StatefulSet]) -> (Vec<BTreeSet<ObjectKey>>, Vec<String>) {
    let (mut verdicts, mut blockers) = (BTreeMap::new(), Vec::new());
    for (volume, attrs) in cache.volumes_on(node).filter(|(_, attrs)| !attrs.is_shared()) {
        let Some(claim) = cache.claim_of(volume) else {
            blockers.push(format!("{}: stays, because it has no claim; bind one to it, or delete it", volume.name));
            continue;
        };
        let user = || {
            cache
                .users(&claim.key)
                .find(|pod| pod.holds_volumes())
                .map(|pod| format!("pod {} uses it; drain or delete that", pod.key))
        };
        let other = || {
            cache
                .moves_of(&claim.key)
                .find(|it| !it.status.phase.has_ended())
                .map(|it| format!("VolumeMove {} is already moving it", it.name))
        };
        let away = || (!cache.shows(attrs)).then(|| "the node's agent does not report its disk".to_owned());
        verdicts
            .insert(&claim.key, obstacle_to_moving(cache, volume, attrs).or_else(user).or_else(other).or_else(away));
    }
    let mut groups: Vec<BTreeSet<ObjectKey>> = Vec::new();
    for claim in verdicts.keys() {
        let by_pod = cache.users(claim).flat_map(|pod| pod.claims.iter().cloned());
        let ordinal = claim.name.as_str().rsplit_once('-').and_then(|(_, ordinal)| ordinal.parse().ok());
        let replicas = sets.iter().filter_map(|set| Some(set.claims(ordinal?).collect::<Vec<_>>()));
        let others = by_pod.chain(replicas.filter(|claims| claims.contains(claim)).flatten());
        let mut group: BTreeSet<_> =
            others.filter(|key| verdicts.contains_key(key)).chain([(*claim).clone()]).collect();
        let joined: Vec<_> = groups.extract_if(.., |other| !other.is_disjoint(&group)).flatten().collect();
        group.extend(joined);
        groups.push(group);
    }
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
    for (place, disk_status) in cache.disks.iter().filter(|(place, it)| place.node == *node && it.orphan_count > 0) {
        blockers
            .push(format!("{} orphans stay at {place}; see `kubectl holdfast orphans -A`", disk_status.orphan_count));
    }
    let kept = cache.trash_on(node).count();
    blockers.extend((kept > 0).then(|| {
        format!("{kept} deleted volumes stay in the trash until they expire; see `kubectl holdfast trash -A`")
    }));
    blockers.extend(cache.snapshots_on(node).map(|(_, it)| {
        format!(
            "{}: this snapshot of claim {} stays, and is lost with the node; restore it elsewhere, or delete it",
            it.owner, it.claim
        )
    }));
    (groups, blockers)
}

async fn create(client: &Client, spec: MoveSpec) -> Result<ObjectName, PluginError> {
    let (claim, unique) = (spec.claim.name.as_str(), short_hash(&format!("{} {}", spec.claim, Timestamp::now())));
    let name = format!("{}-{}", claim[..claim.len().min(40)].trim_end_matches(['-', '.']), &unique[..8]);
    let api = Api::<MoveObject>::all(client.clone());
    attempt("create the VolumeMove", apply(&api, &name, json!({"spec": spec}))).await?;
    name.parse().map_err(|error| PluginError::Refused(format!("{error}")))
}

async fn follow(client: &Client, mut names: Vec<ObjectName>, options: &Options) -> Result<(), PluginError> {
    if options.no_wait {
        names.iter().for_each(|name| say(format!("volumemove.holdfast.storage/{name} created")));
        return Ok(());
    }
    let (api, mut gauge, mut failed) = (Api::<MoveObject>::all(client.clone()), Gauge::default(), 0);
    let (mut last_reasons, mut deleted) = (BTreeMap::new(), Vec::new());
    while !names.is_empty() {
        let mut moves: Vec<Move> = Vec::new();
        for name in &names {
            let found = attempt("read the VolumeMove", api.get_opt(name.as_str())).await?.and_then(MoveObject::digest);
            match &found {
                Some(it) => failed += usize::from(matches!(it.status.phase, MovePhase::Cancelled | MovePhase::Failed)),
                None => deleted.push(name.to_string()),
            }
            moves.extend(found);
        }
        for Move { name, spec, status, .. } in moves.iter().filter(|it| !it.status.reason.is_empty()) {
            if last_reasons.insert(name.clone(), status.reason.clone()).as_ref() != Some(&status.reason) {
                gauge.clear();
                say(format!("{}: {}", spec.claim, status.reason));
            }
        }
        moves.retain(|it| !it.status.phase.has_ended());
        let copying = moves.iter().filter(|it| it.status.phase == MovePhase::Copying);
        let (done, total) = copying.fold((0_u64, 0_u64), |(done, total), it| {
            (done.saturating_add(it.status.bytes), total.saturating_add(it.status.total_bytes.unwrap_or(0)))
        });
        if total > 0 {
            gauge.show(&format!("{} {} of {}", bar(done, total, 30), size(done), size(total)));
        }
        names = moves.into_iter().map(|it| it.name).collect();
        tokio::time::sleep(POLL * u32::try_from(names.len()).unwrap_or(u32::MAX).min(20)).await;
    }
    gauge.clear();
    match failed {
        _ if !deleted.is_empty() => Err(PluginError::Refused(format!(
            "VolumeMove {} was deleted; `kubectl holdfast volumes -A` shows where the data is",
            deleted.join(" and ")
        ))),
        0 => Ok(()),
        _ => Err(PluginError::Refused(format!(
            "{failed} of the moves were cancelled or have failed; the data is where it was"
        ))),
    }
}
