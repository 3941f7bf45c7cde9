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
    // Each is boxed, or every task that waits would take the memory of the largest.
    let run = async |task: Task, waited: Duration| match &task {
        Task::Claim(key) => Box::pin(claim::reconcile(state, ports, key, waited)).await,
        Task::Volume(name) => Box::pin(wishes::reconcile(state, ports, name, waited)).await,
        Task::Disk(place) => Box::pin(disk::reconcile(state, ports, place)).await,
        Task::Node(name) => Box::pin(node_protection::reconcile(state, ports, name, waited)).await,
        Task::Recovery(namespace) => Box::pin(recreation::reconcile(state, ports, namespace, waited)).await,
        Task::Failover(namespace) => Box::pin(failover::reconcile(state, ports, namespace)).await,
        Task::Standby(name) => Box::pin(standby::reconcile(state, ports, name, waited)).await,
        Task::Expansion(name) => Box::pin(expansion::reconcile(state, ports, name)).await,
        Task::Survey(place) => Box::pin(survey::reconcile(state, ports, place, waited)).await,
        Task::Trash(place) => Box::pin(trash_expiry::reconcile(state, ports, place)).await,
        Task::Pod(key) => Box::pin(pod::reconcile(state, ports, key, waited)).await,
        Task::Move(name) => Box::pin(volume_move::reconcile(state, ports, name, waited)).await,
        Task::Retirement => Box::pin(retirement::reconcile(state, ports)).await,
        Task::Request(name) => Box::pin(disk_request::reconcile(state, ports, name, waited)).await,
        Task::Snapshot(key) => Box::pin(snapshot::begin(state, ports, key, waited)).await,
        Task::Content(name) => Box::pin(snapshot::reconcile(state, ports, name, waited)).await,
        Task::Capacity(node) => Box::pin(storage_capacity::reconcile(state, ports, node.as_ref(), waited)).await,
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
