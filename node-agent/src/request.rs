//! Parses the controller's messages into values that are safe to act on.

use holdfast_proto::{DiskId, PoolPath, wire};

use crate::{
    disk::{Claim, Record},
    error::Error,
};

/// A volume to make.
#[derive(Debug)]
pub struct NewVolume {
    pub record: Record,
    pub rules: wire::PoolRules,
    pub owner: u32,
    pub group: u32,
    pub mode: u32,
}

/// A pool path that may take it.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub path: PoolPath,
    pub known_disks: Vec<KnownDisk>,
}

/// A disk that PVs name at a pool path.
#[derive(Clone, Debug)]
pub struct KnownDisk {
    pub id: DiskId,
    pub mount_point: String,
    pub replaceable: bool,
}

pub fn create(call: wire::Create) -> Result<(NewVolume, Vec<Candidate>), Error> {
    let record = call.volume.ok_or(Error::Incomplete("a volume"))?.try_into()?;
    let rules = call.rules.ok_or(Error::Incomplete("the pool's rules"))?;
    let candidates = call.candidates.into_iter().map(candidate).collect::<Result<Vec<_>, _>>()?;
    if candidates.is_empty() {
        return Err(Error::Incomplete("a pool path"));
    }
    Ok((NewVolume { record, rules, owner: call.owner, group: call.group, mode: call.mode }, candidates))
}

fn candidate(candidate: wire::Candidate) -> Result<Candidate, Error> {
    let known = |disk: wire::KnownDisk| {
        Ok(KnownDisk { id: disk.id.parse()?, mount_point: disk.mount_point, replaceable: disk.replaceable })
    };
    Ok(Candidate {
        path: candidate.pool_path.parse()?,
        known_disks: candidate.known_disks.into_iter().map(known).collect::<Result<_, Error>>()?,
    })
}

pub fn disk(disk: Option<wire::DiskRef>) -> Result<(PoolPath, DiskId), Error> {
    let disk = disk.ok_or(Error::Incomplete("a disk"))?;
    Ok((disk.pool_path.parse()?, disk.id.parse()?))
}

impl TryFrom<wire::Volume> for Record {
    type Error = Error;

    fn try_from(volume: wire::Volume) -> Result<Self, Error> {
        Ok(Self {
            name: volume.name.parse()?,
            directory: volume.directory.parse()?,
            bytes: volume.bytes,
            claim: Claim { namespace: volume.claim_namespace, name: volume.claim_name, uid: volume.claim_uid },
            class: volume.class,
            parameters: volume.parameters,
            access_modes: volume.access_modes,
            mount_options: volume.mount_options,
        })
    }
}

impl From<Record> for wire::Volume {
    fn from(record: Record) -> Self {
        Self {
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
