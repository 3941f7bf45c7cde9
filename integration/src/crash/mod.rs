//! Ways to crash the shipped product from outside, and the check of what a crash leaves.

mod audit;
pub mod election;
mod outage;
mod process;
mod stepper;

pub use audit::{Audit, Ledger, Stored};
pub use outage::Outage;
pub use process::Process;
pub use stepper::{Step, Stepper, Steps};
