//! What befalls volumes and their standbys. Each case ends with all nodes back.

use std::collections::BTreeSet;
use std::fmt;
use std::thread::sleep;

use anyhow::{Result, ensure};
use fastrand::Rng;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::jiff::Timestamp;

use super::site::{INTERVAL, LIVES, Site};
use crate::crash::{Outage, election};
use crate::lab::lab;
use crate::standby_view::wait_failed_over;
use crate::{Node, Objects, Undo, node_of, product, wait_until};

/// A kind of trouble for volumes that have a standby.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Case {
    /// The primary is cut off until it has been NotReady for longer than the grace.
    Partition,
    /// The primary is cut off and its Node is deleted, while its pods write on.
    DeletedWhileCutOff,
    /// The primary loses its power and its Node, and boots after the failover.
    ReturningPrimary,
    /// Both nodes do, and boot in either order.
    BothLost,
    /// The standbys fall behind on a full disk, and then the primary is lost.
    FullDisk,
    /// The leader is halted as the failover is due, and goes on after the other has taken its Lease.
    TwoLeaders,
}

impl fmt::Display for Case {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Partition => "partition",
            Self::DeletedWhileCutOff => "deleted while cut off",
            Self::ReturningPrimary => "returning primary",
            Self::BothLost => "both nodes lost",
            Self::FullDisk => "full standby disk",
            Self::TwoLeaders => "two leaders",
        })
    }
}

impl Case {
    /// Every kind.
    pub const ALL: [Self; 6] = [
        Self::Partition,
        Self::DeletedWhileCutOff,
        Self::ReturningPrimary,
        Self::BothLost,
        Self::FullDisk,
        Self::TwoLeaders,
    ];

    pub(super) fn play(self, site: &Site<'_>, rng: &mut Rng) -> Result<()> {
        match self {
            Self::Partition => site.partition(),
            Self::DeletedWhileCutOff => site.delete_while_cut_off(),
            Self::ReturningPrimary => site.fail_over_and_return(|| Ok(())),
            Self::BothLost => site.lose_both(rng),
            Self::FullDisk => site.fill_disk(),
            Self::TwoLeaders => site.swap_leaders(rng),
        }
    }
}

impl Site<'_> {
    fn partition(&self) -> Result<()> {
        let outage = Outage::Partition(self.primary).during(self.test)?;
        let is_ready = |it: &core::NodeCondition| it.type_ == "Ready" && it.status == "True";
        let is_down = |node: &core::Node| !node.status.iter().flat_map(|it| &it.conditions).flatten().any(is_ready);
        Objects::all().wait(self.primary.0, "NotReady", is_down)?;
        sleep(3 * INTERVAL);
        outage.undo()
    }

    fn delete_while_cut_off(&self) -> Result<()> {
        let node = self.primary;
        let registration = self.test.restore_later(move || {
            lab(&["restart-kubelet", node.0])?;
            product::wait_for_agent(node).map(drop)
        });
        let outage = self.test.restore_later(move || Outage::Partition(node).end());
        Outage::Partition(node).begin()?;
        self.given_up.set(Some(Timestamp::now()));
        node.forget()?;
        self.wait_failed_over()?;
        outage.undo().and_then(|()| registration.undo())
    }

    /// Its pods are removed at once, which Kubernetes would do within a minute. Undoing it boots the node.
    fn lose(&self, node: Node) -> Result<Undo> {
        let boot = self.test.restore_later(move || node.boot());
        Outage::PowerCut(node).begin()?;
        if node == self.primary {
            self.given_up.set(Some(Timestamp::now()));
        }
        node.forget().map(|()| boot)
    }

    fn fail_over_and_return(&self, meanwhile: impl FnOnce() -> Result<()>) -> Result<()> {
        let boot = self.lose(self.primary)?;
        meanwhile()?;
        self.wait_failed_over()?;
        boot.undo()
    }

    fn wait_failed_over(&self) -> Result<()> {
        self.claims.iter().try_for_each(|claim| wait_failed_over(claim, self.standby).map(drop))?;
        (0..LIVES).try_for_each(|nth| {
            wait_until(&format!("db-{nth} is Ready on {}", self.standby), || {
                Ok(node_of(&self.replicas.ready(nth)?) == Some(self.standby.0))
            })
        })
    }

    fn lose_both(&self, rng: &mut Rng) -> Result<()> {
        let mut nodes = [self.primary, self.standby];
        rng.shuffle(&mut nodes);
        let mut boots = nodes.iter().map(|node| Ok((*node, self.lose(*node)?))).collect::<Result<Vec<_>>>()?;
        product::wait_for_controllers()?;
        sleep(3 * INTERVAL);
        rng.shuffle(&mut boots);
        let (first, boot) = &boots[0];
        println!("        {first} boots first");
        boot.undo()?;
        sleep(5 * INTERVAL);
        // Whichever it is, it has the last copies that are known: as volumes, or as standbys.
        let logs = first.existing(&format!("{0}/*/log {0}/.holdfast/standbys/standby-*/*/data/log", self.pool.path))?;
        let count = BTreeSet::from_iter(logs.iter().map(|it| it.replace("/kept/", "/incoming/"))).len();
        ensure!(count >= self.claims.len(), "{first} has kept only {count} of the last copies");
        boots[1].1.undo()
    }

    fn fill_disk(&self) -> Result<()> {
        let ballast = format!("{}/ballast", self.disk);
        let (node, removal) = (self.standby, format!("rm -f {ballast}"));
        let room = self.test.restore_later(move || node.sh(&removal).map(drop));
        node.sh(&format!("cat /dev/zero >{ballast} 2>/dev/null || sync -f {ballast}"))?;
        for claim in &self.claims {
            // More than the rounds can find room for by what they free.
            self.primary.sh(&format!("head -c 2M /dev/urandom >{}/growth", claim.volume()?.path))?;
        }
        self.claims.iter().try_for_each(|claim| claim.events().warning("StandbyBehind", &[node.0]).map(drop))?;
        // The failover meets the full disk. No pod could write there until it has room again.
        self.fail_over_and_return(|| {
            product::wait_for_controllers()?;
            sleep(5 * INTERVAL);
            room.undo()
        })
    }

    fn swap_leaders(&self, rng: &mut Rng) -> Result<()> {
        let old = election::leader()?;
        self.fail_over_and_return(|| {
            sleep(INTERVAL.mul_f64(0.7 + 0.5 * rng.f64()));
            old.halted(|| {
                election::expire(&old)?;
                wait_until("the other controller has the Lease", || {
                    Ok(election::holder(&election::lease()?).is_some_and(|name| name != old.name()))
                })?;
                sleep(INTERVAL.mul_f64(2.0 * rng.f64()));
                Ok(())
            })
        })?;
        election::wait_for_sole_leader()
    }
}
