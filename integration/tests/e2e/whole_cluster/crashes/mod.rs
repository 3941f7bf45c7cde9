//! Kills, power cuts, outages and partitions. Each test ends by showing that the work completes by itself.

mod absence;
mod failover;
mod kill_points;
mod live_moves;
mod moves;
mod outages;
mod pauses;
mod quiet;
mod restore;
mod site;
mod snapshots;
mod soak;
mod standbys;
mod strides;
mod sweep;
