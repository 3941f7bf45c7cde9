//! The streams that agents hold to the leader.

mod auth;
mod connection;
mod listener;
mod preauth;
mod server;
mod sessions;
#[cfg(test)]
mod tests;

pub use auth::Reviewer;
pub use server::{ServeError, Server};
pub use sessions::Sessions;
