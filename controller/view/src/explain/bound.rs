//! Why the pod of a claim that names a volume does not run.

use holdfast_core::{
    model::{Claim, Condition, Move, MovePhase, Origin, Phase, Pod, Volume, VolumeAttributes},
    reconcile::{
        obstacle_to_moving,
        preview::{health, pod_event},
    },
};
use holdfast_types::text::{quoted, size};

use super::{
    Facts,
    finding::{Finding, kubectl, no_controller},
};
use crate::words::{figures, look_at};

/// The kubelet's words for an absent path, of a `local` and of a `hostPath` PV.
const PATH_IS_ABSENT: [&str; 2] = ["does not exist", "is not a directory"];

pub fn diagnose(facts: &Facts<'_>, claim: &Claim) -> Vec<Finding> {
    let cache = facts.cache;
    let mut findings: Vec<_> =
        cache.moves_of(&claim.key).filter(|it| !it.status.phase.has_ended()).map(moving).collect();
    let is_moving = !findings.is_empty();
    if is_moving {
        findings.extend(no_controller(facts));
    }
    let Some((volume, attrs)) = cache.bound_volume(claim) else {
        // A move takes the PV away for a moment.
        findings.extend((!is_moving).then(|| no_volume(facts, claim)));
        return findings;
    };
    let condition = Condition::of(cache, volume, attrs);
    findings.extend(trouble(facts, claim, volume, attrs, &condition));
    let waiting = cache.users(&claim.key).filter(|pod| pod.is_live() && pod.pending_since.is_some());
    for pod in waiting {
        let is_seen = condition == Condition::Healthy && findings.is_empty() && facts.context.has_leader;
        findings
            .push(hidden_path(facts, pod, attrs).filter(|_| is_seen).unwrap_or_else(|| waiting_pod(facts, claim, pod)));
    }
    findings
}

fn moving(Move { name, status, .. }: &Move) -> Finding {
    let to = status.to.as_ref().map(|node| format!(" to node {node}")).unwrap_or_default();
    let copied = status.total_bytes.map(|total| format!(", with {} of {} copied", size(status.bytes), size(total)));
    let copied = figures([status.stored()].into_iter()).map(|it| format!(" ({it})")).or(copied);
    let cause = format!("VolumeMove {name}{to} is {:?}{}. {}", status.phase, copied.unwrap_or_default(), status.reason);
    let can_be_cancelled = !status.phase.is_committed() && status.phase != MovePhase::Unreadable;
    let cancel = can_be_cancelled.then(|| format!("kubectl delete volumemove {name}   # to cancel it"));
    Finding::new(cause.trim_end()).run([format!("kubectl get volumemove {name} --watch")]).run(cancel)
}

fn no_volume(facts: &Facts<'_>, claim: &Claim) -> Finding {
    let name = claim.volume.as_deref().unwrap_or_default();
    let volume = name.parse().ok().and_then(|name: holdfast_types::VolumeName| facts.cache.volumes.get(&name));
    // Anyone can write any PV's name into a claim.
    if facts.context.is_tenant && volume.is_none_or(|it| it.claim_uid.as_ref() != Some(&claim.version.uid)) {
        return Finding::new(format!(
            "No PV named {} is bound to it. If a restore was interrupted, run that again. Otherwise ask an administrator",
            quoted(name)
        ));
    }
    let Some(volume) = volume else {
        let cause = format!(
            "Its PV {} does not exist. If Holdfast made it and the data is still on a disk, it can be made again",
            quoted(name)
        );
        return Finding::new(cause).run(["kubectl holdfast repair".to_owned()]);
    };
    let name = &volume.name;
    let is_its_own = volume.claim_uid.as_ref() == Some(&claim.version.uid) && volume.phase == Phase::Bound;
    let cause = match (&volume.origin, &volume.claim) {
        (Origin::Unreadable(why), _) => format!("Holdfast cannot manage PV {name}: {why}"),
        _ if is_its_own => health::explain_unpinned(volume)
            .unwrap_or_else(|| format!("PV {name} is not Holdfast's, so Holdfast knows nothing of its state")),
        (_, Some(other)) if *other != claim.key => format!("PV {name} is reserved for claim {other}"),
        _ if volume.phase == Phase::Released => format!("PV {name} still names an earlier claim of this name"),
        _ => format!("Kubernetes has not bound it to PV {name}. Their class, size and modes must agree"),
    };
    Finding::new(cause).run([format!("kubectl describe pv {name}")])
}

fn trouble(
    facts: &Facts<'_>,
    claim: &Claim,
    volume: &Volume,
    attrs: &VolumeAttributes,
    condition: &Condition,
) -> Option<Finding> {
    let node = &attrs.place.node;
    let command = match condition {
        Condition::Unknown => {
            let cause = format!("No agent reports from node {node}, so the volume's state is unknown");
            return no_controller(facts).or_else(|| {
                Some(Finding::new(cause).run([look_at(&facts.context.own_namespace, "agent", Some(node))]))
            });
        }
        Condition::NodeDown => format!("kubectl describe node {node}"),
        Condition::NodeGone | Condition::MachineReplaced | Condition::DirectoryMissing => {
            format!("{}   # only to give up the data", kubectl("delete pvc", &claim.key))
        }
        Condition::InTrash { id, .. } => format!("kubectl holdfast restore {id}"),
        Condition::DiskMoved(_) | Condition::DataElsewhere(_) | Condition::LabelChanged(_) => {
            format!("kubectl holdfast repair {}", volume.name)
        }
        Condition::Healthy | Condition::DiskMissing | Condition::DiskFaulty(_) => {
            format!("kubectl holdfast disks --node {node} -o wide")
        }
    };
    let has_fault = facts.cache.reports.get(&attrs.place).is_some_and(|it| it.volume_faults.contains_key(&volume.name));
    let fault = || health::explain_size(facts.cache, volume, attrs).filter(|_| has_fault);
    health::explain(condition, volume, attrs).or_else(fault).map(|(_, message)| Finding::new(message).run([command]))
}

/// For a volume that the agent sees.
fn hidden_path(facts: &Facts<'_>, pod: &Pod, attrs: &VolumeAttributes) -> Option<Finding> {
    let (warning, path) = (facts.context.warnings.get(&pod.uid)?, attrs.path());
    let is_absent = warning.contains(&path) && PATH_IS_ABSENT.iter().any(|words| warning.contains(words));
    (is_absent && pod.node.as_ref() == Some(&attrs.place.node)).then(|| {
        Finding::new(format!(
            "Pod {} cannot start: the kubelet on node {} does not find {path}, though the agent sees it. Unless the \
             disk has only just come back, the kubelet runs in a container that lacks {}, as on Talos and RKE. Mount \
             that path into the kubelet (Talos: machine.kubelet.extraMounts; RKE: services.kubelet.extra_binds). Or \
             put the pool where the kubelet sees it (Talos: under /var/mnt), and create the claim again",
            pod.key.name, attrs.place.node, attrs.place.path
        ))
        .run([facts.context.edit_config.clone()])
    })
}

/// In the controller's words if it has some, or else in those of the scheduler or the kubelet.
pub fn waiting_pod(facts: &Facts<'_>, claim: &Claim, pod: &Pod) -> Finding {
    let (cache, name) = (facts.cache, &pod.key.name);
    let Some(event) = pod_event(cache, pod) else {
        let state =
            pod.node.as_ref().map_or("has no node yet".to_owned(), |node| format!("has not started on node {node}"));
        let words = facts
            .context
            .warnings
            .get(&pod.uid)
            .map(|it| format!(". Its latest warning was: {it}"))
            .unwrap_or_default();
        let is_unbound = |key: &&_| **key != claim.key && cache.claims.get(*key).is_none_or(|it| it.request.is_some());
        let others = pod.claims.iter().filter(is_unbound).map(|key| kubectl("holdfast explain", key));
        return Finding::new(format!("Pod {name} {state}{words}")).run(others).run([kubectl("describe pod", &pod.key)]);
    };
    let mut finding = Finding::new(format!("Pod {name} cannot run. {}", event.message));
    if let Some((volume, attrs)) = cache.bound_volume(claim)
        && let Some(node) = cache.nodes.get(&attrs.place.node)
        && pod.needs().is_some_and(|needs| needs.obstacle(node).is_some())
    {
        let is_idle = !cache.users(&claim.key).any(Pod::holds_volumes) && cache.move_under_way(&volume.name).is_none();
        let can_move =
            is_idle && node.ready && cache.shows(attrs) && obstacle_to_moving(cache, volume, attrs).is_none();
        let is_cordoned = node.taints.iter().any(|taint| taint.key == holdfast_core::model::Taint::CORDON);
        finding = finding
            .run(can_move.then(|| kubectl("holdfast move", &claim.key)))
            .run(is_cordoned.then(|| format!("kubectl uncordon {}   # to run it where the data is", node.name)));
    }
    finding
}
