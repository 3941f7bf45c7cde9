//! One volume's life: claim it, write to it, hold it, perhaps move or copy it, read it back, and let it go.

mod detour;
mod in_use;
mod state;
mod trash;
mod trash_entry;

use anyhow::Result;

use self::state::Stage;
use super::{
    course::{Detour, Fate},
    snapshot::Snapshot,
};
use crate::test::Test;

pub use self::state::Life;

impl Life {
    /// Takes the next step if it can, and says whether it did. A step that fails is tried again.
    pub(super) fn advance(&mut self, test: &Test, seen: &Snapshot, round: usize) -> bool {
        let before = self.stage;
        match self.next_stage(test, seen, round) {
            Ok(Some(stage)) => (self.stage, self.last_error) = (stage, None),
            Ok(None) => {}
            Err(error) => self.last_error = Some(format!("{error:#}")),
        }
        self.stage != before
    }

    fn next_stage(&mut self, test: &Test, seen: &Snapshot, round: usize) -> Result<Option<Stage>> {
        Ok(match self.stage {
            Stage::Claiming => Some(self.claim(test, seen)?),
            Stage::Writing if self.has_standby => self.write(test, seen)?.then_some(Stage::AwaitingStandby),
            Stage::Writing => self.write(test, seen)?.then_some(Stage::Holding),
            Stage::AwaitingStandby => self.has_reached_standby(seen)?.then_some(Stage::Holding),
            Stage::Holding if round < self.held_until_round => None,
            Stage::Holding => Some(match self.course.detour {
                Some(Detour::Move(steps)) => Stage::Moving(detour::further(self.stored()?.node, steps)),
                Some(Detour::LiveMove(steps)) => Stage::StartingUser(detour::further(self.stored()?.node, steps)),
                Some(Detour::Clone(node)) => Stage::Cloning(node),
                Some(Detour::Snapshot(node)) => Stage::Snapshotting(node),
                None => Stage::Reading,
            }),
            Stage::StartingUser(to) => self.start_user(test, seen)?.then_some(Stage::Rewriting(to)),
            Stage::Rewriting(to) => self.rewrite_in_rounds(to, test, seen)?.then_some(Stage::Moving(to)),
            Stage::Moving(to) => self.move_to(to, test, seen)?.then_some(Stage::Reading),
            Stage::Cloning(node) => self.clone_on(node, test, seen)?.then_some(Stage::Reading),
            Stage::Snapshotting(node) => self.take_snapshot(test, seen)?.then_some(Stage::RestoringSnapshot(node)),
            Stage::RestoringSnapshot(node) => self.restore_snapshot(node, test, seen)?.then_some(Stage::Reading),
            Stage::Reading => {
                let next = if self.course.fate == Fate::Kept { Stage::Over } else { Stage::Deleting };
                self.read(test, seen)?.then_some(next)
            }
            Stage::Deleting => Some(self.delete(test)?),
            Stage::Vanishing if !self.has_vanished(seen) => None,
            Stage::Vanishing => Some(self.find_in_trash()?),
            Stage::Restoring => self.restore(test, seen)?.then_some(Stage::Reading),
            Stage::Purging => self.purge()?.then_some(Stage::Over),
            Stage::Expiring => self.expire()?.then_some(Stage::Over),
            Stage::Over => None,
        })
    }
}
