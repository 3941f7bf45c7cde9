//! Runs the XFS tools that the image ships.

use std::{
    os::fd::AsFd,
    process::{Command, Stdio},
};

use holdfast_fs::proc_fd_path;
use holdfast_types::text::printable;

use crate::error::StoreError;

/// Newer tools switch these on, and Linux 5.10 could not mount the result.
const LATER_FEATURES: [(&str, &str); 4] = [("-m", "rmapbt"), ("-i", "nrext64"), ("-i", "exchange"), ("-n", "parent")];

pub fn make(image: impl AsFd) -> Result<(), StoreError> {
    let usage = Command::new("mkfs.xfs").output().map(|output| String::from_utf8_lossy(&output.stderr).into_owned());
    let usage = usage.unwrap_or_default();
    let mut command = Command::new("mkfs.xfs");
    // -K keeps the file's blocks allocated.
    command.args(["-q", "-K", "-s", "size=4096", "-m", "bigtime=1"]);
    for (section, feature) in LATER_FEATURES.into_iter().filter(|(_, feature)| usage.contains(&format!("{feature}=0")))
    {
        command.args([section, &format!("{feature}=0")]);
    }
    run(command.arg(proc_fd_path(image)))
}

/// Grows a mounted file system to the size of its device.
pub fn grow(mounted: impl AsFd) -> Result<(), StoreError> {
    run(Command::new("xfs_growfs").arg("-d").arg(proc_fd_path(mounted)))
}

fn run(command: &mut Command) -> Result<(), StoreError> {
    let problem = match command.stdin(Stdio::null()).output() {
        Ok(output) if output.status.success() => return Ok(()),
        Ok(output) => format!("{}: {}", output.status, String::from_utf8_lossy(&output.stderr)),
        Err(error) => error.to_string(),
    };
    Err(StoreError::Tool(command.get_program().display().to_string(), printable(&problem, 400)))
}
