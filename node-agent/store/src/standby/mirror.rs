//! The copy of a volume on its own disk that holds one instant while that is sent. It is never more than a cache.

use std::collections::BTreeMap;

use holdfast_fs::{MirrorPair, ReflinkRoom};
use holdfast_types::{VolumeName, rpc};

use super::{
    parse_id,
    record::{Role, StandbyRecord},
};
use crate::{copy_source::KEPT_FREE, disk::Disk, error::StoreError, record::Record, request::needed_for};

/// A mirror to make, or to bring up to date.
#[derive(Clone, Debug, PartialEq)]
pub struct NewMirror {
    /// Its name on the disk.
    pub id: VolumeName,
    /// The volume that it is of.
    pub volume: VolumeName,
}

impl TryFrom<&rpc::Mirror> for NewMirror {
    type Error = StoreError;

    fn try_from(call: &rpc::Mirror) -> Result<Self, StoreError> {
        Ok(Self { id: parse_id(&call.id)?, volume: call.volume.parse()? })
    }
}

impl Disk<'_> {
    /// A full copy grows with its volume, and must not take the reserve that keeps the kubelet from evicting pods.
    fn free_beside_mirror(&self, shares_blocks: bool, rules: Option<&rpc::PoolRules>) -> Result<u64, StoreError> {
        let reserve = match rules.filter(|_| !shares_blocks) {
            Some(rules) => self.check_room(rules, |room| Ok(room.reserve()))?,
            None => 0,
        };
        Ok(self.kept_free()?.max(self.held_for_limits().saturating_add(reserve)))
    }

    /// Admits the mirror of a volume that holds `totals`.
    pub fn begin_mirror(
        &mut self,
        new: &NewMirror,
        rules: &rpc::PoolRules,
        totals: rpc::Totals,
    ) -> Result<(), StoreError> {
        if self.records.standbys().contains_key(&new.id) {
            return Ok(());
        }
        let (volume, source) = (self.check_source(&new.volume, None)?, self.open_source(&new.volume, None)?);
        let shares_blocks = source.dir().file_system()? == self.root.file_system()? && self.staging.has_reflinks();
        let to_hold = needed_for(rpc::Totals { bytes: if shares_blocks { 0 } else { totals.bytes }, ..totals });
        // Some more than makes it go, or it would come and go with every write.
        let space = self.root.space()?;
        let needed = self
            .free_beside_mirror(shares_blocks, Some(rules))?
            .saturating_add(space.total / KEPT_FREE / 2)
            .saturating_add(to_hold);
        if space.free < needed {
            return Err(StoreError::TooFullForStandby { path: self.path.clone(), free: space.free, needed });
        }
        let volume = Record { transit: None, admitted: None, trashed_as: None, restored_from: None, ..volume };
        self.host.accounts.with_admission_lock(&self.root.duplicate()?, || {
            self.check_room(rules, |room| room.admit_bytes(self.path, if shares_blocks { 0 } else { to_hold }, 0))?;
            self.write_standby(&new.id, StandbyRecord { volume, shares_blocks, role: Role::Mirror })
        })?
    }

    /// Opens a mirror and its volume, whose record it gives too. Gives nothing if the mirror has not been begun.
    pub fn open_mirror(
        &mut self,
        new: &NewMirror,
        rules: &rpc::PoolRules,
    ) -> Result<Option<(MirrorPair, Record)>, StoreError> {
        let volume = self.check_source(&new.volume, None)?;
        if volume.old_copy {
            return Err(StoreError::OldCopy(volume.name));
        }
        let shares_blocks = match self.records.standbys().get(&new.id) {
            None => return Ok(None),
            Some(Ok(it)) if it.role == Role::Mirror && it.volume.name == new.volume => it.shares_blocks,
            Some(Ok(_)) => return Err(StoreError::NameTaken(new.id.clone())),
            Some(Err(unreadable)) => return Err(unreadable.clone().into()),
        };
        let device = if volume.limit.is_some() { self.open_device(&new.volume)? } else { None };
        let (source, home) = (self.open_source(&new.volume, None)?, self.standby_home(&new.id)?);
        let keep_free = self.free_beside_mirror(shares_blocks, Some(rules))?;
        Ok(Some((MirrorPair { source, device, home, shares_blocks, keep_free }, volume)))
    }

    /// Where reflinks of a mirror's files can be kept, if anywhere.
    pub fn room_beside_mirror(&self) -> Result<Option<ReflinkRoom>, StoreError> {
        if !self.staging.has_reliable_ctimes() || !self.staging.has_reflinks() {
            return Ok(None);
        }
        Ok(Some(ReflinkRoom { dir: self.staging.duplicate()?, keep_free: self.kept_free()? }))
    }

    /// The mirrors that must go, since the volumes need the room. `rules` has those of each mirror that is in use.
    pub fn mirrors_in_the_way(
        &self,
        rules: &BTreeMap<VolumeName, rpc::PoolRules>,
    ) -> Result<Vec<VolumeName>, StoreError> {
        let (free, mut ids) = (self.root.space()?.free, Vec::new());
        // Asked once, since a disk has one pool and may have hundreds of mirrors.
        let mirrors = || self.readable_standbys().filter(|(_, it)| it.role == Role::Mirror);
        let rules = mirrors().find_map(|(id, _)| rules.get(id));
        for shares_blocks in [false, true] {
            if free < self.free_beside_mirror(shares_blocks, rules)? {
                ids.extend(mirrors().filter(|(_, it)| it.shares_blocks == shares_blocks).map(|(id, _)| id.clone()));
            }
        }
        Ok(ids)
    }
}
