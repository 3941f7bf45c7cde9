//! An open directory, and single steps within it.

use std::{
    ffi::CString,
    fmt::Debug,
    fs::File,
    io::{self, Read, Write},
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use nix::{
    NixPath,
    errno::Errno,
    fcntl::{self, AtFlags, Flock, FlockArg, OFlag, OpenHow, RenameFlags, ResolveFlag},
    sys::stat::{self, FileStat, Mode},
    unistd::{self, UnlinkatFlags},
};

use crate::error::FsError;

/// Holdfast's own files are far smaller; a larger one is cut here and then fails to parse.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Where a file is written before it gets its name. The disk's lock allows one writer at a time.
const DRAFT: &str = ".draft";

pub(crate) const DIRECTORY: OFlag = OFlag::O_RDONLY.union(OFlag::O_DIRECTORY).union(OFlag::O_CLOEXEC);

/// Opens `name` in `parent`, unless it is a symlink or a mount point.
pub(crate) fn open_beneath(parent: impl AsFd, name: &(impl NixPath + ?Sized), flags: OFlag) -> nix::Result<OwnedFd> {
    let strictly = ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS | ResolveFlag::RESOLVE_NO_XDEV;
    let mode = if flags.contains(OFlag::O_CREAT) { Mode::S_IRUSR | Mode::S_IWUSR } else { Mode::empty() };
    fcntl::openat2(parent, name, OpenHow::new().flags(flags | OFlag::O_CLOEXEC).mode(mode).resolve(strictly))
}

/// A path for calls and tools that take no descriptor. It leads to this very file, while that is open.
pub fn proc_fd_path(fd: impl AsFd) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), fd.as_fd().as_raw_fd()).into()
}

/// Space that was held back, on which a write can draw when it finds the disk full.
pub(crate) trait SpareSource: Debug + Send + Sync {
    /// Frees a little, and says whether there was anything left to free.
    fn give_up(&self) -> bool;

    /// Makes that durable. Some file systems hand out no freed block before.
    fn sync_freed(&self);

    /// Writes `bytes` durably over the blocks of a preallocated file, and says where that is.
    fn fill_blank(&self, bytes: &[u8]) -> Option<(Dir, String)>;

    /// Makes `name` a hard link to a symlink that leads to itself.
    fn link_blocker(&self, to: &Dir, name: &str) -> nix::Result<()>;
}

/// An open directory. Each `name` below is one entry of it, never a path.
#[derive(Debug)]
pub struct Dir {
    pub(crate) fd: OwnedFd,
    /// As the node's admin knows it. For messages only.
    pub(crate) path: String,
    pub(crate) spare: Option<Weak<dyn SpareSource>>,
}

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Dir {
    pub(crate) fn new(fd: OwnedFd, path: String) -> Self {
        Self { fd, path, spare: None }
    }

    pub(crate) fn spare(&self) -> Option<Arc<dyn SpareSource>> {
        self.spare.as_ref()?.upgrade()
    }

    /// Opens a path from the command line.
    pub fn at(path: &Path) -> Result<Self, FsError> {
        let shown = path.display().to_string();
        let fd = fcntl::open(path, DIRECTORY, Mode::empty()).and_then(|fd| open_beneath(fd, ".", DIRECTORY));
        match fd {
            Ok(fd) => Ok(Self::new(fd, shown)),
            Err(errno) => Err(FsError::new("open", shown, errno)),
        }
    }

    /// The path of an entry on the node, for messages. An empty name gives that of the directory itself.
    pub fn path_of(&self, name: &str) -> String {
        if name.is_empty() { self.path.clone() } else { format!("{}/{name}", self.path.trim_end_matches('/')) }
    }

    /// Makes the error for a system call that was to do `action` to the entry `name`.
    pub fn failed<'a, E: Into<io::Error>>(&'a self, action: &'static str, name: &'a str) -> impl Fn(E) -> FsError {
        move |error| FsError::new(action, self.path_of(name), error)
    }

    /// Whether anything is mounted on `name`, even a file system that has shut down.
    pub fn has_mount(&self, name: &str) -> bool {
        open_beneath(self, name, DIRECTORY).is_err_and(|errno| errno == Errno::EXDEV)
    }

    /// Opens what is mounted on `name`, if anything is.
    pub fn open_mount(&self, name: &str) -> Result<Option<Self>, FsError> {
        let fd = match unless_absent(open_beneath(self, name, DIRECTORY)) {
            Err(Errno::EXDEV) => fcntl::openat(self, name, DIRECTORY | OFlag::O_NOFOLLOW, Mode::empty()).map(Some),
            other => other.map(|_| None),
        };
        Ok(fd.map_err(self.failed("open", name))?.map(|fd| Self::new(fd, self.path_of(name))))
    }

    /// Opens a file for reading and writing.
    pub fn open_file(&self, name: &str) -> Result<Option<File>, FsError> {
        Ok(unless_absent(open_beneath(self, name, OFlag::O_RDWR)).map_err(self.failed("open", name))?.map(File::from))
    }

    /// Makes a file that does not exist yet, and opens it for reading and writing.
    pub fn create_file(&self, name: &str) -> Result<File, FsError> {
        let flags = OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL;
        open_beneath(self, name, flags).map(File::from).map_err(self.failed("make", name))
    }

    /// Whether the directory has no entry.
    pub fn is_empty(&self) -> Result<bool, FsError> {
        Ok(self.entry_names()?.next().is_none())
    }

    pub(crate) fn entry_names(&self) -> Result<impl Iterator<Item = Result<CString, FsError>>, FsError> {
        let failed = self.failed("list", "");
        let entries = open_beneath(self, ".", DIRECTORY).and_then(nix::dir::Dir::from_fd).map_err(&failed)?;
        let names = entries.into_iter().map(move |entry| entry.map(|it| it.file_name().to_owned()).map_err(&failed));
        Ok(names.filter(|name| !name.as_ref().is_ok_and(|it| matches!(it.to_bytes(), b"." | b".."))))
    }

    /// Opens a subdirectory, if it exists.
    pub fn open(&self, name: &str) -> Result<Option<Self>, FsError> {
        let fd = unless_absent(open_beneath(self, name, DIRECTORY)).map_err(self.failed("open", name))?;
        Ok(fd.map(|fd| Self { fd, path: self.path_of(name), spare: self.spare.clone() }))
    }

    /// Opens the directory at a relative path, one name at a time, if it exists.
    pub fn descend(self, path: &str) -> Result<Option<Self>, FsError> {
        path.split('/').try_fold(Some(self), |dir, name| dir.map_or(Ok(None), |dir| dir.open(name)))
    }

    /// Opens the same directory again, with a read position of its own.
    pub fn duplicate(&self) -> Result<Self, FsError> {
        let fd = open_beneath(self, ".", DIRECTORY).map_err(self.failed("open", ""))?;
        Ok(Self { fd, path: self.path.clone(), spare: self.spare.clone() })
    }

    /// Opens a directory, after making it durably with `mode` if it is absent.
    pub fn ensure(&self, name: &str, mode: u32) -> Result<Self, FsError> {
        if let Some(dir) = self.open(name)? {
            return Ok(dir);
        }
        self.retry_if_full(|| match stat::mkdirat(self, name, Mode::from_bits_truncate(mode)) {
            Ok(()) | Err(Errno::EEXIST) => self.sync(),
            Err(errno) => Err(self.failed("make", name)(errno)),
        })?;
        self.open(name)?.ok_or_else(|| self.failed("open", name)(Errno::ENOENT))
    }

    /// Whether there is an entry of any kind.
    pub fn has(&self, name: &str) -> Result<bool, FsError> {
        let found = unless_absent(stat::fstatat(self, name, AtFlags::AT_SYMLINK_NOFOLLOW));
        Ok(found.map_err(self.failed("look for", name))?.is_some())
    }

    /// The entries, less those whose name is not UTF-8: Holdfast made none of those.
    pub fn names(&self) -> Result<Vec<String>, FsError> {
        self.entry_names()?.filter_map(|name| name.map(|it| it.into_string().ok()).transpose()).collect()
    }

    /// The first mebibyte of a file, if it exists.
    pub fn read(&self, name: &str) -> Result<Option<Vec<u8>>, FsError> {
        let failed = self.failed("read", name);
        // Without O_NONBLOCK, a FIFO in the file's place would hang the disk's queue.
        let opened = unless_absent(open_beneath(self, name, OFlag::O_RDONLY | OFlag::O_NONBLOCK));
        let Some(fd) = opened.map_err(&failed)? else { return Ok(None) };
        let mut bytes = Vec::new();
        File::from(fd).take(MAX_FILE_BYTES).read_to_end(&mut bytes).map_err(self.failed("read", name))?;
        Ok(Some(bytes))
    }

    /// Makes a file that is whole or absent after any crash, and never replaces one.
    pub fn write_new(&self, name: &str, bytes: &[u8]) -> Result<(), FsError> {
        match self.draft(name, bytes)? {
            None => self.rename(DRAFT, self, name),
            Some((spare, blank)) => spare.rename(&blank, self, name),
        }
    }

    /// Replaces a file, which is all old or all new after any crash.
    pub fn replace(&self, name: &str, bytes: &[u8]) -> Result<(), FsError> {
        let blank = self.draft(name, bytes)?;
        let (from, draft) = blank.as_ref().map_or((self, DRAFT), |(spare, blank)| (spare, blank.as_str()));
        // The old file becomes a blank, so that the spare lasts for any number of these.
        if blank.is_none() || fcntl::renameat2(from, draft, self, name, RenameFlags::RENAME_EXCHANGE).is_err() {
            self.retry_if_full(|| fcntl::renameat(from, draft, self, name).map_err(self.failed("replace", name)))?;
        }
        self.sync()?;
        blank.map_or(Ok(()), |(spare, _)| spare.sync())
    }

    /// Gives the blank that holds the bytes, if the disk is too full for them to be in [`DRAFT`].
    fn draft(&self, name: &str, bytes: &[u8]) -> Result<Option<(Self, String)>, FsError> {
        let write = || {
            let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_TRUNC;
            let mut file = File::from(open_beneath(self, DRAFT, flags).map_err(self.failed("write", name))?);
            file.write_all(bytes).and_then(|()| file.sync_all()).map_err(self.failed("write", name))
        };
        self.retry_if_full(|| match write() {
            Err(error) if error.is_full() => {
                self.spare().and_then(|spare| spare.fill_blank(bytes)).map(Some).ok_or(error)
            }
            other => other.map(|()| None),
        })
    }

    /// Moves an entry durably, and never onto another.
    pub fn rename(&self, name: &str, to: &Self, new_name: &str) -> Result<(), FsError> {
        to.retry_if_full(|| {
            match fcntl::renameat2(self, name, to, new_name, RenameFlags::RENAME_NOREPLACE) {
                // Older ZFS lacks the flag. The disk's lock keeps Holdfast out of the gap between look and move.
                Err(Errno::EINVAL) if !to.has(new_name)? => fcntl::renameat(self, name, to, new_name),
                other => other,
            }
            .map_err(self.failed("move", name))
        })?;
        to.sync()?;
        if std::ptr::eq(self, to) { Ok(()) } else { self.sync() }
    }

    /// Removes a file durably, if it is there.
    pub fn remove_file(&self, name: &str) -> Result<(), FsError> {
        unless_absent(unistd::unlinkat(self, name, UnlinkatFlags::NoRemoveDir)).map_err(self.failed("remove", name))?;
        self.sync()
    }

    /// Removes a directory durably if it holds nothing, and says whether it is gone.
    pub fn remove_if_empty(&self, name: &str) -> Result<bool, FsError> {
        match unistd::unlinkat(self, name, UnlinkatFlags::RemoveDir) {
            Ok(()) => self.sync().map(|()| true),
            Err(Errno::ENOENT) => Ok(true),
            Err(Errno::ENOTEMPTY | Errno::EEXIST) => Ok(false),
            Err(errno) => Err(self.failed("remove", name)(errno)),
        }
    }

    /// Repeats a step that finds the disk full, each time after some of the spare has been given up.
    pub(crate) fn retry_if_full<T>(&self, step: impl Fn() -> Result<T, FsError>) -> Result<T, FsError> {
        let is_full = |outcome: &Result<T, FsError>| outcome.as_ref().is_err_and(FsError::is_full);
        let mut outcome = step();
        while is_full(&outcome)
            && let Some(spare) = self.spare().filter(|spare| spare.give_up())
        {
            // XFS frees blocks at once, and a pod that goes on writing would take them during a sync.
            outcome = step();
            if is_full(&outcome) {
                spare.sync_freed();
                outcome = step();
            }
        }
        outcome
    }

    /// Makes the entries durable.
    pub fn sync(&self) -> Result<(), FsError> {
        unistd::fsync(self).map_err(self.failed("sync", ""))
    }

    /// Waits for an exclusive lock that lasts as long as the result.
    pub fn lock(&self) -> Result<Flock<OwnedFd>, FsError> {
        open_beneath(self, ".", DIRECTORY)
            .and_then(|fd| Flock::lock(fd, FlockArg::LockExclusive).map_err(|(_, errno)| errno))
            .map_err(self.failed("lock", ""))
    }

    /// The directory's own status.
    pub fn stat(&self) -> Result<FileStat, FsError> {
        stat::fstat(self).map_err(self.failed("examine", ""))
    }
}

pub(crate) fn unless_absent<T>(result: nix::Result<T>) -> nix::Result<Option<T>> {
    match result {
        Err(Errno::ENOENT) => Ok(None),
        other => other.map(Some),
    }
}
