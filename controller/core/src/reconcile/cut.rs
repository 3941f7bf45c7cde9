//! Has agents copy some volumes at one instant. Snapshots and clones both do this.
//!
//! The agents level their copies while the pods run, pause the pods that are named here for a last round, and sync.
//! Only then is any copy made whole, so a group that has one whole member can finish the others after any crash.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::future::join_all;
use holdfast_types::{
    NodeName, VolumeName,
    rpc::{self, FailureKind, SnapshotProgress, SnapshotStep, call::Request, reply::Outcome},
};
use ring::rand;
use tokio::time::Instant;

use super::{
    transfer::NodeError,
    writers::{self, Written},
};
use crate::{
    model::{Cache, ObjectKey, Volume, VolumeAttributes},
    runtime::{ApiError, CallError, Error, Ports, State, cut_attempts::Attempts},
    settings::{Pool, ProtectNode},
};

pub const MAX_ATTEMPTS: u32 = 3;
/// Pods that an attempt has paused run for this many times `maxPause` before the next.
pub const REST_FACTOR: u32 = 10;
const SHORTEST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_mins(10);
/// The caller's live reads are made again after this long.
const ROUNDS_FOR: Duration = Duration::from_secs(10);

/// One volume to copy.
pub struct Member {
    pub id: VolumeName,
    node: NodeName,
    written: Written,
    max_pause: Duration,
    call: rpc::NewSnapshot,
}

pub enum Progress {
    Working,
    /// An attempt has failed, and the next is due in this time. The text completes "because", here and below.
    Resting(String, Duration),
    Whole,
    Failed(String),
}

/// Why an attempt has ended with no cut.
enum Stop {
    /// With whether any pod was paused.
    Obstacle(String, bool),
    Agent(NodeError),
    Api(ApiError),
}

impl From<NodeError> for Stop {
    fn from(error: NodeError) -> Self {
        Self::Agent(error)
    }
}

impl From<ApiError> for Stop {
    fn from(error: ApiError) -> Self {
        Self::Api(error)
    }
}

impl Member {
    /// `owner` is the VolumeSnapshot, or the clone's claim.
    pub fn new(
        cache: &Cache,
        id: VolumeName,
        owner: &ObjectKey,
        claim: ObjectKey,
        (volume, attrs): (&Volume, &VolumeAttributes),
    ) -> Self {
        let call = rpc::NewSnapshot {
            disk: Some(attrs.disk_ref()),
            volume: volume.name.to_string(),
            id: id.to_string(),
            namespace: owner.namespace.to_string(),
            name: owner.name.to_string(),
            rules: Some(cache.pool_at(&attrs.place).map_or(Pool::DEFAULT_RULES, |pool| pool.rules)),
            protects_node: !attrs.is_shared() && attrs.policy.protect_node() != ProtectNode::Never,
        };
        let (node, max_pause) = (attrs.place.node.clone(), attrs.policy.max_pause);
        Self { id, node, written: Written::new(claim, (volume, attrs)), max_pause, call }
    }
}

/// Works for a while. The members are in the same order each time.
pub async fn advance(state: &State, ports: &impl Ports, members: &[Member]) -> Result<Progress, Error> {
    let (key, now) = (&members.first().ok_or(ApiError::Stale)?.id, Instant::now());
    let attempts = state.cut_attempts.change(key, |it| it.clone());
    match attempts.rest {
        _ if attempts.is_whole => return Ok(Progress::Whole),
        Some((why, _)) if attempts.failures >= MAX_ATTEMPTS => return Ok(Progress::Failed(why)),
        Some((why, until)) if until > now => return Ok(Progress::Resting(why, until - now)),
        _ => {}
    }
    let cut = attempts.cut.map_or_else(new_cut, Ok)?;
    state.cut_attempts.change(key, |it| it.cut = Some(cut));
    let attempt = Attempt { state, ports, members, cut };
    let (outcome, after_pause) = (attempt.run(key).await, attempt.max_pause() * REST_FACTOR);
    let start_over = |error: Error| {
        state.cut_attempts.change(key, |it| {
            // No fault may have the pods paused again and again. An agent that has gone needs a while anyway.
            let rests = !it.pods.to_pause.is_empty() && !matches!(error, Error::Call(CallError::Detached));
            let rest = rests.then(|| (error.to_string(), Instant::now() + after_pause.min(LONGEST_REST)));
            *it = Attempts { failures: it.failures, rest, ..Attempts::default() };
        });
        Err(error)
    };
    let (why, rest, failures) = match outcome {
        Ok(false) => return Ok(Progress::Working),
        Ok(true) => {
            state.cut_attempts.change(key, |it| it.is_whole = true);
            return Ok(Progress::Whole);
        }
        Err(Stop::Obstacle(why, has_paused)) => (why, if has_paused { after_pause } else { Duration::ZERO }, 1),
        Err(Stop::Agent(error)) if is_final(state, key, &error) => (error.to_string(), Duration::ZERO, MAX_ATTEMPTS),
        Err(Stop::Agent(NodeError { error: error @ (CallError::Detached | CallError::Outdated), .. })) => {
            return start_over(error.into());
        }
        Err(Stop::Agent(error)) => {
            return start_over(CallError::Failed { kind: FailureKind::Transient, message: error.to_string() }.into());
        }
        Err(Stop::Api(error)) => return start_over(error.into()),
    };
    let (rest, failures) = (rest.clamp(SHORTEST_REST, LONGEST_REST), attempts.failures + failures);
    let rested = Some((why.clone(), Instant::now() + rest));
    state.cut_attempts.change(key, |it| *it = Attempts { failures, rest: rested, ..Attempts::default() });
    Ok(if failures >= MAX_ATTEMPTS { Progress::Failed(why) } else { Progress::Resting(why, rest) })
}

/// Makes whole a snapshot whose group has a whole member with this cut.
pub async fn finish(
    ports: &impl Ports,
    node: &NodeName,
    snapshot: rpc::NewSnapshot,
    cut: u64,
) -> Result<(), CallError> {
    let call =
        rpc::TakeSnapshots { snapshots: vec![snapshot], step: SnapshotStep::Finish.into(), cut, ..Default::default() };
    ports.call(node, Request::TakeSnapshots(call)).await.map(drop)
}

/// It has 53 bits, which any reader of JSON keeps.
pub fn new_cut() -> Result<u64, ApiError> {
    let random =
        rand::generate(&rand::SystemRandom::new()).or(Err(ApiError::Unavailable("no random numbers".into())))?;
    Ok(u64::from_ne_bytes(random.expose()) >> 11)
}

/// An error that might pass is final too once it has come back for long.
fn is_final(state: &State, key: &VolumeName, error: &NodeError) -> bool {
    match error.kind() {
        None | Some(FailureKind::Busy) => false,
        Some(FailureKind::Transient) => state.copy_progress.is_hopeless(&format!("cut of {key}")),
        Some(_) => true,
    }
}

struct Attempt<'a, P> {
    state: &'a State,
    ports: &'a P,
    members: &'a [Member],
    cut: u64,
}

type PodsByNode = BTreeMap<NodeName, BTreeSet<String>>;

impl<P: Ports> Attempt<'_, P> {
    fn max_pause(&self) -> Duration {
        self.members.iter().map(|it| it.max_pause).min().unwrap_or_default()
    }

    /// Says whether the snapshots are whole.
    async fn run(&self, key: &VolumeName) -> Result<bool, Stop> {
        let until = Instant::now() + ROUNDS_FOR;
        let is_spread = self.members.iter().any(|it| it.node != self.members[0].node);
        let claims = Vec::from_iter(self.members.iter().map(|it| it.written.clone()));
        loop {
            let (step, mut pods) = self.state.cut_attempts.change(key, |it| (it.step, it.pods.clone()));
            let answers = self.complete(step, &pods.to_pause, until).await;
            if step == SnapshotStep::Pause && answers.is_err() {
                self.let_pods_go_on().await?;
            }
            let Some(answers) = answers? else { return Ok(false) };
            let next = match step {
                _ if answers.iter().all(|it| it.whole) => return Ok(true),
                // The caller finishes the rest of a group, once it has seen which cut they need.
                _ if answers.iter().any(|it| it.whole) => return Err(ApiError::Stale.into()),
                SnapshotStep::Level => {
                    pods = writers::name(self.state, self.ports, &claims)
                        .await?
                        .map_err(|why| Stop::Obstacle(why, false))?;
                    // No node lets its pods go on before all have paused theirs.
                    if is_spread { SnapshotStep::Pause } else { SnapshotStep::Cut }
                }
                SnapshotStep::Pause => SnapshotStep::Cut,
                SnapshotStep::Cut => {
                    if let Some(why) = writers::newcomer(self.state, self.ports, &claims, &pods).await? {
                        return Err(Stop::Obstacle(why, answers.iter().any(|it| it.has_paused)));
                    }
                    SnapshotStep::Sync
                }
                SnapshotStep::Sync => SnapshotStep::Finish,
                SnapshotStep::Finish => return Err(NodeError::nonsense(&self.members[0].node).into()),
            };
            self.state.cut_attempts.change(key, |it| (it.step, it.pods) = (next, pods));
        }
    }

    /// If one node cannot pause its pods, the others must not wait for it. A node drops its pause for a new attempt.
    async fn let_pods_go_on(&self) -> Result<(), ApiError> {
        let next = Attempt { cut: new_cut()?, ..*self };
        let _ends_by_itself = next.complete(SnapshotStep::Level, &PodsByNode::new(), Instant::now()).await;
        Ok(())
    }

    /// Has every node take a step. Gives nothing if one is still at it when the time is up.
    async fn complete(
        &self,
        step: SnapshotStep,
        pods: &PodsByNode,
        until: Instant,
    ) -> Result<Option<Vec<SnapshotProgress>>, Stop> {
        let nodes: BTreeSet<&NodeName> = self.members.iter().map(|it| &it.node).collect();
        loop {
            // A node that is done is asked again too, or it would forget the attempt.
            let answers = join_all(nodes.iter().map(|node| self.call(node, step, pods))).await;
            let answers = answers.into_iter().collect::<Result<Vec<_>, _>>()?;
            if let Some(refused) = answers.iter().find(|it| !it.obstacle.is_empty()) {
                let why = holdfast_types::text::printable(&refused.obstacle, 700);
                return Err(Stop::Obstacle(why, answers.iter().any(|it| it.has_paused)));
            }
            if answers.iter().all(|it| it.done) {
                return Ok(Some(answers));
            }
            if Instant::now() >= until {
                return Ok(None);
            }
        }
    }

    async fn call(
        &self,
        node: &NodeName,
        step: SnapshotStep,
        pods: &PodsByNode,
    ) -> Result<SnapshotProgress, NodeError> {
        let call = rpc::TakeSnapshots {
            snapshots: self.members.iter().filter(|it| it.node == *node).map(|it| it.call.clone()).collect(),
            step: step.into(),
            cut: self.cut,
            pods: pods.get(node).into_iter().flatten().cloned().collect(),
            max_pause_millis: self.max_pause().as_millis() as u64,
            neighbours: self.state.cache().paths_on(node),
        };
        match self.ports.call(node, Request::TakeSnapshots(call)).await {
            Ok(Outcome::SnapshotProgress(progress)) => Ok(progress),
            Ok(_) => Err(NodeError::nonsense(node)),
            Err(error) => Err(NodeError { node: node.clone(), error }),
        }
    }
}
