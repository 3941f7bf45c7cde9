//! The guard's end: one thread for each pause.

use std::{
    fs,
    io::{self, BufReader},
    os::unix::{fs::PermissionsExt, net::UnixListener},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use holdfast_proto::process::lock;

use super::{Freezer, Line, PauseError, Request, freezer::Targets};

const REQUEST_PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_micros(500);

/// The guard. Dropping it lets every paused pod go on.
#[derive(Debug)]
pub struct Server(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    freezer: Freezer,
    /// Held while pods are frozen, so that no two pauses have the same pod.
    is_stopped: Mutex<bool>,
}

impl Server {
    /// Thaws what an earlier guard has left frozen, and serves the agent from threads of its own.
    pub fn start(freezer: Freezer) -> io::Result<Self> {
        freezer.thaw_noted(|_| true);
        let _may_be_absent = fs::remove_file(freezer.socket());
        let listener = UnixListener::bind(freezer.socket())?;
        fs::set_permissions(freezer.socket(), fs::Permissions::from_mode(0o600))?;
        let shared = Arc::new(Shared { freezer, is_stopped: false.into() });
        let server = Self(Arc::clone(&shared));
        thread::Builder::new().spawn(move || {
            for stream in listener.incoming() {
                let shared = Arc::clone(&shared);
                let serve = |stream| thread::Builder::new().spawn(move || shared.serve(Line(BufReader::new(stream))));
                if let Err(error) = stream.and_then(serve) {
                    tracing::warn!("cannot answer the agent: {error}");
                    thread::sleep(Duration::from_secs(1));
                }
            }
        })?;
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        *lock(&self.0.is_stopped) = true;
        self.0.freezer.thaw_noted(|_| true);
    }
}

impl Shared {
    fn serve(&self, mut line: Line) {
        let Ok(request) = line.receive::<Request>(REQUEST_PATIENCE) else { return };
        let outcome = self.pause(&request, &mut line);
        let _the_agent_may_be_gone = line.send(&outcome);
    }

    /// Gives the length of the pause in microseconds, if it has held until the agent ended it.
    fn pause(&self, request: &Request, line: &mut Line) -> Result<u64, PauseError> {
        let is_stopped = lock(&self.is_stopped);
        if *is_stopped {
            return Err(PauseError::NoGuard);
        }
        let (targets, began) = (self.freezer.targets(&request.pods)?, Instant::now());
        let frozen = self.freezer.freeze(&targets);
        drop(is_stopped);
        let left = || Duration::from_millis(request.millis).checked_sub(began.elapsed()).filter(|it| !it.is_zero());
        let held = frozen.map_err(PauseError::from).and_then(|()| hold(&targets, line, left));
        // Under the lock, so that the note of the next pause is not taken for this one's.
        let _alone = lock(&self.is_stopped);
        self.freezer.thaw(&targets);
        held.map(|()| began.elapsed().as_micros() as u64)
    }
}

fn hold(targets: &Targets, line: &mut Line, left: impl Fn() -> Option<Duration>) -> Result<(), PauseError> {
    while !targets.are_frozen()? {
        left().ok_or(PauseError::TooSlowToStop)?;
        thread::sleep(POLL);
    }
    line.send(&Ok::<u64, PauseError>(0))?;
    line.receive::<()>(left().ok_or(PauseError::Expired)?).or(Err(PauseError::Expired))?;
    if targets.are_frozen()? { Ok(()) } else { Err(PauseError::Thawed) }
}
