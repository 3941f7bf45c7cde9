//! The agent's end of a pause.

use std::{
    io::BufReader,
    net::Shutdown,
    os::unix::net::UnixStream,
    thread::{self, JoinHandle},
    time::Duration,
};

use super::{Freezer, Line, PauseError, Request};

/// How late a guard may be before the agent thaws in its place.
const GRACE: Duration = Duration::from_secs(2);

/// Pods that are frozen. They go on when this is ended or dropped, or when their time is up.
pub struct Pause {
    line: Line,
    /// Waits for the guard's last word, and thaws the pods if none comes.
    watcher: Option<JoinHandle<Result<u64, PauseError>>>,
}

impl Freezer {
    /// Returns once every process of these pods has stopped.
    pub(crate) fn pause(&self, pods: &[String], most: Duration) -> Result<Pause, PauseError> {
        let stream = UnixStream::connect(self.socket()).or(Err(PauseError::NoGuard))?;
        let (line, mut answers) = (Line(BufReader::new(stream.try_clone()?)), Line(BufReader::new(stream)));
        let (freezer, pods) = (self.clone(), pods.to_vec());
        line.send(&Request { pods: pods.clone(), millis: most.as_millis() as u64 }).or(Err(PauseError::NoGuard))?;
        let mut answer = move || {
            answers.receive::<Result<u64, PauseError>>(most + GRACE).unwrap_or_else(|_| {
                freezer.thaw_noted(|pod| pods.contains(pod));
                Err(PauseError::NoGuard)
            })
        };
        answer()?;
        Ok(Pause { line, watcher: Some(thread::Builder::new().spawn(answer)?) })
    }

    /// Why no pod can be paused, if so. While there is no guard, it also thaws what one has left frozen.
    pub(crate) fn obstacle(&self) -> Option<PauseError> {
        let obstacle = self.pause(&[], GRACE).and_then(Pause::end).err();
        if UnixStream::connect(self.socket()).is_err() {
            self.thaw_noted(|_| true);
        }
        obstacle.filter(|it| *it != PauseError::Expired)
    }
}

impl Pause {
    /// Lets the pods go on, and says for how long they were paused, if they still were.
    pub fn end(mut self) -> Result<Duration, PauseError> {
        let _the_answer_says_why = self.line.send(&());
        let answer = self.watcher.take().and_then(|watcher| watcher.join().ok());
        answer.unwrap_or(Err(PauseError::NoGuard)).map(Duration::from_micros)
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        let _may_be_closed = self.line.0.get_ref().shutdown(Shutdown::Write);
    }
}
