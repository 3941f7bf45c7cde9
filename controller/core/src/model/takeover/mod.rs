//! What the model holds of local-path-provisioner. The module `local_path` parses its settings into this.

mod foreign_volume;
mod install;
mod launch;
mod names;
mod scripts;

use std::collections::BTreeMap;

use super::Class;
use crate::settings::Pool;

pub use foreign_volume::ForeignVolume;
pub use install::Install;
pub use names::*;
pub use scripts::{Invocation, Program, Scripts};

/// Its classes and paths, in Holdfast's terms.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Takeover {
    pub pools: Vec<Pool>,
    pub classes: BTreeMap<String, Class>,
    /// Absent while the ConfigMap is missing, or has never been valid.
    pub scripts: Option<Scripts>,
    /// Why the paths are those of an earlier `config.json`, if they are.
    pub refusal: Option<String>,
}
