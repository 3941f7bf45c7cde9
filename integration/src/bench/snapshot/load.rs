//! The data of a volume, and the pod that keeps writing to it.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::{Claim, Test, TestPod, Volume, wait_for};

const BLOCK: usize = 4096;
const FILES_IN_A_FOLDER: usize = 1000;

pub struct Load {
    pub title: String,
    files: usize,
    blocks_each: usize,
}

impl Load {
    /// Those that are not empty.
    pub fn all(mebibytes: usize, files: usize) -> impl Iterator<Item = Self> {
        let large =
            Self { title: format!("One file of {mebibytes} MiB"), files: 1, blocks_each: (mebibytes << 20) / BLOCK };
        let small = Self { title: format!("{files} files of 4 KiB"), files, blocks_each: 1 };
        [large, small].into_iter().filter(|it| it.files * it.blocks_each > 0)
    }

    /// Enough for one copy, with its inodes.
    pub fn room_mebibytes(&self) -> usize {
        (self.files * (self.blocks_each + 3) * BLOCK).div_ceil(1 << 20)
    }

    /// Writes random bytes to the files `0/000`, `0/001` and so on.
    pub fn fill(&self, volume: &Volume) -> Result<()> {
        let bytes_each = self.blocks_each * BLOCK;
        let folders = (0..self.files).step_by(FILES_IN_A_FOLDER).enumerate().map(|(folder, first)| {
            let bytes = FILES_IN_A_FOLDER.min(self.files - first) * bytes_each;
            format!("mkdir {folder}; head -c {bytes} /dev/urandom | split -d -a 3 -b {bytes_each} - {folder}/\n")
        });
        volume.node.sh(&format!("cd {}\n{}sync -f .", volume.path, folders.collect::<String>())).map(drop)
    }

    /// Starts a pod that overwrites a random block, notes the time, and rests for 10 ms, again and again.
    pub fn start_writer(&self, test: &Test, claim: &Claim) -> Result<TestPod> {
        let Self { files, blocks_each, .. } = self;
        test.pod("writer").mount(claim).run_and_stay(&format!(
            r#": >/tmp/times
            while usleep 10000; do
              random=$((RANDOM * 32768 + RANDOM))
              file=$((random % {files}))
              padded=$((file % {FILES_IN_A_FOLDER} + 1000))
              dd if=/dev/urandom of=/{}/$((file / {FILES_IN_A_FOLDER}))/${{padded#1}} bs={BLOCK} count=1 \
                seek=$((random % {blocks_each})) conv=notrunc status=none
              read -r now _ </proc/uptime
              echo "$now" >>/tmp/times
            done &"#,
            claim.name()
        ))
    }
}

/// Has [`longest_wait`] count from now.
pub fn forget_waits(writer: &TestPod) -> Result<()> {
    writer.exec("read -r now _ </proc/uptime; echo $now >/tmp/times").map(drop)
}

/// The longest time between two writes, as the pod itself has seen it. Fails if it no longer writes.
pub fn longest_wait(writer: &TestPod) -> Result<Duration> {
    let times = || writer.exec("cat /tmp/times")?.lines().map(|it| Ok(it.parse()?)).collect::<Result<Vec<f64>>>();
    let so_far = times()?;
    wait_for("a further write", || Ok((times()?.len() > so_far.len()).then_some(())))?;
    let longest = so_far.windows(2).map(|pair| pair[1] - pair[0]).reduce(f64::max);
    Ok(Duration::try_from_secs_f64(longest.context("the pod has not written")?)?)
}
