//! Turns frames into a copy. It trusts none of them.

use std::fs::File;

use holdfast_proto::rpc::Totals;
use nix::fcntl::OFlag;
use rustix::{
    fs::{FlockOperation, flock},
    io::Errno,
};

use super::{
    Content, Fault,
    codec::extended_bytes,
    frame::{Attributes, CHUNK_BYTES, Entry, Frame, Mark, Reply, Tally},
    journal::{Journal, Save},
    sender::Sink,
    tree::Tree,
    verdict::Bound,
    writer::{Writer, blank},
};
use crate::{disk::Checkpoint, error::Error};

/// Beyond a quarter more than was announced. A clone's source may grow while it is read.
const SPARE: Totals = Totals { bytes: 64 << 20, entries: 10_000 };
/// The least that a write takes of a disk.
const BLOCK: u64 = 4096;

/// The copy that one attempt fills.
pub struct Target {
    pub content: Content,
    pub totals: Totals,
    pub checkpoint: Option<Checkpoint>,
    pub checkpoint_bytes: u64,
    pub save: Save,
    /// The same for each attempt.
    pub salt: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    New,
    Greeted,
    /// It is going back to where the checkpoint was taken.
    Resuming,
    Copying,
    /// The walk is over.
    Complete,
    Over,
}

pub struct Receiver {
    // Dropped first, so that the tree stays locked until the last checkpoint is written.
    journal: Journal,
    tree: Tree,
    /// With its length.
    device: Option<(File, u64)>,
    open: Option<Writer>,
    phase: Phase,
    earlier: Option<Checkpoint>,
    is_sealed: bool,
    can_share: bool,
    tally: Tally,
    bytes: u64,
    /// What this attempt may still write.
    allowance: Totals,
    bound: Option<Bound>,
    scratch: Vec<u8>,
}

impl Receiver {
    pub fn new(Target { content, totals, checkpoint, checkpoint_bytes, save, salt }: Target) -> Result<Self, Error> {
        let (root, name) = match content {
            Content::Tree(root) => (root, None),
            Content::Device(root, name) => (root, Some(name)),
        };
        // Against an earlier attempt, even one of an agent that is being replaced.
        flock(&root, FlockOperation::NonBlockingLockExclusive).or(Err(Fault::StillRunning))?;
        let open = || name.as_ref().map(|name| root.open_entry(name, OFlag::O_RDWR).map(File::from)).transpose();
        let device = open()?.map(|file| file.metadata().map(|it| (file, it.len()))).transpose();
        let device = device.map_err(root.failed_io("examine the loop file in", ""))?;
        let spared = |announced: u64, spare| announced.saturating_add(announced / 4).saturating_add(spare);
        let entries = spared(totals.entries, SPARE.entries);
        let bytes = spared(totals.bytes, SPARE.bytes).saturating_add(entries.saturating_mul(2 * BLOCK));
        Ok(Self {
            journal: Journal::new(root.duplicate()?, open()?, save, checkpoint, checkpoint_bytes),
            tree: Tree::new(root, salt),
            // A loop file's length is its bound.
            allowance: Totals { entries, bytes: if device.is_some() { u64::MAX } else { bytes } },
            can_share: device.is_none(),
            device,
            open: None,
            phase: Phase::New,
            earlier: checkpoint,
            is_sealed: false,
            tally: Tally::default(),
            bytes: 0,
            bound: None,
            scratch: vec![0; CHUNK_BYTES],
        })
    }

    pub fn within(self, bound: Option<Bound>) -> Self {
        Self { bound, ..self }
    }

    /// After an error it takes nothing more.
    pub fn take(&mut self, frame: Frame<'_>) -> Result<Option<Reply>, Error> {
        self.apply(frame).map_err(|error| {
            self.phase = Phase::Over;
            // What is there may be the cause, and would be again.
            if !matches!(&error, Error::Fs(error) if error.is_full()) {
                let _the_first_error_counts = self.journal.withdraw();
            }
            self.bound.into_iter().fold(error, |error, bound| bound.blame(error))
        })
    }

    fn apply(&mut self, frame: Frame<'_>) -> Result<Option<Reply>, Error> {
        let unfinished = self.earlier.and_then(|checkpoint| checkpoint.offset);
        let is_tree = self.device.is_none();
        match (self.phase, frame) {
            (_, Frame::Ping) => {}
            (Phase::New, Frame::Hello { is_device, is_sealed }) => {
                if is_device == is_tree {
                    return Err(Fault::Unlike.into());
                }
                (self.phase, self.is_sealed) = (Phase::Greeted, is_sealed);
                return Ok(Some(Reply::Offer(self.earlier.filter(|_| is_sealed))));
            }
            (Phase::Greeted, Frame::Begin { resumes }) => self.begin(resumes)?,
            (Phase::Resuming, Frame::Reenter(name)) if is_tree => self.tree.enter(&name, false)?,
            (Phase::Resuming, Frame::Continue(entry)) if unfinished.is_some() => self.open_file(entry, unfinished)?,
            (Phase::Resuming, frame) if unfinished.is_none() && self.tree.depth() > 0 => {
                self.phase = Phase::Copying;
                self.copy(frame)?;
            }
            (Phase::Copying, frame) => self.copy(frame)?,
            (Phase::Complete, Frame::End(tally)) => {
                if tally != self.tally {
                    return Err(Fault::Mismatch("the copy's listing").into());
                }
                self.journal.finish()?;
                self.phase = Phase::Over;
                return Ok(Some(Reply::Done));
            }
            _ => return Err(Fault::Malformed("a frame out of turn").into()),
        }
        Ok(None)
    }

    fn begin(&mut self, resumes: bool) -> Result<(), Error> {
        if resumes {
            let earlier = self.earlier.filter(|_| self.is_sealed).ok_or(Fault::Malformed("nothing to resume"))?;
            (self.phase, self.tally, self.bytes) = (Phase::Resuming, earlier.into(), earlier.bytes);
            return Ok(());
        }
        self.journal.withdraw()?;
        self.phase = Phase::Copying;
        Ok(match &self.device {
            Some((file, length)) => {
                blank(file, *length).map_err(self.tree.folder().failed_on("blank the loop file in", c""))
            }
            None => self.tree.wipe(),
        }?)
    }

    fn copy(&mut self, frame: Frame<'_>) -> Result<(), Error> {
        let is_tree = self.device.is_none();
        match (self.open.take(), frame) {
            (Some(mut open), Frame::Data { offset, sum, bytes }) if bytes.len() <= CHUNK_BYTES => {
                self.spend(0, BLOCK.max(bytes.len() as u64))?;
                open.write(self.tree.folder(), offset, sum, bytes, &mut self.scratch[..bytes.len()])?;
                (self.open, self.bytes) = (Some(open), self.bytes + bytes.len() as u64);
            }
            (Some(open), Frame::Close { size }) if size <= open.size() => self.close_file(&open, size)?,
            (None, Frame::Entry(entry)) => {
                self.count(&entry.mark)?;
                self.open_file(entry, None)?;
            }
            (None, Frame::Enter(mark)) if is_tree => {
                self.count(&mark)?;
                self.tree.enter(&mark.name, true)?;
            }
            (None, Frame::Link(mark, inode)) if is_tree => {
                self.count(&mark)?;
                if !self.tree.link(&mark.name, inode)? {
                    // An attempt that resumed before this step would need the farm's name.
                    self.journal.withdraw()?;
                    self.tree.link_last(&mark.name, inode)?;
                }
            }
            (None, Frame::Leave(attributes)) if is_tree => self.leave(&attributes)?,
            _ => return Err(Fault::Malformed("a frame out of turn").into()),
        }
        if self.is_sealed && self.phase == Phase::Copying {
            let (Tally { steps, hash }, offset) = (self.tally, self.open.as_ref().map(|open| open.end));
            self.journal.offer(Checkpoint { steps, hash, offset, bytes: self.bytes })?;
        }
        Ok(())
    }

    fn spend(&mut self, entries: u64, bytes: u64) -> Result<(), Fault> {
        let left = self.allowance.entries.checked_sub(entries).zip(self.allowance.bytes.checked_sub(bytes));
        (self.allowance.entries, self.allowance.bytes) = left.ok_or(Fault::TooMuch)?;
        Ok(())
    }

    fn count(&mut self, mark: &Mark) -> Result<(), Fault> {
        self.tally.add(mark);
        self.spend(1, 0)
    }

    fn open_file(&mut self, entry: Entry, resumed_at: Option<u64>) -> Result<(), Error> {
        self.spend(0, extended_bytes(&entry.attributes.extended) as u64)?;
        let file = match (&self.device, resumed_at) {
            (Some((file, _)), _) => Some(file.try_clone().map_err(self.tree.folder().failed_io("open", ""))?),
            (None, Some(offset)) => Some(self.tree.reopen(&entry.mark.name, offset)?),
            (None, None) => self.tree.make(&entry)?,
        };
        self.open = file.map(|file| Writer::new(file, entry, resumed_at.unwrap_or(0))).transpose()?;
        if self.open.as_ref().zip(self.device.as_ref()).is_some_and(|(open, (_, length))| open.size() > *length) {
            return Err(Fault::Unlike.into());
        }
        self.phase = Phase::Copying;
        Ok(())
    }

    fn close_file(&mut self, open: &Writer, size: u64) -> Result<(), Error> {
        if self.device.is_some() {
            self.phase = Phase::Complete;
            return Ok(());
        }
        if open.end != size {
            open.file.set_len(size).map_err(self.tree.folder().failed_on("write", &open.entry.mark.name))?;
        }
        self.tree.close(&open.file, &open.entry)
    }

    fn leave(&mut self, attributes: &Attributes) -> Result<(), Error> {
        self.spend(0, extended_bytes(&attributes.extended) as u64)?;
        self.tally.add_leave();
        if self.tree.depth() == 1 {
            self.phase = Phase::Complete;
            // A resumed attempt would need the farm, which goes now.
            if self.tree.has_farm()? {
                self.journal.withdraw()?;
            }
        }
        self.tree.leave(attributes)
    }
}

/// Within one node.
impl Sink for Receiver {
    fn put(&mut self, frame: Frame<'_>) -> Result<(), Error> {
        self.take(frame).map(drop)
    }

    fn ask(&mut self, frame: Frame<'_>) -> Result<Reply, Error> {
        Ok(self.take(frame)?.ok_or(Fault::Malformed("a frame out of turn"))?)
    }

    fn share(&mut self, source: &File) -> Option<u64> {
        let shared = self.open.as_mut().filter(|_| self.can_share)?.share(source);
        self.can_share = !matches!(shared, Err(Errno::NOTSUP | Errno::XDEV | Errno::NOTTY));
        shared.ok()
    }
}
