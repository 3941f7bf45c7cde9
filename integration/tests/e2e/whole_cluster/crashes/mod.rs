//! Kills, power cuts, outages and partitions. Each test ends by showing that the work completes by itself.

mod absence;
mod failover;
mod kill_points;
mod moves;
mod outages;
mod quiet;
mod restore;
mod site;
mod soak;
mod sweep;
