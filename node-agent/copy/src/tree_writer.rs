//! Builds a tree from steps that no one vouches for.
//!
//! Each step is relative to an open directory, and follows no symlink. Only this code writes in the tree, since it lies
//! where no pod sees it. An entry that is there already is from an earlier attempt, or was listed twice, and gives way.

use std::{
    ffi::{CStr, CString},
    fs::File,
    os::fd::AsFd,
};

use holdfast_fs::{Dir, FsError, Listing, erase_entry};
use nix::{errno::Errno, fcntl::OFlag, sys::stat::FileStat};
use rustix::fs::{self, AtFlags, FileType, Mode};

use crate::{
    attributes::{AttributeOwner, reset},
    constants::MAX_DEPTH,
    error::CopyError,
    frame::{Attributes, Body, Entry, Inode},
    walk::kind,
};

pub struct TreeWriter {
    root: Dir,
    /// The directories that the walk is in.
    levels: Vec<Dir>,
    /// A directory in the root with one more name for each entry that has several, so that no list of them is needed.
    /// Rounds keep it from one to the next, and also find there the files that have been renamed.
    farm_name: CString,
    /// Where the farm is, if not in the root.
    farm_home: Option<Dir>,
    farm: Option<Dir>,
    /// An entry has as many names as the file system allows, and none in the farm any more.
    is_at_link_limit: bool,
}

fn replacing<T>(dir: &Dir, name: &CStr, make: impl Fn() -> Result<T, FsError>) -> Result<T, FsError> {
    match make() {
        Err(error) if error.errno() == Errno::EEXIST => erase_entry(dir, name).and_then(|()| make()),
        other => other,
    }
}

pub fn examine((dir, name): (&Dir, &CStr)) -> Result<Option<FileStat>, FsError> {
    match dir.stat_entry(name) {
        Err(error) if error.errno() == Errno::ENOENT => Ok(None),
        other => other.map(Some),
    }
}

/// Erases each entry that is `unwanted`.
pub fn erase_where(dir: &Dir, unwanted: impl Fn(&CStr) -> Result<bool, FsError>) -> Result<(), FsError> {
    let (dir, mut listing) = (dir.enter(c".")?, Listing::within(None));
    while let Some(entry) = listing.next(&dir).map_err(dir.failed("list", ""))? {
        if unwanted(&entry.name)? {
            erase_entry(&dir, &entry.name)?;
        }
    }
    Ok(())
}

fn open_for_writing(dir: &Dir, name: &CStr) -> Result<File, FsError> {
    fs::chmodat(dir, name, Mode::RUSR | Mode::WUSR, AtFlags::empty()).map_err(dir.failed_on("open", name))?;
    dir.open_entry(name, OFlag::O_RDWR).map(File::from)
}

fn link(from: &Dir, name: &CStr, to: &Dir, new_name: &CStr) -> Result<(), FsError> {
    let link = || fs::linkat(from, name, to, new_name, AtFlags::empty()).map_err(to.failed_on("link", new_name));
    replacing(to, new_name, link)
}

/// Makes an entry that has no data.
pub fn make_special(dir: &Dir, name: &CStr, body: &Body) -> Result<(), FsError> {
    let node = |kind, device| fs::mknodat(dir, name, kind, Mode::RUSR | Mode::WUSR, device);
    match body {
        Body::File { .. } => node(FileType::RegularFile, 0),
        Body::Symlink(target) => fs::symlinkat(target, dir, name),
        Body::Fifo => node(FileType::Fifo, 0),
        Body::Socket => node(FileType::Socket, 0),
        Body::CharacterDevice(number) => node(FileType::CharacterDevice, *number),
        Body::BlockDevice(number) => node(FileType::BlockDevice, *number),
    }
    .map_err(dir.failed_on("make", name))
}

pub fn farm_entry(Inode { device, number }: Inode) -> CString {
    CString::new(format!("{device:x}-{number:x}")).unwrap_or_default()
}

impl TreeWriter {
    /// `salt` keeps the farm's name apart from those of the source's own entries.
    pub fn new(root: Dir, salt: u64) -> Self {
        let farm_name = CString::new(format!(".holdfast-links-{salt:016x}")).unwrap_or_default();
        Self { root, levels: Vec::new(), farm_name, farm_home: None, farm: None, is_at_link_limit: false }
    }

    pub fn keep_farm_in(&mut self, home: Dir) {
        self.farm_home = Some(home);
    }

    fn farm_home(&self) -> &Dir {
        self.farm_home.as_ref().unwrap_or(&self.root)
    }

    fn is_farm(&self, name: &CStr) -> bool {
        self.farm_home.is_none() && self.depth() == 1 && name == self.farm_name.as_c_str()
    }

    pub fn depth(&self) -> usize {
        self.levels.len()
    }

    pub fn dir(&self) -> &Dir {
        self.levels.last().unwrap_or(&self.root)
    }

    pub fn wipe(&self) -> Result<(), FsError> {
        reset(&self.root).map_err(self.root.failed_on("empty", c""))?;
        while !self.root.is_empty()? {
            erase_where(&self.root, |_| Ok(true))?;
        }
        erase_entry(self.farm_home(), &self.farm_name)
    }

    /// The status of what an earlier round has left under this name.
    pub fn earlier(&self, name: &CStr) -> Result<Option<FileStat>, CopyError> {
        Ok(examine((self.parent_of(name)?, name))?)
    }

    /// Erases from the present directory what is not `named`.
    pub fn prune(&self, named: impl Fn(&CStr) -> bool) -> Result<(), FsError> {
        erase_where(self.dir(), |name| Ok(!named(name) && !self.is_farm(name)))
    }

    /// Opens the file that an earlier round has made for this inode, under this name. With none, it takes the file
    /// that has this name and no other, and so is no inode's yet, or else makes one.
    pub fn find(&mut self, entry: &Entry, inode: Inode) -> Result<File, CopyError> {
        let (farm, id, name) = (self.take_farm()?, farm_entry(inode), entry.mark.name.as_c_str());
        let known = examine((&farm, &id))?.filter(|it| kind(it) == FileType::RegularFile);
        let Some(known) = known else {
            self.farm = Some(farm);
            let file = match self.earlier(name)? {
                Some(it) if kind(&it) == FileType::RegularFile && it.st_nlink == 1 => {
                    open_for_writing(self.dir(), name)?
                }
                _ => self.make(entry)?.ok_or(CopyError::Malformed("data for what is no file"))?,
            };
            // At once, so that a round which is cut short leaves the next one something to compare with.
            return self.remember(entry).map(|()| file);
        };
        if self.earlier(name)?.is_none_or(|it| it.st_ino != known.st_ino) {
            link(&farm, &id, self.dir(), name)?;
        }
        self.farm = Some(farm);
        Ok(open_for_writing(self.dir(), name)?)
    }

    /// The directory in which `name` may be made.
    fn parent_of(&self, name: &CStr) -> Result<&Dir, CopyError> {
        let is_reserved =
            matches!(name.to_bytes(), b"" | b"." | b"..") || name.to_bytes().contains(&b'/') || self.is_farm(name);
        self.levels.last().filter(|_| !is_reserved).ok_or(CopyError::Malformed("a name that is out of place"))
    }

    pub fn enter(&mut self, name: &CStr, is_new: bool) -> Result<(), CopyError> {
        let is_root = self.levels.is_empty() && name == c".";
        let parent = if is_root { &self.root } else { self.parent_of(name)? };
        if self.depth() > MAX_DEPTH {
            return Err(CopyError::TooDeep(parent.path_of("")));
        }
        if is_new && !is_root {
            replacing(parent, name, || fs::mkdirat(parent, name, Mode::RWXU).map_err(parent.failed_on("make", name)))?;
        }
        let dir = parent.enter(name)?;
        if !is_new {
            reset(&dir).map_err(dir.failed_on("clear the attributes of", c""))?;
        }
        self.levels.push(dir);
        Ok(())
    }

    /// With `keeps_farm`, a further round is to come.
    pub fn leave(&mut self, attributes: &Attributes, keeps_farm: bool) -> Result<(), CopyError> {
        let dir = self.levels.pop().ok_or(CopyError::Malformed("the end of a folder that it is not in"))?;
        if self.levels.is_empty() && keeps_farm {
            let farm = self.take_farm()?;
            erase_where(&farm, |name| Ok(farm.stat_entry(name)?.st_nlink == 1))?;
        } else if self.levels.is_empty() {
            self.farm = None;
            erase_entry(self.farm_home(), &self.farm_name)?;
        }
        let applied = AttributeOwner::Open(dir.as_fd()).apply(attributes);
        Ok(applied.map_err(|(action, errno)| dir.failed_on(action, c"")(errno))?)
    }

    /// Makes an entry. A regular file is left open, for its data.
    pub fn make(&mut self, entry: &Entry) -> Result<Option<File>, CopyError> {
        let name = entry.mark.name.as_c_str();
        let dir = self.parent_of(name)?;
        if matches!(entry.body, Body::File { .. }) {
            let create = || dir.open_entry(name, OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL);
            return Ok(Some(replacing(dir, name, create)?.into()));
        }
        replacing(dir, name, || make_special(dir, name, &entry.body))?;
        let applied = AttributeOwner::of_special(dir, name, &entry.body).apply(&entry.attributes);
        applied.map_err(|(action, errno)| dir.failed_on(action, name)(errno))?;
        self.remember(entry).map(|()| None)
    }

    /// Opens the file that an earlier attempt has synced up to `offset`.
    pub fn reopen(&self, name: &CStr, offset: u64) -> Result<File, CopyError> {
        let dir = self.parent_of(name)?;
        if kind(&dir.stat_entry(name)?) != FileType::RegularFile {
            return Err(CopyError::Malformed("data for what is no file"));
        }
        let file = open_for_writing(dir, name)?;
        if file.metadata().map_err(dir.failed_on("examine", name))?.len() < offset {
            return Err(CopyError::Mismatch("the part that was copied before"));
        }
        file.set_len(offset).map_err(dir.failed_on("write", name))?;
        Ok(file)
    }

    pub fn close(&mut self, file: &File, entry: &Entry) -> Result<(), CopyError> {
        let applied = AttributeOwner::Open(file.as_fd()).apply(&entry.attributes);
        applied.map_err(|(action, errno)| self.dir().failed_on(action, &entry.mark.name)(errno))?;
        self.remember(entry)
    }

    fn remember(&mut self, entry: &Entry) -> Result<(), CopyError> {
        let Some(inode) = entry.inode else { return Ok(()) };
        let farm = self.take_farm()?;
        link(self.dir(), &entry.mark.name, &farm, &farm_entry(inode))?;
        self.farm = Some(farm);
        Ok(())
    }

    /// False if the entry can have no further name beside the one in the farm.
    pub fn link(&mut self, name: &CStr, inode: Inode) -> Result<bool, CopyError> {
        let farm = self.take_farm()?;
        let is_linked = match link(&farm, &farm_entry(inode), self.parent_of(name)?, name) {
            Err(error) if error.errno() == Errno::EMLINK => false,
            Err(error) if error.errno() == Errno::ENOENT && self.is_at_link_limit => {
                return Err(self.dir().failed_on("link", name)(Errno::EMLINK).into());
            }
            other => other.map(|()| true)?,
        };
        self.farm = Some(farm);
        Ok(is_linked)
    }

    /// Gives an entry its last name, in exchange for the one in the farm.
    pub fn link_last(&mut self, name: &CStr, inode: Inode) -> Result<(), CopyError> {
        let (farm, dir) = (self.take_farm()?, self.parent_of(name)?);
        fs::renameat(&farm, farm_entry(inode), dir, name).map_err(dir.failed_on("link", name))?;
        (self.farm, self.is_at_link_limit) = (Some(farm), true);
        Ok(())
    }

    fn take_farm(&mut self) -> Result<Dir, FsError> {
        self.farm.take().map_or_else(|| self.farm_home().ensure(&self.farm_name.to_string_lossy(), 0o700), Ok)
    }

    pub fn has_farm(&self) -> Result<bool, FsError> {
        self.farm_home().has(&self.farm_name.to_string_lossy())
    }
}
