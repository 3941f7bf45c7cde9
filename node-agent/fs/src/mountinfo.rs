//! Finds the mounts through which a process can reach a directory.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    os::fd::{AsFd, AsRawFd},
    path::Path,
};

use nix::{
    errno::Errno,
    sys::stat::{major, minor},
};
use twox_hash::XxHash3_64;

use crate::{
    dir::{Dir, proc_fd_path},
    error::FsError,
};

/// In bytes. It gives the first line of a mount table, or its start.
const FIRST_READ: usize = 64;

/// What a mount must show to count.
pub struct MountPattern {
    /// How the directory's path ends. It has no character that the kernel escapes.
    pub path_end: String,
    /// The file system inside it, of which only Holdfast mounts the root.
    pub device: Option<u64>,
}

fn failed(path: String, error: io::Error) -> FsError {
    FsError::new("find out which processes have the volume mounted from", path, error)
}

/// A process on the node that has such a mount. Where that cannot be told, it is an error.
pub fn find_mounter_by_path(host_root: &Path, pattern: &MountPattern) -> Result<Option<u32>, FsError> {
    find_mount(host_root, pattern.device, |_, root| root.split(&pattern.path_end).skip(1).any(is_beneath))
}

/// A process that has this directory mounted, or something in it, under whichever name. `inner` is as
/// [`MountPattern::device`].
pub fn find_mounter(host_root: &Path, dir: &Dir, inner: Option<u64>) -> Result<Option<u32>, FsError> {
    let (device, path) = locate(dir).map_err(|error| failed("/proc/self".into(), error))?;
    find_mount(host_root, inner, |shown, root| {
        shown == device && !root.ends_with("//deleted") && root.strip_prefix(&path).is_some_and(is_beneath)
    })
}

fn is_beneath(rest: &str) -> bool {
    rest.is_empty() || rest.starts_with('/')
}

/// A path as mount tables spell it.
pub(crate) fn escaped(path: &str) -> String {
    ['\\', ' ', '\t', '\n'].into_iter().fold(path.to_owned(), |it, c| it.replace(c, &format!("\\{:03o}", c as u8)))
}

/// A directory's file system, and its path within that, as mount tables spell them.
fn locate(dir: &Dir) -> io::Result<(String, String)> {
    let read = |path: String| std::fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let facts = read(format!("/proc/self/fdinfo/{}", dir.as_fd().as_raw_fd()))?;
    let mount = facts.lines().find_map(|line| line.strip_prefix("mnt_id:")).unwrap_or_default().trim();
    let path = escaped(&std::fs::read_link(proc_fd_path(dir))?.to_string_lossy());
    let located = read("/proc/self/mountinfo".to_owned())?.split('\n').find_map(|line| {
        let [id, _, device, root, mount_point] = *line.split(' ').collect::<Vec<_>>().first_chunk()?;
        let below = path.strip_prefix(mount_point.trim_end_matches('/')).filter(|_| id == mount)?;
        Some((device.to_owned(), format!("{}{below}", root.trim_end_matches('/'))))
    });
    Ok(located.ok_or(Errno::ENOENT)?)
}

/// `counts` is given each mount's device and root.
fn find_mount(
    host_root: &Path,
    inner: Option<u64>,
    counts: impl Fn(&str, &str) -> bool,
) -> Result<Option<u32>, FsError> {
    let inner = inner.map(|number| format!("{}:{}", major(number), minor(number)));
    let counts = |device: &str, root: &str| counts(device, root) || (inner.as_deref() == Some(device) && root != "/");
    let mut seen = BTreeSet::new();
    for entry in std::fs::read_dir(host_root.join("proc")).map_err(|error| failed("/proc".into(), error))? {
        let entry = entry.map_err(|error| failed("/proc".into(), error))?;
        let Some(process) = entry.file_name().to_str().and_then(|name| name.parse().ok()) else { continue };
        match shows(&entry.path().join("mountinfo"), counts, &mut seen) {
            Ok(true) => return Ok(Some(process)),
            Ok(false) => {}
            Err(error) if has_ended(&error) => {}
            Err(error) => return Err(failed(format!("/proc/{process}/mountinfo"), error)),
        }
    }
    if seen.is_empty() { Err(failed("/proc/1/mountinfo".into(), Errno::ENOENT.into())) } else { Ok(None) }
}

fn has_ended(error: &io::Error) -> bool {
    matches!(error.raw_os_error().map(Errno::from_raw), Some(Errno::ENOENT | Errno::ESRCH | Errno::EINVAL))
}

fn shows(table: &Path, counts: impl Fn(&str, &str) -> bool, seen: &mut BTreeSet<u64>) -> io::Result<bool> {
    // The kernel writes only as many lines as are asked for, and most processes repeat a table that was seen.
    let (mut rest, mut first) = (BufReader::with_capacity(FIRST_READ, File::open(table)?), Vec::new());
    rest.read_until(b'\n', &mut first)?;
    // Naming a process's namespace takes SYS_PTRACE. A mount's ID is unique on a node, and its path is as seen from the
    // process's root, so one line tells both.
    let start = XxHash3_64::oneshot(&first);
    if seen.contains(&start) {
        return Ok(false);
    }
    for line in BufReader::new(first.as_slice().chain(rest)).split(b'\n') {
        let line = line?;
        let line = String::from_utf8_lossy(&line);
        let mut fields = line.split(' ').skip(2);
        let (Some(shown), Some(root)) = (fields.next(), fields.next()) else { continue };
        if counts(shown, root) {
            return Ok(true);
        }
    }
    seen.insert(start);
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_no_other_line_hides_a_mount_or_stands_for_one() {
        let host = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(host.path().join("proc/9")).unwrap();
        let pattern = MountPattern { path_end: "/leaving/a".into(), device: None };
        let is_used = |table: &[u8]| {
            std::fs::write(host.path().join("proc/9/mountinfo"), table).unwrap();
            find_mounter_by_path(host.path(), &pattern).unwrap().is_some()
        };
        let sample = "1 0 8:1 / / rw shared:1 - ext4 /dev/a rw\n2 1 8:1 /leaving/ab /a\\040b rw - xfs /dev/b rw\n";
        holdfast_fuzz::bytes(100, &[sample], &["/leaving/a", "//deleted", "\\012"], |table| {
            assert!(is_used(&[table, b"\n3 1 8:1 /\xff/leaving/a/b /data rw - xfs /dev/b rw\n"].concat()));
            let is_free = !is_used(table);
            assert!(is_free || String::from_utf8_lossy(table).contains(&pattern.path_end));
            is_free
        });
    }

    #[test]
    fn a_mount_counts_by_its_file_system_and_the_path_within_that() {
        let host = tempfile::tempdir().unwrap();
        ["proc/9", "pool/a b"].iter().for_each(|it| std::fs::create_dir_all(host.path().join(it)).unwrap());
        let dir = Dir::at(&host.path().join("pool/a b")).unwrap();
        let (device, path) = locate(&dir).unwrap();
        assert!(path.ends_with("/pool/a\\040b"), "{path}");
        for (mount, counts) in [
            (format!("{device} {path}"), true),
            (format!("{device} {path}/inner"), true),
            (format!("{device} {path}2"), false),
            (format!("{device} {path}//deleted"), false),
            (format!("{device} /"), false),
            (format!("9{device} {path}"), false),
        ] {
            std::fs::write(host.path().join("proc/9/mountinfo"), format!("2 1 {mount} /a rw - xfs /dev/b rw\n"))
                .unwrap();
            assert_eq!(find_mounter(host.path(), &dir, None).unwrap(), counts.then_some(9), "{mount}");
        }
    }

    #[test]
    fn tables_that_differ_only_at_the_end_of_a_long_first_line_are_each_read() {
        let (host, long) = (tempfile::tempdir().unwrap(), "/folder".repeat(FIRST_READ));
        let pattern = MountPattern { path_end: "/leaving/a".into(), device: None };
        for user in [8, 9] {
            for process in [8, 9] {
                let root = if process == user { "/leaving/a" } else { "/" };
                let table =
                    format!("1 0 8:1 {long} /{process} rw - ext4 /dev/a rw\n2 1 8:1 {root} /data rw - xfs /dev/b rw\n");
                std::fs::create_dir_all(host.path().join(format!("proc/{process}"))).unwrap();
                std::fs::write(host.path().join(format!("proc/{process}/mountinfo")), table).unwrap();
            }
            assert_eq!(find_mounter_by_path(host.path(), &pattern).unwrap(), Some(user));
        }
    }

    #[test]
    fn only_a_mount_that_reaches_into_the_volume_counts() {
        let host = tempfile::tempdir().unwrap();
        let pattern =
            MountPattern { path_end: "/.holdfast/leaving/a".into(), device: Some(nix::sys::stat::makedev(7, 3)) };
        std::fs::create_dir(host.path().join("proc")).unwrap();
        assert!(find_mounter_by_path(host.path(), &pattern).is_err(), "an empty /proc proves nothing");
        std::fs::create_dir(host.path().join("proc/9")).unwrap();
        for (mount, counts) in [
            ("8:1 /pool/.holdfast/leaving/a /data", true),
            ("8:1 /.holdfast/leaving/a/sub\\040path /data", true),
            ("8:1 /pool/.holdfast/leaving/ab /data", false),
            ("7:3 / /pool/.holdfast/leaving/a/mnt", false),
            ("7:3 /data /data", true),
            ("7:30 /data /data", false),
        ] {
            let table = format!("1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 {mount} rw - xfs /dev/b rw\n");
            std::fs::write(host.path().join("proc/9/mountinfo"), table).unwrap();
            assert_eq!(find_mounter_by_path(host.path(), &pattern).unwrap(), counts.then_some(9), "{mount}");
        }
    }
}
