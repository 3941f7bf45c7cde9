//! One volume's life: claim it, write to it, hold it, read it back, and let it go.

use std::collections::HashMap;
use std::fmt;

use anyhow::{Context, Result};
use fastrand::Rng;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use serde_json::json;

use super::Storage;
use crate::api::Objects;
use crate::claim::{Class, SELECTED_NODE};
use crate::crash::Stored;
use crate::node::{NODES, Node};
use crate::test::Test;

/// One look at the cluster, which all lives share.
pub(super) struct Snapshot {
    claims: HashMap<String, PersistentVolumeClaim>,
    volumes: HashMap<String, PersistentVolume>,
    pods: HashMap<String, Pod>,
}

impl Snapshot {
    pub(super) fn take(namespace: &str) -> Result<Self> {
        fn by_name<K: ResourceExt>(objects: Vec<K>) -> HashMap<String, K> {
            objects.into_iter().map(|object| (object.name_any(), object)).collect()
        }
        // Claims first, so that the PV of each one that is bound is in the list too.
        Ok(Self {
            claims: by_name(Objects::within(namespace).list("", "")?),
            volumes: by_name(Objects::all().list("", "")?),
            pods: by_name(Objects::within(namespace).list("", "")?),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    /// The claim is deleted as soon as it is made.
    Abandoned,
    Erased,
    /// The claim is deleted, and the PV stays.
    Retained,
    /// The claim stays to the end.
    Kept,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Claiming,
    Writing,
    Holding,
    Reading,
    Deleting,
    Vanishing,
    Over,
}

pub(super) struct Life {
    name: String,
    class: Class,
    fate: Fate,
    /// Without one, the scheduler chooses, and pods write and read the data.
    node: Option<Node>,
    held_until_round: usize,
    stage: Stage,
    volume: Option<String>,
    stored: Option<Stored>,
    loss: Option<String>,
    /// Numbers its pods, since one that a fault has ended is tried again.
    attempt: usize,
    last_error: Option<String>,
}

impl fmt::Display for Life {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({:?}) is at the stage {:?}", self.name, self.fate, self.stage)?;
        self.last_error.iter().try_for_each(|error| write!(formatter, ": {error}"))
    }
}

impl Life {
    pub(super) fn draw(number: usize, round: usize, storage: &Storage, rng: &mut Rng) -> Self {
        let fate = match rng.u8(..100) {
            0..5 => Fate::Kept,
            5..10 => Fate::Retained,
            10..25 => Fate::Abandoned,
            _ => Fate::Erased,
        };
        let class = match fate {
            Fate::Retained => &storage.retained,
            _ if rng.bool() => &storage.by_helper,
            _ => &storage.by_agent,
        };
        let has_pods = fate != Fate::Abandoned && rng.u8(..100) < 8;
        Self {
            name: format!("life-{number}"),
            class: class.clone(),
            fate,
            node: (!has_pods).then(|| NODES[rng.usize(..NODES.len())]),
            held_until_round: round + rng.usize(..3),
            stage: Stage::Claiming,
            volume: None,
            stored: None,
            loss: None,
            attempt: 0,
            last_error: None,
        }
    }

    /// Whether it waits for the cluster.
    pub(super) fn is_busy(&self, round: usize) -> bool {
        match self.stage {
            Stage::Over => false,
            Stage::Holding => round >= self.held_until_round,
            _ => true,
        }
    }

    /// Its entry in the ledger, while its data must exist.
    pub(super) fn data(&self) -> Option<(String, Stored)> {
        self.volume.clone().zip(self.stored.clone())
    }

    pub(super) fn loss(&self) -> Option<String> {
        self.loss.as_ref().map(|loss| format!("{}: {loss}", self.name))
    }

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
            Stage::Writing => self.write(test, seen)?.then_some(Stage::Holding),
            Stage::Holding => (round >= self.held_until_round).then_some(Stage::Reading),
            Stage::Reading => {
                self.read(test, seen)?.then_some(if self.fate == Fate::Kept { Stage::Over } else { Stage::Deleting })
            }
            Stage::Deleting => Some(self.delete(test)?),
            Stage::Vanishing => self.has_vanished(seen).then_some(Stage::Over),
            Stage::Over => None,
        })
    }

    fn claim(&mut self, test: &Test, seen: &Snapshot) -> Result<Stage> {
        // An earlier request may have landed without an answer.
        let uid = match (seen.claims.get(&self.name), test.claim(&self.name, &self.class), self.node) {
            (Some(claim), ..) => claim.uid().unwrap_or_default(),
            (None, draft, Some(node)) => draft.on(node).create()?.uid(),
            (None, draft, None) => draft.create()?.uid(),
        };
        self.volume = Some(format!("pvc-{uid}"));
        // Some go at once, and some at the next look, when the volume is likely to be made.
        match self.fate {
            Fate::Abandoned if self.held_until_round.is_multiple_of(2) => self.delete(test).or(Ok(Stage::Deleting)),
            Fate::Abandoned => Ok(Stage::Deleting),
            _ => Ok(Stage::Writing),
        }
    }

    fn write(&mut self, test: &Test, seen: &Snapshot) -> Result<bool> {
        let claim = seen.claims.get(&self.name).context("the claim is gone")?;
        let is_bound = claim.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Bound"));
        self.stored = match self.node {
            Some(_) if is_bound => Some(Stored::write(self.pv(seen).context("the PV is gone")?)?),
            Some(node) if !claim.annotations().contains_key(SELECTED_NODE) => {
                // It was handed back, and this driver is its scheduler.
                claims(test).patch(&self.name, json!({"metadata": {"annotations": {SELECTED_NODE: node.0}}}))?;
                None
            }
            Some(_) => None,
            None => {
                let fill = format!("head -c 65536 /dev/urandom >{}", Stored::FILE);
                let Some(sha256) = self.checksum_by_pod(test, seen, &fill)? else { return Ok(false) };
                Some(Stored::reported(self.pv(seen).context("the PV is gone")?, sha256)?)
            }
        };
        Ok(self.stored.is_some())
    }

    fn read(&mut self, test: &Test, seen: &Snapshot) -> Result<bool> {
        let stored = self.stored.clone().context("nothing was written")?;
        self.loss = match (self.pv(seen), stored.verify()) {
            (None, _) => Some("its PV went while it was claimed".to_owned()),
            (_, Err(error)) => Some(format!("{error:#}")),
            _ if self.node.is_some() => None,
            _ => {
                let Some(sha256) = self.checksum_by_pod(test, seen, "true")? else { return Ok(false) };
                (sha256 != stored.sha256).then(|| format!("a pod read {sha256}, not {}", stored.sha256))
            }
        };
        Ok(true)
    }

    /// Has a pod run `script` in the volume, and gives the checksum that it saw then.
    fn checksum_by_pod(&mut self, test: &Test, seen: &Snapshot, script: &str) -> Result<Option<String>> {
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

    fn delete(&mut self, test: &Test) -> Result<Stage> {
        if self.fate != Fate::Retained {
            self.stored = None;
        }
        claims(test).delete(&self.name)?;
        Ok(Stage::Vanishing)
    }

    fn has_vanished(&self, seen: &Snapshot) -> bool {
        !seen.claims.contains_key(&self.name) && (self.fate == Fate::Retained || self.pv(seen).is_none())
    }

    fn pv<'a>(&self, seen: &'a Snapshot) -> Option<&'a PersistentVolume> {
        seen.volumes.get(self.volume.as_ref()?)
    }
}

fn claims(test: &Test) -> Objects<PersistentVolumeClaim> {
    Objects::within(test.namespace())
}
