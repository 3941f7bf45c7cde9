//! Turns a source into frames.

use std::{
    fs::File,
    net::SocketAddr,
    ops::Range,
    os::unix::fs::FileExt,
    sync::atomic::{AtomicU64, Ordering},
};

use holdfast_fs::{Checkpoint, VolumeData};
use nix::sys::stat::FileStat;
use rustix::fs::FileType;

use crate::{
    channel::Channel,
    describe::{check_size, describe, describe_dir},
    error::CopyError,
    frame::{CHUNK_BYTES, EntryStamp, Frame, ListingDigest, Reply, checksum},
    lease::LeaseGuard,
    receiver::Receiver,
    sink::Sink,
    throttle::Throttle,
    tls::TlsIdentity,
    walk::{Step, Walk, kind, next_extent},
};

/// One attempt to send a volume.
pub struct Source<'a> {
    /// What is sent.
    pub content: &'a VolumeData,
    /// Nothing writes to it, as in a move. A change is then an error, and an attempt may resume an earlier one.
    pub is_sealed: bool,
    /// Stops the attempt.
    pub watch: &'a LeaseGuard,
    /// Paces the attempt.
    pub throttle: &'a Throttle,
    /// The bytes so far.
    pub progress: &'a AtomicU64,
    /// Has the last word before the receiver hears that this was all.
    pub confirm: &'a dyn Fn() -> Result<(), CopyError>,
}

impl Source<'_> {
    /// Sends to the listener at `address`, which must hold `certificate`. Returns once the copy is whole.
    pub fn send_to(&self, address: SocketAddr, identity: &TlsIdentity, certificate: &[u8]) -> Result<(), CopyError> {
        send(self, &mut Channel::dial(address, identity.client(certificate)?, self.watch)?)
    }

    /// Copies within this node, with reflinks where the file system has them. Returns once the copy is whole.
    pub fn copy_into(&self, mut receiver: Receiver) -> Result<(), CopyError> {
        send(self, &mut receiver)
    }
}

pub struct Sender<'a> {
    pub source: &'a Source<'a>,
    pub sink: &'a mut dyn Sink,
    pub walk: Walk<'a>,
    pub digest: ListingDigest,
    pub buffer: Vec<u8>,
    /// The bytes of data that have gone to the sink.
    pub sent: u64,
}

/// Returns once the receiver has said that the copy is whole.
pub fn send(source: &Source<'_>, sink: &mut dyn Sink) -> Result<(), CopyError> {
    let Source { content, is_sealed, .. } = *source;
    let mut sender = Sender::new(source, sink);
    let checkpoint = sender.greet(Frame::Hello { is_device: sender.walk.is_device(), is_sealed })?;
    if !checkpoint.filter(|_| is_sealed).map_or(Ok(false), |checkpoint| sender.resume(checkpoint))? {
        (sender.walk, sender.digest) = (Walk::new(content, is_sealed), ListingDigest::default());
        source.progress.store(0, Ordering::Relaxed);
        sender.sink.put(Frame::Begin { resumes: false })?;
    }
    while let Some(step) = sender.walk.next()? {
        source.watch.advance()?;
        sender.step(step)?;
    }
    sender.finish()
}

impl<'a> Sender<'a> {
    pub fn new(source: &'a Source<'a>, sink: &'a mut dyn Sink) -> Self {
        let walk = Walk::new(source.content, source.is_sealed);
        Self { source, sink, walk, digest: ListingDigest::default(), buffer: vec![0; CHUNK_BYTES], sent: 0 }
    }

    pub fn greet(&mut self, greeting: Frame<'_>) -> Result<Option<Checkpoint>, CopyError> {
        match self.sink.ask(greeting)? {
            Reply::Offer(checkpoint) => Ok(checkpoint),
            _ => Err(CopyError::Malformed("an answer out of turn")),
        }
    }

    pub fn finish(&mut self) -> Result<(), CopyError> {
        (self.source.confirm)()?;
        self.source.watch.check()?;
        match self.sink.ask(Frame::End(self.digest))? {
            Reply::Done => Ok(()),
            _ => Err(CopyError::Malformed("an answer out of turn")),
        }
    }

    /// Skips what the receiver has, and says whether that is still what the source holds.
    fn resume(&mut self, checkpoint: Checkpoint) -> Result<bool, CopyError> {
        let mut last_file = None;
        while self.digest.steps < checkpoint.steps {
            self.source.watch.advance()?;
            last_file = None;
            match self.walk.next()? {
                None => return Ok(false),
                Some(Step::Enter(mark)) => self.digest.add(&mark),
                Some(Step::Leave(..)) => self.digest.add_leave(),
                Some(Step::Leaf(mark, stat)) => {
                    self.digest.add(&mark);
                    let inode = self.walk.inode(&stat).map(|(inode, _)| inode);
                    inode.into_iter().for_each(|inode| self.walk.note(inode));
                    last_file = (kind(&stat) == FileType::RegularFile).then_some((mark, stat, inode));
                }
            }
        }
        if self.digest != checkpoint.into() || (checkpoint.offset.is_some() && last_file.is_none()) {
            return Ok(false);
        }
        self.source.progress.store(checkpoint.bytes, Ordering::Relaxed);
        self.sink.put(Frame::Begin { resumes: true })?;
        self.walk.ancestors().try_for_each(|name| self.sink.put(Frame::Reenter(name.clone())))?;
        if let Some((offset, (mark, stat, inode))) = checkpoint.offset.zip(last_file) {
            let (entry, file) = describe(&self.walk, mark.clone(), &stat, inode, &mut self.buffer)?;
            self.sink.put(Frame::Continue(entry))?;
            file.map(|file| self.data(&file, &mark, &stat, offset)).transpose()?;
        }
        Ok(true)
    }

    pub fn step(&mut self, step: Step) -> Result<(), CopyError> {
        match step {
            Step::Enter(mark) => {
                self.digest.add(&mark);
                self.sink.put(Frame::Enter(mark))
            }
            Step::Leave(dir, stat) => {
                let attributes = describe_dir(&dir, &stat, &mut self.buffer)?;
                self.digest.add_leave();
                self.sink.put(Frame::Leave(attributes))
            }
            Step::Leaf(mark, stat) => self.leaf(mark, &stat),
        }
    }

    fn leaf(&mut self, mark: EntryStamp, stat: &FileStat) -> Result<(), CopyError> {
        let inode = match self.walk.inode(stat) {
            Some((inode, true)) => {
                self.digest.add(&mark);
                return self.sink.put(Frame::Link(mark, inode));
            }
            other => other.map(|(inode, _)| inode),
        };
        let described = describe(&self.walk, mark.clone(), stat, inode, &mut self.buffer);
        let Some((entry, file)) = self.walk.unless_gone(described)? else { return Ok(()) };
        check_size(&entry.attributes, || self.path_of(&mark))?;
        inode.into_iter().for_each(|inode| self.walk.note(inode));
        self.digest.add(&mark);
        self.sink.put(Frame::Entry(entry))?;
        let Some(file) = file else { return Ok(()) };
        match self.sink.share(&file) {
            Some(length) => {
                let size = length.min(stat.st_size.cast_unsigned());
                self.source.progress.fetch_add(size, Ordering::Relaxed);
                self.sink.put(Frame::Close { size })
            }
            None => self.data(&file, &mark, stat, 0),
        }
    }

    /// Sends a file's data from `offset` on, and closes it.
    pub fn data(&mut self, file: &File, mark: &EntryStamp, stat: &FileStat, mut offset: u64) -> Result<(), CopyError> {
        while let Some(run) = next_extent(file, stat, offset).map_err(self.walk.dir().failed_on("read", &mark.name))? {
            offset = self.run(file, mark, run.clone())?;
            if offset < run.end {
                return self.sink.put(Frame::Close { size: offset });
            }
        }
        self.sink.put(Frame::Close { size: stat.st_size.cast_unsigned() })
    }

    /// Sends a range of a file. Gives its end, or less if the file has shrunk.
    pub fn run(&mut self, file: &File, mark: &EntryStamp, run: Range<u64>) -> Result<u64, CopyError> {
        let mut offset = run.start;
        while offset < run.end {
            let wanted = &mut self.buffer[..(run.end - offset).min(CHUNK_BYTES as u64) as usize];
            let length = file.read_at(wanted, offset).map_err(self.walk.dir().failed_on("read", &mark.name))?;
            match length {
                0 if self.source.is_sealed => return Err(CopyError::Changed(self.path_of(mark))),
                0 => break,
                _ => self.source.throttle.pass(length as u64, self.source.watch)?,
            }
            let bytes = &wanted[..length];
            self.sink.put(Frame::Data { offset, sum: checksum(offset, bytes), bytes })?;
            self.source.progress.fetch_add(length as u64, Ordering::Relaxed);
            (offset, self.sent) = (offset + length as u64, self.sent + length as u64);
        }
        Ok(offset)
    }

    pub fn path_of(&self, mark: &EntryStamp) -> String {
        self.walk.dir().path_of(&mark.name.to_string_lossy())
    }
}
