//! What happens to machines and their Nodes.

use std::time::Duration;

use holdfast_core::{
    keys,
    model::{Node, Taint},
};
use holdfast_types::NodeName;
use tokio::time::Instant;

use crate::{
    leader,
    machine::{GI, Machine},
    truth::{Sim, Truth},
};

/// Nothing happens to the last, so that there is always somewhere to go.
pub const NODES: [&str; 3] = ["a", "b", "c"];

/// Some histories have this one too. Its pool path is local-path-provisioner's.
pub const OLD_NODE: &str = "d";
/// Selects the nodes of Holdfast's own pool.
pub const POOL_LABEL: &str = "pool";

#[derive(Clone, Debug)]
pub enum Mishap {
    PowerOff,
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
    Fill(Duration),
    TurnReadOnly(Duration),
    Cordon(Duration),
}

impl Mishap {
    pub fn befall(&self, sim: &Sim, truth: &mut Truth, node: NodeName) {
        let machine = truth.machines.get_mut(&node).unwrap();
        match *self {
            Self::PowerOff => {
                (machine.is_on, machine.off_since) = (false, Instant::now());
                leader::detach(truth, &node);
            }
            Self::DeleteNode => {
                truth.api.drop_node(&node);
                truth.ledger.deleted_nodes.insert(node);
            }
            Self::Vanish => {
                [Self::PowerOff, Self::DeleteNode].iter().for_each(|it| it.befall(sim, truth, node.clone()))
            }
            Self::Boot => {
                machine.is_on = true;
                register(truth, &node);
                Self::RestartAgent(truth.delay(Duration::from_secs(10))).befall(sim, truth, node);
            }
            Self::Replace => {
                leader::detach(truth, &node);
                build_machine(truth, &node);
                let pods = truth.api.pods.values().filter(|pod| pod.node.as_ref() == Some(&node) && pod.ready);
                for key in pods.map(|pod| pod.key.clone()).collect::<Vec<_>>() {
                    truth.api.edit_pod(&key, |pod| pod.ready = false);
                }
                Self::Boot.befall(sim, truth, node);
            }
            Self::Unmount | Self::MountFirstDisk => {
                machine.mounted = matches!(self, Self::MountFirstDisk).then_some(machine.first_disk);
                truth.ring(&node);
            }
            Self::Relabel => truth.api.edit_node(&node, |it| {
                let other = if it.labels[keys::HOSTNAME] == node.as_str() { "-renamed" } else { "" };
                it.labels.insert(keys::HOSTNAME.to_owned(), format!("{node}{other}"));
            }),
            Self::Forget => {
                let is_down = !machine.is_on;
                let with_attrs = truth.api.volumes.values().filter_map(|it| Some((it.name.clone(), it.attrs()?)));
                let lost =
                    with_attrs.filter(|(_, attrs)| attrs.place.node == node && (is_down || truth.is_absent(attrs)));
                for name in lost.map(|(name, _)| name).collect::<Vec<_>>() {
                    truth.api.annotate_volume(&name, [(keys::FORGOTTEN, Some("true".to_owned()))].into(), false);
                    truth.ledger.forgotten.insert(name);
                }
            }
            Self::Hang(length) => {
                machine.hung_until = Instant::now() + length;
                truth.ring(&node);
                sim.later(length, move |truth| truth.ring(&node));
            }
            Self::Fill(length) | Self::TurnReadOnly(length) => {
                let (disk, is_filled) = (machine.shown(), matches!(self, Self::Fill(_)));
                let set = move |truth: &mut Truth, is_sick| {
                    let disk = &mut truth.disks[disk];
                    *(if is_filled { &mut disk.is_full } else { &mut disk.is_read_only }) = is_sick;
                    truth.ring(&node);
                };
                set(truth, true);
                sim.later(length, move |truth| set(truth, false));
            }
            Self::Cordon(length) => {
                let cordon =
                    Taint { key: Taint::CORDON.to_owned(), value: String::new(), effect: "NoSchedule".to_owned() };
                truth.api.edit_node(&node, |it| it.taints = vec![cordon]);
                sim.later(length, move |truth| truth.api.edit_node(&node, |it| it.taints.clear()));
            }
            Self::RestartAgent(length) => {
                leader::detach(truth, &node);
                leader::attach_after(sim, node, length);
            }
        }
    }
}

pub fn build_machine(truth: &mut Truth, name: &NodeName) {
    let size = NODES.into_iter().zip([3 * GI, 6 * GI]).find(|it| it.0 == name.as_str()).map_or(100 * GI, |it| it.1);
    let (id, root_disk, disk) = (truth.api.fresh(), truth.new_disk(size), truth.new_disk(size));
    let first_disk = truth.machines.get(name).map_or(disk, |old| old.first_disk);
    let hung_until = Instant::now();
    let machine = Machine {
        id,
        is_on: true,
        off_since: hung_until,
        hung_until,
        leader: None,
        root_disk,
        mounted: Some(disk),
        first_disk,
    };
    truth.machines.insert(name.clone(), machine);
}

pub fn register(truth: &mut Truth, name: &NodeName) {
    let machine_id = truth.machines[name].id.clone();
    if truth.api.nodes.contains_key(name) {
        return truth.api.edit_node(name, |node| node.machine_id = machine_id);
    }
    let pool = if name.as_str() == OLD_NODE { "old" } else { "own" };
    let node = Node {
        name: name.clone(),
        uid: truth.api.fresh(),
        labels: [(keys::HOSTNAME.to_owned(), name.to_string()), (POOL_LABEL.to_owned(), pool.to_owned())].into(),
        annotations: [].into(),
        created: 0,
        machine_id,
        ready: true,
        pressure: None,
        max_pods: 110,
        taints: Vec::new(),
    };
    truth.api.put_node(node);
}
