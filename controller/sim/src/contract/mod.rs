//! One suite for the real agent and for the simulation's model of it, so that the two cannot drift apart.
//!
//! A case is written once, against two [`node::Node`]s, and states what it expects. It runs on two models and on two
//! real agents. Each run keeps a transcript of every reply, and of the node's report, records, strays and files after
//! every step. The two transcripts must be the same, but for what `transcript` leaves out. `random` does the same with
//! seeded sequences of calls, which state nothing. `coverage` fails if a request has no case.
//!
//! The model has these, and an agent on a temporary folder cannot be given them without privileges. They are compared
//! nowhere, and the end-to-end tests hold the real agent to them:
//!
//! - A disk that hangs, is full, is read-only or is unmounted. The cases lack room only by the pool's `overcommit`.
//! - A real mount. The cases write a mount table for the agent to read.
//! - Time: a transfer that is idle for 20 seconds, or forgotten after a minute.
//!
//! The model lacks these, so no history and no case has them:
//!
//! - Hard limits, scripts, several pool paths on a node, and usage figures.
//! - Crashes within a call, damaged records, malformed calls, and erasures that take time or fail.
//! - A folder above a volume's directory as a thing of its own, and the times that show a directory to be a copy.
//! - A bare `Release`, `Purge` or `Abort`. Only an agent of an earlier release is sent one, and the model panics.

mod coverage;
mod gate;
mod model;
mod moves;
mod node;
mod random;
mod real;
mod stream;
mod transcript;
mod trash;
mod volumes;

use std::pin::Pin;

use holdfast_types::rpc::{call::Request, reply::Outcome};

use self::{model::Model, node::Node, real::Real, transcript::Transcript};

const MI: u64 = 1 << 20;
/// What each node can promise.
const ROOM: u64 = 8 * MI;

type Pending<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

/// What pods, admins and bad luck do to a node. Each names a directory of the pool path.
#[derive(Clone, Copy, Debug)]
enum Deed<'a> {
    /// Makes it if it is not there.
    MakeDirectory(&'a str),
    /// Adds a file of one byte, if it is there.
    Write(&'a str),
    RemoveDirectory(&'a str),
    /// The first is made a symlink to the second.
    Symlink(&'a str, &'a str),
    /// A pod mounts the directory of this volume.
    StartPod(&'a str, &'a str),
    StopPod,
    RestartAgent,
}

/// A node's agent and its pool path, real or modelled.
trait Subject {
    fn answer(&mut self, request: Request) -> Pending<'_, Outcome>;

    fn undergo(&mut self, deed: Deed<'_>);

    /// The paths of the files that pods can see.
    fn files(&self) -> Vec<String>;
}

async fn play(subjects: [Box<dyn Subject>; 2], case: &impl AsyncFn(&mut Node, &mut Node)) -> Transcript {
    let (transcript, [a, b]) = (Transcript::default(), subjects);
    case(&mut Node::new("a", a, &transcript).await, &mut Node::new("b", b, &transcript).await).await;
    transcript
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

/// Runs a case on both. Where they differ, the real agent is right.
fn compare(case: impl AsyncFn(&mut Node, &mut Node)) {
    println!("on the real agent");
    let real = block_on(async { play([Box::new(Real::new()), Box::new(Real::new())], &case).await });
    println!("on the model");
    real.assert_same(&block_on(play(Model::pair(), &case)));
}

/// Makes a test of each of a file's cases, and `on_the_model`, which plays them all for `coverage`.
macro_rules! cases {
    ($($case:ident),+ $(,)?) => {
        mod on_both {
            $(#[test]
            fn $case() {
                super::super::compare(super::$case);
            })+
        }

        pub async fn on_the_model() -> Vec<super::Transcript> {
            vec![$(super::play(super::Model::pair(), &$case).await),+]
        }
    };
}
use cases;
