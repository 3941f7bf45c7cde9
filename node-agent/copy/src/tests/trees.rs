//! Generates trees, and lists all that a copy must keep of them. It shares no code with the transfer.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs::{self, File},
    io::Read,
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, MetadataExt, PermissionsExt, lchown, symlink},
    },
    path::{Path, PathBuf},
};

use fastrand::Rng;
use nix::unistd::Uid;
use rustix::fs::{self as sys, AtFlags, CWD, FileType, Mode, OFlags, SeekFrom, Timespec, Timestamps, XattrFlags};

/// CAP_NET_RAW, permitted and effective.
const CAPABILITY: [u8; 20] = [1, 0, 0, 2, 0, 0x20, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

pub fn set(path: &Path, name: &str, value: &[u8]) {
    sys::lsetxattr(path, name, value, XattrFlags::empty()).unwrap();
}

/// An ACL that lets one more user read.
pub fn acl(user: u32) -> Vec<u8> {
    let entries = [(1_u16, 7_u16, u32::MAX), (2, 4, user), (4, 5, u32::MAX), (16, 5, u32::MAX), (32, 0, u32::MAX)];
    let entries =
        entries.map(|(tag, rights, id)| [&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat());
    [vec![2, 0, 0, 0], entries.concat()].concat()
}

fn bytes(rng: &mut Rng, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    rng.fill(&mut bytes);
    bytes
}

/// Fills `root`. Owners, devices, capabilities and modes that shut out the owner are there only for root.
pub fn generate(root: &Path, seed: u64, entries: usize) {
    let (rng, is_root) = (&mut Rng::with_seed(seed), Uid::effective().is_root());
    let (mut dirs, mut leaves) = (vec![root.to_owned()], Vec::<PathBuf>::new());
    for number in 0..entries {
        let mut name = format!("{number}-").into_bytes();
        name.extend((0..rng.choice([0, 5, 200]).unwrap()).map(|_| rng.u8(1..)).filter(|byte| *byte != b'/'));
        let path = rng.choice(&dirs).unwrap().join(OsStr::from_bytes(&name));
        let node = |kind, device| sys::mknodat(CWD, &path, kind, Mode::RWXU, device).unwrap();
        match number % 12 {
            0 | 1 => {
                fs::create_dir(&path).unwrap();
                dirs.push(path);
                continue;
            }
            2 => {
                let file = File::create(&path).unwrap();
                file.set_len(rng.u64(..2 << 20)).unwrap();
                (0..rng.u8(..4)).for_each(|_| file.write_all_at(&bytes(rng, 5000), rng.u64(..2 << 20)).unwrap());
            }
            3 => symlink(rng.choice(["/", "..", "nowhere/at all"]).unwrap(), &path).unwrap(),
            4 => node(rng.choice([FileType::Fifo, FileType::Socket]).unwrap(), 0),
            // A major number for local use, which no driver has.
            5 if is_root => {
                node(rng.choice([FileType::BlockDevice, FileType::CharacterDevice]).unwrap(), sys::makedev(61, 300))
            }
            6 | 7 => fs::hard_link(rng.choice(&leaves).unwrap(), &path).unwrap(),
            _ => {
                let length = rng.choice([0, 1, 100, 4096, 4097, 9000, 300_000]).unwrap();
                fs::write(&path, bytes(rng, length)).unwrap();
            }
        }
        leaves.push(path);
    }
    leaves.iter().chain(dirs.iter().rev()).for_each(|path| adorn(path, rng, is_root));
}

fn adorn(path: &Path, rng: &mut Rng, is_root: bool) {
    let kind = path.symlink_metadata().unwrap().file_type();
    if is_root {
        lchown(path, Some(rng.u32(..70_000)), Some(rng.u32(..70_000))).unwrap();
    }
    if (kind.is_file() || kind.is_dir()) && rng.bool() {
        set(path, "user.note", &bytes(rng, 40));
        set(path, "user.empty", &[]);
    }
    if kind.is_file() && is_root && rng.bool() {
        set(path, "security.capability", &CAPABILITY);
    }
    if kind.is_dir() && rng.bool() {
        set(path, "system.posix_acl_default", &acl(rng.u32(..1000)));
    }
    if !kind.is_symlink() {
        if rng.u8(..3) == 0 {
            set(path, "system.posix_acl_access", &acl(rng.u32(..1000)));
        }
        let mode = rng.u32(..0o10000) | if is_root { 0 } else { 0o700 };
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    }
    let mut time = |from| Timespec {
        tv_sec: from + rng.i64(..100_000_000).rem_euclid(1 << 26),
        tv_nsec: rng.i64(0..1_000_000_000),
    };
    // Reading a symlink cannot spare its access time, unless that lies ahead.
    let times =
        Timestamps { last_access: time(if kind.is_symlink() { 1 << 32 } else { 0 }), last_modification: time(1 << 30) };
    sys::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW).unwrap();
}

pub type Snapshot = BTreeMap<PathBuf, String>;

pub fn snapshot(root: &Path) -> Snapshot {
    let mut found = Snapshot::new();
    visit(root, Path::new("."), &mut found, &mut BTreeMap::new());
    found
}

fn visit(root: &Path, within: &Path, found: &mut Snapshot, first_names: &mut BTreeMap<u64, PathBuf>) {
    let path = root.join(within);
    let it = path.symlink_metadata().unwrap();
    let open = || File::from(sys::open(&path, OFlags::NOATIME | OFlags::CLOEXEC, Mode::empty()).unwrap());
    let content = if it.is_dir() {
        let entries = sys::Dir::new(open()).unwrap().map(|entry| entry.unwrap().file_name().to_bytes().to_vec());
        let mut names: Vec<_> = entries.filter(|name| name != b"." && name != b"..").collect();
        names.sort();
        names.iter().for_each(|name| visit(root, &within.join(OsStr::from_bytes(name)), found, first_names));
        String::new()
    } else if it.is_file() {
        let (mut file, mut runs, mut at) = (open(), Vec::new(), 0);
        // What XFS has allocated ahead would count as data once it was read ahead.
        sys::fadvise(&file, 0, None, sys::Advice::Random).unwrap();
        while let Ok(start) = sys::seek(&file, SeekFrom::Data(at)) {
            at = sys::seek(&file, SeekFrom::Hole(start)).unwrap();
            let mut data = Vec::new();
            sys::seek(&file, SeekFrom::Start(start)).unwrap();
            file.by_ref().take(at - start).read_to_end(&mut data).unwrap();
            runs.push((start, at, twox_hash::XxHash3_64::oneshot(&data)));
        }
        format!("{} bytes, {runs:?}", it.len())
    } else {
        format!("{:?} {}", fs::read_link(&path).ok(), it.rdev())
    };
    let (mut names, mut value) = ([0; 4096], [0; 4096]);
    let length = sys::llistxattr(&path, &mut names[..]).unwrap();
    let extended: BTreeMap<_, _> = (names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty()))
        // XFS shows its ACLs twice.
        .filter(|name| !name.starts_with(b"trusted.SGI_ACL_"))
        .map(|name| {
            let length = sys::lgetxattr(&path, name, &mut value[..]).unwrap();
            (String::from_utf8_lossy(name), value[..length].to_vec())
        })
        .collect();
    let links = (it.nlink(), first_names.entry(it.ino()).or_insert_with(|| within.to_owned()));
    let (owner, times) = ((it.uid(), it.gid()), [it.atime(), it.atime_nsec(), it.mtime(), it.mtime_nsec()]);
    found.insert(within.to_owned(), format!("{:o} {owner:?} {times:?} {links:?} {extended:?} {content}", it.mode()));
}

#[track_caller]
pub fn assert_same(expected: &Snapshot, root: &Path, case: impl std::fmt::Debug) {
    let actual = snapshot(root);
    for path in expected.keys().chain(actual.keys()) {
        assert_eq!(expected.get(path), actual.get(path), "{path:?} in case {case:?}");
    }
}
