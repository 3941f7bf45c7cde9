//! The lives of moves and clones.

use super::{trees::*, *};

pub(super) const TICKET: &str = "move-1";
pub(super) const DIRECTORY: &str = "team/db";

fn with_ticket(ticket: &str) -> rpc::Release {
    rpc::Release { ticket: ticket.into(), ..Default::default() }
}

impl Node {
    pub(super) async fn depart(&self, name: &str, ticket: &str, seal: bool) -> Result<rpc::Departure, Failure> {
        let call = rpc::Depart {
            disk: self.disk(),
            volume: name.into(),
            ticket: ticket.into(),
            seal,
            max_transfers: 2,
            revocable: false,
            ..Default::default()
        };
        loop {
            let departure = call!(self, Depart(call.clone()) -> Departure)?;
            if departure.totals.is_some() {
                return Ok(departure);
            }
        }
    }

    pub(super) async fn arrive(
        &self,
        create: rpc::Create,
        ticket: &str,
        from: &rpc::Departure,
    ) -> Result<rpc::Arrival, Failure> {
        let (create, totals, sender_certificate) = (Some(create), from.totals, from.certificate.clone());
        let call = rpc::Arrive {
            create,
            ticket: ticket.into(),
            totals,
            sender_certificate,
            max_transfers: 1,
            in_rounds: false,
            standby: None,
        };
        call!(self, Arrive(call) -> Arrival)
    }

    async fn send(&self, to: rpc::Arrival, bytes_per_second: u64) -> Result<rpc::Progress, Failure> {
        let rpc::Arrival { address, certificate, .. } = to;
        call!(self, Send(rpc::Send { ticket: TICKET.into(), address, certificate, bytes_per_second, rest_millis: 0 }) -> Progress)
    }

    /// Copies the volume "pv" until it is whole.
    pub(super) async fn copy(&self, target: &Self, create: rpc::Create, seal: bool) -> Result<(), Failure> {
        loop {
            let mut departure = self.depart("pv", TICKET, seal).await?;
            if std::ptr::eq(self, target) {
                departure.certificate.clear();
            }
            match target.arrive(create.clone(), TICKET, &departure).await? {
                arrival if arrival.whole => return Ok(()),
                arrival => self.send(arrival, 0).await?,
            };
        }
    }

    async fn admit(&self, name: &str, handed_out: bool) -> Result<rpc::Created, Failure> {
        let call = rpc::Admit { disk: self.disk(), volume: name.into(), ticket: TICKET.into(), handed_out };
        call!(self, Admit(call) -> Created)
    }

    async fn abort(&self, disk: Option<rpc::DiskRef>) -> Result<rpc::Done, Failure> {
        call!(self, Abort(rpc::Abort { disk, ticket: TICKET.into() }) -> Done)
    }
}

pub(super) async fn pair() -> (Node, Node) {
    let source = Node::new();
    source.provide("pv", DIRECTORY).await;
    (source, Node::new())
}

#[tokio::test]
async fn a_move_keeps_every_attribute_and_leaves_one_copy() {
    for seed in 0..6 {
        let (source, target) = pair().await;
        generate(&source.path(DIRECTORY), seed, 60);
        // Nothing in the copy may inherit this.
        fs::create_dir_all(target.path("")).unwrap();
        set(&target.path(""), "system.posix_acl_default", &acl(77));
        let expected = snapshot(&source.path(DIRECTORY));
        source.copy(&target, order("pv", DIRECTORY), true).await.unwrap();
        assert_same(&expected, &source.path(".holdfast/leaving/pv"), seed);
        assert_eq!(target.list(""), [".holdfast"]);

        let created = target.admit("pv", true).await.unwrap();
        assert_eq!(target.admit("pv", true).await.unwrap(), created);
        assert!(!source.release("pv", DIRECTORY, with_ticket(TICKET)).await.unwrap());
        crate::helper::empty(&source.path(".holdfast/erasing")).unwrap();
        assert!(source.release("pv", DIRECTORY, with_ticket(TICKET)).await.unwrap());
        assert!(source.list(".holdfast/records").is_empty() && source.list("") == [".holdfast"]);

        let late = rpc::Departure { totals: Some(Default::default()), ..Default::default() };
        let arrival = target.arrive(order("pv", DIRECTORY), TICKET, &late).await.unwrap();
        assert_eq!((arrival.whole, arrival.created), (true, Some(created)));
        target.abort(None).await.unwrap();
        assert!(target.release("pv", DIRECTORY, with_ticket(TICKET)).await.unwrap());
        assert_same(&expected, &target.path(DIRECTORY), seed);
        let report = target.report().await;
        assert!(report.volumes == ["pv"] && report.transits.is_empty());
    }
}

#[tokio::test]
async fn a_clone_is_pending_and_its_source_stays_until_it_is_over() {
    for is_local in [true, false] {
        let (source, other) = pair().await;
        let target = if is_local { &source } else { &other };
        generate(&source.path(DIRECTORY), 9, 60);
        let expected = snapshot(&source.path(DIRECTORY));
        source.copy(target, order("clone", "clone"), false).await.unwrap();
        assert_eq!(kind(source.release("pv", DIRECTORY, Default::default()).await), FailureKind::Transient);
        assert_eq!(kind(source.depart("pv", "move-2", true).await), FailureKind::Transient);
        target.admit("clone", false).await.unwrap();
        source.abort(source.disk()).await.unwrap();
        assert_eq!(target.report().await.pending.len(), 1);
        assert_same(&expected, &target.path("clone"), is_local);
        assert_same(&expected, &source.path(DIRECTORY), is_local);
        source.release("pv", DIRECTORY, Default::default()).await.unwrap();
    }
}

#[tokio::test]
async fn volumes_in_transit_are_kept_from_other_calls_even_after_a_restart() {
    let (mut source, mut target) = pair().await;
    source.copy(&target, order("pv", DIRECTORY), true).await.unwrap();
    source.restart();
    target.restart();
    for node in [&source, &target] {
        node.settle("pv", false).await;
        node.settle("pv", true).await;
        let expand = rpc::Expand {
            disk: node.disk(),
            volume: "pv".into(),
            rules: Some(Default::default()),
            ..Default::default()
        };
        assert_eq!(kind(call!(node, Expand(expand) -> Done)), FailureKind::Transient);
        assert_eq!(kind(call!(node, Create(order("pv", DIRECTORY)) -> Created)), FailureKind::Transient);
        assert_eq!(kind(node.release("pv", DIRECTORY, Default::default()).await), FailureKind::Transient);
        assert_eq!(kind(node.depart("pv", "move-2", true).await), FailureKind::Transient);
        assert!(node.release("pv", DIRECTORY, with_ticket("move-2")).await.unwrap());
    }
    let (here, there) = (source.report().await, target.report().await);
    assert!(here.volumes == ["pv"] && here.missing.is_empty() && here.transits[0].sealed);
    assert!(there.volumes.is_empty() && there.pending.is_empty() && !there.transits[0].sealed);
    assert_eq!(there.space.unwrap().held, 2 + 2 * 2048, "two bytes, in two entries");
    let departure = source.depart("pv", TICKET, true).await.unwrap();
    assert_eq!(kind(target.arrive(order("pv", DIRECTORY), "move-2", &departure).await), FailureKind::Conflict);
    assert_eq!((source.read(".holdfast/leaving/pv"), target.read(".holdfast/staging/pv")), ("pv".into(), "pv".into()));
}

#[tokio::test]
async fn an_abort_in_mid_copy_stops_it_and_puts_the_source_back() {
    let (source, target) = pair().await;
    fs::write(source.path(DIRECTORY).join("large"), vec![1; 4 << 20]).unwrap();
    let departure = source.depart("pv", TICKET, true).await.unwrap();
    let arrival = target.arrive(order("pv", DIRECTORY), TICKET, &departure).await.unwrap();
    assert!(!source.send(arrival.clone(), 400_000).await.unwrap().done);
    assert_eq!(kind(target.admit("pv", true).await), FailureKind::Transient);

    fs::create_dir(target.path(".holdfast/erasing/pv")).unwrap();
    assert_eq!(kind(target.abort(target.disk()).await), FailureKind::Transient);
    fs::remove_dir(target.path(".holdfast/erasing/pv")).unwrap();
    target.abort(target.disk()).await.unwrap();
    assert!(target.list(".holdfast/records").is_empty() && target.list(".holdfast/erasing") == ["pv"]);
    std::net::TcpListener::bind(arrival.address).expect("nothing listens any more");

    fs::remove_file(source.path(DIRECTORY)).unwrap();
    fs::create_dir_all(source.path(DIRECTORY).join("written")).unwrap();
    assert_eq!(kind(source.abort(None).await), FailureKind::Conflict);
    fs::remove_dir(source.path(DIRECTORY).join("written")).unwrap();
    source.abort(None).await.unwrap();
    assert!(source.read(DIRECTORY) == "pv" && source.report().await.transits.is_empty());
}

#[tokio::test]
async fn a_mount_before_or_during_the_copy_stops_it() {
    let (source, target) = pair().await;
    source.mount("/data/pool/.holdfast/leaving/pv");
    assert_eq!(kind(source.depart("pv", TICKET, true).await), FailureKind::InUse);
    assert!(source.read(DIRECTORY) == "pv" && source.report().await.transits.is_empty());

    source.mount("/");
    source.depart("pv", TICKET, true).await.unwrap();
    source.mount("/data/pool/.holdfast/leaving/pv/sub");
    assert_eq!(kind(source.copy(&target, order("pv", DIRECTORY), true).await), FailureKind::InUse);
    assert_eq!(kind(target.admit("pv", true).await), FailureKind::Transient);
    // A seal that may have been copied is lifted only with its ticket, and nothing can stand in for the volume.
    assert_eq!(kind(source.depart("pv", TICKET, true).await), FailureKind::InUse);
    assert!(fs::metadata(source.path(DIRECTORY)).is_err() && fs::create_dir_all(source.path(DIRECTORY)).is_err());
    source.abort(None).await.unwrap();
    assert_eq!(source.read(DIRECTORY), "pv");
    target.abort(None).await.unwrap();
}

#[tokio::test]
async fn a_seal_that_is_kept_for_an_eviction_is_checked_again_and_can_be_lifted() {
    let (source, _) = pair().await;
    let (volume, ticket) = ("pv".to_owned(), TICKET.to_owned());
    let call = rpc::Depart { disk: source.disk(), volume, ticket, seal: true, max_transfers: 2, ..Default::default() };
    source.mount("/data/pool/.holdfast/leaving/pv");
    for _ in 0..2 {
        assert_eq!(kind(call!(source, DepartInUse(call.clone()) -> Departure)), FailureKind::InUse);
        assert!(fs::metadata(source.path(DIRECTORY)).is_err());
    }
    source.mount("/");
    source.depart("pv", TICKET, true).await.unwrap();
    source.abort(None).await.unwrap();
    assert_eq!(source.read(DIRECTORY), "pv");
}

#[tokio::test]
async fn half_a_seal_is_finished_or_lifted_but_never_released() {
    let (mut source, _) = pair().await;
    source.depart("pv", TICKET, true).await.unwrap();
    fs::remove_file(source.path(DIRECTORY)).unwrap();
    source.rename(".holdfast/leaving/pv", DIRECTORY);
    source.restart();
    assert!(source.release("pv", DIRECTORY, with_ticket(TICKET)).await.unwrap());
    assert_eq!(source.read(DIRECTORY), "pv");
    source.depart("pv", TICKET, true).await.unwrap();
    fs::remove_file(source.path(DIRECTORY)).unwrap();
    source.rename(".holdfast/leaving/pv", DIRECTORY);
    source.abort(None).await.unwrap();
    assert!(source.read(DIRECTORY) == "pv" && source.report().await.transits.is_empty());
}

#[tokio::test]
async fn an_abort_finishes_half_an_admission() {
    for steps in 1..=2 {
        let (source, mut target) = pair().await;
        source.copy(&target, order("pv", "db"), true).await.unwrap();
        target.rename(".holdfast/records/pv.pending", ".holdfast/records/pv.json");
        if steps == 2 {
            target.rename(".holdfast/staging/pv", "db");
        }
        target.restart();
        target.abort(target.disk()).await.unwrap();
        assert!(target.read("db") == "pv" && target.list(".holdfast/erasing").is_empty());
        target.admit("pv", true).await.unwrap();
    }
}

#[tokio::test]
async fn a_copy_whose_abort_was_cut_short_is_not_admitted_but_made_again() {
    let (source, target) = pair().await;
    source.copy(&target, order("pv", "db"), true).await.unwrap();
    target.rename(".holdfast/staging/pv", ".holdfast/erasing/pv");
    assert_eq!(kind(target.admit("pv", true).await), FailureKind::Transient);
    source.copy(&target, order("pv", "db"), true).await.unwrap();
    fs::create_dir(target.path("db")).unwrap();
    assert_eq!(kind(target.admit("pv", true).await), FailureKind::Conflict);
    fs::remove_dir(target.path("db")).unwrap();
    target.admit("pv", true).await.unwrap();
    assert_eq!(target.read("db"), "pv");
}

#[tokio::test]
async fn slots_and_room_are_checked_before_anything_changes() {
    let (source, target) = pair().await;
    call!(source, Create(order("new", "new")) -> Created).unwrap();
    assert_eq!(kind(source.depart("new", "move-2", true).await), FailureKind::Transient);
    source.settle("new", true).await;
    let departure = source.depart("pv", "clone-1", false).await.unwrap();
    source.depart("pv", "clone-2", false).await.unwrap();
    assert_eq!(kind(source.depart("new", "move-2", true).await), FailureKind::Busy);
    assert!(source.path("new").exists());

    let mut guest = order("a", "a");
    guest.rules.as_mut().unwrap().guest = true;
    let huge = rpc::Departure { totals: Some(rpc::Totals { bytes: 1 << 60, entries: 1 }), ..departure.clone() };
    assert_eq!(kind(target.arrive(guest, TICKET, &huge).await), FailureKind::NoRoom);
    target.arrive(order("a", "a"), TICKET, &departure).await.unwrap();
    assert_eq!(kind(target.arrive(order("a", "a"), TICKET, &huge).await), FailureKind::NoRoom);
    assert_eq!(kind(target.arrive(order("b", "b"), "move-2", &departure).await), FailureKind::Busy);
    assert_eq!(target.list(".holdfast/records"), ["a.pending"]);
    target.abort(None).await.unwrap();
}

#[tokio::test]
async fn a_new_sender_replaces_the_listener_and_only_agents_ports_are_dialled() {
    let (mut source, target) = pair().await;
    let departure = source.depart("pv", TICKET, true).await.unwrap();
    let old = target.arrive(order("pv", "db"), TICKET, &departure).await.unwrap();
    source.restart();
    source.depart("pv", TICKET, true).await.unwrap();
    assert!(source.send(old.clone(), 0).await.is_err());

    let bystander = std::net::TcpListener::bind((own_address(), 0)).unwrap();
    bystander.set_nonblocking(true).unwrap();
    for address in [bystander.local_addr().unwrap().to_string(), "no address".into()] {
        assert_eq!(kind(source.send(rpc::Arrival { address, ..old.clone() }, 0).await), FailureKind::Invalid);
    }
    assert!(bystander.accept().is_err());
    source.copy(&target, order("pv", "db"), true).await.unwrap();
}
