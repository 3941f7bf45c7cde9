//! When a disk's spare space is set aside, and what may not draw on it.

use holdfast_fs::{FsError, SpareSpace};

use crate::disk::Disk;

impl Disk<'_> {
    /// Holds back, as far as there is room, what the steps on this disk need once it is full.
    pub(crate) fn replenish(&self) {
        let replenish = |spare: &SpareSpace| -> Result<(), FsError> {
            if spare.has_room()? {
                // Making these later would take blocks that must be freed first.
                self.leaving.made().and(self.trash.made())?;
                spare.replenish()?;
            }
            Ok(())
        };
        if let Some(Err(error)) = self.spare.as_deref().map(replenish) {
            tracing::debug!("cannot hold back spare space for when the disk is full: {error}");
        }
    }

    /// For a new volume, which must not take what the others need in order to leave.
    pub(crate) fn withhold_spare_space(&mut self) {
        self.replenish();
        self.spare = None;
    }
}
