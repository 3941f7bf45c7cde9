//! The state of a modelled node: its machine, its disks, and what its agent has in memory.

pub mod disk;
pub mod failure;
pub mod host;
pub mod registry;
pub mod standby;
