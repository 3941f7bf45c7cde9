//! Transfers that are cut.

use std::os::unix::fs::FileExt;

use super::*;

fn filled(seed: u64) -> Bench {
    let bench = Bench { checkpoint_bytes: 0, ..Bench::new() };
    generate(&bench.path("source"), seed, 40);
    bench
}

/// Sends all, and says whether that was by resuming.
fn finish(bench: &Bench, is_sealed: bool) -> bool {
    let mut has_resumed = false;
    let note = |frame: &Frame<'_>, _| {
        has_resumed |= *frame == Frame::Begin { resumes: true };
        true
    };
    bench.send_tapped(is_sealed, note).0.unwrap();
    has_resumed
}

#[test]
fn a_copy_resumes_after_a_cut_anywhere() {
    let (mut bench, mut rng) = (filled(1), fastrand::Rng::with_seed(1));
    let (expected, mut ends) = (snapshot(&bench.path("source")), Vec::new());
    let note = |_: &Frame<'_>, end| {
        ends.push(end);
        true
    };
    bench.send_tapped(true, note).0.unwrap();
    let mut resumed = 0;
    for &cut in ends.iter().step_by(3).chain(ends.last()) {
        *lock(&bench.stage) = CopyStage::Filling { checkpoint: None };
        // The first checkpoint is at a random place, and the cut may come long after it.
        bench.checkpoint_bytes = rng.u64(..cut as u64) / 2;
        assert!(bench.send_tapped(true, |_, end| end < cut).0.is_err() && !bench.is_whole());
        let second = rng.usize(..cut);
        if bench.send_tapped(true, |_, end| end < second).0.is_err() {
            let has_checkpoint = bench.checkpoint().is_some();
            assert_eq!(finish(&bench, true), has_checkpoint);
            resumed += usize::from(has_checkpoint);
        }
        assert_same(&expected, &bench.path("copy"), cut);
    }
    assert!(resumed > 5, "{resumed}");
}

#[test]
fn a_changed_source_and_a_clone_start_again() {
    for is_sealed in [true, false] {
        let bench = filled(2);
        fs::write(bench.path("source/gone"), "x").unwrap();
        bench.send_tapped(true, |_, end| end < 2000).0.unwrap_err();
        assert!(bench.checkpoint().is_some());
        fs::write(bench.path("copy/gone"), "x").unwrap();
        // Time stamps are coarse.
        std::thread::sleep(std::time::Duration::from_millis(20));
        fs::remove_file(bench.path("source/gone")).unwrap();
        let expected = snapshot(&bench.path("source"));
        assert!(!finish(&bench, is_sealed));
        assert_same(&expected, &bench.path("copy"), is_sealed);
    }
}

#[test]
fn a_block_volume_resumes_and_keeps_nothing_of_an_earlier_attempt() {
    let bench = Bench { checkpoint_bytes: 1, ..Bench::new() };
    let source = fs::File::create(bench.path("source/device")).unwrap();
    source.set_len(4 << 20).unwrap();
    [4096, 2 << 20].iter().for_each(|offset| source.write_all_at(&vec![7; 700_000], *offset).unwrap());
    fs::write(bench.path("copy/device"), vec![9; 3 << 20]).unwrap();
    assert!(matches!(bench.send(true, &mut bench.receiver()), Err(CopyError::ModeOrSizeMismatch)));

    fs::write(bench.path("copy/device"), vec![9; 5 << 20]).unwrap();
    bench.send_tapped(true, |_, end| end < 1_000_000).0.unwrap_err();
    assert!(finish(&bench, true));
    let mut expected = fs::read(bench.path("source/device")).unwrap();
    expected.resize(5 << 20, 0);
    assert!(fs::read(bench.path("copy/device")).unwrap() == expected);
}
