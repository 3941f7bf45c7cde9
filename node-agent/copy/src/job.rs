//! Runs one part of a transfer on a thread of its own.

use std::time::Duration;

use holdfast_types::rpc::Failure;
use tokio::sync::watch;

use crate::{classify::classify, error::CopyError, lease::LeaseGuard};

/// A thread whose outcome any number of calls can wait for.
#[derive(Clone, Debug)]
pub struct Job<T>(watch::Receiver<Option<Result<T, Failure>>>);

impl<T: Clone + Send + Sync + 'static> Job<T> {
    /// Starts the thread, which holds `watch` until it ends.
    pub fn start(
        watch: LeaseGuard,
        work: impl FnOnce(&LeaseGuard) -> Result<T, CopyError> + Send + 'static,
    ) -> Result<Self, CopyError> {
        let (tell, outcome) = watch::channel(None);
        let thread = std::thread::Builder::new().spawn(move || {
            let outcome = work(&watch).map_err(classify).map_err(Failure::from).inspect_err(|_| watch.mark_idle());
            drop(watch);
            tell.send_replace(Some(outcome));
        });
        thread.map(|_| Self(outcome)).or(Err(CopyError::System("start a thread")))
    }

    /// Gives nothing if the thread is still at work after a second.
    pub async fn outcome(&mut self) -> Result<Option<T>, CopyError> {
        match tokio::time::timeout(Duration::from_secs(1), self.0.wait_for(Option::is_some)).await {
            Ok(Ok(outcome)) => outcome.clone().transpose().map_err(CopyError::Relayed),
            Ok(Err(_)) => Err(CopyError::System("keep a transfer's thread running")),
            Err(_) => Ok(None),
        }
    }

    /// Whether the thread has its outcome.
    pub fn has_ended(&self) -> bool {
        self.0.borrow().is_some()
    }

    /// Whether both stand for the same thread.
    pub fn is(&self, other: &Self) -> bool {
        self.0.same_channel(&other.0)
    }
}
