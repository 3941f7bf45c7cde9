//! Hands each task to its reconciler.

use std::{convert::Infallible, time::Duration};

use super::{
    claim, disk, disk_request, expansion, failover, node_protection, pod, recreation, retirement, snapshot, standby,
    storage_capacity, survey, trash_expiry, volume_move, wishes,
};
use crate::{
    model::Task,
    runtime::{ApiError, Error, Ports, REPORTER, Reporter, State},
};

/// Runs every task that is woken, and no task twice at once.
pub async fn run(state: &State, ports: &impl Ports) -> Infallible {
    let run = async |task: Task, waited: Duration| match &task {
        Task::Claim(key) => claim::reconcile(state, ports, key, waited).await,
        Task::Volume(name) => wishes::reconcile(state, ports, name, waited).await,
        Task::Disk(place) => disk::reconcile(state, ports, place).await,
        Task::Node(name) => node_protection::reconcile(state, ports, name, waited).await,
        Task::Recovery(namespace) => recreation::reconcile(state, ports, namespace, waited).await,
        Task::Failover(namespace) => failover::reconcile(state, ports, namespace).await,
        Task::Standby(name) => standby::reconcile(state, ports, name, waited).await,
        Task::Expansion(name) => expansion::reconcile(state, ports, name).await,
        Task::Survey(place) => survey::reconcile(state, ports, place, waited).await,
        Task::Trash(place) => trash_expiry::reconcile(state, ports, place).await,
        Task::Pod(key) => pod::reconcile(state, ports, key, waited).await,
        Task::Move(name) => volume_move::reconcile(state, ports, name, waited).await,
        Task::Retirement => retirement::reconcile(state, ports).await,
        Task::Request(name) => disk_request::reconcile(state, ports, name, waited).await,
        Task::Snapshot(key) => snapshot::begin(state, ports, key, waited).await,
        Task::Content(name) => snapshot::reconcile(state, ports, name, waited).await,
        Task::Capacity(node) => storage_capacity::reconcile(state, ports, node.as_ref(), waited).await,
    };
    let run_and_close = async |task: Task, waited: Duration| {
        let reporter = Reporter::Task(task.clone());
        let outcome = REPORTER.scope(reporter.clone(), run(task, waited)).await;
        // A run that has lost a race has not had its say.
        if !matches!(outcome, Err(Error::Api(ApiError::Stale))) {
            ports.close(&reporter);
        }
        outcome
    };
    state.queue.run(&run_and_close).await
}
