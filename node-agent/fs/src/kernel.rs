//! The project's only `unsafe`: ioctls and other calls that no safe crate offers.
#![allow(unsafe_code)]

use std::{
    ffi::CStr,
    mem::zeroed,
    os::fd::{AsFd, AsRawFd},
};

use libc::dqblk as Quota;
use linux_raw_sys::{btrfs, general, ioctl, loop_device};
use nix::{Result, errno::Errno, libc};

/// # Safety
/// `T` must be what the kernel reads and writes for `request`.
unsafe fn control<T>(fd: impl AsFd, request: u32, argument: *mut T) -> Result<i32> {
    // SAFETY: the descriptor is open, and the caller vouches for the argument.
    Errno::result(unsafe { libc::ioctl(fd.as_fd().as_raw_fd(), request as _, argument) })
}

/// Defines a call whose argument is a C struct of integers that starts as zeros, and is returned.
macro_rules! calls {
    ($($name:ident: $request:expr, $argument:ty;)*) => {$(
        fn $name(fd: impl AsFd, fill: impl FnOnce(&mut $argument)) -> Result<$argument> {
            // SAFETY: any bytes are a valid value of each type below, and each is the one that its request takes.
            unsafe {
                let mut argument: $argument = zeroed();
                fill(&mut argument);
                control(fd, $request, &raw mut argument).map(|_| argument)
            }
        }
    )*};
}

/// A `struct fiemap` with room for `N` extents.
#[repr(C)]
struct ExtentQuery<const N: usize> {
    start: u64,
    length: u64,
    flags: u32,
    found: u32,
    room: u32,
    reserved: u32,
    extents: [Extent; N],
}

/// A `struct fiemap_extent`: where a part of a file lies on its disk.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    /// Within the file.
    pub offset: u64,
    address: u64,
    /// In bytes.
    pub length: u64,
    reserved: [u64; 2],
    flags: u32,
    more_reserved: [u32; 3],
}

impl Extent {
    /// Nothing if it is compressed, inline, not yet written, or in any other way not told by its address.
    pub fn address(&self) -> Option<u64> {
        const LAST_MERGED_OR_SHARED: u32 = 0x1 | 0x1000 | 0x2000;
        (self.flags & !LAST_MERGED_OR_SHARED == 0).then_some(self.address)
    }
}

const EXTENTS_AT_ONCE: usize = 512;

calls! {
    map_extents: ioctl::FS_IOC_FIEMAP, ExtentQuery<0>;
    list_extents: ioctl::FS_IOC_FIEMAP, ExtentQuery<EXTENTS_AT_ONCE>;
    clone_range: ioctl::FICLONERANGE, general::file_clone_range;
    get_flags: ioctl::FS_IOC_GETFLAGS, u32;
    set_flags: ioctl::FS_IOC_SETFLAGS, u32;
    get_attributes: ioctl::FS_IOC_FSGETXATTR, general::fsxattr;
    set_attributes: ioctl::FS_IOC_FSSETXATTR, general::fsxattr;
    btrfs_info: ioctl::BTRFS_IOC_FS_INFO, btrfs::btrfs_ioctl_fs_info_args;
    btrfs_create: ioctl::BTRFS_IOC_SUBVOL_CREATE, btrfs::btrfs_ioctl_vol_args;
    btrfs_set_flags: ioctl::BTRFS_IOC_SUBVOL_SETFLAGS, u64;
    btrfs_limit: ioctl::BTRFS_IOC_QGROUP_LIMIT, btrfs::btrfs_ioctl_qgroup_limit_args;
    btrfs_look_up: ioctl::BTRFS_IOC_INO_LOOKUP, btrfs::btrfs_ioctl_ino_lookup_args;
    btrfs_search: ioctl::BTRFS_IOC_TREE_SEARCH, btrfs::btrfs_ioctl_search_args;
    loop_configure: loop_device::LOOP_CONFIGURE, loop_device::loop_config;
    loop_status: loop_device::LOOP_GET_STATUS64, loop_device::loop_info64;
}

/// The ioctls of loop devices that take no argument.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum LoopCommand {
    /// On `/dev/loop-control`. It returns a device's number.
    FindFree = loop_device::LOOP_CTL_GET_FREE,
    /// Frees the device once its last user has closed it.
    Detach = loop_device::LOOP_CLR_FD,
    /// Gives the device the present size of its file.
    FollowFileSize = loop_device::LOOP_SET_CAPACITY,
}

/// Runs one of those ioctls.
pub fn command_loop(device: impl AsFd, command: LoopCommand) -> Result<i32> {
    // SAFETY: none of these requests uses its argument.
    unsafe { control(device, command as u32, std::ptr::null_mut::<u8>()) }
}

/// Attaches a file, with direct I/O where the file system has it. `ends_with_last_user` frees the device by itself.
pub fn attach_loop(device: impl AsFd, file: impl AsFd, sector: u32, ends_with_last_user: bool) -> Result<()> {
    use loop_device::_bindgen_ty_1::{LO_FLAGS_AUTOCLEAR, LO_FLAGS_DIRECT_IO};
    let flags = LO_FLAGS_DIRECT_IO as u32 | (LO_FLAGS_AUTOCLEAR as u32 * u32::from(ends_with_last_user));
    let fd = file.as_fd().as_raw_fd().cast_unsigned();
    loop_configure(device, |it| (it.fd, it.block_size, it.info.lo_flags) = (fd, sector, flags)).map(drop)
}

/// The device and inode of a loop device's file.
pub fn loop_file(device: impl AsFd) -> Result<(u64, u64)> {
    loop_status(device, |_| {}).map(|status| (status.lo_device, status.lo_inode))
}

/// Has an empty file written in place, on a file system that would otherwise copy on write.
pub fn forbid_copy_on_write(file: impl AsFd) -> Result<()> {
    let flags = get_flags(&file, |_| {})?;
    set_flags(file, |it| *it = flags | general::FS_NOCOW_FL).map(drop)
}

/// Whether a file is written in place. On btrfs it shares blocks only with another such file.
pub fn is_written_in_place(file: impl AsFd) -> bool {
    get_flags(file, |_| {}).is_ok_and(|flags| flags & general::FS_NOCOW_FL != 0)
}

/// Writes a file's dirty pages. Unlike fsync, this leaves a write error for the file's own program to find.
pub fn write_back(file: impl AsFd) -> Result<()> {
    const FIEMAP_FLAG_SYNC: u32 = 1;
    map_extents(file, |it| (it.length, it.flags) = (1, FIEMAP_FLAG_SYNC)).map(drop)
}

/// Has the disk start on the file's dirty pages, which stay in the cache. It does not wait, and promises nothing.
pub fn start_write_back(file: impl AsFd) -> Result<()> {
    // SAFETY: the call takes only numbers, and the descriptor is open.
    Errno::result(unsafe { libc::sync_file_range(file.as_fd().as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) })
        .map(drop)
}

/// The next few extents that end after `offset`. There are none once the last has been passed.
pub fn extents_from(file: impl AsFd, offset: u64) -> Result<Vec<Extent>> {
    let query = list_extents(file, |it| (it.start, it.length, it.room) = (offset, u64::MAX, EXTENTS_AT_ONCE as u32))?;
    Ok(query.extents.into_iter().take(query.found as usize).collect())
}

/// Has `copy` share the blocks of `source` from `offset` on. A length of zero reaches to the end.
pub fn share_range(copy: impl AsFd, source: impl AsFd, offset: u64, length: u64) -> Result<()> {
    let src_fd = source.as_fd().as_raw_fd().into();
    let range = general::file_clone_range { src_fd, src_offset: offset, src_length: length, dest_offset: offset };
    clone_range(copy, |it| *it = range).map(drop)
}

/// The project that new files in a directory get, if any.
pub fn inherited_project(dir: impl AsFd) -> Result<Option<u32>> {
    let attributes = get_attributes(dir, |_| {})?;
    Ok((attributes.fsx_xflags & general::FS_XFLAG_PROJINHERIT != 0).then_some(attributes.fsx_projid))
}

/// Puts a directory, and all that is made in it later, into a project.
pub fn set_project(dir: impl AsFd, id: u32) -> Result<()> {
    let old = get_attributes(&dir, |_| {})?;
    let new = general::fsxattr { fsx_projid: id, fsx_xflags: old.fsx_xflags | general::FS_XFLAG_PROJINHERIT, ..old };
    set_attributes(dir, |it| *it = new).map(drop)
}

/// # Safety
/// `T` must be what the kernel reads and writes for `command`.
unsafe fn control_projects<T>(device: &CStr, command: i32, id: u32, argument: &mut T) -> Result<()> {
    const PROJECT: i32 = 2;
    let argument = std::ptr::from_mut(argument).cast();
    // SAFETY: the path ends in a zero, and the caller vouches for the argument.
    Errno::result(unsafe { libc::quotactl(libc::QCMD(command, PROJECT), device.as_ptr(), id.cast_signed(), argument) })
        .map(drop)
}

/// Whether the file system on a block device enforces project quotas.
pub fn enforces_project_quotas(device: &CStr) -> Result<bool> {
    const Q_XGETQSTATV: i32 = 0x5808;
    const ENFORCED: u16 = 1 << 5;
    // A struct fs_quota_statv of 160 bytes, which starts with a version byte, a spare one, and the flags.
    let mut state = [0_u16; 80];
    state[0] = u16::from_ne_bytes([1, 0]);
    // SAFETY: the array is as large as that struct.
    unsafe { control_projects(device, Q_XGETQSTATV, 0, &mut state) }.map(|()| state[1] & ENFORCED != 0)
}

/// The limits and usage of a project. One that is unknown has zeros.
pub fn project_quota(device: &CStr, id: u32) -> Result<Quota> {
    // SAFETY: zeros are a valid dqblk, which is what Q_GETQUOTA fills.
    unsafe {
        let mut quota: Quota = zeroed();
        match control_projects(device, libc::Q_GETQUOTA, id, &mut quota) {
            Ok(()) | Err(Errno::ENOENT) => Ok(quota),
            Err(errno) => Err(errno),
        }
    }
}

/// Sets a project's hard limit. Zero lifts it.
pub fn limit_project(device: &CStr, id: u32, kibibytes: u64) -> Result<()> {
    // SAFETY: zeros are a valid dqblk, which is what Q_SETQUOTA reads.
    unsafe {
        let mut quota = Quota { dqb_bhardlimit: kibibytes, dqb_valid: libc::QIF_BLIMITS, ..zeroed() };
        control_projects(device, libc::Q_SETQUOTA, id, &mut quota)
    }
}

/// A number that is the same for all subvolumes of a btrfs, which their device numbers are not.
pub fn btrfs_id(dir: impl AsFd) -> Result<u64> {
    btrfs_info(dir, |_| {}).map(|info| u128::from_ne_bytes(info.fsid) as u64)
}

/// Makes a btrfs subvolume.
pub fn create_subvolume(parent: impl AsFd, name: &str) -> Result<()> {
    let copy = |it: &mut btrfs::btrfs_ioctl_vol_args| {
        it.name.iter_mut().zip(name.bytes().take(255)).for_each(|(to, byte)| *to = byte as _);
    };
    btrfs_create(parent, copy).map(drop)
}

/// Clears a subvolume's read-only flag, which any pod can set on a subvolume of its own.
/// It fails on every other kind of directory.
pub fn make_writable(subvolume: impl AsFd) -> Result<()> {
    btrfs_set_flags(subvolume, |_| {}).map(drop)
}

/// Sets a subvolume's limit. `u64::MAX` lifts it.
pub fn limit_subvolume(subvolume: impl AsFd, bytes: u64) -> Result<()> {
    let flags = btrfs::BTRFS_QGROUP_LIMIT_MAX_RFER.into();
    btrfs_limit(subvolume, |it| (it.lim.flags, it.lim.max_rfer) = (flags, bytes)).map(drop)
}

/// A subvolume's ID, which is also that of its quota group.
pub fn subvolume_id(subvolume: impl AsFd) -> Result<u64> {
    btrfs_look_up(subvolume, |it| it.objectid = btrfs::BTRFS_FIRST_FREE_OBJECTID.into()).map(|it| it.treeid)
}

/// The first three numbers of an item in a btrfs's quota tree. Fails with ENOENT while quotas are off.
pub fn quota_item(dir: impl AsFd, kind: u32, group: u64) -> Result<[u64; 3]> {
    let found = btrfs_search(dir, |it| {
        let key = &mut it.key;
        (key.tree_id, key.max_transid, key.nr_items) = (btrfs::BTRFS_QUOTA_TREE_OBJECTID.into(), u64::MAX, 1);
        (key.min_type, key.max_type, key.min_offset, key.max_offset) = (kind, kind, group, group);
    })?;
    let start = size_of::<btrfs::btrfs_ioctl_search_header>();
    let number = |nth: usize| u64::from_le_bytes(std::array::from_fn(|byte| found.buf[start + 8 * nth + byte] as _));
    if found.key.nr_items == 0 { Err(Errno::ENOENT) } else { Ok(std::array::from_fn(number)) }
}
