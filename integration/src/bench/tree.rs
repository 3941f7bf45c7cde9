//! Trees of files to erase or to copy.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::lab::output;

const FILES_IN_A_FOLDER: usize = 1000;
const CHUNK: usize = 1 << 20;

/// Makes files of random bytes, which nothing can compress.
pub fn make(root: &Path, files: usize, bytes_each: usize) -> Result<()> {
    let (mut random, mut chunk) = (File::open("/dev/urandom")?, vec![0; bytes_each.min(CHUNK)]);
    for index in 0..files {
        let folder = root.join((index / FILES_IN_A_FOLDER).to_string());
        if index % FILES_IN_A_FOLDER == 0 {
            fs::create_dir_all(&folder)?;
        }
        let mut file = File::create_new(folder.join(index.to_string()))?;
        for offset in (0..bytes_each).step_by(CHUNK) {
            let part = &mut chunk[..CHUNK.min(bytes_each - offset)];
            io::Read::read_exact(&mut random, part)?;
            file.write_all(part)?;
        }
    }
    Ok(())
}

/// Counts files and bytes. Reading them all also brings them into the page cache.
pub fn read(root: &Path) -> Result<(usize, usize)> {
    let (mut files, mut bytes, mut chunk) = (0, 0, vec![0; CHUNK]);
    for folder in fs::read_dir(root)? {
        for entry in fs::read_dir(folder?.path())? {
            let mut file = File::open(entry?.path())?;
            files += 1;
            while let count @ 1.. = io::Read::read(&mut file, &mut chunk)? {
                bytes += count;
            }
        }
    }
    Ok((files, bytes))
}

/// Writes out the dirty pages of the file system that holds a path.
pub fn sync(path: &Path) -> Result<()> {
    output(Command::new("sync").arg("--file-system").arg(path)).map(drop)
}
