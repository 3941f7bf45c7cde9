//! Walks a source. One that has not changed gives the same steps each time, which is what lets a transfer resume.

use std::{
    cell::Cell,
    collections::BTreeMap,
    ffi::{CStr, CString},
    fs::File,
    ops::Range,
    time::SystemTime,
};

use holdfast_fs::{Dir, FsError, Listing, VolumeData, proc_fd_path};
use holdfast_types::rpc::Totals;
use nix::{
    errno::Errno,
    fcntl::OFlag,
    sys::stat::{FileStat, fstat},
};
use rustix::fs::{self, FileType, OFlags, SeekFrom};

use crate::{
    constants::MAX_DEPTH,
    error::CopyError,
    frame::{EntryStamp, Inode, hash_words},
    lease::LeaseGuard,
};

const SMALLEST_HOLE: u64 = 512;
const PAGE: u64 = 4096;
/// Some file systems have longer ones, which the stream cannot carry.
const MAX_NAME_BYTES: usize = 255;

pub enum Step {
    Enter(EntryStamp),
    Leave(Dir, FileStat),
    /// An entry of [`Walk::dir`].
    Leaf(EntryStamp, FileStat),
}

struct Level {
    name: CString,
    dir: Dir,
    stat: FileStat,
    listing: Listing,
}

pub struct Walk<'a> {
    content: &'a VolumeData,
    is_sealed: bool,
    is_begun: bool,
    levels: Vec<Level>,
    began: (i64, i64),
    devices: Vec<u64>,
    /// A bit for each inode with several names that was met. Their numbers lie close together, so this stays small.
    met: BTreeMap<(u64, u64), u64>,
    /// Something has gone or changed its kind under the walk.
    pub is_disturbed: Cell<bool>,
}

pub fn kind(stat: &FileStat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

fn mark(name: CString, stat: &FileStat) -> EntryStamp {
    let [size, changed, changed_ns, modified, modified_ns] =
        [stat.st_size, stat.st_ctime, stat.st_ctime_nsec, stat.st_mtime, stat.st_mtime_nsec].map(i64::cast_unsigned);
    EntryStamp {
        name,
        stamp: hash_words([stat.st_ino, stat.st_mode.into(), size, changed, changed_ns, modified, modified_ns]),
    }
}

impl<'a> Walk<'a> {
    pub fn new(content: &'a VolumeData, is_sealed: bool) -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let began = (now.as_secs().cast_signed(), now.subsec_nanos().into());
        Self {
            content,
            is_sealed,
            is_begun: false,
            levels: Vec::new(),
            began,
            devices: Vec::new(),
            met: BTreeMap::new(),
            is_disturbed: false.into(),
        }
    }

    pub fn is_device(&self) -> bool {
        matches!(self.content, VolumeData::Device(..))
    }

    pub fn dir(&self) -> &Dir {
        self.levels.last().map_or(self.content.dir(), |level| &level.dir)
    }

    /// The directories that the walk is in, outermost first.
    pub fn ancestors(&self) -> impl Iterator<Item = &CString> {
        self.levels.iter().map(|level| &level.name)
    }

    /// Under a source that is in use, it is no error that an entry has gone or is of another kind by now.
    pub fn unless_gone<T>(&self, outcome: Result<T, FsError>) -> Result<Option<T>, FsError> {
        let gone = [Errno::ENOENT, Errno::ENOTDIR, Errno::ELOOP, Errno::EINVAL, Errno::ESTALE];
        match outcome {
            Err(error) if !self.is_sealed && gone.contains(&error.errno()) => {
                self.is_disturbed.set(true);
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    pub fn next(&mut self) -> Result<Option<Step>, CopyError> {
        if !std::mem::replace(&mut self.is_begun, true) {
            return Ok(Some(match self.content {
                VolumeData::Tree(root) => self.enter(c".".into(), root.enter(c".")?)?,
                VolumeData::Device(dir, name) => {
                    let stat = dir.stat_entry(name)?;
                    Step::Leaf(mark(name.clone(), &stat), stat)
                }
            }));
        }
        while let Some(Level { dir, listing, .. }) = self.levels.last_mut() {
            let listed = listing.next(&*dir).map_err(dir.failed("list", ""));
            let Some(name) = self.unless_gone(listed)?.flatten().map(|entry| entry.name) else {
                return Ok(self.levels.pop().map(|level| Step::Leave(level.dir, level.stat)));
            };
            if name.count_bytes() > MAX_NAME_BYTES {
                return Err(self.dir().failed_on("copy", &name)(Errno::ENAMETOOLONG).into());
            }
            let Some(stat) = self.unless_gone(self.dir().stat_entry(&name))? else { continue };
            if kind(&stat) != FileType::Directory {
                return Ok(Some(Step::Leaf(mark(name, &stat), stat)));
            }
            if let Some(inner) = self.unless_gone(self.dir().enter(&name))? {
                return self.enter(name, inner).map(Some);
            }
        }
        Ok(None)
    }

    fn enter(&mut self, name: CString, dir: Dir) -> Result<Step, CopyError> {
        if self.levels.len() > MAX_DEPTH {
            return Err(CopyError::TooDeep(dir.path_of("")));
        }
        let (stat, listing) = (dir.stat()?, Listing::within(self.levels.last().map(|level| &level.listing)));
        self.levels.push(Level { name: name.clone(), dir, stat, listing });
        Ok(Step::Enter(mark(name, &stat)))
    }

    /// The identity of an entry with several names, and whether one of those has been noted.
    pub fn inode(&mut self, stat: &FileStat) -> Option<(Inode, bool)> {
        // Under a source that is in use, a new file may have the number of one that was sent and then removed.
        let is_newer = !self.is_sealed && (stat.st_ctime, stat.st_ctime_nsec) >= self.began;
        if stat.st_nlink < 2 || is_newer || self.is_device() {
            return None;
        }
        let device = self.devices.iter().position(|device| *device == stat.st_dev).unwrap_or_else(|| {
            self.devices.push(stat.st_dev);
            self.devices.len() - 1
        });
        let inode = Inode { device: device as u64, number: stat.st_ino };
        let bits = self.met.get(&(inode.device, inode.number / 64));
        Some((inode, bits.is_some_and(|bits| bits & 1 << (inode.number % 64) != 0)))
    }

    pub fn note(&mut self, inode: Inode) {
        *self.met.entry((inode.device, inode.number / 64)).or_default() |= 1 << (inode.number % 64);
    }

    /// Opens the regular file of which `stat` was taken.
    pub fn open(&self, name: &CStr, stat: &FileStat) -> Result<File, FsError> {
        let dir = self.dir();
        let file = if self.is_sealed {
            dir.open_entry(name, OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY)?
        } else {
            // A pod may have put a device in its place, and merely opening one can have an effect.
            let handle = dir.open_entry(name, OFlag::O_PATH)?;
            let now = fstat(&handle).map_err(dir.failed_on("examine", name))?;
            if kind(&now) != FileType::RegularFile || now.st_ino != stat.st_ino {
                return Err(dir.failed_on("open", name)(Errno::ESTALE));
            }
            let open = |flags| fs::open(proc_fd_path(&handle), flags | OFlags::CLOEXEC, fs::Mode::empty());
            open(OFlags::NOATIME).or_else(|_| open(OFlags::RDONLY)).map_err(dir.failed_on("open", name))?
        };
        if self.is_device() {
            // Blocks that were never written count as data once they have been read ahead.
            let _only_slower = fs::fadvise(&file, 0, None, fs::Advice::Random);
        }
        Ok(file.into())
    }
}

/// The first run of data at or after `from`, within the length that `stat` gives.
pub fn next_extent(file: &File, stat: &FileStat, from: u64) -> rustix::io::Result<Option<Range<u64>>> {
    let size = stat.st_size.cast_unsigned();
    if from >= size || (size <= PAGE && allocated(stat) >= size.max(SMALLEST_HOLE)) {
        return Ok((from < size).then_some(from..size));
    }
    match fs::seek(file, SeekFrom::Data(from)).and_then(|start| Ok(start..fs::seek(file, SeekFrom::Hole(start))?)) {
        // A hole may have been punched between the two calls.
        Ok(Range { start, end }) => Ok((start < size).then(|| start..end.clamp(start + 1, size))),
        Err(rustix::io::Errno::NXIO) => Ok(None),
        Err(errno) => Err(errno),
    }
}

fn allocated(stat: &FileStat) -> u64 {
    stat.st_blocks.cast_unsigned().saturating_mul(512)
}

/// A number that differs once anything in the volume has another inode, size or time.
pub fn fingerprint(content: &VolumeData, watch: &LeaseGuard) -> Result<u64, CopyError> {
    let (mut walk, mut digest) = (Walk::new(content, false), 0);
    while let Some(step) = walk.next()? {
        watch.advance()?;
        if let Step::Enter(mark) | Step::Leaf(mark, _) = step {
            digest = hash_words([digest, mark.stamp]);
        }
    }
    Ok(digest)
}

/// What there is to copy.
pub fn measure(content: &VolumeData, is_sealed: bool, watch: &LeaseGuard) -> Result<Totals, CopyError> {
    let (mut walk, mut totals) = (Walk::new(content, is_sealed), Totals::default());
    while let Some(step) = walk.next()? {
        watch.advance()?;
        totals.entries += u64::from(!matches!(step, Step::Leave(..)));
        let Step::Leaf(EntryStamp { name, .. }, stat) = step else { continue };
        match walk.inode(&stat) {
            Some((_, true)) => continue,
            Some((inode, false)) => walk.note(inode),
            None => {}
        }
        totals.bytes = totals.bytes.saturating_add(data_bytes(&walk, &name, &stat, watch)?);
    }
    Ok(totals)
}

/// What there is to copy of one entry of the walk's directory.
pub fn data_bytes(walk: &Walk<'_>, name: &CStr, stat: &FileStat, watch: &LeaseGuard) -> Result<u64, CopyError> {
    if kind(stat) != FileType::RegularFile {
        return Ok(0);
    }
    let (size, mut data) = (stat.st_size.cast_unsigned(), 0);
    // Space that is merely allocated to a file in a tree is sent too, if it is in the cache by then.
    let at_least = if walk.is_device() { 0 } else { allocated(stat).min(size) };
    if at_least < size
        && let Some(file) = walk.unless_gone(walk.open(name, stat))?
    {
        let mut at = 0;
        while let Some(run) = next_extent(&file, stat, at).map_err(walk.dir().failed_on("read", name))? {
            watch.advance()?;
            (data, at) = (data + run.end - run.start, run.end);
        }
    }
    Ok(data.max(at_least))
}
