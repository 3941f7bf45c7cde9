//! Connects to the cluster, and hands each command to its module.

use holdfast_core::model::ObjectKey;

use crate::{
    Plugin, PluginError,
    cli::Command,
    completion, connect, disks, doctor, explain, failover, forget, migrate, repair, repair_plan, set, snapshots,
    trash::{
        list::{self, List},
        purge, restore,
    },
    uninstall, volume_move, volumes,
};

impl Plugin {
    /// Runs the command.
    pub async fn run(self) -> Result<(), PluginError> {
        match self.command {
            Command::Completion { shell } => return completion::script(shell),
            Command::Explain { .. }
            | Command::Move { .. }
            | Command::Snapshot(_)
            | Command::Rollback(_)
            | Command::Failover(_)
                if self.all_namespaces =>
            {
                return Err(PluginError::Refused("a claim is named within one namespace; pass -n, not -A".to_owned()));
            }
            Command::Restore(ref options) if self.all_namespaces && options.all => {
                return Err(PluginError::Refused("--all restores one namespace; pass -n, not -A".to_owned()));
            }
            _ => {}
        }
        let (client, namespace) =
            connect::open(&self.connection, self.holdfast_namespace.as_ref(), self.namespace.as_ref()).await?;
        let claim = |name| ObjectKey { namespace: namespace.clone(), name };
        let listed = (!self.all_namespaces).then_some(&namespace);
        match self.command {
            Command::Volumes(options) => volumes::run(&client, listed, &options).await,
            Command::Disks(options) => disks::run(&client, &options).await,
            Command::Explain { claim: name } => explain::run(&client, &namespace, &name).await,
            Command::Set(options) => {
                let scope = set::Scope {
                    namespace: &namespace,
                    is_named: self.namespace.is_some(),
                    is_every: self.all_namespaces,
                };
                set::run(&client, scope, options, self.consent).await
            }
            Command::Doctor(options) => doctor::run(&client, &options, self.consent).await,
            Command::Uninstall => uninstall::run(&client, self.consent).await,
            Command::Completion { shell } => completion::script(shell),
            Command::Move { claim: name, options } => {
                volume_move::one(&client, claim(name), &options, self.consent).await
            }
            Command::Snapshot(options) => snapshots::take::run(&client, &namespace, options, self.consent).await,
            Command::Snapshots(output) => snapshots::list::run(&client, listed, output).await,
            Command::Rollback(options) => snapshots::roll_back::run(&client, &namespace, options, self.consent).await,
            Command::Failover(options) => failover::run(&client, &namespace, options, self.consent).await,
            Command::Trash(output) => list::run(&client, List::Trash, listed, output).await,
            Command::Orphans(output) => list::run(&client, List::Orphans, listed, output).await,
            Command::Restore(options) => restore::run(&client, &namespace, options, self.consent).await,
            Command::Purge(options) => purge::run(&client, options, self.consent).await,
            Command::Drain { node, from_path, options } => {
                volume_move::drain(&client, &node, from_path.as_ref(), &options, self.consent).await
            }
            Command::Repair { volumes, node, to_local, require_directory } => {
                let scope = repair_plan::Scope { volumes, node, to_local, require_directory };
                repair::run(&client, &scope, self.consent).await
            }
            Command::Migrate { values } => migrate::run(&client, self.namespace.as_ref(), values).await,
            Command::Forget { node, path } => forget::run(&client, &node, path.as_ref(), self.consent).await,
        }
    }
}
