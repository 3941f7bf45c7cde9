//! What every reconciler works with: the state of a term, the queue of tasks, the ports through which it does I/O, and
//! the gate that it must pass to remove data.

pub(crate) mod copy_progress;
pub mod gate;
pub mod labels;
pub(crate) mod memory;
mod message;
mod notice;
mod outcome;
mod ports;
mod queue;
pub(crate) mod script;
mod state;
pub mod tally;

pub use message::Message;
pub use notice::{Notice, Reason, Subject, TELLER, Teller};
pub use outcome::{Error, Next, QUIET_WAIT, REMINDER};
pub use ports::{ApiError, CallError, Ports, Write};
pub use state::State;
