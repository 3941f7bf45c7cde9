//! What a record remembers of its volume's past, so that an object from that past can be told as one.

use crate::record::{Claim, Record};

/// Of the claims and of the moves that a record remembers.
const MAX_REMEMBERED: usize = 16;

pub fn remember<T: PartialEq>(list: &mut Vec<T>, item: T) {
    list.retain(|it| *it != item);
    list.insert(0, item);
    list.truncate(MAX_REMEMBERED);
}

impl Record {
    /// The record of the same volume under another claim.
    pub(crate) fn bound_to(mut self, claim: Claim) -> Self {
        let former = std::mem::replace(&mut self.claim, claim).uid;
        if !former.is_empty() {
            remember(&mut self.former_claims, former);
        }
        self.former_claims.retain(|uid| *uid != self.claim.uid);
        Self { old_copy: false, ..self }
    }

    /// Whether it may name another claim than its PV does, even if that PV is as its provisioner wrote it.
    pub(crate) fn was_rebound(&self) -> bool {
        self.claim.uid.is_empty() || self.old_copy || !self.former_claims.is_empty()
    }
}
