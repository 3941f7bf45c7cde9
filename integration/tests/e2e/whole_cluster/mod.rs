//! Tests that run alone, because they evict controllers or change the install.

mod backup;
mod capacity_off;
mod config;
mod controllers;
mod crashes;
mod local_path;
mod local_path_config;
mod maintenance;
mod odd_cluster;
mod recreate_bounds;
mod retirement;
mod slow_moves;
mod slow_rounds;
mod snapshot_api;
mod standbys;
mod uninstall;

pub use maintenance::data_outlasts_a_drain;
