//! The guard and its client, on plain files that stand for a cgroup. The end-to-end tests have the real freezer.

use std::{
    fs,
    io::BufReader,
    os::unix::net::UnixListener,
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use super::{Freezer, Line, PauseError, Request, Server};

const POD: &str = "0a1b2c3d-0000-4000-8000-000000000001";
const LONG: Duration = Duration::from_secs(600);

struct Node {
    root: tempfile::TempDir,
    freezer: Freezer,
}

impl Node {
    fn new(events: &str) -> Self {
        let root = tempfile::tempdir().unwrap();
        let node = Self { freezer: Freezer::new(root.path(), root.path()), root };
        fs::create_dir_all(node.cgroup()).unwrap();
        for file in ["cgroup.controllers", "cgroup.procs"] {
            fs::write(node.root.path().join("sys/fs/cgroup/unified").join(file), "").unwrap();
        }
        fs::write(node.cgroup().join("cgroup.events"), events).unwrap();
        fs::write(node.cgroup().join("cgroup.freeze"), "0\n").unwrap();
        node
    }

    fn running() -> Self {
        Self::new("populated 1\nfrozen 1\n")
    }

    fn cgroup(&self) -> PathBuf {
        self.root.path().join(format!("sys/fs/cgroup/unified/kubepods/pod{POD}"))
    }

    fn pause(&self, most: Duration) -> Result<super::Pause, PauseError> {
        self.freezer.pause(&[POD.to_owned()], most)
    }

    /// Whether it is frozen, and whether it has a note.
    fn state(&self) -> (bool, bool) {
        let is_frozen = fs::read_to_string(self.cgroup().join("cgroup.freeze")).unwrap() == "1\n";
        (is_frozen, self.root.path().join("paused-v1").join(POD).exists())
    }

    fn await_thaw(&self) {
        let began = Instant::now();
        while self.state() != (false, false) {
            assert!(began.elapsed() < Duration::from_secs(60), "the pod stays paused");
            thread::sleep(Duration::from_millis(5));
        }
    }

    /// As a guard that is killed in a pause leaves it.
    fn freeze(&self) {
        self.freezer.freeze(&self.freezer.targets(&[POD.to_owned()]).unwrap()).unwrap();
    }
}

#[test]
fn a_pause_ends_when_it_is_ended_dropped_or_over_and_only_the_first_counts() {
    let node = Node::running();
    let guard = Server::start(node.freezer.clone()).unwrap();
    let pause = node.pause(LONG).unwrap();
    assert_eq!((node.state(), node.pause(LONG).err()), ((true, true), Some(PauseError::Frozen(POD.to_owned()))));
    assert!(node.state().0 && pause.end().is_ok() && node.state() == (false, false));

    drop(node.pause(LONG).unwrap());
    node.await_thaw();
    let late = node.pause(Duration::from_millis(300));
    node.await_thaw();
    assert!(late.and_then(super::Pause::end).is_err());

    let _pause = node.pause(LONG).unwrap();
    drop(guard);
    assert_eq!((node.state(), node.pause(LONG).err()), ((false, false), Some(PauseError::NoGuard)));
}

#[test]
fn a_pod_that_has_no_process_or_does_not_stop_is_not_taken_for_paused() {
    for (events, error) in [
        ("populated 0\nfrozen 0\n", PauseError::NoCgroup(POD.to_owned())),
        ("populated 1\nfrozen 0\n", PauseError::TooSlowToStop),
    ] {
        let node = Node::new(events);
        let _guard = Server::start(node.freezer.clone()).unwrap();
        assert_eq!(node.pause(Duration::from_secs(1)).err(), Some(error));
        node.await_thaw();
    }
}

#[test]
fn the_agent_or_the_next_guard_thaws_what_a_guard_has_left() {
    let node = Node::running();
    let listener = UnixListener::bind(node.freezer.socket()).unwrap();
    let pause = thread::scope(|scope| {
        scope.spawn(|| {
            let mut line = Line(BufReader::new(listener.accept().unwrap().0));
            line.receive::<Request>(LONG).unwrap();
            node.freeze();
            line.send(&Ok::<u64, PauseError>(0)).unwrap();
        });
        node.pause(LONG).unwrap()
    });
    node.await_thaw();
    assert_eq!(pause.end(), Err(PauseError::NoGuard));

    drop(listener);
    node.freeze();
    assert_eq!((node.freezer.obstacle(), node.state()), (Some(PauseError::NoGuard), (false, false)));
    node.freeze();
    let _guard = Server::start(node.freezer.clone()).unwrap();
    assert_eq!(node.state(), (false, false));
}

#[test]
fn a_cgroup_that_someone_else_has_frozen_stays_so() {
    let node = Node::running();
    fs::write(node.cgroup().join("cgroup.freeze"), "1\n").unwrap();
    let guard = Server::start(node.freezer.clone()).unwrap();
    assert_eq!(node.pause(LONG).err(), Some(PauseError::Frozen(POD.to_owned())));
    drop(guard);
    assert_eq!(node.state(), (true, false));
}
