//! What becomes of a volume that an agent made, and that is not known to have a PV.

use holdfast_proto::{DiskId, VolumeName};

use crate::model::{Claim, Origin, Pending, Volume};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    HandedOut,
    /// Its claim can still bind, and some leader may be about to write the PV.
    StillWanted,
    /// No claim can ever reach it. Only the verdict on live reads may be acted on.
    Abandoned,
}

/// `claim` and `volume` are the objects that bear the pending volume's names.
pub fn judge(
    disk: &DiskId,
    name: &VolumeName,
    pending: &Pending,
    claim: Option<&Claim>,
    volume: Option<&Volume>,
) -> Verdict {
    let is_elsewhere = |volume: &Volume| matches!(&volume.origin, Origin::Ours(home) if home.disk != *disk);
    if volume.is_some_and(|volume| !is_elsewhere(volume)) {
        return Verdict::HandedOut;
    }
    match claim.filter(|claim| claim.version.uid == pending.claim_uid).map(|claim| claim.volume.as_deref()) {
        Some(None) => Verdict::StillWanted,
        // The claim has had a PV of this name, which may have been this volume's.
        Some(Some(bound)) if bound == name.as_str() && volume.is_none() => Verdict::HandedOut,
        Some(Some(_)) | None => Verdict::Abandoned,
    }
}
