//! Ways to crash the shipped product from outside, and the check of what a crash leaves.

mod audit;
pub mod election;
mod freezer;
mod loops;
mod outage;
mod process;
mod stepper;
mod stored;

pub use audit::Audit;
pub use freezer::{PauseWitness, paused_pods, wait_none_paused};
pub use outage::Outage;
pub use process::Process;
pub use stepper::{Step, Stepper, Steps};
pub(crate) use stored::entries;
pub(crate) use stored::on_host;
pub use stored::{Ledger, Stored};
