//! A running leader as the cluster sees it: the far end of five watches.

use std::rc::Rc;

use holdfast_core::{model::Change, runtime::State};
use tokio::{sync::mpsc::UnboundedSender, task::AbortHandle, time::Instant};

/// Claims, PVs, Nodes, pods, and the rest.
pub const WATCHES: usize = 5;

pub const CLAIM_WATCH: usize = 0;

pub const VOLUME_WATCH: usize = 1;

pub const NODE_WATCH: usize = 2;

/// Dropping it is a crash. What it has sent still arrives.
pub struct Leader {
    pub state: Rc<State>,
    pub frozen_until: [Instant; WATCHES],
    pub watches: Vec<UnboundedSender<Change>>,
    pub work: AbortHandle,
}

impl Drop for Leader {
    fn drop(&mut self) {
        self.work.abort();
    }
}

impl Leader {
    pub fn send(&self, change: Change) {
        let watch = match change {
            Change::Claim(..) => CLAIM_WATCH,
            Change::Volume(..) => VOLUME_WATCH,
            Change::Node(..) => NODE_WATCH,
            Change::Pod(..) => 3,
            _ => 4,
        };
        let _the_history_is_over = self.watches[watch].send(change);
    }
}
