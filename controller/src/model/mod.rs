//! What the controller knows: of each API object, only the fields that a decision reads. Nothing here does I/O.

mod capacity;
mod claim;
mod class;
mod condition;
mod disk_request;
mod home;
mod inventory;
mod movement;
mod needs;
mod node;
mod object;
mod orphan;
mod place;
mod pod;
mod provenance;
pub mod pv;
mod replacement;
mod report;
mod script;
mod stateful_set;
mod survey;
pub mod takeover;
mod task;
mod trash;
mod volume;
mod world;

pub use capacity::{Capacity, CapacityKey};
#[cfg(test)]
pub use claim::Growth;
pub use claim::{Claim, Request, Resize, Source};
pub use class::Class;
pub use condition::Condition;
pub use disk_request::{Action, Answer, DiskRequest, RequestObject, RequestSpec};
pub use home::{Guest, Home};
pub use inventory::{DiskObject, Inventory};
pub use movement::{End, Follows, Move, MoveObject, MovePhase, MoveSpec, MoveStatus, Switch};
pub use needs::{Needs, holds};
pub use node::{LabelFlaw, Node, Pin, Taint};
pub use object::{Annotations, ObjectKey, Version, annotation, figure, short_hash, volume_name};
pub use orphan::Orphan;
pub use place::Place;
#[cfg(test)]
pub use pod::Role;
pub use pod::{Helper, HelperState, Holder, Placeholder, Pod, helper_state};
pub use provenance::{Binding, Stamp};
pub use pv::{NewVolume, Terms};
pub use replacement::{Member, Replacement};
pub use report::{Erasure, Pending, Report, Transit, Usage};
pub use script::{ScriptRun, Stage};
pub use stateful_set::StatefulSet;
pub use survey::{Stray, Survey, SurveyObject};
pub use task::Task;
pub use trash::Trashed;
pub use volume::{Origin, Phase, Volume};
pub use world::{Change, Crowding, Stance, World, on_node};
