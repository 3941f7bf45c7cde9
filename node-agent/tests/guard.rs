//! The guard as a process.
#![cfg(test)]

use std::{
    fs,
    os::unix::net::UnixStream,
    path::Path,
    process::{Child, Command},
    thread::sleep,
    time::{Duration, Instant},
};

struct Guard(Child);

impl Guard {
    fn start(dir: &Path) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_holdfast-agent"));
        Self(command.arg("guard").arg("--host-root").arg(dir).arg("--run-dir").arg(dir).spawn().unwrap())
    }

    fn has_open(&self, dir: &Path) -> bool {
        let files = fs::read_dir(format!("/proc/{}/fd", self.0.id())).unwrap();
        files.flatten().any(|file| fs::read_link(file.path()).is_ok_and(|it| it == dir))
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

fn wait_until(what: &str, is_so: impl Fn() -> bool) {
    let began = Instant::now();
    while !is_so() {
        assert!(began.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        sleep(Duration::from_millis(10));
    }
}

#[test]
fn a_second_guard_on_a_node_serves_only_when_the_first_has_gone() {
    let temporary = tempfile::tempdir().unwrap();
    let dir = temporary.path().canonicalize().unwrap();
    let answers = || UnixStream::connect(dir.join("guard.sock")).is_ok();
    let first = Guard::start(&dir);
    wait_until("the first guard answers", answers);

    let (second, third) = (Guard::start(&dir), Guard::start(&dir));
    wait_until("the others wait for their turn", || second.has_open(&dir) && third.has_open(&dir));
    drop(second);
    assert!(answers());
    drop(first);
    wait_until("the third guard answers", answers);
}
