//! `kubectl holdfast`. It talks only to the Kubernetes API, with the caller's own rights.

mod api;
mod cli;
mod completion;
mod connect;
mod console;
mod disks;
mod doctor;
mod error;
mod explain;
mod failover;
mod forget;
#[cfg(test)]
mod frozen;
mod install;
mod load;
mod migrate;
mod output;
mod owner;
mod repair;
mod repair_plan;
mod replace;
mod run;
mod set;
mod snapshots;
mod target;
mod tenant;
mod trash;
mod uninstall;
mod volume_move;
mod volumes;
mod wait;

pub use cli::Plugin;
pub use completion::complete_for_kubectl;
pub use error::PluginError;
