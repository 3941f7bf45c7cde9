//! A pool whose every volume is accounted for.

use anyhow::Result;
use holdfast_integration::crash::{Audit, Ledger, Stored};
use holdfast_integration::{Class, Node, Objects, Pool, SELECTED_NODE, Test, wait_for};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;
use serde_json::json;

/// A pool of its own, and the data that it should hold. Unlike a [`Test`], it can go to another thread.
pub struct Site {
    pub pool: Pool,
    pub class: Class,
    pub ledger: Ledger,
    claims: Objects<PersistentVolumeClaim>,
}

/// A claim, which may or may not have its volume yet.
pub struct Order {
    pub claim: String,
    pub volume: String,
    node: Node,
}

impl Order {
    pub fn pv(&self) -> Result<Option<PersistentVolume>> {
        Objects::all().find(&self.volume)
    }
}

impl Site {
    pub fn new(t: &Test, cleanup: &str) -> Result<Self> {
        Self::in_pool(t, t.pool().create()?, cleanup)
    }

    pub fn in_pool(t: &Test, pool: Pool, cleanup: &str) -> Result<Self> {
        let class = t.class().pool(&pool).parameter("cleanup", cleanup).create()?;
        Ok(Self { pool, class, ledger: Ledger::new(), claims: Objects::within(t.namespace()) })
    }

    /// Makes a claim, and does not wait.
    pub fn order(&self, node: Node) -> Result<Order> {
        let metadata = json!({"generateName": "data-", "annotations": {SELECTED_NODE: node.0}});
        let claim = self.claims.create(json!({"metadata": metadata, "spec": self.class.claim_spec()}))?;
        Ok(Order { claim: claim.name_any(), volume: format!("pvc-{}", claim.uid().unwrap_or_default()), node })
    }

    pub fn order_many(&self, node: Node, count: usize) -> Result<Vec<Order>> {
        (0..count).map(|_| self.order(node)).collect()
    }

    /// Waits for the volume, and writes data that must last from then on.
    pub fn fill(&mut self, order: &Order) -> Result<()> {
        let pv = wait_for(&format!("the PV of {}", order.claim), || {
            let pv = order.pv()?;
            if pv.is_none() && !self.claims.get(&order.claim)?.annotations().contains_key(SELECTED_NODE) {
                // It was handed back, and the test is its scheduler.
                self.claims.patch(&order.claim, json!({"metadata": {"annotations": {SELECTED_NODE: order.node.0}}}))?;
            }
            Ok(pv)
        })?;
        self.ledger.insert(order.volume.clone(), Stored::write(&pv)?);
        Ok(())
    }

    /// Makes a volume with data.
    pub fn add(&mut self, node: Node) -> Result<Order> {
        let order = self.order(node)?;
        self.fill(&order)?;
        Ok(order)
    }

    /// Makes volumes with data, and waits until the product has no more to do for them.
    pub fn add_settled(&mut self, node: Node, count: usize) -> Result<Vec<Order>> {
        let orders = self.order_many(node, count)?;
        orders.iter().try_for_each(|order| self.fill(order))?;
        self.wait_settled()?;
        Ok(orders)
    }

    /// Deletes the claim, and does not wait.
    pub fn delete(&mut self, order: &Order) -> Result<()> {
        self.ledger.remove(&order.volume);
        self.claims.delete(&order.claim)
    }

    pub fn wait_claim_gone(&self, order: &Order) -> Result<()> {
        self.claims.wait_gone(&order.claim)
    }

    /// Waits until all data that should last is whole, and nothing is left of any other volume.
    pub fn wait_settled(&self) -> Result<()> {
        Audit::wait_for_exactly(&self.pool, &self.ledger)
    }
}
