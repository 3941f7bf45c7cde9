//! Parses the controller's messages into values that are safe to act on.

use holdfast_fs::Ownership;
use holdfast_types::{DiskId, PoolPath, VolumeName, rpc};

use crate::{
    error::StoreError,
    record::{DirOrigin, Record},
};

/// Half a block, which is what a file wastes on average.
const BYTES_FOR_AN_ENTRY: u64 = 2048;

/// What a copy takes of a disk. A receiver allows room for each entry, so a sender must not get that for nothing.
pub fn needed_for(totals: rpc::Totals) -> u64 {
    totals.bytes.saturating_add(totals.entries.saturating_mul(BYTES_FOR_AN_ENTRY))
}

/// A volume to make.
#[derive(Debug)]
pub struct NewVolume {
    pub(crate) record: Record,
    pub(crate) rules: rpc::PoolRules,
    pub(crate) access: Ownership,
    pub(crate) parent_mode: Option<u32>,
    /// A directory that is in its place, and has no record, becomes the volume.
    pub(crate) takes_existing: bool,
    /// The record gets the limit that is chosen for this wish.
    pub(crate) limit: rpc::Limit,
    /// Set if a transfer will fill it.
    pub(crate) copy: Option<NewCopy>,
}

impl NewVolume {
    /// The name of its PV.
    pub fn name(&self) -> &VolumeName {
        &self.record.name
    }

    /// The name of its claim.
    pub fn claim_name(&self) -> &str {
        &self.record.claim.name
    }

    /// The size that its claim requests.
    pub fn bytes(&self) -> u64 {
        self.record.bytes
    }

    /// Whether a transfer will fill it.
    pub fn is_copy(&self) -> bool {
        self.copy.is_some()
    }

    /// Makes it the target of the transfer `ticket`. `has_slot` says that the node may receive it now.
    pub fn into_copy(self, ticket: VolumeName, totals: rpc::Totals, has_slot: bool) -> Self {
        let needed = needed_for(totals);
        // The size of a local-path volume is only a wish, and may be more than any disk has.
        let reserved = if self.rules.guest { needed } else { self.record.bytes.max(needed) };
        Self {
            record: self.record.with_origin(DirOrigin::Agent),
            copy: Some(NewCopy { ticket, reserved, has_slot, fails_over: None }),
            ..self
        }
    }

    /// Makes a copy one that this standby on its disk will become, whose room it has.
    pub fn failing_over(mut self, standby: Option<VolumeName>) -> Self {
        self.copy.iter_mut().for_each(|copy| copy.fails_over.clone_from(&standby));
        self
    }
}

#[derive(Debug)]
pub struct NewCopy {
    pub ticket: VolumeName,
    pub reserved: u64,
    /// The node may receive it now. Otherwise only a copy that is whole already is of use.
    pub has_slot: bool,
    pub fails_over: Option<VolumeName>,
}

/// A pool path that may take a new volume.
#[derive(Clone, Debug)]
pub struct Candidate {
    /// The path on the node.
    pub path: PoolPath,
    pub(crate) known_disks: Vec<rpc::KnownDisk>,
    /// The mount that it must lie on, unless this is empty.
    pub(crate) mount_point: String,
}

/// The volume that a call asks for, and the pool paths that may take it.
pub fn parse_create(call: rpc::Create) -> Result<(NewVolume, Vec<Candidate>), StoreError> {
    let volume = call.volume.ok_or(StoreError::MissingField("a volume"))?;
    let limit = volume.limit.try_into().or(Err(StoreError::UnknownCall))?;
    let rules = call.rules.ok_or(StoreError::MissingField("the pool's rules"))?;

    let candidates = call.candidates.into_iter().map(parse_candidate).collect::<Result<Vec<_>, StoreError>>()?;
    if candidates.is_empty() {
        return Err(StoreError::MissingField("a pool path"));
    }
    let access = Ownership { owner: call.owner, group: call.group, mode: call.mode };
    let record =
        Record::try_from(volume)?.with_origin(if call.by_script { DirOrigin::Script } else { DirOrigin::Agent });
    let (parent_mode, takes_existing) = (call.parent_mode, call.takes_existing && rules.guest);
    Ok((NewVolume { record, rules, access, parent_mode, takes_existing, limit, copy: None }, candidates))
}

/// A pool path, with the disks that the controller has seen there.
pub fn parse_candidate(candidate: rpc::Candidate) -> Result<Candidate, StoreError> {
    let rpc::Candidate { pool_path, known_disks, mount_point } = candidate;
    Ok(Candidate { path: pool_path.parse()?, known_disks, mount_point })
}

/// The pool path that a call names, and the disk that must be there.
pub fn parse_disk(disk: Option<rpc::DiskRef>) -> Result<(PoolPath, DiskId), StoreError> {
    let disk = disk.ok_or(StoreError::MissingField("a disk"))?;
    Ok((disk.pool_path.parse()?, disk.id.parse()?))
}
