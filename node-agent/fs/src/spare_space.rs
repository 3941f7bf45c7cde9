//! What Holdfast holds back on a disk, so that its own steps go on once the disk is full.
//!
//! ```text
//! .spare-v1/blank-<n>    files of one block, which become records
//!           blocker      a symlink to itself, which gets a second name where a volume is sealed
//!           bulk         blocks to give up, piece by piece, for all else
//! ```
//!
//! A pod that goes on writing takes whatever is freed, so the first two are used as they are, and never freed first.
//! Nothing here is ever read, and any of it may be missing.

use std::{
    ffi::OsStr,
    fs::File,
    io,
    ops::Range,
    os::unix::fs::{FileExt, MetadataExt},
    path::Path,
    sync::Arc,
};

use nix::{
    errno::Errno,
    fcntl::{AtFlags, FallocateFlags, fallocate},
    unistd::{linkat, symlinkat},
};

use crate::{
    dir::{Folder, SpareSource},
    error::FsError,
    statfs::Space,
};

/// Another layout gets another name.
const FOLDER: &str = ".spare-v1";
const BLANK: &str = "blank-";
const BLOCKER: &str = "blocker";
const BULK: &str = "bulk";
const BLANK_BYTES: u64 = 4096;
const PIECES: u64 = 8;

/// The spare of a disk whose lock is held.
#[derive(Debug)]
pub struct Spare {
    state: Folder,
}

fn piece(space: &Space) -> u64 {
    (space.total / 1024).clamp(4 * BLANK_BYTES, 512 << 10).next_multiple_of(BLANK_BYTES)
}

fn blanks(space: &Space) -> u64 {
    space.inodes.map_or(u64::MAX, |inodes| inodes.total / 64).clamp(2, 16)
}

fn allocate(file: &File, range: Range<u64>) -> io::Result<()> {
    let Range { start, end } = range;
    match fallocate(file, FallocateFlags::empty(), start.cast_signed(), (end - start).cast_signed()) {
        // Zeros would be compressed away.
        Err(Errno::EOPNOTSUPP) => file.write_all_at(&Vec::from_iter(range.map(|_| fastrand::u8(..))), start),
        other => Ok(other?),
    }
}

impl Spare {
    /// `state` is the folder that it lies in.
    pub fn within(state: &Folder) -> Result<Arc<Self>, FsError> {
        Ok(Arc::new(Self { state: state.duplicate()? }))
    }

    fn folder(&self) -> Option<Folder> {
        self.state.open(FOLDER).ok()?
    }

    /// Whether the disk has room for at least a part of it.
    pub fn has_room(&self) -> Result<bool, FsError> {
        self.state.space().map(|space| space.free >= piece(&space) && !space.is_out_of_inodes())
    }

    /// Takes what is missing, the most useful first. It writes nothing if all is there.
    pub fn restock(&self) -> Result<(), FsError> {
        let (folder, space) = (self.state.ensure(FOLDER, 0o700)?, self.state.space()?);
        let names = folder.names()?;
        let lacks = |name: &str| names.iter().all(|it| it != name);
        if lacks(BLOCKER) {
            symlinkat(folder.path_of(BLOCKER).as_str(), &folder, BLOCKER).map_err(folder.failed("make", BLOCKER))?;
        }
        for name in (0..blanks(&space)).map(|number| format!("{BLANK}{number}")).filter(|name| lacks(name)) {
            if let Err(error) = allocate(&folder.create_file(&name)?, 0..BLANK_BYTES) {
                folder.remove_file(&name)?;
                return Err(folder.failed_io("allocate", &name)(error));
            }
        }
        let held = if lacks(BULK) { 0 } else { folder.stat_entry(c"bulk")?.st_size.cast_unsigned() };
        let wanted = (PIECES * piece(&space)).min(held.saturating_add(space.free / 2));
        if wanted > held {
            let bulk = folder.open_file(BULK)?.map_or_else(|| folder.create_file(BULK), Ok)?;
            allocate(&bulk, held..wanted).map_err(folder.failed_io("allocate", BULK))?;
        }
        Ok(())
    }
}

impl SpareSource for Spare {
    fn give_up(&self) -> bool {
        let (Some(folder), Ok(space)) = (self.folder(), self.state.space()) else { return false };
        let shorten = || {
            let bulk = folder.open_file(BULK).ok()??;
            let length = bulk.metadata().ok().map(|it| it.len()).filter(|length| *length > 0)?;
            bulk.set_len(length.saturating_sub(piece(&space))).and_then(|()| bulk.sync_all()).ok()
        };
        let lacks_inode = space.inodes.is_some_and(|inodes| inodes.free == 0);
        let remove = || folder.remove_file(blank_names(&folder).first().filter(|_| lacks_inode)?).ok();
        if space.free >= piece(&space) { remove().or_else(shorten) } else { shorten().or_else(remove) }.is_some()
    }

    fn fill_blank(&self, bytes: &[u8]) -> Option<(Folder, String)> {
        let (folder, length) = (self.folder()?, bytes.len() as u64);
        let open = |name: String| Some((folder.open_file(&name).ok()??, name));
        let is_short = |file: &File| !file.metadata().is_ok_and(|it| it.blocks() * 512 >= length);
        let (file, name) = blank_names(&folder).into_iter().filter_map(open).min_by_key(|(file, _)| is_short(file))?;
        let write = || file.write_all_at(bytes, 0).and_then(|()| file.set_len(length)).and_then(|()| file.sync_all());
        write().ok().map(|()| (folder, name))
    }

    fn link_blocker(&self, to: &Folder, name: &str) -> nix::Result<()> {
        linkat(self.folder().ok_or(Errno::ENOENT)?, BLOCKER, to, name, AtFlags::empty())
    }
}

/// Whether a symlink with this target is a blocker, even if its disk has been mounted elsewhere since.
pub(crate) fn is_blocker(target: &OsStr) -> bool {
    Path::new(target).ends_with(Path::new(FOLDER).join(BLOCKER))
}

fn blank_names(folder: &Folder) -> Vec<String> {
    folder.names().into_iter().flatten().filter(|name| name.starts_with(BLANK)).collect()
}

impl Folder {
    /// Lets the steps in this folder, and in those opened through it, draw on `spare` for as long as that lives.
    pub fn drawing_on(self, spare: &Arc<Spare>) -> Self {
        Self { spare: Some(Arc::<Spare>::downgrade(spare)), ..self }
    }
}
