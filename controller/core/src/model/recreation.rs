//! The journal of one replica's recreation. Each of its PVs holds all of it in an annotation, so that the first
//! write is enough for any leader to finish the job. The PV's format annotation covers it.

use holdfast_types::VolumeName;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recreation {
    /// The UID of what makes the claims again.
    pub workload: String,
    /// Only a StatefulSet's replicas have one.
    pub ordinal: Option<i64>,
    /// When the workload's newest claim was made. An operator may give the next one any name.
    pub newest_claim: i64,
    pub members: Vec<Member>,
    /// The UIDs of the pods that were stuck.
    pub pods: Vec<String>,
}

/// One lost volume of the replica.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub volume: VolumeName,
    pub claim_uid: String,
    /// Its reclaim policy was Delete, so the PV goes in the end. The data does not.
    pub discard: bool,
}
