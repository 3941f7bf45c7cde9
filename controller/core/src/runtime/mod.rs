//! What every reconciler works with: the state of a term, the queue of tasks, the ports through which it does I/O, and
//! the gate that it must pass to remove data.

pub(crate) mod copy_progress;
pub mod counters;
pub(crate) mod cut_attempts;
mod event;
pub mod gate;
pub(crate) mod memory;
mod message;
pub mod metric_labels;
mod outcome;
mod ports;
mod queue;
pub(crate) mod script;
pub(crate) mod standby_cycles;
mod state;

pub use event::{Event, InvolvedObject, REPORTER, Reason, Reporter};
pub use message::Message;
pub use outcome::{Error, Next, QUIET_WAIT, REMINDER};
pub use ports::{ApiError, CallError, Ports, Write};
pub use state::State;
