//! The volumes of one group on their own node: their mirrors take one instant, and that is sent.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex, atomic::AtomicU64},
    thread::sleep,
    time::{Duration, Instant},
};

use holdfast_copy::{CopyError, Job, Lease, LeaseGuard, Link, Mirrors, Rounds, Throttle, TlsIdentity, measure};
use holdfast_fs::MirrorPair;
use holdfast_proto::{
    process::lock,
    rpc::{self, StandbyProgress},
};
use holdfast_store::{Cut, NewMirror, Record};

use crate::{
    snapshots::{Terms, cut::Attempt},
    transfers::VolumeLocation,
};

pub struct Source {
    pub members: Vec<Mirrored>,
    /// The latest step that was asked for.
    running: Mutex<Option<Running>>,
    /// Locked by the thread of a step.
    memory: Mutex<Memory>,
    /// When the reflinks are to be closed, while there may be any.
    open_until: Mutex<Option<Instant>>,
}

pub struct Mirrored {
    pub new: NewMirror,
    pub rules: rpc::PoolRules,
    pub location: VolumeLocation,
}

#[derive(Clone, PartialEq)]
pub enum Step {
    Level,
    Cut,
    Send { address: SocketAddr, certificate: Vec<u8>, has: Vec<u64> },
}

struct Running {
    cut: u64,
    step: Step,
    lease: Arc<Lease>,
    job: Job<StandbyProgress>,
}

struct Memory {
    attempt: Attempt,
    /// The latest cut. The mirrors hold it for as long as they count no further change.
    held: Option<Held>,
    /// The count of changes up to which the mirrors are durable, and when that was.
    settled: Option<(u64, Instant)>,
    /// For each mirror, the cut that it has last sent, and what that round knows.
    sent: Vec<(u64, Rounds)>,
    identity: Option<Arc<TlsIdentity>>,
}

struct Held {
    cut: Cut,
    changes: u64,
    totals: Vec<rpc::Totals>,
}

impl PartialEq for Mirrored {
    fn eq(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(|it| (&it.new, &it.rules, &it.location.queue.path, &it.location.disk));
        own == other
    }
}

impl Source {
    pub fn new(members: Vec<Mirrored>) -> Self {
        let (attempt, sent) = (Attempt::of(Mirrors::lasting()), members.iter().map(|_| Default::default()).collect());
        let memory = Mutex::new(Memory { attempt, held: None, settled: None, sent, identity: None });
        Self { members, running: Mutex::default(), memory, open_until: Mutex::default() }
    }

    pub fn is_running(&self) -> bool {
        lock(&self.running).as_ref().is_some_and(|it| !it.job.has_ended())
    }

    pub async fn halt(&self) -> Result<(), CopyError> {
        let lease = lock(&self.running).as_ref().map(|it| Arc::clone(&it.lease));
        match lease {
            Some(lease) => lease.halt().await,
            None => Ok(()),
        }
    }

    pub fn keep_files_open_for(&self, time: Duration) {
        *lock(&self.open_until) = Instant::now().checked_add(time);
    }

    /// Says so once.
    pub fn has_kept_files_open_long_enough(&self) -> bool {
        !self.is_running() && lock(&self.open_until).take_if(|until| *until <= Instant::now()).is_some()
    }

    pub fn close_files(&self) {
        lock(&self.memory).sent.iter_mut().for_each(|(_, rounds)| rounds.drop_reflinks());
    }

    /// The job of this step, if it has been begun and has not been given up.
    pub fn job_of(&self, cut: u64, step: &Step) -> Option<Job<StandbyProgress>> {
        let running = lock(&self.running);
        let own = running.as_ref().filter(|it| (it.cut, &it.step) == (cut, step));
        own.filter(|it| it.lease.renew()).map(|it| it.job.clone())
    }

    /// Has the next call begin the step again.
    pub fn give_up(&self, job: &Job<StandbyProgress>) {
        lock(&self.running).take_if(|it| it.job.is(job));
    }

    /// Begins a step. None may be running.
    pub fn start(
        self: &Arc<Self>,
        step: Step,
        terms: Terms,
        throttle: Arc<Throttle>,
    ) -> Result<Job<StandbyProgress>, CopyError> {
        let mut running = lock(&self.running);
        // A cut counts only after the levelling of its own attempt.
        if step == Step::Cut && running.as_ref().is_none_or(|it| (it.cut, &it.step) != (terms.cut, &Step::Level)) {
            return Err(CopyError::Stopped);
        }
        let (cut, own, own_step, lease) = (terms.cut, Arc::clone(self), step.clone(), Arc::<Lease>::default());
        let watch = LeaseGuard::new(vec![Arc::clone(&lease)])?;
        let job = Job::start(watch, move |watch| own.run(&own_step, &terms, &throttle, watch))?;
        Ok(running.insert(Running { cut, step, lease, job }).job.clone())
    }

    fn run(
        &self,
        step: &Step,
        terms: &Terms,
        throttle: &Throttle,
        watch: &LeaseGuard,
    ) -> Result<StandbyProgress, CopyError> {
        let memory = &mut *lock(&self.memory);
        if *step == Step::Level {
            terms.await_guard(watch)?;
            memory.await_rest();
        }
        // Each step opens them afresh, so a volume that is idle keeps no disk busy.
        let opened = self.members.iter().map(|it| it.open(*step == Step::Level, memory, watch));
        let (pairs, records): (Vec<_>, Vec<_>) = opened.collect::<Result<_, _>>()?;
        let _locks = pairs.iter().map(|pair| pair.home.lock()).collect::<Result<Vec<_>, _>>()?;
        let done = StandbyProgress { done: true, ..StandbyProgress::default() };
        match step {
            Step::Level => {
                memory.level(&pairs, terms.max_pause, watch)?;
                if memory.attempt.is_at_rest() { memory.cut(&pairs, records, terms, watch) } else { Ok(done) }
            }
            Step::Cut => memory.cut(&pairs, records, terms, watch),
            Step::Send { address, certificate, has } => {
                let identity = memory.identity.clone().filter(|_| memory.holds(terms.cut) && has.len() == pairs.len());
                let mut link = Link::dial(*address, &*identity.ok_or(CopyError::Stopped)?, certificate, watch)?;
                let mut sent_bytes = 0;
                for (((member, pair), (last_sent, rounds)), has) in
                    self.members.iter().zip(&pairs).zip(&mut memory.sent).zip(has)
                {
                    if std::mem::take(last_sent) != *has || *has == 0 {
                        *rounds = Rounds::default();
                    }
                    let (content, progress, confirm) = (&pair.copy()?, &AtomicU64::default(), &|| Ok(()));
                    let source =
                        holdfast_copy::Source { content, is_sealed: false, watch, throttle, progress, confirm };
                    let room = member.location.on_disk(|disk| disk.room_beside_mirror())?;
                    sent_bytes += rounds.send_mirror(&source, room.as_ref(), &mut link)?.sent;
                    *last_sent = terms.cut;
                }
                Ok(StandbyProgress { sent_bytes, ..done })
            }
        }
    }
}

impl Mirrored {
    fn open(
        &self,
        may_begin: bool,
        memory: &mut Memory,
        watch: &LeaseGuard,
    ) -> Result<(MirrorPair, Record), CopyError> {
        let Self { new, rules, location } = self;
        let open = || location.on_disk(|disk| disk.open_mirror(new, rules));
        match open()? {
            Some(opened) => Ok(opened),
            None if may_begin => {
                memory.attempt.mirrors.forget();
                let totals = measure(&location.on_disk(|disk| disk.open_source(&new.volume, None))?, false, watch)?;
                location.on_disk(|disk| disk.begin_mirror(new, rules, totals))?;
                open()?.ok_or(CopyError::Stopped)
            }
            None => Err(CopyError::Stopped),
        }
    }
}

impl Memory {
    fn holds(&self, cut: u64) -> bool {
        self.held.as_ref().is_some_and(|it| (it.cut.id, it.changes) == (cut, self.attempt.mirrors.changes()))
    }

    /// The rounds that have sent the mirrors count on any later change showing in a file's times.
    fn await_rest(&self) {
        sleep(self.settled.map_or(Duration::ZERO, |(_, at)| Rounds::MIRROR_RESTS.saturating_sub(at.elapsed())));
    }

    fn level(&mut self, pairs: &[MirrorPair], max_pause: Duration, watch: &LeaseGuard) -> Result<(), CopyError> {
        // A disk that was pulled out meanwhile has lost what was not synced, and no stamp would show that.
        if self.settled.is_none_or(|(changes, _)| changes != self.attempt.mirrors.changes()) {
            self.attempt.mirrors.forget();
        }
        self.attempt.level(pairs, max_pause, watch)
    }

    fn cut(
        &mut self,
        pairs: &[MirrorPair],
        records: Vec<Record>,
        terms: &Terms,
        watch: &LeaseGuard,
    ) -> Result<StandbyProgress, CopyError> {
        let outcome = self.attempt.cut(pairs, &terms.pods(), watch)?;
        let (changes, has_paused) = (self.attempt.mirrors.changes(), self.attempt.has_paused);
        if self.settled.is_none_or(|(settled, _)| settled != changes) {
            self.attempt.mirrors.settle(pairs)?;
            self.settled = Some((changes, Instant::now()));
        }
        let progress = StandbyProgress { done: true, has_paused, ..StandbyProgress::default() };
        if let Err(obstacle) = outcome {
            return Ok(StandbyProgress { obstacle: obstacle.to_string(), ..progress });
        }
        let cut = self.attempt.take_cut(terms.cut)?;
        let held = match self.held.take().filter(|held| held.changes == changes) {
            Some(held) => Held { cut: Cut { id: held.cut.id, ..cut }, ..held },
            None => {
                let totals = pairs.iter().map(|pair| measure(&pair.copy()?, true, watch)).collect::<Result<_, _>>()?;
                Held { cut, changes, totals }
            }
        };
        let mirrored =
            records.into_iter().zip(&held.totals).zip(&self.sent).map(|((record, totals), (last_sent, _))| {
                rpc::Mirrored { volume: Some(record.into()), totals: Some(*totals), last_sent: *last_sent }
            });
        let (mirrored, cut) = (mirrored.collect(), Some(held.cut.into()));
        self.held = Some(held);
        let identity = self.identity.take().map_or_else(|| TlsIdentity::new().map(Arc::new), Ok)?;
        Ok(StandbyProgress {
            cut,
            mirrored,
            certificate: self.identity.insert(identity).certificate.clone(),
            ..progress
        })
    }
}
