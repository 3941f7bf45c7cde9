//! How the modelled agent refuses a call.

use holdfast_types::rpc::{Failure, FailureKind};

pub type Answer<T = ()> = Result<T, Failure>;

pub fn failure(kind: FailureKind, message: &str) -> Failure {
    Failure { kind: kind.into(), message: message.to_owned() }
}

pub fn refuse_if(is_refused: bool, kind: FailureKind, message: &str) -> Answer {
    if is_refused { Err(failure(kind, message)) } else { Ok(()) }
}
