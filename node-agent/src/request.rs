//! Parses the controller's messages into values that are safe to act on.

use holdfast_proto::{Backend, DiskId, PoolPath, VolumeName, rpc};

use crate::{
    disk::{Claim, Guest, Maker, Record},
    error::Error,
    fs::Access,
};

/// A volume to make.
#[derive(Debug)]
pub struct NewVolume {
    pub record: Record,
    pub rules: rpc::PoolRules,
    pub access: Access,
    pub parent_mode: Option<u32>,
    /// The record gets the limit that is chosen for this wish.
    pub limit: rpc::Limit,
    /// Set if a transfer will fill it.
    pub copy: Option<NewCopy>,
}

#[derive(Debug)]
pub struct NewCopy {
    pub ticket: VolumeName,
    pub reserved: u64,
    /// The node may receive it now. Otherwise only a copy that is whole already is of use.
    pub has_slot: bool,
}

/// A pool path that may take it.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub path: PoolPath,
    pub known_disks: Vec<rpc::KnownDisk>,
}

pub fn create(call: rpc::Create) -> Result<(NewVolume, Vec<Candidate>), Error> {
    let volume = call.volume.ok_or(Error::Incomplete("a volume"))?;
    let limit = volume.limit.try_into().or(Err(Error::UnknownCall))?;
    let rules = call.rules.ok_or(Error::Incomplete("the pool's rules"))?;

    let candidates = call.candidates.into_iter().map(candidate).collect::<Result<Vec<_>, Error>>()?;
    if candidates.is_empty() {
        return Err(Error::Incomplete("a pool path"));
    }
    let access = Access { owner: call.owner, group: call.group, mode: call.mode };
    let record = Record::try_from(volume)?.made_by(if call.by_script { Maker::Script } else { Maker::Agent });
    Ok((NewVolume { record, rules, access, parent_mode: call.parent_mode, limit, copy: None }, candidates))
}

pub fn candidate(candidate: rpc::Candidate) -> Result<Candidate, Error> {
    Ok(Candidate { path: candidate.pool_path.parse()?, known_disks: candidate.known_disks })
}

pub fn disk(disk: Option<rpc::DiskRef>) -> Result<(PoolPath, DiskId), Error> {
    let disk = disk.ok_or(Error::Incomplete("a disk"))?;
    Ok((disk.pool_path.parse()?, disk.id.parse()?))
}

impl TryFrom<rpc::Volume> for Record {
    type Error = Error;

    fn try_from(volume: rpc::Volume) -> Result<Self, Error> {
        Ok(Self {
            name: volume.name.parse()?,
            directory: volume.directory.parse()?,
            bytes: volume.bytes,
            claim: Claim { namespace: volume.claim_namespace, name: volume.claim_name, uid: volume.claim_uid },
            class: volume.class,
            parameters: volume.parameters,
            access_modes: volume.access_modes,
            mount_options: volume.mount_options,
            limit: None,
            transit: None,
            admitted: None,
            trashed_as: None,
            restored_from: None,
            former_claims: Vec::new(),
            ended_moves: Vec::new(),
            old_copy: false,
            guest: (!volume.provisioner.is_empty())
                .then_some(Guest { provisioner: volume.provisioner, maker: Maker::Agent }),
        })
    }
}

impl From<Record> for rpc::Volume {
    fn from(record: Record) -> Self {
        Self {
            limit: Backend::code(record.backend()),
            provisioner: record.guest.map(|guest| guest.provisioner).unwrap_or_default(),
            name: record.name.to_string(),
            directory: record.directory.to_string(),
            bytes: record.bytes,
            claim_namespace: record.claim.namespace,
            claim_name: record.claim.name,
            claim_uid: record.claim.uid,
            class: record.class,
            parameters: record.parameters,
            access_modes: record.access_modes,
            mount_options: record.mount_options,
        }
    }
}
