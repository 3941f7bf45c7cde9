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
    dir::{Dir, SpareSource},
    error::FsError,
    statfs::Capacity,
};

/// Another layout gets another name.
const DIR_NAME: &str = ".spare-v1";
const BLANK: &str = "blank-";
const BLOCKER: &str = "blocker";
const BULK: &str = "bulk";
const BLANK_BYTES: u64 = 4096;
const PIECES: u64 = 8;

/// The spare of a disk whose lock is held.
#[derive(Debug)]
pub struct SpareSpace {
    state: Dir,
}

fn piece(space: &Capacity) -> u64 {
    (space.total / 1024).clamp(4 * BLANK_BYTES, 512 << 10).next_multiple_of(BLANK_BYTES)
}

fn blanks(space: &Capacity) -> u64 {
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

impl SpareSpace {
    /// `state` is the directory that it lies in.
    pub fn within(state: &Dir) -> Result<Arc<Self>, FsError> {
        Ok(Arc::new(Self { state: state.duplicate()? }))
    }

    fn dir(&self) -> Option<Dir> {
        self.state.open(DIR_NAME).ok()?
    }

    /// Whether the disk has room for at least a part of it.
    pub fn has_room(&self) -> Result<bool, FsError> {
        self.state.space().map(|space| space.free >= piece(&space) && !space.is_out_of_inodes())
    }

    /// Takes what is missing, the most useful first. It writes nothing if all is there.
    pub fn replenish(&self) -> Result<(), FsError> {
        let (dir, space) = (self.state.ensure(DIR_NAME, 0o700)?, self.state.space()?);
        let names = dir.names()?;
        let lacks = |name: &str| names.iter().all(|it| it != name);
        if lacks(BLOCKER) {
            symlinkat(dir.path_of(BLOCKER).as_str(), &dir, BLOCKER).map_err(dir.failed("make", BLOCKER))?;
        }
        for name in (0..blanks(&space)).map(|number| format!("{BLANK}{number}")).filter(|name| lacks(name)) {
            if let Err(error) = allocate(&dir.create_file(&name)?, 0..BLANK_BYTES) {
                dir.remove_file(&name)?;
                return Err(dir.failed("allocate", &name)(error));
            }
        }
        let held = if lacks(BULK) { 0 } else { dir.stat_entry(c"bulk")?.st_size.cast_unsigned() };
        let wanted = (PIECES * piece(&space)).min(held.saturating_add(space.free / 2));
        if wanted > held {
            let bulk = dir.open_file(BULK)?.map_or_else(|| dir.create_file(BULK), Ok)?;
            allocate(&bulk, held..wanted).map_err(dir.failed("allocate", BULK))?;
        }
        Ok(())
    }
}

impl SpareSource for SpareSpace {
    fn give_up(&self) -> bool {
        let (Some(dir), Ok(space)) = (self.dir(), self.state.space()) else { return false };
        let shorten = || {
            let bulk = dir.open_file(BULK).ok()??;
            let length = bulk.metadata().ok().map(|it| it.len()).filter(|length| *length > 0)?;
            bulk.set_len(length.saturating_sub(piece(&space))).ok()
        };
        let lacks_inode = space.inodes.is_some_and(|inodes| inodes.free == 0);
        let remove = || dir.remove_file(blank_names(&dir).first().filter(|_| lacks_inode)?).ok();
        if space.free >= piece(&space) { remove().or_else(shorten) } else { shorten().or_else(remove) }.is_some()
    }

    fn sync_freed(&self) {
        if let Some(bulk) = self.dir().and_then(|dir| dir.open_file(BULK).ok()?) {
            let _the_next_attempt_will_tell = bulk.sync_all();
        }
    }

    fn fill_blank(&self, bytes: &[u8]) -> Option<(Dir, String)> {
        let (dir, length) = (self.dir()?, bytes.len() as u64);
        let open = |name: String| Some((dir.open_file(&name).ok()??, name));
        let is_short = |file: &File| !file.metadata().is_ok_and(|it| it.blocks() * 512 >= length);
        let (file, name) = blank_names(&dir).into_iter().filter_map(open).min_by_key(|(file, _)| is_short(file))?;
        let write = || file.write_all_at(bytes, 0).and_then(|()| file.set_len(length)).and_then(|()| file.sync_all());
        write().ok().map(|()| (dir, name))
    }

    fn link_blocker(&self, to: &Dir, name: &str) -> nix::Result<()> {
        linkat(self.dir().ok_or(Errno::ENOENT)?, BLOCKER, to, name, AtFlags::empty())
    }
}

/// Whether a symlink with this target is a blocker, even if its disk has been mounted elsewhere since.
pub(crate) fn is_blocker(target: &OsStr) -> bool {
    Path::new(target).ends_with(Path::new(DIR_NAME).join(BLOCKER))
}

fn blank_names(dir: &Dir) -> Vec<String> {
    dir.names().into_iter().flatten().filter(|name| name.starts_with(BLANK)).collect()
}

impl Dir {
    /// Lets the steps in this directory, and in those opened through it, draw on `spare` for as long as that lives.
    pub fn with_spare_space(self, spare: &Arc<SpareSpace>) -> Self {
        Self { spare: Some(Arc::<SpareSpace>::downgrade(spare)), ..self }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    /// Notes what is asked of it, and has two pieces to give.
    #[derive(Debug, Default)]
    struct Recorder(Mutex<Vec<&'static str>>);

    impl Recorder {
        /// Gives how often that has happened by now.
        fn note(&self, call: &'static str) -> usize {
            let mut calls = self.0.lock().unwrap();
            calls.push(call);
            calls.iter().filter(|it| **it == call).count()
        }
    }

    impl SpareSource for Recorder {
        fn give_up(&self) -> bool {
            self.note("free") <= 2
        }

        fn sync_freed(&self) {
            self.note("sync");
        }

        fn fill_blank(&self, _: &[u8]) -> Option<(Dir, String)> {
            None
        }

        fn link_blocker(&self, _: &Dir, _: &str) -> nix::Result<()> {
            Err(Errno::ENOENT)
        }
    }

    #[test]
    fn a_step_is_repeated_before_the_freed_blocks_are_synced_and_again_after() {
        for (failures, succeeds, calls) in [
            (1, true, "step free step"),
            (2, true, "step free step sync step"),
            (9, false, "step free step sync step free step sync step free"),
        ] {
            let (folder, recorder) = (tempfile::tempdir().unwrap(), Arc::new(Recorder::default()));
            let dir = Dir { spare: Some(Arc::<Recorder>::downgrade(&recorder)), ..Dir::at(folder.path()).unwrap() };
            let step =
                || if recorder.note("step") > failures { Ok(()) } else { Err(dir.failed("make", "x")(Errno::ENOSPC)) };
            assert_eq!(dir.retry_if_full(step).is_ok(), succeeds);
            assert_eq!(recorder.0.lock().unwrap().join(" "), calls);
        }
    }
}
