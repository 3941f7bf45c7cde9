//! Hands each task to its reconciler.

use std::{convert::Infallible, time::Duration};

use super::{
    capacity, claim, disk, doubt, expansion, node, pod, recovery, request, survey, trash, volume, volume_move,
};
use crate::{
    model::Task,
    runtime::{ApiError, Error, Ports, State, TELLER, Teller},
};

/// Runs every task that is woken, and no task twice at once.
pub async fn run(state: &State, ports: &impl Ports) -> Infallible {
    let run = async |task: Task, waited: Duration| match &task {
        Task::Claim(key) => claim::reconcile(state, ports, key, waited).await,
        Task::Volume(name) if let Some(note) = doubt::due(state, name) => doubt::write(ports, note).await,
        Task::Volume(name) => volume::reconcile(state, ports, name, waited).await,
        Task::Disk(place) => disk::reconcile(state, ports, place).await,
        Task::Node(name) => node::reconcile(state, ports, name, waited).await,
        Task::Recovery(namespace) => recovery::reconcile(state, ports, namespace, waited).await,
        Task::Expansion(name) => expansion::reconcile(state, ports, name).await,
        Task::Survey(place) => survey::reconcile(state, ports, place, waited).await,
        Task::Trash(place) => trash::reconcile(state, ports, place).await,
        Task::Pod(key) => pod::reconcile(state, ports, key, waited).await,
        Task::Move(name) => volume_move::reconcile(state, ports, name, waited).await,
        Task::Request(name) => request::reconcile(state, ports, name, waited).await,
        Task::Capacity(node) => capacity::reconcile(state, ports, node.as_ref(), waited).await,
    };
    let run_and_close = async |task: Task, waited: Duration| {
        let teller = Teller::Task(task.clone());
        let outcome = TELLER.scope(teller.clone(), run(task, waited)).await;
        // A run that has lost a race has not had its say.
        if !matches!(outcome, Err(Error::Api(ApiError::Stale))) {
            ports.close(&teller);
        }
        outcome
    };
    state.queue.run(&run_and_close).await
}
