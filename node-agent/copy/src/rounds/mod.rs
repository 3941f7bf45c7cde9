//! Brings a receiver's copy level with a volume in rounds, each of which sends only what has changed.
//!
//! Rounds run while pods write, so they leave a copy of no one instant. The last runs on a sealed source, and is exact.
//! A round passes over each entry that a stamp vouches for, and the receiver checks that it has it. A small file is sent
//! whole. Of any other, only the blocks go that a reflink from the round before, or a comparison, shows to differ.

mod bases;
mod patch;
mod tree;

use std::{
    net::SocketAddr,
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

use holdfast_fs::ReflinkRoom;
use holdfast_types::rpc::Totals;

use self::bases::Bases;
pub(crate) use self::patch::SMALL;
use crate::{
    channel::Channel,
    error::CopyError,
    frame::Frame,
    link::Link,
    receiver::Receiver,
    sender::{Sender, Source},
    sink::Sink,
    stamps::{SETTLED_AFTER, Stamps},
    tls::TlsIdentity,
};

/// What the sender knows of one copy from the round before. Nothing else may have written to that copy since.
///
/// It is in memory only. Without it, the next round compares every byte.
#[derive(Debug, Default)]
pub struct Rounds {
    stamps: Stamps,
    bases: Bases,
}

/// What one round has done.
#[derive(Clone, Copy, Debug, Default)]
pub struct RoundFigures {
    /// How long it took, with the receiver's sync.
    pub took: Duration,
    /// The bytes of data that went to the receiver.
    pub sent: u64,
    /// The bytes that both ends had to read, to find what differs.
    pub compared: u64,
    /// What the source holds.
    pub totals: Totals,
    /// It has sent data, or has found entries that are not as in the round before.
    pub has_changes: bool,
}

/// Who may write to a source that is not sealed.
#[derive(Clone, Copy, PartialEq)]
enum Writers {
    Pods,
    /// Only the caller, and so late that even the newest stamps can be trusted.
    Resting,
}

impl Rounds {
    /// See [`Self::send_mirror`].
    pub const MIRROR_RESTS: Duration = SETTLED_AFTER;

    /// Runs a round with the listener at `address`, which must hold `certificate`. It is the last if `source` is sealed.
    pub fn send_to(
        &mut self,
        source: &Source<'_>,
        room: Option<&ReflinkRoom>,
        address: SocketAddr,
        identity: &TlsIdentity,
        certificate: &[u8],
    ) -> Result<RoundFigures, CopyError> {
        self.run(source, room, &mut Channel::dial(address, identity.client(certificate)?, source.watch)?)
    }

    /// Runs a round over a lasting mirror, which nothing writes to until [`Self::MIRROR_RESTS`] after its last change.
    pub fn send_mirror(
        &mut self,
        source: &Source<'_>,
        room: Option<&ReflinkRoom>,
        link: &mut Link<'_>,
    ) -> Result<RoundFigures, CopyError> {
        self.run_over(Writers::Resting, source, room, &mut link.0)
    }

    /// As [`Self::send_to`], within this node.
    pub fn copy_into(
        &mut self,
        source: &Source<'_>,
        room: Option<&ReflinkRoom>,
        mut receiver: Receiver,
    ) -> Result<RoundFigures, CopyError> {
        self.run(source, room, &mut receiver)
    }

    /// Frees the blocks that only they still hold.
    pub fn drop_reflinks(&mut self) {
        self.bases = Bases::default();
    }

    pub(crate) fn run(
        &mut self,
        source: &Source<'_>,
        room: Option<&ReflinkRoom>,
        sink: &mut dyn Sink,
    ) -> Result<RoundFigures, CopyError> {
        self.run_over(Writers::Pods, source, room, sink)
    }

    fn run_over(
        &mut self,
        writers: Writers,
        source: &Source<'_>,
        room: Option<&ReflinkRoom>,
        sink: &mut dyn Sink,
    ) -> Result<RoundFigures, CopyError> {
        let (timer, mut sender) = (Instant::now(), Sender::new(source, sink));
        source.progress.store(0, Ordering::Relaxed);
        sender.greet(Frame::Round { is_device: sender.walk.is_device(), is_last: source.is_sealed })?;
        // After an error nothing is known, since the copy is half way between two rounds.
        let (later, figures) = tree::level(&mut sender, std::mem::take(self), room, writers)?;
        if writers == Writers::Resting && sender.walk.is_disturbed.get() {
            return Err(CopyError::NotAtRest);
        }
        sender.finish()?;
        *self = later;
        // Rounds may go on for days, and other copies get their turn between them.
        source.watch.mark_idle();
        Ok(RoundFigures { took: timer.elapsed(), sent: sender.sent, ..figures })
    }
}
