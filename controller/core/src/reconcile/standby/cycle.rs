//! Takes one instant of a group's volumes, and has it sent to their standbys.
//!
//! The volumes' agent levels a mirror of each, and pauses the pods for a last round unless nothing has been written. The
//! pause ends before anything is sent, so neither the network nor the other node can make it longer.

use std::time::Duration;

use holdfast_types::{
    NodeName, VolumeName,
    rpc::{self, FailureKind, StandbyStep, call::Request, reply::Outcome},
    text::printable,
    util::{backoff, millis},
};
use tokio::time::{Instant, timeout};

use crate::{
    model::{Cache, Change, Fellow, StandbyFigures, StandbyRef, snapshot::Taken},
    reconcile::{
        cut::{REST_FACTOR, new_cut},
        node_loss, placement,
        transfer::NodeError,
        writers::{self, Written},
    },
    runtime::{
        ApiError, Event, InvolvedObject, Ports, Reason, State,
        standby_cycles::{Cycle, Step, Trouble},
    },
    settings::Moves,
};

/// The caller looks at the cache again after this long.
const STEPS_FOR: Duration = Duration::from_secs(10);
/// The standby of an idle volume is told this often that it is still current. Until then, only the leader knows.
const TELL_IDLE_EVERY: Duration = Duration::from_mins(5);
/// A cut that cannot be sent is tried again for this long, or for an interval, before pods are paused for another.
const RESEND_FOR: Duration = Duration::from_mins(1);
const FIRST_RETRY: Duration = Duration::from_secs(1);
/// Retries slow down to one for each interval, within these bounds.
const LONGEST_RETRY: (Duration, Duration) = (Duration::from_secs(10), Duration::from_mins(1));
const AFTER_BUSY: Duration = Duration::from_millis(500);

/// All that the calls for one group need.
pub struct Members {
    /// What is wrong with the standbys' node, although they can be sent there.
    pub flaw: Option<String>,
    volumes: Vec<(VolumeName, InvolvedObject, Written)>,
    standbys: Vec<StandbyRef>,
    from: NodeName,
    to: NodeName,
    every: Duration,
    max_pause: Duration,
    max_first_copies: u32,
    /// What they all have on their present node, as their records have it.
    held: Option<Taken>,
    send: rpc::SendStandbys,
    /// These have of the sender's word only what no PV says.
    receive: rpc::ReceiveStandbys,
}

enum Stop {
    /// With whether any pod was paused.
    Obstacle(String, bool),
    Agent(NodeError),
    Api(ApiError),
}

impl Members {
    /// For a group whose PVs all name a standby on one node.
    pub fn of(cache: &Cache, group: &[Fellow<'_>], flaw: Option<String>, now: Instant) -> Option<Self> {
        let standbys: Vec<_> = group.iter().map(|it| it.attrs.standbys.first().cloned()).collect::<Option<_>>()?;
        let (from, to) = (group.first()?.attrs.place.node.clone(), standbys.first()?.node.clone());
        let mirror = |it: &Fellow<'_>| rpc::Mirror {
            disk: Some(it.attrs.disk_ref()),
            volume: it.volume.name.to_string(),
            id: StandbyRef::mirror_of(&it.volume.name),
            rules: Some(cache.rules_for(it.attrs, &it.attrs.place)),
        };
        let standby = |(it, named): (&Fellow<'_>, &StandbyRef)| {
            let (place, record) =
                (named.place(), placement::record(cache, (it.volume, it.attrs), rpc::Volume::default()));
            let rules = cache.rules_for(it.attrs, &place);
            rpc::NewStandby {
                id: named.id.to_string(),
                candidate: Some(node_loss::candidate(cache, &place, &rules, now)),
                rules: Some(rules),
                mirrored: Some(rpc::Mirrored { volume: Some(record), ..rpc::Mirrored::default() }),
                source_node: from.to_string(),
                source_disk: it.attrs.disk.to_string(),
            }
        };
        let wholes = group.iter().zip(&standbys).map(|(it, named)| cache.standby(&it.volume.name, named)?.whole);
        let held = wholes.reduce(|all, next| all.filter(|all| next.is_some_and(|next| next.cut == all.cut))).flatten();
        let (every, max_pause) = (super::interval(group), group.iter().map(|it| it.attrs.policy.max_pause).min()?);
        let is_in_use = group.iter().flat_map(|it| cache.users(&it.claim.key)).any(|pod| pod.holds_volumes());
        let limits = cache.config.as_ref().map_or_else(Moves::default, |config| config.moves.clone());
        let volume = |it: &Fellow<'_>| {
            (it.volume.name.clone(), it.claim.into(), Written::new(it.claim.key.clone(), (it.volume, it.attrs)))
        };
        Some(Self {
            send: rpc::SendStandbys {
                mirrors: group.iter().map(mirror).collect(),
                max_pause_millis: millis(max_pause),
                neighbours: cache.paths_on(&from),
                keep_open_millis: if is_in_use {
                    millis(every.saturating_mul(3).saturating_add(RESEND_FOR))
                } else {
                    0
                },
                bytes_per_second: limits.bandwidth.0,
                ..rpc::SendStandbys::default()
            },
            receive: rpc::ReceiveStandbys {
                standbys: group.iter().zip(&standbys).map(standby).collect(),
                neighbours: cache.paths_on(&to),
                ..rpc::ReceiveStandbys::default()
            },
            volumes: group.iter().map(volume).collect(),
            max_first_copies: limits.max_per_node.get(),
            flaw,
            standbys,
            from,
            to,
            every,
            max_pause,
            held,
        })
    }

    fn claims(&self) -> Vec<Written> {
        self.volumes.iter().map(|(.., written)| written.clone()).collect()
    }

    async fn ask_source(
        &self,
        ports: &impl Ports,
        step: StandbyStep,
        cut: u64,
        pods: Vec<String>,
        arrival: Option<rpc::StandbyArrival>,
    ) -> Result<rpc::StandbyProgress, Stop> {
        let call = rpc::SendStandbys { step: step.into(), cut, pods, arrival, ..self.send.clone() };
        match ports.call(&self.from, Request::SendStandbys(call)).await {
            Ok(Outcome::StandbyProgress(it)) if !it.obstacle.is_empty() => {
                Err(Stop::Obstacle(printable(&it.obstacle, 700), it.has_paused))
            }
            Ok(Outcome::StandbyProgress(it)) if it.cut.is_none() || it.mirrored.len() == self.volumes.len() => Ok(it),
            Ok(_) => Err(Stop::Agent(NodeError::nonsense(&self.from))),
            Err(error) => Err(Stop::Agent(NodeError { node: self.from.clone(), error })),
        }
    }

    async fn ask_standbys(
        &self,
        ports: &impl Ports,
        held: &rpc::StandbyProgress,
        is_sent: bool,
    ) -> Result<rpc::StandbyArrival, Stop> {
        let mut call = rpc::ReceiveStandbys {
            cut: held.cut,
            sender_certificate: held.certificate.clone(),
            is_sent,
            ..self.receive.clone()
        };
        for (own, told) in call.standbys.iter_mut().filter_map(|it| it.mirrored.as_mut()).zip(held.mirrored.clone()) {
            let (rpc::Volume { parameters, access_modes, mount_options, bytes, .. }, of_pv) =
                (told.volume.unwrap_or_default(), own.volume.take().unwrap_or_default());
            let volume =
                rpc::Volume { parameters, access_modes, mount_options, bytes: bytes.max(of_pv.bytes), ..of_pv };
            *own = rpc::Mirrored { volume: Some(volume), ..told };
        }
        match ports.call(&self.to, Request::ReceiveStandbys(call)).await {
            Ok(Outcome::StandbyArrival(arrival)) => Ok(arrival),
            Ok(_) => Err(Stop::Agent(NodeError::nonsense(&self.to))),
            Err(error) => Err(Stop::Agent(NodeError { node: self.to.clone(), error })),
        }
    }
}

/// Works for a while, and says when to go on.
pub async fn advance(state: &State, ports: &impl Ports, members: &Members, cycle: &mut Cycle) -> Duration {
    let now = Instant::now();
    if cycle.standbys != members.standbys {
        // A new leader keeps to the interval of the one before.
        let age = members.held.map(|it| Duration::from_secs(ports.now().abs_diff(it.seconds())));
        let left = age.map_or(Duration::ZERO, |age| members.every.saturating_sub(age));
        let began = (now + left).checked_sub(members.every).unwrap_or(now);
        *cycle = Cycle {
            standbys: members.standbys.clone(),
            began,
            due: now + left,
            rests_until: cycle.rests_until,
            ..Cycle::new(now)
        };
    }
    if matches!(cycle.step, Step::Idle) && cycle.failures == 0 {
        // The interval may have been shortened.
        cycle.due = cycle.due.min(cycle.began + members.every).max(cycle.rests_until);
    }
    while cycle.due <= Instant::now() && now.elapsed() < STEPS_FOR {
        if let Err(stop) = step(state, ports, members, cycle).await {
            give_way(members, cycle, stop);
        }
    }
    cycle.due.saturating_duration_since(Instant::now())
}

async fn step(state: &State, ports: &impl Ports, members: &Members, cycle: &mut Cycle) -> Result<(), Stop> {
    cycle.step = match &cycle.step {
        Step::Idle => {
            // A first copy reads and sends all of a volume, as a move does.
            if members.held.is_none() && cycle.took.is_none() && cycle.turn.is_none() {
                let turns = state.standby_cycles.turns_of(&members.from, members.max_first_copies);
                let Ok(Ok(turn)) = timeout(STEPS_FOR, turns.acquire_owned()).await else { return Ok(()) };
                cycle.turn = Some(turn);
            }
            cycle.began = Instant::now();
            Step::Level(new_cut().map_err(Stop::Api)?)
        }
        &Step::Level(id) => match members.ask_source(ports, StandbyStep::Level, id, Vec::new(), None).await? {
            progress if progress.cut.is_some() => Step::Send(Box::new(progress), None),
            progress if progress.done => Step::Name(id),
            _ => return Ok(()),
        },
        &Step::Name(id) => {
            let named = writers::name(state, ports, &members.claims()).await.map_err(Stop::Api)?;
            Step::Cut(id, named.map_err(|why| Stop::Obstacle(why, false))?)
        }
        Step::Cut(id, pods) => {
            let uids = pods.to_pause.get(&members.from).into_iter().flatten().cloned().collect();
            // Until the answer says how long the pause was. No fault may have the pods paused again and again.
            cycle.rests_until = Instant::now() + members.max_pause.saturating_mul(REST_FACTOR).min(members.every);
            let progress = members.ask_source(ports, StandbyStep::Cut, *id, uids, None).await?;
            let Some(cut) = progress.cut else {
                return if progress.done { Err(Stop::Agent(NodeError::nonsense(&members.from))) } else { Ok(()) };
            };
            let paused = Duration::from_micros(cut.pause_micros).min(members.max_pause);
            cycle.rests_until = Instant::now() + paused.saturating_mul(REST_FACTOR);
            match writers::newcomer(state, ports, &members.claims(), pods).await.map_err(Stop::Api)? {
                Some(why) => return Err(Stop::Obstacle(why, false)),
                None => Step::Send(Box::new(progress), None),
            }
        }
        Step::Send(held, sent) => {
            let taken = Taken::from(held.cut.unwrap_or_default());
            let since_told =
                members.held.filter(|it| it.cut == taken.cut).map(|it| Duration::from_nanos(taken.at.abs_diff(it.at)));
            let arrival = match since_told.is_some_and(|since| since < TELL_IDLE_EVERY) {
                true => rpc::StandbyArrival { done: true, ..rpc::StandbyArrival::default() },
                false => members.ask_standbys(ports, held, sent.is_some()).await?,
            };
            if arrival.done {
                finish(state, ports, members, cycle, (taken, sent.unwrap_or_default()));
                return Ok(());
            } else if arrival.address.is_empty() {
                return Ok(());
            }
            // Asked also when it is done, in case the standbys' agent has had to listen anew.
            let progress = members.ask_source(ports, StandbyStep::Send, taken.cut, Vec::new(), Some(arrival)).await?;
            Step::Send(held.clone(), progress.done.then_some(progress.sent_bytes))
        }
    };
    Ok(())
}

fn finish(state: &State, ports: &impl Ports, members: &Members, cycle: &mut Cycle, (taken, sent_bytes): (Taken, u64)) {
    for (nth, (name, claim, _)) in members.volumes.iter().enumerate() {
        let old = state.cache().standby_figures.get(name).copied();
        // The group's bytes count once.
        let add = |it: StandbyFigures| it.sent_bytes.saturating_add(if nth == 0 { sent_bytes } else { 0 });
        let new = old.map(|it| StandbyFigures { latest: Some(taken), sent_bytes: add(it), ..it });
        state.observe(Change::StandbyFigures(name.clone(), new));
        if cycle.turn.is_some() {
            ports.notify(Event::normal(
                claim.clone(),
                Reason::StandbyReady,
                format!("The volume has a whole standby on node {}", members.to),
            ));
        }
    }
    (cycle.step, cycle.turn, cycle.trouble, cycle.failures) = (Step::Idle, None, None, 0);
    (cycle.took, cycle.due) =
        (Some((cycle.began.elapsed(), sent_bytes)), (cycle.began + members.every).max(cycle.rests_until));
}

fn give_way(members: &Members, cycle: &mut Cycle, stop: Stop) {
    let (now, is_sending) = (Instant::now(), matches!(cycle.step, Step::Send(..)));
    let (why, is_of_standby, may_resume) = match stop {
        Stop::Agent(error) if error.kind() == Some(FailureKind::Busy) => {
            cycle.due = now + AFTER_BUSY;
            cycle.trouble = Some(Trouble { why: error.to_string(), is_of_standby: false, at: now });
            return;
        }
        Stop::Obstacle(why, has_paused) => {
            cycle.rests_until = if has_paused {
                now + members.max_pause.saturating_mul(REST_FACTOR)
            } else {
                cycle.rests_until.min(now + FIRST_RETRY)
            };
            (why, false, false)
        }
        // Which end is at fault is not known, and another node may have a better link.
        Stop::Agent(error) => {
            // A later cut may be smaller.
            let may_fit = error.kind() != Some(FailureKind::NoRoom);
            (error.to_string(), is_sending, is_sending && may_fit && (error.node == members.to || cycle.failures == 0))
        }
        Stop::Api(error) => (error.to_string(), false, true),
    };
    cycle.failures = cycle.failures.saturating_add(1);
    cycle.due = now + backoff(cycle.failures, FIRST_RETRY, members.every.clamp(LONGEST_RETRY.0, LONGEST_RETRY.1));
    cycle.step = match std::mem::take(&mut cycle.step) {
        _ if !may_resume || cycle.began.elapsed() > members.every.max(RESEND_FOR) => Step::Idle,
        Step::Send(held, _) => Step::Send(held, None),
        other => other,
    };
    if matches!(cycle.step, Step::Idle) {
        (cycle.due, cycle.turn) = (cycle.due.max(cycle.rests_until), None);
    }
    cycle.trouble = Some(Trouble { why, is_of_standby, at: now });
}
