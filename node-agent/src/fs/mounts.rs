//! Finds the mounts through which a pod can still reach a directory that has been moved away.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, BufRead, BufReader},
    path::Path,
};

use nix::{
    errno::Errno,
    sys::stat::{major, minor},
};
use twox_hash::XxHash3_64;

use super::FsError;

/// What a mount must show to count.
pub struct Reach {
    /// How the directory's path ends. It has no character that the kernel escapes.
    pub path_end: String,
    /// The file system inside it, of which only Holdfast mounts the root.
    pub device: Option<u64>,
}

/// A process on the node that has such a mount. Where that cannot be told, it is an error.
pub fn find_user(host_root: &Path, reach: &Reach) -> Result<Option<u32>, FsError> {
    let failed = |path: String, error: io::Error| {
        let errno = error.raw_os_error().map_or(Errno::EIO, Errno::from_raw);
        FsError { action: "look for the volume's users in", path, errno }
    };
    let mut seen = BTreeSet::new();
    for entry in std::fs::read_dir(host_root.join("proc")).map_err(|error| failed("/proc".into(), error))? {
        let entry = entry.map_err(|error| failed("/proc".into(), error))?;
        let Some(process) = entry.file_name().to_str().and_then(|name| name.parse().ok()) else { continue };
        match shows(&entry.path().join("mountinfo"), reach, &mut seen) {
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

fn shows(table: &Path, reach: &Reach, seen: &mut BTreeSet<u64>) -> io::Result<bool> {
    let mut table = BufReader::with_capacity(4096, File::open(table)?);
    // Naming a process's namespace takes SYS_PTRACE. Mount IDs are unique on a node, so the table's start will do.
    let start = XxHash3_64::oneshot(table.fill_buf()?);
    if seen.contains(&start) {
        return Ok(false);
    }
    let device = reach.device.map(|number| format!("{}:{}", major(number), minor(number)));
    for line in table.split(b'\n') {
        let line = line?;
        let line = String::from_utf8_lossy(&line);
        let mut fields = line.split(' ').skip(2);
        let (Some(shown), Some(root)) = (fields.next(), fields.next()) else { continue };
        let mut rests = root.split(&reach.path_end).skip(1);
        if rests.any(|rest| rest.is_empty() || rest.starts_with('/'))
            || (device.as_deref() == Some(shown) && root != "/")
        {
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
        let reach = Reach { path_end: "/leaving/a".into(), device: None };
        let is_used = |table: &[u8]| {
            std::fs::write(host.path().join("proc/9/mountinfo"), table).unwrap();
            find_user(host.path(), &reach).unwrap().is_some()
        };
        let sample = "1 0 8:1 / / rw shared:1 - ext4 /dev/a rw\n2 1 8:1 /leaving/ab /a\\040b rw - xfs /dev/b rw\n";
        holdfast_fuzz::bytes(100, &[sample], &["/leaving/a", "//deleted", "\\012"], |table| {
            assert!(is_used(&[table, b"\n3 1 8:1 /\xff/leaving/a/b /data rw - xfs /dev/b rw\n"].concat()));
            let is_free = !is_used(table);
            assert!(is_free || String::from_utf8_lossy(table).contains(&reach.path_end));
            is_free
        });
    }

    #[test]
    fn only_a_mount_that_reaches_into_the_volume_counts() {
        let host = tempfile::tempdir().unwrap();
        let reach = Reach { path_end: "/.holdfast/leaving/a".into(), device: Some(nix::sys::stat::makedev(7, 3)) };
        std::fs::create_dir(host.path().join("proc")).unwrap();
        assert!(find_user(host.path(), &reach).is_err(), "an empty /proc proves nothing");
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
            assert_eq!(find_user(host.path(), &reach).unwrap(), counts.then_some(9), "{mount}");
        }
    }
}
