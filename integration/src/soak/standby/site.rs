//! A few pods that write on one node, and their standbys on another.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::Case;
use crate::crash::Audit;
use crate::product::{self, Component};
use crate::standby_view::wait_standbys;
use crate::{Claim, NODES, Node, Objects, Pool, Replicas, Test, node_of, plugin};

pub const LIVES: u32 = 3;
/// Both the class's `standbyEvery` and its `nodeLossGrace`.
pub const INTERVAL: Duration = Duration::from_secs(2);

/// Each line has a time. It goes to the volume, and then to the node's own disk as a receipt.
const SCRIPT: &str = r#"while usleep 100000; do
  line="$EPOCHREALTIME $RANDOM"
  echo "$line" >>/data/log
  echo "$line" >>/receipts/$HOSTNAME
done &"#;

pub struct Site<'a> {
    pub test: &'a Test,
    pub primary: Node,
    pub standby: Node,
    pub pool: Pool,
    /// On the standby's node, this is a small disk if the case needs one.
    pub disk: String,
    pub receipts: String,
    pub claims: Vec<Claim>,
    pub replicas: Replicas,
    /// When the primary's Node was about to be deleted.
    pub given_up: Cell<Option<Timestamp>>,
}

impl<'a> Site<'a> {
    /// Returns at a random time after the standbys have become whole.
    pub fn open(test: &'a Test, case: Case, rng: &mut Rng) -> Result<Self> {
        product::wait_for_controllers()?;
        test.restore_later(product::wait_for_controllers);
        let (mut nodes, controllers) = (NODES, Component::Controller.ready_pods()?);
        rng.shuffle(&mut nodes);
        if case == Case::TwoLeaders {
            // Both must outlive the primary.
            nodes.sort_by_key(|node| controllers.iter().any(|pod| node_of(pod) == Some(node.0)));
        }
        let ([primary, standby, _], disk, receipts) = (nodes, test.unique_path(), test.unique_path());
        if case == Case::FullDisk {
            test.disk_of(standby, &disk, "128M", "mkfs.ext4 -q -m 0")?;
        }
        let pool = test.pool().at(&format!("{disk}/pool")).only_on(primary).create()?;
        test.pool().extending(&pool).at(&pool.path).only_on(standby).create()?;
        let interval = format!("{}s", INTERVAL.as_secs());
        let class = test.class().pool(&pool).parameter("standbyEvery", &interval).parameter("maxPause", "20s");
        let class = class.parameter("onNodeLoss", "failover").parameter("nodeLossGrace", &interval).create()?;
        let claim = |nth| {
            let claim = test.claim(&format!("data-db-{nth}"), &class).create()?;
            claim.insist_on(primary).map(|_| claim)
        };
        let claims = (0..LIVES).map(claim).collect::<Result<_>>()?;
        let pod =
            test.pod("db").volume("receipts", json!({"hostPath": {"path": receipts, "type": "DirectoryOrCreate"}}));
        let replicas = test.stateful_set(LIVES, &class, &["data"], pod, SCRIPT)?;
        (0..LIVES).try_for_each(|nth| replicas.ready(nth).map(drop))?;
        wait_standbys(test, Some(standby), Timestamp::now())?;
        std::thread::sleep(INTERVAL.mul_f64(rng.f64()));
        Ok(Self { test, primary, standby, pool, disk, receipts, claims, replicas, given_up: Cell::default() })
    }

    /// Deletes the claims and purges the old primaries, after which neither node may have anything left.
    pub fn close(&self, audit: &mut Audit) -> Result<()> {
        let namespace = self.test.namespace();
        for row in plugin::list("trash", namespace)? {
            let name = row["name"].as_str().context("an entry of the trash has no name")?;
            if row["node"] != self.primary.0 {
                audit.leaked.push(format!("the trash of {} has {name}, which is no old primary", row["node"]));
            }
            plugin::run(&["purge", name, "--yes"])?;
        }
        Objects::<StatefulSet>::within(namespace).delete("db")?;
        self.claims.iter().try_for_each(Claim::delete)?;
        let left = Audit::once_settled(|| {
            let traces = |node| Ok(self.pool.traces(node)?.into_iter().map(move |it| format!("{node} still has {it}")));
            let [primary, standby]: [Result<_>; 2] = [self.primary, self.standby].map(traces);
            Ok(Audit { leaked: primary?.chain(standby?).collect(), ..Audit::default() })
        })?;
        audit.leaked.extend(left.leaked);
        Ok(())
    }
}
