//! What a helper pod does: empty the one directory that it can see.

use std::{
    collections::BTreeMap,
    path::Path,
    thread::sleep,
    time::{Duration, Instant},
};

use holdfast_fs::{Dir, FsError, erase};
use holdfast_proto::{ERASING_FOLDER, text::quoted};

/// How long a helper pod waits for more. In a burst of deletions that is cheaper than to start another pod.
pub const LINGER: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(50);

/// Why the directory is not empty.
#[derive(Debug, thiserror::Error)]
pub enum HelperError {
    /// A guard against a slip on the command line.
    #[error("refusing to empty {}, because only a directory named {ERASING_FOLDER} holds data that Holdfast may erase", quoted(.0))]
    WrongFolder(String),
    /// The directory cannot be read.
    #[error(transparent)]
    Folder(#[from] FsError),
    /// One line for each volume, which starts with its name. The controller reads these from the pod's status.
    #[error("some data could not be erased:{}", .0.iter().map(|(name, error)| format!("\n{name}: {error}")).collect::<String>())]
    Left(BTreeMap<String, FsError>),
}

/// Erases all that is in `path`, and all that arrives there meanwhile. One stuck volume holds up no other.
pub fn empty(path: &Path) -> Result<(), HelperError> {
    if path.file_name().is_none_or(|name| name != ERASING_FOLDER) {
        return Err(HelperError::WrongFolder(path.display().to_string()));
    }
    let dir = Dir::at(path)?;
    let mut stuck = BTreeMap::new();
    loop {
        let mut names = dir.names()?;
        names.retain(|name| !stuck.contains_key(name));
        if names.is_empty() {
            return if stuck.is_empty() { Ok(dir.sync()?) } else { Err(HelperError::Left(stuck)) };
        }
        for name in names {
            match erase(&dir, &name) {
                Ok(()) => tracing::info!(volume = name, "erased the data of a volume"),
                Err(error) => drop(stuck.insert(name, error)),
            }
        }
    }
}

/// Empties `path` again and again, until nothing has arrived for `linger`.
pub fn keep_empty(path: &Path, linger: Duration) -> Result<(), HelperError> {
    loop {
        empty(path)?;
        let (dir, deadline) = (Dir::at(path)?, Instant::now() + linger);
        while dir.names()?.is_empty() {
            if Instant::now() >= deadline {
                return Ok(());
            }
            sleep(LOOK_EVERY);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_a_dir_named_erasing_is_emptied() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("erasing/pvc-1/a")).unwrap();
        assert!(matches!(empty(root.path()), Err(HelperError::WrongFolder(_))));
        assert!(root.path().join("erasing/pvc-1/a").exists());

        empty(&root.path().join("erasing")).unwrap();
        assert_eq!(fs::read_dir(root.path().join("erasing")).unwrap().count(), 0);
    }

    #[test]
    fn what_arrives_in_an_empty_dir_is_erased_too() {
        let root = tempfile::tempdir().unwrap();
        let (dir, linger) = (root.path().join("erasing"), Duration::from_secs(3600));
        fs::create_dir(&dir).unwrap();
        let helper = std::thread::spawn({
            let dir = dir.clone();
            move || keep_empty(&dir, linger)
        });
        for volume in ["pvc-1", "pvc-2", "pvc-3"].map(|name| dir.join(name)) {
            fs::create_dir(&volume).unwrap();
            while volume.exists() {
                assert!(!helper.is_finished());
                sleep(LOOK_EVERY);
            }
        }
    }
}
