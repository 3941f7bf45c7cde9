//! The moves and clones of a life.

use anyhow::{Context, Result, bail};
use serde_json::json;

use super::state::{Life, claims, insist};
use crate::{
    api::Objects,
    moves::VolumeMove,
    node::{NODES, Node},
    soak::{course::Feat, snapshot::Snapshot},
    test::Test,
};

pub(super) fn further(from: Node, steps: usize) -> Node {
    NODES[(NODES.iter().position(|node| *node == from).unwrap_or_default() + steps) % NODES.len()]
}

impl Life {
    /// Says whether the volume has arrived. A move that ends otherwise must leave it whole, and is made again.
    pub(super) fn move_to(&mut self, to: Node, test: &Test, seen: &Snapshot) -> Result<bool> {
        let name = format!("{}-{}-{}", test.namespace(), self.name, self.attempt);
        let Some(VolumeMove { status, .. }) = seen.moves.get(&name) else {
            let spec = json!({"claim": {"namespace": test.namespace(), "name": self.name}, "to": to.0});
            let (version, metadata) = ("holdfast.storage/v1alpha1", json!({"name": name}));
            let object = json!({"apiVersion": version, "kind": "VolumeMove", "metadata": metadata, "spec": spec});
            return Objects::<VolumeMove>::all().create(object).map(|_| false);
        };
        match status["phase"].as_str() {
            Some("Succeeded") => {
                let pv = self.pv(seen).context("the move has succeeded, and there is no PV")?;
                let moved = self.stored()?.moved(pv)?;
                if moved.node != to {
                    bail!("the move has succeeded, and the PV names {}", moved.node);
                }
                self.follow(pv, moved, Feat::Moved);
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
        let name = format!("{}-clone", self.name);
        if !seen.claims.contains_key(&name) {
            let source = json!({"dataSource": {"kind": "PersistentVolumeClaim", "name": self.name}});
            return test.claim(&name, &self.class).spec(source).on(node).create().map(|_| false);
        }
        let Some(pv) = seen.bound(&name) else { return insist(test, seen, &name, node).map(|()| false) };
        let copy = self.stored()?.moved(pv)?;
        self.check(&copy)?;
        claims(test).delete(&self.name)?;
        self.name = name;
        self.follow(pv, copy, Feat::Cloned);
        Ok(true)
    }
}
