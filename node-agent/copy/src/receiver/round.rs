//! What a receiver does only in a round: it keeps, patches and prunes what earlier ones have left.

use std::{ffi::CStr, os::fd::AsFd};

use holdfast_fs::CopyStage;
use rustix::{
    fs::{FileType, SeekFrom, seek},
    io::Errno,
};
use twox_hash::XxHash3_128;

use super::{Phase, Receiver};
use crate::{
    attributes::AttributeOwner,
    codec::extended_bytes,
    error::CopyError,
    file_writer::FileWriter,
    frame::{Entry, Frame, Outline, Reply},
    sums::{WINDOW, sums},
    walk::kind,
};

pub struct Round {
    is_last: bool,
    began_empty: bool,
    /// For each directory that the walk is in, hashes of the names that the source has there.
    names: Vec<Vec<u128>>,
    is_patching: bool,
}

fn hash(name: &CStr) -> u128 {
    XxHash3_128::oneshot(name.to_bytes())
}

impl Receiver {
    /// Whether the copy is whole once this attempt is done.
    pub(crate) fn ends_whole(&self) -> bool {
        self.round.as_ref().is_none_or(|round| round.is_last)
    }

    pub(super) fn begin_round(&mut self, is_last: bool) -> Result<(), CopyError> {
        self.checkpointer.withdraw()?;
        let began_empty = self.device.is_some() || self.tree.dir().is_empty()?;
        self.round = Some(Round { is_last, began_empty, names: Vec::new(), is_patching: false });
        self.phase = Phase::Copying;
        Ok(())
    }

    /// A round erases old files after it has written the new, so only one that began with none shows a lack of room.
    pub(super) fn make_room_after(&mut self, error: CopyError) -> CopyError {
        let is_full = matches!(&error, CopyError::Fs(error) if error.is_full());
        self.open = None;
        let is_crowded = is_full && self.round.as_ref().is_some_and(|round| !round.began_empty);
        if !is_crowded || self.tree.wipe().is_err() {
            return error;
        }
        let _then_less_room_is_kept_for_it = self.checkpointer.finish(CopyStage::Levelled { bytes: 0 });
        CopyError::Crowded
    }

    pub(super) fn level(&mut self, frame: Frame<'_>) -> Result<Option<Reply>, CopyError> {
        let Some(round) = &mut self.round else { return Err(CopyError::Malformed("a frame out of turn")) };
        if let Frame::Enter(mark)
        | Frame::Keep(mark, _)
        | Frame::Link(mark, _)
        | Frame::Entry(Entry { mark, .. })
        | Frame::Patch(Entry { mark, .. }) = &frame
            && let Some(names) = round.names.last_mut()
        {
            names.push(hash(&mark.name));
        }
        let is_tree = self.device.is_none();
        match (&mut self.open, frame) {
            (None, Frame::Enter(mark)) if is_tree => {
                round.names.push(Vec::new());
                self.count(&mark)?;
                let is_there = self.tree.depth() == 0
                    || self.tree.earlier(&mark.name)?.is_some_and(|it| kind(&it) == FileType::Directory);
                self.tree.enter(&mark.name, !is_there)?;
            }
            (None, Frame::Leave(attributes)) if let Some(mut names) = round.names.pop() => {
                names.sort_unstable();
                self.tree.prune(|name| names.binary_search(&hash(name)).is_ok())?;
                self.leave(&attributes)?;
            }
            (None, Frame::Keep(mark, outline)) if is_tree => {
                self.count(&mark)?;
                if self.tree.earlier(&mark.name)?.is_none_or(|it| Outline::of(&it) != outline) {
                    return Err(CopyError::Mismatch("a file that an earlier round has copied"));
                }
            }
            (None, Frame::Patch(entry)) => {
                round.is_patching = true;
                return self.begin_patch(entry).map(|has| Some(Reply::Has(has)));
            }
            (Some(open), Frame::Compare(range)) if range.end <= open.size() && range.end - range.start <= WINDOW => {
                let sums = sums(&open.file, range, &mut self.scratch);
                return Ok(Some(Reply::Sums(sums.map_err(self.tree.dir().failed_on("read", &open.entry.mark.name))?)));
            }
            (Some(open), Frame::Hole(range)) => open.clear(self.tree.dir(), range, !is_tree)?,
            (Some(open), Frame::Close { size }) if is_tree && round.is_patching && size <= open.size() => {
                let (dir, Entry { mark, attributes, .. }) = (self.tree.dir(), &open.entry);
                open.file.set_len(size).map_err(dir.failed_on("write", &mark.name))?;
                let replaced = AttributeOwner::Open(open.file.as_fd()).replace(attributes, &mut self.scratch);
                replaced.map_err(|(action, errno)| dir.failed_on(action, &mark.name)(errno))?;
                (self.open, round.is_patching) = (None, false);
            }
            // It would leave the old data in the holes.
            (_, Frame::Entry(_)) if !is_tree => return Err(CopyError::Malformed("a frame out of turn")),
            (_, frame) => self.copy(frame)?,
        }
        Ok(None)
    }

    /// Gives the length of what there is to compare with.
    fn begin_patch(&mut self, entry: Entry) -> Result<u64, CopyError> {
        self.count(&entry.mark)?;
        self.spend(0, extended_bytes(&entry.attributes.extended) as u64)?;
        let file = match (&self.device, entry.inode) {
            (Some((file, _)), _) => file.try_clone().map_err(self.tree.dir().failed("open", ""))?,
            (None, Some(inode)) => self.tree.find(&entry, inode)?,
            (None, None) => return Err(CopyError::Malformed("a patch for no inode")),
        };
        let has = match seek(&file, SeekFrom::Data(0)) {
            Err(Errno::NXIO) => Ok(0),
            _ => seek(&file, SeekFrom::End(0)),
        };
        let has = has.map_err(self.tree.dir().failed_on("examine", &entry.mark.name))?;
        self.open = Some(FileWriter::patching(file, entry, has)?);
        self.check_fits_device().map(|()| has)
    }
}
