//! Paths that cannot lead out of where they belong. Both ends parse them, so neither relies on the other's check.

use crate::{STATE_FOLDER, checked_string::checked_string, text::quoted};

/// Neither these nor anything in them can be a pool path.
const SYSTEM_TREES: &[&str] = &[
    "/bin",
    "/boot",
    "/dev",
    "/etc",
    "/lib",
    "/lib32",
    "/lib64",
    "/proc",
    "/run",
    "/sbin",
    "/sys",
    "/usr/bin",
    "/usr/include",
    "/usr/lib",
    "/usr/lib64",
    "/usr/libexec",
    "/usr/local/bin",
    "/usr/local/lib",
    "/usr/local/sbin",
    "/usr/sbin",
    "/usr/share",
    "/var/lib/containerd",
    "/var/lib/containers",
    "/var/lib/docker",
    "/var/lib/etcd",
    "/var/lib/kubelet/plugins",
    "/var/lib/kubelet/pods",
    "/var/lib/rancher/k3s/agent",
    "/var/lib/rancher/k3s/server",
    "/var/log",
    "/var/run",
];

/// These lie in system trees and hold only users' files, so local-path-provisioner may have had a base path there.
const USERS_TREES: &[&str] = &["/dev/shm", "/run/desktop/mnt", "/run/media", "/run/shm"];

/// Others need these, and a pool path of Holdfast's own is closed to them. A folder inside one is fine.
const SHARED_FOLDERS: &[&str] =
    &["/home", "/media", "/mnt", "/opt", "/root", "/srv", "/tmp", "/var/cache", "/var/mnt", "/var/tmp"];

const MAX_PATH_BYTES: usize = 1024;
const MAX_SEGMENT_BYTES: usize = 255;
const MAX_RELATIVE_DEPTH: usize = 16;

/// A path that Holdfast will not use.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} {flaw}", quoted(.text))]
pub struct InvalidPath {
    text: String,
    flaw: Flaw,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
enum Flaw {
    #[error("is a relative path; start it with /")]
    Relative,
    #[error("is an absolute path; it must be relative to the pool path")]
    Absolute,
    #[error("is, or lies in, a system folder; use a folder of its own, such as /var/lib/holdfast")]
    System,
    #[error("has an empty part")]
    EmptySegment,
    #[error("contains \".\" or \"..\"")]
    Dots,
    #[error("contains a reserved name ({STATE_FOLDER} or lost+found)")]
    Reserved,
    #[error("contains a control character")]
    Control,
    #[error("is too long: the limit is {MAX_PATH_BYTES} bytes, and {MAX_SEGMENT_BYTES} for each part")]
    TooLong,
    #[error("is more than {MAX_RELATIVE_DEPTH} folders deep")]
    TooDeep,
}

checked_string!(
    /// A folder on a node that holds volumes: absolute, in normal form, and no system folder.
    PoolPath,
    InvalidPath,
    |text: &str| pool_path(text).map_err(|flaw| InvalidPath { text: text.to_owned(), flaw })
);

checked_string!(
    /// A volume's directory, strictly beneath its pool path and clear of Holdfast's own folder.
    RelativePath,
    InvalidPath,
    |text: &str| relative_path(text).map_err(|flaw| InvalidPath { text: text.to_owned(), flaw })
);

impl PoolPath {
    /// A bound for a range, and no path: it sorts before all of them.
    pub fn before_all() -> Self {
        Self(std::sync::Arc::default())
    }

    /// Checks that the folder can be closed to the node's other users.
    pub fn check_exclusive(&self) -> Result<(), InvalidPath> {
        let is_home = self.0.strip_prefix("/home/").is_some_and(|user| !user.contains('/'));
        if is_home || SHARED_FOLDERS.contains(&self.as_str()) || is_in_users_tree(&self.0) {
            return Err(InvalidPath { text: self.to_string(), flaw: Flaw::System });
        }
        Ok(())
    }

    /// Whether the two are the same, or one lies inside the other.
    pub fn overlaps(&self, other: &Self) -> bool {
        overlap(&self.0, &other.0)
    }

    /// The absolute path of a volume's directory.
    pub fn join(&self, directory: &RelativePath) -> String {
        format!("{self}/{directory}")
    }

    /// Whether two volumes' directories are the same or nested.
    pub fn collides(&self, directory: &RelativePath, other: &Self, other_directory: &RelativePath) -> bool {
        self.overlaps(other) && overlap(&self.join(directory), &other.join(other_directory))
    }

    /// The inverse of [`Self::join`].
    pub fn directory_of(&self, path: &str) -> Option<RelativePath> {
        path.strip_prefix(&*self.0)?.strip_prefix('/')?.parse().ok()
    }
}

impl RelativePath {
    /// Whether the two are the same, or one lies inside the other.
    pub fn overlaps(&self, other: &Self) -> bool {
        overlap(&self.0, &other.0)
    }

    /// Whether `other` lies strictly inside this.
    pub fn contains(&self, other: &Self) -> bool {
        self != other && within(&other.0, &self.0)
    }

    /// The folders above the directory, outermost first, and its own name.
    pub fn split(&self) -> (Vec<&str>, &str) {
        match self.0.rsplit_once('/') {
            Some((parents, leaf)) => (parents.split('/').collect(), leaf),
            None => (Vec::new(), &self.0),
        }
    }
}

/// Whether a path that was on a file system mounted at `before` now shows what that was mounted on.
pub fn is_unmounted(before: &str, now: &str) -> bool {
    before != now && std::path::Path::new(before).starts_with(now)
}

fn is_in_users_tree(path: &str) -> bool {
    USERS_TREES.iter().any(|tree| within(path, tree))
}

fn within(inner: &str, outer: &str) -> bool {
    inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn overlap(a: &str, b: &str) -> bool {
    within(a, b) || within(b, a)
}

fn pool_path(text: &str) -> Result<String, Flaw> {
    if !text.starts_with('/') {
        return Err(Flaw::Relative);
    }
    let segments: Vec<&str> = text.split('/').filter(|segment| !segment.is_empty()).collect();
    let path = format!("/{}", check_segments(&segments)?);
    if segments.is_empty() || (SYSTEM_TREES.iter().any(|tree| overlap(&path, tree)) && !is_in_users_tree(&path)) {
        return Err(Flaw::System);
    }
    Ok(path)
}

fn relative_path(text: &str) -> Result<String, Flaw> {
    if text.starts_with('/') {
        return Err(Flaw::Absolute);
    }
    let segments: Vec<&str> = text.strip_suffix('/').unwrap_or(text).split('/').collect();
    if segments.len() > MAX_RELATIVE_DEPTH {
        return Err(Flaw::TooDeep);
    }
    check_segments(&segments)
}

fn check_segments(segments: &[&str]) -> Result<String, Flaw> {
    for segment in segments {
        match *segment {
            "" => return Err(Flaw::EmptySegment),
            "." | ".." => return Err(Flaw::Dots),
            // Some file systems ignore case.
            _ if segment.eq_ignore_ascii_case(STATE_FOLDER) || *segment == "lost+found" => return Err(Flaw::Reserved),
            _ if segment.contains(char::is_control) => return Err(Flaw::Control),
            _ if segment.len() > MAX_SEGMENT_BYTES => return Err(Flaw::TooLong),
            _ => {}
        }
    }
    Some(segments.join("/")).filter(|path| path.len() <= MAX_PATH_BYTES).ok_or(Flaw::TooLong)
}

#[cfg(test)]
mod tests {
    use std::path::{Component, Path};

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_pool_path_is_normalised() {
        assert_eq!(pool_path("//mnt//disk 1/").as_deref(), Ok("/mnt/disk 1"));
    }

    #[test]
    fn usual_pool_paths_are_accepted() {
        for path in ["/data", "/var/lib/holdfast", "/var/lib/rancher/k3s/storage", "/var/mnt/a", "/etcetera", "/opt/x"]
        {
            assert_eq!(pool_path(path).as_deref(), Ok(path));
        }
    }

    #[test]
    fn system_folders_and_their_parents_are_no_pool_paths() {
        for path in ["/", "//", "/etc/", "/etc/x", "/usr", "/var", "/var/lib", "/var/lib/kubelet"] {
            assert_eq!(pool_path(path), Err(Flaw::System), "{path}");
        }
        for (path, is_exclusive) in [("/mnt", false), ("/home/ann", false), ("/mnt/a", true), ("/home/ann/a", true)] {
            assert_eq!(path.parse::<PoolPath>().unwrap().check_exclusive().is_ok(), is_exclusive, "{path}");
        }
        assert!("/dev/shm/ci".parse::<PoolPath>().unwrap().check_exclusive().is_err());
        assert_eq!(pool_path("/dev/shmem"), Err(Flaw::System));
        assert_eq!(pool_path("/data/../etc"), Err(Flaw::Dots));
        assert_eq!(pool_path("data"), Err(Flaw::Relative));
        assert_eq!(pool_path("/data/.holdfast/erasing"), Err(Flaw::Reserved));
    }

    #[test]
    fn each_flaw_of_a_directory_is_named() {
        for (path, flaw) in [
            ("", Flaw::EmptySegment),
            ("a//b", Flaw::EmptySegment),
            ("/a", Flaw::Absolute),
            ("a/../b", Flaw::Dots),
            (".", Flaw::Dots),
            (".HOLDFAST/records", Flaw::Reserved),
            ("a\nb", Flaw::Control),
            (&"a".repeat(256), Flaw::TooLong),
            (&"a/".repeat(17), Flaw::TooDeep),
        ] {
            assert_eq!(relative_path(path), Err(flaw), "{path:?}");
        }
    }

    #[test]
    fn overlap_goes_by_whole_names() {
        assert!(overlap("a/b", "a") && overlap("a", "a/b") && overlap("a", "a"));
        assert!(!overlap("a/bc", "a/b"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn an_accepted_directory_stays_beneath_the_pool_path(text in "[a./]{0,8}") {
            if let Ok(directory) = text.parse::<RelativePath>() {
                prop_assert!(Path::new(directory.as_str()).components().all(|c| matches!(c, Component::Normal(_))));
                let pool: PoolPath = "/data".parse()?;
                prop_assert_eq!(pool.directory_of(&pool.join(&directory)), Some(directory));
            }
        }
    }
}
