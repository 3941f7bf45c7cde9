//! The streams that agents hold to the leader.

mod auth;
mod server;
mod sessions;

pub use auth::Reviewer;
pub use server::{ServeError, Server};
pub use sessions::Sessions;
