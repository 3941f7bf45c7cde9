//! What the two ends say to each other.
//!
//! ```text
//! Hello -> Offer, Begin, the walk, End -> Done
//! the walk: Enter("."), then Entry (for a file: Data..., Close), Link and Enter...Leave in any order, Leave
//! ```
//!
//! A walk that resumes opens with Reenter for each directory that it was in, and Continue if it was in a file. The
//! walk of a block volume is one file.
//!
//! A round brings a copy up to date, and the receiver removes from each directory what the walk has not named:
//!
//! ```text
//! Round -> Offer, the walk, End -> Done
//! the walk also has: Keep, and Patch -> Has, then Compare -> Sums, Hole and Data in the order of their offsets, Close
//! ```

use std::{
    ffi::{CStr, CString},
    ops::Range,
};

use holdfast_fs::Checkpoint;
use holdfast_types::rpc::Failure;
use nix::sys::stat::FileStat;
use rustix::fs::{FileType, Timespec};
use twox_hash::XxHash3_64;

/// The most that one Data frame carries. It fits a processor's cache.
pub const CHUNK_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, PartialEq)]
pub enum Frame<'a> {
    /// Shows that an end which is busy with its disk is still there.
    Ping,
    Hello {
        is_device: bool,
        is_sealed: bool,
    },
    /// Whether the sender takes up the offer. If not, the copy is emptied.
    Begin {
        resumes: bool,
    },
    Enter(EntryStamp),
    Reenter(CString),
    /// A directory's attributes come last, so that nothing in it inherits an ACL or changes its times.
    Leave(Attributes),
    Entry(Entry),
    Continue(Entry),
    /// Another name for an entry that was sent.
    Link(EntryStamp, Inode),
    Data {
        offset: u64,
        sum: u64,
        bytes: &'a [u8],
    },
    /// With the file's length, which is less than announced if it has shrunk.
    Close {
        size: u64,
    },
    End(ListingDigest),
    Round {
        is_device: bool,
        /// The source is sealed, and the copy is whole after this one.
        is_last: bool,
    },
    /// An entry that is as an earlier round has left it.
    Keep(EntryStamp, Outline),
    /// A file of which only the differences follow. The copy of its inode is used, under whatever name that is.
    Patch(Entry),
    Compare(Range<u64>),
    Hole(Range<u64>),
    Reply(Reply),
}

/// What the receiver says.
#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Offer(Option<Checkpoint>),
    Done,
    Refusal(Failure),
    /// The length of the file that is to be patched, or zero if it has no data.
    Has(u64),
    /// One for each block of the range that is compared.
    Sums(Vec<u128>),
}

/// What the receiver checks of an entry that is not sent again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Outline {
    /// The bits of the mode that give its kind.
    pub kind: u64,
    /// These two are zero for all but a regular file.
    pub size: u64,
    pub modified_seconds: u64,
}

impl Outline {
    pub fn of(stat: &FileStat) -> Self {
        let kind = FileType::from_raw_mode(stat.st_mode);
        let of_file = |number: i64| if kind == FileType::RegularFile { number.cast_unsigned() } else { 0 };
        // Some file systems store no other times.
        let modified = stat.st_mtime.clamp(i32::MIN.into(), i32::MAX.into());
        Self { kind: kind.as_raw_mode().into(), size: of_file(stat.st_size), modified_seconds: of_file(modified) }
    }
}

/// A step of the walk.
#[derive(Clone, Debug, PartialEq)]
pub struct EntryStamp {
    pub name: CString,
    /// Differs once anything about the entry has changed.
    pub stamp: u64,
}

/// Tells apart the entries that have several names, and the files that are patched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Inode {
    /// Tells btrfs subvolumes apart. A walk that may resume counts them as it meets them, which outlasts a reboot.
    pub device: u64,
    pub number: u64,
}

impl Inode {
    pub fn of(stat: &FileStat) -> Self {
        Self { device: stat.st_dev, number: stat.st_ino }
    }
}

/// Anything but a directory.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub mark: EntryStamp,
    pub body: Body,
    /// Set if it has further names, or is patched.
    pub inode: Option<Inode>,
    pub attributes: Attributes,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    File { size: u64 },
    Symlink(CString),
    Fifo,
    Socket,
    CharacterDevice(u64),
    BlockDevice(u64),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attributes {
    pub owner: u32,
    pub group: u32,
    pub mode: u32,
    pub accessed: Timespec,
    pub modified: Timespec,
    pub extended: Vec<(CString, Vec<u8>)>,
}

/// The listing so far, which each end keeps for itself.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ListingDigest {
    pub steps: u64,
    pub hash: u64,
}

impl ListingDigest {
    pub fn add(&mut self, mark: &EntryStamp) {
        self.step(&mark.name, mark.stamp);
    }

    pub fn add_leave(&mut self) {
        self.step(c"..", 0);
    }

    fn step(&mut self, name: &CStr, stamp: u64) {
        self.steps += 1;
        self.hash = hash_words([self.hash, stamp, XxHash3_64::oneshot(name.to_bytes())]);
    }
}

impl From<Checkpoint> for ListingDigest {
    fn from(Checkpoint { steps, hash, .. }: Checkpoint) -> Self {
        Self { steps, hash }
    }
}

pub fn hash_words<const N: usize>(words: [u64; N]) -> u64 {
    XxHash3_64::oneshot(words.map(u64::to_le_bytes).as_flattened())
}

pub fn checksum(offset: u64, bytes: &[u8]) -> u64 {
    hash_words([offset, XxHash3_64::oneshot(bytes)])
}
