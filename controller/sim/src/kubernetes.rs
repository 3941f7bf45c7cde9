//! Kubernetes's own controllers and the kubelets. They make one small move at a time, in any order.

use std::time::Duration;

use holdfast_core::model::{Claim, Helper, HelperState, Node, ObjectKey, Phase, Pod, Role, Volume};
use holdfast_types::{NodeName, VolumeName};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::{
    api::{Api, TENANT, key},
    cluster::Cluster,
    invariants,
    setup::{GI, LOCAL_PATH_CLASS, OLD_NODE},
    sim::Sim,
    snapshots, standby_checks,
};

const LONGEST_MOVE: Duration = Duration::from_millis(60);
/// Of the scheduler's next try after a claim is handed back, and of the collection of a deleted Node's pods.
const SLOW_BEAT: Duration = Duration::from_secs(45);

enum Move {
    SetPhase(VolumeName, &'static str),
    BindClaim(ObjectKey, VolumeName),
    DropVolume(VolumeName),
    DropClaim(ObjectKey),
    CreateClaim(ObjectKey),
    CreatePod(ObjectKey, Vec<ObjectKey>),
    SelectNode(ObjectKey, NodeName),
    Schedule(ObjectKey, NodeName),
    Refuse(ObjectKey),
    SetReady(NodeName, bool),
    StartPod(ObjectKey),
    StopPod(ObjectKey),
    AdvanceHelper(ObjectKey),
    DropPod(ObjectKey),
    OfSnapshots(snapshots::Step),
}

pub async fn run(sim: Sim) {
    let mut next_beat = Instant::now() + SLOW_BEAT;
    loop {
        sleep_until(sim.peek(|cluster| cluster.stalled_until)).await;
        let (mut prompt, mut slow) = sim.peek(possible_moves);
        if prompt.is_empty() && slow.is_empty() {
            sim.next_step().await;
            next_beat = Instant::now() + SLOW_BEAT;
        } else if Instant::now() >= next_beat {
            next_beat = Instant::now() + SLOW_BEAT;
            slow.drain(..).for_each(|chosen| sim.step(|cluster| chosen.make(cluster)));
        } else if prompt.is_empty() {
            let _or_the_beat = timeout(next_beat - Instant::now(), sim.next_step()).await;
        } else {
            sim.step(|cluster| prompt.swap_remove(cluster.rng.usize(..prompt.len())).make(cluster));
            sleep(sim.peek(|cluster| cluster.delay(LONGEST_MOVE))).await;
        }
    }
}

/// Those that are made at once, and those that wait for the slow beat.
fn possible_moves(cluster: &mut Cluster) -> (Vec<Move>, Vec<Move>) {
    let (choice, api) = (cluster.rng.usize(..), &cluster.api);
    let mut prompt: Vec<Move> = api.volumes.values().filter_map(|volume| bind(api, volume)).collect();
    let is_held = |claim: &Claim| api.pods.values().any(|pod| pod.node.is_some() && pod.claims.contains(&claim.key));
    let unheld = api.claims.values().filter(|claim| claim.terminating && claim.holds.is_empty() && !is_held(claim));
    prompt.extend(unheld.map(|claim| Move::DropClaim(claim.key.clone())));
    let misjudged = api.nodes.iter().filter(|(name, (node, _))| node.ready != cluster.hosts[*name].is_on);
    prompt.extend(misjudged.map(|(name, (node, _))| Move::SetReady(name.clone(), !node.ready)));
    prompt.extend(replicate(cluster));
    prompt.extend(api.snapshot_steps().into_iter().map(Move::OfSnapshots));

    let mut slow = Vec::new();
    for pod in api.pods.values() {
        match &pod.node {
            Some(node) if !api.nodes.contains_key(node) => slow.push(Move::DropPod(pod.key.clone())),
            Some(node) => prompt.extend(run_pod(cluster, pod, node)),
            None => match schedule(api, pod, choice) {
                Some(Move::SelectNode(claim, node))
                    if cluster.ledger.handed_back.contains(&api.claims[&claim].version.uid) =>
                {
                    slow.push(Move::SelectNode(claim, node));
                }
                None if pod.role.is_none() && may_be_stranded(api, pod) => {
                    prompt.push(Move::Refuse(pod.key.clone()));
                }
                other => prompt.extend(other),
            },
        }
    }
    (prompt, slow)
}

/// Only a taint or a failover strands a pod here.
fn may_be_stranded(api: &Api, pod: &Pod) -> bool {
    let mut volumes = pod.claims.iter().filter_map(|key| volume_of(api, api.claims.get(key)?)?.attrs());
    api.nodes.values().any(|(node, _)| !node.taints.is_empty()) || volumes.any(|it| it.failovers.is_some())
}

fn bind(api: &Api, volume: &Volume) -> Option<Move> {
    let name = volume.name.clone();
    let claim = volume.claim.as_ref().and_then(|key| api.claims.get(key));
    let claim = claim.filter(|it| volume.claim_uid.as_ref() == Some(&it.version.uid));
    match (volume.phase, claim) {
        (Phase::Unbound | Phase::Released, _) if volume.terminating && !volume.has_finalizer => {
            Some(Move::DropVolume(name))
        }
        (Phase::Unbound | Phase::Bound, None) if volume.claim.is_some() => Some(Move::SetPhase(name, "Released")),
        (Phase::Unbound | Phase::Released, Some(_)) if !volume.terminating => Some(Move::SetPhase(name, "Bound")),
        (Phase::Bound, Some(claim)) if claim.volume.is_none() => Some(Move::BindClaim(claim.key.clone(), name)),
        _ => None,
    }
}

/// It never makes a claim for a pod that exists, which is the harder case for `recreate`.
fn replicate(cluster: &Cluster) -> Vec<Move> {
    let (api, mut moves) = (&cluster.api, Vec::new());
    let Some(set) = &api.stateful_set else { return moves };
    for ordinal in set.ordinals.clone() {
        let name = key(&format!("{}-{ordinal}", set.key.name));
        let pod = api.pods.get(&name);
        if pod.is_none() {
            let claims: Vec<_> = set.claims(ordinal).collect();
            match claims.iter().find(|claim| !api.claims.contains_key(claim)) {
                Some(claim) => moves.push(Move::CreateClaim(claim.clone())),
                None if claims.iter().any(|claim| api.claims[claim].terminating) => {}
                None => moves.push(Move::CreatePod(name, claims)),
            }
        }
        if cluster.is_ordered && !pod.is_some_and(|pod| pod.ready && !pod.terminating) {
            break;
        }
    }
    moves
}

fn volume_of<'a>(api: &'a Api, claim: &Claim) -> Option<&'a Volume> {
    let volume = api.volumes.get(&claim.volume.as_ref()?.parse().ok()?);
    volume.filter(|it| it.claim_uid.as_ref() == Some(&claim.version.uid))
}

fn has_room(api: &Api, node: &Node, class: &str) -> bool {
    let mut offers =
        api.capacities.values().filter(|it| it.class == class && node.labels.get(&it.pin.key) == Some(&it.pin.value));
    match node.name.as_str() {
        OLD_NODE => class == LOCAL_PATH_CLASS,
        _ => class != LOCAL_PATH_CLASS && (!api.publishes_capacity || offers.any(|it| it.largest >= GI)),
    }
}

fn schedule(api: &Api, pod: &Pod, choice: usize) -> Option<Move> {
    let claims = pod.claims.iter().map(|key| api.claims.get(key).filter(|claim| !claim.terminating));
    let claims: Vec<&Claim> = claims.collect::<Option<_>>()?;
    let suits = |node: &Node, claim: &Claim| match &claim.request {
        Some(request) => request
            .selected_node
            .as_ref()
            .map_or_else(|| has_room(api, node, &request.class), |it| it == node.name.as_str()),
        None => volume_of(api, claim)
            .and_then(|volume| volume.pin.as_ref())
            .is_some_and(|pin| node.labels.get(&pin.key) == Some(&pin.value)),
    };
    let nodes = api.nodes.values().map(|(node, _)| node);
    let is_open = |node: &Node| {
        node.ready && api.needs.get(&pod.key).map_or(node.taints.is_empty(), |it| it.obstacle(node).is_none())
    };
    let fit: Vec<_> = nodes.filter(|node| is_open(node) && claims.iter().all(|claim| suits(node, claim))).collect();
    let node = fit.get(choice.checked_rem(fit.len())?)?.name.clone();
    match claims.iter().find(|claim| claim.request.as_ref().is_some_and(|it| it.selected_node.is_none())) {
        Some(claim) => Some(Move::SelectNode(claim.key.clone(), node)),
        None => claims.iter().all(|claim| claim.volume.is_some()).then(|| Move::Schedule(pod.key.clone(), node)),
    }
}

/// The PVs that a pod mounts, if all are there.
fn mounts<'a>(api: &'a Api, pod: &Pod) -> Option<Vec<&'a Volume>> {
    pod.claims.iter().map(|key| volume_of(api, api.claims.get(key)?)).collect()
}

fn run_pod(cluster: &Cluster, pod: &Pod, node: &NodeName) -> Option<Move> {
    let (host, key) = (&cluster.hosts[node], pod.key.clone());
    match &pod.helper {
        _ if !host.is_on => pod.ready.then_some(Move::StopPod(key)),
        _ if pod.terminating => Some(Move::DropPod(key)),
        Some(_) => (!pod.finished).then_some(Move::AdvanceHelper(key)),
        None if pod.ready => None,
        None => {
            let directories = &cluster.disks[host.shown()].directories;
            // The kubelet checks the PV's affinity.
            let exists =
                |it: &&Volume| cluster.target_of(it).is_some_and(|it| it.0 == *node && directories.contains_key(&it.1));
            mounts(&cluster.api, pod)?.iter().all(exists).then_some(Move::StartPod(key))
        }
    }
}

impl Move {
    fn make(self, cluster: &mut Cluster) {
        let api = &mut cluster.api;
        match self {
            Self::OfSnapshots(step) => api.take_snapshot_step(step),
            Self::SetPhase(name, phase) => api.set_phase(&name, phase),
            Self::BindClaim(key, volume) => {
                api.edit_claim(&key, |claim| (claim.volume, claim.request) = (Some(volume.to_string()), None));
            }
            Self::DropVolume(name) => api.drop_volume(&name),
            Self::DropClaim(key) => {
                let claim = &api.claims[&key];
                let bound = api.volumes.values().filter(|it| it.claim_uid.as_ref() == Some(&claim.version.uid));
                // Its PV may yet be written, or be between two objects.
                let named =
                    claim.volume.as_ref().filter(|_| key.namespace.as_str() == TENANT).map(|it| it.parse().unwrap());
                api.given_up.extend(bound.map(|it| it.name.clone()).chain(claim.own_volume()).chain(named));
                api.drop_claim(&key);
            }
            Self::Refuse(key) => {
                api.edit_pod(&key, |pod| pod.role = Some(Box::new(Role::Unschedulable(Box::default()))))
            }
            Self::CreateClaim(key) => api.create_claim(&key, "recreate"),
            Self::CreatePod(key, claims) => api.create_pod(&key, claims, true),
            Self::SelectNode(key, node) => {
                let claims = api.pods.values().find(|pod| pod.claims.contains(&key)).map(|pod| pod.claims.clone());
                for key in claims.iter().flatten() {
                    if api.claims[key].request.as_ref().is_some_and(|request| request.selected_node.is_none()) {
                        api.select_node(key, Some(&node));
                    }
                }
            }
            Self::Schedule(key, node) => api.edit_pod(&key, |pod| {
                pod.role.take_if(|it| matches!(**it, Role::Unschedulable(_)));
                pod.node = Some(node);
            }),
            Self::SetReady(name, ready) => api.edit_node(&name, |node| node.ready = ready),
            Self::StartPod(key) => start_pod(cluster, &key),
            Self::StopPod(key) => api.edit_pod(&key, |pod| pod.ready = false),
            Self::AdvanceHelper(key) => advance_helper(cluster, &key),
            Self::DropPod(key) => api.delete_pod(&key, true),
        }
    }
}

fn start_pod(cluster: &mut Cluster, key: &ObjectKey) {
    let pod = &cluster.api.pods[key];
    let node = pod.node.clone().unwrap();
    for volume in mounts(&cluster.api, pod).unwrap().into_iter().cloned().collect::<Vec<_>>() {
        let name = cluster.target_of(&volume).unwrap().1;
        let directory = cluster.disk_of(&node).directories.get_mut(&name).unwrap();
        let found = directory.clone();
        directory.writes += 1;
        standby_checks::check_served(cluster, &node, &volume.name);
        invariants::check_mount(cluster, &volume.name, &found);
    }
    cluster.ledger.down.remove(key);
    cluster.ledger.standbys.started_at.insert(key.clone(), Instant::now());
    cluster.api.edit_pod(key, |pod| (pod.ready, pod.pending_since) = (true, None));
}

fn advance_helper(cluster: &mut Cluster, key: &ObjectKey) {
    let Helper { place, state } = *cluster.api.pods[key].helper.clone().unwrap();
    let state = match (state, cluster.rng.u8(..8)) {
        (HelperState::Starting, 0) => HelperState::CannotStart("OutOfpods".to_owned()),
        (HelperState::Starting, _) => HelperState::Running,
        (_, luck) if luck == 0 || cluster.disk_of(&place.node).is_read_only => {
            HelperState::Failed { exit_code: 137, log: String::new() }
        }
        _ => {
            cluster.disk_of(&place.node).erasing.clear();
            HelperState::Succeeded
        }
    };
    cluster.api.edit_pod(key, |pod| {
        pod.finished = state != HelperState::Running;
        pod.helper = Some(Box::new(Helper { place, state }));
    });
}
