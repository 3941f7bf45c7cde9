//! What a test pod does: prove that a volume takes data and gives it back.

use std::{fs::File, io::Write, path::Path};

use holdfast_proto::text::quoted;
use rustix::fs::{Advice, fadvise};

const FILE_NAME: &str = "holdfast-probe";
const FILE_BYTES: usize = 64 << 10;

/// Why a volume has failed the probe.
#[derive(Debug, thiserror::Error)]
pub enum ProbeError {
    /// A system call failed.
    #[error("cannot write and read {}: {}; check the volume's owner, mode and free space", quoted(.0), .1)]
    Io(String, std::io::Error),
    /// The data has changed.
    #[error("{} does not hold what was written to it; check the node's disk", quoted(.0))]
    Mismatch(String),
}

/// Writes a file in `dir`, syncs it and reads it back. The file stays.
pub fn probe(dir: &Path) -> Result<(), ProbeError> {
    let (path, mut written) = (dir.join(FILE_NAME), vec![0; FILE_BYTES]);
    fastrand::fill(&mut written);
    let round_trip = || {
        let mut file = File::create(&path)?;
        file.write_all(&written)?;
        file.sync_all()?;
        File::open(dir)?.sync_all()?;
        let _else_the_cache_answers = fadvise(&file, 0, None, Advice::DontNeed);
        std::fs::read(&path)
    };
    let read = round_trip().map_err(|error| ProbeError::Io(path.display().to_string(), error))?;
    if read == written { Ok(()) } else { Err(ProbeError::Mismatch(path.display().to_string())) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_leaves_its_file_and_can_be_repeated() {
        let dir = tempfile::tempdir().unwrap();
        probe(dir.path()).unwrap();
        probe(dir.path()).unwrap();
        assert_eq!(dir.path().join(FILE_NAME).metadata().unwrap().len(), FILE_BYTES as u64);
        assert!(matches!(probe(&dir.path().join("absent")), Err(ProbeError::Io(..))));
    }
}
