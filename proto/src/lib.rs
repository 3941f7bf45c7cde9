//! How Holdfast's processes talk: the gRPC service, the client of the Kubernetes API, the object through which agents
//! find the controller, and the probes, logs and signals of a server. It re-exports the values of `holdfast-types`.

pub mod api;
mod http;
mod leader;
pub mod process;
pub mod wire;

pub use holdfast_types::{
    Backend, DiskId, ERASING_FOLDER, InvalidName, InvalidPath, LEVEL, MAX_MESSAGE_BYTES, NodeName, ObjectName,
    PoolPath, RelativePath, STATE_FOLDER, TOKEN_AUDIENCE, VolumeName, custom_resource, eligibility,
    eligibility as fitness, is_unmounted, text,
};
pub use leader::{Leader, LeaderSpec};

/// The messages and the service of `holdfast.proto`. They gain fields and variants, which those of [`wire`] never do.
#[allow(missing_docs, reason = "generated code")]
pub mod rpc {
    pub use holdfast_types::rpc::*;

    tonic::include_proto!("holdfast.v1");
}
