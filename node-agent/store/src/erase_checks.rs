//! The last checks before data leaves its place, and the one rename into `erasing`.

use std::time::Instant;

use holdfast_fs::{Dir, FsError, find_mounter};
use holdfast_types::{Backend, VolumeName};

use crate::{disk::Disk, error::StoreError, record::Record};

/// What the controller's gate has sent with a call. A controller of an earlier release sends none.
#[derive(Clone, Debug, Default)]
pub struct Permit {
    /// Another PV whose path leads to the data.
    pub named_by: Option<String>,
    /// The claim whose deletion asks for this, if one does.
    pub claim_uid: String,
    /// It is stored with what goes to the trash.
    pub claim_note: Option<holdfast_types::rpc::ClaimNote>,
}

/// Proof that nothing on the node is known to need a directory.
pub(crate) struct Erasable(());

impl Erasable {
    /// For a copy that was never put in its place, and so has no path that a PV could name.
    pub(crate) fn never_served() -> Self {
        Self(())
    }
}

impl Disk<'_> {
    /// Checks that `record`'s directory, which is `name` in `parent`, may go.
    pub(crate) fn check_erasable(
        &self,
        record: &Record,
        (parent, name): (&Dir, &str),
        permit: Option<&Permit>,
        deadline: Instant,
    ) -> Result<Erasable, StoreError> {
        if let Some(Permit { named_by, claim_uid, .. }) = permit {
            if let Some(other) = named_by {
                return Err(StoreError::SharedWithPv(other.clone()));
            }
            if record.former_claims.contains(claim_uid) {
                return Err(StoreError::Rebound(record.claim.to_string()));
            }
            // Only a user's script mounts anything there, and it is the one to unmount it.
            if let Some(dir) = (!parent.has_mount(name)).then(|| parent.open(name)).transpose()?.flatten()
                && let Some(process) = find_mounter(&self.host.root, &dir, inner_device(record, &dir)?)?
            {
                return Err(StoreError::Mounted { volume: record.name.clone(), process });
            }
        }
        if Instant::now() >= deadline { Err(StoreError::Expired) } else { Ok(Erasable(())) }
    }

    /// Moves `name` of `parent` into `erasing`, from where nothing returns.
    pub(crate) fn move_to_erasing(
        &self,
        _: Erasable,
        (parent, name): (&Dir, &str),
        volume: &VolumeName,
        cause: &str,
    ) -> Result<(), FsError> {
        tracing::info!(%volume, path = parent.path_of(name), "setting aside {cause} to be erased");
        parent.rename(name, &self.erasing, volume.as_str())
    }

    /// Whether a pending volume is in use after all, so that it is to be handed out and not rolled back.
    pub fn is_needed(&mut self, volume: &VolumeName, permit: &Permit, deadline: Instant) -> Result<bool, StoreError> {
        let Some((record, _)) = self.records.get(volume)? else { return Ok(false) };
        let Some(parent) = self.parent_if_in_place(&record).ok().flatten() else { return Ok(false) };
        // The directory of another record stays anyway.
        if self.records.overlapping(&record).next().is_some() {
            return Ok(false);
        }
        match self.check_erasable(&record, (&parent, record.directory.split().1), Some(permit), deadline) {
            Err(StoreError::SharedWithPv(_) | StoreError::Mounted { .. }) => Ok(true),
            other => other.map(|_| false),
        }
    }
}

/// The file system that Holdfast has mounted inside a loop volume's directory.
pub(crate) fn inner_device(record: &Record, dir: &Dir) -> Result<Option<u64>, FsError> {
    let is_loop = record.backend().is_some_and(Backend::is_loop);
    let mounted = if is_loop { dir.open_mount(Backend::MOUNT_FOLDER)? } else { None };
    Ok(mounted.map(|mounted| mounted.stat()).transpose()?.map(|stat| stat.st_dev))
}
