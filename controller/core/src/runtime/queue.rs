//! Decides when tasks run.
//!
//! There is no pool of workers for a dead node to use up: a task that waits is just a future. What needs a
//! limit, the API server and each disk, has its own.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::Mutex,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use holdfast_types::util::{backoff, lock};
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until, timeout},
};

use super::{ApiError, Error, Next};
use crate::model::Task;

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// Bounds the age of a live read at the time that it is acted on.
pub const RUN_DEADLINE: Duration = Duration::from_secs(90);

#[derive(Default)]
pub struct Queue {
    woken: Mutex<BTreeSet<Task>>,
    bell: Notify,
}

/// A task that is running, or will run again.
struct Unsettled {
    since: Instant,
    failures: u32,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Running { woken_again: bool },
    Due(Instant),
}

#[derive(Default)]
struct Schedule {
    tasks: BTreeMap<Task, Unsettled>,
    timers: BTreeSet<(Instant, Task)>,
}

impl Queue {
    pub fn wake(&self, tasks: impl IntoIterator<Item = Task>) {
        lock(&self.woken).extend(tasks);
        self.bell.notify_one();
    }

    /// `work` is told for how long its task has been unsettled.
    pub async fn run(&self, work: &impl AsyncFn(Task, Duration) -> Result<Next, Error>) -> Infallible {
        let (mut schedule, mut running) = (Schedule::default(), FuturesUnordered::new());
        loop {
            let mut due = std::mem::take(&mut *lock(&self.woken));
            due.extend(
                schedule.timers.iter().take_while(|(at, _)| *at <= Instant::now()).map(|(_, task)| task.clone()),
            );
            for task in due {
                if let Some(waited) = schedule.start(&task) {
                    // Boxed at its first poll, so that the many tasks that end at once never exist together.
                    running.push(async move {
                        let result = Box::pin(timeout(RUN_DEADLINE, work(task.clone(), waited))).await;
                        (task, result.unwrap_or(Err(ApiError::Timeout.into())))
                    });
                }
            }
            let next_timer = schedule.timers.first().map(|(at, _)| *at);
            tokio::select! {
                biased;
                Some((task, result)) = running.next() => schedule.finish(task, result),
                () = self.bell.notified() => {}
                () = sleep_until(next_timer.unwrap_or_else(Instant::now)), if next_timer.is_some() => {}
            }
        }
    }
}

impl Schedule {
    /// Gives nothing if the task is running. It then runs once more, since it may have read the older state.
    fn start(&mut self, task: &Task) -> Option<Duration> {
        let now = Instant::now();
        let entry =
            self.tasks.entry(task.clone()).or_insert(Unsettled { since: now, failures: 0, phase: Phase::Due(now) });
        let Phase::Due(at) = entry.phase else {
            entry.phase = Phase::Running { woken_again: true };
            return None;
        };
        self.timers.remove(&(at, task.clone()));
        entry.phase = Phase::Running { woken_again: false };
        Some(now - entry.since)
    }

    fn finish(&mut self, task: Task, result: Result<Next, Error>) {
        let Some(mut entry) = self.tasks.remove(&task) else { return };
        entry.failures = if result.is_ok() { 0 } else { entry.failures.saturating_add(1) };
        let wait = match result {
            Ok(Next::After(wait)) => Some(wait),
            Ok(Next::Never) => {
                entry.since = Instant::now();
                None
            }
            Err(error) => {
                match error {
                    Error::Api(ApiError::Stale) => tracing::debug!("{task}: {error}"),
                    _ => tracing::warn!("{task}: {error}"),
                }
                Some(backoff(entry.failures, FIRST_RETRY, LONGEST_RETRY))
            }
        };
        let wait = if entry.phase == (Phase::Running { woken_again: true }) { Some(Duration::ZERO) } else { wait };
        if let Some(at) = wait.map(|wait| Instant::now() + wait) {
            self.timers.insert((at, task.clone()));
            self.tasks.insert(task, Unsettled { phase: Phase::Due(at), ..entry });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use tokio::time::sleep;

    use super::*;

    fn task(name: &str) -> Task {
        Task::Volume(name.parse().unwrap())
    }

    /// The times, in milliseconds, at which runs start while `script` wakes tasks.
    async fn starts(
        work: impl AsyncFn(Task) -> Result<Next, Error>,
        script: impl AsyncFn(&Queue),
    ) -> Vec<(Task, u128)> {
        let (queue, begun, log) = (Queue::default(), Instant::now(), RefCell::new(Vec::new()));
        let logged = async |task: Task, _| {
            log.borrow_mut().push((task.clone(), begun.elapsed().as_millis()));
            work(task).await
        };
        tokio::select! {
            never = queue.run(&logged) => match never {},
            () = script(&queue) => log.take(),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn wakes_during_a_run_cause_one_more_and_hold_up_no_other_task() {
        let slow = async |_| {
            sleep(Duration::from_secs(1)).await;
            Ok(Next::Never)
        };
        let script = async |queue: &Queue| {
            for name in ["a", "a", "a", "b"] {
                queue.wake([task(name)]);
                sleep(Duration::from_millis(100)).await;
            }
            sleep(Duration::from_secs(600)).await;
        };
        assert_eq!(starts(slow, script).await, [(task("a"), 0), (task("b"), 300), (task("a"), 1000)]);
    }

    #[tokio::test(start_paused = true)]
    async fn failures_back_off_and_never_give_up() {
        let script = async |queue: &Queue| {
            queue.wake([task("a")]);
            sleep(Duration::from_secs(3600)).await;
        };
        let starts = starts(async |_| Err(ApiError::Timeout.into()), script).await;
        let gaps: Vec<u128> = starts.windows(2).map(|pair| pair[1].1 - pair[0].1).collect();
        assert_eq!((&gaps[..3], gaps.last()), (&[250, 500, 1000][..], Some(&60_000)));
        assert!(starts.last().unwrap().1 > 3_500_000);
    }
}
