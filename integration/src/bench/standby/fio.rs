//! A volume with one large file, and a pod in which the host's fio writes blocks of 8 KiB to it.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;

use super::Options;
use super::site::{ENDS, Site};
use crate::database::with_programs;
use crate::{TestPod, Volume};

const PROGRAM: &str = "/usr/bin/fio";
pub const BLOCK: u64 = 8192;
/// Each write has new bytes, and goes to a block that this pass over the file has not had.
pub const RANDOM_WRITES: &str = "/usr/bin/fio --name=job --thread --filename=/data/file --ioengine=psync --direct=1 \
                                 --rw=randwrite --bs=8k --refill_buffers --randrepeat=0 --output=/dev/null";

/// Fails before anything is measured.
pub fn check(options: &Options, has_traffic: bool) -> Result<()> {
    ensure!(Path::new(PROGRAM).exists(), "{PROGRAM} is missing: install it with 'apt-get install fio'");
    let fits = options.writes * BLOCK <= options.mebibytes << 20;
    ensure!(fits || !has_traffic, "the file has too few blocks: lower --writes, or raise --mebibytes");
    Ok(())
}

/// The pod runs `script` once the file is there, and stays.
pub fn start(site: &Site<'_>, script: &str) -> Result<(Volume, TestPod)> {
    let (t, mebibytes) = (site.test, site.options.mebibytes);
    let (claim, volume) = t.claim("data", &site.class).size(&format!("{}Mi", mebibytes + 16)).provision(ENDS[0])?;
    let file = format!("{}/file", volume.path);
    volume.node.sh(&format!("head -c {mebibytes}M /dev/urandom >{file}; chmod 666 {file}; sync {file}"))?;
    let mut pod = with_programs(t.pod("fio"))?.mount(&claim);
    for (name, path) in [("fio", PROGRAM), ("libraries", "/usr/lib")] {
        pod = pod.volume(name, json!({"hostPath": {"path": path}})).mount_point(name, json!({"mountPath": path}));
    }
    Ok((volume, pod.run_and_stay(script)?))
}
