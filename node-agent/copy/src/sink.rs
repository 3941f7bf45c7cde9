//! What a sender writes to: a connection, or a receiver on the same node.

use std::fs::File;

use crate::{
    error::CopyError,
    frame::{Frame, Reply},
};

pub type Work<'a> = &'a mut dyn FnMut() -> Result<(), CopyError>;

/// Where frames go.
pub trait Sink {
    fn put(&mut self, frame: Frame<'_>) -> Result<(), CopyError>;

    /// Puts a frame that has an answer.
    fn ask(&mut self, frame: Frame<'_>) -> Result<Reply, CopyError>;

    /// As [`Self::ask`], and does `work` while the other end finds the answer.
    fn ask_during(&mut self, frame: Frame<'_>, work: Work<'_>) -> Result<Reply, CopyError> {
        work()?;
        self.ask(frame)
    }

    /// Has the open file share the blocks of `source`, if it can, and gives its length then.
    fn share(&mut self, _source: &File) -> Option<u64> {
        None
    }
}
