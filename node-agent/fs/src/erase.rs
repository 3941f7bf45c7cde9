//! Erases a tree of any shape in bounded memory and descriptors.
//!
//! It never climbs through `..`: if someone moved a directory out of the tree meanwhile, that would lead into data
//! that must stay. So it holds a descriptor for each level, and a directory that lies too deep is moved up
//! to the top and erased from there.

use std::{
    collections::VecDeque,
    ffi::{CStr, CString},
    os::fd::{AsFd, OwnedFd},
};

use nix::{
    errno::Errno,
    fcntl::renameat,
    unistd::{UnlinkatFlags, unlinkat},
};

use crate::{
    dir::{DIRECTORY, Dir, open_beneath, unless_absent},
    error::FsError,
    kernel,
    readdir::{DirEntry, Listing},
};

/// Each open level costs a descriptor and a batch of names.
const MAX_OPEN_LEVELS: usize = 32;

/// A pass can find nothing to do because another eraser, or a writer, got there first. This many in a row
/// mean that what is left is stuck.
const MAX_IDLE_PASSES: u32 = 3;

/// Erases the entry `name` of `parent`. It erases all that it can before it reports the first thing it cannot.
pub fn erase(parent: &Dir, name: &str) -> Result<(), FsError> {
    erase_entry(parent, &CString::new(name).map_err(|_| parent.failed("erase", name)(Errno::EINVAL))?)
}

/// As [`erase`], for a name in any encoding.
pub fn erase_entry(parent: &Dir, name: &CStr) -> Result<(), FsError> {
    let failed = parent.failed_on("erase", name);
    let mut idle_passes = 0;
    loop {
        match unless_absent(unlinkat(parent, name, UnlinkatFlags::NoRemoveDir)) {
            Err(Errno::EISDIR) => {}
            other => return other.map(drop).map_err(failed),
        }
        let top = match parent.enter(name) {
            Err(error) if error.errno == Errno::ENOENT => return Ok(()),
            other => other?,
        };
        let mut pass = Pass { top: &top, levels: VecDeque::new(), progressed: false, obstacle: None };
        pass.run();
        let errno = match unless_absent(unlinkat(parent, name, UnlinkatFlags::RemoveDir)) {
            Ok(_) => return Ok(()),
            Err(errno) => errno,
        };
        idle_passes = if pass.progressed { 0 } else { idle_passes + 1 };
        if idle_passes == MAX_IDLE_PASSES {
            return Err(pass.obstacle.unwrap_or_else(|| failed(errno)));
        }
    }
}

/// One walk over the tree.
struct Pass<'a> {
    top: &'a Dir,
    levels: VecDeque<Level>,
    progressed: bool,
    obstacle: Option<FsError>,
}

struct Level {
    name: CString,
    fd: OwnedFd,
    entries: Listing,
}

impl Level {
    fn open(parent: impl AsFd, name: &CStr, outer: Option<&Listing>) -> nix::Result<Self> {
        Ok(Self { name: name.to_owned(), fd: open_beneath(parent, name, DIRECTORY)?, entries: Listing::within(outer) })
    }

    fn unlink(&self, name: &CStr, kind: UnlinkatFlags) -> nix::Result<()> {
        match unlinkat(&self.fd, name, kind) {
            Err(Errno::EROFS) if kernel::make_writable(&self.fd).is_ok() => unlinkat(&self.fd, name, kind),
            other => other,
        }
    }
}

impl Pass<'_> {
    fn run(&mut self) {
        match Level::open(self.top, c".", None) {
            Ok(level) => self.levels.push_back(level),
            Err(errno) => self.note(Err(errno), c"."),
        }
        while let Some(level) = self.levels.back_mut() {
            match level.entries.next(&level.fd) {
                Ok(Some(DirEntry { name, is_dir })) => self.visit(&name, is_dir),
                Ok(None) => self.leave(),
                Err(errno) => {
                    self.note(Err(errno), c".");
                    self.leave();
                }
            }
        }
    }

    fn visit(&mut self, name: &CStr, is_dir: bool) {
        let Some(level) = self.levels.back() else { return };
        if !is_dir {
            match level.unlink(name, UnlinkatFlags::NoRemoveDir) {
                Err(Errno::EISDIR) => {}
                other => return self.note(other, name),
            }
        }
        let inner = match Level::open(&level.fd, name, Some(&level.entries)) {
            Ok(inner) => inner,
            Err(errno) => return self.note(Err(errno), name),
        };
        if self.levels.len() == MAX_OPEN_LEVELS {
            let new_name = format!("deep-{:032x}", fastrand::u128(..));
            if renameat(&level.fd, name, self.top, new_name.as_str()).is_ok() {
                return self.note(Ok(()), name);
            }
            // On a full disk even that can fail. Let go of the outermost level; the next pass comes back to it.
            self.levels.pop_front();
        }
        self.levels.push_back(inner);
    }

    fn leave(&mut self) {
        if let (Some(done), Some(parent)) = (self.levels.pop_back(), self.levels.back()) {
            match parent.unlink(&done.name, UnlinkatFlags::RemoveDir) {
                // Whatever is still inside was noted there, or is new.
                Err(Errno::ENOTEMPTY | Errno::EEXIST) => {}
                other => self.note(other, &done.name),
            }
        }
    }

    fn note(&mut self, outcome: nix::Result<()>, name: &CStr) {
        match outcome {
            Ok(()) | Err(Errno::ENOENT) => self.progressed = true,
            Err(errno) if self.obstacle.is_none() => {
                let names = self.levels.iter().map(|level| level.name.as_c_str()).chain([name]);
                let names: Vec<_> = names.filter(|name| *name != c".").map(CStr::to_string_lossy).collect();
                self.obstacle = Some(self.top.failed("erase", &names.join("/"))(errno));
            }
            Err(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        ffi::OsStr,
        fs,
        os::unix::{ffi::OsStrExt, fs::symlink},
    };

    use nix::sys::stat::{Mode, mkdirat};

    use super::*;

    fn dig(top: &std::path::Path, depth: usize) {
        fs::create_dir_all(top).unwrap();
        let mut fd = Dir::at(top).unwrap().fd;
        for _ in 0..depth {
            mkdirat(&fd, "sibling", Mode::S_IRWXU).unwrap();
            mkdirat(&fd, "d", Mode::S_IRWXU).unwrap();
            fd = open_beneath(&fd, "d", DIRECTORY).unwrap();
        }
    }

    #[test]
    fn odd_entries_go_and_what_they_point_at_stays() {
        let root = tempfile::tempdir().unwrap();
        let (volume, outside) = (root.path().join("volume"), root.path().join("outside"));
        fs::create_dir_all(volume.join("a/b")).unwrap();
        fs::create_dir(&outside).unwrap();
        fs::write(outside.join("file"), "precious").unwrap();
        symlink(&outside, volume.join("a/absolute")).unwrap();
        symlink("../outside", volume.join("relative")).unwrap();
        fs::hard_link(outside.join("file"), volume.join("hard")).unwrap();
        fs::write(volume.join(OsStr::from_bytes(b"\xff\n-rf")), "").unwrap();
        nix::unistd::mkfifo(&volume.join("a/b/fifo"), Mode::S_IRWXU).unwrap();

        erase(&Dir::at(root.path()).unwrap(), "volume").unwrap();
        assert!(!volume.exists());
        assert_eq!(fs::read_to_string(outside.join("file")).unwrap(), "precious");
    }

    #[test]
    fn a_symlink_in_the_trees_place_is_removed_and_not_followed() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("outside/kept")).unwrap();
        symlink("outside", root.path().join("volume")).unwrap();
        erase(&Dir::at(root.path()).unwrap(), "volume").unwrap();
        assert!(!root.path().join("volume").exists() && root.path().join("outside/kept").exists());
    }

    #[test]
    fn two_erasers_can_share_a_tree_far_deeper_than_any_path() {
        let root = tempfile::tempdir().unwrap();
        dig(&root.path().join("volume"), 3000);
        let dir = Dir::at(root.path()).unwrap();
        std::thread::scope(|scope| {
            let other = scope.spawn(|| erase(&dir, "volume"));
            erase(&dir, "volume").unwrap();
            other.join().unwrap().unwrap();
        });
        assert_eq!(dir.names().unwrap(), Vec::<String>::new());
    }
}
