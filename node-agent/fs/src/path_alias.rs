//! Tells whether a path on the node, however it is spelt, leads to a given directory.
//!
//! It follows the path as the kubelet would, and compares device and inode.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::{OsStr, OsString},
    os::{
        fd::{AsFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
};

use nix::{
    errno::Errno,
    fcntl::{self, OFlag},
    sys::stat::{self, FileStat, Mode, SFlag},
};

use crate::{dir::Dir, error::FsError, resolve::MAX_SYMLINKS};

/// A device and an inode.
type Identity = (u64, u64);

fn identity(stat: &FileStat) -> Identity {
    (stat.st_dev, stat.st_ino)
}

/// The way from an ancestor to one of the directories.
struct Way {
    directory: usize,
    /// Empty at the directory itself.
    names: Vec<OsString>,
    /// A PV for a whole pool path, such as a backup tool's, is no PV of each volume in it.
    is_from_pool_path: bool,
}

/// Some directories of a pool path, which need not exist, and the directories above them.
#[derive(Default)]
pub struct AliasFinder(BTreeMap<Identity, Vec<Way>>);

impl AliasFinder {
    /// Notes the device and inode of each directory, whose path is relative to `pool`.
    pub fn new(pool: &Dir, directories: &[String]) -> Result<Self, FsError> {
        let mut all = Self::default();
        for (directory, path) in directories.iter().enumerate() {
            let (names, mut dir): (Vec<&str>, _) = (path.split('/').collect(), pool.duplicate()?);
            for depth in 0..=names.len() {
                let rest = names[depth..].iter().map(OsString::from).collect();
                let way = Way { directory, names: rest, is_from_pool_path: depth == 0 };
                all.0.entry(identity(&dir.stat()?)).or_default().push(way);
                let Some(name) = names.get(depth) else { break };
                dir = match dir.open(name) {
                    Ok(Some(inner)) => inner,
                    // A user's script may have mounted something there.
                    Err(error) if error.errno == Errno::EXDEV => match dir.open_mount(name)? {
                        Some(mounted) => mounted,
                        None => break,
                    },
                    Err(error) if !matches!(error.errno, Errno::ELOOP | Errno::ENOTDIR) => return Err(error),
                    Ok(None) | Err(_) => break,
                };
            }
        }
        Ok(all)
    }

    /// The positions of those that `path` leads to, into or through, or to a directory above within the pool path.
    pub fn reached_by(&self, host_root: &Dir, path: &str) -> Result<BTreeSet<usize>, FsError> {
        let (root, mut ancestors) = (identity(&host_root.stat()?), Vec::<(OwnedFd, Identity)>::new());
        let (mut ahead, mut symlinks): (Vec<_>, _) = (names_last_first(OsStr::new(path)).collect(), 0);
        let mut reached = BTreeSet::new();
        loop {
            let (dir, here) = ancestors.last().map_or((host_root.as_fd(), root), |(fd, here)| (fd.as_fd(), *here));
            let leads_there = |way: &&Way| {
                !(ahead.is_empty() && way.is_from_pool_path) && ahead.iter().rev().zip(&way.names).all(|(a, b)| a == b)
            };
            reached.extend(self.0.get(&here).into_iter().flatten().filter(leads_there).map(|way| way.directory));
            let Some(name) = ahead.pop() else { return Ok(reached) };
            if name == ".." {
                ancestors.pop();
                continue;
            }
            let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
            let step = fcntl::openat(dir, name.as_os_str(), flags, Mode::empty()).and_then(|fd| {
                let stat = stat::fstat(&fd)?;
                let is_symlink = SFlag::from_bits_truncate(stat.st_mode) & SFlag::S_IFMT == SFlag::S_IFLNK;
                Ok((is_symlink.then(|| fcntl::readlinkat(&fd, "")).transpose()?, fd, identity(&stat)))
            });
            match step {
                Ok((None, fd, there)) => ancestors.push((fd, there)),
                Ok((Some(target), ..)) if symlinks < MAX_SYMLINKS => {
                    symlinks += 1;
                    if target.as_bytes().starts_with(b"/") {
                        ancestors.clear();
                    }
                    ahead.extend(names_last_first(&target));
                }
                // These are the agent's own trouble. With any other, the kubelet gets no further either.
                Err(errno @ (Errno::EMFILE | Errno::ENFILE | Errno::ENOMEM | Errno::EINTR)) => {
                    return Err(FsError::new("follow", path.to_owned(), errno));
                }
                Ok(_) | Err(_) => return Ok(reached),
            }
        }
    }
}

fn names_last_first(path: &OsStr) -> impl Iterator<Item = OsString> {
    let names = path.as_bytes().rsplit(|byte| *byte == b'/').filter(|name| !matches!(*name, b"" | b"."));
    names.map(|name| OsStr::from_bytes(name).to_owned())
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn a_path_reaches_a_directory_however_it_is_spelt() {
        let host = tempfile::tempdir().unwrap();
        let at = |path: &str| host.path().join(path);
        for path in ["pool/shop/db/inner", "pool/shop/db2", "elsewhere"] {
            fs::create_dir_all(at(path)).unwrap();
        }
        for (link, target) in [
            ("base", "/pool"),
            ("pool/link", "shop/db"),
            ("elsewhere/deep", "../base/link/inner"),
            ("pool/shop/db/out", "/elsewhere"),
            ("pool/sealed", "sealed"),
        ] {
            symlink(target, at(link)).unwrap();
        }
        let wanted = ["shop/db", "sealed", "gone/db"].map(String::from);
        let directories = AliasFinder::new(&Dir::at(&at("pool")).unwrap(), &wanted).unwrap();
        for (path, reached) in [
            ("/pool/shop/db", Some(0)),
            ("/base//./link/", Some(0)),
            ("/elsewhere/deep", Some(0)),
            ("/pool/shop/db/out", Some(0)),
            ("/pool/shop/db/not-made-yet", Some(0)),
            ("/base/shop", Some(0)),
            ("/base/sealed", Some(1)),
            ("/base/gone/db", Some(2)),
            ("/pool/shop/db2", None),
            ("/pool/gone/other", None),
            ("/base", None),
            ("/", None),
        ] {
            let found = directories.reached_by(&Dir::at(host.path()).unwrap(), path).unwrap();
            assert_eq!(found, reached.into_iter().collect(), "{path}");
        }
    }
}
