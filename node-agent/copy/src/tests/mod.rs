//! The sender and the receiver, without the calls around them.

mod changes;
mod frozen;
mod fuzz;
mod hostile;
mod link;
mod loopback;
mod mirror;
mod resume;
mod rounds;
mod trees;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use holdfast_fs::{Checkpoint, CopyStage, Dir, VolumeData};
use holdfast_types::{rpc::Totals, util::lock};

use self::trees::{assert_same, generate, snapshot};
use crate::{
    CopyError, LeaseGuard, Throttle, codec,
    frame::{Frame, Reply},
    receiver::{Receiver, Target},
    sender::{Source, send},
    sink::Sink,
};

/// A source and a copy, which are trees unless they hold a file named "device".
struct Bench {
    root: tempfile::TempDir,
    stage: Arc<Mutex<CopyStage>>,
    totals: Totals,
    checkpoint_bytes: u64,
}

fn content(path: &Path) -> VolumeData {
    let dir = Dir::at(path).unwrap();
    if path.join("device").exists() { VolumeData::Device(dir, c"device".into()) } else { VolumeData::Tree(dir) }
}

impl Bench {
    fn new() -> Self {
        let (root, stage) =
            (tempfile::tempdir().unwrap(), Arc::new(Mutex::new(CopyStage::Filling { checkpoint: None })));
        ["source", "copy"].iter().for_each(|name| fs::create_dir(root.path().join(name)).unwrap());
        Self { root, stage, totals: Totals::default(), checkpoint_bytes: u64::MAX }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn checkpoint(&self) -> Option<Checkpoint> {
        if let CopyStage::Filling { checkpoint } = *lock(&self.stage) { checkpoint } else { None }
    }

    fn is_whole(&self) -> bool {
        *lock(&self.stage) == CopyStage::Whole
    }

    fn receiver(&self) -> Receiver {
        let (stage, totals, checkpoint_bytes) = (Arc::clone(&self.stage), self.totals, self.checkpoint_bytes);
        let save = Box::new(move |next| {
            *lock(&stage) = next;
            Ok(())
        });
        let (content, checkpoint) = (content(&self.path("copy")), self.checkpoint());
        Receiver::new(Target { content, totals, checkpoint, checkpoint_bytes, save, salt: 0 }).unwrap()
    }

    fn send(&self, is_sealed: bool, sink: &mut dyn Sink) -> Result<(), CopyError> {
        self.with_source(is_sealed, |source| send(source, sink))
    }

    fn with_source<T>(&self, is_sealed: bool, work: impl FnOnce(&Source<'_>) -> T) -> T {
        let (content, watch, throttle) = (&content(&self.path("source")), &LeaseGuard::default(), &Throttle::default());
        work(&Source { content, is_sealed, watch, throttle, progress: &0.into(), confirm: &|| Ok(()) })
    }

    /// Sends through the codec, and gives the stream. `tap` sees each frame and the length so far, and may cut.
    fn send_tapped(
        &self,
        is_sealed: bool,
        tap: impl FnMut(&Frame<'_>, usize) -> bool,
    ) -> (Result<(), CopyError>, Vec<u8>) {
        let mut sink = Tapped { receiver: self.receiver(), stream: Vec::new(), tap };
        (self.send(is_sealed, &mut sink), sink.stream)
    }
}

struct Tapped<F> {
    receiver: Receiver,
    stream: Vec<u8>,
    tap: F,
}

impl<F: FnMut(&Frame<'_>, usize) -> bool> Tapped<F> {
    fn pass(&mut self, frame: &Frame<'_>) -> Result<Option<Reply>, CopyError> {
        let start = self.stream.len();
        codec::encode(frame, &mut self.stream);
        if !(self.tap)(frame, self.stream.len()) {
            return Err(CopyError::Silent);
        }
        self.receiver.take(codec::decode(&self.stream[start..])?)
    }
}

impl<F: FnMut(&Frame<'_>, usize) -> bool> Sink for Tapped<F> {
    fn put(&mut self, frame: Frame<'_>) -> Result<(), CopyError> {
        self.pass(&frame).map(drop)
    }

    fn ask(&mut self, frame: Frame<'_>) -> Result<Reply, CopyError> {
        self.pass(&frame).map(Option::unwrap)
    }
}

#[test]
fn generated_trees_arrive_with_every_attribute_and_as_measured() {
    for seed in 100..112 {
        let bench = Bench::new();
        generate(&bench.path("source"), seed, 80);
        let (expected, is_sealed, mut bytes) = (snapshot(&bench.path("source")), seed % 2 == 0, 0);
        let count = |frame: &Frame<'_>, _| {
            bytes += if let Frame::Data { bytes, .. } = frame { bytes.len() as u64 } else { 0 };
            true
        };
        bench.send_tapped(is_sealed, count).0.unwrap();
        assert_same(&expected, &bench.path("copy"), seed);
        let totals = crate::measure(&content(&bench.path("source")), is_sealed, &LeaseGuard::default()).unwrap();
        assert!(totals.entries == 81 && (bytes..bytes + 81 * 4096).contains(&totals.bytes), "{totals:?} {bytes}");
    }
}

#[test]
fn only_a_source_in_use_may_change_while_it_is_read() {
    for is_sealed in [false, true] {
        let bench = Bench::new();
        let files = ["a", "b", "c"].map(|name| bench.path("source").join(name));
        files.iter().for_each(|path| fs::write(path, vec![1; 600_000]).unwrap());
        let disturb = |frame: &Frame<'_>, _| {
            for path in files.iter().filter(|path| matches!(frame, Frame::Data { .. }) && path.exists()) {
                fs::write(path, "").and_then(|()| fs::remove_file(path)).unwrap();
            }
            true
        };
        assert_eq!(bench.send_tapped(is_sealed, disturb).0.is_err(), is_sealed);
        assert_eq!(bench.is_whole(), !is_sealed);
    }
}

#[test]
fn a_tree_may_be_as_deep_as_the_limit_and_no_deeper() {
    let bench = Bench::new();
    let deepest = bench.path("source").join("d/".repeat(crate::constants::MAX_DEPTH));
    fs::create_dir_all(&deepest).unwrap();
    bench.send(true, &mut bench.receiver()).unwrap();
    fs::create_dir(deepest.join("d")).unwrap();
    assert!(matches!(bench.send(true, &mut bench.receiver()), Err(CopyError::TooDeep(_))));
}
