//! Tests that run alone, because they evict controllers or change the install.

mod config;
mod controllers;
mod maintenance;

pub use maintenance::data_outlasts_a_drain;
