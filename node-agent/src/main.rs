//! The command line of the agent and of helper pods.

use std::{
    fs::{File, TryLockError},
    net::IpAddr,
    path::{Path, PathBuf},
    pin::pin,
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, bail};
use clap::Parser;
use holdfast_agent::{
    Agent,
    guard::{self, Freezer},
    helper,
    link::Link,
    probe::probe,
    removal,
};
use holdfast_proto::{
    NodeName,
    process::{LogOptions, Readiness, told_to_stop},
    text::with_causes,
};

/// Less than the grace period of the agent's pod.
const TIME_TO_STOP: Duration = Duration::from_secs(8);
const GUARD_STARTS_WITHIN: Duration = Duration::from_secs(30);
const RUN_DIR: &str = "/run/holdfast";

/// The node agent of Holdfast, which makes, copies and erases local volumes on one Kubernetes node.
///
/// Holdfast's DaemonSet and the pods that its controller creates run these commands. To manage volumes yourself, use
/// `kubectl holdfast`.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logs: LogOptions,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Connect to the controller, and carry out its requests on this node. DaemonSet holdfast-agent runs this.
    Serve(Serve),
    /// Pause pods for the agent's snapshots, and see that they go on in time. DaemonSet holdfast-agent runs this too.
    Guard {
        /// The directory below which the node's /sys/fs/cgroup is mounted in this container.
        #[arg(long, default_value = "/host")]
        host_root: PathBuf,
        /// A directory on the node that the agent has too, for the socket and the notes of paused pods.
        #[arg(long, default_value = RUN_DIR)]
        run_dir: PathBuf,
    },
    /// Erase the data of deleted volumes that waits in a pool path's .holdfast/erasing. A helper pod runs this.
    Erase {
        /// The directory to empty. Any that is not named "erasing" is refused.
        dir: PathBuf,
        /// Keep running until no more data has arrived in the directory for a second.
        #[arg(long)]
        linger: bool,
    },
    /// Do nothing until stopped. A placeholder pod, which stands in for a workload before a move, runs this.
    Hold,
    /// Write a file, sync it and read it back, to show that a volume works. `kubectl holdfast doctor` runs this.
    Probe {
        /// Where the volume is mounted. The file, holdfast-probe, stays there.
        dir: PathBuf,
    },
}

#[derive(clap::Args)]
struct Serve {
    /// The name of the Node that this agent runs on.
    #[arg(long, env = "HOLDFAST_NODE")]
    node: NodeName,
    /// Where the node's root directory is mounted in this container.
    #[arg(long, default_value = "/host")]
    host_root: PathBuf,
    /// The directory that the guard has too.
    #[arg(long, default_value = RUN_DIR)]
    run_dir: PathBuf,
    /// The file with a projected service account token, whose audience must be holdfast.storage.
    #[arg(long, default_value = "/var/run/secrets/holdfast.storage/token")]
    token_file: PathBuf,
    /// Enable hard size limits and block volumes. The container must be privileged, and its mounts must propagate
    /// to the node.
    #[arg(long)]
    limits: bool,
    /// This pod's IP address, on which the agent receives volumes from other nodes.
    #[arg(long, env = "HOLDFAST_POD_IP")]
    pod_ip: Option<IpAddr>,
    /// The port on which to serve /healthz and /readyz.
    #[arg(long, default_value_t = 8080)]
    health_port: u16,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    cli.logs.install();
    match run(cli.command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{}", with_causes(error.as_ref()));
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = match command {
        Command::Serve(options) => runtime.block_on(serve(options)),
        Command::Guard { host_root, run_dir } => runtime.block_on(stand_guard(&host_root, &run_dir)),
        Command::Erase { dir, linger } => runtime.block_on(erase(dir, linger)),
        Command::Hold => runtime.block_on(told_to_stop()).map_err(Into::into),
        Command::Probe { dir } => probe(&dir).map_err(Into::into),
    };
    // Disk work is safe to cut off anywhere, and a hung disk must not hold up the exit.
    runtime.shutdown_background();
    result
}

async fn serve(options: Serve) -> anyhow::Result<()> {
    let agent = Agent::new(&options.host_root, options.limits)
        .context("cannot open the node's root directory at --host-root")?
        .with_pod_ip(options.pod_ip)
        .with_freezer(Freezer::new(&options.host_root, &options.run_dir).expecting_guard_within(GUARD_STARTS_WITHIN));
    let client = holdfast_proto::api::client(
        kube::Config::incluster().context("the agent must run in a pod, but has found no in-cluster configuration")?,
    )?;
    let readiness = Readiness::default();
    let link = Link { node: options.node, token_file: options.token_file, agent, readiness: readiness.clone() };
    tokio::select! {
        result = told_to_stop() => result?,
        result = readiness.serve(options.health_port) => result.context("cannot serve /healthz and /readyz on --health-port")?,
        never = link.hold(client.clone()) => match never {},
        never = link.agent.keep_up() => match never {},
    }
    if tokio::time::timeout(TIME_TO_STOP, link.agent.stop(removal::is_under_way(&client))).await.is_err() {
        tracing::error!("a disk does not answer, so a volume on it may stay sealed until Holdfast is installed again");
    }
    Ok(())
}

async fn stand_guard(host_root: &Path, run_dir: &Path) -> anyhow::Result<()> {
    let mut stop = pin!(told_to_stop());
    // A second guard on the node would take the socket, and leave none that answers when it goes.
    let turn = File::open(run_dir).context("cannot open --run-dir")?;
    while matches!(turn.try_lock(), Err(TryLockError::WouldBlock)) {
        if let Ok(stopped) = tokio::time::timeout(Duration::from_millis(200), &mut stop).await {
            return Ok(stopped?);
        }
    }
    let server = guard::Server::start(Freezer::new(host_root, run_dir));
    let _thaws_when_dropped = server.context("cannot listen for the agent in --run-dir")?;
    Ok(stop.await?)
}

async fn erase(dir: PathBuf, linger: bool) -> anyhow::Result<()> {
    let linger = if linger { helper::LINGER } else { Duration::ZERO };
    tokio::select! {
        result = tokio::task::spawn_blocking(move || helper::keep_empty(&dir, linger)) => Ok(result??),
        _ = told_to_stop() => bail!("a signal stopped the helper before the directory was empty"),
    }
}
