//! Reaches the cluster that kubectl would reach, by the same way and as the same user.

mod error;
mod flags;
mod kubeconfig;
mod proxy;
mod transport;

use holdfast_proto::ObjectName;
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use kube::{Api, Client};

use self::error::ConnectError;
use crate::{PluginError, api::attempt, install::CONTROLLER};

pub use self::flags::Flags;

pub const DEFAULT_NAMESPACE: &str = "holdfast-system";

/// The client's default namespace is Holdfast's. The one beside it is the user's.
pub async fn open(
    flags: &Flags,
    installed_in: Option<&ObjectName>,
    namespace: Option<&ObjectName>,
) -> Result<(Client, ObjectName), PluginError> {
    flags.request_timeout.into_iter().for_each(holdfast_k8s::set_deadline);
    let config = kubeconfig::load(flags).map_err(unusable)?;
    let namespace = namespace.map_or_else(|| config.default_namespace.parse(), |it| Ok(it.clone()));
    let namespace = namespace.map_err(unusable)?;
    let client = transport::client(config).map_err(unusable)?;
    let installed_in = match installed_in {
        Some(name) => name.to_string(),
        None => find_install(&client).await?.unwrap_or_else(|| DEFAULT_NAMESPACE.to_owned()),
    };
    Ok((transport::with_namespace(client, installed_in), namespace))
}

fn unusable(error: impl std::error::Error + Send + Sync + 'static) -> PluginError {
    PluginError::Kubeconfig(Box::new(error))
}

/// A tenant could imitate any namespaced object of an install, but not this one.
async fn find_install(client: &Client) -> Result<Option<String>, PluginError> {
    let read = async {
        match Api::<ClusterRoleBinding>::all(client.clone()).get_opt(CONTROLLER).await {
            Err(kube::Error::Api(status)) if status.code == 403 => Ok(None),
            other => other,
        }
    };
    let subjects = attempt("reach the cluster", read).await?.and_then(|binding| binding.subjects);
    let account = subjects.into_iter().flatten().find(|it| it.kind == "ServiceAccount" && it.name == CONTROLLER);
    Ok(account.and_then(|it| it.namespace).filter(|name| name.parse::<ObjectName>().is_ok()))
}
