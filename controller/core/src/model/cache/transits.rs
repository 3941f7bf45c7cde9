//! What the cluster must remember of a move while a node's agent is away.

use std::collections::BTreeMap;

use holdfast_types::VolumeName;

use super::Cache;
use crate::model::{MovePhase, Place, Report};

impl Cache {
    /// The seals and copies at a place, each with its ticket: as `report` shows them, or else as they were last seen.
    /// Those of a move under way count before they are seen, since the node may die first.
    pub fn transits_at(&self, place: &Place, report: Option<&Report>) -> BTreeMap<VolumeName, String> {
        let mut transits: BTreeMap<_, _> = match report {
            Some(report) => report.transits.iter().map(|(name, it)| (name.clone(), it.ticket.to_string())).collect(),
            None => self.disks.get(place).map(|it| it.transits.clone()).unwrap_or_default(),
        };
        for it in self.unfinished_moves().filter(|it| it.status.phase != MovePhase::Waiting) {
            // A failover seals nothing.
            if it
                .status
                .source
                .iter()
                .filter(|_| it.spec.failover.is_none())
                .chain(&it.status.target)
                .any(|end| end.place() == *place)
            {
                transits.extend(it.status.volume.clone().map(|volume| (volume, it.ticket())));
            }
        }
        transits
    }
}
