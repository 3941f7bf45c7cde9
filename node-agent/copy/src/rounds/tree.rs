//! One round over one volume: walks the source, and sends each entry that no stamp vouches for.

use std::{collections::BTreeSet, sync::atomic::Ordering, time::SystemTime};

use holdfast_fs::ReflinkRoom;
use nix::sys::stat::FileStat;
use rustix::fs::FileType;
use twox_hash::XxHash3_64;

use super::{
    RoundFigures, Rounds, Writers,
    bases::Bases,
    patch::{Patch, SMALL},
};
use crate::{
    describe::{check_size, describe},
    error::CopyError,
    frame::{Entry, EntryStamp, Frame, Inode, Outline, hash_words},
    sender::Sender,
    stamps::{Stamps, is_settled, quiesce},
    walk::{Step, data_bytes, kind},
};

/// A directory that the walk is in.
struct Level {
    /// Hashes of its path, and of those of the directories in it.
    path: u64,
    subdirectories: BTreeSet<u64>,
}

struct Leveller<'a, 'b> {
    sender: &'b mut Sender<'a>,
    earlier: Rounds,
    later: Rounds,
    room: Option<&'b ReflinkRoom>,
    figures: RoundFigures,
    levels: Vec<Level>,
    began: SystemTime,
    writers: Writers,
    /// A loop device's writes are not known to change the times of its file.
    trusts_stamps: bool,
    /// Some stamp of this round may vouch for what the copy does not have.
    is_in_doubt: bool,
}

/// Gives what the next round may count on.
pub fn level(
    sender: &mut Sender<'_>,
    earlier: Rounds,
    room: Option<&ReflinkRoom>,
    writers: Writers,
) -> Result<(Rounds, RoundFigures), CopyError> {
    let trusts_stamps = !sender.walk.is_device() && sender.source.content.dir().has_reliable_ctimes();
    let (later, figures, levels, began) = (Rounds::default(), RoundFigures::default(), Vec::new(), SystemTime::now());
    let mut it =
        Leveller { sender, earlier, later, room, figures, levels, began, writers, trusts_stamps, is_in_doubt: false };
    loop {
        let now = SystemTime::now();
        let Some(step) = it.sender.walk.next()? else { break };
        it.sender.source.watch.advance()?;
        it.figures.totals.entries += u64::from(!matches!(step, Step::Leave(..)));
        match step {
            Step::Enter(ref mark) => {
                let path = it.path_of(mark);
                // A name that is listed for two directories has the second replace what was sent of the first.
                it.is_in_doubt |= it.levels.last_mut().is_some_and(|parent| !parent.subdirectories.insert(path));
                it.levels.push(Level { path, subdirectories: BTreeSet::new() });
                it.sender.step(step)?;
            }
            Step::Leave(..) => {
                it.levels.pop();
                it.sender.step(step)?;
            }
            Step::Leaf(mark, stat) => it.leaf(mark, &stat, now)?,
        }
    }
    let has_changes = it.sender.sent > 0 || !it.later.stamps.seem_same_as(&it.earlier.stamps);
    let stamps = if it.is_in_doubt { Stamps::default() } else { it.later.stamps.ended() };
    Ok((Rounds { stamps, bases: it.later.bases }, RoundFigures { has_changes, ..it.figures }))
}

impl Leveller<'_, '_> {
    fn path_of(&self, mark: &EntryStamp) -> u64 {
        XxHash3_64::oneshot_with_seed(self.levels.last().map_or(0, |it| it.path), mark.name.to_bytes())
    }

    fn is_settled(&self, stat: &FileStat, now: SystemTime) -> bool {
        self.writers == Writers::Resting || is_settled(stat, now)
    }

    /// `now` is from before the entry was examined.
    fn leaf(&mut self, mark: EntryStamp, stat: &FileStat, now: SystemTime) -> Result<(), CopyError> {
        let (stamp, inode) = (hash_words([self.path_of(&mark), stat.st_dev, mark.stamp]), Inode::of(stat));
        let linked = self.sender.walk.inode(stat);
        let is_further_name = linked.is_some_and(|(_, was_met)| was_met);
        if !is_further_name {
            let bytes = data_bytes(&self.sender.walk, &mark.name, stat, self.sender.source.watch)?;
            self.figures.totals.bytes = self.figures.totals.bytes.saturating_add(bytes);
        }
        // Any other is made anew, and all of its names must then follow.
        let may_be_kept = self.trusts_stamps && (stat.st_nlink == 1 || kind(stat) == FileType::RegularFile);
        let is_trusted = if self.earlier.stamps.vouch_for(stamp) {
            self.later.bases.take_over(inode, &mut self.earlier.bases);
            self.sender.digest.add(&mark);
            self.sender.sink.put(Frame::Keep(mark, Outline::of(stat)))?;
            true
        } else if is_further_name {
            self.sender.digest.add(&mark);
            self.sender.sink.put(Frame::Link(mark, inode))?;
            // Its data went under the first name, at some time since the round began.
            may_be_kept && self.is_settled(stat, self.began)
        } else {
            let is_settled = may_be_kept && self.is_settled(stat, now);
            let Some(is_clean) = self.send(mark, stat, is_settled)? else { return Ok(()) };
            self.is_in_doubt |= is_settled && !is_clean && linked.is_some();
            is_clean
        };
        linked.into_iter().for_each(|(inode, _)| self.sender.walk.note(inode));
        self.later.stamps.note(stamp, is_trusted);
        self.sender.source.progress.store(self.figures.totals.bytes, Ordering::Relaxed);
        Ok(())
    }

    /// Says whether any later write will change the entry's stamp. Gives nothing if it has gone.
    fn send(&mut self, mark: EntryStamp, stat: &FileStat, is_settled: bool) -> Result<Option<bool>, CopyError> {
        let (sender, inode) = (&mut *self.sender, Inode::of(stat));
        let described = describe(&sender.walk, mark.clone(), stat, Some(inode), &mut sender.buffer);
        let Some((entry, file)) = sender.walk.unless_gone(described)? else { return Ok(None) };
        check_size(&entry.attributes, || sender.path_of(&mark))?;
        sender.digest.add(&mark);
        let is_still = sender.source.is_sealed || self.writers == Writers::Resting;
        let is_clean = is_settled && (is_still || file.as_ref().is_none_or(quiesce));
        match file {
            // One with several names keeps its inode in the copy, since this round may pass over the others.
            Some(file) if stat.st_size.cast_unsigned() > SMALL || stat.st_nlink > 1 || sender.walk.is_device() => {
                let base = self.later.bases.remove(inode).or_else(|| self.earlier.bases.remove(inode));
                let reflink = match self.room.filter(|_| !sender.source.is_sealed) {
                    Some(room) => Bases::reflink(room, (&file, stat), sender.source.watch)?,
                    None => None,
                };
                self.figures.compared += Patch::send(sender, entry, (&file, stat), base.as_ref(), reflink.as_ref())?;
                // To free the blocks of a base takes time, which the last round does not have.
                self.later.bases.insert(inode, if sender.source.is_sealed { base } else { reflink });
            }
            file => {
                sender.sink.put(Frame::Entry(Entry { inode: (stat.st_nlink > 1).then_some(inode), ..entry }))?;
                file.map(|file| sender.data(&file, &mark, stat, 0)).transpose()?;
            }
        }
        Ok(Some(is_clean))
    }
}
