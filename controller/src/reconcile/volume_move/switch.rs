//! Replaces the PV under the claim, since neither its affinity nor its path can be edited, and then releases the source.

use std::time::Duration;

use holdfast_proto::{
    VolumeName,
    rpc::{self, FailureKind},
};
use k8s_openapi::api::core::v1::PersistentVolume;

use super::{Progress, copy::check_idle, decide::obstacle, preflight::cannot_replace};
use crate::{
    cluster::pv::{self, Succession},
    model::{Home, Move, MovePhase, MoveStatus, Phase, Switch, Version, Volume},
    reconcile::{
        ApiError, Error, Ports, State, Write,
        gate::{self, Cause, Denial},
        transfer::{self, NodeError},
    },
};

/// The watches usually tell sooner.
const RECHECK: Duration = Duration::from_secs(1);
const RECHECK_CLEANING: Duration = Duration::from_secs(10);
const RECHECK_ERASURE: Duration = Duration::from_millis(250);

fn journal(old: PersistentVolume, change: &Succession) -> Option<Box<Switch>> {
    Some(Box::new(Switch { old: Version::of(&old.metadata), successor: pv::successor(old, change) }))
}

pub async fn convert(ports: &impl Ports, it: &Move, volume: &VolumeName) -> Progress {
    let old = ports.live_object(volume).await?;
    let is_due =
        |old: &PersistentVolume| Volume::digest(old.clone()).is_some_and(|it| it.makes_stand_in && !it.terminating);
    let switch = journal(old.filter(is_due).ok_or(ApiError::Stale)?, &Succession::default());
    let reason = "Replacing the PV by one for which the kubelet makes no empty directory".to_owned();
    Ok((MoveStatus { volume: Some(volume.clone()), switch, ..it.status.enter(MovePhase::Waiting, reason) }, RECHECK))
}

/// Begins the switch, if the volume is still idle and its PV still names the source.
pub async fn commit(state: &State, ports: &impl Ports, it: &Move) -> Progress {
    let cancel = |why: String| Ok((it.status.give_up(false, why), RECHECK));
    let (Some(name), Some(source), Some(target)) = (&it.status.volume, &it.status.source, &it.status.target) else {
        return cancel("The journal is damaged".to_owned());
    };
    if let Some(cancelled) = check_idle(state, ports, it).await? {
        return Ok((cancelled, RECHECK));
    }
    let old = ports.live_object(name).await?;
    let volume = old.clone().and_then(Volume::digest).filter(|it| it.phase == Phase::Bound && !it.makes_stand_in);
    let (Some(old), Some((volume, home))) =
        (old, volume.as_ref().and_then(|it| Some((it, it.home().filter(|home| source.is(home))?))))
    else {
        return cancel("The PV has changed".to_owned());
    };
    // A journal from a backup may outlast its seal, and a pod may have written since.
    let at_source = ports.look(&home.place).await.ok().filter(|report| report.has_data_of(name, &home.disk));
    if at_source.is_some_and(|report| report.transits.get(name).is_none_or(|seal| seal.ticket.as_str() != it.ticket()))
    {
        return cancel("The source is no longer sealed, so the copy may be out of date".to_owned());
    }
    let world = state.world();
    if let Some(why) = obstacle(&world, volume, home) {
        return cancel(format!("The volume cannot be moved, because {why}"));
    }
    if world.reports.get(&target.place()).is_none_or(|report| report.disk.as_ref() != Some(&target.disk_id)) {
        return Ok((
            it.status
                .enter(MovePhase::Copied, format!("Waiting for the agent on node {} to show the copy", target.node)),
            RECHECK,
        ));
    }
    let (node, key) =
        (world.nodes.get(&target.node).ok_or(ApiError::Stale)?, &volume.pin.as_ref().ok_or(ApiError::Stale)?.key);
    let pin = match world.pin_to(node, key) {
        Ok(pin) => pin,
        Err(flaw) => return cancel(format!("Node {} {flaw}", node.name)),
    };
    let moved = Home::new(
        node,
        target.pool_path.clone(),
        target.directory.clone(),
        target.disk_id.clone(),
        target.mount_point.clone(),
        home.policy,
    );
    let past_moves = it.spec.follows.is_none().then(|| home.past_moves_after(&it.fingerprint())).flatten();
    let moved = Home { limit: target.limit, moved_from: Some(source.node.clone()), past_moves, ..moved };
    let switch = journal(old, &Succession { home: Some(moved), pin: Some(pin), ..Succession::default() });
    Ok((MoveStatus { switch, ..it.status.enter(MovePhase::Switching, "Replacing the PV".to_owned()) }, RECHECK))
}

/// Goes on from wherever the replacement in the journal stands.
pub async fn replace(state: &State, ports: &impl Ports, it: &Move) -> Progress {
    let (status, switch) = (&it.status, it.status.switch.as_deref().ok_or(ApiError::Stale)?);
    let (name, is_move) = (status.volume.clone().ok_or(ApiError::Stale)?, status.phase == MovePhase::Switching);
    if is_move && !status.admitted {
        return admit(state, ports, it, &name).await;
    }
    let current = ports.live_object(&name).await?;
    if current.as_ref().is_none_or(|it| Version::of(&it.metadata).uid == switch.old.uid) {
        if let Some(old) = current {
            let (version, is_deleted) = (Version::of(&old.metadata), old.metadata.deletion_timestamp.is_some());
            let switch = renewed(switch, old).ok_or(ApiError::Stale)?;
            // What an admin has changed meanwhile, such as the reclaim policy, must be in the journal first.
            if Some(&switch.successor) != status.switch.as_ref().map(|it| &it.successor) {
                return Ok((MoveStatus { switch: Some(switch), ..status.clone() }, Duration::ZERO));
            }
            if !is_deleted {
                match ports.write(Write::DeleteVolume { volume: name.clone(), version: version.clone() }).await {
                    // The rule is newer than the dry run. The PV still names the source, which is whole.
                    Err(ApiError::Refused(why)) => {
                        let why = format!("The volume stays where it was, because {}", cannot_replace(&why));
                        return Ok((MoveStatus { switch: None, ..status.give_up(true, why) }, RECHECK));
                    }
                    deleted => deleted?,
                }
            }
            ports.write(Write::FreeVolume { volume: name.clone(), uid: version.uid }).await?;
        }
        let mut successor = Box::new(switch.successor.clone());
        let claim = ports.live_claim(&it.spec.claim).await?.filter(|claim| !claim.terminating);
        let spec = successor.spec.get_or_insert_default();
        // Someone who found the claim Lost may have deleted it, without meaning to give up the data.
        if claim.map(|claim| claim.version.uid) != spec.claim_ref.as_ref().and_then(|it| it.uid.clone()) {
            spec.persistent_volume_reclaim_policy = Some("Retain".to_owned());
        }
        ports.write(Write::PutVolume(successor)).await?;
    }
    state.wake(status.to.clone().map(crate::model::Task::Node));
    let phase = if is_move { MovePhase::Cleaning } else { MovePhase::Waiting };
    Ok((
        MoveStatus { switch: None, ..status.enter(phase, "Waiting for the claim to be Bound again".to_owned()) },
        RECHECK,
    ))
}

/// Has the copy put in its place. The PV is untouched until the journal says so, and the move can still be given up.
async fn admit(state: &State, ports: &impl Ports, it: &Move, volume: &VolumeName) -> Progress {
    let (status, target) = (&it.status, it.status.target.as_ref().ok_or(ApiError::Stale)?);
    let call =
        rpc::Admit { disk: target.disk_ref(), volume: volume.to_string(), ticket: it.ticket(), handed_out: true };
    let Err(setback) = transfer::admit(ports, &target.node, call).await else {
        return Ok((MoveStatus { admitted: true, ..status.clone() }, Duration::ZERO));
    };
    let is_final = setback.kind().is_some_and(|kind| kind != FailureKind::Transient);
    if !is_final && !it.terminating && state.world().nodes.contains_key(&target.node) {
        return Err(setback.into());
    }
    let reason = format!("The volume stays where it was: {setback}");
    Ok((MoveStatus { switch: None, ..status.give_up(!it.terminating, reason) }, RECHECK))
}

/// The same replacement, of the PV as it is now.
fn renewed(switch: &Switch, old: PersistentVolume) -> Option<Box<Switch>> {
    let planned = Volume::digest(switch.successor.clone())?;
    let mut renewed =
        journal(old, &Succession { home: planned.home().cloned(), pin: planned.pin, ..Succession::default() })?;
    // Controllers take their finalizers off a PV that is being deleted.
    renewed.successor.metadata.finalizers.clone_from(&switch.successor.metadata.finalizers);
    Some(renewed)
}

pub async fn clean(state: &State, ports: &impl Ports, it: &Move) -> Progress {
    let status = &it.status;
    let (source, target) = status.source.as_ref().zip(status.target.as_ref()).ok_or(ApiError::Stale)?;
    // The task of the source's disk lifts the seal.
    let keep_source = |why: &str| {
        let reason = format!(
            "Moved to node {}. The old copy on node {} is kept as an orphan, because {why}",
            target.node, source.node
        );
        Ok((status.enter(MovePhase::Succeeded, reason), RECHECK))
    };
    let release = async { Ok(gate::authorize(state, ports, Cause::Moved(it)).await?.carry_out(ports).await?) };
    match release.await {
        Ok(released) if released.gone || it.terminating => Ok((
            status.enter(MovePhase::Succeeded, format!("Moved from node {} to node {}", source.node, target.node)),
            RECHECK,
        )),
        Ok(_) => Ok((
            status.enter(
                MovePhase::Cleaning,
                format!("The volume is in service. Erasing the old copy on node {}", source.node),
            ),
            RECHECK_ERASURE,
        )),
        Err(Denial::Kept(why)) => keep_source(&why),
        Err(Denial::NotYet(why)) => Ok((status.enter(MovePhase::Cleaning, why), RECHECK_CLEANING)),
        Err(Denial::Failed(Error::Api(error))) => Err(error.into()),
        Err(Denial::Failed(_)) if it.terminating || !state.world().nodes.contains_key(&source.node) => {
            keep_source("that node cannot be reached")
        }
        Err(Denial::Failed(Error::Call(error))) => Err(NodeError { node: source.node.clone(), error }.into()),
    }
}
