//! Keeps each message within what the other end accepts. A larger one would end the stream, and all calls on it.

use prost::Message;

use crate::{
    rpc::{Call, Failure, FailureKind, Reply, call::Request, reply::Outcome},
    text::size,
};

/// The largest gRPC message that either end accepts.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// For the tag and the length of the message around a reply.
const ENVELOPE_BYTES: usize = 16;

impl Call {
    /// The call, or the failure that stands for its reply if it is too large to send.
    pub fn within_limit(id: u64, request: Request) -> Result<Self, Failure> {
        let call = Self { id, request: Some(request) };
        check("the call to the agent", &call).map(|()| call)
    }
}

impl Reply {
    /// The reply, with a failure in place of an outcome that is too large to send.
    pub fn within_limit(id: u64, outcome: Outcome) -> Self {
        let reply = Self { id, outcome: Some(outcome) };
        match check("the agent's reply", &reply) {
            Ok(()) => reply,
            Err(failure) => Self { id, outcome: Some(Outcome::Failure(failure)) },
        }
    }
}

fn check(what: &str, message: &impl Message) -> Result<(), Failure> {
    let bytes = message.encoded_len() + ENVELOPE_BYTES;
    if bytes <= MAX_MESSAGE_BYTES {
        return Ok(());
    }
    let (bytes, limit) = (size(bytes as u64), size(MAX_MESSAGE_BYTES as u64));
    let message =
        format!("{what} has {bytes}, and the limit of a message is {limit}; keep fewer volumes in one pool path");
    // The work may have been done, so the caller must not take this for a refusal.
    Err(Failure { kind: FailureKind::Transient.into(), message })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rpc::{DiskReport, Erasure, FindStrays, Usage};

    /// Each volume is in every list that has no cap of its own.
    fn worst_report(volumes: usize) -> Outcome {
        let volume = "v".repeat(240);
        let usage = Usage { volume: volume.clone(), bytes: u64::MAX, inodes: u64::MAX, exceeds_request: true };
        let erasure = Erasure { volume: volume.clone(), running: false, failure: "f".repeat(400) };
        Outcome::DiskReport(DiskReport {
            usage: vec![usage; volumes],
            erasures: vec![erasure; volumes],
            missing: vec![volume.clone(); volumes],
            volumes: vec![volume; volumes],
            ..DiskReport::default()
        })
    }

    #[test]
    fn ten_thousand_volumes_fit_and_a_larger_reply_names_the_limit() {
        assert!(matches!(Reply::within_limit(7, worst_report(10_000)).outcome, Some(Outcome::DiskReport(_))));
        let reply = Reply::within_limit(7, worst_report(13_000));
        assert!(matches!(reply, Reply { id: 7, outcome: Some(Outcome::Failure(it)) } if it.message.contains("16Mi")));
    }

    #[test]
    fn ten_thousand_directories_fit_and_a_larger_call_is_not_sent() {
        let call = |directories| {
            let sought = vec!["d".repeat(1024); directories];
            Call::within_limit(7, Request::FindStrays(FindStrays { sought, ..FindStrays::default() })).map(drop)
        };
        assert_eq!(call(10_000), Ok(()));
        assert!(call(17_000).unwrap_err().message.contains("16Mi"));
    }
}
