//! The reconcilers. Each observes the [`World`], asks a pure function for the next step, and acts through [`Ports`].
//!
//! | Task | Job |
//! |---|---|
//! | `claim` | Has a volume made and writes its PV, or says why not |
//! | `volume` | Reports on the volume's node and disk; has released data condemned, then removes the PV |
//! | `disk` | Settles pending volumes, keeps records true, lists orphans, and sees to it that condemned data is erased |
//! | `trash` | Purges the entries whose time has run out |
//! | `doubt` | Notes on a PV that its claim seems to ask for the data to be kept |
//! | `node` | Keeps autoscalers from removing a node that holds data |
//! | `recovery` | Lets replicas whose volumes are lost start again elsewhere |
//! | `capacity` | Tells the scheduler how much room each node has |
//! | `expansion` | Grows a volume whose claim asks for more |
//! | `survey` | Publishes a pool path's figures |
//! | `volume_move` | Moves a volume to another node |
//! | `request` | Restores or purges what an operator has named |
//! | `pod` | Has volumes follow a pod that cannot reach them, and sees a user's script to its end |
//!
//! Whichever of them wants data to go asks `gate`.

mod capacity;
mod claim;
mod copy_progress;
mod disk;
mod doubt;
mod expansion;
mod gate;
mod loss;
mod node;
mod notice;
mod offer;
mod placement;
mod pod;
mod ports;
pub mod preview;
mod queue;
mod recovery;
mod request;
mod script;
mod survey;
mod transfer;
mod trash;
mod volume;
mod volume_move;

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

pub use gate::Message;
use holdfast_proto::process::lock;
pub use loss::known_disks;
pub use notice::{Notice, Reason, Subject, TELLER, Teller};
pub use ports::{ApiError, CallError, Ports, Write};
pub use volume_move::obstacle as obstacle_to_moving;

use self::queue::Queue;
use crate::{
    metrics::Tally,
    model::{Change, Place, Task, World},
};

/// Events expire after an hour, so a wait that lasts is reported again.
pub const REMINDER: Duration = Duration::from_secs(10 * 60);

/// A wait this short is usual while a leader starts, and is not worth an Event.
const QUIET_WAIT: Duration = Duration::from_secs(2);

/// When a task should run again, if nothing wakes it before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Never,
    After(Duration),
}

impl Next {
    fn or_sooner(self, wait: Option<Duration>) -> Self {
        match (self, wait) {
            (Self::After(first), Some(wait)) => Self::After(first.min(wait)),
            (Self::Never, Some(wait)) => Self::After(wait),
            (next, None) => next,
        }
    }
}

/// A failed run. It is tried again, later each time and for ever.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Call(#[from] CallError),
}

/// All that one term as leader holds in memory. Losing it costs only time.
#[derive(Default)]
pub struct State {
    world: Mutex<World>,
    erasers: Mutex<BTreeMap<Place, disk::Memory>>,
    copy_progress: copy_progress::CopyProgress,
    listing: gate::Listing,
    queue: Queue,
    doubts: Mutex<doubt::Doubts>,
    pub tally: Arc<Tally>,
}

impl State {
    pub fn world(&self) -> MutexGuard<'_, World> {
        lock(&self.world)
    }

    pub fn observe(&self, change: Change) {
        let tasks = self.world().apply(change);
        self.wake(tasks);
    }

    pub fn wake(&self, tasks: impl IntoIterator<Item = Task>) {
        self.queue.wake(tasks);
    }

    /// Runs every task that is woken, and no task twice at once.
    pub async fn reconcile(&self, ports: &impl Ports) -> Infallible {
        let run = async |task: Task, waited: Duration| match &task {
            Task::Claim(key) => claim::reconcile(self, ports, key, waited).await,
            Task::Volume(name) if let Some(note) = doubt::due(self, name) => doubt::write(ports, note).await,
            Task::Volume(name) => volume::reconcile(self, ports, name, waited).await,
            Task::Disk(place) => disk::reconcile(self, ports, place).await,
            Task::Node(name) => node::reconcile(self, ports, name, waited).await,
            Task::Recovery(namespace) => recovery::reconcile(self, ports, namespace, waited).await,
            Task::Expansion(name) => expansion::reconcile(self, ports, name).await,
            Task::Survey(place) => survey::reconcile(self, ports, place, waited).await,
            Task::Trash(place) => trash::reconcile(self, ports, place).await,
            Task::Pod(key) => pod::reconcile(self, ports, key, waited).await,
            Task::Move(name) => volume_move::reconcile(self, ports, name, waited).await,
            Task::Request(name) => request::reconcile(self, ports, name, waited).await,
            Task::Capacity(node) => capacity::reconcile(self, ports, node.as_ref(), waited).await,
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
        self.queue.run(&run_and_close).await
    }
}
