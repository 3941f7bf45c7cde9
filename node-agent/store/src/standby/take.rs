//! Takes a generation out of a standby: to become its volume, or an entry of the trash.

use holdfast_fs::{Dir, MirrorPair, VolumeData, erase};
use holdfast_types::{Backend, VolumeName, rpc};
use nix::{fcntl::AtFlags, unistd::linkat};

use super::record::{INCOMING, KEPT, Stage, StandbyRecord};
use crate::{
    disk::{Disk, PRIVATE},
    error::StoreError,
    format,
    limit::loop_file_name,
    record::Record,
    record_dir::RecordState,
    transit,
    trash_entry::{TrashEntry, record_name},
};

/// Starts the name of what no round looks at any more.
const DISOWNED: &str = "old-";

/// One copy of a standby.
#[derive(Debug)]
pub struct Generation {
    /// Its files.
    pub data: VolumeData,
    /// The directory that holds those.
    pub home: Dir,
}

fn data_name() -> String {
    MirrorPair::DATA.to_string_lossy().into_owned()
}

pub fn is_block(volume: &Record) -> bool {
    volume.backend() == Some(Backend::Block)
}

pub fn open_data(home: Dir, volume: &Record) -> Result<VolumeData, StoreError> {
    Ok(match is_block(volume) {
        true => VolumeData::Device(home, MirrorPair::DATA.into()),
        false => VolumeData::Tree(home.enter(MirrorPair::DATA)?),
    })
}

/// Hides from all rounds the further names of a copy's files, through which one could write to them wherever they go.
pub fn disown_files(home: &Dir) -> Result<(), StoreError> {
    for name in home.names()?.iter().filter(|name| **name != data_name() && !name.starts_with(DISOWNED)) {
        home.rename(name, home, &format!("{DISOWNED}{:016x}", fastrand::u64(..)))?;
    }
    Ok(())
}

impl Generation {
    /// Erases those further names in a copy's directory that no round looks at any more. That may take long.
    pub fn erase_disowned(home: &Dir) -> Result<(), StoreError> {
        Ok(home.names()?.iter().filter(|name| name.starts_with(DISOWNED)).try_for_each(|name| erase(home, name))?)
    }

    /// Leaves its files with no names but their own.
    pub fn detach(&self) -> Result<(), StoreError> {
        disown_files(&self.home).and_then(|()| Self::erase_disowned(&self.home))
    }
}

/// The copy that holds a cut. Of two, the incoming one stays, so that rounds could go on.
fn copy_with(stage: Stage, cut: u64) -> Option<&'static str> {
    [(KEPT, stage.kept()), (INCOMING, stage.incoming())]
        .into_iter()
        .find_map(|(copy, held)| held.is_some_and(|it| it.id == cut).then_some(copy))
}

impl Disk<'_> {
    /// The record of the volume that a standby becomes. Only the standby has what its PV does not say.
    pub(crate) fn record_for_failover(&mut self, id: &VolumeName, new: &Record) -> Result<Record, StoreError> {
        let Record { name, parameters, access_modes, mount_options, .. } = self.received_standby(id)?.0.volume;
        if name != new.name {
            return Err(StoreError::NameTaken(id.clone()));
        }
        Ok(Record { parameters, access_modes, mount_options, ..new.clone() })
    }

    /// Opens the copy of `volume` that holds this cut or, with none, the whole one.
    pub fn open_generation(
        &mut self,
        id: &VolumeName,
        volume: &VolumeName,
        cut: Option<u64>,
    ) -> Result<Generation, StoreError> {
        let (record, standby) = self.received_standby(id)?;
        let cut = cut.or(standby.stage.whole().map(|it| it.id)).filter(|_| record.volume.name == *volume);
        let copy =
            cut.and_then(|cut| copy_with(standby.stage, cut)).ok_or_else(|| StoreError::NoStandby(id.clone()))?;
        let home = self.standby_home(id)?.ensure(copy, PRIVATE)?;
        Ok(Generation { data: open_data(home.duplicate()?, &record.volume)?, home })
    }

    /// Makes a generation the whole copy that is arriving under `ticket`, which must be empty and have no limit.
    pub fn take_generation(
        &mut self,
        id: &VolumeName,
        cut: u64,
        (volume, ticket): (&VolumeName, &VolumeName),
    ) -> Result<(), StoreError> {
        let (generation, (record, _)) = (self.open_generation(id, volume, Some(cut))?, self.filling(volume, ticket)?);
        if record.limit.is_some()
            || !matches!(generation.data, VolumeData::Tree(_))
            || !self.staging.remove_if_empty(volume.as_str())?
        {
            return Err(StoreError::NameTaken(record.name));
        }
        disown_files(&generation.home)?;
        // A record with nothing in `staging` counts for nothing, so the rename alone decides which of the two has the data.
        self.records.replace(&record.at_stage(transit::Stage::Whole), RecordState::Pending)?;
        generation.home.rename(&data_name(), &self.staging, volume.as_str())?;
        tracing::info!(%volume, standby = %id, "took a standby for the copy of its volume");
        self.standby(id).map(drop)
    }

    /// Makes a standby's latest generation, if it has any, an entry of the trash.
    pub(super) fn trash_generation(
        &mut self,
        id: &VolumeName,
        record: &StandbyRecord,
        keep: rpc::Keep,
    ) -> Result<(), StoreError> {
        let Some(cut) = record.standby().and_then(|it| it.stage.whole().or(it.stage.next())) else { return Ok(()) };
        // A repeat after a crash finds the entry, and makes no second one of the other copy.
        let entry_id: VolumeName = format!("{id}-{:x}", cut.id).parse()?;
        if self.trash.has(entry_id.as_str())? {
            return Ok(());
        }
        let Generation { home, .. } = self.open_generation(id, &record.volume.name, Some(cut.id))?;
        disown_files(&home)?;
        let (rpc::Keep { since, until, protects_node }, volume) =
            (keep, Record { old_copy: true, ..record.volume.clone() });
        let entry = TrashEntry { volume, since, until, protects_node, bytes: None, deleted: false };
        self.trash.made()?.replace(&record_name(&entry_id), &format::encode(&entry)?)?;
        let mut directory = data_name();
        if is_block(&record.volume) {
            directory = "entry".to_owned();
            let (dir, file) = (home.ensure(&directory, PRIVATE)?, loop_file_name(&record.volume.name));
            linkat(&home, MirrorPair::DATA, &dir, file.as_str(), AtFlags::empty())
                .map_err(dir.failed("link", &file))?;
            dir.sync()?;
        }
        home.rename(&directory, self.trash.made()?, entry_id.as_str())?;
        tracing::info!(volume = %record.volume.name, id = %entry_id, "put a standby into the trash");
        self.records.trash_mut().insert(entry_id, Ok(entry));
        Ok(())
    }
}
