//! The project's only `unsafe`: an ioctl that no safe crate offers.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd};

nix::ioctl_write_ptr!(set_subvolume_flags, 0x94, 26, u64);

/// Clears a subvolume's read-only flag, which any pod can set on a subvolume of its own.
/// It fails on every other kind of directory.
pub fn make_writable(subvolume: BorrowedFd<'_>) -> nix::Result<()> {
    // SAFETY: the descriptor is open, and the kernel reads one u64 from the pointer before the call returns.
    unsafe { set_subvolume_flags(subvolume.as_raw_fd(), &0) }.map(drop)
}
