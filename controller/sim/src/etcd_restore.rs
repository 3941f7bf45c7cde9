//! State that comes back from the past: etcd is restored, or saved objects are applied again.

use std::time::Duration;

use holdfast_core::model::{Claim, Phase};
use tokio::time::Instant;

use crate::{
    api::Api,
    cluster::{Blindness, Cluster},
    node_fault::register,
    sim::Sim,
};

/// The watches are not told. The caller starts a new leader, and the old one goes on with what it has seen.
pub fn roll_back(cluster: &mut Cluster) {
    let Some(backup) = cluster.backup.clone() else { return };
    let now = std::mem::replace(&mut cluster.api, backup);
    (cluster.api.counter, cluster.api.born) = (now.counter, now.born);
    if cluster.blindness == Some(Blindness::Returns) {
        let returned = cluster.api.volumes.values().filter(|it| !now.volumes.contains_key(&it.name));
        cluster.hidden =
            returned.flat_map(|it| [Some(it.version.uid.clone()), it.claim_uid.clone()]).flatten().collect();
    }
    // The kubelets end what the cluster no longer knows, and start the rest afresh.
    cluster.api.pods.values_mut().for_each(|pod| pod.ready = false);
    cluster.api.nodes.values_mut().for_each(|(node, _)| node.taints.clear());
    for node in Vec::from_iter(cluster.api.nodes.keys().cloned()) {
        register(cluster, &node);
    }
    cluster.api.changes.clear();
    cluster.ledger.rolled_back_at = Some(Instant::now());
    cluster.ledger.is_out_of_date = true;
}

/// All but the Nodes is lost. The saved PVs come after the first delay and the claims after the second, with new UIDs.
pub fn apply_again(sim: &Sim, cluster: &mut Cluster, (volumes_after, claims_after): (Duration, Duration)) {
    let api = &mut cluster.api;
    let (volumes, claims) =
        (Vec::from_iter(api.objects.values().cloned()), Vec::from_iter(api.claims.values().cloned()));
    // A PV that is on its way for a lost claim looks like that of a deleted one. No pod has written to its volume.
    let unserved = claims.iter().filter(|it| it.volume.is_none()).filter_map(Claim::own_volume);
    api.given_up.extend(unserved.filter(|it| !api.volumes.contains_key(it) && !cluster.ledger.writes.contains_key(it)));
    api.lose_state();
    cluster.ledger.is_out_of_date = true;
    sim.later(volumes_after, move |cluster| {
        for mut object in volumes {
            let meta = &mut object.metadata;
            (meta.deletion_timestamp, object.status) = (None, None);
            meta.managed_fields.take_if(|_| cluster.blindness != Some(Blindness::Provenance));
            if !cluster.api.volumes.contains_key(&meta.name.as_ref().unwrap().parse().unwrap()) {
                cluster.api.add_volume(object);
            }
        }
    });
    sim.later(claims_after, move |cluster| {
        for claim in claims {
            if !cluster.api.claims.contains_key(&claim.key) {
                cluster.api.add_claim(Claim { terminating: false, holds: Vec::new(), ..claim });
            }
        }
    });
}

impl Api {
    fn lose_state(&mut self) {
        self.lose_snapshots();
        Vec::from_iter(self.pods.keys().cloned()).iter().for_each(|key| self.delete_pod(key, true));
        Vec::from_iter(self.claims.keys().cloned()).iter().for_each(|key| self.drop_claim(key));
        Vec::from_iter(self.volumes.keys().cloned()).iter().for_each(|name| self.drop_volume(name));
        for name in Vec::from_iter(self.moves.keys().cloned()) {
            self.edit_move(&name, |it| (it.terminating, it.has_finalizer) = (true, false));
        }
    }

    /// `kubectl holdfast repair`, for the PVs whose claim has another UID now.
    pub fn bind_again(&mut self) {
        let unbound = self.volumes.values().filter(|it| it.phase != Phase::Bound && !it.terminating);
        let pairs = unbound.filter_map(|volume| {
            let claim = self
                .claims
                .get(volume.claim.as_ref()?)
                .filter(|it| it.volume.as_deref() == Some(volume.name.as_str()))?;
            Some((volume.name.clone(), claim.version.uid.clone()))
        });
        for (name, uid) in Vec::from_iter(pairs) {
            self.edit_volume(&name, |object| {
                object.metadata.managed_fields = None;
                object.spec.as_mut().unwrap().claim_ref.as_mut().unwrap().uid = Some(uid);
            });
        }
    }
}
