//! Puts the copy of a move into service by replacing the PV under the claim, and then releases the source.

use std::time::Duration;

use holdfast_types::{VolumeName, rpc::FailureKind};
use k8s_openapi::api::core::v1::PersistentVolume;

use super::{
    copy::check_idle,
    decide::obstacle,
    evict, fail_over,
    preflight::cannot_replace,
    step_result::{StepError, StepResult},
};
use crate::{
    model::{
        CopyLocation, Ending, Move, MoveState, MoveStatus, Phase, Switch, Task, Version, Volume, VolumeAttributes,
        VolumeCopy,
        pv::{self, PvChange},
        pv_replacement::{self, JournalKind, LiveClaim},
    },
    reconcile::transfer::{NodeError, Transfer},
    runtime::{
        ApiError, Error, Ports, State, Write,
        gate::{self, Cause, Denial},
    },
};

/// The watches usually tell sooner.
const RECHECK: Duration = Duration::from_secs(1);
const RECHECK_CLEANING: Duration = Duration::from_secs(10);
const RECHECK_ERASURE: Duration = Duration::from_millis(250);

fn plan(old: PersistentVolume, change: &PvChange) -> Box<Switch> {
    Box::new(Switch { old: Version::of(&old.metadata), successor: pv::successor(old, change) })
}

pub async fn plan_conversion(ports: &impl Ports, it: &Move, volume: VolumeName) -> StepResult {
    let old = ports.live_object(&volume).await?;
    let is_due =
        |old: &PersistentVolume| Volume::digest(old.clone()).is_some_and(|it| it.makes_stand_in && !it.terminating);
    let switch = plan(old.filter(is_due).ok_or(ApiError::Stale)?, &PvChange::default());
    let reason = format!("Replacing PV {volume} by one for which the kubelet does not create an empty directory");
    Ok((it.status.enter(MoveState::Converting { volume, switch }, reason), RECHECK))
}

pub async fn convert(
    state: &State,
    ports: &impl Ports,
    it: &Move,
    volume: &VolumeName,
    planned: &Switch,
) -> StepResult {
    Ok(match replace(state, ports, it, volume, planned).await? {
        Replaced::NotYet(switch) => {
            (it.status.with_state(MoveState::Converting { volume: volume.clone(), switch }), Duration::ZERO)
        }
        Replaced::Refused(why) => (refused(it, &why), RECHECK),
        Replaced::Held(why) => (it.status.with_reason(why), RECHECK),
        Replaced::Done => (await_binding(it, MoveState::Rebinding { volume: volume.clone() }), RECHECK),
    })
}

/// Begins the switch, if the volume is still idle and its PV still names the source.
pub async fn commit(
    state: &State,
    ports: &impl Ports,
    it: &Move,
    copy: &VolumeCopy,
    target: &CopyLocation,
) -> StepResult {
    let cancel = |why: String| Ok((it.status.cancel(why), RECHECK));
    let (name, source) = (&copy.volume, &copy.source);
    let is_failover = it.spec.failover.is_some();
    if !is_failover && let Some(cancelled) = check_idle(state, ports, it).await? {
        return Ok((cancelled, RECHECK));
    }
    let old = ports.live_object(name).await?;
    let volume = old
        .clone()
        .and_then(Volume::digest)
        .filter(|it| it.phase == Phase::Bound && (is_failover || !it.makes_stand_in));
    let (Some(old), Some((volume, attrs))) =
        (old, volume.as_ref().and_then(|it| Some((it, it.attrs().filter(|attrs| source.is(attrs))?))))
    else {
        return cancel(format!("PV {name} was changed or deleted during the move"));
    };
    // A journal from a backup may outlast its seal, and a pod may have written since.
    let at_source = ports.look(&attrs.place).await.ok().filter(|report| report.has_data_of(name, &attrs.disk));
    if at_source.is_some_and(|report| report.transits.get(name).is_none_or(|seal| seal.ticket.as_str() != it.ticket()))
        && !(is_failover && fail_over::must_follow(state, ports, it, copy).await?)
    {
        return cancel(format!(
            "The copy may be out of date, because pods could reach the volume on node {} during the move",
            source.node
        ));
    }
    let cache = state.cache();
    if let Some(why) = obstacle(&cache, volume, attrs) {
        return cancel(format!("The volume cannot be moved, because {why}"));
    }
    if cache.reports.get(&target.place()).is_none_or(|report| report.disk.as_ref() != Some(&target.disk_id)) {
        let reason = format!("Waiting for the agent on node {} to report the disk with the copy", target.node);
        return Ok((it.status.with_reason(reason), RECHECK));
    }
    let (node, key) =
        (cache.nodes.get(&target.node).ok_or(ApiError::Stale)?, &volume.pin.as_ref().ok_or(ApiError::Stale)?.key);
    let pin = match cache.pin_to(node, key) {
        Ok(pin) => pin,
        Err(flaw) => return cancel(format!("Node {} {flaw}", node.name)),
    };
    let moved = VolumeAttributes::new(
        node,
        target.pool_path.clone(),
        target.directory.clone(),
        target.disk_id.clone(),
        target.mount_point.clone(),
        attrs.policy,
    );
    let past_moves = (!it.spec.is_automatic()).then(|| attrs.past_moves_after(&it.fingerprint())).flatten();
    let pool = cache.pool_at(&target.place()).filter(|_| it.spec.names_a_disk()).map(|pool| pool.name.clone());
    let (pool, moved_from) = (it.spec.to_pool.clone().or(pool), Some(source.node.clone()));
    // After a failover they may be newer than the volume, and must not be brought level with it.
    let standbys = attrs.standbys.iter().filter(|named| !is_failover && named.node != target.node).cloned().collect();
    let failovers = if is_failover { attrs.failovers_after_loss() } else { attrs.failovers.clone() };
    let moved = VolumeAttributes { limit: target.limit, moved_from, past_moves, pool, standbys, failovers, ..moved };
    let switch = plan(old, &PvChange { attrs: Some(moved), pin: Some(pin), ..PvChange::default() });
    let reason = format!("Replacing PV {name} by one on node {}", target.node);
    Ok((it.status.enter(MoveState::Admitting { copy: copy.clone(), target: target.clone(), switch }, reason), RECHECK))
}

/// Has the copy put in its place. The PV is untouched until the journal says so, and the move can still be given up.
pub async fn admit(
    state: &State,
    ports: &impl Ports,
    it: &Move,
    (copy, target): (&VolumeCopy, &CopyLocation),
    planned: &Switch,
) -> StepResult {
    let Err(error) = Transfer::new(state, ports, copy).admit(target.disk_ref(), &copy.volume).await else {
        return Ok((switching(it, (copy, target), Box::new(planned.clone())), Duration::ZERO));
    };
    let is_final = error.kind().is_some_and(|kind| kind != FailureKind::Transient);
    let is_overdue = it.spec.together.is_empty() && evict::overdue(&state.cache(), it, ports.now()).is_some();
    if !is_final && !is_overdue && !it.terminating && state.cache().nodes.contains_key(&target.node) {
        return Err(error.into());
    }
    let reason = format!("The volume stays where it was, because {error}");
    Ok((if it.terminating { it.status.cancel(reason) } else { it.status.fail(reason) }, RECHECK))
}

/// Replaces the PV by the one that names the copy.
pub async fn finish(
    state: &State,
    ports: &impl Ports,
    it: &Move,
    (copy, target): (&VolumeCopy, &CopyLocation),
    planned: &Switch,
) -> StepResult {
    Ok(match replace(state, ports, it, &copy.volume, planned).await? {
        Replaced::NotYet(switch) => (switching(it, (copy, target), switch), Duration::ZERO),
        Replaced::Refused(why) => (refused(it, &why), RECHECK),
        Replaced::Held(why) => (it.status.with_reason(why), RECHECK),
        Replaced::Done => {
            state.wake([Task::Node(copy.to.clone())]);
            (await_binding(it, MoveState::Cleaning { copy: copy.clone(), target: target.clone() }), RECHECK)
        }
    })
}

fn switching(it: &Move, (copy, target): (&VolumeCopy, &CopyLocation), switch: Box<Switch>) -> MoveStatus {
    it.status.with_state(MoveState::Switching { copy: copy.clone(), target: target.clone(), switch })
}

fn refused(it: &Move, why: &str) -> MoveStatus {
    it.status.fail(format!("The volume stays where it was, because {}", cannot_replace(why)))
}

fn await_binding(it: &Move, next: MoveState) -> MoveStatus {
    it.status.enter(next, format!("Waiting for claim {} to be Bound again", it.spec.claim))
}

enum Replaced {
    /// An admin has changed the old PV, such as its reclaim policy. This plan must be in the journal first.
    NotYet(Box<Switch>),
    /// A rule that is newer than the dry run forbids the deletion. The PV still names the source, which is whole.
    Refused(String),
    /// The old PV is gone, and a pod may have got the old volume at the last moment.
    Held(String),
    Done,
}

/// Goes on from wherever the replacement in the journal stands.
async fn replace(
    state: &State,
    ports: &impl Ports,
    it: &Move,
    name: &VolumeName,
    planned: &Switch,
) -> Result<Replaced, StepError> {
    let current = ports.live_object(name).await?;
    if let Some(old) = current.as_ref().filter(|it| Version::of(&it.metadata).uid == planned.old.uid) {
        let renewed = renewed(planned, old.clone()).ok_or(ApiError::Stale)?;
        if renewed.successor != planned.successor {
            return Ok(Replaced::NotYet(renewed));
        }
    }
    for step in pv_replacement::steps(JournalKind::Move, &planned.old.uid, &planned.successor, current.as_ref()) {
        match step {
            pv_replacement::Step::Delete(version) => {
                match ports.write(Write::DeleteVolume { volume: name.clone(), version }).await {
                    Err(ApiError::Refused(why)) => return Ok(Replaced::Refused(why)),
                    deleted => deleted?,
                }
            }
            pv_replacement::Step::RemoveFinalizers => {
                ports.write(Write::FreeVolume { volume: name.clone(), uid: planned.old.uid.clone() }).await?;
            }
            pv_replacement::Step::Create(successor) => {
                if let (MoveState::Switching { copy, .. }, Some(_)) = (it.status.state(), it.spec.failover)
                    && let Some(why) = fail_over::clear(state, ports, it, copy, true).await?
                {
                    return Ok(Replaced::Held(why));
                }
                let claim = ports.live_claim(&it.spec.claim).await?.filter(|claim| !claim.terminating);
                let claim = claim.map_or(LiveClaim::Gone, |claim| LiveClaim::Present(claim.version.uid));
                ports.write(Write::PutVolume(Box::new(successor.given(claim)))).await?;
            }
        }
    }
    Ok(Replaced::Done)
}

/// The same replacement, of the PV as it is now.
fn renewed(switch: &Switch, old: PersistentVolume) -> Option<Box<Switch>> {
    let planned = Volume::digest(switch.successor.clone())?;
    let mut renewed = plan(old, &PvChange { attrs: planned.attrs().cloned(), pin: planned.pin, ..PvChange::default() });
    // Controllers take their finalizers off a PV that is being deleted.
    renewed.successor.metadata.finalizers.clone_from(&switch.successor.metadata.finalizers);
    Some(renewed)
}

pub async fn clean(
    state: &State,
    ports: &impl Ports,
    it: &Move,
    copy: &VolumeCopy,
    target: &CopyLocation,
) -> StepResult {
    let (status, source) = (&it.status, &copy.source);
    let succeed = |reason| Ok((status.enter(MoveState::Ended(Ending::Moved), reason), RECHECK));
    // The task of the source's disk lifts the seal.
    let keep_source = |why: &str| {
        succeed(format!(
            "The volume has moved to node {}. The old copy on node {} is kept as an orphan, because {why}. Run \
             `kubectl holdfast orphans -A` to see it",
            target.node, source.node
        ))
    };
    let release = async { Ok(gate::authorize(state, ports, Cause::Moved(it)).await?.carry_out(ports).await?) };
    match release.await {
        Ok(released) if released.gone || it.terminating => succeed(match source.node == target.node {
            true => format!("Moved from {} to {} on node {}", source.pool_path, target.pool_path, target.node),
            false => format!("Moved from node {} to node {}", source.node, target.node),
        }),
        Ok(_) => {
            let reason = format!("The volume is in service, and the old copy on node {} is being erased", source.node);
            Ok((status.with_reason(reason), RECHECK_ERASURE))
        }
        Err(Denial::Kept(why)) => keep_source(&why),
        Err(Denial::NotYet(why)) => Ok((status.with_reason(why), RECHECK_CLEANING)),
        Err(Denial::Failed(Error::Api(error))) => Err(error.into()),
        Err(Denial::Failed(_)) if it.terminating || !state.cache().nodes.contains_key(&source.node) => {
            keep_source("that node cannot be reached")
        }
        Err(Denial::Failed(Error::Call(error))) => Err(NodeError { node: source.node.clone(), error }.into()),
    }
}
