//! Makes a copy durable, and only then records how far it has come.

use std::{
    fs::File,
    sync::Arc,
    thread::JoinHandle,
    time::{Duration, Instant},
};

use holdfast_fs::{Checkpoint, CopyStage, Dir};
use rustix::fs::syncfs;

use crate::error::CopyError;

pub const CHECKPOINT_BYTES: u64 = 256 << 20;
const CHECKPOINT_EVERY: Duration = Duration::from_secs(5);

/// Writes the copy's record.
pub type Save = Box<dyn Fn(CopyStage) -> Result<(), CopyError> + Send + Sync>;

struct Syncer {
    /// Open since before the first write, so that a sync reports every error since.
    dir: Dir,
    device: Option<File>,
    save: Save,
}

impl Syncer {
    fn commit(&self, stage: CopyStage) -> Result<(), CopyError> {
        match &self.device {
            Some(file) => file.sync_all().map_err(self.dir.failed("sync", ""))?,
            None => syncfs(&self.dir).map_err(self.dir.failed_on("sync", c""))?,
        }
        (self.save)(stage)
    }
}

pub struct Checkpointer {
    syncer: Arc<Syncer>,
    /// A checkpoint is synced beside the stream, which it would otherwise hold up.
    writing: Option<JoinHandle<Result<(), CopyError>>>,
    may_have_checkpoint: bool,
    every_bytes: u64,
    last: (Instant, u64),
}

impl Checkpointer {
    pub fn new(dir: Dir, device: Option<File>, save: Save, earlier: Option<Checkpoint>, every_bytes: u64) -> Self {
        let (syncer, last) = (Arc::new(Syncer { dir, device, save }), (Instant::now(), 0));
        Self { syncer, writing: None, may_have_checkpoint: earlier.is_some(), every_bytes, last }
    }

    /// Begins to record `checkpoint`, if one is due and the last is done.
    pub fn offer(&mut self, checkpoint: Checkpoint) -> Result<(), CopyError> {
        let is_due =
            checkpoint.bytes.abs_diff(self.last.1) >= self.every_bytes || self.last.0.elapsed() > CHECKPOINT_EVERY;
        if !is_due || self.writing.as_ref().is_some_and(|thread| !thread.is_finished()) {
            return Ok(());
        }
        self.wait()?;
        (self.last, self.may_have_checkpoint) = ((Instant::now(), checkpoint.bytes), true);
        let syncer = Arc::clone(&self.syncer);
        let thread = std::thread::Builder::new()
            .spawn(move || syncer.commit(CopyStage::Filling { checkpoint: Some(checkpoint) }));
        self.writing = Some(thread.or(Err(CopyError::System("start a thread")))?);
        Ok(())
    }

    pub fn wait(&mut self) -> Result<(), CopyError> {
        self.writing.take().map_or(Ok(()), |thread| thread.join().unwrap_or(Err(CopyError::System("sync a copy"))))
    }

    /// Must come before anything is undone that a checkpoint vouches for.
    pub fn withdraw(&mut self) -> Result<(), CopyError> {
        let written = self.wait();
        if self.may_have_checkpoint {
            (self.syncer.save)(CopyStage::Filling { checkpoint: None })?;
            self.may_have_checkpoint = false;
        }
        written
    }

    pub fn finish(&mut self, stage: CopyStage) -> Result<(), CopyError> {
        self.wait()?;
        self.syncer.commit(stage)
    }
}

impl Drop for Checkpointer {
    fn drop(&mut self) {
        let _the_checkpoint_before_it_stands = self.wait();
    }
}
