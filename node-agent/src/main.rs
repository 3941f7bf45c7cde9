//! The command line of the agent and of helper pods.

use std::{net::IpAddr, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, bail};
use clap::Parser;
use holdfast_agent::{Agent, helper, link::Link, probe::probe};
use holdfast_proto::{
    NodeName,
    process::{LogOptions, Readiness, told_to_stop},
    text::with_causes,
};

/// Makes and erases Holdfast's volumes on one node.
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
    /// Serve the controller's calls. This is what the DaemonSet runs.
    Serve(Serve),
    /// Empty a disk's directory of condemned data. This is what a helper pod runs.
    Erase {
        /// The directory, which must be named "erasing".
        dir: PathBuf,
        /// End only when nothing has arrived for a second.
        #[arg(long)]
        linger: bool,
    },
    /// Do nothing until told to stop. This is what a placeholder pod runs.
    Hold,
    /// Write a file, sync it and read it back, to show that a volume works. The file stays.
    Probe {
        /// Where the volume is mounted.
        dir: PathBuf,
    },
}

#[derive(clap::Args)]
struct Serve {
    /// This Node's name.
    #[arg(long, env = "HOLDFAST_NODE")]
    node: NodeName,
    /// Where the node's root directory is mounted.
    #[arg(long, default_value = "/host")]
    host_root: PathBuf,
    /// A projected service account token with the audience holdfast.storage.
    #[arg(long, default_value = "/var/run/secrets/holdfast.storage/token")]
    token_file: PathBuf,
    /// Serve hard limits and block volumes, which needs a privileged container whose mounts reach the node.
    #[arg(long)]
    limits: bool,
    /// This pod's IP address, on which it receives volumes from other nodes.
    #[arg(long, env = "HOLDFAST_POD_IP")]
    pod_ip: Option<IpAddr>,
    /// The port of /healthz and /readyz.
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
        .context("cannot reach the node's files through --host-root")?
        .with_pod_ip(options.pod_ip);
    let client = holdfast_proto::api::client(kube::Config::incluster().context("the agent must run in a pod")?)?;
    let readiness = Readiness::default();
    let link = Link { node: options.node, token_file: options.token_file, agent, readiness: readiness.clone() };
    tokio::select! {
        result = told_to_stop() => Ok(result?),
        result = readiness.serve(options.health_port) => result.context("cannot serve --health-port"),
        never = link.hold(client) => match never {},
        never = link.agent.keep_up() => match never {},
    }
}

async fn erase(dir: PathBuf, linger: bool) -> anyhow::Result<()> {
    let linger = if linger { helper::LINGER } else { Duration::ZERO };
    tokio::select! {
        result = tokio::task::spawn_blocking(move || helper::keep_empty(&dir, linger)) => Ok(result??),
        _ = told_to_stop() => bail!("stopped by a signal before the folder was empty"),
    }
}
