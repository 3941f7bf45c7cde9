//! When a disk's spare is taken, and what may not draw on it.

use holdfast_fs::{FsError, Spare};

use crate::disk::Disk;

impl Disk<'_> {
    /// Holds back, as far as there is room, what the steps on this disk need once it is full.
    pub(crate) fn restock(&self) {
        let restock = |spare: &Spare| -> Result<(), FsError> {
            if spare.has_room()? {
                // Making these later would take blocks that must be freed first.
                self.leaving.made().and(self.trash.made())?;
                spare.restock()?;
            }
            Ok(())
        };
        if let Some(Err(error)) = self.spare.as_deref().map(restock) {
            tracing::debug!("{error}");
        }
    }

    /// For a new volume, which must not take what the others need in order to leave.
    pub(crate) fn put_spare_by(&mut self) {
        self.restock();
        self.spare = None;
    }
}
