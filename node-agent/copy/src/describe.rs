//! Reads what a copy needs of one entry of a source, apart from its data.

use std::{fs::File, os::fd::AsFd};

use holdfast_fs::{Dir, FsError};
use nix::sys::stat::FileStat;
use rustix::fs::{FileType, readlinkat};

use crate::{
    attributes::{AttributeOwner, SCRATCH_BYTES},
    codec::{MAX_EXTENDED_BYTES, extended_bytes},
    error::CopyError,
    frame::{Attributes, Body, Entry, EntryStamp, Inode},
    walk::{Walk, kind},
};

pub fn describe_dir(dir: &Dir, stat: &FileStat, buffer: &mut [u8]) -> Result<Attributes, CopyError> {
    let read = AttributeOwner::Open(dir.as_fd()).read(stat, &mut buffer[..SCRATCH_BYTES], MAX_EXTENDED_BYTES);
    let attributes = read.map_err(dir.failed_on("read the attributes of", c""))?;
    check_size(&attributes, || dir.path_of("")).map(|()| attributes)
}

/// An entry, and its file if it is a regular one.
pub fn describe(
    walk: &Walk<'_>,
    mark: EntryStamp,
    stat: &FileStat,
    inode: Option<Inode>,
    buffer: &mut [u8],
) -> Result<(Entry, Option<File>), FsError> {
    let (dir, name) = (walk.dir(), mark.name.as_c_str());
    let body = match kind(stat) {
        FileType::RegularFile => Body::File { size: stat.st_size.cast_unsigned() },
        FileType::Symlink => Body::Symlink(readlinkat(dir, name, Vec::new()).map_err(dir.failed_on("read", name))?),
        FileType::Fifo => Body::Fifo,
        FileType::Socket => Body::Socket,
        FileType::CharacterDevice => Body::CharacterDevice(stat.st_rdev),
        FileType::BlockDevice => Body::BlockDevice(stat.st_rdev),
        FileType::Directory | FileType::Unknown => return Err(dir.failed_on("copy", name)(nix::Error::ENOTSUP)),
    };
    let file = matches!(body, Body::File { .. }).then(|| walk.open(name, stat)).transpose()?;
    let subject = file.as_ref().map_or(AttributeOwner::Special(dir, name), |file| AttributeOwner::Open(file.as_fd()));
    let attributes = subject.read(stat, &mut buffer[..SCRATCH_BYTES], MAX_EXTENDED_BYTES);
    let attributes = attributes.map_err(dir.failed_on("read the attributes of", name))?;
    Ok((Entry { mark, body, inode, attributes }, file))
}

pub fn check_size(attributes: &Attributes, path: impl FnOnce() -> String) -> Result<(), CopyError> {
    if extended_bytes(&attributes.extended) > MAX_EXTENDED_BYTES {
        Err(CopyError::TooManyAttributes(path()))
    } else {
        Ok(())
    }
}
