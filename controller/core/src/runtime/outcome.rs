//! How a run of a reconciler ends, and when the next is due.

use std::time::Duration;

use super::{ApiError, CallError};

/// Events expire after an hour, so a wait that lasts is reported again.
pub const REMINDER: Duration = Duration::from_secs(10 * 60);

/// A wait this short is usual while a leader starts, and is not worth an Event.
pub const QUIET_WAIT: Duration = Duration::from_secs(2);

/// When a task should run again, if nothing wakes it before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Never,
    After(Duration),
}

impl Next {
    pub fn or_sooner(self, wait: Option<Duration>) -> Self {
        match (self, wait) {
            (Self::After(first), Some(wait)) => Self::After(first.min(wait)),
            (Self::Never, Some(wait)) => Self::After(wait),
            (next, None) => next,
        }
    }
}

/// A failed run. It is tried again, later each time and for ever.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Call(#[from] CallError),
}
