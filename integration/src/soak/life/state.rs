//! Where a life stands, and the steps that every life takes.

use std::fmt;

use anyhow::{Context, Result};
use fastrand::Rng;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use serde_json::json;

use super::trash_entry::Entry;
use crate::{
    api::Objects,
    claim::{Class, SELECTED_NODE},
    crash::Stored,
    node::Node,
    soak::{
        course::{Course, Ending, Fate, Feat, Storage},
        snapshot::Snapshot,
    },
    test::Test,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Claiming,
    Writing,
    AwaitingStandby,
    Holding,
    StartingUser(Node),
    Rewriting(Node),
    Moving(Node),
    Cloning(Node),
    Snapshotting(Node),
    RestoringSnapshot(Node),
    Reading,
    Deleting,
    Vanishing,
    Restoring,
    Purging,
    Expiring,
    Over,
}

pub struct Life {
    /// Of its claim.
    pub name: String,
    pub course: Course,
    pub has_standby: bool,
    pub class: Class,
    pub pool_path: String,
    pub held_until_round: usize,
    pub stage: Stage,
    pub volume: Option<String>,
    pub stored: Option<Stored>,
    /// What the trash should have of it.
    pub entry: Option<Entry>,
    pub loss: Option<String>,
    pub feats: Vec<Feat>,
    /// Numbers its pods, moves and snapshots, since one that a fault has ended is tried again.
    pub attempt: usize,
    pub last_error: Option<String>,
}

impl fmt::Display for Life {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({:?}) is at the stage {:?}", self.name, self.course.fate, self.stage)?;
        self.last_error.iter().try_for_each(|error| write!(formatter, ": {error}"))
    }
}

impl Life {
    pub fn draw(number: usize, round: usize, storage: &Storage, rng: &mut Rng) -> Self {
        let course = Course::draw(storage.has_limits, rng);
        let has_standby = storage.has_standbys && number.is_multiple_of(4);
        Self {
            name: format!("life-{number}"),
            course,
            has_standby,
            class: storage.class(course.ending, course.is_limited, has_standby).clone(),
            pool_path: storage.pool.path.clone(),
            held_until_round: round + rng.usize(..3),
            stage: Stage::Claiming,
            volume: None,
            stored: None,
            entry: None,
            loss: None,
            feats: Vec::new(),
            attempt: 0,
            last_error: None,
        }
    }

    /// Whether it waits for the cluster.
    pub fn is_busy(&self, round: usize) -> bool {
        match self.stage {
            Stage::Over => false,
            Stage::Holding => round >= self.held_until_round,
            _ => true,
        }
    }

    /// Its entry in the ledger, while its data must exist.
    pub fn data(&self) -> Option<(String, Stored)> {
        self.volume.clone().zip(self.stored.clone())
    }

    pub fn loss(&self) -> Option<String> {
        self.loss.as_ref().map(|loss| format!("{}: {loss}", self.name))
    }

    pub fn claim(&mut self, test: &Test, seen: &Snapshot) -> Result<Stage> {
        // An earlier request may have landed without an answer.
        let uid = match (seen.claims.get(&self.name), test.claim(&self.name, &self.class), self.course.node) {
            (Some(claim), ..) => claim.uid().unwrap_or_default(),
            (None, draft, Some(node)) => draft.on(node).create()?.uid(),
            (None, draft, None) => draft.create()?.uid(),
        };
        self.volume = Some(format!("pvc-{uid}"));
        // Some go at once, and some at the next look, when the volume is likely to be made.
        match self.course.fate {
            Fate::Abandoned if self.held_until_round.is_multiple_of(2) => self.delete(test).or(Ok(Stage::Deleting)),
            Fate::Abandoned => Ok(Stage::Deleting),
            _ => Ok(Stage::Writing),
        }
    }

    pub fn write(&mut self, test: &Test, seen: &Snapshot) -> Result<bool> {
        self.stored = match (self.course.node, seen.bound(&self.name)) {
            (Some(_), Some(pv)) => Some(Stored::write(pv)?),
            (Some(node), None) => return insist(test, seen, &self.name, node).map(|()| false),
            (None, _) => {
                let fill = format!("head -c 65536 /dev/urandom >{}", Stored::FILE);
                let Some(sha256) = self.checksum_by_pod(test, seen, &fill)? else { return Ok(false) };
                Some(Stored::reported(self.pv(seen).context("the PV is gone")?, sha256)?)
            }
        };
        self.feats.extend(self.stored()?.is_in_image.then_some(Feat::Limited));
        Ok(true)
    }

    pub fn has_reached_standby(&mut self, seen: &Snapshot) -> Result<bool> {
        let is_there = self.stored()?.is_in_standby(self.pv(seen).context("the PV is gone")?)?;
        self.feats.extend(is_there.then_some(Feat::Standby));
        Ok(is_there)
    }

    pub fn read(&mut self, test: &Test, seen: &Snapshot) -> Result<bool> {
        let stored = self.stored()?.clone();
        if self.pv(seen).is_none() {
            self.lose("its PV went while it was claimed");
        } else if self.check(&stored)? && self.course.node.is_none() {
            let Some(sha256) = self.checksum_by_pod(test, seen, "true")? else { return Ok(false) };
            if sha256 != stored.sha256 {
                self.lose(format!("a pod read {sha256}, not {}", stored.sha256));
            }
        }
        Ok(true)
    }

    /// Says whether the data is whole, and notes its loss if not. An image that is not mounted is tried again.
    pub fn check(&mut self, stored: &Stored) -> Result<bool> {
        match stored.is_intact() {
            Ok(true) => return Ok(true),
            Ok(false) => self.lose(format!("{stored:?} has another checksum")),
            Err(error) if stored.is_in_image => return Err(error),
            Err(error) => self.lose(format!("{error:#}")),
        }
        Ok(false)
    }

    pub fn lose(&mut self, how: impl fmt::Display) {
        self.loss.get_or_insert(format!("at the stage {:?}, {how}", self.stage));
    }

    /// Goes on with the data where `pv` has it.
    pub fn follow(&mut self, pv: &PersistentVolume, stored: Stored, feat: Feat) {
        (self.volume, self.stored) = (Some(pv.name_any()), Some(stored));
        self.feats.push(feat);
    }

    /// Has a pod run `script` in the volume, and gives the checksum that it saw then.
    pub fn checksum_by_pod(&mut self, test: &Test, seen: &Snapshot, script: &str) -> Result<Option<String>> {
        let name = format!("{}-{}", self.name, self.attempt);
        let Some(pod) = seen.pods.get(&name) else {
            let draft = test.pod(&name).volume("volume", json!({"persistentVolumeClaim": {"claimName": self.name}}));
            draft.start(&format!("cd /volume; {script}; sha256sum {} 2>/dev/null || echo nothing", Stored::FILE))?;
            return Ok(None);
        };
        let Some(status) = &pod.status else { return Ok(None) };
        let checksum = match status.phase.as_deref() {
            Some("Succeeded") => status.container_statuses.iter().flatten().find_map(|container| {
                let message = container.state.as_ref()?.terminated.as_ref()?.message.as_ref()?;
                message.split_whitespace().next().map(str::to_owned)
            }),
            Some("Failed") => None,
            _ => return Ok(None),
        };
        Objects::<Pod>::within(test.namespace()).delete(&name)?;
        self.attempt += 1;
        Ok(checksum)
    }

    pub fn delete(&mut self, test: &Test) -> Result<Stage> {
        if let Some(stored) = self.stored.take_if(|_| self.course.fate != Fate::Retained) {
            let is_kept = matches!(self.course.ending, Ending::LongTerm | Ending::ShortTerm);
            self.entry = is_kept.then(|| Entry::new(stored));
        }
        claims(test).delete(&self.name)?;
        Ok(Stage::Vanishing)
    }

    pub fn has_vanished(&self, seen: &Snapshot) -> bool {
        !seen.claims.contains_key(&self.name) && (self.course.fate == Fate::Retained || self.pv(seen).is_none())
    }

    pub fn stored(&self) -> Result<&Stored> {
        self.stored.as_ref().context("nothing was written")
    }

    pub fn pv<'a>(&self, seen: &'a Snapshot) -> Option<&'a PersistentVolume> {
        seen.volumes.get(self.volume.as_ref()?)
    }
}

/// Selects the node again for a claim that was handed back, since this driver is its scheduler.
pub fn insist(test: &Test, seen: &Snapshot, claim: &str, node: Node) -> Result<()> {
    if !seen.claims.get(claim).context("the claim is gone")?.annotations().contains_key(SELECTED_NODE) {
        claims(test).patch(claim, json!({"metadata": {"annotations": {SELECTED_NODE: node.0}}}))?;
    }
    Ok(())
}

pub fn claims(test: &Test) -> Objects<PersistentVolumeClaim> {
    Objects::within(test.namespace())
}
