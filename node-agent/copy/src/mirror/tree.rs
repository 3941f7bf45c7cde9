//! One round over one volume: walks the source, and has each entry levelled that no stamp vouches for.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::CStr,
    os::fd::AsFd,
    time::SystemTime,
};

use holdfast_fs::{Dir, Listing, MirrorPair};
use nix::sys::stat::FileStat;
use twox_hash::XxHash3_64;

use super::{
    Pass, Round,
    entries::{Entries, Levelled},
};
use crate::{
    attributes::AttributeOwner,
    describe::describe_dir,
    error::CopyError,
    frame::{EntryStamp, hash_words},
    lease::LeaseGuard,
    rounds::SMALL,
    stamps::{Stamps, is_settled},
    walk::{Step, Walk},
};

/// A directory of the copy that the walk is in.
struct Level {
    dir: Dir,
    /// A hash of its path.
    path: u64,
    stamp: u64,
    entered: SystemTime,
    /// It was made in this round, so it has nothing that a stamp could vouch for.
    is_new: bool,
    /// It has the names that the source had when that was last examined.
    is_known: bool,
    is_touched: bool,
    /// Hashes of the paths that the source has in it, and of those that are directories.
    names: Vec<u64>,
    subdirectories: BTreeSet<u64>,
}

struct Leveller<'a> {
    walk: Walk<'a>,
    entries: Entries<'a>,
    home: &'a Dir,
    earlier: &'a Stamps,
    stamps: Stamps,
    has_reliable_ctimes: bool,
    is_lasting: bool,
    levels: Vec<Level>,
    /// The inodes with several names that this round has levelled, by their stamps, and whether those are trusted.
    linked: BTreeMap<u64, bool>,
    /// One name was listed for two directories, and the stamps of the first vouch for what the second has replaced.
    is_confused: bool,
}

/// Adds what it finds to `round`.
pub fn level(
    pair: &MirrorPair,
    earlier: &Stamps,
    (pass, is_lasting): (Pass, bool),
    watch: &LeaseGuard,
    round: &mut Round,
) -> Result<Stamps, CopyError> {
    if let Some(device) = &pair.device {
        device.sync_data().map_err(pair.source.dir().failed("sync the loop device of", ""))?;
    }
    let mut it = Leveller {
        walk: Walk::new(&pair.source, false),
        entries: Entries::new(pair, pass, watch)?,
        home: &pair.home,
        earlier,
        stamps: Stamps::default(),
        has_reliable_ctimes: pair.source.dir().has_reliable_ctimes(),
        is_lasting,
        levels: Vec::new(),
        linked: BTreeMap::new(),
        is_confused: false,
    };
    loop {
        let now = SystemTime::now();
        let Some(step) = it.walk.next()? else { break };
        watch.advance()?;
        round.entries += u64::from(!matches!(step, Step::Leave(..)));
        match step {
            Step::Enter(mark) => it.enter(&mark, now)?,
            Step::Leaf(mark, stat) => it.leaf(mark, &stat, now)?,
            Step::Leave(source, stat) => it.leave(&source, &stat)?,
        }
    }
    round.is_disturbed |= it.walk.is_disturbed.get() || it.is_confused;
    round.bytes_read += it.entries.bytes_read();
    Ok(if it.is_confused { Stamps::default() } else { it.stamps.ended() })
}

fn path_in(parent: Option<&Level>, name: &CStr) -> u64 {
    XxHash3_64::oneshot_with_seed(parent.map_or(0, |it| it.path), name.to_bytes())
}

/// Where the copy has an entry of this directory. With none, it is the volume's top.
fn place<'a>(parent: Option<&'a Level>, home: &'a Dir, name: &'a CStr) -> (&'a Dir, &'a CStr) {
    parent.map_or((home, MirrorPair::DATA), |parent| (&parent.dir, name))
}

impl Leveller<'_> {
    fn enter(&mut self, mark: &EntryStamp, entered: SystemTime) -> Result<(), CopyError> {
        let path = path_in(self.levels.last(), &mark.name);
        let (dir, is_new) = self.entries.directory(place(self.levels.last(), self.home, &mark.name))?;
        if let Some(parent) = self.levels.last_mut() {
            parent.names.push(path);
            parent.is_touched |= is_new;
            self.is_confused |= !parent.subdirectories.insert(path);
        }
        let stamp = hash_words([path, mark.stamp]);
        let (is_known, (names, subdirectories)) = (!is_new && self.earlier.vouch_for(stamp), Default::default());
        self.levels.push(Level {
            dir,
            path,
            stamp,
            entered,
            is_new,
            is_known,
            is_touched: false,
            names,
            subdirectories,
        });
        Ok(())
    }

    fn leaf(&mut self, mark: EntryStamp, stat: &FileStat, now: SystemTime) -> Result<(), CopyError> {
        let parent = self.levels.last();
        let path = path_in(parent, &mark.name);
        let stamp = hash_words([path, mark.stamp]);
        let is_known = !parent.is_some_and(|it| it.is_new) && self.earlier.vouch_for(stamp);
        let levelled = if is_known {
            Levelled::Trusted
        } else {
            let (name, is_settled) = (mark.name.clone(), self.has_reliable_ctimes && is_settled(stat, now));
            let to = place(parent, self.home, &name);
            // Its copy then outlasts a rename, and a sender knows it for the same file.
            let is_patched = self.is_lasting && stat.st_size.cast_unsigned() > SMALL;
            if (stat.st_nlink > 1 || is_patched) && parent.is_some() {
                let inode = hash_words([stat.st_dev, mark.stamp]);
                let levelled = match self.linked.get(&inode) {
                    Some(&is_trusted) => Levelled::trusted_if(is_trusted),
                    None => self.entries.shared_inode(&self.walk, mark, stat, is_settled, to)?,
                };
                if levelled != Levelled::Gone {
                    self.linked.insert(inode, levelled == Levelled::Trusted);
                    self.entries.link(stat, to)?;
                }
                levelled
            } else {
                self.entries.leaf(&self.walk, mark, stat, is_settled, to, is_patched)?
            }
        };
        self.stamps.note(stamp, levelled == Levelled::Trusted);
        if let Some(parent) = self.levels.last_mut() {
            parent.names.extend((levelled != Levelled::Gone).then_some(path));
            parent.is_touched |= !is_known;
        }
        Ok(())
    }

    fn leave(&mut self, source: &Dir, stat: &FileStat) -> Result<(), CopyError> {
        let Some(mut level) = self.levels.pop() else { return Ok(()) };
        if !level.is_known && !level.is_new {
            level.names.sort_unstable();
            let (dir, mut listing) = (&level.dir, Listing::within(None));
            while let Some(entry) = listing.next(dir).map_err(dir.failed("list", ""))? {
                if level.names.binary_search(&path_in(Some(&level), &entry.name)).is_err() {
                    self.entries.scrap((dir, &entry.name))?;
                }
            }
        }
        if !level.is_known || level.is_touched {
            let attributes = describe_dir(source, stat, self.entries.scratch())?;
            let replaced = AttributeOwner::Open(level.dir.as_fd()).replace(&attributes, self.entries.scratch());
            replaced.map_err(|(action, errno)| level.dir.failed_on(action, c"")(errno))?;
        }
        self.stamps.note(level.stamp, self.has_reliable_ctimes && is_settled(stat, level.entered));
        Ok(())
    }
}
