//! The moves, clones and snapshots of a life.

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;
use serde_json::json;

use super::state::{Life, claims, insist};
use crate::{
    api::Objects,
    claim::ClaimDraft,
    moves::VolumeMove,
    node::{NODES, Node},
    snapshot::{self, VolumeSnapshot},
    soak::{course::Feat, snapshot::Snapshot},
    test::Test,
};

pub(super) fn further(from: Node, steps: usize) -> Node {
    NODES[(NODES.iter().position(|node| *node == from).unwrap_or_default() + steps) % NODES.len()]
}

impl Life {
    /// The move of this attempt. If there is none, this makes it.
    pub(super) fn own_move<'a>(&self, to: Node, test: &Test, seen: &'a Snapshot) -> Result<Option<&'a VolumeMove>> {
        let name = format!("{}-{}-{}", test.namespace(), self.name, self.attempt);
        if !seen.moves.contains_key(&name) {
            let spec = json!({"claim": {"namespace": test.namespace(), "name": self.name}, "to": to.0});
            let (version, metadata) = ("holdfast.storage/v1alpha1", json!({"name": name}));
            let object = json!({"apiVersion": version, "kind": "VolumeMove", "metadata": metadata, "spec": spec});
            Objects::<VolumeMove>::all().create(object)?;
        }
        Ok(seen.moves.get(&name))
    }

    /// Says whether the volume has arrived. A move that ends otherwise must leave it whole, and is made again.
    pub(super) fn move_to(&mut self, to: Node, test: &Test, seen: &Snapshot) -> Result<bool> {
        let Some(it) = self.own_move(to, test, seen)? else { return Ok(false) };
        let (name, status) = (it.name_any(), &it.status);
        match status["phase"].as_str() {
            Some("PreCopying") if self.has_user() && it.spec["evict"] != true => {
                it.edit(json!({"evict": true})).map(|()| false)
            }
            Some("Succeeded") => {
                let pv = self.pv(seen).context("the move has succeeded, and there is no PV")?;
                let moved = self.stored()?.moved(pv)?;
                if moved.node != to {
                    bail!("the move has succeeded, and the PV names {}", moved.node);
                }
                if self.has_user() {
                    self.stop_user(test)?;
                }
                self.follow(pv, moved, if self.has_user() { Feat::Evicted } else { Feat::Moved });
                let _one_that_stays_does_no_harm = Objects::<VolumeMove>::all().delete(&name);
                Ok(true)
            }
            Some("Cancelled" | "Failed") => {
                let stored = self.stored()?.clone();
                // With the old node away, its seal is lifted later.
                stored.verify().with_context(|| format!("after the move ended with {status}"))?;
                println!("{} moves again, after: {}", self.name, status["reason"]);
                self.attempt += 1;
                Ok(false)
            }
            _ => bail!("the move is {}: {}", status["phase"], status["reason"]),
        }
    }

    /// Says whether the clone is there. The life then goes on with that, and the original is deleted.
    pub(super) fn clone_on(&mut self, node: Node, test: &Test, seen: &Snapshot) -> Result<bool> {
        let source = json!({"dataSource": {"kind": "PersistentVolumeClaim", "name": self.name}});
        let Some(pv) = self.copy_on(node, test, seen, |draft| draft.spec(source))? else { return Ok(false) };
        self.go_on_as_copy(pv, test, Feat::Cloned).map(|()| true)
    }

    /// Says whether the snapshot is ready. One that a fault has made fail is taken again.
    pub(super) fn take_snapshot(&mut self, test: &Test, seen: &Snapshot) -> Result<bool> {
        let name = self.snapshot_name();
        let Some(snapshot) = seen.snapshots.get(&name) else {
            return snapshot::Snapshot::start(test.namespace(), &name, &self.name, json!({})).map(|_| false);
        };
        if let Some(why) = snapshot.failure() {
            Objects::<VolumeSnapshot>::within(test.namespace()).delete(&name)?;
            println!("{} is snapshotted again, after: {why}", self.name);
            self.attempt += 1;
        }
        Ok(snapshot.is_ready())
    }

    /// As [`Life::clone_on`]. The snapshot is deleted too, so the final audit must find nothing of it.
    pub(super) fn restore_snapshot(&mut self, node: Node, test: &Test, seen: &Snapshot) -> Result<bool> {
        let name = self.snapshot_name();
        let Some(pv) = self.copy_on(node, test, seen, |draft| draft.restoring(&name))? else { return Ok(false) };
        Objects::<VolumeSnapshot>::within(test.namespace()).delete(&name)?;
        self.go_on_as_copy(pv, test, Feat::Snapshotted).map(|()| true)
    }

    fn snapshot_name(&self) -> String {
        format!("{}-{}", self.name, self.attempt)
    }

    fn copy_name(&self) -> String {
        format!("{}-copy", self.name)
    }

    /// The PV of the copy, once its claim is Bound.
    fn copy_on<'a>(
        &self,
        node: Node,
        test: &Test,
        seen: &'a Snapshot,
        with_source: impl FnOnce(ClaimDraft) -> ClaimDraft,
    ) -> Result<Option<&'a PersistentVolume>> {
        let name = self.copy_name();
        if !seen.claims.contains_key(&name) {
            return with_source(test.claim(&name, &self.class)).on(node).create().map(|_| None);
        }
        seen.bound(&name).map_or_else(|| insist(test, seen, &name, node).map(|()| None), |pv| Ok(Some(pv)))
    }

    fn go_on_as_copy(&mut self, pv: &PersistentVolume, test: &Test, feat: Feat) -> Result<()> {
        let copy = self.stored()?.moved(pv)?;
        self.check(&copy)?;
        claims(test).delete(&self.name)?;
        self.name = self.copy_name();
        self.follow(pv, copy, feat);
        Ok(())
    }
}
