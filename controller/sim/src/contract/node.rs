//! A node as the cases see it: the controller's calls, with a transcript of what they do.

use std::time::{Duration, Instant};

use holdfast_types::rpc::{self, FailureKind, amend::Change, call::Request, permit::Call, reply::Outcome};

use super::{
    kinds::kind_of,
    subject::{Deed, MI, ROOM, Subject},
    transcript::{Transcript, facts},
};
use crate::setup::POOL_PATH;

pub type Reply<T = ()> = Result<T, FailureKind>;

pub const GONE: Reply<rpc::Released> = Ok(rpc::Released { gone: true, kept: false });
pub const SET_ASIDE: Reply<rpc::Released> = Ok(rpc::Released { gone: false, kept: false });
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Node {
    name: &'static str,
    subject: Box<dyn Subject>,
    transcript: Transcript,
    /// After the last step.
    pub report: rpc::DiskReport,
    /// Every entry that the trash has had, oldest first.
    pub entries: Vec<String>,
    /// For the calls that follow. Zero is no limit.
    pub max_transfers: u32,
}

/// Sends a request, and takes the reply that belongs to it.
macro_rules! call {
    ($node:expr, $request:ident($call:expr) -> $outcome:ident) => {{
        let request = holdfast_types::rpc::call::Request::$request($call);
        $node.call(request).await.map(|outcome| match outcome {
            holdfast_types::rpc::reply::Outcome::$outcome(reply) => reply,
            other => panic!("{other:?}"),
        })
    }};
}
pub(super) use call;

/// One of Holdfast's own, of 1 MiB.
pub fn volume(name: &str, directory: &str) -> rpc::Volume {
    rpc::Volume {
        name: name.into(),
        directory: directory.into(),
        bytes: MI,
        claim_namespace: "shop".into(),
        claim_name: "data".into(),
        claim_uid: "first".into(),
        class: "local".into(),
        ..Default::default()
    }
}

/// One whose PV stands under another provisioner's name.
pub fn local_path_volume(name: &str, directory: &str) -> rpc::Volume {
    rpc::Volume { provisioner: "rancher.io/local-path".into(), ..volume(name, directory) }
}

pub fn candidate() -> rpc::Candidate {
    rpc::Candidate { pool_path: POOL_PATH.into(), ..Default::default() }
}

/// The terms of a call while another PV names this directory.
pub fn beside(directory: &str) -> rpc::Permit {
    let twin = rpc::NamedPath { volume: "twin".into(), path: format!("{POOL_PATH}/{directory}") };
    rpc::Permit { others: vec![twin], ..Default::default() }
}

pub fn keep() -> Option<rpc::Keep> {
    Some(rpc::Keep { since: 100, until: 200, protects_node: true })
}

pub fn rebind(claim_name: &str, claim_uid: &str) -> Change {
    let (claim_namespace, claim_name, claim_uid) = ("shop".into(), claim_name.into(), claim_uid.into());
    Change::Rebind(rpc::Binding { claim_namespace, claim_name, claim_uid, class: String::new() })
}

impl Node {
    pub async fn new(name: &'static str, subject: Box<dyn Subject>, transcript: &Transcript) -> Self {
        let (transcript, report) = (transcript.clone(), Default::default());
        let mut node = Self { name, subject, transcript, report, entries: Vec::new(), max_transfers: 0 };
        node.note("starts".into(), Vec::new()).await;
        node
    }

    /// An agent answers before slow work has ended, so this asks again as the controller does.
    pub async fn call(&mut self, request: Request) -> Reply<Outcome> {
        let erases = matches!(&request, Request::Permit(rpc::Permit { call: Some(Call::Release(it)), .. }) if it.erase);
        let fails_over = kind_of(&request) == "Arrive for a failover";
        let is_sent = matches!(&request, Request::ReceiveStandbys(it) if it.is_sent);
        let (began, mut next) = (Instant::now(), request.clone());
        let outcome = loop {
            match self.subject.answer(next.clone()).await {
                Outcome::StandbyProgress(rpc::StandbyProgress { done: false, .. }) => {}
                // Whether levelling proves an instant by itself depends on how fresh the files are.
                Outcome::StandbyProgress(rpc::StandbyProgress { cut: None, .. })
                    if let Request::SendStandbys(call) = &mut next
                        && call.step() == rpc::StandbyStep::Level =>
                {
                    call.set_step(rpc::StandbyStep::Cut);
                }
                Outcome::StandbyArrival(it) if !it.done && (is_sent || it.address.is_empty()) => {}
                Outcome::Arrival(rpc::Arrival { whole: false, .. }) if fails_over => {}
                Outcome::Departure(rpc::Departure { totals: None, .. }) => {}
                Outcome::Progress(rpc::Progress { done: false, rounds, .. }) if rounds.is_none_or(|it| it.running) => {}
                Outcome::SnapshotProgress(rpc::SnapshotProgress { done: false, .. }) => {}
                Outcome::Released(rpc::Released { gone: false, .. }) if erases => self.inspect().await,
                outcome => break outcome,
            }
            assert!(began.elapsed() < PATIENCE, "{request:?} never ends");
        };
        self.note(format!("{request:?}"), facts(outcome.clone())).await;
        if let Outcome::Failure(failure) = outcome {
            println!("{}: {}", kind_of(&request), failure.message);
            return Err(failure.kind());
        }
        self.transcript.note_served(kind_of(&request));
        Ok(outcome)
    }

    pub async fn undergo(&mut self, deed: Deed<'_>) {
        self.subject.undergo(deed);
        self.note(format!("{deed:?}"), Vec::new()).await;
    }

    /// Waits for the erasures that are running.
    async fn inspect(&mut self) {
        let began = Instant::now();
        loop {
            match self.subject.answer(Request::Inspect(rpc::Inspect { pool_path: POOL_PATH.into() })).await {
                Outcome::DiskReport(report) => self.report = report,
                other => panic!("{other:?}"),
            }
            if !self.report.erasures.iter().any(|it| it.running) {
                return;
            }
            assert!(began.elapsed() < PATIENCE, "an erasure never ends");
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    async fn note(&mut self, step: String, mut all: Vec<String>) {
        // An erasure that ends during an inspection is listed once more, as not running.
        self.inspect().await;
        if !self.report.erasures.is_empty() {
            self.inspect().await;
        }
        let new = self.report.trash.iter().map(|it| it.id.clone()).filter(|id| !self.entries.contains(id));
        self.entries.extend(Vec::from_iter(new));
        self.entries.iter().chain([&self.report.disk_id]).for_each(|id| self.transcript.note_id(id));
        let describe = Request::Describe(rpc::Describe { disk: self.disk(), volumes: self.report.volumes.clone() });
        let find = Request::FindStrays(rpc::FindStrays { pool_path: POOL_PATH.into(), sought: Vec::new() });
        let mut state = facts(Outcome::DiskReport(self.report.clone()));
        state.extend(facts(self.subject.answer(describe).await));
        state.extend(facts(self.subject.answer(find).await));
        state.extend(self.subject.files().iter().map(|path| format!("file: {path}")));
        all.extend(state.iter().map(|fact| format!("then {fact}")));
        self.transcript.add(format!("{}: {step}", self.name), all);
    }

    pub fn files(&self) -> Vec<String> {
        let mut files = self.subject.files();
        files.sort();
        files
    }

    pub fn erasing(&self) -> Vec<&str> {
        self.report.erasures.iter().map(|it| it.volume.as_str()).collect()
    }

    /// The disk that the pool path shows, or some other if it shows none.
    pub fn disk(&self) -> Option<rpc::DiskRef> {
        let id = Some(self.report.disk_id.clone()).filter(|id| !id.is_empty());
        id.map(|id| rpc::DiskRef { pool_path: POOL_PATH.into(), id }).or_else(other_disk)
    }

    /// They cap the sum of the node's volumes at [`ROOM`], whatever the size of its file system.
    pub fn rules(&self) -> rpc::PoolRules {
        let overcommit = (ROOM as f64 + 0.5) / self.report.space.unwrap().total as f64;
        // The temporary folder may be on tmpfs.
        rpc::PoolRules { ephemeral: true, overcommit: Some(overcommit), ..Default::default() }
    }

    pub fn order(&self, volume: rpc::Volume) -> rpc::Create {
        rpc::Create {
            rules: Some(rpc::PoolRules { guest: !volume.provisioner.is_empty(), ..self.rules() }),
            volume: Some(volume),
            candidates: vec![candidate()],
            // Only root can give a directory to another user.
            owner: rustix::process::geteuid().as_raw(),
            group: rustix::process::getegid().as_raw(),
            mode: 0o777,
            ..Default::default()
        }
    }

    pub async fn create(&mut self, volume: rpc::Volume) -> Reply<rpc::Created> {
        call!(self, Create(self.order(volume)) -> Created)
    }

    pub async fn hand_out(&mut self, name: &str) -> Reply {
        call!(self, Settle(rpc::Settle { disk: self.disk(), volume: name.into(), handed_out: true }) -> Done).map(drop)
    }

    /// Makes a volume that is handed out, and has one file.
    pub async fn provide(&mut self, name: &str, directory: &str) {
        self.create(volume(name, directory)).await.unwrap();
        self.hand_out(name).await.unwrap();
        self.undergo(Deed::Write(directory)).await;
    }

    pub async fn adopt(&mut self, volume: rpc::Volume) -> Reply<rpc::Created> {
        call!(self, Adopt(rpc::Adopt { volume: Some(volume), candidate: Some(candidate()) }) -> Created)
    }

    pub async fn expand(&mut self, name: &str, bytes: u64) -> Reply {
        let (disk, rules) = (self.disk(), Some(self.rules()));
        call!(self, Expand(rpc::Expand { disk, volume: name.into(), bytes, rules, neighbours: Vec::new() }) -> Done)
            .map(drop)
    }

    pub async fn amend(&mut self, name: &str, change: Change) -> Reply {
        call!(self, Amend(rpc::Amend { disk: self.disk(), name: name.into(), change: Some(change) }) -> Done).map(drop)
    }

    pub async fn permit(&mut self, call: Call, terms: rpc::Permit) -> Reply {
        call!(self, Permit(rpc::Permit { call: Some(call), ..terms }) -> Done).map(drop)
    }

    pub async fn roll_back(&mut self, name: &str, terms: rpc::Permit) -> Reply {
        self.permit(Call::Settle(rpc::Settle { disk: self.disk(), volume: name.into(), handed_out: false }), terms)
            .await
    }

    /// For [`Self::release`] to send as it is, or with more.
    pub fn of(&self, name: &str, directory: &str) -> rpc::Release {
        rpc::Release { disk: self.disk(), volume: name.into(), directory: directory.into(), ..Default::default() }
    }

    pub async fn release_if(&mut self, call: rpc::Release, terms: rpc::Permit) -> Reply<rpc::Released> {
        call!(self, Permit(rpc::Permit { call: Some(Call::Release(call)), ..terms }) -> Released)
    }

    pub async fn release(&mut self, call: rpc::Release) -> Reply<rpc::Released> {
        self.release_if(call, Default::default()).await
    }

    pub async fn erase(&mut self, name: &str) -> Reply {
        call!(self, Erase(rpc::Erase { disk: self.disk(), volumes: vec![name.into()] }) -> Done).map(drop)
    }

    pub async fn purge(&mut self, id: &str, terms: rpc::Permit) -> Reply {
        self.permit(Call::Purge(rpc::Purge { disk: self.disk(), id: id.into() }), terms).await
    }

    pub async fn restore(&mut self, id: &str, claim: &str) -> Reply {
        let (disk, claim_namespace) = (self.disk(), "shop".into());
        call!(self, Restore(rpc::Restore { disk, id: id.into(), claim_namespace, claim_name: claim.into() }) -> Done)
            .map(drop)
    }

    pub async fn examine(&mut self, directory: &str, terms: rpc::Permit) -> rpc::Finding {
        let (pool_path, directories) = (POOL_PATH.into(), vec![directory.into()]);
        let call = rpc::Examine { pool_path, directories, others: terms.others, with_mounts: true };
        call!(self, Examine(call) -> Examined).unwrap().findings.remove(0)
    }

    /// The ticket of a move starts with "move", and seals the volume.
    pub fn departure(&self, name: &str, ticket: &str) -> rpc::Depart {
        let (seal, max_transfers) = (ticket.starts_with("move"), self.max_transfers);
        rpc::Depart {
            disk: self.disk(),
            volume: name.into(),
            ticket: ticket.into(),
            seal,
            max_transfers,
            revocable: false,
            ..Default::default()
        }
    }

    pub async fn depart(&mut self, name: &str, ticket: &str) -> Reply<rpc::Departure> {
        call!(self, Depart(self.departure(name, ticket)) -> Departure)
    }

    pub async fn arrive(&mut self, volume: rpc::Volume, ticket: &str, from: &rpc::Departure) -> Reply<rpc::Arrival> {
        let call = rpc::Arrive {
            create: Some(self.order(volume)),
            ticket: ticket.into(),
            totals: from.totals,
            sender_certificate: from.certificate.clone(),
            max_transfers: self.max_transfers,
            in_rounds: false,
            standby: None,
        };
        call!(self, Arrive(call) -> Arrival)
    }

    pub async fn send(&mut self, ticket: &str, to: &rpc::Arrival) -> Reply<rpc::Progress> {
        let rpc::Arrival { address, certificate, .. } = to.clone();
        call!(self, Send(rpc::Send { ticket: ticket.into(), address, certificate, ..Default::default() }) -> Progress)
    }

    pub async fn admit(&mut self, name: &str, ticket: &str) -> Reply<rpc::Created> {
        let (disk, handed_out) = (self.disk(), ticket.starts_with("move"));
        call!(self, Admit(rpc::Admit { disk, volume: name.into(), ticket: ticket.into(), handed_out }) -> Created)
    }

    pub async fn abort(&mut self, ticket: &str, disk: Option<rpc::DiskRef>, keep_whole_copy: bool) -> Reply {
        let terms = rpc::Permit { keep_whole_copy, ..Default::default() };
        self.permit(Call::Abort(rpc::Abort { disk, ticket: ticket.into() }), terms).await
    }
}

/// A disk that no node has.
pub fn other_disk() -> Option<rpc::DiskRef> {
    Some(rpc::DiskRef { pool_path: POOL_PATH.into(), id: holdfast_types::DiskId::from_bits(u128::MAX).to_string() })
}
