//! Finds a pool path on the node as the kubelet would: through the admin's symlinks and across mounts.
//!
//! Every call walks afresh and nothing stays open, so a disk that is mounted later is seen, and one that is in
//! use by no pod can be unmounted.

use std::path::Path;

use holdfast_types::{PoolPath, STATE_FOLDER};
use nix::{
    errno::Errno,
    fcntl::{self, OFlag},
    sys::stat::Mode,
};

use crate::{
    dir::{DIRECTORY, Dir, open_beneath},
    error::FsError,
};

/// The kernel's own limit.
pub(crate) const MAX_SYMLINKS: usize = 40;

/// Where a pool path leads.
#[derive(Debug)]
pub struct ResolvedPath {
    /// The pool path's directory or, while that is absent, the nearest one above it.
    pub nearest: Dir,
    /// The directories that are absent below `nearest`, outermost first.
    absent: Vec<String>,
    /// The path with its symlinks resolved.
    pub real_path: String,
    /// Where the file system is mounted; `/` for any part of the root file system.
    pub mount_point: String,
    /// A directory on the way that is, or once was, a pool path itself.
    pub outer_pool: Option<String>,
    /// A symlink on the way leads nowhere, most likely into a disk that is not mounted.
    pub dangling: bool,
}

struct Step {
    dir: Dir,
    mount_point: String,
}

/// A name still to be walked.
struct Ahead {
    name: String,
    from_symlink: bool,
}

impl ResolvedPath {
    /// Walks to `path` beneath `host_root`, where the node's `/` is mounted.
    pub fn new(host_root: &Path, path: &PoolPath) -> Result<Self, FsError> {
        let root = Dir { path: "/".to_owned(), ..Dir::at(host_root)? };
        let root_device = root.stat()?.st_dev;
        let root = Step { dir: root, mount_point: "/".to_owned() };
        let mut ancestors: Vec<Step> = Vec::new();
        let mut ahead: Vec<Ahead> = names_last_first(path.as_str(), false).collect();
        let (mut symlinks, mut outer_pool) = (0, None);

        while let Some(next) = ahead.pop() {
            let (name, Step { dir, mount_point }) = (next.name.as_str(), ancestors.last().unwrap_or(&root));
            if name == ".." {
                ancestors.pop();
                continue;
            }
            if dir.has(STATE_FOLDER)? {
                outer_pool = Some(dir.path.clone());
            }
            let (failed, path) = (|errno| dir.failed("open", name)(errno), dir.path_of(name));
            let step = match open_beneath(dir, name, DIRECTORY) {
                Ok(fd) => Step { mount_point: mount_point.clone(), dir: Dir::new(fd, path) },
                Err(Errno::EXDEV) => {
                    let fd = fcntl::openat(dir, name, DIRECTORY | OFlag::O_NOFOLLOW, Mode::empty()).map_err(failed)?;
                    Step { mount_point: path.clone(), dir: Dir::new(fd, path) }
                }
                Err(Errno::ELOOP) if symlinks < MAX_SYMLINKS => {
                    symlinks += 1;
                    let target = fcntl::readlinkat(dir, name).and_then(|to| to.into_string().or(Err(Errno::EILSEQ)));
                    let target = target.map_err(failed)?;
                    ahead.extend(names_last_first(&target, true));
                    if target.starts_with('/') {
                        ancestors.clear();
                    }
                    continue;
                }
                Err(Errno::ENOENT) => {
                    ahead.push(next);
                    break;
                }
                Err(errno) => return Err(failed(errno)),
            };
            ancestors.push(step);
        }

        let Step { dir: nearest, mount_point } = ancestors.pop().unwrap_or(root);
        let dangling = ahead.iter().any(|next| next.from_symlink);
        let absent: Vec<String> = ahead.into_iter().rev().map(|next| next.name).collect();
        let mount_point = if nearest.stat()?.st_dev == root_device { "/".to_owned() } else { mount_point };
        Ok(Self { real_path: nearest.path_of(&absent.join("/")), nearest, absent, mount_point, outer_pool, dangling })
    }

    /// The pool path's directory, if it exists.
    pub fn existing(&self) -> Result<Option<Dir>, FsError> {
        if self.absent.is_empty() { self.nearest.duplicate().map(Some) } else { Ok(None) }
    }

    /// The pool path's directory, made if need be.
    pub fn make(&self) -> Result<Dir, FsError> {
        self.absent.iter().try_fold(self.nearest.duplicate()?, |dir, name| dir.ensure(name, 0o755))
    }
}

fn names_last_first(path: &str, from_symlink: bool) -> impl Iterator<Item = Ahead> {
    path.rsplit('/')
        .filter(|name| !matches!(*name, "" | "."))
        .map(move |name| Ahead { name: name.to_owned(), from_symlink })
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    fn find(host: &tempfile::TempDir, path: &str) -> Result<ResolvedPath, FsError> {
        ResolvedPath::new(host.path(), &path.parse().unwrap())
    }

    #[test]
    fn symlinks_resolve_within_the_nodes_root() {
        let host = tempfile::tempdir().unwrap();
        fs::create_dir_all(host.path().join("disks/a")).unwrap();
        symlink("/disks/a", host.path().join("absolute")).unwrap();
        symlink("../../../disks/./a", host.path().join("climbing")).unwrap();
        for path in ["/absolute/pool", "/climbing/pool"] {
            let resolved = find(&host, path).unwrap();
            assert_eq!((resolved.real_path.as_str(), resolved.dangling), ("/disks/a/pool", false));
        }
        find(&host, "/absolute/pool").unwrap().make().unwrap();
        assert!(host.path().join("disks/a/pool").is_dir());
    }

    #[test]
    fn a_dangling_symlink_and_a_loop_are_noticed() {
        let host = tempfile::tempdir().unwrap();
        symlink("/disks/unmounted", host.path().join("data")).unwrap();
        symlink("loop", host.path().join("loop")).unwrap();
        assert!(find(&host, "/data/pool").unwrap().dangling);
        assert_eq!(find(&host, "/loop").unwrap_err().errno, Errno::ELOOP);
    }

    #[test]
    fn a_way_through_another_pool_is_noticed_even_if_a_symlink_leads_out_again() {
        let host = tempfile::tempdir().unwrap();
        fs::create_dir_all(host.path().join("old/.holdfast")).unwrap();
        fs::create_dir(host.path().join("elsewhere")).unwrap();
        symlink("/elsewhere", host.path().join("old/link")).unwrap();
        assert_eq!(find(&host, "/old/link").unwrap().outer_pool.as_deref(), Some("/old"));
        assert_eq!(find(&host, "/old").unwrap().outer_pool, None);
    }
}
