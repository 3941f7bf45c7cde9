//! What a history is made of.

use std::time::Duration;

use holdfast_proto::{NodeName, VolumeName};
use proptest::{collection::vec, prelude::*, sample::select};
use tokio::time::{Instant, sleep};

use super::{
    api::key,
    leader::{self, CLASSES, WATCHES},
    machine::Machine,
    truth::{Sim, Truth},
};
use crate::{
    keys,
    model::{Node, StatefulSet},
};

/// Nothing happens to the last, so that there is always somewhere to go.
const NODES: [&str; 3] = ["a", "b", "c"];
/// Few, so that they are reused.
const CLAIMS: [&str; 3] = ["x", "y", "z"];

#[derive(Clone, Debug)]
pub struct History {
    /// Chooses every delay and loss, and the order of Kubernetes's moves.
    pub seed: u64,
    replicas: i64,
    templates: usize,
    is_ordered: bool,
    /// Each with the pause before it.
    pub actions: Vec<(Duration, Action)>,
}

#[derive(Clone, Debug)]
pub enum Action {
    /// A claim of this name and class, and a pod that uses it.
    Claim(&'static str, &'static str),
    DeleteClaim(&'static str),
    RestartPods,
    /// A tenant rewrites `selected-node`.
    Retarget(&'static str, &'static str),
    /// A tenant's claim names the PV at this position, which is another's.
    Covet(usize),
    Retain(usize),
    DeleteVolume(usize),
    OnNode(&'static str, Mishap),
    /// The old leader goes on for this long. Zero is a crash.
    NewLeader(Duration),
    FreezeWatch(usize, Duration),
    FlakyNetwork(Duration),
    StallKubernetes(Duration),
}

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
}

impl History {
    pub fn any() -> impl Strategy<Value = Self> {
        let pause = select(&[0, 3, 15, 50, 200, 1_000, 10_000, 60_000, 120_010, 200_000][..]);
        let actions = vec((pause.prop_map(Duration::from_millis), Action::any()), 1..24);
        (any::<u64>().no_shrink(), 0..=3i64, 1..=2usize, any::<bool>(), actions).prop_map(
            |(seed, replicas, templates, is_ordered, actions)| Self { seed, replicas, templates, is_ordered, actions },
        )
    }

    pub fn set_the_stage(&self, truth: &mut Truth) {
        for name in NODES.map(|name| name.parse::<NodeName>().unwrap()) {
            build_machine(truth, &name);
            register(truth, &name);
        }
        let templates = ["data", "log"][..self.templates].iter().map(ToString::to_string).collect();
        let (uid, ordinals) = (truth.api.fresh(), 0..self.replicas);
        truth.api.stateful_set = Some(StatefulSet { key: key("db"), uid, ordinals, templates });
        truth.is_ordered = self.is_ordered;
    }
}

impl Action {
    fn any() -> impl Strategy<Value = Self> {
        use Mishap::{Boot, DeleteNode, Forget, MountFirstDisk, PowerOff, Relabel, Replace, Unmount, Vanish};
        let length = || select(&[0, 1, 10, 90, 300][..]).prop_map(Duration::from_secs);
        let mishap = prop_oneof![
            8 => select(vec![Boot, Boot, PowerOff, DeleteNode, Vanish, Replace, Unmount, MountFirstDisk, Relabel, Forget]),
            1 => length().prop_map(Mishap::Hang),
            1 => length().prop_map(Mishap::RestartAgent),
        ];
        let claim = || select(&CLAIMS[..]);
        prop_oneof![
            8 => (claim(), select(&CLASSES[..])).prop_map(|(name, class)| Self::Claim(name, class)),
            6 => claim().prop_map(Self::DeleteClaim),
            1 => Just(Self::RestartPods),
            1 => (claim(), select(&NODES[..])).prop_map(|(name, node)| Self::Retarget(name, node)),
            1 => (0..8usize).prop_map(Self::Covet),
            2 => (0..8usize).prop_map(Self::Retain),
            1 => (0..8usize).prop_map(Self::DeleteVolume),
            10 => (select(&NODES[..2]), mishap).prop_map(|(node, mishap)| Self::OnNode(node, mishap)),
            3 => length().prop_map(Self::NewLeader),
            4 => (0..WATCHES, length()).prop_map(|(watch, length)| Self::FreezeWatch(watch, length)),
            2 => length().prop_map(Self::FlakyNetwork),
            1 => length().prop_map(Self::StallKubernetes),
        ]
    }

    pub fn perform(&self, sim: &Sim) {
        sim.peek(|truth| truth.trace(format_args!("*** {self:?}")));
        match self {
            Self::NewLeader(overlap) => leader::start(sim, *overlap),
            _ => sim.step(|truth| self.change(sim, truth)),
        }
    }

    fn change(&self, sim: &Sim, truth: &mut Truth) {
        let api = &mut truth.api;
        let names: Vec<VolumeName> = api.volumes.keys().cloned().collect();
        let nth = |position: usize| names.get(position.checked_rem(names.len())?);
        match *self {
            Self::Claim(name, class) => {
                let key = key(name);
                if !api.claims.contains_key(&key) && !api.pods.contains_key(&key) {
                    api.create_claim(&key, class);
                    api.create_pod(&key, vec![key.clone()], false);
                }
            }
            Self::DeleteClaim(name) => {
                api.delete_pod(&key(name), false);
                api.edit_claim(&key(name), |claim| claim.terminating = true);
            }
            Self::RestartPods => {
                let running: Vec<_> = api.pods.values().filter(|pod| pod.ready).map(|pod| pod.key.clone()).collect();
                running.iter().for_each(|key| api.edit_pod(key, |pod| pod.ready = false));
            }
            Self::Retarget(name, node) => api.select_node(&key(name), Some(&node.parse().unwrap())),
            Self::Covet(position) => {
                let Some(volume) = nth(position) else { return };
                let key = key(&format!("data-thief-{}", api.fresh()));
                api.create_claim(&key, "recreate");
                api.edit_claim(&key, |claim| (claim.volume, claim.request) = (Some(volume.to_string()), None));
            }
            Self::Retain(position) => nth(position).iter().for_each(|name| api.annotate_volume(name, [].into(), true)),
            Self::DeleteVolume(position) => nth(position).iter().for_each(|name| api.delete_volume(name)),
            Self::OnNode(node, ref mishap) => mishap.befall(sim, truth, node.parse().unwrap()),
            Self::FreezeWatch(watch, length) => {
                truth.leaders.values_mut().for_each(|leader| leader.frozen_until[watch] = Instant::now() + length);
            }
            Self::FlakyNetwork(length) => truth.flaky_until = Instant::now() + length,
            Self::StallKubernetes(length) => truth.stalled_until = Instant::now() + length,
            Self::NewLeader(_) => {}
        }
    }
}

impl Mishap {
    fn befall(&self, sim: &Sim, truth: &mut Truth, node: NodeName) {
        let machine = truth.machines.get_mut(&node).unwrap();
        match *self {
            Self::PowerOff => {
                machine.is_on = false;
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
                let homes = truth.api.volumes.values().filter_map(|it| Some((it.name.clone(), it.home()?)));
                let lost = homes.filter(|(_, home)| home.place.node == node && (is_down || truth.is_absent(home)));
                for name in lost.map(|(name, _)| name).collect::<Vec<_>>() {
                    truth.api.annotate_volume(&name, [(keys::FORGOTTEN, Some("true".to_owned()))].into(), false);
                    truth.ledger.forgotten.insert(name);
                }
            }
            Self::Hang(length) => {
                machine.hung_until = Instant::now() + length;
                truth.ring(&node);
                let sim = sim.clone();
                tokio::task::spawn_local(async move {
                    sleep(length).await;
                    sim.peek(|truth| truth.ring(&node));
                });
            }
            Self::RestartAgent(length) => {
                leader::detach(truth, &node);
                leader::attach_after(sim, node, length);
            }
        }
    }
}

fn build_machine(truth: &mut Truth, name: &NodeName) {
    let (id, root_disk, disk) = (truth.api.fresh(), truth.new_disk(), truth.new_disk());
    let first_disk = truth.machines.get(name).map_or(disk, |old| old.first_disk);
    let hung_until = Instant::now();
    let machine = Machine { id, is_on: true, hung_until, leader: None, root_disk, mounted: Some(disk), first_disk };
    truth.machines.insert(name.clone(), machine);
}

fn register(truth: &mut Truth, name: &NodeName) {
    let machine_id = truth.machines[name].id.clone();
    if truth.api.nodes.contains_key(name) {
        return truth.api.edit_node(name, |node| node.machine_id = machine_id);
    }
    let node = Node {
        name: name.clone(),
        uid: truth.api.fresh(),
        labels: [(keys::HOSTNAME.to_owned(), name.to_string())].into(),
        annotations: [].into(),
        machine_id,
        ready: true,
        pressure: None,
        max_pods: 110,
    };
    truth.api.put_node(node);
}
