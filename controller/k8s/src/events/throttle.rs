//! Decides which Events are written, and when. It does no I/O.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use holdfast_core::runtime::{Event, Reason, Reporter};
use k8s_openapi::jiff::Timestamp;
use tokio::time::Instant;

use super::cause::{hash, identity};

/// A cause that stands is written again at most this often.
const REPEAT_AFTER: Duration = Duration::from_secs(5 * 60);
/// Within that time, for one object and reason. A node chooses the words of some, and must not drown the rest.
const MAX_PROMPT_WARNINGS: u32 = 25;
/// Between two writes of a Warning whose figures change.
const NEW_FIGURES_AFTER: Duration = Duration::from_secs(10);
/// Between two writes of a Warning that comes and goes more often than the bound above.
const FLAPPING_AFTER: Duration = Duration::from_secs(30);
const MAX_QUEUED: usize = 4096;
/// Every volume has these. They wait for a lull, so that in a burst the API server does the work itself first.
const ROUTINE: [Reason; 3] = [Reason::ProvisioningSucceeded, Reason::Erasing, Reason::Trashed];
const LULL: Duration = Duration::from_millis(400);
const LONGEST_WAIT_FOR_LULL: Duration = Duration::from_secs(10);

/// When a write is due, and its turn among those of that instant.
type Slot = (Instant, u64);

pub struct Draft {
    pub event: Event,
    pub id: u64,
    pub count: i32,
    /// When it was told, which orders the Events even if the write is put off.
    pub at: Timestamp,
}

#[derive(Clone, Copy)]
struct Cause {
    message: u64,
    count: i32,
    slot: Slot,
    has_passed: bool,
}

#[derive(Default)]
pub struct Ledger {
    causes: HashMap<u64, Cause>,
    /// The cause of each object's newest Event.
    newest: HashMap<u64, u64>,
    /// Since when the warnings of an object and reason are counted, and how many there were.
    warnings: HashMap<u64, (Instant, u32)>,
    /// The causes that each has told of, and whether it has in its present run.
    told: BTreeMap<Reporter, Vec<(u64, bool)>>,
    queue: BTreeMap<Slot, Draft>,
    turns: u64,
    /// When the present burst will have ended, unless it goes on.
    lull: Option<Instant>,
}

pub fn is_routine(event: &Event) -> bool {
    !event.warning && ROUTINE.contains(&event.reason)
}

impl Ledger {
    /// Says whether it is news, and more than a change of figures in a Warning.
    pub fn note(&mut self, event: &Event, reporter: Option<Reporter>, now: Instant) -> bool {
        let (id, message, object) = (identity(event), hash(&event.message), hash(&event.subject));
        let old = self.causes.get(&id).copied();
        let is_back = |old: &Cause| old.has_passed && (event.warning || self.newest.get(&object) != Some(&id));
        let standing = old.filter(|old| !is_back(old) && now < old.slot.0 + REPEAT_AFTER);
        if let Some(old) = standing.filter(|old| old.message == message) {
            self.stand(id, old, reporter);
            return false;
        }
        if self.queue.len() >= MAX_QUEUED {
            return false;
        }
        let is_prompt = !event.warning || (standing.is_none() && self.admits(event, now));
        let due = match old {
            _ if is_prompt => now,
            Some(old) if self.queue.contains_key(&old.slot) => old.slot.0,
            Some(old) => now.max(old.slot.0 + if standing.is_some() { NEW_FIGURES_AFTER } else { FLAPPING_AFTER }),
            None => return false,
        };
        self.lull = is_routine(event).then_some(now + LULL).or(self.lull);
        self.turns += 1;
        let (slot, count) = ((due, self.turns), old.map_or(1, |old| old.count.saturating_add(1)));
        if let Some(old) = old {
            self.queue.remove(&old.slot);
        }
        self.queue.insert(slot, Draft { event: event.clone(), id, count, at: Timestamp::now() });
        self.forget_old(now);
        self.newest.insert(object, id);
        self.stand(id, Cause { message, count, slot, has_passed: false }, reporter);
        is_prompt
    }

    /// Ends a run. What was told in the one before, and not in this, has passed.
    pub fn close(&mut self, reporter: &Reporter) {
        let Some(told) = self.told.get_mut(reporter) else { return };
        for (id, _) in told.extract_if(.., |(_, is_told)| !std::mem::take(is_told)) {
            self.causes.entry(id).and_modify(|cause| cause.has_passed = true);
        }
        if told.is_empty() {
            self.told.remove(reporter);
        }
    }

    /// The next write, or else when one is due.
    pub fn take(&mut self, now: Instant) -> Result<Draft, Option<Instant>> {
        // A queue that fills up would drop Warnings.
        let lull = self.lull.filter(|_| self.queue.len() < MAX_QUEUED / 4);
        let due = |(slot, draft): (&Slot, &Draft)| match lull.filter(|_| is_routine(&draft.event)) {
            Some(lull) => (lull.clamp(slot.0, slot.0 + LONGEST_WAIT_FOR_LULL), *slot),
            None => (slot.0, *slot),
        };
        let all = self.queue.iter().map(due);
        match all.clone().find(|(due, _)| *due <= now) {
            Some((_, slot)) => self.queue.remove(&slot).ok_or(None),
            None => Err(all.map(|(due, _)| due).min()),
        }
    }

    /// After a write has failed, so that it is news the next time.
    pub fn forget(&mut self, id: u64) {
        self.causes.remove(&id);
    }

    fn stand(&mut self, id: u64, cause: Cause, reporter: Option<Reporter>) {
        self.causes.insert(id, Cause { has_passed: false, ..cause });
        if let Some(told) = reporter.map(|reporter| self.told.entry(reporter).or_default()) {
            told.retain(|(other, _)| *other != id);
            told.push((id, true));
        }
    }

    fn admits(&mut self, event: &Event, now: Instant) -> bool {
        let (since, count) = self.warnings.entry(hash(&(&event.subject, event.reason))).or_insert((now, 0));
        if now >= *since + REPEAT_AFTER {
            (*since, *count) = (now, 0);
        }
        *count = count.saturating_add(1);
        *count <= MAX_PROMPT_WARNINGS
    }

    /// Only when the map would grow otherwise.
    fn forget_old(&mut self, now: Instant) {
        if self.causes.len() < self.causes.capacity() {
            return;
        }
        self.causes.retain(|_, cause| now < cause.slot.0 + 3 * REPEAT_AFTER);
        self.causes.reserve(self.causes.len() / 4);
        self.newest.retain(|_, id| self.causes.contains_key(id));
        self.warnings.retain(|_, (since, _)| now < *since + REPEAT_AFTER);
        self.told.retain(|_, told| told.iter().any(|(id, _)| self.causes.contains_key(id)));
    }
}

#[cfg(test)]
mod tests {
    use holdfast_core::runtime::InvolvedObject;

    use super::*;

    fn warning(message: &str) -> Event {
        let subject = InvolvedObject { kind: "Node", namespace: None, name: "a".into(), uid: "1".into() };
        Event::warning(subject, Reason::ProvisioningFailed, message.to_owned())
    }

    /// What is written, as "second: message", when each run at its second tells these messages.
    fn written(runs: &[(u64, &[&str])]) -> Vec<String> {
        let (mut ledger, start, reporter) = (Ledger::default(), Instant::now(), Reporter::Watch(String::new()));
        let mut writes = Vec::new();
        for second in 0..1000 {
            let now = start + Duration::from_secs(second);
            for (_, messages) in runs.iter().filter(|(at, _)| *at == second) {
                for message in *messages {
                    ledger.note(&warning(message), Some(reporter.clone()), now);
                }
                ledger.close(&reporter);
            }
            while let Ok(draft) = ledger.take(now) {
                writes.push(format!("{second}: {}", draft.event.message));
            }
        }
        writes
    }

    #[test]
    fn routine_events_wait_for_the_end_of_a_burst_and_hold_up_no_warning() {
        let (mut ledger, start) = (Ledger::default(), Instant::now());
        let made = |nth: u32| Event::normal(warning("").subject, Reason::ProvisioningSucceeded, format!("pv-{nth}"));
        ledger.note(&made(0), None, start);
        ledger.note(&warning("full"), None, start);
        assert_eq!(ledger.take(start).map(|it| it.event.message), Ok("full".to_owned()));
        assert_eq!(ledger.take(start).err(), Some(Some(start + LULL)));
        let late = start + LONGEST_WAIT_FOR_LULL;
        ledger.note(&made(1), None, late);
        assert_eq!(ledger.take(late).map(|it| it.event.message), Ok("pv-0".to_owned()));
        assert!(ledger.take(late).is_err() && ledger.take(late + LULL).is_ok());
    }

    #[test]
    fn figures_do_not_make_another_cause_and_names_do() {
        let id = |message| identity(&warning(message));
        for (one, other) in [
            ("room for 1.5Gi, not 2Gi: 5% (3 files)", "room for 900 bytes, not 2Gi: 4.5% (17 files)"),
            ("After 1h30m it goes.", "After 45s it goes."),
            ("No. Node a has room for 2Gi. Node b is down", "No. Node b is down. Node c has room for 1Gi"),
        ] {
            assert_eq!(id(one), id(other), "{one}");
        }
        for (one, other) in [("node-1", "node-2"), ("at /mnt/1", "at /mnt/2"), ("10.0.0.1", "10.0.0.2"), ("1a", "2a")] {
            assert_ne!(id(one), id(other));
        }
    }

    #[test]
    fn causes_that_stand_side_by_side_are_only_repeated_after_minutes() {
        let both: &[&str] = &["A", "B"];
        assert_eq!(written(&[(0, both), (1, both), (200, both), (400, both)]), ["0: A", "0: B", "400: A", "400: B"]);
    }

    #[test]
    fn a_cause_that_returns_is_written_at_once() {
        assert_eq!(written(&[(0, &["A"]), (1, &[]), (2, &["A"])]), ["0: A", "2: A"]);
        assert_eq!(written(&[(0, &["A"]), (1, &["B"]), (2, &["A"])]), ["0: A", "1: B", "2: A"]);
    }

    #[test]
    fn the_last_figure_is_written_though_not_each() {
        assert_eq!(written(&[(0, &["9Gi"]), (1, &["8Gi"]), (2, &["7Gi"])]), ["0: 9Gi", "10: 7Gi"]);
    }

    #[test]
    fn a_flood_is_bounded_and_its_last_state_is_still_written() {
        let runs: Vec<(u64, &[&str])> =
            (0..200).map(|at| (at, if at % 2 == 0 { &["A"][..] } else { &[][..] })).collect();
        let writes = written(&runs);
        assert!(writes.len() < 35 && writes.last().unwrap().as_str() == "198: A", "{writes:?}");

        let words: Vec<_> = (0..100).map(|number| format!("word-{number}")).collect();
        assert_eq!(written(&[(0, &Vec::from_iter(words.iter().map(String::as_str))[..])]).len(), 25);
    }
}
