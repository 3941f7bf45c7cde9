//! Image and block volumes.
//!
//! ```text
//! <directory>/<pv>.img    the preallocated file
//!             mnt/        XFS in that file or, for a block volume, a tiny tmpfs
//!             mnt/data    what the PV names: a directory, or the loop device's node
//! ```
//!
//! A reboot takes the mount away, and `data` with it. So until the volume is up again its pod cannot start, and no
//! path is left that leads to a device number which another volume may get.

use std::{
    fs::File,
    io::ErrorKind,
    os::unix::fs::MetadataExt,
    time::{Duration, Instant},
};

use holdfast_fs::{Dir, Ownership, Usage, kernel, proc_fd_path};
use holdfast_types::{Backend, VolumeName};
use nix::{
    errno::Errno,
    fcntl::{AtFlags, FallocateFlags, fallocate},
    mount::{self, MntFlags, MsFlags},
    sys::stat::{Mode, SFlag, fstatat, mknodat},
    unistd::{Whence, lseek},
};

use super::{
    limiter::{LimitStatus, LimitedVolume, Limiter, SWITCHED_OFF},
    loop_device::LoopDevice,
    xfsprogs,
};
use crate::error::StoreError;

const MOUNT: &str = Backend::MOUNT_FOLDER;
const PAYLOAD: &str = Backend::PAYLOAD;

const OLD_KERNEL: &str = "the kernel refuses its loop file, which needs Linux 5.10 with XFS; see the node's kernel log";
/// For udev, which opens a device for a moment after each change.
const LAST_USER_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum LoopVolume {
    Image,
    Block,
}

pub fn prepare(parent: &Dir, name: &VolumeName) -> Result<(), StoreError> {
    Ok(parent.ensure(name.as_str(), 0o700).map(drop)?)
}

pub fn loop_file_name(volume: &VolumeName) -> String {
    format!("{volume}.img")
}

/// A volume's open file.
struct Backing<'a> {
    volume: &'a LimitedVolume<'a>,
    name: String,
    file: File,
}

impl<'a> Backing<'a> {
    fn open(volume: &'a LimitedVolume<'a>) -> Result<Option<Self>, StoreError> {
        let name = loop_file_name(volume.name);
        Ok(volume.dir.open_file(&name)?.map(|file| Self { volume, name, file }))
    }

    fn expect(volume: &'a LimitedVolume<'a>) -> Result<Self, StoreError> {
        Self::open(volume)?.ok_or(StoreError::NotEnforced("its loop file is missing; put it back, or delete the claim"))
    }

    fn attempt<T>(&self, action: &'static str, outcome: std::io::Result<T>) -> Result<T, StoreError> {
        Ok(outcome.map_err(self.volume.dir.failed(action, &self.name))?)
    }

    fn device(&self) -> Result<Option<LoopDevice>, StoreError> {
        self.attempt("find the loop device of", LoopDevice::find(self.volume.host, &self.file, &self.name))
    }

    /// Its length, and how much of that is allocated.
    fn sizes(&self) -> Result<(u64, u64), StoreError> {
        self.attempt("examine", self.file.metadata()).map(|it| (it.len(), it.len().min(it.blocks() * 512)))
    }

    /// Fills every hole. The length changes only once all of the space is there.
    fn allocate(&self, footprint: u64) -> Result<(), StoreError> {
        let (old, allocated) = self.sizes()?;
        let (length, cannot) = (footprint.max(old), || StoreError::CannotPreallocate(self.volume.dir.path_of("")));
        // XFS wants free space for the whole range, also for what is allocated already.
        let mut start = if allocated == old { old } else { 0 };
        while start < length {
            let step = (length - start).min(if start < old { 64 << 20 } else { u64::MAX >> 1 });
            let filled =
                fallocate(&self.file, FallocateFlags::FALLOC_FL_KEEP_SIZE, start.cast_signed(), step.cast_signed());
            if let Err(errno) = filled {
                let _gives_back_what_was_added = self.file.set_len(old);
                return Err(if errno == Errno::EOPNOTSUPP {
                    cannot()
                } else {
                    self.volume.dir.failed("allocate", &self.name)(errno).into()
                });
            }
            start += step;
        }
        if length > old {
            self.attempt("allocate", self.file.set_len(length))?;
        }
        // ZFS answers that it has, and has not.
        if self.sizes()?.1 < length {
            return Err(cannot());
        }
        self.attempt("sync", self.file.sync_all())
    }
}

impl LoopVolume {
    fn footprint(self, volume: &LimitedVolume<'_>) -> u64 {
        match self {
            Self::Image => Backend::Image,
            Self::Block => Backend::Block,
        }
        .footprint(volume.bytes)
    }

    /// Attaches and mounts what is not yet, and returns the mount.
    fn bring_up(self, backing: &Backing<'_>) -> Result<(LoopDevice, Dir), StoreError> {
        let LimitedVolume { host, dir, .. } = backing.volume;
        if !host.has_limits {
            return Err(StoreError::NotEnforced(SWITCHED_OFF));
        }
        let sector = if self == Self::Image { 4096 } else { 512 };
        let attach = || LoopDevice::attach(host, &backing.file, sector, self == Self::Image);
        let device = match backing.device()?.map_or_else(attach, Ok) {
            Err(error) if error.kind() == ErrorKind::InvalidInput => return Err(StoreError::NotEnforced(OLD_KERNEL)),
            other => backing.attempt("attach a loop device to", other)?,
        };
        backing.attempt("switch off discards for", device.forbid_discards())?;
        if dir.open_mount(MOUNT)?.is_none() {
            let target = dir.ensure(MOUNT, 0o700)?;
            let (source, kind, flags, options) = match self {
                Self::Image => (device.path.as_path(), "xfs", MsFlags::MS_NODEV, ""),
                Self::Block => ("holdfast".as_ref(), "tmpfs", MsFlags::MS_NOEXEC, "size=4k,mode=0700"),
            };
            mount::mount(Some(source), &proc_fd_path(&target), Some(kind), flags, Some(options)).map_err(|errno| {
                match errno {
                    Errno::ENODEV | Errno::EINVAL => StoreError::NotEnforced(OLD_KERNEL),
                    errno => dir.failed("mount", MOUNT)(errno).into(),
                }
            })?;
        }
        let mounted = dir.open_mount(MOUNT)?.ok_or_else(|| dir.failed("open", MOUNT)(Errno::ENOENT))?;
        let number = backing.attempt("examine the loop device of", device.number())?;
        if self.shown_device(&mounted) != Some(number) {
            if self == Self::Image {
                return Err(StoreError::NotEnforced(
                    "something else is mounted on the directory mnt in the volume's directory; unmount that on the node",
                ));
            }
            mounted.remove_file(PAYLOAD)?;
            mknodat(&mounted, PAYLOAD, SFlag::S_IFBLK, Mode::S_IRUSR | Mode::S_IWUSR, number)
                .map_err(mounted.failed("make", PAYLOAD))?;
        }
        Ok((device, mounted))
    }

    /// The device that a pod would get.
    fn shown_device(self, mounted: &Dir) -> Option<u64> {
        match self {
            Self::Image => mounted.stat().ok().map(|stat| stat.st_dev),
            Self::Block => fstatat(mounted, PAYLOAD, AtFlags::AT_SYMLINK_NOFOLLOW).ok().map(|stat| stat.st_rdev),
        }
    }
}

impl Limiter for LoopVolume {
    fn build(&self, volume: &LimitedVolume<'_>, access: Ownership) -> Result<(), StoreError> {
        let name = loop_file_name(volume.name);
        let backing = Backing { volume, file: volume.dir.create_file(&name)?, name };
        if volume.dir.is_btrfs() {
            // A copy needs new blocks, which no preallocation covers.
            backing.attempt("prepare", kernel::forbid_copy_on_write(&backing.file).map_err(Into::into))?;
        }
        backing.allocate(self.footprint(volume))?;
        if *self == Self::Image {
            xfsprogs::make(&backing.file)?;
            backing.allocate(0)?;
        }
        let (_device, mounted) = self.bring_up(&backing)?;
        if *self == Self::Image {
            mounted.ensure(PAYLOAD, 0o700)?.set_ownership(access)?;
        }
        Ok(volume.dir.sync()?)
    }

    fn enforce(&self, volume: &LimitedVolume<'_>) -> Result<(), StoreError> {
        let backing = Backing::expect(volume)?;
        // First, so that a volume which cannot grow is still usable.
        let (device, mounted) = self.bring_up(&backing)?;
        backing.allocate(self.footprint(volume))?;
        backing.attempt("resize the loop device of", device.follow_file_size())?;
        if *self == Self::Image { xfsprogs::grow(&mounted) } else { Ok(()) }
    }

    fn read(&self, volume: &LimitedVolume<'_>) -> Result<LimitStatus, StoreError> {
        let (name, mounted) = (loop_file_name(volume.name), volume.dir.open_mount(MOUNT)?);
        let shown = mounted.as_ref().and_then(|mounted| self.shown_device(mounted));
        let is_own = shown.map(|number| LoopDevice::has_file(number, &name)).transpose();
        let is_own = is_own.map_err(volume.dir.failed("find the loop device of", &name))?;
        if let (Self::Block, Some(false), Some(mounted)) = (self, is_own, &mounted) {
            // Someone has detached the device, and another volume may get its number.
            mounted.remove_file(PAYLOAD)?;
        }
        let taken = Backing::expect(volume)?.sizes()?.1;
        Ok(LimitStatus {
            taken,
            used: match mounted.filter(|_| *self == Self::Image) {
                Some(mounted) => mounted.space()?.used,
                None => Usage { bytes: taken, inodes: 0 },
            },
            is_enforced: taken >= self.footprint(volume) && is_own == Some(true),
        })
    }

    fn is_blank(&self, volume: &LimitedVolume<'_>) -> Result<bool, StoreError> {
        let backing = Backing::expect(volume)?;
        Ok(match self {
            Self::Image => self.bring_up(&backing)?.1.open(PAYLOAD)?.map_or(Ok(true), |data| data.is_empty())?,
            // Blocks that are allocated and were never written count as holes.
            Self::Block => lseek(&backing.file, 0, Whence::SeekData) == Err(Errno::ENXIO),
        })
    }

    fn device(&self, volume: &LimitedVolume<'_>) -> Result<Option<File>, StoreError> {
        if *self == Self::Image {
            return Ok(None);
        }
        Ok(Backing::expect(volume)?.device()?.map(|device| device.handle))
    }

    fn retire(&self, volume: &LimitedVolume<'_>) -> Result<(), StoreError> {
        let (dir, is_mounted) = (&volume.dir, volume.dir.has_mount(MOUNT));
        if !volume.host.has_limits {
            return if is_mounted { Err(StoreError::NotEnforced(SWITCHED_OFF)) } else { Ok(()) };
        }
        let backing = Backing::open(volume)?;
        let device = backing.as_ref().map(Backing::device).transpose()?.flatten();
        if is_mounted {
            mount::umount2(&proc_fd_path(dir).join(MOUNT), MntFlags::UMOUNT_NOFOLLOW).map_err(|errno| match errno {
                Errno::EBUSY => StoreError::InUse(dir.path_of(MOUNT)),
                errno => dir.failed("unmount", MOUNT)(errno).into(),
            })?;
        }
        // This ends the mount's copies in other namespaces too.
        dir.remove_if_empty(MOUNT)?;
        let Some((backing, device)) = backing.zip(device) else { return Ok(()) };
        backing.attempt("detach the loop device of", device.detach())?;
        // While the device has a user, erasing the file would free nothing.
        let began = Instant::now();
        while let Some(path) = backing.device()?.map(|device| device.path) {
            if began.elapsed() > LAST_USER_PATIENCE {
                return Err(StoreError::InUse(format!("/dev/{}", path.file_name().unwrap_or_default().display())));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }
}
