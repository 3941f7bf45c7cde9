//! The last checks before data leaves its place, and the one rename that condemns it.

use std::time::Instant;

use holdfast_fs::{Folder, FsError, find_user_of};
use holdfast_proto::{Backend, VolumeName};

use crate::{disk::Disk, error::StoreError, record::Record};

/// What the controller's gate has sent with a call. A controller of an earlier release sends none.
#[derive(Clone, Debug, Default)]
pub struct Permit {
    /// Another PV whose path leads to the data.
    pub named_by: Option<String>,
    /// The claim whose deletion asks for this, if one does.
    pub claim_uid: String,
}

/// Proof that nothing on the node is known to need a directory.
pub(crate) struct Cleared(());

impl Cleared {
    /// For a copy that was never put in its place, and so has no path that a PV could name.
    pub(crate) fn never_served() -> Self {
        Self(())
    }
}

impl Disk<'_> {
    /// Checks that `record`'s directory, which is `name` in `parent`, may go.
    pub(crate) fn clear(
        &self,
        record: &Record,
        (parent, name): (&Folder, &str),
        permit: Option<&Permit>,
        deadline: Instant,
    ) -> Result<Cleared, StoreError> {
        if let Some(Permit { named_by, claim_uid }) = permit {
            if let Some(other) = named_by {
                return Err(StoreError::Named(other.clone()));
            }
            if record.former_claims.contains(claim_uid) {
                return Err(StoreError::Rebound(format!("{}/{}", record.claim.namespace, record.claim.name)));
            }
            // Only a user's script mounts anything there, and it is the one to unmount it.
            if let Some(folder) = (!parent.has_mount(name)).then(|| parent.open(name)).transpose()?.flatten()
                && let Some(process) = find_user_of(&self.host.root, &folder, inner_device(record, &folder)?)?
            {
                return Err(StoreError::Mounted { volume: record.name.clone(), process });
            }
        }
        if Instant::now() >= deadline { Err(StoreError::Expired) } else { Ok(Cleared(())) }
    }

    /// Moves `name` of `parent` into `erasing`, from where nothing returns.
    pub(crate) fn condemn(
        &self,
        _: Cleared,
        (parent, name): (&Folder, &str),
        volume: &VolumeName,
        cause: &str,
    ) -> Result<(), FsError> {
        tracing::info!(%volume, path = parent.path_of(name), "condemning {cause}");
        parent.rename(name, &self.erasing, volume.as_str())
    }

    /// Whether a pending volume is in use after all, so that it is to be handed out and not rolled back.
    pub fn is_needed(&mut self, volume: &VolumeName, permit: &Permit, deadline: Instant) -> Result<bool, StoreError> {
        let Some((record, _)) = self.records.get(volume)? else { return Ok(false) };
        let Some(parent) = self.placed(&record).ok().flatten() else { return Ok(false) };
        // The directory of another record stays anyway.
        if self.records.overlapping(&record).next().is_some() {
            return Ok(false);
        }
        match self.clear(&record, (&parent, record.directory.split().1), Some(permit), deadline) {
            Err(StoreError::Named(_) | StoreError::Mounted { .. }) => Ok(true),
            other => other.map(|_| false),
        }
    }
}

/// The file system that Holdfast has mounted inside a loop volume's directory.
pub(crate) fn inner_device(record: &Record, folder: &Folder) -> Result<Option<u64>, FsError> {
    let is_loop = record.backend().is_some_and(Backend::is_loop);
    let mounted = if is_loop { folder.open_mount(Backend::MOUNT_FOLDER)? } else { None };
    Ok(mounted.map(|mounted| mounted.stat()).transpose()?.map(|stat| stat.st_dev))
}
