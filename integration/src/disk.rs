//! Small disks and other mounts on a node.

use anyhow::Result;

use crate::node::Node;
use crate::test::Test;
use crate::wait::wait_until;

/// A file system that a test has mounted on a node.
#[derive(Clone)]
pub struct Disk {
    /// Where it is mounted.
    pub path: String,
    node: Node,
    source: String,
}

impl Test {
    /// Mounts a blank ext4 disk of 16 MiB at `path`.
    pub fn disk(&self, node: Node, path: &str) -> Result<Disk> {
        self.disk_of(node, path, "16M", "mkfs.ext4 -q -m 0")
    }

    /// Mounts a blank disk of any size, on which `mkfs` has made a file system.
    pub fn disk_of(&self, node: Node, path: &str, size: &str, mkfs: &str) -> Result<Disk> {
        let image = self.unique_path();
        node.sh(&format!("truncate -s {size} {image}; {mkfs} {image}"))?;
        // A loop device that mount sets up frees itself with its last user.
        self.mount(node, &format!("-o loop {image}"), path)
    }

    /// Mounts anything at `path`. `source` is what mount takes before the path, such as `-t tmpfs tmpfs`.
    pub fn mount(&self, node: Node, source: &str, path: &str) -> Result<Disk> {
        let disk = Disk { path: path.to_owned(), node, source: source.to_owned() };
        let script = format!("if mountpoint -q {path}; then umount --lazy {path}; fi");
        self.remove_later(move || node.sh(&script).map(drop));
        disk.mount()?;
        Ok(disk)
    }
}

impl Disk {
    /// Mounts it again.
    pub fn mount(&self) -> Result<()> {
        self.node.sh(&format!("mkdir -p {1}; mount {0} {1}", self.source, self.path)).map(drop)
    }

    /// Unmounts it, once nothing holds it open. The agent does for a moment at each look.
    pub fn unmount(&self) -> Result<()> {
        wait_until(&format!("{} is unmounted", self.path), || {
            Ok(self.node.sh(&format!("umount {}", self.path)).is_ok())
        })
    }

    /// The bytes that can still be written to it.
    pub fn free_bytes(&self) -> Result<u64> {
        Ok(self.node.sh(&format!("sync -f {0}; echo $(($(stat -f -c '%a * %S' {0})))", self.path))?.parse()?)
    }

    /// Whether `path` lies on this disk.
    pub fn holds(&self, path: &str) -> Result<bool> {
        Ok(self.node.sh(&format!("stat -c %m {path}"))? == self.path)
    }
}
