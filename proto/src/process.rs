//! What both server processes need: logs, probes, signals and patient retries.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use axum::{Router, http::StatusCode, routing::get};
pub use holdfast_types::util::{backoff, lock, millis};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::http;

/// How to log.
#[derive(Debug, clap::Args)]
pub struct LogOptions {
    /// The form of each log line.
    #[arg(long, env = "HOLDFAST_LOG_FORMAT", default_value = "text", global = true)]
    log_format: LogFormat,
    /// The least severe level that is logged: error, warn, info, debug or trace.
    #[arg(long, env = "HOLDFAST_LOG_LEVEL", default_value = "info", global = true)]
    log_level: tracing::Level,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl LogOptions {
    /// Sends logs to standard error. Libraries stay at `warn`: their debug output includes tokens.
    pub fn install(&self) {
        let libraries = self.log_level.min(tracing::Level::WARN);
        let filter = EnvFilter::new(format!("{libraries},holdfast={}", self.log_level));
        let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(io::stderr);
        match self.log_format {
            LogFormat::Text => logs.init(),
            LogFormat::Json => logs.json().flatten_event(true).init(),
        }
    }
}

/// What `/readyz` answers.
#[derive(Clone, Debug, Default)]
pub struct Readiness(Arc<AtomicBool>);

impl Readiness {
    /// Changes the answer.
    pub fn set(&self, ready: bool) {
        self.0.store(ready, Ordering::Relaxed);
    }

    /// Serves `/healthz` and `/readyz`.
    pub async fn serve(self, port: u16) -> io::Result<()> {
        self.serve_with(port, Router::new()).await
    }

    /// Serves other routes beside those.
    pub async fn serve_with(self, port: u16, others: Router) -> io::Result<()> {
        let ready = move || {
            let ready = self.0.load(Ordering::Relaxed);
            async move { if ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE } }
        };
        let routes = others.route("/healthz", get(async || StatusCode::OK)).route("/readyz", get(ready));
        match http::serve(http::listen(port).await?, routes).await {}
    }
}

/// Completes on SIGTERM or SIGINT.
pub async fn told_to_stop() -> io::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping");
    Ok(())
}

/// Paces a watch that fails. The library's default waits up to a minute, which would outlast most outages.
#[derive(Debug, Default)]
pub struct WatchBackoff {
    failures: u32,
}

impl Iterator for WatchBackoff {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        self.failures = self.failures.saturating_add(1);
        Some(jittered(backoff(self.failures, Duration::from_millis(250), Duration::from_secs(8))))
    }
}

impl kube::runtime::utils::Backoff for WatchBackoff {
    fn reset(&mut self) {
        self.failures = 0;
    }
}

/// Between half of `wait` and all of it, so that a thousand agents do not retry in step.
pub fn jittered(wait: Duration) -> Duration {
    wait.mul_f32(0.5 + fastrand::f32() / 2.0)
}
