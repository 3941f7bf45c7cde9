//! Measures a tree, slowly enough to leave the disk to its users.

use std::{
    os::fd::OwnedFd,
    time::{Duration, Instant},
};

use nix::{
    dir::OwningIter,
    fcntl::AtFlags,
    sys::stat::{FileStat, SFlag, fstatat},
};

use crate::dir::{DIRECTORY, Dir, open_beneath};

/// Each open level costs two descriptors. What lies deeper is not counted.
const MAX_LEVELS: usize = 64;
const SLICE: Duration = Duration::from_millis(10);
/// The walk rests this many times as long as it works.
const REST: u32 = 9;

/// What some files take of a file system.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The bytes that are allocated to them.
    pub bytes: u64,
    /// The number of their inodes.
    pub inodes: u64,
}

/// Follows no symlink and enters no mount. What vanishes or cannot be read meanwhile is left out.
pub fn measure(top: Dir) -> Usage {
    walk(top, usize::MAX, REST).0
}

/// As [`measure`], but at full speed and of the first `most` entries. Also gives their latest time of change.
pub fn sample(top: Dir, most: usize) -> (Usage, i64) {
    walk(top, most, 0)
}

fn walk(top: Dir, most: usize, rest: u32) -> (Usage, i64) {
    let (mut seen, mut changed) = (0, 0);
    // In 65,536ths, so that each of a file's names bears its share and no list of seen files is needed.
    let (mut bytes, mut inodes) = (0_u128, 0_u128);
    let mut count = |stat: &FileStat| {
        let share = (1_u128 << 16) / if is_dir(stat) { 1 } else { u128::from(stat.st_nlink).max(1) };
        bytes += u128::from(stat.st_blocks.unsigned_abs()) * 512 * share;
        inodes += share;
        changed = changed.max(stat.st_mtime);
    };
    top.stat().iter().for_each(&mut count);
    let (mut levels, mut rested_at) = (Vec::from_iter(enter(top.fd)), Instant::now());
    while let Some((fd, entries)) = levels.last_mut().filter(|_| seen < most) {
        let Some(Ok(entry)) = entries.next() else {
            levels.pop();
            continue;
        };
        let name = entry.file_name();
        let stat = fstatat(&*fd, name, AtFlags::AT_SYMLINK_NOFOLLOW).ok().filter(|_| name != c"." && name != c"..");
        stat.iter().for_each(&mut count);
        seen += usize::from(stat.is_some());
        let inner = stat.filter(is_dir).and_then(|_| open_beneath(&*fd, name, DIRECTORY).ok());
        levels.extend(inner.filter(|_| levels.len() < MAX_LEVELS).and_then(enter));
        if rested_at.elapsed() > SLICE {
            std::thread::sleep(rested_at.elapsed().min(10 * SLICE) * rest);
            rested_at = Instant::now();
        }
    }
    let whole = |shares: u128| u64::try_from(shares.div_ceil(1 << 16)).unwrap_or(u64::MAX);
    (Usage { bytes: whole(bytes), inodes: whole(inodes) }, changed)
}

fn is_dir(stat: &FileStat) -> bool {
    stat.st_mode & SFlag::S_IFMT.bits() == SFlag::S_IFDIR.bits()
}

fn enter(fd: OwnedFd) -> Option<(OwnedFd, OwningIter)> {
    let entries = nix::dir::Dir::from_fd(fd.try_clone().ok()?).ok()?.into_iter();
    Some((fd, entries))
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn a_file_with_two_names_counts_once_and_holes_and_symlinks_count_for_nothing() {
        let root = tempfile::tempdir().unwrap();
        let volume = root.path().join("volume");
        fs::create_dir_all(volume.join("inner")).unwrap();
        fs::write(volume.join("file"), vec![1; 1 << 20]).unwrap();
        fs::hard_link(volume.join("file"), volume.join("inner/again")).unwrap();
        fs::File::create(volume.join("hole")).unwrap().set_len(1 << 30).unwrap();
        fs::write(root.path().join("outside"), vec![1; 1 << 20]).unwrap();
        symlink(root.path(), volume.join("link")).unwrap();

        let usage = measure(Dir::at(&volume).unwrap());

        assert_eq!((usage.inodes, usage.bytes >> 20), (5, 1));
    }
}
