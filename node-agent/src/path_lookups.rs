//! Keeps a PV's path that hangs, as on a dead NFS server, from taking one thread after another.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use holdfast_fs::FsError;
use holdfast_proto::{process::lock, text::printable};

use crate::error::Error;

const HUNG_AFTER: Duration = Duration::from_secs(3);

/// The PVs whose paths are being followed, each with when that began.
#[derive(Debug, Default)]
pub struct PathLookups(Mutex<Vec<(Instant, String)>>);

impl PathLookups {
    /// A PV whose path has not answered for too long.
    pub fn hung(&self, concerns: impl Fn(&String) -> bool) -> Option<String> {
        let under_way = lock(&self.0);
        under_way.iter().find(|(since, volume)| since.elapsed() > HUNG_AFTER && concerns(volume)).map(|it| it.1.clone())
    }

    pub fn timed<T>(&self, volume: &str, lookup: impl FnOnce() -> Result<T, FsError>) -> Result<T, Error> {
        let entry = (Instant::now(), printable(volume, 253));
        if let Some(volume) = self.hung(|it| *it == entry.1) {
            return Err(Error::PathHangs(volume));
        }
        lock(&self.0).push(entry.clone());
        let outcome = lookup();
        lock(&self.0).retain(|it| *it != entry);
        Ok(outcome?)
    }
}
