//! The steps that replace a PV under its claim, for a move and for `kubectl holdfast repair`.
//!
//! A PV's affinity and path cannot be edited, so it is deleted and created again under the same name. The caller stores
//! the successor in a journal first, and can then go on from wherever a crash has left the replacement.

use k8s_openapi::api::core::v1::PersistentVolume;

use super::Version;

/// Where the successor is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JournalKind {
    /// In a VolumeMove, which keeps it up to date with the old PV and always finishes the replacement.
    Move,
    /// In a ConfigMap, which is written once. It may be stale, so it counts only if the old PV was deleted.
    Repair,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Deletes the old PV, if it is still at this version.
    Delete(Version),
    /// Takes every finalizer off the old PV, so that it goes and nothing reclaims its data.
    RemoveFinalizers,
    Create(Successor),
}

/// The new PV. Only [`Self::given`] hands it out, so no caller can skip the check of the claim.
#[derive(Debug, PartialEq)]
pub struct Successor(Box<PersistentVolume>);

/// The PV's claim, as read after the old PV has gone.
#[derive(Debug)]
pub enum LiveClaim {
    /// The old PV was not Bound, so it had no claim to lose.
    NotBound,
    /// It does not exist, or is being deleted.
    Gone,
    /// With its UID.
    Present(String),
}

/// What is left to do, in order. `current` is the PV that has the name now, read live.
pub fn steps(
    journal: JournalKind,
    old_uid: &str,
    successor: &PersistentVolume,
    current: Option<&PersistentVolume>,
) -> Vec<Step> {
    let mut successor = Successor(Box::new(successor.clone()));
    let Some(old) = current else { return vec![Step::Create(successor)] };
    let version = Version::of(&old.metadata);
    if version.uid != old_uid {
        return Vec::new();
    }
    match (journal, old.metadata.deletion_timestamp.is_some()) {
        (JournalKind::Move, false) => vec![Step::Delete(version), Step::RemoveFinalizers, Step::Create(successor)],
        (JournalKind::Move, true) => vec![Step::RemoveFinalizers, Step::Create(successor)],
        (JournalKind::Repair, false) => Vec::new(),
        (JournalKind::Repair, true) => {
            // An admin may have changed the policy since the journal was written.
            if old.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref()) != Some("Delete") {
                successor.retain();
            }
            vec![Step::RemoveFinalizers, Step::Create(successor)]
        }
    }
}

impl Successor {
    /// The PV to create. It gets the policy Retain if its claim has gone, since someone who found the claim Lost may
    /// have deleted it without meaning to give up the data.
    pub fn given(mut self, claim: LiveClaim) -> PersistentVolume {
        let bound_to = self.0.spec.as_ref().and_then(|spec| spec.claim_ref.as_ref()?.uid.as_ref());
        let has_lost_claim = match claim {
            LiveClaim::NotBound => false,
            LiveClaim::Gone => bound_to.is_some(),
            LiveClaim::Present(uid) => bound_to != Some(&uid),
        };
        if has_lost_claim {
            self.retain();
        }
        *self.0
    }

    fn retain(&mut self) {
        self.0.spec.get_or_insert_default().persistent_volume_reclaim_policy = Some("Retain".to_owned());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{
        JournalKind::{Move, Repair},
        *,
    };

    fn pv(uid: &str, policy: &str, is_deleted: bool) -> PersistentVolume {
        let metadata = json!({"uid": uid, "deletionTimestamp": is_deleted.then_some("2026-05-01T12:00:00Z")});
        let spec = json!({"persistentVolumeReclaimPolicy": policy, "claimRef": {"uid": "claim"}});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    fn policy(successor: Successor, claim: LiveClaim) -> String {
        successor.given(claim).spec.unwrap().persistent_volume_reclaim_policy.unwrap()
    }

    #[test]
    fn a_replacement_goes_on_from_wherever_it_stands() {
        let describe = |step| match step {
            Step::Delete(version) => format!("delete {}", version.uid),
            Step::RemoveFinalizers => "free".to_owned(),
            Step::Create(successor) => format!("create {}", policy(successor, LiveClaim::Present("claim".into()))),
        };
        for (current, of_move, of_repair) in [
            (Some(pv("old", "Delete", false)), "delete old, free, create Delete", ""),
            (Some(pv("old", "Delete", true)), "free, create Delete", "free, create Delete"),
            (None, "create Delete", "create Delete"),
            (Some(pv("new", "Delete", false)), "", ""),
            (Some(pv("new", "Delete", true)), "", ""),
        ] {
            for (journal, expected) in [(Move, of_move), (Repair, of_repair)] {
                let steps = steps(journal, "old", &pv("", "Delete", false), current.as_ref());
                assert_eq!(Vec::from_iter(steps.into_iter().map(describe)).join(", "), expected, "{journal:?}");
            }
        }
    }

    #[test]
    fn the_data_is_retained_if_the_claim_has_gone() {
        for (claim, expected) in [
            (LiveClaim::Present("claim".into()), "Delete"),
            (LiveClaim::NotBound, "Delete"),
            (LiveClaim::Present("namesake".into()), "Retain"),
            (LiveClaim::Gone, "Retain"),
        ] {
            assert_eq!(policy(Successor(Box::new(pv("", "Delete", false))), claim), expected);
        }
    }

    #[test]
    fn a_repair_heeds_a_policy_that_is_newer_than_its_journal() {
        let last = steps(Repair, "old", &pv("", "Delete", false), Some(&pv("old", "Retain", true))).pop();
        let Some(Step::Create(successor)) = last else { panic!("{last:?}") };
        assert_eq!(policy(successor, LiveClaim::Present("claim".into())), "Retain");
    }
}
