//! The cases of standbys and failovers. No pod is named, so nothing is paused.

use std::time::Duration;

use holdfast_types::rpc::{
    self,
    FailureKind::{Conflict, NoRoom, Transient},
    StandbyArrival, StandbyProgress, StandbyStep,
    amend::Change,
    permit::Call,
};

use super::{
    compare::cases,
    node::{GONE, Node, Reply, call, candidate, keep, volume},
    subject::{
        Deed::{RestartAgent, Write},
        ROOM,
    },
};

cases!(
    a_standby_follows_its_volume_and_an_idle_one_keeps_its_cut,
    a_failover_takes_the_generation_that_it_names_even_on_a_full_disk,
    a_group_gets_one_cut_and_needs_room_for_all,
    a_restart_of_either_agent_leaves_the_last_generation,
    a_standby_is_erased_or_goes_to_the_trash_as_an_old_copy,
    an_old_copy_is_not_mirrored_and_stays_one_in_the_trash,
    a_move_to_the_standby_brings_what_that_lacks,
);

const MOVE: &str = "move-1";
/// The times of a file that is newer than this do not prove it unchanged.
const FRESH: Duration = Duration::from_millis(2100);

impl Node {
    async fn mirror(&mut self, names: &[&str], call: rpc::SendStandbys) -> Reply<StandbyProgress> {
        let mirror = |name: &&str| rpc::Mirror {
            disk: self.disk(),
            volume: (*name).into(),
            id: format!("mirror-{name}"),
            rules: Some(self.rules()),
        };
        let call = rpc::SendStandbys { mirrors: names.iter().map(mirror).collect(), max_pause_millis: 2000, ..call };
        call!(self, SendStandbys(call) -> StandbyProgress)
    }

    async fn cut(&mut self, names: &[&str], cut: u64) -> Reply<StandbyProgress> {
        self.mirror(names, rpc::SendStandbys { cut, ..Default::default() }).await
    }

    async fn send_cut(&mut self, names: &[&str], cut: u64, to: &StandbyArrival) -> Reply {
        let (step, arrival) = (StandbyStep::Send.into(), Some(to.clone()));
        self.mirror(names, rpc::SendStandbys { step, cut, arrival, ..Default::default() }).await.map(drop)
    }

    async fn receive(&mut self, from: &Node, held: &StandbyProgress, is_sent: bool) -> Reply<StandbyArrival> {
        let standby = |it: &rpc::Mirrored| rpc::NewStandby {
            id: format!("standby-{}", it.volume.as_ref().unwrap().name),
            candidate: Some(candidate()),
            rules: Some(self.rules()),
            mirrored: Some(it.clone()),
            source_node: "a".into(),
            source_disk: from.report.disk_id.clone(),
        };
        let (standbys, sender_certificate) = (held.mirrored.iter().map(standby).collect(), held.certificate.clone());
        let call =
            rpc::ReceiveStandbys { standbys, cut: held.cut, sender_certificate, is_sent, neighbours: Vec::new() };
        call!(self, ReceiveStandbys(call) -> StandbyArrival)
    }

    async fn replicate(&mut self, to: &mut Node, names: &[&str], cut: u64) {
        let held = self.cut(names, cut).await.unwrap();
        let arrival = to.receive(self, &held, false).await.unwrap();
        self.send_cut(names, cut, &arrival).await.unwrap();
        assert!(to.receive(self, &held, true).await.unwrap().done);
    }

    fn wholes(&self) -> Vec<Option<u64>> {
        self.report.standbys.iter().map(|it| it.whole.map(|cut| cut.id)).collect()
    }

    fn arrival_from_standby(&self, cut: Option<u64>) -> rpc::Arrive {
        rpc::Arrive {
            create: Some(self.order(volume("pv", "db"))),
            ticket: MOVE.into(),
            totals: self.report.standbys.first().map_or(Some(Default::default()), |it| it.totals),
            standby: Some(rpc::StandbyRef { disk: self.disk(), id: "standby-pv".into(), cut }),
            ..Default::default()
        }
    }

    async fn fail_over(&mut self, cut: u64) -> Reply {
        call!(self, Arrive(self.arrival_from_standby(Some(cut))) -> Arrival).map(drop)
    }

    async fn discard_standby(&mut self, id: &str, keep: Option<rpc::Keep>) -> Reply {
        let call = rpc::DiscardStandby { disk: self.disk(), id: id.into(), keep };
        self.permit(Call::DiscardStandby(call), rpc::Permit::default()).await
    }
}

async fn a_standby_follows_its_volume_and_an_idle_one_keeps_its_cut(a: &mut Node, b: &mut Node) {
    a.provide("pv", "db").await;
    tokio::time::sleep(FRESH).await;
    a.replicate(b, &["pv"], 1).await;
    let (before, idle) = (b.report.standbys[0].whole.unwrap(), a.cut(&["pv"], 2).await.unwrap());
    assert!(b.receive(a, &idle, false).await.unwrap().done);
    assert!(b.report.standbys[0].whole.is_some_and(|it| it.id == 1 && it.at > before.at));

    a.undergo(Write("db")).await;
    let held = a.cut(&["pv"], 3).await.unwrap();
    let arrival = b.receive(a, &held, false).await.unwrap();
    assert_eq!((&arrival.has[..], b.wholes()), (&[1][..], vec![Some(1)]));
    assert_eq!(a.send_cut(&["pv"], 1, &arrival).await, Err(Transient));
    a.send_cut(&["pv"], 3, &arrival).await.unwrap();
    b.receive(a, &held, true).await.unwrap();
    assert!(b.wholes() == [Some(3)] && b.files().is_empty() && a.report.mirrors["mirror-pv"] == "pv");
}

async fn a_failover_takes_the_generation_that_it_names_even_on_a_full_disk(a: &mut Node, b: &mut Node) {
    a.provide("pv", "db").await;
    b.create(rpc::Volume { bytes: ROOM / 4 * 3, ..volume("other", "other") }).await.unwrap();
    assert_eq!(b.fail_over(1).await, Err(Conflict));
    a.replicate(b, &["pv"], 1).await;
    let taken = a.files();
    a.undergo(Write("db")).await;
    assert_eq!(b.fail_over(2).await, Err(Conflict));
    assert_eq!((b.fail_over(1).await, b.fail_over(1).await), (Ok(()), Ok(())));
    b.admit("pv", MOVE).await.unwrap();
    assert_eq!((b.files(), b.wholes()), (taken, vec![Some(1)]));
}

async fn a_group_gets_one_cut_and_needs_room_for_all(a: &mut Node, b: &mut Node) {
    a.provide("pv", "db").await;
    a.provide("second", "log").await;
    a.replicate(b, &["pv", "second"], 1).await;
    a.undergo(Write("log")).await;
    a.replicate(b, &["pv", "second"], 2).await;
    assert_eq!(b.wholes(), [Some(2), Some(2)]);

    a.expand("second", ROOM / 8 * 7).await.unwrap();
    a.undergo(Write("db")).await;
    let held = a.cut(&["pv", "second"], 3).await.unwrap();
    assert_eq!((b.receive(a, &held, false).await, b.wholes()), (Err(NoRoom), vec![Some(2), Some(2)]));
}

async fn a_restart_of_either_agent_leaves_the_last_generation(a: &mut Node, b: &mut Node) {
    a.provide("pv", "db").await;
    a.replicate(b, &["pv"], 1).await;
    a.undergo(Write("db")).await;
    let held = a.cut(&["pv"], 2).await.unwrap();
    let arrival = b.receive(a, &held, false).await.unwrap();
    a.undergo(RestartAgent).await;
    let unlevelled = rpc::SendStandbys { step: StandbyStep::Cut.into(), cut: 2, ..Default::default() };
    assert_eq!(a.mirror(&["pv"], unlevelled).await, Err(Transient));
    assert_eq!((a.send_cut(&["pv"], 2, &arrival).await, b.wholes()), (Err(Transient), vec![Some(1)]));
    a.replicate(b, &["pv"], 3).await;
    b.undergo(RestartAgent).await;
    assert_eq!(b.wholes(), [Some(3)]);
}

async fn a_standby_is_erased_or_goes_to_the_trash_as_an_old_copy(a: &mut Node, b: &mut Node) {
    a.provide("pv", "db").await;
    a.replicate(b, &["pv"], 1).await;
    assert_eq!((a.discard_standby("mirror-pv", None).await, a.erasing()), (Ok(()), vec!["mirror-pv"]));
    assert_eq!((b.discard_standby("standby-pv", None).await, b.erasing()), (Ok(()), vec!["standby-pv"]));
    assert!(b.report.trash.is_empty() && b.wholes().is_empty());

    a.replicate(b, &["pv"], 2).await;
    assert_eq!(b.discard_standby("standby-pv", keep()).await, Err(Transient));
    b.erase("standby-pv").await.unwrap();
    b.discard_standby("standby-pv", keep()).await.unwrap();
    b.discard_standby("standby-pv", keep()).await.unwrap();
    assert_eq!(b.report.old_copies, ["standby-pv-2"]);
    b.restore("standby-pv-2", "data").await.unwrap();
    assert_eq!(b.files(), ["standby-pv-2/0"]);
}

async fn an_old_copy_is_not_mirrored_and_stays_one_in_the_trash(a: &mut Node, _: &mut Node) {
    a.provide("pv", "db").await;
    a.amend("pv", Change::MarkOldCopy(rpc::Done {})).await.unwrap();
    assert_eq!(a.cut(&["pv"], 1).await, Err(Conflict));
    assert_eq!(a.release(rpc::Release { keep: keep(), ..a.of("pv", "db") }).await, GONE);
    assert!(a.report.old_copies == a.entries && a.entries.len() == 1 && a.report.deleted.is_empty());
}

async fn a_move_to_the_standby_brings_what_that_lacks(a: &mut Node, b: &mut Node) {
    a.provide("pv", "db").await;
    b.create(rpc::Volume { bytes: ROOM / 4 * 3, ..volume("other", "other") }).await.unwrap();
    a.replicate(b, &["pv"], 1).await;
    a.undergo(Write("db")).await;
    let last = rpc::Depart { in_rounds: true, ..a.departure("pv", MOVE) };
    let from = call!(a, Depart(rpc::Depart { seal: false, ..last.clone() }) -> Departure).unwrap();
    let (totals, sender_certificate) = (from.totals, from.certificate);
    // Only the room that the standby holds lets it in.
    let arrive = rpc::Arrive { totals, sender_certificate, in_rounds: true, ..b.arrival_from_standby(None) };
    let arrival = call!(b, Arrive(arrive.clone()) -> Arrival).unwrap();
    let files = a.files();
    a.send(MOVE, &arrival).await.unwrap();
    call!(a, Depart(last) -> Departure).unwrap();
    assert!(a.send(MOVE, &arrival).await.unwrap().done);
    assert!(call!(b, Arrive(arrive) -> Arrival).unwrap().whole);
    b.admit("pv", MOVE).await.unwrap();
    assert_eq!((b.files(), b.wholes()), (files, vec![Some(1)]));
}
