//! `kubectl holdfast`. It talks only to the Kubernetes API, with the caller's own rights.

mod completion;
mod console;
mod disks;
mod doctor;
mod explain;
mod forget;
#[cfg(test)]
mod frozen;
mod install;
mod leftovers;
mod migrate;
mod output;
mod plan;
mod repair;
mod replace;
mod snapshot;
#[cfg(test)]
pub(crate) mod test_world;
mod uninstall;
mod volume_move;
mod volumes;
mod wait;

use std::path::PathBuf;

use holdfast_proto::{NodeName, ObjectName, PoolPath, VolumeName};
use kube::config::{KubeConfigOptions, Kubeconfig};

pub use self::completion::complete_for_kubectl;
use self::{
    console::Consent,
    leftovers::{
        list::{self, List},
        purge, restore,
    },
};
use crate::{
    model::{Claim, ObjectKey},
    reconcile::ApiError,
};

/// Shows, explains, moves and mends Holdfast's volumes. It talks only to the Kubernetes API, with your own rights.
#[derive(Debug, clap::Parser)]
#[command(name = "kubectl-holdfast", bin_name = "kubectl holdfast", version)]
pub struct Plugin {
    #[command(subcommand)]
    command: Command,
    /// The kubeconfig file to use.
    #[arg(long, global = true)]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use.
    #[arg(long, global = true)]
    context: Option<String>,
    /// The namespace of the claims. By default, that of the context.
    #[arg(long, short, global = true)]
    namespace: Option<ObjectName>,
    /// List the claims of every namespace.
    #[arg(long, short = 'A', global = true)]
    all_namespaces: bool,
    /// The namespace that Holdfast is installed in.
    #[arg(long, global = true, default_value = "holdfast-system")]
    holdfast_namespace: ObjectName,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// List volumes, with what they hold and how they are.
    Volumes(volumes::Options),
    /// List every node's disks, with their room and the claims that keep the node from being scaled down.
    Disks(disks::Options),
    /// Say why a claim or its pod is waiting, and what to do about it.
    Explain {
        /// The name of the PersistentVolumeClaim.
        claim: ObjectName,
    },
    /// Check the install, then have a pod write to a new volume on each node. With --dry-run, only check.
    Doctor(doctor::Options),
    /// List the deleted volumes that keepDeletedFor keeps.
    Trash(output::Output),
    /// List the data on the disks that has no PV and is not in the trash.
    Orphans(output::Output),
    /// Bind a deleted volume, or an orphan, to a claim again.
    Restore(restore::Options),
    /// Erase deleted volumes or orphans for good.
    Purge(purge::Options),
    /// Move a claim's volume to another node, once no pod uses it.
    Move {
        claim: ObjectName,
        #[command(flatten)]
        options: volume_move::Options,
    },
    /// Move every idle volume off a node, and say what keeps the rest there.
    Drain {
        node: NodeName,
        #[command(flatten)]
        options: volume_move::Options,
    },
    /// Pin PVs to where their data is now, and make PVs again from the records on the disks.
    Repair {
        /// Only these volumes.
        volumes: Vec<VolumeName>,
        /// Only data that is on this node. This decides between two nodes that show the same volume.
        #[arg(long)]
        node: Option<NodeName>,
        /// Also turn hostPath PVs into local ones, which have fsGroup and Velero backups. No data is copied.
        #[arg(long)]
        to_local: bool,
    },
    /// Check a switch from local-path-provisioner, and print the values and commands for it. It changes nothing.
    Migrate {
        /// Print only the chart values.
        #[arg(long)]
        values: bool,
    },
    /// Give up a node's disks that will not return. No data is erased.
    Forget {
        /// The node that held them, which need not exist any more.
        node: NodeName,
        /// Only the disk of this pool path.
        #[arg(long)]
        path: Option<PoolPath>,
    },
    /// Stop the controller, and take Holdfast's finalizers and node annotations off. No data is erased.
    Uninstall,
    /// Print a script with which a shell completes `kubectl-holdfast`.
    #[command(after_help = completion::HELP)]
    Completion { shell: clap_complete::Shell },
}

/// Why a command did not finish.
#[derive(Debug, thiserror::Error)]
pub enum PluginError {
    /// The kubeconfig is unusable.
    #[error("cannot use the kubeconfig; check --kubeconfig, --context and KUBECONFIG")]
    Kubeconfig(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// A request failed.
    #[error("cannot {0}: {1}")]
    Api(String, String),
    /// The result could not be printed.
    #[error("cannot write the output")]
    Output(#[source] std::io::Error),
    /// There is no config to check records against.
    #[error("namespace {0} has no valid ConfigMap holdfast-config; install Holdfast, or pass --holdfast-namespace")]
    NoConfig(String),
    /// The note of an interrupted repair is unusable.
    #[error("ConfigMap {0} is damaged, or from a later release; create the PV in it by hand, then delete it")]
    Journal(String),
    /// A name was given that nothing has.
    #[error(
        "no PV or Disk object of Holdfast's names {0}; check the name with `kubectl get pv,disks.holdfast.storage`"
    )]
    Unknown(String),
    /// The disk is not lost.
    #[error("every disk of {0} is present, so there is nothing to forget")]
    Present(String),
    /// The command cannot be carried out, for a reason that the text gives with its fix.
    #[error("{0}")]
    Refused(String),
    /// The plan was not confirmed.
    #[error("nothing was changed; answer y at a terminal, or pass --yes")]
    NotConfirmed,
    /// Some volumes need a person.
    #[error("{0} of the volumes could not be repaired; see above")]
    Left(usize),
    /// `doctor` has found something wrong.
    #[error("{0} of the checks failed; see above")]
    Unhealthy(usize),
    /// A signal has ended the command.
    #[error("interrupted")]
    Interrupted,
}

impl PluginError {
    /// What the process exits with. A wrong command line has 2.
    pub fn exit_code(&self) -> u8 {
        if matches!(self, Self::Interrupted) { 130 } else { 1 }
    }
}

/// Sends a request, and names its purpose if it fails.
async fn attempt<T>(
    purpose: impl std::fmt::Display,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, PluginError> {
    crate::cluster::request(request).await.map_err(|error| {
        let advice = if error == ApiError::Stale { "; run the command again" } else { "" };
        PluginError::Api(purpose.to_string(), format!("{error}{advice}"))
    })
}

async fn claim_named(client: &kube::Client, key: &ObjectKey) -> Result<Claim, PluginError> {
    let api = kube::Api::namespaced(client.clone(), key.namespace.as_str());
    let claim = attempt("read the claim", api.get_opt(key.name.as_str())).await?.and_then(Claim::digest);
    claim.ok_or_else(|| PluginError::Refused(format!("there is no claim {key}; check the name, and --namespace")))
}

impl Plugin {
    /// Runs the command.
    pub async fn run(self) -> Result<(), PluginError> {
        match self.command {
            Command::Completion { shell } => return completion::script(shell),
            Command::Explain { .. } | Command::Move { .. } if self.all_namespaces => {
                return Err(PluginError::Refused("a claim is named within one namespace; pass -n, not -A".to_owned()));
            }
            _ => {}
        }
        let (client, namespace) = self.connect().await.map_err(PluginError::Kubeconfig)?;
        let claim = |name| ObjectKey { namespace: namespace.clone(), name };
        let listed = (!self.all_namespaces).then_some(&namespace);
        match self.command {
            Command::Volumes(options) => volumes::run(&client, listed, &options).await,
            Command::Disks(options) => disks::run(&client, &options).await,
            Command::Explain { claim: name } => explain::run(&client, &claim(name)).await,
            Command::Doctor(options) => doctor::run(&client, &options, self.consent).await,
            Command::Uninstall => uninstall::run(&client, self.consent).await,
            Command::Completion { shell } => completion::script(shell),
            Command::Move { claim: name, options } => {
                volume_move::one(&client, claim(name), &options, self.consent).await
            }
            Command::Trash(output) => list::run(&client, List::Trash, listed, output).await,
            Command::Orphans(output) => list::run(&client, List::Orphans, listed, output).await,
            Command::Restore(options) => restore::run(&client, &namespace, options, self.consent).await,
            Command::Purge(options) => purge::run(&client, options, self.consent).await,
            Command::Drain { node, options } => volume_move::drain(&client, &node, &options, self.consent).await,
            Command::Repair { volumes, node, to_local } => {
                repair::run(&client, &plan::Scope { volumes, node, to_local }, self.consent).await
            }
            Command::Migrate { values } => migrate::run(&client, self.namespace.as_ref(), values).await,
            Command::Forget { node, path } => forget::run(&client, &node, path.as_ref(), self.consent).await,
        }
    }

    /// The client's default namespace is Holdfast's. The one beside it is the user's.
    async fn connect(&self) -> Result<(kube::Client, ObjectName), Box<dyn std::error::Error + Send + Sync>> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let mut config = match (&self.kubeconfig, &self.context) {
            (Some(path), _) => kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
            (None, Some(_)) => kube::Config::from_kubeconfig(&options).await?,
            (None, None) => kube::Config::infer().await?,
        };
        let own = std::mem::replace(&mut config.default_namespace, self.holdfast_namespace.to_string());
        Ok((holdfast_proto::api::client(config)?, self.namespace.clone().map_or_else(|| own.parse(), Ok)?))
    }
}
