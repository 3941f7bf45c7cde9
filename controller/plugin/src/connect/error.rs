//! Why there is no connection.

use holdfast_proto::text::quoted;
use kube::config::{InClusterError, KubeconfigError};

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error(transparent)]
    Kubeconfig(#[from] KubeconfigError),
    #[error("it has no {0} named {name}", name = quoted(.1))]
    Unknown(&'static str, String),
    #[error("it names no server, and this is no pod with a service account")]
    NoServer(#[source] InClusterError),
    #[error("a group, UID or extra field to impersonate needs a user; add --as")]
    NobodyToImpersonate,
    #[error("cannot read the token in {0}")]
    TokenFile(String, #[source] std::io::Error),
    /// The URL is left out, since it may hold a password.
    #[error("{0} is not the URL of an http, https or socks5 proxy")]
    Proxy(&'static str),
    #[error("cannot run {0}, which gives the credentials ({1}). {2}")]
    Exec(String, std::io::Error, String),
    #[error(transparent)]
    Client(#[from] kube::Error),
}
