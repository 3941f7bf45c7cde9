//! The rounds of a move, over sources that change between them and during them, and over links that break.

use std::{fs::File, os::unix::fs::FileExt, thread};

use fastrand::Rng;
use holdfast_fs::ReflinkRoom;

use super::{
    changes::{SETTLING, assert_level, assert_level_again, change},
    *,
};
use crate::{RoundFigures, Rounds};

const MI: u64 = 1 << 20;

impl Bench {
    /// Through the codec, and with reflinks if the test's file system has them. `tap` sees each frame, and may cut.
    pub(super) fn round_tapped(
        &self,
        rounds: &mut Rounds,
        is_last: bool,
        mut tap: impl FnMut(&Frame<'_>) -> bool,
    ) -> (Result<RoundFigures, CopyError>, Vec<u8>) {
        let room = Some(ReflinkRoom { dir: Dir::at(self.root.path()).unwrap(), keep_free: 0 });
        let room = room.filter(|it| it.dir.has_reflinks() && !self.path("source/device").exists());
        let mut sink = Tapped { receiver: self.receiver(), stream: Vec::new(), tap: |it: &Frame<'_>, _| tap(it) };
        (self.with_source(is_last, |source| rounds.run(source, room.as_ref(), &mut sink)), sink.stream)
    }

    fn round(&self, rounds: &mut Rounds) -> RoundFigures {
        let figures = self.round_tapped(rounds, false, |_| true).0.unwrap();
        assert!(!self.is_whole());
        figures
    }

    fn assert_last_round_is_exact(&self, rounds: &mut Rounds, case: impl std::fmt::Debug) -> RoundFigures {
        let figures = self.round_tapped(rounds, true, |_| true).0.unwrap();
        assert!(self.is_whole());
        assert_level(&self.path("source"), &self.path("copy"), case);
        figures
    }

    fn large(&self, name: &str, bytes: u64) -> File {
        let (file, mut data) = (File::create(self.path(name)).unwrap(), vec![0; bytes as usize]);
        Rng::with_seed(bytes).fill(&mut data);
        file.write_all_at(&data, 0).unwrap();
        file
    }
}

fn settled(seeds: std::ops::Range<u64>, entries: usize) -> Vec<(u64, Bench)> {
    let benches = Vec::from_iter(seeds.map(|seed| (seed, Bench::new())));
    benches.iter().for_each(|(seed, bench)| generate(&bench.path("source"), *seed, entries));
    thread::sleep(SETTLING);
    benches
}

#[test]
fn the_last_round_is_exact_whatever_has_changed_between_the_others_or_in_them() {
    for (seed, bench) in settled(0..12, 60) {
        let (mut rounds, mut rng) = (Rounds::default(), Rng::with_seed(seed));
        bench.round(&mut rounds);
        for _ in 0..3 {
            (0..8).for_each(|_| _ = change(&bench.path("source"), &mut rng));
            // As after a restart.
            if seed % 4 == 0 {
                rounds = Rounds::default();
            }
            let write = |_: &Frame<'_>| {
                (seed % 2 == 1 && rng.u8(..30) == 0).then(|| change(&bench.path("source"), &mut rng));
                true
            };
            if let (Err(error), _) = bench.round_tapped(&mut rounds, false, write) {
                assert_eq!(error.kind(), holdfast_types::rpc::FailureKind::Transient, "{error} in case {seed}");
            }
        }
        bench.assert_last_round_is_exact(&mut rounds, seed);
    }
}

#[test]
fn any_round_may_be_cut_at_any_frame() {
    let [(_, bench)] = &settled(7..8, 10)[..] else { unreachable!() };
    let (mut rounds, mut rng, file) = (Rounds::default(), Rng::with_seed(7), bench.large("source/large", 200_000));
    for is_last in [false, true] {
        for cut in 0.. {
            *lock(&bench.stage) = CopyStage::Filling { checkpoint: None };
            bench.round(&mut rounds);
            file.write_all_at(&[rng.u8(..); 9000], rng.u64(..190_000)).unwrap();
            let mut frames = 0..cut;
            let (outcome, _) = bench.round_tapped(&mut rounds, is_last, |_| frames.next().is_some());
            if outcome.is_ok() {
                assert!(cut > 15);
                break;
            }
            assert!(!bench.is_whole());
            assert!(bench.round_tapped(&mut rounds, true, |_| true).0.is_ok() && bench.is_whole());
            assert_level_again(&bench.path("source"), &bench.path("copy"), (is_last, cut));
        }
    }
}

#[test]
fn only_what_was_written_is_sent_again_also_of_a_file_that_was_renamed() {
    let (bench, mut rounds) = (Bench::new(), Rounds::default());
    let (file, resting) = (bench.large("source/table", 5 * MI), bench.large("source/idle", MI));
    // No file system can store less of a time than 32 bits.
    resting.set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_secs(1 << 40)).unwrap();
    thread::sleep(SETTLING);
    assert_eq!(bench.round(&mut rounds).sent, 6 * MI);
    let idle = bench.round(&mut rounds);
    assert_eq!((idle.sent, idle.has_changes), (0, false));

    [0, 2 * MI, 5 * MI].iter().for_each(|offset| file.write_all_at(&[1; 8192], *offset).unwrap());
    fs::rename(bench.path("source/table"), bench.path("source/renamed")).unwrap();
    let last = bench.assert_last_round_is_exact(&mut rounds, 0);
    assert_eq!(last.sent, 3 * 8192);
    let dir = Dir::at(bench.root.path()).unwrap();
    if dir.has_reliable_ctimes() {
        assert_eq!(last.compared, if dir.has_reflinks() { 0 } else { 5 * MI });
    }
}

#[test]
fn a_copy_that_has_lost_a_file_is_noticed_and_mended() {
    let (bench, mut rounds) = (Bench::new(), Rounds::default());
    bench.large("source/file", 100);
    thread::sleep(SETTLING);
    bench.round(&mut rounds);
    fs::remove_file(bench.path("copy/file")).unwrap();
    let (outcome, _) = bench.round_tapped(&mut rounds, false, |_| true);
    assert_eq!(
        matches!(outcome, Err(CopyError::Mismatch(_))),
        Dir::at(bench.root.path()).unwrap().has_reliable_ctimes()
    );
    bench.assert_last_round_is_exact(&mut rounds, 0);
}

#[test]
fn a_device_gets_its_writes_and_loses_what_was_discarded() {
    use rustix::fs::{FallocateFlags, fallocate};
    let (bench, mut rounds) = (Bench::new(), Rounds::default());
    let device = bench.large("source/device", 2 * MI);
    device.set_len(4 * MI).unwrap();
    bench.large("copy/device", 4 * MI);
    bench.round(&mut rounds);
    device.write_all_at(&[1; 100], 3 * MI).unwrap();
    fallocate(&device, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 4096, MI).unwrap();
    assert!(bench.round_tapped(&mut rounds, true, |_| true).0.unwrap().sent <= 8192 && bench.is_whole());
    assert!(fs::read(bench.path("source/device")).unwrap() == fs::read(bench.path("copy/device")).unwrap());
}

#[test]
fn a_copy_is_never_emptied_once_its_record_may_say_that_it_is_whole() {
    let (bench, mut rounds) = (Bench::new(), Rounds::default());
    bench.large("source/file", 100);
    bench.round(&mut rounds);
    let dir = Dir::at(bench.root.path()).unwrap();
    let save = Box::new(move |_| Err(dir.failed_on("sync", c"")(rustix::io::Errno::NOSPC).into()));
    let (content, totals) = (content(&bench.path("copy")), bench.totals);
    let target = Target { content, totals, checkpoint: None, checkpoint_bytes: u64::MAX, save, salt: 0 };
    assert!(bench.with_source(true, |source| rounds.copy_into(source, None, Receiver::new(target)?)).is_err());
    assert_level(&bench.path("source"), &bench.path("copy"), 0);
}
