//! The reconcilers. Each reads the cache, asks a pure function for the next step, and acts through `Ports`.
//!
//! | Module | Job |
//! |---|---|
//! | `claim` | Has a volume made and writes its PV, or says why not |
//! | `volume` | Reports on the volume's node and disk; has released data set aside, then removes the PV |
//! | `disk` | Settles pending volumes, keeps records true, lists orphans, and has data erased that was set aside |
//! | `trash_expiry` | Purges the entries whose time has run out |
//! | `wishes` | Notes on a PV what its claim asks for, and what a restore needs of that claim |
//! | `node_protection` | Keeps autoscalers from removing a node that holds data |
//! | `node_hold` | Holds up a removal that Karpenter has begun, and taints a node whose pod is evicted for a move |
//! | `retirement` | Has volumes leave the nodes that retire |
//! | `recreation` | Lets replicas whose volumes are lost start again elsewhere |
//! | `standby` | Keeps a copy of a volume on another node |
//! | `failover` | Has the standbys of lost volumes take their place |
//! | `storage_capacity` | Tells the scheduler how much room each node has |
//! | `expansion` | Grows a volume whose claim asks for more |
//! | `survey` | Publishes a pool path's figures |
//! | `volume_move` | Moves a volume to another node or disk |
//! | `snapshot` | Takes a VolumeSnapshot, and has its data erased when it is deleted |
//! | `disk_request` | Restores, purges or rolls back what an operator has named |
//! | `self_service` | Decides whether a tenant may have such a request made |
//! | `pod` | Has volumes follow a pod that cannot reach them, and waits for a user's script to end |
//!
//! Whichever of them wants data to go asks `runtime::gate`.

mod claim;
mod cut;
mod disk;
mod disk_request;
mod dispatch;
mod expansion;
pub mod failover;
mod new_node_room;
mod node_capacity;
mod node_hold;
mod node_loss;
mod node_protection;
mod placement;
mod pod;
pub mod preview;
mod recreation;
mod restore;
mod retirement;
mod roll_back;
pub mod self_service;
mod shared_path;
mod snapshot;
mod standby;
mod storage_capacity;
mod survey;
mod transfer;
mod trash_expiry;
mod volume;
mod volume_move;
mod wishes;
mod writers;

pub use dispatch::run;
pub use node_loss::known_disks;
pub use volume_move::{objection_to_evicting, obstacle as obstacle_to_moving};
