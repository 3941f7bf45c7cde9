//! Takes a standby from one generation to the next.
//!
//! A round patches the incoming copy while the kept one is whole. Once every standby of the group has the new cut, the
//! kept copy is brought level while the incoming one is whole. So at every instant, the group has a generation in common.

use std::ffi::CString;

use holdfast_fs::{Dir, MirrorPair, ResolvedPath, VolumeData, erase};
use holdfast_types::{Backend, DiskId, MAX_STANDBYS, NodeName, PoolPath, VolumeName, rpc};

use super::{
    parse_id,
    record::{INCOMING, KEPT, Role, Stage, Standby, StandbyRecord},
    take::{is_block, open_data},
};
use crate::{
    disk::{Disk, PRIVATE},
    eligibility,
    error::StoreError,
    host::Host,
    limit::Limit,
    record::Record,
    record_dir::RecordCache,
    request::{Candidate, NewVolume, needed_for, parse_create},
    snapshot_record::Cut,
};

/// Beside the incoming copy: a further name for each file that rounds patch.
const FARM: &str = "farm";

/// A standby to make, or to bring up to date.
#[derive(Debug)]
pub struct NewStandby {
    /// Its name on the disk.
    pub id: VolumeName,
    /// The cut from which the sender knows the changes.
    pub last_sent: u64,
    candidate: Candidate,
    volume: NewVolume,
    totals: rpc::Totals,
    source: (NodeName, DiskId),
}

/// The copy that a round is to patch.
#[derive(Debug)]
pub struct Incoming {
    /// Its files.
    pub data: VolumeData,
    /// Where the rounds keep what they need beside those.
    pub farm: Dir,
    /// What will be sent.
    pub totals: rpc::Totals,
}

impl TryFrom<rpc::NewStandby> for NewStandby {
    type Error = StoreError;

    fn try_from(call: rpc::NewStandby) -> Result<Self, StoreError> {
        let rpc::Mirrored { volume, totals, last_sent } = call.mirrored.unwrap_or_default();
        let candidates = Vec::from_iter(call.candidate);
        let (volume, mut candidates) =
            parse_create(rpc::Create { volume, candidates, rules: call.rules, ..Default::default() })?;
        Ok(Self {
            id: parse_id(&call.id)?,
            last_sent,
            candidate: candidates.remove(0),
            volume,
            totals: totals.ok_or(StoreError::MissingField("the totals"))?,
            source: (call.source_node.parse()?, call.source_disk.parse()?),
        })
    }
}

impl NewStandby {
    /// Its pool path.
    pub fn path(&self) -> &PoolPath {
        &self.candidate.path
    }

    /// The volume that it is of.
    pub fn volume(&self) -> &VolumeName {
        self.volume.name()
    }

    /// One copy may grow to the volume's size. A volume with a limit is built beside the two.
    fn reserved(&self, backend: Option<Backend>) -> u64 {
        let (data, size) = (needed_for(self.totals), self.volume.record.bytes);
        match backend {
            Some(backend) => backend.footprint(size).saturating_add(data.saturating_mul(2)),
            // The size of a local-path volume is only a wish.
            None if self.volume.rules.guest => data.saturating_mul(2),
            None => size.max(data).saturating_add(data),
        }
    }
}

/// Reserves a standby's room, and makes it if need be. Gives its disk, and whether it is level with `cut` already.
pub fn admit_standby(
    host: &Host,
    cache: &mut RecordCache,
    new: &NewStandby,
    cut: Cut,
) -> Result<(DiskId, bool), StoreError> {
    let (path, resolved) = (new.path(), ResolvedPath::new(&host.root, new.path())?);
    let Some(mut disk) = Disk::open(host, path, &resolved, cache)? else {
        eligibility::check(&resolved, None, &new.candidate, &new.volume)?;
        Disk::initialise(&resolved)?;
        return admit_standby(host, cache, new, cut);
    };
    eligibility::check(&resolved, Some(&disk.id), &new.candidate, &new.volume)?;
    disk.withhold_spare_space();
    if !new.volume.rules.guest {
        disk.root.make_private()?;
    }
    let backend = eligibility::backend(host, &resolved, path, &new.volume)?;
    let is_level = host.accounts.with_admission_lock(&resolved.nearest, || disk.reserve(new, backend, cut))??;
    Ok((disk.id, is_level))
}

impl Disk<'_> {
    fn reserve(&mut self, new: &NewStandby, backend: Option<Backend>, cut: Cut) -> Result<bool, StoreError> {
        let old = self.standby(&new.id)?;
        let (before, stage, filled) = match old.as_ref().map(|it| (it.standby(), it.volume.name == *new.volume())) {
            Some((Some(it), true)) => (it.reserved, it.stage, it.filled),
            Some(_) => return Err(StoreError::NameTaken(new.id.clone())),
            None if self.readable_standbys().filter(|(_, it)| it.standby().is_some()).count() >= MAX_STANDBYS => {
                return Err(StoreError::TooManyStandbys(self.path.clone()));
            }
            None => (0, Stage::Receiving { kept: None }, 0),
        };
        let is_level = matches!(stage, Stage::Level { both } if both.id == cut.id);
        let (reserved, rules) = (new.reserved(backend), &new.volume.rules);
        if !is_level {
            self.check_room(rules, |room| room.admit(self.path, None, Some(before), reserved))?;
            // Others may have eaten into what it has reserved, and a round must not fill their disk.
            let (free, needed) = (self.root.space()?.free, self.kept_free()? / 2);
            if free < needed {
                return Err(StoreError::TooFullForStandby { path: self.path.clone(), free, needed });
            }
        }
        let stage = match stage {
            Stage::Level { both } if is_level => Stage::Level { both: Cut { at: cut.at.max(both.at), ..both } },
            other => other,
        };
        let ((source_node, source_disk), rpc::Totals { bytes, entries }) = (new.source.clone(), new.totals);
        let record = StandbyRecord {
            volume: Record {
                limit: (backend == Some(Backend::Block)).then_some(Limit::Block),
                ..new.volume.record.clone()
            },
            shares_blocks: old.as_ref().map_or_else(|| self.staging.has_reflinks(), |it| it.shares_blocks),
            role: Role::Standby(Standby { source_node, source_disk, bytes, entries, reserved, filled, stage }),
        };
        if old.as_ref() != Some(&record) {
            self.write_standby(&new.id, record)?;
        }
        Ok(is_level)
    }

    pub(super) fn received_standby(&mut self, id: &VolumeName) -> Result<(StandbyRecord, Standby), StoreError> {
        let record = self.standby(id)?.and_then(|record| Some((record.clone(), record.standby()?.clone())));
        record.ok_or_else(|| StoreError::NoStandby(id.clone()))
    }

    /// `next` gives nothing for a step that is out of turn.
    fn advance_standby(
        &mut self,
        id: &VolumeName,
        next: impl FnOnce(Stage) -> Option<Stage>,
    ) -> Result<StandbyRecord, StoreError> {
        let (record, standby) = self.received_standby(id)?;
        let stage = next(standby.stage).ok_or_else(|| StoreError::NoStandby(id.clone()))?;
        let filled = match stage {
            Stage::Level { .. } => {
                needed_for(standby.totals()).saturating_mul(if record.shares_blocks { 1 } else { 2 })
            }
            _ => standby.filled,
        };
        let record = StandbyRecord { role: Role::Standby(Standby { stage, filled, ..standby }), ..record };
        self.write_standby(id, record.clone()).map(|()| record)
    }

    /// The ID of the generation that a standby's whole group has.
    pub fn whole_generation(&mut self, id: &VolumeName) -> Result<Option<u64>, StoreError> {
        Ok(self.received_standby(id)?.1.stage.whole().map(|cut| cut.id))
    }

    /// Whether the incoming copy is as the round that brought this cut has left it. If not, the next starts afresh.
    pub fn continues_from(&mut self, id: &VolumeName, cut: u64) -> Result<bool, StoreError> {
        let is_there = self.received_standby(id)?.1.stage.incoming().is_some_and(|it| it.id == cut);
        let incoming = self.standby_home(id)?.ensure(INCOMING, PRIVATE)?;
        if is_there && incoming.has(FARM)? {
            return Ok(true);
        }
        super::take::disown_files(&incoming).map(|()| false)
    }

    /// The directory of the incoming copy, for the caller to erase what [`Self::continues_from`] has set aside.
    pub fn incoming_home(&self, id: &VolumeName) -> Result<Dir, StoreError> {
        Ok(self.standby_home(id)?.ensure(INCOMING, PRIVATE)?)
    }

    /// From now on, the incoming copy holds no instant.
    pub fn open_incoming(&mut self, id: &VolumeName) -> Result<Incoming, StoreError> {
        // While it is the only whole copy, it is never patched.
        let reopened =
            |stage| (!matches!(stage, Stage::Keeping { .. })).then(|| Stage::Receiving { kept: stage.kept() });
        let (record, home) = (self.advance_standby(id, reopened)?, self.incoming_home(id)?);
        let (name, farm) = (MirrorPair::DATA.to_string_lossy(), home.ensure(FARM, PRIVATE)?);
        let data = if is_block(&record.volume) {
            let file = home.open_file(&name)?.map_or_else(|| home.create_file(&name), Ok)?;
            let length = Backend::Block.footprint(record.volume.bytes);
            file.set_len(length).map_err(home.failed("write", &name))?;
            home.sync()?;
            VolumeData::Device(home, CString::from(MirrorPair::DATA))
        } else {
            VolumeData::Tree(home.ensure(&name, PRIVATE)?)
        };
        Ok(Incoming { data, farm, totals: record.standby().map(Standby::totals).unwrap_or_default() })
    }

    /// Notes that the incoming copy is durable, and holds this cut.
    pub fn note_received(&mut self, id: &VolumeName, incoming: Cut) -> Result<(), StoreError> {
        let received =
            |stage| if let Stage::Receiving { kept } = stage { Some(Stage::Received { kept, incoming }) } else { None };
        self.advance_standby(id, received).map(drop)
    }

    /// Opens both copies if the kept one is to be brought level. `agreed` are cuts that its whole group has received.
    pub fn open_for_keeping(&mut self, id: &VolumeName, agreed: &[u64]) -> Result<Option<MirrorPair>, StoreError> {
        let incoming = match self.received_standby(id)?.1.stage {
            Stage::Received { incoming, .. } if agreed.contains(&incoming.id) => incoming,
            Stage::Keeping { incoming } => incoming,
            _ => return Ok(None),
        };
        let record = self.advance_standby(id, |_| Some(Stage::Keeping { incoming }))?;
        Ok(Some(MirrorPair {
            source: open_data(self.incoming_home(id)?, &record.volume)?,
            device: None,
            home: self.standby_home(id)?.ensure(KEPT, PRIVATE)?,
            shares_blocks: record.shares_blocks,
            keep_free: self.kept_free()? / 2,
        }))
    }

    /// Notes that the kept copy is durable, and level with the incoming one.
    pub fn note_kept(&mut self, id: &VolumeName) -> Result<(), StoreError> {
        let level =
            |stage| if let Stage::Keeping { incoming } = stage { Some(Stage::Level { both: incoming }) } else { None };
        self.advance_standby(id, level).map(drop)
    }

    /// The directory of the incoming copy, if that holds no instant and the disk needs its room.
    pub fn incoming_in_the_way(&mut self, id: &VolumeName) -> Result<Option<Dir>, StoreError> {
        let is_spoilt = self.received_standby(id)?.1.stage.incoming().is_none();
        (is_spoilt && self.root.space()?.free < self.kept_free()? / 2).then(|| self.incoming_home(id)).transpose()
    }
}

impl Incoming {
    /// Erases all in the directory of an incoming copy that holds no instant.
    pub fn erase(home: &Dir) -> Result<(), StoreError> {
        Ok(home.names()?.iter().try_for_each(|name| erase(home, name))?)
    }
}
