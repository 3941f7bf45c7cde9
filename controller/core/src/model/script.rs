//! One run of a user's setup or teardown script. Its pod holds this in an annotation.

use holdfast_types::{NodeName, VolumeName};
use serde::{Deserialize, Serialize};

use super::ObjectKey;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ScriptRun {
    pub stage: Stage,
    pub volume: VolumeName,
    /// The claim that waits for a setup.
    pub claim: Option<ObjectKey>,
    pub node: NodeName,
    pub path: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    Setup,
    Teardown,
}
