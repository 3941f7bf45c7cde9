//! Loop devices. They are opened in the node's `/dev`, since a container's own never gets new ones.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use holdfast_fs::{
    block_device_in_sysfs,
    kernel::{self, LoopCommand},
};
use nix::errno::Errno;

use crate::host::Host;

/// Another process can take a free device first.
const ATTEMPTS: usize = 20;

/// An open loop device that has a file.
pub struct LoopDevice {
    pub path: PathBuf,
    /// In the node's `/sys`, since a container's own may be read-only.
    queue: PathBuf,
    pub handle: File,
}

pub fn obstacle(host: &Host) -> Option<&'static str> {
    (!host.root.join("dev/loop-control").exists())
        .then_some("the node has no loop devices; load the kernel module with `modprobe loop`")
}

fn is_backed_by(sysfs_dir: &Path, file_name: &str) -> io::Result<bool> {
    let path = unless_detached(fs::read(sysfs_dir.join("loop/backing_file")))?;
    Ok(path.is_some_and(|path| path.trim_ascii_end().ends_with(format!("/{file_name}").as_bytes())))
}

/// Any other error leaves open whether the device has a file.
fn unless_detached<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome.as_ref().err().and_then(io::Error::raw_os_error).map(Errno::from_raw) {
        Some(Errno::ENOENT | Errno::ENXIO | Errno::ENODEV) => Ok(None),
        _ => outcome.map(Some),
    }
}

impl LoopDevice {
    /// The device that has this file. A second one on the same file would corrupt it.
    pub fn find(host: &Host, file: &File, file_name: &str) -> io::Result<Option<Self>> {
        let wanted = file.metadata()?;
        for entry in fs::read_dir("/sys/block")? {
            let entry = entry?;
            // Opening other people's devices could delay their release.
            if is_backed_by(&entry.path(), file_name)? {
                let device = Self::open(host, entry.file_name().to_string_lossy().into_owned())?;
                if unless_detached(kernel::loop_file(&device.handle).map_err(Into::into))?
                    == Some((wanted.dev(), wanted.ino()))
                {
                    return Ok(Some(device));
                }
            }
        }
        Ok(None)
    }

    /// A quick look at whether the device of this number has a file of this name.
    pub fn has_file(number: u64, file_name: &str) -> io::Result<bool> {
        is_backed_by(&block_device_in_sysfs(number), file_name)
    }

    pub fn attach(host: &Host, file: &File, sector: u32, ends_with_last_user: bool) -> io::Result<Self> {
        let control = File::open(host.root.join("dev/loop-control"))?;
        for _ in 0..ATTEMPTS {
            let device = Self::open(host, format!("loop{}", kernel::command_loop(&control, LoopCommand::FindFree)?))?;
            match kernel::attach_loop(&device.handle, file, sector, ends_with_last_user) {
                Err(Errno::EBUSY) => {}
                other => return Ok(other.map(|()| device)?),
            }
        }
        Err(Errno::EBUSY.into())
    }

    fn open(host: &Host, name: String) -> io::Result<Self> {
        let path = host.root.join("dev").join(&name);
        Ok(Self {
            handle: File::options().read(true).write(true).open(&path)?,
            path,
            queue: host.root.join("sys/block").join(name).join("queue"),
        })
    }

    pub fn number(&self) -> io::Result<u64> {
        Ok(self.handle.metadata()?.rdev())
    }

    /// A discard, such as the node's weekly fstrim, would give the file's blocks back to the disk.
    pub fn forbid_discards(&self) -> io::Result<()> {
        fs::write(self.queue.join("discard_max_bytes"), "0")
    }

    pub fn follow_file_size(&self) -> io::Result<()> {
        Ok(kernel::command_loop(&self.handle, LoopCommand::FollowFileSize).map(drop)?)
    }

    /// The device goes once its last user has.
    pub fn detach(self) -> io::Result<()> {
        // The setting would outlast this file.
        let most = fs::read(self.queue.join("discard_max_hw_bytes"));
        let _harms_no_data = most.and_then(|most| fs::write(self.queue.join("discard_max_bytes"), most));
        match kernel::command_loop(&self.handle, LoopCommand::Detach) {
            Ok(_) | Err(Errno::ENXIO) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }
}
