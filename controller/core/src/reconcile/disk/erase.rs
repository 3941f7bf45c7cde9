//! Who erases a disk's condemned data: one helper pod at a time, or the agent where a helper will not do.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use holdfast_types::{VolumeName, text::printable, util::backoff};
use tokio::time::Instant;

use crate::{
    model::{Cache, Erasure, Helper, HelperState, ObjectKey, Place, Pod, Report},
    runtime::{Event, Reason, memory::ErasureMemory},
    settings::Cleanup,
};

/// For a helper to start. One that runs has no limit.
const START_DEADLINE: Duration = Duration::from_secs(60);

/// A helper bypasses the scheduler, so on a node with fewer free slots it could take one that was just given to
/// a user's pod, which the kubelet would then reject.
const SPARE_POD_SLOTS: u64 = 3;

const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(120);

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    pub by_agent: BTreeSet<VolumeName>,
    /// If there are any, a helper is started.
    pub by_new_helper: BTreeSet<VolumeName>,
    /// With its UID.
    pub remove_helper: Option<(ObjectKey, String)>,
    pub events: Vec<Event>,
    pub recheck: Option<Duration>,
}

/// `report` is absent while the agent is. It must be no older than `pod`, the disk's helper.
pub fn plan(
    cache: &Cache,
    place: &Place,
    report: Option<&Report>,
    pod: Option<&Pod>,
    memory: &mut ErasureMemory,
    now: Instant,
) -> Plan {
    let no_erasures = BTreeMap::new();
    let erasures = report.map_or(&no_erasures, |report| &report.erasures);
    memory.by_agent.retain(|volume, _| erasures.contains_key(volume));
    memory.assigned.retain(|volume| erasures.contains_key(volume));

    let mut planner = Planner { cache, place, memory, now, plan: Plan::default() };
    let for_helper = planner.sort(erasures);
    planner.direct_helper(for_helper, pod);
    planner.direct_agent(erasures);
    planner.plan
}

struct Planner<'a> {
    cache: &'a Cache,
    place: &'a Place,
    memory: &'a mut ErasureMemory,
    now: Instant,
    plan: Plan,
}

impl Planner<'_> {
    /// Notes which volumes are the agent's, and returns the rest.
    fn sort(&mut self, erasures: &BTreeMap<VolumeName, Erasure>) -> BTreeSet<VolumeName> {
        let (node, mut for_helper) = (&self.place.node, BTreeSet::new());
        for (name, erasure) in erasures {
            let volume = self.cache.volumes.get(name);
            if volume.is_some_and(|it| !it.deletes && it.attrs().is_none_or(|attrs| attrs.place == *self.place)) {
                let message =
                    "Erasing began while the reclaim policy was Delete, and Retain cannot bring the data back";
                self.warn(name, Reason::Erasing, message.to_owned());
            }
            let attrs = volume.and_then(|volume| volume.attrs());
            match erasure {
                Erasure::Failed(why) => {
                    self.warn(name, Reason::VolumeFailedDelete, format!("The agent on node {node} {why}"));
                    self.memory.by_agent.entry(name.clone()).or_insert((1, self.now + FIRST_RETRY));
                }
                _ if self.memory.by_agent.contains_key(name) => {}
                Erasure::Waiting if attrs.is_some_and(|attrs| attrs.policy.cleanup == Cleanup::HelperPod) => {
                    for_helper.insert(name.clone());
                }
                Erasure::Waiting | Erasure::Running => self.leave_to_agent(name),
            }
        }
        for_helper
    }

    fn direct_helper(&mut self, volumes: BTreeSet<VolumeName>, pod: Option<&Pod>) {
        let state = pod.and_then(|pod| Some(&pod.helper.as_ref()?.state));
        let is_overdue = self.keep_time(match state {
            Some(HelperState::Starting) => true,
            Some(HelperState::Running) => false,
            // A finished helper can linger, under someone's finalizer, and keep its successor's name taken.
            _ => !volumes.is_empty(),
        });
        let refusal = self.memory.refusal.take();
        match state {
            _ if is_overdue => self.fall_back(&volumes, &format!("it did not start within {START_DEADLINE:?}")),
            None => match refusal.or_else(|| self.node_obstacle()) {
                Some(why) => self.fall_back(&volumes, &why),
                None => {
                    self.announce_helper(&volumes);
                    self.plan.by_new_helper = volumes;
                }
            },
            // Its end would never be reported. It is left to run, since it may be doing well.
            Some(HelperState::Running) if !self.node_is_ready() => {
                return self.fall_back(&volumes, "the node is not Ready");
            }
            Some(HelperState::Starting | HelperState::Running) => return self.announce_helper(&volumes),
            Some(HelperState::CannotStart(why)) => self.fall_back(&volumes, why),
            Some(HelperState::Failed { exit_code, log }) => self.report_failure(&volumes, *exit_code, log),
            Some(HelperState::Succeeded) => {
                let missed = volumes.intersection(&self.memory.assigned).cloned().collect();
                self.fall_back(
                    &missed,
                    "the last one did not see this data; the kubelet may see other files than the agent",
                );
            }
        }
        if let Some(pod) = pod {
            self.memory.assigned.clear();
            self.plan.remove_helper = Some((pod.key.clone(), pod.uid.clone()));
        }
    }

    /// Runs the clock while a helper is awaited, and says whether its time is up.
    fn keep_time(&mut self, is_awaited: bool) -> bool {
        let since = self.memory.starting_since.take().unwrap_or(self.now);
        let time_left = (since + START_DEADLINE).saturating_duration_since(self.now);
        if is_awaited && !time_left.is_zero() {
            self.memory.starting_since = Some(since);
            self.recheck_in(time_left);
        }
        is_awaited && time_left.is_zero()
    }

    fn announce_helper(&mut self, volumes: &BTreeSet<VolumeName>) {
        let message =
            format!("Helper pod {} on node {} is erasing the data", Helper::pod_name(self.place), self.place.node);
        volumes.iter().for_each(|name| self.tell(name, Reason::Erasing, false, message.clone()));
    }

    fn node_is_ready(&self) -> bool {
        self.cache.nodes.get(&self.place.node).is_some_and(|node| node.ready)
    }

    fn node_obstacle(&self) -> Option<String> {
        let Some(node) = self.cache.nodes.get(&self.place.node).filter(|node| node.ready) else {
            return Some("the node is not Ready".to_owned());
        };
        let pods = self.cache.pods_on(&node.name).filter(|pod| !pod.finished).count() as u64;
        let crowded = || {
            (pods + SPARE_POD_SLOTS > node.max_pods)
                .then(|| format!("the node runs {pods} of at most {} pods", node.max_pods))
        };
        let hidden =
            self.cache.is_hidden_from_kubelet(self.place).then(|| "its kubelet cannot see the path".to_owned());
        node.pressure.map(|pressure| format!("the node has {pressure}")).or_else(crowded).or(hidden)
    }

    fn fall_back(&mut self, volumes: &BTreeSet<VolumeName>, why: &str) {
        let message =
            format!("No helper pod can work on node {} ({why}), so the agent erases the data", self.place.node);
        for name in volumes {
            self.warn(name, Reason::HelperUnavailable, message.clone());
            self.leave_to_agent(name);
        }
    }

    /// The agent makes the further attempts, so that data which is stuck for days costs no more pods.
    fn report_failure(&mut self, volumes: &BTreeSet<VolumeName>, exit_code: i32, log: &str) {
        let own_line = |name| log.lines().find_map(|line| line.strip_prefix(&format!("{name}: ")));
        let names_volumes =
            log.lines().filter_map(|line| line.split_once(": ")).any(|(name, _)| name.parse::<VolumeName>().is_ok());
        for name in volumes {
            let why = match own_line(name) {
                Some(line) => line,
                // It came after the helper's last look.
                None if names_volumes => continue,
                None => log.lines().last().unwrap_or_default(),
            };
            let (node, why) = (&self.place.node, printable(why, 700));
            let message =
                format!("The helper pod on node {node} exited with code {exit_code}: {why}. The agent keeps trying");
            self.warn(name, Reason::VolumeFailedDelete, message);
            self.leave_to_agent(name);
        }
    }

    fn leave_to_agent(&mut self, name: &VolumeName) {
        self.tell(name, Reason::Erasing, false, format!("The agent on node {} is erasing the data", self.place.node));
        self.memory.by_agent.insert(name.clone(), (0, self.now));
    }

    fn direct_agent(&mut self, erasures: &BTreeMap<VolumeName, Erasure>) {
        let mut earliest = None::<Instant>;
        for (name, (attempts, due)) in &mut self.memory.by_agent {
            if erasures.get(name) == Some(&Erasure::Running) {
                continue;
            }
            if *due <= self.now {
                *attempts = attempts.saturating_add(1);
                *due = self.now + backoff(*attempts, FIRST_RETRY, LONGEST_RETRY);
                self.plan.by_agent.insert(name.clone());
            }
            earliest = Some(earliest.map_or(*due, |earliest| earliest.min(*due)));
        }
        if let Some(due) = earliest {
            self.recheck_in(due - self.now);
        }
    }

    fn recheck_in(&mut self, wait: Duration) {
        self.plan.recheck = Some(self.plan.recheck.map_or(wait, |other| other.min(wait)));
    }

    fn warn(&mut self, name: &VolumeName, reason: Reason, message: String) {
        self.tell(name, reason, true, message);
    }

    /// A node has no say about the volumes of another, so what it calls a volume may be told to the Node alone.
    fn tell(&mut self, name: &VolumeName, reason: Reason, warning: bool, message: String) {
        let volume =
            self.cache.volumes.get(name).filter(|it| it.attrs().is_some_and(|attrs| attrs.place == *self.place));
        match (volume, self.cache.nodes.get(&self.place.node)) {
            (Some(volume), _) => self.plan.events.push(Event { warning, ..Event::normal(volume, reason, message) }),
            (None, Some(node)) if warning => self.plan.events.push(Event::warning(node, reason, message)),
            (None, _) => {}
        }
    }
}
