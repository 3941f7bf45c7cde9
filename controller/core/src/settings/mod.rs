//! Parses what admins write: the pools, and each class's parameters.

mod choice;
mod config;
pub mod known_keys;
mod local_path;
mod moves;
mod node_loss;
mod parameters;
mod pattern;
mod policy;
mod policy_keys;
mod pool;
pub mod quantity;
mod selector;
mod template;
mod template_budget;
mod text;
mod wish;
pub mod yaml;

pub use self::text::nearest;
pub use config::Config;
pub use local_path::LocalPath;
pub use moves::{Downtime, Moves};
pub use parameters::names as parameter_names;
pub use parameters::{LocalPathParameters, ParameterError, Parameters, VolumeType};
pub use pattern::{PathPattern, clean};
pub use policy::{Cleanup, ENDLESS, OnNodeLoss, OnNodeRetire, Policy, ProtectNode, duration, duration_text};
pub use policy_keys::PolicyKey;
pub use pool::{MAX_PATHS_PER_ENTRY, Nodes, Pool};
pub use template::{Absent, PatternError, PatternInput, render};
pub use wish::{Ruling, WISHES};
