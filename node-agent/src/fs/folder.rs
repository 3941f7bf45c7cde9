//! An open directory, and single steps within it.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
};

use nix::{
    NixPath,
    dir::Dir,
    errno::Errno,
    fcntl::{self, AtFlags, Flock, FlockArg, OFlag, OpenHow, RenameFlags, ResolveFlag},
    sys::{
        stat::{self, FileStat, Mode},
        statfs,
    },
    unistd::{self, AccessFlags, Gid, Uid, UnlinkatFlags},
};

use super::FsError;

/// Holdfast's own files are far smaller; a larger one is cut here and then fails to parse.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Where a file is written before it gets its name. The disk's lock allows one writer at a time.
const DRAFT: &str = ".draft";

pub(super) const DIRECTORY: OFlag = OFlag::O_RDONLY.union(OFlag::O_DIRECTORY).union(OFlag::O_CLOEXEC);

/// Opens `name` in `parent`, unless it is a symlink or a mount point.
pub(super) fn open_beneath(parent: impl AsFd, name: &(impl NixPath + ?Sized), flags: OFlag) -> nix::Result<OwnedFd> {
    let strictly = ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS | ResolveFlag::RESOLVE_NO_XDEV;
    let mode = if flags.contains(OFlag::O_CREAT) { Mode::S_IRUSR | Mode::S_IWUSR } else { Mode::empty() };
    fcntl::openat2(parent, name, OpenHow::new().flags(flags | OFlag::O_CLOEXEC).mode(mode).resolve(strictly))
}

/// The size of a file system.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub total: u64,
    /// What a user other than root can still write.
    pub free: u64,
}

/// An open directory. Each `name` below is one entry of it, never a path.
#[derive(Debug)]
pub struct Folder {
    pub(super) fd: OwnedFd,
    /// As the node's admin knows it. For messages only.
    pub(super) path: String,
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Folder {
    /// Opens a path from the command line.
    pub fn at(path: &Path) -> Result<Self, FsError> {
        let shown = path.display().to_string();
        let fd = fcntl::open(path, DIRECTORY, Mode::empty()).and_then(|fd| open_beneath(fd, ".", DIRECTORY));
        match fd {
            Ok(fd) => Ok(Self { fd, path: shown }),
            Err(errno) => Err(FsError { action: "open", path: shown, errno }),
        }
    }

    pub fn path_of(&self, name: &str) -> String {
        if name.is_empty() { self.path.clone() } else { format!("{}/{name}", self.path.trim_end_matches('/')) }
    }

    pub(super) fn failed<'a>(&'a self, action: &'static str, name: &'a str) -> impl Fn(Errno) -> FsError + 'a {
        move |errno| FsError { action, path: self.path_of(name), errno }
    }

    pub fn open(&self, name: &str) -> Result<Option<Self>, FsError> {
        let fd = unless_absent(open_beneath(self, name, DIRECTORY)).map_err(self.failed("open", name))?;
        Ok(fd.map(|fd| Self { fd, path: self.path_of(name) }))
    }

    pub fn duplicate(&self) -> Result<Self, FsError> {
        let fd = open_beneath(self, ".", DIRECTORY).map_err(self.failed("open", ""))?;
        Ok(Self { fd, path: self.path.clone() })
    }

    /// Opens a folder, after making it durably with `mode` if it is absent.
    pub fn ensure(&self, name: &str, mode: u32) -> Result<Self, FsError> {
        if let Some(folder) = self.open(name)? {
            return Ok(folder);
        }
        match stat::mkdirat(self, name, Mode::from_bits_truncate(mode)) {
            Ok(()) | Err(Errno::EEXIST) => self.sync()?,
            Err(errno) => return Err(self.failed("make", name)(errno)),
        }
        self.open(name)?.ok_or_else(|| self.failed("open", name)(Errno::ENOENT))
    }

    /// Whether there is an entry of any kind.
    pub fn has(&self, name: &str) -> Result<bool, FsError> {
        let found = unless_absent(stat::fstatat(self, name, AtFlags::AT_SYMLINK_NOFOLLOW));
        Ok(found.map_err(self.failed("look for", name))?.is_some())
    }

    /// The entries, less those whose name is not UTF-8: Holdfast made none of those.
    pub fn names(&self) -> Result<Vec<String>, FsError> {
        let failed = self.failed("list", "");
        let mut names = Vec::new();
        for entry in open_beneath(self, ".", DIRECTORY).and_then(Dir::from_fd).map_err(&failed)? {
            match entry.map_err(&failed)?.file_name().to_str() {
                Ok("." | "..") | Err(_) => {}
                Ok(name) => names.push(name.to_owned()),
            }
        }
        Ok(names)
    }

    pub fn read(&self, name: &str) -> Result<Option<Vec<u8>>, FsError> {
        let failed = self.failed("read", name);
        // Without O_NONBLOCK, a FIFO in the file's place would hang the disk's queue.
        let opened = unless_absent(open_beneath(self, name, OFlag::O_RDONLY | OFlag::O_NONBLOCK));
        let Some(fd) = opened.map_err(&failed)? else { return Ok(None) };
        let mut bytes = Vec::new();
        File::from(fd).take(MAX_FILE_BYTES).read_to_end(&mut bytes).map_err(|error| failed(errno_of(&error)))?;
        Ok(Some(bytes))
    }

    /// Makes a file that is whole or absent after any crash, and never replaces one.
    pub fn write_new(&self, name: &str, bytes: &[u8]) -> Result<(), FsError> {
        let failed = self.failed("write", name);
        let fd = open_beneath(self, DRAFT, OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_TRUNC).map_err(&failed)?;
        let mut file = File::from(fd);
        file.write_all(bytes).and_then(|()| file.sync_all()).map_err(|error| failed(errno_of(&error)))?;
        self.rename(DRAFT, self, name)
    }

    /// Moves an entry durably, and never onto another.
    pub fn rename(&self, name: &str, to: &Self, new_name: &str) -> Result<(), FsError> {
        match fcntl::renameat2(self, name, to, new_name, RenameFlags::RENAME_NOREPLACE) {
            // Older ZFS lacks the flag. The disk's lock keeps Holdfast out of the gap between look and move.
            Err(Errno::EINVAL) if !to.has(new_name)? => fcntl::renameat(self, name, to, new_name),
            other => other,
        }
        .map_err(self.failed("move", name))?;
        to.sync()?;
        if std::ptr::eq(self, to) { Ok(()) } else { self.sync() }
    }

    /// Removes a file durably, if it is there.
    pub fn remove_file(&self, name: &str) -> Result<(), FsError> {
        unless_absent(unistd::unlinkat(self, name, UnlinkatFlags::NoRemoveDir)).map_err(self.failed("remove", name))?;
        self.sync()
    }

    /// Removes a folder durably if it holds nothing, and says whether it is gone.
    pub fn remove_if_empty(&self, name: &str) -> Result<bool, FsError> {
        match unistd::unlinkat(self, name, UnlinkatFlags::RemoveDir) {
            Ok(()) => self.sync().map(|()| true),
            Err(Errno::ENOENT) => Ok(true),
            Err(Errno::ENOTEMPTY | Errno::EEXIST) => Ok(false),
            Err(errno) => Err(self.failed("remove", name)(errno)),
        }
    }

    pub fn sync(&self) -> Result<(), FsError> {
        unistd::fsync(self).map_err(self.failed("sync", ""))
    }

    pub fn set_access(&self, owner: u32, group: u32, mode: u32) -> Result<(), FsError> {
        // The mode comes first: once the group is not ours, the kernel would drop a setgid bit.
        stat::fchmod(self, Mode::from_bits_truncate(mode))
            .and_then(|()| unistd::fchown(self, Some(Uid::from_raw(owner)), Some(Gid::from_raw(group))))
            .map_err(self.failed("set the owner and mode of", ""))?;
        self.sync()
    }

    /// Whether this process's user owns the folder and no one else can enter it.
    pub fn is_private(&self) -> Result<bool, FsError> {
        let stat = self.stat()?;
        Ok(stat.st_uid == Uid::effective().as_raw() && stat.st_mode & 0o077 == 0)
    }

    pub fn make_private(&self) -> Result<(), FsError> {
        if self.is_private()? {
            return Ok(());
        }
        self.set_access(Uid::effective().as_raw(), Gid::effective().as_raw(), 0o700)
    }

    /// Finds a read-only mount or an SELinux denial without writing anything.
    pub fn check_writable(&self) -> Result<(), FsError> {
        unistd::faccessat(self, ".", AccessFlags::W_OK, AtFlags::empty()).map_err(self.failed("write to", ""))
    }

    /// Waits for an exclusive lock that lasts as long as the result.
    pub fn lock(&self) -> Result<Flock<OwnedFd>, FsError> {
        open_beneath(self, ".", DIRECTORY)
            .and_then(|fd| Flock::lock(fd, FlockArg::LockExclusive).map_err(|(_, errno)| errno))
            .map_err(self.failed("lock", ""))
    }

    pub fn space(&self) -> Result<Space, FsError> {
        let stat = nix::sys::statvfs::fstatvfs(self).map_err(self.failed("measure", ""))?;
        let bytes = |blocks: u64| blocks.saturating_mul(stat.fragment_size());
        Ok(Space { total: bytes(stat.blocks()), free: bytes(stat.blocks_available()) })
    }

    /// The file system's type, if it is one whose files are commonly gone after a restart.
    pub fn volatile_type(&self) -> Result<Option<&'static str>, FsError> {
        const RAMFS_MAGIC: statfs::FsType = statfs::FsType(0x8584_58f6);
        let kind = statfs::fstatfs(self).map_err(self.failed("examine", ""))?.filesystem_type();
        let volatile =
            [(statfs::TMPFS_MAGIC, "tmpfs"), (RAMFS_MAGIC, "ramfs"), (statfs::OVERLAYFS_SUPER_MAGIC, "overlay")];
        Ok(volatile.into_iter().find(|(magic, _)| *magic == kind).map(|(_, name)| name))
    }

    pub(super) fn stat(&self) -> Result<FileStat, FsError> {
        stat::fstat(self).map_err(self.failed("examine", ""))
    }
}

pub(super) fn unless_absent<T>(result: nix::Result<T>) -> nix::Result<Option<T>> {
    match result {
        Err(Errno::ENOENT) => Ok(None),
        other => other.map(Some),
    }
}

fn errno_of(error: &io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EIO, Errno::from_raw)
}
