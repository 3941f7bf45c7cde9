//! The rounds over a volume in use. They leave no copy that counts, since only the last one, which is sealed, does.

use std::time::Duration;

use holdfast_types::rpc;
use tokio::time::Instant;

use crate::node::registry::Rounds;

impl Rounds {
    pub fn is_resting(&self, rest_millis: u64) -> bool {
        self.latest.as_ref().is_some_and(|(_, _, ended)| ended.elapsed() < Duration::from_millis(rest_millis))
    }

    pub fn has_sent(&self, receiver: &[u8], writes: u32) -> bool {
        self.latest.as_ref().is_some_and(|(to, sent, _)| to == receiver && *sent == writes)
    }

    pub fn end(&mut self, receiver: &[u8], writes: u32) {
        self.count += u32::from(!self.has_sent(receiver, writes));
        self.latest = Some((receiver.to_vec(), writes, Instant::now()));
    }

    pub fn progress(&self, running: bool) -> rpc::Progress {
        let age_millis = |ended: &Instant| u64::try_from(ended.elapsed().as_millis()).unwrap();
        let latest =
            self.latest.as_ref().map(|(.., ended)| rpc::Round { age_millis: age_millis(ended), ..Default::default() });
        let rounds = Some(rpc::Rounds { count: self.count, running, latest, millis_before: 0 });
        rpc::Progress { bytes: self.latest.as_ref().map_or(0, |it| it.1.into()), done: false, rounds }
    }
}
