//! All that Holdfast's controller decides. It has no client of the Kubernetes API and no gRPC transport.
//!
//! Each module imports only those above it in this table.
//!
//! | Module | Holds |
//! |---|---|
//! | `keys` | The names of labels, annotations and objects |
//! | `settings` | The parsers of `config.yaml` and of class parameters |
//! | `model` | What a decision reads of each API object, and the cache of those |
//! | `local_path` | The parsers of local-path-provisioner's ConfigMap and classes |
//! | `runtime` | The queue of tasks, Events, the ports for I/O, and in `gate` the checks before every erasure |
//! | `reconcile` | One reconciler for each kind of task. `claim/validate.rs` is where a claim is refused |
#![allow(missing_docs, reason = "only Holdfast's own crates use it")]

#[cfg(test)]
mod fuzz;
pub mod keys;
pub mod local_path;
pub mod model;
pub mod reconcile;
pub mod runtime;
pub mod settings;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
