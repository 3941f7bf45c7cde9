//! What Holdfast's controller and agents share: the gRPC contract, the object through which agents find the
//! controller, values that are valid by construction, and the plumbing of a server process.

pub mod api;
mod backend;
pub mod fitness;
mod http;
mod leader;
mod level;
mod message_size;
mod names;
mod paths;
pub mod process;
pub mod text;
pub mod wire;

pub use backend::Backend;
pub use leader::{Leader, LeaderSpec};
pub use level::LEVEL;
pub use message_size::MAX_MESSAGE_BYTES;
pub use names::{DiskId, InvalidName, NodeName, ObjectName, VolumeName};
pub use paths::{InvalidPath, PoolPath, RelativePath, is_unmounted};

/// The messages and the service of `holdfast.proto`. They gain fields and variants, which those of [`wire`] never do.
#[allow(missing_docs, clippy::large_enum_variant, reason = "generated code")]
pub mod rpc {
    tonic::include_proto!("holdfast.v1");
}

/// The audience of an agent's token. The API server accepts no such token, so it is useless anywhere else.
pub const TOKEN_AUDIENCE: &str = "holdfast.storage";

/// The folder in each pool path that holds Holdfast's own state.
pub const STATE_FOLDER: &str = ".holdfast";

/// The folder in [`STATE_FOLDER`] that holds condemned data, and all that a helper pod sees.
pub const ERASING_FOLDER: &str = "erasing";

/// Defines a string that `$check` has passed, and may have normalised.
macro_rules! checked_string {
    ($(#[$doc:meta])* $name:ident, $error:ty, $check:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(std::sync::Arc<str>);

        impl $name {
            /// The checked text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::str::FromStr for $name {
            type Err = $error;

            fn from_str(text: &str) -> Result<Self, $error> {
                $check(text).map(|checked| Self(checked.into()))
            }
        }

        impl TryFrom<String> for $name {
            type Error = $error;

            fn try_from(text: String) -> Result<Self, $error> {
                text.parse()
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}
pub(crate) use checked_string;

/// Makes a struct with a `metadata` field a kind of Holdfast's API group.
#[macro_export]
macro_rules! custom_resource {
    ($type:ty, $kind:literal, $plural:literal, $scope:ty) => {
        impl k8s_openapi::Resource for $type {
            const API_VERSION: &str = "holdfast.storage/v1alpha1";
            const GROUP: &str = "holdfast.storage";
            const KIND: &str = $kind;
            const VERSION: &str = "v1alpha1";
            const URL_PATH_SEGMENT: &str = $plural;
            type Scope = $scope;
        }

        impl k8s_openapi::Metadata for $type {
            type Ty = k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

            fn metadata(&self) -> &Self::Ty {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut Self::Ty {
                &mut self.metadata
            }
        }
    };
}
