//! The faults that befall hosts and their Nodes.

use std::time::Duration;

use holdfast_core::{
    keys,
    model::{Node, Taint},
    reconcile::failover::OUT_OF_SERVICE,
};
use holdfast_types::NodeName;
use tokio::time::Instant;

use crate::{
    cluster::Cluster,
    leader,
    node::host::Host,
    setup::{GI, NODES, OLD_NODE, POOL_LABEL},
    sim::Sim,
};

#[derive(Clone, Debug)]
pub enum NodeFault {
    PowerOff,
    /// Nothing reaches it for so long, and its pods go on.
    Partition(Duration),
    /// The power is cut, and the Node has the taint that says so until it boots.
    OutOfService,
    DeleteNode,
    /// The power is cut and the Node is deleted.
    Vanish,
    /// The machine boots, and registers a Node if there is none.
    Boot,
    /// Another machine takes the name, with a blank disk.
    Replace,
    Unmount,
    MountFirstDisk,
    Relabel,
    /// `kubectl holdfast forget`.
    Forget,
    Hang(Duration),
    RestartAgent(Duration),
    /// It stops as if Holdfast were being removed. The controller goes on, which is the harder case.
    RemoveAgent(Duration),
    Fill(Duration),
    TurnReadOnly(Duration),
    Cordon(Duration),
    /// It has the label for that for so long.
    Retire(Duration),
}

impl NodeFault {
    pub fn inject(&self, sim: &Sim, cluster: &mut Cluster, node: NodeName) {
        let host = cluster.hosts.get_mut(&node).unwrap();
        match *self {
            Self::PowerOff => {
                (host.is_on, host.off_since) = (false, Instant::now());
                host.unseen_mounts = None;
                leader::detach(cluster, &node);
            }
            Self::Partition(_) if !host.is_on => {}
            Self::Partition(length) => {
                let directories = cluster.shown_on(&node).directories.keys();
                let mounts = directories.filter(|it| cluster.is_mounted(&node, it)).cloned().collect();
                Self::PowerOff.inject(sim, cluster, node.clone());
                cluster.hosts.get_mut(&node).unwrap().unseen_mounts = Some(mounts);
                let own_sim = sim.clone();
                sim.later(length, move |cluster| {
                    let host = cluster.hosts.get_mut(&node).unwrap();
                    if host.unseen_mounts.take().is_some() {
                        host.is_on = true;
                        register(cluster, &node);
                        leader::attach_after(&own_sim, node, Duration::ZERO);
                    }
                });
            }
            Self::OutOfService => {
                Self::PowerOff.inject(sim, cluster, node.clone());
                let taint =
                    Taint { key: OUT_OF_SERVICE.to_owned(), value: String::new(), effect: "NoExecute".to_owned() };
                cluster.api.edit_node(&node, |it| it.taints.push(taint));
                let pods = cluster.api.pods.values().filter(|pod| pod.node.as_ref() == Some(&node));
                Vec::from_iter(pods.map(|pod| pod.key.clone()))
                    .iter()
                    .for_each(|key| cluster.api.delete_pod(key, true));
            }
            Self::DeleteNode => {
                cluster.api.drop_node(&node);
                cluster.ledger.deleted_nodes.insert(node);
            }
            Self::Vanish => {
                [Self::PowerOff, Self::DeleteNode].iter().for_each(|it| it.inject(sim, cluster, node.clone()))
            }
            Self::Boot => {
                (host.is_on, host.unseen_mounts) = (true, None);
                if cluster.api.nodes.get(&node).is_some_and(|it| it.0.has_taint(OUT_OF_SERVICE)) {
                    cluster.api.edit_node(&node, |it| it.taints.retain(|taint| taint.key != OUT_OF_SERVICE));
                    cluster.ledger.standbys.out_of_service.insert(node.clone(), Instant::now());
                }
                register(cluster, &node);
                Self::RestartAgent(cluster.delay(Duration::from_secs(10))).inject(sim, cluster, node);
            }
            Self::Replace => {
                leader::detach(cluster, &node);
                build_host(cluster, &node);
                let pods = cluster.api.pods.values().filter(|pod| pod.node.as_ref() == Some(&node) && pod.ready);
                for key in pods.map(|pod| pod.key.clone()).collect::<Vec<_>>() {
                    cluster.api.edit_pod(&key, |pod| pod.ready = false);
                }
                Self::Boot.inject(sim, cluster, node);
            }
            Self::Unmount | Self::MountFirstDisk => {
                host.mounted = matches!(self, Self::MountFirstDisk).then_some(host.first_disk);
                cluster.ring(&node);
            }
            Self::Relabel => cluster.api.edit_node(&node, |it| {
                let other = if it.labels[keys::HOSTNAME] == node.as_str() { "-renamed" } else { "" };
                it.labels.insert(keys::HOSTNAME.to_owned(), format!("{node}{other}"));
            }),
            Self::Forget => {
                let is_down = !host.is_on;
                let with_attrs = cluster.api.volumes.values().filter_map(|it| Some((it.name.clone(), it.attrs()?)));
                let lost =
                    with_attrs.filter(|(_, attrs)| attrs.place.node == node && (is_down || cluster.is_absent(attrs)));
                for name in lost.map(|(name, _)| name).collect::<Vec<_>>() {
                    cluster.api.annotate_volume(&name, [(keys::FORGOTTEN, Some("true".to_owned()))].into(), false);
                    cluster.ledger.forgotten.insert(name);
                }
            }
            Self::Hang(length) => {
                host.hung_until = Instant::now() + length;
                cluster.ring(&node);
                sim.later(length, move |cluster| cluster.ring(&node));
            }
            Self::Fill(length) | Self::TurnReadOnly(length) => {
                let (disk, is_filled) = (host.shown(), matches!(self, Self::Fill(_)));
                let set = move |cluster: &mut Cluster, is_sick| {
                    let disk = &mut cluster.disks[disk];
                    *(if is_filled { &mut disk.is_full } else { &mut disk.is_read_only }) = is_sick;
                    cluster.ring(&node);
                };
                set(cluster, true);
                sim.later(length, move |cluster| set(cluster, false));
            }
            Self::Cordon(length) => {
                let cordon =
                    Taint { key: Taint::CORDON.to_owned(), value: String::new(), effect: "NoSchedule".to_owned() };
                cluster.api.edit_node(&node, |it| it.taints.push(cordon));
                let uncordon = |it: &mut Node| it.taints.retain(|taint| taint.key != Taint::CORDON);
                sim.later(length, move |cluster| cluster.api.edit_node(&node, uncordon));
            }
            Self::Retire(length) => {
                cluster.api.edit_node(&node, |it| drop(it.labels.insert(keys::RETIRE.to_owned(), "true".to_owned())));
                sim.later(length, move |cluster| {
                    cluster.api.edit_node(&node, |it| drop(it.labels.remove(keys::RETIRE)))
                });
            }
            Self::RemoveAgent(length) => {
                if host.is_on && host.hung_until <= Instant::now() {
                    cluster.revoke_seals(&node);
                }
                Self::RestartAgent(length).inject(sim, cluster, node);
            }
            Self::RestartAgent(length) => {
                host.restart_agent();
                leader::detach(cluster, &node);
                leader::attach_after(sim, node, length);
            }
        }
    }
}

pub fn build_host(cluster: &mut Cluster, name: &NodeName) {
    let size = NODES.into_iter().zip([3 * GI, 6 * GI]).find(|it| it.0 == name.as_str()).map_or(100 * GI, |it| it.1);
    let (id, root_disk, disk) = (cluster.api.fresh(), cluster.new_disk(size), cluster.new_disk(size));
    let first_disk = cluster.hosts.get(name).map_or(disk, |old| old.first_disk);
    let hung_until = Instant::now();
    let host = Host {
        id,
        is_on: true,
        off_since: hung_until,
        unseen_mounts: None,
        hung_until,
        leader: None,
        root_disk,
        mounted: Some(disk),
        first_disk,
        transfers: Default::default(),
    };
    cluster.hosts.insert(name.clone(), host);
}

pub fn register(cluster: &mut Cluster, name: &NodeName) {
    let machine_id = cluster.hosts[name].id.clone();
    if cluster.api.nodes.contains_key(name) {
        return cluster.api.edit_node(name, |node| node.machine_id = machine_id);
    }
    let pool = if name.as_str() == OLD_NODE { "old" } else { "own" };
    let node = Node {
        name: name.clone(),
        uid: cluster.api.fresh(),
        labels: [(keys::HOSTNAME.to_owned(), name.to_string()), (POOL_LABEL.to_owned(), pool.to_owned())].into(),
        annotations: [].into(),
        created: 0,
        machine_id,
        ready: true,
        pressure: None,
        max_pods: 110,
        taints: Vec::new(),
        terminating: false,
    };
    cluster.api.put_node(node);
}
