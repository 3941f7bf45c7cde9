//! Frames as bytes: a length of four bytes, a tag, and fields. Numbers are little-endian, and have eight bytes.

use std::{ffi::CString, ops::Range};

use holdfast_fs::Checkpoint;
use holdfast_types::{rpc::Failure, text::printable};
use rustix::fs::Timespec;

use crate::{
    error::CopyError,
    frame::{Attributes, Body, CHUNK_BYTES, Entry, EntryStamp, Frame, Inode, ListingDigest, Outline, Reply},
};

/// Of a stream that begins with Hello, and of one that begins with Round. Each changes whenever its frames do.
const VERSION: u64 = 1;
const VERSION_OF_ROUNDS: u64 = 2;
const MAX_FRAME_BYTES: usize = 1 << 20;
/// Of one entry's extended attributes as they are encoded. The rest of the frame is for its name and target.
pub const MAX_EXTENDED_BYTES: usize = MAX_FRAME_BYTES - (8 << 10);

pub fn extended_bytes(extended: &[(CString, Vec<u8>)]) -> usize {
    extended.iter().map(|(name, value)| 16 + name.count_bytes() + value.len()).sum()
}

pub fn encode(frame: &Frame<'_>, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    let to = &mut Writer(out);
    match frame {
        Frame::Ping => to.tag(0),
        Frame::Hello { is_device, is_sealed } => to.tag(1).number(VERSION).flag(*is_device).flag(*is_sealed),
        Frame::Begin { resumes } => to.tag(2).flag(*resumes),
        Frame::Enter(mark) => to.tag(3).mark(mark),
        Frame::Reenter(name) => to.tag(4).bytes(name.to_bytes()),
        Frame::Leave(attributes) => to.tag(5).attributes(attributes),
        Frame::Entry(entry) => to.tag(6).entry(entry),
        Frame::Continue(entry) => to.tag(7).entry(entry),
        Frame::Link(mark, inode) => to.tag(8).mark(mark).inode(*inode),
        Frame::Data { offset, sum, bytes } => to.tag(9).number(*offset).number(*sum).bytes(bytes),
        Frame::Close { size } => to.tag(10).number(*size),
        Frame::End(digest) => to.tag(11).number(digest.steps).number(digest.hash),
        Frame::Reply(Reply::Offer(checkpoint)) => to.tag(12).optional(*checkpoint, |to, it| {
            to.number(it.steps).number(it.hash).optional(it.offset, Writer::number).number(it.bytes)
        }),
        Frame::Reply(Reply::Done) => to.tag(13),
        Frame::Reply(Reply::Refusal(it)) => to.tag(14).tag(it.kind as u8).bytes(it.message.as_bytes()),
        Frame::Round { is_device, is_last } => to.tag(15).number(VERSION_OF_ROUNDS).flag(*is_device).flag(*is_last),
        Frame::Keep(mark, it) => to.tag(16).mark(mark).number(it.kind).number(it.size).number(it.modified_seconds),
        Frame::Patch(entry) => to.tag(17).entry(entry),
        Frame::Compare(range) => to.tag(18).number(range.start).number(range.end),
        Frame::Hole(range) => to.tag(19).number(range.start).number(range.end),
        Frame::Reply(Reply::Has(size)) => to.tag(20).number(*size),
        Frame::Reply(Reply::Sums(sums)) => {
            to.tag(21).bytes(&Vec::from_iter(sums.iter().flat_map(|it| it.to_le_bytes())))
        }
    };
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

/// The length of the first frame, if all of it is there.
pub fn measure(bytes: &[u8]) -> Result<Option<usize>, CopyError> {
    let Some(length) = bytes.first_chunk().map(|length| u32::from_le_bytes(*length) as usize) else { return Ok(None) };
    if length > MAX_FRAME_BYTES {
        return Err(CopyError::Malformed("a frame that is too long"));
    }
    Ok((bytes.len() >= length + 4).then_some(length + 4))
}

pub fn is_ping(frame: &[u8]) -> bool {
    frame == [1, 0, 0, 0, 0]
}

/// Reads one frame, as measured. Each name in it is one entry's or ".", and each number is safe for a system call.
pub fn decode(bytes: &[u8]) -> Result<Frame<'_>, CopyError> {
    let mut from = Reader(bytes);
    let frame = from.take(4).and_then(|_| from.frame());
    frame.filter(|_| from.0.is_empty()).ok_or(CopyError::Malformed("a frame that cannot be read"))
}

struct Writer<'a>(&'a mut Vec<u8>);

impl Writer<'_> {
    fn tag(&mut self, tag: u8) -> &mut Self {
        self.0.push(tag);
        self
    }

    fn flag(&mut self, flag: bool) -> &mut Self {
        self.tag(flag.into())
    }

    fn number(&mut self, number: u64) -> &mut Self {
        self.0.extend_from_slice(&number.to_le_bytes());
        self
    }

    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.number(bytes.len() as u64).0.extend_from_slice(bytes);
        self
    }

    fn optional<T>(&mut self, value: Option<T>, write: impl FnOnce(&mut Self, T) -> &mut Self) -> &mut Self {
        match value {
            Some(value) => write(self.flag(true), value),
            None => self.flag(false),
        }
    }

    fn mark(&mut self, mark: &EntryStamp) -> &mut Self {
        self.bytes(mark.name.to_bytes()).number(mark.stamp)
    }

    fn inode(&mut self, inode: Inode) -> &mut Self {
        self.number(inode.device).number(inode.number)
    }

    fn time(&mut self, time: Timespec) -> &mut Self {
        self.number(time.tv_sec.cast_unsigned()).number(time.tv_nsec.cast_unsigned())
    }

    fn attributes(&mut self, it: &Attributes) -> &mut Self {
        self.number(it.owner.into()).number(it.group.into()).number(it.mode.into());
        self.time(it.accessed).time(it.modified).number(it.extended.len() as u64);
        it.extended.iter().fold(self, |to, (name, value)| to.bytes(name.to_bytes()).bytes(value))
    }

    fn entry(&mut self, entry: &Entry) -> &mut Self {
        self.mark(&entry.mark);
        match &entry.body {
            Body::File { size } => self.tag(0).number(*size),
            Body::Symlink(target) => self.tag(1).bytes(target.to_bytes()),
            Body::Fifo => self.tag(2),
            Body::Socket => self.tag(3),
            Body::CharacterDevice(number) => self.tag(4).number(*number),
            Body::BlockDevice(number) => self.tag(5).number(*number),
        };
        self.optional(entry.inode, Self::inode).attributes(&entry.attributes)
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn tag(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn flag(&mut self) -> Option<bool> {
        self.tag().filter(|tag| *tag < 2).map(|tag| tag == 1)
    }

    fn number(&mut self) -> Option<u64> {
        self.take(8)?.try_into().ok().map(u64::from_le_bytes)
    }

    fn below(&mut self, limit: u32) -> Option<u32> {
        u32::try_from(self.number()?).ok().filter(|number| *number < limit)
    }

    fn offset(&mut self) -> Option<u64> {
        self.number().filter(|number| i64::try_from(*number).is_ok())
    }

    fn range(&mut self) -> Option<Range<u64>> {
        Some(self.offset()?..self.offset()?).filter(|range| !range.is_empty())
    }

    fn bytes(&mut self, most: usize) -> Option<&'a [u8]> {
        let length = usize::try_from(self.number()?).ok().filter(|length| *length <= most)?;
        self.take(length)
    }

    fn text(&mut self, most: usize) -> Option<CString> {
        CString::new(self.bytes(most)?).ok().filter(|text| !text.is_empty())
    }

    fn name(&mut self) -> Option<CString> {
        self.text(255).filter(|name| name.as_c_str() != c".." && !name.to_bytes().contains(&b'/'))
    }

    fn optional<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<Option<T>> {
        if self.flag()? { read(self).map(Some) } else { Some(None) }
    }

    fn mark(&mut self) -> Option<EntryStamp> {
        Some(EntryStamp { name: self.name()?, stamp: self.number()? })
    }

    fn inode(&mut self) -> Option<Inode> {
        Some(Inode { device: self.number()?, number: self.number()? })
    }

    fn time(&mut self) -> Option<Timespec> {
        Some(Timespec { tv_sec: self.number()?.cast_signed(), tv_nsec: self.below(1_000_000_000)?.into() })
    }

    fn attributes(&mut self) -> Option<Attributes> {
        Some(Attributes {
            owner: self.below(u32::MAX)?,
            group: self.below(u32::MAX)?,
            mode: self.below(0o10000)?,
            accessed: self.time()?,
            modified: self.time()?,
            extended: (0..self.below(1 << 15)?)
                .map(|_| Some((self.text(255)?, self.bytes(64 << 10)?.to_vec())))
                .collect::<Option<_>>()?,
        })
    }

    fn entry(&mut self) -> Option<Entry> {
        let mark = self.mark()?;
        let body = match self.tag()? {
            0 => Body::File { size: self.offset()? },
            1 => Body::Symlink(self.text(4095)?),
            2 => Body::Fifo,
            3 => Body::Socket,
            4 => Body::CharacterDevice(self.number()?),
            5 => Body::BlockDevice(self.number()?),
            _ => return None,
        };
        Some(Entry { mark, body, inode: self.optional(Self::inode)?, attributes: self.attributes()? })
    }

    fn checkpoint(&mut self) -> Option<Checkpoint> {
        let (steps, hash) = (self.number()?, self.number()?);
        Some(Checkpoint { steps, hash, offset: self.optional(Self::offset)?, bytes: self.offset()? })
    }

    fn frame(&mut self) -> Option<Frame<'a>> {
        Some(match self.tag()? {
            0 => Frame::Ping,
            1 if self.number()? == VERSION => Frame::Hello { is_device: self.flag()?, is_sealed: self.flag()? },
            2 => Frame::Begin { resumes: self.flag()? },
            3 => Frame::Enter(self.mark()?),
            4 => Frame::Reenter(self.name()?),
            5 => Frame::Leave(self.attributes()?),
            6 => Frame::Entry(self.entry()?),
            7 => Frame::Continue(self.entry()?),
            8 => Frame::Link(self.mark()?, self.inode()?),
            9 => Frame::Data { offset: self.offset()?, sum: self.number()?, bytes: self.bytes(CHUNK_BYTES)? },
            10 => Frame::Close { size: self.offset()? },
            11 => Frame::End(ListingDigest { steps: self.number()?, hash: self.number()? }),
            12 => Frame::Reply(Reply::Offer(self.optional(Self::checkpoint)?)),
            13 => Frame::Reply(Reply::Done),
            14 => Frame::Reply(Reply::Refusal(Failure {
                kind: self.tag()?.into(),
                message: printable(&String::from_utf8_lossy(self.bytes(16 << 10)?), 800),
            })),
            15 if self.number()? == VERSION_OF_ROUNDS => {
                Frame::Round { is_device: self.flag()?, is_last: self.flag()? }
            }
            16 => Frame::Keep(
                self.mark()?,
                Outline { kind: self.number()?, size: self.number()?, modified_seconds: self.number()? },
            ),
            17 => Frame::Patch(self.entry()?),
            18 => Frame::Compare(self.range()?),
            19 => Frame::Hole(self.range()?),
            20 => Frame::Reply(Reply::Has(self.offset()?)),
            21 => {
                let (sums, []) = self.bytes(MAX_FRAME_BYTES)?.as_chunks() else { return None };
                Frame::Reply(Reply::Sums(sums.iter().copied().map(u128::from_le_bytes).collect()))
            }
            _ => return None,
        })
    }
}
