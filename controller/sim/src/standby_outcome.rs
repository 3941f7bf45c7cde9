//! The promises about standbys when a history has ended.

use holdfast_core::{
    model::{Phase, Volume, VolumeAttributes},
    settings::OnNodeLoss,
};
use holdfast_types::{NodeName, VolumeName};

use crate::{
    cluster::Cluster,
    invariants::promise,
    node::standby::Standby,
    setup::{GI, OLD_NODE},
    standby_checks::replica_of,
};

type Member<'a> = (&'a Volume, &'a VolumeAttributes);

impl Cluster {
    fn is_up(&self, node: &NodeName) -> bool {
        self.hosts[node].is_on && self.api.nodes.contains_key(node)
    }

    fn is_being_moved(&self, volume: &Volume) -> bool {
        self.api.moves.values().any(|it| !it.status.phase.has_ended() && volume.claim.as_ref() == Some(&it.spec.claim))
    }

    /// The volume, and the others of its replica.
    fn group_of<'a>(&'a self, own: &'a Volume) -> Vec<Member<'a>> {
        let replica = |it: &'a Volume| it.claim.as_ref().and_then(replica_of).filter(|_| it.phase == Phase::Bound);
        let belongs = |it: &'a Volume| it.name == own.name || replica(it).is_some_and(|it| Some(it) == replica(own));
        self.with_attrs().filter(|(it, _)| belongs(it)).collect()
    }

    /// The standbys that a PV names, and that an agent shows.
    fn standbys_of(&self, attrs: &VolumeAttributes) -> impl Iterator<Item = (&NodeName, &Standby)> {
        let nodes = attrs.standbys.iter().filter_map(|it| Some((self.api.nodes.get_key_value(&it.node)?.0, &it.id)));
        nodes
            .filter(|(node, _)| self.is_up(node))
            .filter_map(|(node, id)| Some((node, self.shown_on(node).standbys.get(id)?)))
    }
}

/// No standby or mirror on a node that runs is leaked.
pub fn audit(cluster: &Cluster, node: &NodeName) -> Result<(), String> {
    let disk = cluster.shown_on(node);
    let of = |name: &VolumeName| cluster.with_attrs().find(|(volume, _)| volume.name == *name);
    let is_moving = |name: &VolumeName| {
        cluster.api.moves.values().any(|it| !it.status.phase.has_ended() && it.status.volume.as_ref() == Some(name))
    };
    for (id, standby) in &disk.standbys {
        let name = standby.volume.name.parse().unwrap();
        let is_needed = match of(&name) {
            Some((volume, attrs)) => {
                let is_named = attrs.standbys.iter().any(|it| it.id == *id && it.node == *node);
                let is_seen = cluster.is_usable(volume, attrs) && cluster.disk_with(attrs).records.contains_key(&name);
                let is_silent =
                    !cluster.hosts[&attrs.place.node].is_on && cluster.api.nodes.contains_key(&attrs.place.node);
                is_silent || (is_named && (attrs.policy.has_standby() || !is_seen || cluster.ledger.is_out_of_date))
            }
            None => cluster.api.claims.values().any(|it| it.version.uid == standby.volume.claim_uid),
        };
        promise!(is_needed || is_moving(&name), "promise 2: standby {id} of {name} leaks on {node}");
    }
    for (id, name) in &disk.mirrors {
        let is_used = of(name).is_some_and(|(_, it)| it.policy.has_standby() && disk.id.as_ref() == Some(&it.disk));
        promise!(is_used || is_moving(name), "promise 2: mirror {id} of {name} leaks on {node}");
    }
    Ok(())
}

/// `is_told` says whether the object with this UID has had an Event of late.
pub fn check_outcome(cluster: &Cluster, is_told: impl Fn(&String) -> bool) -> Result<(), String> {
    let has_claim = |uid: &String| cluster.api.claims.values().any(|it| it.version.uid == *uid && !it.terminating);
    for it in cluster.ledger.standbys.failovers.iter().filter(|it| it.claim_uid.as_ref().is_some_and(has_claim)) {
        promise!(it.instant.is_some(), "promise 6: no Event names the instant that {} has failed over to", it.volume);
    }
    let in_service = cluster.with_attrs().filter(|(it, _)| it.claim_uid.as_ref().is_some_and(has_claim));
    for (volume, attrs) in in_service.filter(|(it, attrs)| it.phase == Phase::Bound && attrs.policy.has_standby()) {
        let (name, group) = (&volume.name, cluster.group_of(volume));
        promise!(!is_owed_a_failover(cluster, &group), "promise 5: {name} never fails over");
        let writes = cluster.disk_with(attrs).directories.get(attrs.directory.as_str()).map(|it| it.writes);
        let is_level = |(_, it): (_, &Standby)| it.stage.whole().is_some_and(|it| Some(it.writes) == writes);
        if !cluster.is_usable(volume, attrs) || !cluster.standbys_of(attrs).any(is_level) {
            promise!(!can_have_standbys(cluster, &group), "promise 5: {name} never gets a current standby");
            promise!(
                volume.claim_uid.as_ref().is_some_and(&is_told),
                "promise 6: {name} lacks a standby with no Event"
            );
        }
    }
    Ok(())
}

fn can_have_standbys(cluster: &Cluster, group: &[Member<'_>]) -> bool {
    let own = &group[0].1.place.node;
    let is_fit = |(volume, attrs): &Member<'_>| {
        let is_local_path = attrs.local_path.is_some();
        cluster.is_usable(volume, attrs) && !volume.terminating && !cluster.is_being_moved(volume) && !is_local_path
    };
    // A standby takes a little more than its volume's size.
    let needed: u64 = group.iter().map(|(volume, _)| volume.bytes + GI / 1024).sum();
    let will_do = |node: &NodeName| {
        let (host, disk) = (&cluster.hosts[node], cluster.shown_on(node));
        let is_expected = |(_, attrs): Member<'_>| attrs.place.node != *node || !cluster.is_absent(attrs);
        node != own
            && node.as_str() != OLD_NODE
            && host.is_on
            && host.mounted.is_some()
            && cluster.api.nodes[node].0.taints.is_empty()
            && cluster.with_attrs().all(is_expected)
            && disk.room() >= needed
            && group.iter().all(|(volume, _)| !disk.records.contains_key(&volume.name))
    };
    group.iter().all(|it| is_fit(it) && it.1.place.node == *own) && cluster.api.nodes.keys().any(will_do)
}

/// Whether its node is the one loss, and nothing is left to a person.
fn is_owed_a_failover(cluster: &Cluster, group: &[Member<'_>]) -> bool {
    let own = &group[0].1.place.node;
    let is_alone = cluster.with_attrs().all(|(_, it)| (it.place.node == *own) == cluster.is_absent(it))
        && cluster.ledger.deleted_nodes.iter().all(|node| node == own);
    let cuts = |attrs: &VolumeAttributes| {
        let wholes = cluster.standbys_of(attrs).filter_map(|(node, it)| Some((node, it.stage.whole()?.cut.id)));
        Vec::from_iter(wholes)
    };
    let is_ready = |(volume, attrs): &Member<'_>, cut| {
        let copies = cluster.disks.iter().filter(|it| it.records.contains_key(&volume.name));
        attrs.policy.on_node_loss == OnNodeLoss::Failover
            && attrs.policy.has_standby()
            && attrs.place.node == *own
            && !volume.terminating
            && copies.count() == 1
            && cuts(attrs).contains(cut)
    };
    !cluster.api.nodes.contains_key(own)
        && !cluster.hosts[own].is_on
        && is_alone
        && cuts(group[0].1).iter().any(|cut| group.iter().all(|it| is_ready(it, cut)))
}
