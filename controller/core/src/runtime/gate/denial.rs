//! Why the gate keeps data.

use holdfast_types::rpc::FailureKind;

use crate::runtime::{CallError, Error};

/// Why data may not go.
#[derive(Debug)]
pub enum Denial {
    /// The text completes "because".
    Kept(String),
    /// What is under way has yet to make it safe. The text is a sentence.
    NotYet(String),
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Denial {
    fn from(error: E) -> Self {
        match error.into() {
            Error::Call(CallError::Failed { kind: FailureKind::InUse, message }) => Self::Kept(message),
            error => Self::Failed(error),
        }
    }
}

/// Completes "because".
pub fn named_by(other: impl std::fmt::Display) -> String {
    format!("PV {other} names the same files; delete that PV if it does not need them")
}
