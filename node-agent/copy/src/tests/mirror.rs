//! Rounds over trees that change between them, and during them.

use std::{
    ffi::OsStr,
    fs::{self, File},
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use fastrand::Rng;
use holdfast_fs::{Dir, MirrorPair};
use rustix::fs::{
    CWD, FallocateFlags, Mode, OFlags, RenameFlags, SeekFrom, fallocate, lremovexattr, open, renameat_with, seek,
};

use super::{
    Bench, content,
    trees::{Snapshot, generate, set, snapshot},
};
use crate::{CopyError, LeaseGuard, Mirrors, Round};

/// After this long, a file's stamp is trusted.
const SETTLING: Duration = Duration::from_millis(2100);

impl Bench {
    fn pair(&self) -> [MirrorPair; 1] {
        let (source, home) = (content(&self.path("source")), Dir::at(&self.path("copy")).unwrap());
        [MirrorPair { source, device: None, shares_blocks: home.has_reflinks(), home, keep_free: 0 }]
    }

    fn last_round(&self, mirrors: &mut Mirrors) -> Round {
        mirrors.last_round(&self.pair(), &LeaseGuard::default()).unwrap()
    }

    fn assert_complete(&self, mirrors: &mut Mirrors, case: u64) {
        mirrors.complete(&self.pair()).unwrap();
        let (source, copy) = (described(&self.path("source")), described(&self.path("copy/data")));
        for path in source.keys().chain(copy.keys()) {
            assert_eq!(source.get(path), copy.get(path), "{path:?} in case {case}");
        }
        assert_eq!(fs::read_dir(self.path("copy")).unwrap().count(), 1);
    }
}

/// With each file's blocks of zeros left out, since a copy has holes for them.
fn described(root: &Path) -> Snapshot {
    let mut entries = snapshot(root);
    for (path, text) in &mut entries {
        // Nobody can read a symlink without moving its time of access.
        if let Some((head, times)) = text.split_once(" [").filter(|_| root.join(path).is_symlink()) {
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
fn change(root: &Path, rng: &mut Rng) -> Option<()> {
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

#[test]
fn the_last_round_leaves_an_exact_copy_whatever_has_changed_since_stamps_were_trusted() {
    let benches = Vec::from_iter((0..12).map(|seed| (seed, Bench::new())));
    benches.iter().for_each(|(seed, bench)| generate(&bench.path("source"), *seed, 60));
    thread::sleep(SETTLING);
    for (seed, bench) in &benches {
        let (mut mirrors, mut rng) = (Mirrors::default(), Rng::with_seed(*seed));
        bench.last_round(&mut mirrors);
        for _ in 0..4 {
            (0..8).for_each(|_| _ = change(&bench.path("source"), &mut rng));
            // As after a restart.
            if seed % 4 == 0 {
                mirrors = Mirrors::default();
            }
            assert!(!bench.last_round(&mut mirrors).is_disturbed);
        }
        bench.assert_complete(&mut mirrors, *seed);
    }
}

#[test]
fn rounds_beside_a_writer_leave_nothing_that_the_last_one_does_not_mend() {
    let benches = Vec::from_iter((20..24).map(|seed| (seed, Bench::new())));
    benches.iter().for_each(|(seed, bench)| generate(&bench.path("source"), *seed, 120));
    thread::sleep(SETTLING);
    for (seed, bench) in &benches {
        let (mut mirrors, is_writing) = (Mirrors::default(), AtomicBool::new(true));
        thread::scope(|scope| {
            scope.spawn(|| {
                let mut rng = Rng::with_seed(*seed);
                (0..60).for_each(|_| _ = change(&bench.path("source"), &mut rng));
                is_writing.store(false, Ordering::Relaxed);
            });
            while is_writing.load(Ordering::Relaxed) {
                bench.last_round(&mut mirrors);
            }
        });
        bench.last_round(&mut mirrors);
        bench.assert_complete(&mut mirrors, *seed);
    }
}

#[test]
fn only_a_volume_that_has_been_idle_for_a_while_is_proven_so_and_then_is_not_read() {
    let (bench, mut mirrors, watch) = (Bench::new(), Mirrors::default(), LeaseGuard::default());
    let (file, is_reliable) = (bench.path("source/file"), bench.pair()[0].home.has_reliable_ctimes());
    fs::write(&file, "before").unwrap();
    assert!(!bench.last_round(&mut mirrors).seems_same);
    let idle = mirrors.await_rest(&bench.pair(), &watch).unwrap();
    assert_eq!((idle.seems_same, idle.is_proven, idle.bytes_read == 0), (true, is_reliable, is_reliable));
    fs::write(&file, "after!").unwrap();
    let written = bench.last_round(&mut mirrors);
    assert!(!written.seems_same && !written.is_proven);
    bench.assert_complete(&mut mirrors, 0);
}

#[test]
fn a_device_is_copied_with_its_holes_and_only_while_there_is_room() {
    let (bench, mut mirrors) = (Bench::new(), Mirrors::default());
    let device = File::create(bench.path("source/device")).unwrap();
    device.set_len(1 << 30).and_then(|()| device.write_all_at(&vec![7; 9 << 20], 5 << 20)).unwrap();
    let [pair] = bench.pair();
    let full = [MirrorPair { keep_free: u64::MAX, shares_blocks: false, ..pair }];
    assert!(matches!(mirrors.last_round(&full, &LeaseGuard::default()), Err(CopyError::OutOfRoom)));
    assert!(bench.last_round(&mut mirrors).bytes_read <= 10 << 20);
    let (copy, mut bytes) = (File::open(bench.path("copy/data")).unwrap(), vec![1; 11 << 20]);
    copy.read_exact_at(&mut bytes, 4 << 20).unwrap();
    assert!(bytes == [vec![0; 1 << 20], vec![7; 9 << 20], vec![0; 1 << 20]].concat());
    assert_eq!(copy.metadata().unwrap().len(), 1 << 30);
}
