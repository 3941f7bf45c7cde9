//! The messages and the service as commit d24b753 has them, for programs that name every field or variant.
//!
//! A message that has not grown is the one of [`rpc`]. The others are the same bytes, less what they have gained.
#![allow(missing_docs, clippy::large_enum_variant, reason = "generated code")]

use crate::rpc;
pub use crate::rpc::*;

include!(concat!(env!("OUT_DIR"), "/wire/holdfast.v1.rs"));

fn recode<T: prost::Message + Default>(message: &impl prost::Message) -> T {
    T::decode(message.encode_to_vec().as_slice()).unwrap_or_default()
}

impl call::Request {
    /// The same request in the type that grows.
    pub fn into_rpc(self) -> Option<rpc::call::Request> {
        recode::<rpc::Call>(&Call { id: 0, request: Some(self) }).request
    }

    /// See [`rpc::call::Request::level`].
    pub fn level(&self) -> u32 {
        self.clone().into_rpc().map_or(0, |request| request.level())
    }
}

impl From<rpc::reply::Outcome> for reply::Outcome {
    fn from(outcome: rpc::reply::Outcome) -> Self {
        let reply: Reply = recode(&rpc::Reply { id: 0, outcome: Some(outcome) });
        reply.outcome.unwrap_or_else(|| Self::Failure(Failure::default()))
    }
}

impl Call {
    /// See [`rpc::Call::within_limit`].
    pub fn within_limit(id: u64, request: call::Request) -> Result<Self, Failure> {
        let call = Self { id, request: Some(request) };
        call.request.clone().and_then(call::Request::into_rpc).map(|it| rpc::Call::within_limit(id, it)).transpose()?;
        Ok(call)
    }
}

impl Reply {
    /// See [`rpc::Reply::within_limit`].
    pub fn within_limit(id: u64, outcome: reply::Outcome) -> Self {
        let reply = Self { id, outcome: Some(outcome) };
        recode::<rpc::Reply>(&reply).outcome.map_or(reply, |it| recode(&rpc::Reply::within_limit(id, it)))
    }
}
