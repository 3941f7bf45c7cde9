//! Makes single entries of a copy like those of its source.
//!
//! Two directories lie beside the copy. `links` has one more name for each inode with several, so that no list of them
//! is needed. `scrap` takes what the copy no longer has, since a rename is quick and erasing can wait for the pause to end.

use std::{
    ffi::{CStr, CString},
    fs::File,
    os::fd::AsFd,
};

use holdfast_fs::{Dir, FsError, MirrorPair, erase, kernel};
use nix::{fcntl::OFlag, sys::stat::FileStat};
use rustix::fs::{self, AtFlags, FileType, Mode};

use super::{Pass, blocks::Blocks};
use crate::{
    attributes::AttributeOwner,
    describe::{check_size, describe},
    error::CopyError,
    frame::{Body, EntryStamp, Inode},
    lease::LeaseGuard,
    stamps::quiesce,
    tree_writer::{erase_where, examine, farm_entry, make_special},
    walk::{Walk, kind},
};

const LINKS: &str = "links";
const SCRAP: &str = "scrap";
/// A reflink waits for the disk, so a file that is being written and no larger than this is quicker to copy.
const SMALL_FILE: i64 = 64 << 10;

/// A name in a directory of the copy.
type Place<'a> = (&'a Dir, &'a CStr);

#[derive(Clone, Copy, PartialEq)]
pub enum Levelled {
    /// The copy has it, and any change will show in its stamp.
    Trusted,
    /// The next round must look at it again.
    ForNow,
    /// The source no longer has it.
    Gone,
}

impl Levelled {
    pub fn trusted_if(is_trusted: bool) -> Self {
        if is_trusted { Self::Trusted } else { Self::ForNow }
    }
}

pub struct Entries<'a> {
    links: Dir,
    writer: Writer<'a>,
}

struct Writer<'a> {
    blocks: Blocks<'a>,
    pass: Pass,
    shares_blocks: bool,
    scrap: Dir,
    scrapped: u64,
}

pub fn remove_scrap(home: &Dir) -> Result<(), FsError> {
    let Some(scrap) = home.open(SCRAP)? else { return Ok(()) };
    // The directory stays, since making one waits for the disk.
    scrap.names()?.iter().try_for_each(|name| erase(&scrap, name))
}

pub fn remove_work(home: &Dir) -> Result<(), FsError> {
    erase(home, SCRAP).and_then(|()| erase(home, LINKS))
}

/// Has the next round find each file by its name, since inode and device numbers may have changed.
pub fn forget_inodes(home: &Dir) -> Result<(), FsError> {
    erase(home, LINKS)
}

/// Removes the inodes that the copy has no name for any more.
pub fn prune_links(home: &Dir) -> Result<(), FsError> {
    let Some(links) = home.open(LINKS)? else { return Ok(()) };
    erase_where(&links, |name| Ok(links.stat_entry(name)?.st_nlink == 1))
}

fn link_name(stat: &FileStat) -> CString {
    farm_entry(Inode::of(stat))
}

impl<'a> Entries<'a> {
    pub fn new(pair: &'a MirrorPair, pass: Pass, watch: &'a LeaseGuard) -> Result<Self, FsError> {
        let (links, scrap) = (pair.home.ensure(LINKS, 0o700)?, pair.home.ensure(SCRAP, 0o700)?);
        let (blocks, scrapped) = (Blocks::new(pair, watch), scrap.names()?.len() as u64);
        Ok(Self { links, writer: Writer { blocks, pass, shares_blocks: pair.shares_blocks, scrap, scrapped } })
    }

    pub fn bytes_read(&self) -> u64 {
        self.writer.blocks.bytes_read
    }

    pub fn scratch(&mut self) -> &mut [u8] {
        self.writer.blocks.scratch()
    }

    pub fn scrap(&mut self, place: Place<'_>) -> Result<(), FsError> {
        self.writer.scrap(place)
    }

    /// Opens a directory, and says whether it had to be made.
    pub fn directory(&mut self, place @ (parent, name): Place<'_>) -> Result<(Dir, bool), FsError> {
        match examine(place)? {
            Some(old) if kind(&old) == FileType::Directory => return Ok((parent.enter(name)?, false)),
            Some(_) => self.scrap(place)?,
            None => {}
        }
        fs::mkdirat(parent, name, Mode::RWXU).map_err(parent.failed_on("make", name))?;
        Ok((parent.enter(name)?, true))
    }

    /// For an entry of the walk's directory that has one name. A block volume's file may have to keep its inode.
    pub fn leaf(
        &mut self,
        walk: &Walk<'_>,
        mark: EntryStamp,
        stat: &FileStat,
        is_settled: bool,
        to: Place<'_>,
        keeps_inode: bool,
    ) -> Result<Levelled, CopyError> {
        self.writer.level(walk, mark, stat, is_settled, to, keeps_inode)
    }

    /// For one that is found by its inode. Each of its names, of which `to` is one, is then given to [`Self::link`].
    pub fn shared_inode(
        &mut self,
        walk: &Walk<'_>,
        mark: EntryStamp,
        stat: &FileStat,
        is_settled: bool,
        to @ (dir, name): Place<'_>,
    ) -> Result<Levelled, CopyError> {
        let inode = link_name(stat);
        let is_unclaimed = |old: FileStat| kind(&old) == FileType::RegularFile && old.st_nlink == 1;
        // It probably has most of the data.
        if examine((&self.links, &inode))?.is_none() && examine(to)?.is_some_and(is_unclaimed) {
            fs::linkat(dir, name, &self.links, &inode, AtFlags::empty()).map_err(dir.failed_on("link", name))?;
        }
        self.writer.level(walk, mark, stat, is_settled, (&self.links, &inode), true)
    }

    pub fn link(&mut self, stat: &FileStat, to @ (dir, name): Place<'_>) -> Result<(), FsError> {
        let inode = link_name(stat);
        match examine(to)? {
            Some(old) if old.st_ino == self.links.stat_entry(&inode)?.st_ino => return Ok(()),
            Some(_) => self.scrap(to)?,
            None => {}
        }
        fs::linkat(&self.links, &inode, dir, name, AtFlags::empty()).map_err(dir.failed_on("link", name))
    }
}

impl Writer<'_> {
    fn scrap(&mut self, (dir, name): Place<'_>) -> Result<(), FsError> {
        loop {
            self.scrapped += 1;
            let unused = self.scrapped.to_string();
            if !self.scrap.has(&unused)? {
                return fs::renameat(dir, name, &self.scrap, unused).map_err(dir.failed_on("remove", name));
            }
        }
    }

    /// With `is_linked`, the entry keeps its inode if it can, since names that this round passes over may lead to that.
    fn level(
        &mut self,
        walk: &Walk<'_>,
        mark: EntryStamp,
        stat: &FileStat,
        is_settled: bool,
        to @ (dir, name): Place<'_>,
        is_linked: bool,
    ) -> Result<Levelled, CopyError> {
        let Some((entry, source)) = walk.unless_gone(describe(walk, mark, stat, None, self.blocks.scratch()))? else {
            return Ok(Levelled::Gone);
        };
        check_size(&entry.attributes, || walk.dir().path_of(&entry.mark.name.to_string_lossy()))?;
        let shares = self.shares_blocks && (is_settled || stat.st_size > SMALL_FILE);
        let is_hot = shares && !is_settled && self.pass == Pass::Early;
        let is_left_for_later = is_hot && !is_linked;
        // That also leaves a reflink less to wait for.
        let is_clean = (is_settled || is_hot) && source.as_ref().is_none_or(quiesce);
        if is_left_for_later && source.is_some() {
            return Ok(Levelled::ForNow);
        }

        let old = examine(to)?;
        let is_kept = old.is_some_and(|old| {
            let is_alike = match &entry.body {
                Body::Symlink(target) => fs::readlinkat(dir, name, Vec::new()).is_ok_and(|it| it == *target),
                _ => kind(&old) == kind(stat) && old.st_rdev == stat.st_rdev,
            };
            is_alike && (is_linked || old.st_nlink == 1 && !shares)
        });
        if old.is_some() && !is_kept {
            self.scrap(to)?;
        }
        let copy;
        let owner = match &source {
            Some(source) => {
                let creation = if is_kept { OFlag::empty() } else { OFlag::O_CREAT | OFlag::O_EXCL };
                copy = File::from(dir.open_entry(name, OFlag::O_RDWR | creation)?);
                if self.shares_blocks && !is_kept && kernel::is_written_in_place(source) {
                    let _then_it_is_copied = kernel::forbid_copy_on_write(&copy);
                }
                let from = (walk.dir(), entry.mark.name.as_c_str());
                let is_whole = self.blocks.level((source, from), stat, (&copy, to), shares, is_settled)?;
                walk.is_disturbed.update(|was| was || !is_whole);
                AttributeOwner::Open(copy.as_fd())
            }
            None => {
                (!is_kept).then(|| make_special(dir, name, &entry.body)).transpose()?;
                AttributeOwner::of_special(dir, name, &entry.body)
            }
        };
        let replaced = owner.replace(&entry.attributes, self.blocks.scratch());
        replaced.map_err(|(action, errno)| dir.failed_on(action, name)(errno))?;
        Ok(Levelled::trusted_if(is_settled && is_clean))
    }
}
