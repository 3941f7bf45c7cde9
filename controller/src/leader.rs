//! The life of a replica: stand by, lead for a term, and stand by again.

use std::{
    convert::Infallible,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use futures::future::OptionFuture;
use holdfast_core::{
    model::{Change, snapshot::SnapshotApi},
    runtime::{InvolvedObject, State},
};
use holdfast_k8s::{
    Cluster, Events, HelperTemplate, config_map, election::Election, leader_object, local_path, request, watch::Watches,
};
use holdfast_proto::{
    ObjectName,
    process::{Readiness, told_to_stop},
};
use k8s_openapi::api::core::v1::{Pod, SELinuxOptions};
use kube::{Api, Client};

use crate::{
    agents::{Reviewer, ServeError, Server, Sessions},
    metrics::Endpoint,
};

/// What the chart passes to the controller.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// This pod's name: its identity in the election, and where helper pods get their image.
    #[arg(long, env = "HOLDFAST_POD_NAME")]
    pod_name: ObjectName,
    /// This pod's address, which agents dial.
    #[arg(long, env = "HOLDFAST_POD_IP")]
    pod_ip: IpAddr,
    /// The port that agents dial.
    #[arg(long, default_value_t = 9443)]
    agent_port: u16,
    /// The port of /healthz, /readyz and /metrics.
    #[arg(long, default_value_t = 8080)]
    health_port: u16,
    /// Serve VolumeSnapshots, whenever their CRDs are installed.
    #[arg(long, env = "HOLDFAST_SNAPSHOTS")]
    snapshots: bool,
    /// Only log the Events that every volume gets: ProvisioningSucceeded, Erasing and Trashed.
    #[arg(long, env = "HOLDFAST_NO_ROUTINE_EVENTS")]
    no_routine_events: bool,
    /// The seLinuxOptions of helper pods, as JSON.
    #[arg(long, value_parser = |text: &str| serde_json::from_str::<SELinuxOptions>(text))]
    helper_selinux_options: Option<SELinuxOptions>,
}

/// Why the controller cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    /// There is no service account to act as.
    #[error("the controller must run in a pod")]
    NotInCluster(#[from] kube::config::InClusterError),
    /// The service account's files are unusable.
    #[error("cannot set up the API client")]
    Client(#[from] kube::Error),
    /// The manifest was edited.
    #[error("this pod has no container named \"controller\" to take the helpers' image from")]
    NoImage,
    /// The probes' port is taken.
    #[error("cannot serve --health-port")]
    Probes(#[source] std::io::Error),
    /// Signal handlers cannot be set.
    #[error("cannot handle signals")]
    Signals(#[source] std::io::Error),
    /// See [`ServeError`].
    #[error(transparent)]
    Serve(#[from] ServeError),
}

/// Runs until SIGTERM.
pub async fn run(options: Options) -> Result<(), RunError> {
    let client = holdfast_proto::api::client(kube::Config::incluster()?)?;
    let (election, readiness) = (Election::new(&client, options.pod_name.to_string()), Readiness::default());
    let metrics = Endpoint::default();
    let result = tokio::select! {
        result = told_to_stop() => result.map_err(RunError::Signals),
        result = readiness.clone().serve_with(options.health_port, metrics.routes()) => result.map_err(RunError::Probes),
        Err(error) = stand(&client, &options, &election, &readiness, &metrics) => Err(error),
    };
    election.resign().await;
    result
}

async fn stand(
    client: &Client,
    options: &Options,
    election: &Election,
    readiness: &Readiness,
    metrics: &Endpoint,
) -> Result<Infallible, RunError> {
    let own_pod = own_pod(client, &options.pod_name).await;
    let subject = InvolvedObject::of(&own_pod);
    let helper = HelperTemplate::like(own_pod, options.helper_selinux_options.clone()).ok_or(RunError::NoImage)?;
    // A standby is ready too, or a rollout would wait for ever.
    readiness.set(true);
    loop {
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "standing by");
        let held = election.win().await;
        tracing::info!("leading");
        tokio::select! {
            biased;
            () = election.keep(held) => tracing::warn!("lost the lease"),
            result = lead(client, &subject, &helper, metrics, options) => result?,
        }
    }
}

async fn own_pod(client: &Client, name: &ObjectName) -> Pod {
    loop {
        match request(Api::default_namespaced(client.clone()).get(name.as_str())).await {
            Ok(pod) => return pod,
            Err(error) => tracing::warn!("cannot read this pod: {error}"),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// One term. Dropping the future stops all of its work at once.
async fn lead(
    client: &Client,
    own_pod: &InvolvedObject,
    helper: &HelperTemplate,
    metrics: &Endpoint,
    options: &Options,
) -> Result<(), ServeError> {
    let state = Arc::new(State::default());
    if !options.snapshots {
        state.observe(Change::SnapshotApi(SnapshotApi::SwitchedOff));
    }
    let leading = metrics.lead(&state);
    let sessions = Arc::new(Sessions::new(Arc::clone(&state)));
    let mut events = Events::new(own_pod.clone(), Arc::clone(&state.counters));
    events.writes_routine = !options.no_routine_events;
    let (watches, server) =
        (Watches::new(client, &state, &events), Server::bind(SocketAddr::new(options.pod_ip, options.agent_port))?);
    let cluster = Cluster { has_snapshots: options.snapshots, ..Cluster::new(client, helper, &*sessions, &events) };
    let spec = server.spec.clone();
    let work = async {
        watches.synced().await;
        config_map::load(client, &state).await;
        leading.synced();
        tracing::info!("serving");
        let (settings, settings_seen) = tokio::sync::watch::channel(None);
        tokio::join!(
            config_map::follow(client, &state, &events, &settings),
            local_path::follow(client, &state, &events, settings_seen),
            Box::pin(crate::self_service::serve(client, &state)),
            holdfast_core::reconcile::run(&state, &cluster)
        )
        .0
    };
    let background = async {
        tokio::join!(
            watches.run(),
            watches.follow_node_claims(),
            OptionFuture::from(options.snapshots.then(|| watches.follow_snapshots())),
            work,
            events.keep_writing(client),
            leader_object::keep_published(client, &spec, &events)
        )
        .0
    };
    tokio::select! {
        result = server.serve(Reviewer::new(client), Arc::clone(&sessions)) => result,
        never = background => match never {},
    }
}
