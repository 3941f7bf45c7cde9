//! `standbyEvery`: keeps a copy of a volume on another node, and brings it to a new instant that often.
//!
//! The task of a group's first volume does the work for all of them. `placement` chooses the node, which the PVs then
//! name, and `cycle` takes each instant and has it sent.

mod cycle;
mod placement;

use std::time::Duration;

use futures::future::join_all;
use holdfast_types::{NodeName, VolumeName, text::size, util::lock};
use tokio::time::{Instant, timeout};

use self::{cycle::Members, placement::Placed};
use super::volume_move;
use crate::{
    keys,
    model::{Cache, Change, Fellow, Report, StandbyFigures, StandbyRef, Task, Volume, VolumeAttributes},
    runtime::{
        Error, Event, Next, Ports, REMINDER, Reason, State, Write,
        gate::{self, Cause},
        standby_cycles::{Cycle, Step, Trouble},
    },
    settings::duration_text,
};

/// Room on a node, and the taints of one that has no standby yet, wake no task.
const RECHECK: Duration = Duration::from_secs(30);
/// A standby is behind after this many intervals, and this much more for sending one.
const MISSED_INTERVALS: u32 = 3;
const SENDING: Duration = Duration::from_secs(10);
/// A node may be restarting. One that has nothing whole yet is given up after this, and any other no sooner.
const SHORTEST_PATIENCE: Duration = Duration::from_secs(30);
/// A sick node must not hold up a PV's removal.
const DISCARD_PATIENCE: Duration = Duration::from_secs(5);

enum Plan {
    /// The volume is to have no standby, or is not in service.
    Nothing,
    /// Another volume's task works for its group, whose interval this is.
    Follow(VolumeName, Duration),
    Name(Vec<Write>, Vec<Event>),
    /// It completes "because".
    Wait(String),
    Cycle(Box<Members>),
}

pub async fn reconcile(state: &State, ports: &impl Ports, name: &VolumeName, waited: Duration) -> Result<Next, Error> {
    let mut cycle = state.standby_cycles.take(name).unwrap_or_else(|| Cycle::new(Instant::now()));
    note_wish(state, ports, name);
    let plan = decide(&state.cache(), name, &mut cycle, Instant::now());
    let (outcome, why) = match plan {
        Plan::Nothing => return Ok(Next::Never),
        Plan::Follow(first, every) => {
            // It may just have joined.
            state.wake(waited.is_zero().then_some(Task::Standby(first)));
            return Ok(Next::After(every.min(RECHECK)));
        }
        Plan::Name(writes, events) => {
            let written = join_all(writes.into_iter().map(|write| ports.write(write))).await;
            let written = written.into_iter().collect::<Result<(), _>>();
            events.into_iter().filter(|_| written.is_ok()).for_each(|event| ports.notify(event));
            (written.map(|()| RECHECK).map_err(Error::from), None)
        }
        Plan::Wait(why) => {
            (cycle.step, cycle.turn) = (Step::Idle, None);
            (Ok(if waited < SENDING { SENDING - waited } else { RECHECK }), Some(why))
        }
        Plan::Cycle(members) => {
            let wait = cycle::advance(state, ports, &members, &mut cycle).await;
            (Ok(wait), cycle.trouble.as_ref().map(|it| it.why.clone()).or(members.flaw))
        }
    };
    let events = warnings(&state.cache(), name, &cycle, why, ports.now());
    let recheck = if events.is_empty() && cycle.unfit_since.is_none() { REMINDER } else { RECHECK };
    events.into_iter().for_each(|event| ports.notify(event));
    state.standby_cycles.put(name, cycle);
    outcome.map(|wait| Next::After(wait.min(recheck)))
}

/// Starts or ends the volume's figures.
fn note_wish(state: &State, ports: &impl Ports, name: &VolumeName) {
    let is_wanted = state.cache().volumes.get(name).and_then(Volume::attrs).is_some_and(|it| it.policy.has_standby());
    if is_wanted != state.cache().standby_figures.contains_key(name) {
        let figures = is_wanted.then(|| StandbyFigures { since: ports.now(), ..StandbyFigures::default() });
        state.observe(Change::StandbyFigures(name.clone(), figures));
    }
}

fn group_of<'a>(cache: &'a Cache, name: &VolumeName) -> Option<Vec<Fellow<'a>>> {
    let claim = cache.claim_of(cache.volumes.get(name)?)?;
    Some(
        cache.standby_group(cache.fellow(claim).filter(|it| it.volume.name == *name && it.attrs.policy.has_standby())?),
    )
}

fn interval(group: &[Fellow<'_>]) -> Duration {
    group.iter().map(|it| it.attrs.policy.standby_every).min().unwrap_or_default()
}

fn naming(volume: &Volume, standbys: &[StandbyRef]) -> Write {
    let annotations = [(keys::STANDBYS, VolumeAttributes::standbys_text(standbys))].into();
    Write::AnnotateVolume { volume: volume.name.clone(), version: volume.version.clone(), annotations, retain: false }
}

/// Also keeps the clock of the standbys' node, while that is of no use.
fn decide(cache: &Cache, name: &VolumeName, cycle: &mut Cycle, now: Instant) -> Plan {
    let Some((volume, attrs)) = cache.volumes.get(name).and_then(|it| Some((it, it.attrs()?))) else {
        return Plan::Nothing;
    };
    // While the volume is out of reach, its standby may be all that is left of it.
    if !attrs.policy.has_standby()
        && !attrs.standbys.is_empty()
        && cache.shows_data(volume)
        && cache.move_holding(name).is_none()
    {
        return Plan::Name(vec![naming(volume, &[])], Vec::new());
    }
    let Some(group) = group_of(cache, name) else { return Plan::Nothing };
    if let Some(first) = group.first().filter(|first| first.volume.name != *name) {
        return Plan::Follow(first.volume.name.clone(), interval(&group));
    }
    if let Some(why) = group.iter().find_map(|it| hindrance(cache, it, group.len() > 1)) {
        return Plan::Wait(why);
    }
    let is_whole = cache.newest_generation(&group).is_some()
        || !attrs.standbys.iter().all(|it| cache.reports.contains_key(&it.place()));
    let patience = if is_whole { attrs.policy.node_loss_grace.max(SHORTEST_PATIENCE) } else { SHORTEST_PATIENCE };
    // A long copy may be going well after one broken connection.
    let is_retrying = |it: &&Trouble| it.is_of_standby && !matches!(cycle.step, Step::Idle);
    let unfit_until = cycle.trouble.as_ref().filter(is_retrying).map_or(now, |it| it.at);
    let is_given_up = cycle.unfit_since.is_some_and(|since| unfit_until.duration_since(since) >= patience);
    match placement::decide(cache, &group, is_given_up, now) {
        Placed::Anew(lists) => {
            (cycle.unfit_since, cycle.trouble, cycle.failures) = (None, None, 0);
            let changed = || group.iter().zip(&lists).filter(|(it, list)| *it.attrs.standbys != ***list);
            let placed = changed().filter_map(|(it, list)| {
                Some((it, list.first().filter(|new| it.attrs.standbys.first() != Some(new))?))
            });
            let tell = |(it, new): (&Fellow<'_>, &StandbyRef)| {
                Event::normal(
                    it.claim,
                    Reason::StandbyPlaced,
                    format!("A standby of the volume is being made at {}", new.place()),
                )
            };
            Plan::Name(changed().map(|(it, list)| naming(it.volume, list)).collect(), placed.map(tell).collect())
        }
        Placed::Nowhere(why) => Plan::Wait(why),
        Placed::There { flaw, is_reachable } => {
            let is_unfit = flaw.is_some() || cycle.trouble.as_ref().is_some_and(|it| it.is_of_standby);
            cycle.unfit_since = is_unfit.then(|| cycle.unfit_since.unwrap_or(now));
            match flaw {
                Some(why) if !is_reachable => Plan::Wait(why),
                flaw => Members::of(cache, &group, flaw, now).map_or(Plan::Nothing, |it| Plan::Cycle(Box::new(it))),
            }
        }
    }
}

/// Why no instant of a volume can be taken now. It completes "because".
fn hindrance(cache: &Cache, Fellow { claim, volume, attrs }: &Fellow<'_>, has_company: bool) -> Option<String> {
    let why = if let Some(why) = volume_move::obstacle(cache, volume, attrs) {
        why
    } else if let Some(it) = cache.move_holding(&volume.name) {
        format!("VolumeMove {} has the volume", it.name)
    } else if cache.config.is_none() {
        "Holdfast has no valid configuration; run `kubectl holdfast doctor`".to_owned()
    } else if !cache.shows_data(volume) {
        format!("no agent reports the volume's data on node {}; see `kubectl holdfast explain`", attrs.place.node)
    } else {
        return None;
    };
    Some(if has_company {
        format!("it goes together with that of claim {}, of which {why}", claim.key.name)
    } else {
        why
    })
}

/// For each claim of a group whose standby is behind, or has trouble that will make it so.
fn warnings(cache: &Cache, name: &VolumeName, cycle: &Cycle, why: Option<String>, now: i64) -> Vec<Event> {
    let Some(group) = group_of(cache, name) else { return Vec::new() };
    let (every, figures) = (interval(&group), cache.standby_figures.get(name).copied().unwrap_or_default());
    let newest = cache.newest_generation(&group).and_then(|all| all.iter().map(|it| it.seconds()).min());
    let older_than = |since: i64, age: Duration| now.saturating_sub(since) >= age.as_secs().cast_signed();
    let is_behind =
        older_than(newest.unwrap_or(figures.since), every.saturating_mul(MISSED_INTERVALS).saturating_add(SENDING));
    let is_unfit = cycle.unfit_since.is_some_and(|since| since.elapsed() >= SHORTEST_PATIENCE);
    let why = match (why, cycle.took) {
        _ if !older_than(figures.since, SENDING) => return Vec::new(),
        (Some(why), _) if is_behind || is_unfit || newest.is_none() => why,
        (None, None) if is_behind && newest.is_none() && cycle.began.elapsed() > SENDING => {
            "its first copy is still being sent; wait for that".to_owned()
        }
        (None, Some((took, bytes))) if is_behind && took > every => format!(
            "the last instant took {} to copy, with {} to send; raise standbyEvery or moves.bandwidth, or use a pool on XFS \
             or btrfs",
            duration_text(Duration::from_secs(took.as_secs())),
            size(bytes)
        ),
        (None, _) if is_behind && !matches!(cycle.step, Step::Idle) && cycle.began.elapsed() > SENDING => {
            "much has changed, and is still being copied; wait for that".to_owned()
        }
        _ => return Vec::new(),
    };
    let state = match newest {
        None => "The volume has no whole standby within reach",
        Some(_) if is_behind => "The volume's standby is behind",
        Some(_) => "The volume's standby is at risk",
    };
    let tell = |it: &Fellow<'_>| Event::warning(it.claim, Reason::StandbyBehind, format!("{state}, because {why}"));
    group.iter().map(tell).collect()
}

/// Why a standby stays on a node that retires, as a sentence.
pub fn obstacle_to_leaving(cache: &Cache, name: &VolumeName, node: &NodeName) -> Option<String> {
    cache.volumes.get(name)?.attrs()?.standbys.first().filter(|it| it.node == *node)?;
    let why = match decide(cache, name, &mut Cycle::new(Instant::now()), Instant::now()) {
        Plan::Follow(..) | Plan::Name(..) => return None,
        Plan::Nothing => "its volume is lost or has no claim".to_owned(),
        Plan::Wait(why) => why,
        Plan::Cycle(members) => members.flaw?,
    };
    Some(format!("The standby of PV {name} stays, because {why}"))
}

/// Erases the standbys of a volume that has just been erased or put into the trash on request.
pub async fn end_with_volume(state: &State, ports: &impl Ports, name: &VolumeName, attrs: &VolumeAttributes) {
    if !attrs.standbys.is_empty() && !attrs.policy.keep_deleted_for.is_zero() {
        // If its directory was missing, the trash has nothing to restore but a standby.
        let is_kept = |report: Report| report.trash.values().any(|it| it.record.name == *name);
        if !ports.look(&attrs.place).await.is_ok_and(is_kept) {
            return;
        }
    }
    let end = async |named: &StandbyRef| {
        let spent = (name.clone(), named.id.clone());
        lock(&state.spent_standbys).insert(spent.clone());
        // Whoever has written the annotation may have named the standby of another volume.
        state.cache().standby(name, named)?;
        let disk = state.cache().reports.get(&named.place())?.disk.clone()?;
        gate::authorize(state, ports, Cause::StandbySpent(named, &disk)).await.ok()?.carry_out(ports).await.ok()?;
        Some(lock(&state.spent_standbys).remove(&spent))
    };
    let _left_to_the_task_of_its_disk = timeout(DISCARD_PATIENCE, join_all(attrs.standbys.iter().map(end))).await;
}
