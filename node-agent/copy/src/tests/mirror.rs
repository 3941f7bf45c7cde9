//! Rounds over trees that change between them, and during them.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use fastrand::Rng;
use holdfast_fs::{Dir, MirrorPair};

use super::{
    Bench,
    changes::{SETTLING, assert_level, change},
    content,
    trees::generate,
};
use crate::{CopyError, LeaseGuard, Mirrors, Round};

impl Bench {
    fn pair(&self) -> [MirrorPair; 1] {
        let (source, home) = (content(&self.path("source")), Dir::at(&self.path("copy")).unwrap());
        [MirrorPair { source, device: None, shares_blocks: home.has_reflinks(), home, keep_free: 0 }]
    }

    fn last_round(&self, mirrors: &mut Mirrors) -> Round {
        mirrors.last_round(&self.pair(), &LeaseGuard::default()).unwrap()
    }

    fn assert_complete(&self, mirrors: &mut Mirrors, case: u64) {
        mirrors.complete(&self.pair()).unwrap();
        assert_level(&self.path("source"), &self.path("copy/data"), case);
        assert_eq!(fs::read_dir(self.path("copy")).unwrap().count(), 1);
    }
}

#[test]
fn the_last_round_leaves_an_exact_copy_whatever_has_changed_since_stamps_were_trusted() {
    let benches = Vec::from_iter((0..12).map(|seed| (seed, Bench::new())));
    benches.iter().for_each(|(seed, bench)| generate(&bench.path("source"), *seed, 60));
    thread::sleep(SETTLING);
    for (seed, bench) in &benches {
        let (mut mirrors, mut rng) = (Mirrors::default(), Rng::with_seed(*seed));
        bench.last_round(&mut mirrors);
        for _ in 0..4 {
            (0..8).for_each(|_| _ = change(&bench.path("source"), &mut rng));
            // As after a restart.
            if seed % 4 == 0 {
                mirrors = Mirrors::default();
            }
            assert!(!bench.last_round(&mut mirrors).is_disturbed);
        }
        bench.assert_complete(&mut mirrors, *seed);
    }
}

#[test]
fn rounds_beside_a_writer_leave_nothing_that_the_last_one_does_not_mend() {
    let benches = Vec::from_iter((20..24).map(|seed| (seed, Bench::new())));
    benches.iter().for_each(|(seed, bench)| generate(&bench.path("source"), *seed, 120));
    thread::sleep(SETTLING);
    for (seed, bench) in &benches {
        let (mut mirrors, is_writing) = (Mirrors::default(), AtomicBool::new(true));
        thread::scope(|scope| {
            scope.spawn(|| {
                let mut rng = Rng::with_seed(*seed);
                (0..60).for_each(|_| _ = change(&bench.path("source"), &mut rng));
                is_writing.store(false, Ordering::Relaxed);
            });
            while is_writing.load(Ordering::Relaxed) {
                bench.last_round(&mut mirrors);
            }
        });
        bench.last_round(&mut mirrors);
        bench.assert_complete(&mut mirrors, *seed);
    }
}

#[test]
fn only_a_volume_that_has_been_idle_for_a_while_is_proven_so_and_then_is_not_read() {
    let (bench, mut mirrors, watch) = (Bench::new(), Mirrors::default(), LeaseGuard::default());
    let (file, is_reliable) = (bench.path("source/file"), bench.pair()[0].home.has_reliable_ctimes());
    fs::write(&file, "before").unwrap();
    assert!(!bench.last_round(&mut mirrors).seems_same);
    let idle = mirrors.await_rest(&bench.pair(), &watch).unwrap();
    assert_eq!((idle.seems_same, idle.is_proven, idle.bytes_read == 0), (true, is_reliable, is_reliable));
    fs::write(&file, "after!").unwrap();
    let written = bench.last_round(&mut mirrors);
    assert!(!written.seems_same && !written.is_proven);
    bench.assert_complete(&mut mirrors, 0);
}

#[test]
fn a_device_is_copied_with_its_holes_and_only_while_there_is_room() {
    let (bench, mut mirrors) = (Bench::new(), Mirrors::default());
    let device = File::create(bench.path("source/device")).unwrap();
    device.set_len(1 << 30).and_then(|()| device.write_all_at(&vec![7; 9 << 20], 5 << 20)).unwrap();
    let [pair] = bench.pair();
    let full = [MirrorPair { keep_free: u64::MAX, shares_blocks: false, ..pair }];
    assert!(matches!(mirrors.last_round(&full, &LeaseGuard::default()), Err(CopyError::OutOfRoom)));
    assert!(bench.last_round(&mut mirrors).bytes_read <= 10 << 20);
    let (copy, mut bytes) = (File::open(bench.path("copy/data")).unwrap(), vec![1; 11 << 20]);
    copy.read_exact_at(&mut bytes, 4 << 20).unwrap();
    assert!(bytes == [vec![0; 1 << 20], vec![7; 9 << 20], vec![0; 1 << 20]].concat());
    assert_eq!(copy.metadata().unwrap().len(), 1 << 30);
}
