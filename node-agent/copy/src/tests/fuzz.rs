//! Fuzzes the codec, and the receiver with mutations of a valid stream. Every symlink aims into the test's own
//! directory.

use std::os::unix::fs::{PermissionsExt, symlink};

use holdfast_fuzz::Rng;
use holdfast_types::rpc::Failure;

use super::{
    hostile::{INODE, attributes, data, entry, feed, file, guarded, mark, pointer},
    *,
};
use crate::frame::{Attributes, Body, Entry, ListingDigest, Outline, checksum};

const NAMES: [&str; 8] = ["folder", "inner", "file", "twin", "to-folder", "to-file", ".", "../outside/file"];

fn encoded(frames: &[Frame<'_>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    frames.iter().for_each(|frame| codec::encode(frame, &mut bytes));
    bytes
}

fn valid_stream(bench: &Bench) -> Vec<u8> {
    fs::create_dir_all(bench.path("source/folder/inner")).unwrap();
    fs::write(bench.path("source/folder/file"), "data").unwrap();
    fs::hard_link(bench.path("source/folder/file"), bench.path("source/twin")).unwrap();
    symlink(bench.path("outside"), bench.path("source/to-folder")).unwrap();
    symlink(bench.path("outside/file"), bench.path("source/folder/to-file")).unwrap();
    crate::tests::trees::set(&bench.path("source/twin"), "user.a", b"b");
    let (outcome, stream) = bench.send_tapped(true, |_, _| true);
    outcome.map(|()| stream).unwrap()
}

fn frames_of(mut stream: &[u8]) -> Vec<Frame<'_>> {
    std::iter::from_fn(|| Some(codec::decode(stream.split_off(..codec::measure(stream).unwrap()?)?).unwrap())).collect()
}

#[test]
fn fuzz_frames() {
    let extended = vec![(c"user.a".into(), b"b".into())];
    let frames = [
        Frame::Hello { is_device: false, is_sealed: true },
        Frame::Enter(mark("a")),
        Frame::Reenter(c"a".into()),
        Frame::Leave(Attributes { extended, ..attributes() }),
        file("ab"),
        pointer("a", "b"),
        Frame::Continue(entry("a", Body::BlockDevice(1))),
        Frame::Link(mark("abc"), INODE),
        data(0),
        Frame::Close { size: 4 },
        Frame::End(ListingDigest::default()),
        Frame::Round { is_device: false, is_last: true },
        Frame::Keep(mark("a"), Outline { kind: 1, size: 2, modified_seconds: 3 }),
        Frame::Patch(entry("a", Body::File { size: 4 })),
        Frame::Compare(0..4),
        Frame::Hole(1..2),
        Frame::Reply(Reply::Has(4)),
        Frame::Reply(Reply::Sums(vec![1, 2])),
        Frame::Reply(Reply::Offer(Some(Checkpoint { offset: Some(1), ..Default::default() }))),
        Frame::Reply(Reply::Refusal(Failure { kind: 1, message: "no room".into() })),
    ];
    holdfast_fuzz::bytes(5000, &frames.map(|frame| encoded(&[frame])), &["..", "a/", "\x02"], |bytes| {
        assert!(codec::measure(bytes).ok().flatten().is_none_or(|length| length <= bytes.len()));
        let Ok(frame) = codec::decode(bytes) else { return false };
        match &frame {
            Frame::Reply(Reply::Refusal(it)) => {
                assert!(it.message.len() <= 800 && !it.message.contains(char::is_control));
                return true;
            }
            Frame::Enter(mark)
            | Frame::Link(mark, _)
            | Frame::Keep(mark, _)
            | Frame::Patch(Entry { mark, .. })
            | Frame::Entry(Entry { mark, .. })
            | Frame::Continue(Entry { mark, .. }) => {
                assert!(!matches!(mark.name.to_bytes(), b"" | b"..") && !mark.name.to_bytes().contains(&b'/'));
            }
            _ => {}
        }
        // A frame has one spelling. Its length is `measure`'s to read.
        assert_eq!(encoded(&[frame])[4..], bytes[4..]);
        true
    });
}

fn any_number(rng: &mut Rng) -> u64 {
    rng.choice([0, 1, 4, 4096, 1 << 32, i64::MAX as u64 - 2, i64::MAX as u64, u64::MAX]).unwrap()
}

fn any_attributes(rng: &mut Rng) -> Attributes {
    let name = rng.choice([c"user.a", c"trusted.a", c"system.posix_acl_access", c"security.capability", c"a"]).unwrap();
    let extended = Vec::from_iter(rng.bool().then(|| (name.into(), vec![rng.u8(..3); rng.usize(..24)])));
    let mut attributes = Attributes { mode: rng.u32(..0o10000), extended, ..attributes() };
    attributes.owner ^= rng.u32(..2);
    attributes.modified.tv_sec = any_number(rng).cast_signed();
    attributes
}

/// A few frames that make sense together.
fn any_step(rng: &mut Rng, bench: &Bench) -> Vec<Frame<'static>> {
    let (name, offset) = (rng.choice(NAMES).unwrap(), any_number(rng));
    let with = |rng: &mut Rng, body| Entry {
        attributes: any_attributes(rng),
        inode: rng.bool().then_some(INODE),
        ..entry(name, body)
    };
    match rng.u8(..10) {
        8 | 9 => {
            let (size, range) = (any_number(rng), offset..offset.max(any_number(rng)));
            let patch = Frame::Patch(Entry { inode: Some(INODE), ..with(rng, Body::File { size }) });
            vec![patch, if rng.bool() { Frame::Hole(range) } else { Frame::Compare(range) }, Frame::Close { size }]
        }
        0 => vec![file(name), data(0), Frame::Close { size: 4 }],
        1 => {
            let (size, bytes) = (any_number(rng), b"evil");
            let data = Frame::Data { offset, sum: checksum(offset, bytes), bytes };
            vec![Frame::Entry(with(rng, Body::File { size })), data, Frame::Close { size }]
        }
        2 | 3 => {
            let target = bench.path(rng.choice(["outside", "outside/file", "outside/new"]).unwrap());
            vec![Frame::Entry(with(rng, Body::Symlink(std::ffi::CString::new(target.to_str().unwrap()).unwrap())))]
        }
        4 => vec![Frame::Entry(with(rng, Body::Fifo))],
        5 => vec![Frame::Link(mark(name), INODE)],
        6 => vec![Frame::Enter(mark(name)), file("file"), data(0), Frame::Close { size: 4 }],
        _ => vec![Frame::Leave(any_attributes(rng))],
    }
}

fn mutate(rng: &mut Rng, bench: &Bench, frames: &mut Vec<Frame<'_>>) {
    let (one, other) = (rng.usize(2..frames.len()), rng.usize(..frames.len()));
    match (rng.u8(..8), &mut frames[one]) {
        (0, _) => frames.swap(one, other),
        (1, _) => frames.insert(one, frames[other].clone()),
        (2, _) => drop(frames.remove(one)),
        (
            3 | 4,
            Frame::Enter(it)
            | Frame::Link(it, _)
            | Frame::Entry(Entry { mark: it, .. })
            | Frame::Patch(Entry { mark: it, .. }),
        ) => {
            *it = mark(rng.choice(NAMES).unwrap());
        }
        _ => drop(frames.splice(one..one, any_step(rng, bench))),
    }
}

/// Has the stream take up whatever earlier cases left in the copy.
fn resume(rng: &mut Rng, frames: &mut Vec<Frame<'_>>) -> Checkpoint {
    let mut opening = vec![Frame::Begin { resumes: true }, Frame::Reenter(c".".into())];
    opening.extend(rng.bool().then(|| Frame::Reenter(mark(rng.choice(NAMES).unwrap()).name)));
    let offset = rng.bool().then_some(0);
    if offset.is_some() {
        let unfinished = entry(rng.choice(NAMES).unwrap(), Body::File { size: 4 });
        opening.extend([Frame::Continue(unfinished), data(0), Frame::Close { size: 4 }]);
    }
    frames.splice(1..3, opening);
    Checkpoint { offset, ..Default::default() }
}

#[test]
fn fuzz_the_receiver() {
    let bench = guarded();
    let valid = valid_stream(&bench);
    let mut valid = frames_of(&valid);
    // Without its End no stream may count as whole, and none costs a sync of the file system.
    assert!(matches!(valid.pop(), Some(Frame::End(_))));
    holdfast_fuzz::repeat(300, |rng| {
        let mut frames = valid.clone();
        let checkpoint = (rng.u8(..4) == 0).then(|| resume(rng, &mut frames));
        *lock(&bench.stage) = CopyStage::Filling { checkpoint };
        (0..rng.u8(1..5)).for_each(|_| mutate(rng, &bench, &mut frames));
        let outcome = feed(&bench, &encoded(&frames));
        assert!(!bench.is_whole(), "{frames:?}");
        unlock(&bench.path("copy"));
        outcome.is_ok()
    });
}

#[test]
fn fuzz_the_receiver_of_rounds() {
    let bench = guarded();
    valid_stream(&bench);
    let (outcome, valid) = bench.round_tapped(&mut crate::Rounds::default(), true, |_| true);
    let mut valid = outcome.map(|_| frames_of(&valid)).unwrap();
    assert!(matches!(valid.pop(), Some(Frame::End(_))));
    holdfast_fuzz::repeat(300, |rng| {
        let mut frames = valid.clone();
        *lock(&bench.stage) = CopyStage::Filling { checkpoint: None };
        (0..rng.u8(1..5)).for_each(|_| mutate(rng, &bench, &mut frames));
        let outcome = feed(&bench, &encoded(&frames));
        assert!(!bench.is_whole(), "{frames:?}");
        unlock(&bench.path("copy"));
        outcome.is_ok()
    });
}

/// A mutated mode can shut out a user other than root.
fn unlock(dir: &Path) {
    fs::set_permissions(dir, PermissionsExt::from_mode(0o700)).unwrap();
    let entries = fs::read_dir(dir).unwrap().map(Result::unwrap);
    entries.filter(|entry| entry.file_type().unwrap().is_dir()).for_each(|entry| unlock(&entry.path()));
}
