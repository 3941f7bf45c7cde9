//! Changes a tree at random, and describes it as a copy that is brought up to date must match it.

use std::{
    ffi::OsStr,
    fs::{self, File},
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
    time::Duration,
};

use fastrand::Rng;
use rustix::fs::{
    CWD, FallocateFlags, Mode, OFlags, RenameFlags, SeekFrom, fallocate, lremovexattr, open, renameat_with, seek,
};

use super::trees::{Snapshot, set, snapshot};

/// After this long, a file's stamp is trusted.
pub const SETTLING: Duration = Duration::from_millis(2100);

pub fn assert_level(source: &Path, copy: &Path, case: impl std::fmt::Debug) {
    let (source, copy) = (described(source, false), described(copy, false));
    assert_equal(&source, &copy, case);
}

/// For trees that have been compared before, which moves their times of access, and changes no stamp.
pub fn assert_level_again(source: &Path, copy: &Path, case: impl std::fmt::Debug) {
    assert_equal(&described(source, true), &described(copy, true), case);
}

fn assert_equal(source: &Snapshot, copy: &Snapshot, case: impl std::fmt::Debug) {
    for path in source.keys().chain(copy.keys()) {
        assert_eq!(source.get(path), copy.get(path), "{path:?} in case {case:?}");
    }
}

/// With each file's blocks of zeros left out, since a copy has holes for them.
fn described(root: &Path, was_read: bool) -> Snapshot {
    let mut entries = snapshot(root);
    for (path, text) in &mut entries {
        // Nobody can read a symlink without moving its time of access.
        if let Some((head, times)) = text.split_once(" [").filter(|_| was_read || root.join(path).is_symlink()) {
            *text = format!("{head} [{}", times.splitn(3, ", ").last().unwrap());
        }
        let Some((rest, _)) = text.rsplit_once(" bytes, [") else { continue };
        let (file, mut at, mut blocks) = (File::open(root.join(path)).unwrap(), 0, Vec::new());
        while let Ok(start) = seek(&file, SeekFrom::Data(at)).map(|it| it / 4096 * 4096) {
            let mut block = [0; 4096];
            file.read_at(&mut block, start).unwrap();
            blocks.extend((block != [0; 4096]).then(|| (start, twox_hash::XxHash3_64::oneshot(&block))));
            at = start + 4096;
        }
        *text = format!("{rest} {blocks:?}");
    }
    entries
}

fn paths_in(dir: &Path, paths: &mut Vec<PathBuf>) {
    // A new time of access would be a change that no stamp shows.
    let Ok(opened) = open(dir, OFlags::NOATIME | OFlags::DIRECTORY | OFlags::NOFOLLOW, Mode::empty()) else { return };
    for entry in rustix::fs::Dir::new(opened).unwrap().flatten() {
        if !matches!(entry.file_name().to_bytes(), b"." | b"..") {
            let path = dir.join(OsStr::from_bytes(entry.file_name().to_bytes()));
            paths_in(&path, paths);
            paths.push(path);
        }
    }
}

/// Makes one change. Many do not fit the entries that they have drawn, and then do nothing.
pub fn change(root: &Path, rng: &mut Rng) -> Option<()> {
    let mut paths = Vec::new();
    paths_in(root, &mut paths);
    paths.sort();
    let (one, other) = (rng.choice(&paths)?, rng.choice(&paths)?);
    let (kind, new) =
        (fs::symlink_metadata(one).ok()?.file_type(), other.with_file_name(format!("new-{}", rng.u8(..9))));
    let open = || kind.is_file().then(|| File::options().write(true).open(one).ok()).flatten();
    match rng.u8(..12) {
        0 => fs::rename(one, new).ok(),
        1 => renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE).ok(),
        2 => fs::remove_file(one).or_else(|_| fs::remove_dir_all(one)).ok(),
        3 => fs::hard_link(one, new).ok(),
        4 => fs::remove_file(one).and_then(|()| fs::create_dir(one)).ok(),
        5 => fs::remove_file(one).and_then(|()| symlink("elsewhere", one)).ok(),
        6 => open()?.set_len(rng.u64(..300_000)).ok(),
        7 => fallocate(open()?, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, rng.u64(..9000), 20_000).ok(),
        8 if kind.is_file() || kind.is_dir() => {
            fs::set_permissions(one, fs::Permissions::from_mode(0o700 | rng.u32(..0o100))).ok()?;
            lremovexattr(one, "user.changed").is_err().then(|| set(one, "user.changed", b"yes"))
        }
        // The size and the time of modification stay as they were.
        9 => {
            let (file, before) = (open()?, fs::metadata(one).ok().filter(|it| it.len() > 0)?);
            file.write_all_at(&[rng.u8(..)], rng.u64(..before.len())).ok()?;
            file.set_modified(before.modified().ok()?).ok()
        }
        10 => File::create_new(new).ok()?.write_all_at(b"new", 0).ok(),
        _ => open()?.write_all_at(&[rng.u8(..); 5000], rng.u64(..400_000)).ok(),
    }
}
