//! Streams that no sender makes. All that they aim at lies in the test's own directory.

use std::{ffi::CString, os::unix::fs::symlink};

use nix::unistd::{Gid, Uid};

use super::*;
use crate::frame::{Attributes, Body, Entry, EntryStamp, Inode, ListingDigest, checksum};

pub const INODE: Inode = Inode { device: 0, number: 1 };

pub fn mark(name: &str) -> EntryStamp {
    EntryStamp { name: CString::new(name).unwrap(), stamp: 0 }
}

pub fn attributes() -> Attributes {
    Attributes { owner: Uid::effective().as_raw(), group: Gid::effective().as_raw(), mode: 0o777, ..Default::default() }
}

pub fn entry(name: &str, body: Body) -> Entry {
    Entry { mark: mark(name), body, inode: Some(INODE), attributes: attributes() }
}

pub fn file(name: &str) -> Frame<'static> {
    Frame::Entry(entry(name, Body::File { size: 4 }))
}

pub fn pointer(name: &str, target: &str) -> Frame<'static> {
    Frame::Entry(entry(name, Body::Symlink(CString::new(target).unwrap())))
}

pub fn data(offset: u64) -> Frame<'static> {
    Frame::Data { offset, sum: checksum(offset, b"evil"), bytes: b"evil" }
}

fn stream<'a>(resumes: bool, frames: impl IntoIterator<Item = Frame<'a>>) -> Vec<u8> {
    let root = if resumes { Frame::Reenter(c".".into()) } else { Frame::Enter(mark(".")) };
    let (opening, mut bytes) =
        ([Frame::Hello { is_device: false, is_sealed: true }, Frame::Begin { resumes }, root], Vec::new());
    opening.into_iter().chain(frames).for_each(|frame| codec::encode(&frame, &mut bytes));
    bytes
}

pub fn guarded() -> Bench {
    let bench = Bench::new();
    fs::create_dir(bench.path("outside")).unwrap();
    fs::write(bench.path("outside/file"), "precious").unwrap();
    bench
}

/// Feeds a stream to a receiver, and checks that nothing beside the copy has changed.
pub fn feed(bench: &Bench, mut bytes: &[u8]) -> Result<(), CopyError> {
    let before = snapshot(&bench.path("outside"));
    let mut receiver = bench.receiver();
    let mut run = || {
        while let Some(length) = codec::measure(bytes)? {
            receiver.take(codec::decode(bytes.split_off(..length).unwrap())?)?;
        }
        Ok(())
    };
    let outcome = run();
    assert_same(&before, &bench.path("outside"), &outcome);
    assert_eq!(fs::read_dir(bench.root.path()).unwrap().count(), 3);
    outcome
}

#[test]
fn names_offsets_and_turns_that_are_out_of_place_are_refused() {
    let bench = guarded();
    let absolute = bench.path("outside/new").display().to_string();
    let leave = || Frame::Leave(attributes());
    let mut cases = vec![
        vec![leave(), leave()],
        vec![leave(), file("late")],
        vec![leave(), Frame::Enter(mark("."))],
        vec![leave(), Frame::End(ListingDigest::default())],
        vec![Frame::End(ListingDigest::default())],
        vec![data(0)],
        vec![file("a"), data(1)],
        vec![file("a"), data(0), data(0)],
        vec![file("a"), data(u64::MAX)],
        vec![file("a"), Frame::Data { offset: 0, sum: 0, bytes: b"evil" }],
        vec![file("a"), Frame::Close { size: 5 }],
        vec![Frame::Entry(entry("a", Body::Fifo)), data(0)],
        vec![Frame::Link(mark("a"), INODE)],
        vec![pointer("a", "../outside"), Frame::Reenter(c"a".into())],
        vec![pointer("a", "../outside"), file("a/new")],
        vec![Frame::Enter(mark("d")); 300],
        vec![Frame::Leave(Attributes { owner: u32::MAX, ..attributes() })],
    ];
    for name in ["", ".", "..", "../outside/file", &absolute, ".holdfast-links-0000000000000000", &"n".repeat(256)] {
        cases.extend([vec![file(name)], vec![Frame::Enter(mark(name))], vec![pointer(name, "a")]]);
        cases.push(vec![pointer("a", "b"), Frame::Link(mark(name), INODE)]);
    }
    for case in cases {
        assert!(feed(&bench, &stream(false, case.clone())).is_err() && !bench.is_whole(), "{case:?}");
    }
    assert!(feed(&bench, &[0xff; 8]).is_err());
}

#[test]
fn a_symlink_gives_way_and_is_never_written_through() {
    let bench = guarded();
    let (close, leave) = (|| Frame::Close { size: 4 }, || Frame::Leave(attributes()));
    for case in [
        vec![pointer("a", "../outside/file"), file("a"), data(0), close()],
        vec![pointer("a", "../outside/file"), Frame::Entry(entry("a", Body::Fifo))],
        vec![pointer("a", "../outside/file"), Frame::Link(mark("b"), INODE), file("b"), data(0), close()],
        vec![pointer("a", "../outside"), Frame::Enter(mark("a")), file("file"), data(0), close(), leave()],
    ] {
        feed(&bench, &stream(false, case)).unwrap();
    }
}

#[test]
fn a_resumed_stream_opens_no_symlink_and_no_special_file() {
    let bench = guarded();
    symlink("../outside", bench.path("copy/folder")).unwrap();
    symlink("../outside/file", bench.path("copy/file")).unwrap();
    nix::unistd::mkfifo(&bench.path("copy/fifo"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    for name in ["folder", "file", "fifo"] {
        for frame in [Frame::Reenter(mark(name).name), Frame::Continue(entry(name, Body::File { size: 4 }))] {
            *lock(&bench.stage) =
                CopyStage::Filling { checkpoint: Some(Checkpoint { offset: Some(0), ..Default::default() }) };
            assert!(feed(&bench, &stream(true, [frame])).is_err() && bench.checkpoint().is_none());
        }
    }
}

#[test]
fn a_stream_cannot_bring_much_more_than_was_announced() {
    let bench = guarded();
    let entries = std::iter::repeat_n(Frame::Entry(Entry { inode: None, ..entry("a", Body::Fifo) }), 10_001);
    assert!(matches!(feed(&bench, &stream(false, entries)), Err(CopyError::TooMuch)));
    let large = Frame::Entry(entry("a", Body::File { size: 1 << 40 }));
    let writes = [large].into_iter().chain((0..40_000).map(|at| data(4 * at)));
    assert!(matches!(feed(&bench, &stream(false, writes)), Err(CopyError::TooMuch)));
}
