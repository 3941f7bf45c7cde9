//! The command line, with its help.

use holdfast_proto::{NodeName, ObjectName, PoolPath, VolumeName};

use crate::{
    connect,
    console::Consent,
    disks, doctor, failover, output, set,
    snapshots::{roll_back, take},
    target::Target,
    trash::{purge, restore},
    volume_move, volumes,
};

const COMPLETION_HELP: &str = "\
For `kubectl-holdfast <TAB>` in bash:
  source <(kubectl holdfast completion bash)

For `kubectl holdfast <TAB>`, in any shell in which kubectl completes:
  plugin=$(command -v kubectl-holdfast)
  ln -s \"$plugin\" \"$(dirname \"$plugin\")/kubectl_complete-holdfast\"";

/// Lists, explains, moves and repairs Holdfast's volumes. It talks only to the Kubernetes API, with your own rights.
#[derive(Debug, clap::Parser)]
#[command(name = "kubectl-holdfast", bin_name = "kubectl holdfast", version, args_override_self = true)]
pub struct Plugin {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// The namespace of the claims. By default, that of the context.
    #[arg(long, short, global = true)]
    pub(crate) namespace: Option<ObjectName>,
    /// List the claims of every namespace.
    #[arg(long, short = 'A', global = true)]
    pub(crate) all_namespaces: bool,
    /// The namespace that Holdfast is installed in. By default, the one that its ClusterRoleBinding names.
    #[arg(long, global = true, env = "HOLDFAST_NAMESPACE")]
    pub(crate) holdfast_namespace: Option<ObjectName>,
    #[command(flatten)]
    pub(crate) consent: Consent,
    #[command(flatten)]
    pub(crate) connection: Box<connect::Flags>,
}

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// List volumes, with their node, size, usage and health.
    Volumes(volumes::Options),
    /// List every node's disks, with their free space and the claims that keep the node from being scaled down.
    Disks(disks::Options),
    /// Say how a claim is protected, why it or its pod is waiting, and what to do about that.
    Explain {
        /// The name of a PersistentVolumeClaim, or pod/NAME or statefulset/NAME for all of its claims.
        claim: Target,
    },
    /// Change policies, such as keepDeletedFor=168h, for the volumes of some claims, of a namespace or of a class.
    Set(set::Options),
    /// Check the install, then have a pod write to a new volume on each node. With --dry-run, only check.
    Doctor(doctor::Options),
    /// List the deleted volumes that keepDeletedFor keeps.
    Trash(output::Output),
    /// List the data on the disks that has no PV and is not in the trash.
    Orphans(output::Output),
    /// Bring back deleted claims, or bind an orphan or a leaked directory to a claim, or an orphaned snapshot to a VolumeSnapshot.
    Restore(restore::Options),
    /// Erase deleted volumes, orphans or orphaned snapshots for good.
    Purge(purge::Options),
    /// Take VolumeSnapshots of one or more claims, all at the same instant.
    Snapshot(take::Options),
    /// List snapshots, with their node, age and size. Those that no VolumeSnapshot names are listed too.
    Snapshots(output::Output),
    /// Give an idle claim the data of a snapshot. The data that it has now goes to the trash.
    Rollback(roll_back::Options),
    /// Move a claim's volume to another node or disk. It is copied while its pods run, and switched once they have stopped.
    Move {
        /// The name of the PersistentVolumeClaim.
        claim: ObjectName,
        #[command(flatten)]
        options: volume_move::Options,
    },
    /// Move every idle volume off a node, or with --evict every volume, and say what keeps the rest there.
    Drain {
        /// The name of the Node.
        node: NodeName,
        /// Move only the volumes at this pool path.
        #[arg(long)]
        from_path: Option<PoolPath>,
        #[command(flatten)]
        options: volume_move::Options,
    },
    /// Go on with the standby of a claim whose volume is lost. This shows how old the standby is, and asks.
    Failover(failover::Options),
    /// Pin PVs to where their data is now, and make PVs again from the records on the disks.
    Repair {
        /// Repair only these PVs. An adopted hostPath PV that is named also gets the type Directory.
        volumes: Vec<VolumeName>,
        /// Use only data that is on this node. Give it when two nodes have a copy of the same volume.
        #[arg(long)]
        node: Option<NodeName>,
        /// Also turn hostPath PVs into local ones, which have fsGroup and Velero backups. No data is copied.
        #[arg(long)]
        to_local: bool,
        /// Give every adopted hostPath PV the type Directory, so that no pod starts on an empty stand-in.
        #[arg(long)]
        require_directory: bool,
    },
    /// Check a switch from local-path-provisioner, and print the values and commands for it. It changes nothing.
    Migrate {
        /// Print only the chart values.
        #[arg(long)]
        values: bool,
    },
    /// Give up a node's disks that will not return. No data is erased.
    Forget {
        /// The node that held the disks, which need not exist any more.
        node: NodeName,
        /// Give up only the disk at this pool path.
        #[arg(long)]
        path: Option<PoolPath>,
    },
    /// Stop the controller, and remove Holdfast's finalizers and node annotations. No data is erased.
    Uninstall,
    /// Print a script with which a shell completes `kubectl-holdfast`.
    #[command(after_help = COMPLETION_HELP)]
    Completion { shell: clap_complete::Shell },
}
