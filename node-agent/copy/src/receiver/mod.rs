//! Turns frames into a copy. It trusts none of them.

mod round;

use std::fs::File;

use holdfast_fs::{Checkpoint, CopyStage, Dir, VolumeData};
use holdfast_types::{Backend, VolumeName, rpc::Totals};
use nix::fcntl::OFlag;
use rustix::{
    fs::{FlockOperation, flock},
    io::Errno,
};
use twox_hash::XxHash3_64;

use self::round::Round;
use crate::{
    checkpointer::{CHECKPOINT_BYTES, Checkpointer, Save},
    classify::SizeLimit,
    codec::extended_bytes,
    error::CopyError,
    file_writer::{FileWriter, blank},
    frame::{Attributes, CHUNK_BYTES, Entry, EntryStamp, Frame, ListingDigest, Reply},
    sink::Sink,
    tree_writer::TreeWriter,
};

/// Beyond a quarter more than was announced. A clone's source may grow while it is read.
const SPARE: Totals = Totals { bytes: 64 << 20, entries: 10_000 };
/// The least that a write takes of a disk.
const BLOCK: u64 = 4096;

/// The copy that one attempt fills.
pub struct Target {
    pub content: VolumeData,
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

/// One attempt to fill a copy. It resumes an earlier one, empties the copy or is a round, as the sender decides.
pub struct Receiver {
    // Dropped first, so that the tree stays locked until the last checkpoint is written.
    checkpointer: Checkpointer,
    tree: TreeWriter,
    /// With its length.
    device: Option<(File, u64)>,
    open: Option<FileWriter>,
    phase: Phase,
    round: Option<Round>,
    earlier: Option<Checkpoint>,
    is_sealed: bool,
    can_share: bool,
    digest: ListingDigest,
    bytes: u64,
    totals: Totals,
    /// What this attempt may still write.
    allowance: Totals,
    size_limit: Option<SizeLimit>,
    scratch: Vec<u8>,
}

impl Receiver {
    /// Locks a copy for one attempt of the transfer `ticket`, whose source was measured at `totals`.
    ///
    /// `checkpoint` is the last that `save` has recorded. `limit` is the copy's hard limit, with what enforces it.
    pub fn open(
        content: VolumeData,
        ticket: &VolumeName,
        totals: Totals,
        limit: Option<(Backend, u64)>,
        checkpoint: Option<Checkpoint>,
        save: Save,
    ) -> Result<Self, CopyError> {
        let salt = XxHash3_64::oneshot(ticket.as_str().as_bytes());
        let receiver =
            Self::new(Target { content, totals, checkpoint, checkpoint_bytes: CHECKPOINT_BYTES, save, salt })?;
        Ok(Self { size_limit: limit.map(|(backend, bytes)| SizeLimit { backend, bytes, totals }), ..receiver })
    }

    /// Has it keep in `home` what only later rounds need, so that each round leaves an exact copy.
    pub fn working_in(mut self, home: Dir) -> Self {
        self.tree.keep_farm_in(home);
        self
    }

    pub(crate) fn new(
        Target { content, totals, checkpoint, checkpoint_bytes, save, salt }: Target,
    ) -> Result<Self, CopyError> {
        let (root, name) = match content {
            VolumeData::Tree(root) => (root, None),
            VolumeData::Device(root, name) => (root, Some(name)),
        };
        // Against an earlier attempt, even one of an agent that is being replaced.
        flock(&root, FlockOperation::NonBlockingLockExclusive).or(Err(CopyError::StillRunning))?;
        let open = || name.as_ref().map(|name| root.open_entry(name, OFlag::O_RDWR).map(File::from)).transpose();
        let device = open()?.map(|file| file.metadata().map(|it| (file, it.len()))).transpose();
        let device = device.map_err(root.failed("examine the loop file in", ""))?;
        let spared = |announced: u64, spare| announced.saturating_add(announced / 4).saturating_add(spare);
        let entries = spared(totals.entries, SPARE.entries);
        let bytes = spared(totals.bytes, SPARE.bytes).saturating_add(entries.saturating_mul(2 * BLOCK));
        Ok(Self {
            checkpointer: Checkpointer::new(root.duplicate()?, open()?, save, checkpoint, checkpoint_bytes),
            tree: TreeWriter::new(root, salt),
            // A loop file's length is its bound.
            allowance: Totals { entries, bytes: if device.is_some() { u64::MAX } else { bytes } },
            can_share: device.is_none(),
            device,
            open: None,
            phase: Phase::New,
            round: None,
            totals,
            earlier: checkpoint,
            is_sealed: false,
            digest: ListingDigest::default(),
            bytes: 0,
            size_limit: None,
            scratch: vec![0; CHUNK_BYTES],
        })
    }

    /// After an error it takes nothing more.
    pub(crate) fn take(&mut self, frame: Frame<'_>) -> Result<Option<Reply>, CopyError> {
        self.apply(frame).map_err(|error| {
            // The record may say that the copy is whole, even if saving that has failed.
            let may_be_whole = matches!(std::mem::replace(&mut self.phase, Phase::Over), Phase::Complete | Phase::Over);
            // What is there may be the cause, and would be again.
            if !matches!(&error, CopyError::Fs(error) if error.is_full()) {
                let _the_first_error_counts = self.checkpointer.withdraw();
            }
            let error = if may_be_whole { error } else { self.make_room_after(error) };
            self.size_limit.into_iter().fold(error, |error, size_limit| size_limit.blame(error))
        })
    }

    fn apply(&mut self, frame: Frame<'_>) -> Result<Option<Reply>, CopyError> {
        let unfinished = self.earlier.and_then(|checkpoint| checkpoint.offset);
        let is_tree = self.device.is_none();
        match (self.phase, frame) {
            (_, Frame::Ping) => {}
            (Phase::New, Frame::Hello { is_device, is_sealed }) => {
                if is_device == is_tree {
                    return Err(CopyError::ModeOrSizeMismatch);
                }
                (self.phase, self.is_sealed) = (Phase::Greeted, is_sealed);
                return Ok(Some(Reply::Offer(self.earlier.filter(|_| is_sealed))));
            }
            (Phase::New, Frame::Round { is_device, is_last }) => {
                if is_device == is_tree {
                    return Err(CopyError::ModeOrSizeMismatch);
                }
                return self.begin_round(is_last).map(|()| Some(Reply::Offer(None)));
            }
            (Phase::Greeted, Frame::Begin { resumes }) => self.begin(resumes)?,
            (Phase::Resuming, Frame::Reenter(name)) if is_tree => self.tree.enter(&name, false)?,
            (Phase::Resuming, Frame::Continue(entry)) if unfinished.is_some() => self.open_file(entry, unfinished)?,
            (Phase::Resuming, frame) if unfinished.is_none() && self.tree.depth() > 0 => {
                self.phase = Phase::Copying;
                self.copy(frame)?;
            }
            (Phase::Copying, frame) if self.round.is_some() => return self.level(frame),
            (Phase::Copying, frame) => self.copy(frame)?,
            (Phase::Complete, Frame::End(digest)) => {
                if digest != self.digest {
                    return Err(CopyError::Mismatch("the copy's listing"));
                }
                let levelled = CopyStage::Levelled { bytes: self.totals.bytes };
                self.checkpointer.finish(if self.ends_whole() { CopyStage::Whole } else { levelled })?;
                self.phase = Phase::Over;
                return Ok(Some(Reply::Done));
            }
            _ => return Err(CopyError::Malformed("a frame out of turn")),
        }
        Ok(None)
    }

    fn begin(&mut self, resumes: bool) -> Result<(), CopyError> {
        if resumes {
            let earlier = self.earlier.filter(|_| self.is_sealed).ok_or(CopyError::Malformed("nothing to resume"))?;
            (self.phase, self.digest, self.bytes) = (Phase::Resuming, earlier.into(), earlier.bytes);
            return Ok(());
        }
        self.checkpointer.withdraw()?;
        self.phase = Phase::Copying;
        Ok(match &self.device {
            Some((file, length)) => {
                blank(file, 0..*length, true).map_err(self.tree.dir().failed_on("blank the loop file in", c""))
            }
            None => self.tree.wipe(),
        }?)
    }

    fn copy(&mut self, frame: Frame<'_>) -> Result<(), CopyError> {
        let is_tree = self.device.is_none();
        match (self.open.take(), frame) {
            (Some(mut open), Frame::Data { offset, sum, bytes }) if bytes.len() <= CHUNK_BYTES => {
                self.spend(0, BLOCK.max(bytes.len() as u64))?;
                open.write(self.tree.dir(), offset, sum, bytes, &mut self.scratch[..bytes.len()])?;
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
                    self.checkpointer.withdraw()?;
                    self.tree.link_last(&mark.name, inode)?;
                }
            }
            (None, Frame::Leave(attributes)) if is_tree => self.leave(&attributes)?,
            _ => return Err(CopyError::Malformed("a frame out of turn")),
        }
        if self.is_sealed && self.phase == Phase::Copying {
            let (ListingDigest { steps, hash }, offset) = (self.digest, self.open.as_ref().map(|open| open.end));
            self.checkpointer.offer(Checkpoint { steps, hash, offset, bytes: self.bytes })?;
        }
        Ok(())
    }

    fn spend(&mut self, entries: u64, bytes: u64) -> Result<(), CopyError> {
        let left = self.allowance.entries.checked_sub(entries).zip(self.allowance.bytes.checked_sub(bytes));
        (self.allowance.entries, self.allowance.bytes) = left.ok_or(CopyError::TooMuch)?;
        Ok(())
    }

    fn count(&mut self, mark: &EntryStamp) -> Result<(), CopyError> {
        self.digest.add(mark);
        self.spend(1, 0)
    }

    fn open_file(&mut self, entry: Entry, resumed_at: Option<u64>) -> Result<(), CopyError> {
        self.spend(0, extended_bytes(&entry.attributes.extended) as u64)?;
        let file = match (&self.device, resumed_at) {
            (Some((file, _)), _) => Some(file.try_clone().map_err(self.tree.dir().failed("open", ""))?),
            (None, Some(offset)) => Some(self.tree.reopen(&entry.mark.name, offset)?),
            (None, None) => self.tree.make(&entry)?,
        };
        self.open = file.map(|file| FileWriter::new(file, entry, resumed_at.unwrap_or(0))).transpose()?;
        self.phase = Phase::Copying;
        self.check_fits_device()
    }

    fn check_fits_device(&self) -> Result<(), CopyError> {
        let sizes = self.open.as_ref().zip(self.device.as_ref());
        if sizes.is_some_and(|(open, (_, length))| open.size() > *length) {
            Err(CopyError::ModeOrSizeMismatch)
        } else {
            Ok(())
        }
    }

    fn close_file(&mut self, open: &FileWriter, size: u64) -> Result<(), CopyError> {
        if self.device.is_some() {
            self.phase = Phase::Complete;
            return Ok(());
        }
        if open.end != size {
            open.file.set_len(size).map_err(self.tree.dir().failed_on("write", &open.entry.mark.name))?;
        }
        self.tree.close(&open.file, &open.entry)
    }

    fn leave(&mut self, attributes: &Attributes) -> Result<(), CopyError> {
        self.spend(0, extended_bytes(&attributes.extended) as u64)?;
        self.digest.add_leave();
        if self.tree.depth() == 1 {
            self.phase = Phase::Complete;
            // A resumed attempt would need the farm, which goes now.
            if self.tree.has_farm()? {
                self.checkpointer.withdraw()?;
            }
        }
        self.tree.leave(attributes, !self.ends_whole())
    }
}

/// Within one node.
impl Sink for Receiver {
    fn put(&mut self, frame: Frame<'_>) -> Result<(), CopyError> {
        self.take(frame).map(drop)
    }

    fn ask(&mut self, frame: Frame<'_>) -> Result<Reply, CopyError> {
        self.take(frame)?.ok_or(CopyError::Malformed("a frame out of turn"))
    }

    fn share(&mut self, source: &File) -> Option<u64> {
        let shared = self.open.as_mut().filter(|_| self.can_share)?.share(source);
        self.can_share = !matches!(shared, Err(Errno::NOTSUP | Errno::XDEV | Errno::NOTTY));
        shared.ok()
    }
}
