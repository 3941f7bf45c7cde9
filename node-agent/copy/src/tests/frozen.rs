//! The streams in `node-agent/fixtures/d24b753`, as the agents of that commit have exchanged them.

use std::os::unix::fs::{FileExt, PermissionsExt, lchown, symlink};

use nix::unistd::{Gid, Uid};
use rustix::fs::{self as sys, AtFlags, CWD, FileType, Mode, Timespec, Timestamps};

use super::{
    trees::{acl, set},
    *,
};
use crate::frame::Entry;

/// Two runs of data, and the holes around them.
fn write_sparse(path: &Path) {
    let file = fs::File::create(path).unwrap();
    file.set_len(1 << 20).unwrap();
    [1, 2].iter().for_each(|run| file.write_all_at(&[*run; 4096], u64::from(*run) << 18).unwrap());
}

/// Makes the tree that was sent. Only root can give it its owner.
fn fill(root: &Path) {
    fs::create_dir_all(root.join("dir/empty")).unwrap();
    fs::write(root.join("file"), "precious").unwrap();
    fs::hard_link(root.join("file"), root.join("dir/hard")).unwrap();
    symlink("../file", root.join("dir/soft")).unwrap();
    write_sparse(&root.join("dir/sparse"));
    for (name, kind) in [("fifo", FileType::Fifo), ("socket", FileType::Socket)] {
        sys::mknodat(CWD, root.join(name), kind, Mode::RWXU, 0).unwrap();
    }
    set(&root.join("file"), "user.note", b"kept");
    set(&root.join("dir"), "system.posix_acl_default", &acl(9));
    let names = [".", "dir", "dir/empty", "dir/soft", "dir/sparse", "fifo", "file", "socket"];
    for (index, path) in (0..).zip(names.map(|name| root.join(name))) {
        if Uid::effective().is_root() {
            lchown(&path, Some(7), Some(8)).unwrap();
        }
        if !path.is_symlink() {
            fs::set_permissions(&path, fs::Permissions::from_mode(0o1750 + index)).unwrap();
        }
        let time = |tv_sec| Timespec { tv_sec, tv_nsec: 123_456_780 + i64::from(index) };
        let times = Timestamps { last_access: time(1 << 32), last_modification: time(1 << 30) };
        sys::utimensat(CWD, &path, &times, AtFlags::SYMLINK_NOFOLLOW).unwrap();
    }
}

fn read(name: &str) -> Vec<u8> {
    fs::read(format!("../fixtures/d24b753/{name}.stream")).unwrap()
}

/// Those of both ends, in their order. Each must be written today as it was then.
fn frames(mut stream: &[u8]) -> Vec<Frame<'_>> {
    let mut frames = Vec::new();
    while !stream.is_empty() {
        let bytes = stream.split_off(..codec::measure(stream).unwrap().unwrap()).unwrap();
        let (frame, mut again) = (codec::decode(bytes).unwrap(), Vec::new());
        codec::encode(&frame, &mut again);
        assert_eq!(again, bytes);
        frames.push(frame);
    }
    frames
}

/// Gives the sender's frames to a receiver, which must answer as the old one did.
fn replay(bench: &Bench, name: &str) {
    let (stream, mut answer) = (read(name), None);
    let frames = frames(&stream);
    let Frame::Reply(Reply::Offer(checkpoint)) = frames[1] else { panic!("{name} has no offer") };
    *lock(&bench.stage) = CopyStage::Filling { checkpoint };
    let mut receiver = bench.receiver();
    for mut frame in frames {
        if let Frame::Leave(it)
        | Frame::Entry(Entry { attributes: it, .. })
        | Frame::Continue(Entry { attributes: it, .. }) = &mut frame
            && !Uid::effective().is_root()
        {
            (it.owner, it.group) = (Uid::effective().as_raw(), Gid::effective().as_raw());
        }
        match frame {
            Frame::Reply(reply) => assert_eq!(answer.take(), Some(reply)),
            frame => assert_eq!(std::mem::replace(&mut answer, receiver.take(frame).unwrap()), None),
        }
    }
}

#[test]
fn a_tree_arrives_with_every_attribute_at_once_or_after_a_cut() {
    for attempts in [&["whole"][..], &["cut", "resumed"]] {
        let bench = Bench::new();
        fill(&bench.path("source"));
        for attempt in attempts {
            assert!(!bench.is_whole());
            replay(&bench, attempt);
        }
        assert!(bench.is_whole());
        assert_same(&snapshot(&bench.path("source")), &bench.path("copy"), attempts);
    }
    assert!(frames(&read("resumed")).iter().any(|frame| matches!(frame, Frame::Continue(_))));
}

#[test]
fn a_block_volume_arrives() {
    let bench = Bench::new();
    write_sparse(&bench.path("source/device"));
    fs::write(bench.path("copy/device"), vec![9; 1 << 20]).unwrap();
    replay(&bench, "device");
    let [source, copy] = ["source/device", "copy/device"].map(|name| fs::read(bench.path(name)).unwrap());
    assert!(bench.is_whole() && source == copy);
}
