//! Freezes and thaws the cgroups of pods, and keeps the notes of which those are.

use std::{
    fs, io,
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use super::PauseError;

/// Has an empty file for each paused pod, named by its UID. The name holds the format's version.
const NOTES: &str = "paused-v1";
const SOCKET: &str = "guard.sock";
/// With the systemd driver and a cgroup root of its own, the kubelet puts pods four levels down.
const MAX_DEPTH: usize = 6;

/// The node's cgroups, and the directory that the agent shares with its guard.
#[derive(Clone, Debug)]
pub struct Freezer {
    cgroups: PathBuf,
    run_dir: PathBuf,
    /// Until then, a guard that does not answer may be starting.
    guard_due: Instant,
}

/// The UID in the name of a pod's cgroup, as either cgroup driver spells it.
fn pod_of(name: &str) -> Option<String> {
    let uid = match name.strip_suffix(".slice") {
        Some(slice) => slice.rsplit_once("-pod")?.1.replace('_', "-"),
        None => name.strip_prefix("pod")?.to_owned(),
    };
    (uid.len() >= 32 && uid.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')).then_some(uid)
}

/// Never looks into a pod's cgroup, where the pod itself may choose the names.
fn find_pods(dir: &Path, depth: usize, found: &mut Vec<(String, PathBuf)>) {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
        match entry.file_name().to_str().and_then(pod_of) {
            Some(uid) => found.push((uid, entry.path())),
            None if depth < MAX_DEPTH => find_pods(&entry.path(), depth + 1, found),
            None => {}
        }
    }
}

fn has_line(cgroup: &Path, file: &str, line: &str) -> io::Result<bool> {
    Ok(fs::read_to_string(cgroup.join(file))?.lines().any(|it| it == line))
}

fn unless_gone(outcome: io::Result<()>) -> io::Result<()> {
    let is_gone = |error: &io::Error| {
        error.kind() == io::ErrorKind::NotFound || error.raw_os_error() == Some(rustix::io::Errno::NODEV.raw_os_error())
    };
    outcome.or_else(|error| if is_gone(&error) { Ok(()) } else { Err(error) })
}

fn set_frozen(cgroup: &Path, value: &str) -> io::Result<()> {
    io::Write::write_all(&mut fs::File::options().write(true).open(cgroup.join("cgroup.freeze"))?, value.as_bytes())
}

/// The cgroups of some pods.
pub(super) struct Targets(Vec<(String, PathBuf)>);

impl Targets {
    pub fn are_frozen(&self) -> io::Result<bool> {
        self.0.iter().try_fold(true, |all, (_, cgroup)| Ok(all && has_line(cgroup, "cgroup.events", "frozen 1")?))
    }
}

impl Freezer {
    /// The node's `/` is at `host_root`, or at least its `/sys/fs/cgroup` is below that. `run_dir` must outlast the pod.
    pub fn new(host_root: &Path, run_dir: &Path) -> Self {
        Self { cgroups: host_root.join("sys/fs/cgroup"), run_dir: run_dir.to_owned(), guard_due: Instant::now() }
    }

    /// For an agent whose guard's container starts after its own.
    #[must_use]
    pub fn expecting_guard_within(self, time: Duration) -> Self {
        Self { guard_due: Instant::now() + time, ..self }
    }

    pub(crate) fn is_guard_starting(&self) -> bool {
        Instant::now() < self.guard_due && UnixStream::connect(self.socket()).is_err()
    }

    pub(super) fn socket(&self) -> PathBuf {
        self.run_dir.join(SOCKET)
    }

    /// A node that has both versions mounts the second below the first.
    fn root(&self) -> Result<PathBuf, PauseError> {
        let mounts = [self.cgroups.clone(), self.cgroups.join("unified")];
        let root = mounts.into_iter().find(|it| it.join("cgroup.controllers").exists()).ok_or(PauseError::NoFreezer)?;
        // Not the directory, which the kernel makes read-only even for its owner.
        rustix::fs::access(root.join("cgroup.procs"), rustix::fs::Access::WRITE_OK).map_err(io::Error::from)?;
        Ok(root)
    }

    fn find(&self, pods: &[String]) -> Result<Targets, PauseError> {
        let (root, mut found) = (self.root()?, Vec::new());
        if !pods.is_empty() {
            find_pods(&root, 1, &mut found);
        }
        found.retain(|(uid, _)| pods.contains(uid));
        Ok(Targets(found))
    }

    /// Finds the cgroups of pods that run, and that nothing has frozen.
    pub(super) fn targets(&self, pods: &[String]) -> Result<Targets, PauseError> {
        let targets = self.find(pods)?;
        for pod in pods {
            let mut own = targets.0.iter().filter(|(uid, _)| uid == pod).map(|(_, cgroup)| cgroup);
            if own.clone().any(|cgroup| has_line(cgroup, "cgroup.freeze", "1").unwrap_or(false)) {
                return Err(PauseError::Frozen(pod.clone()));
            }
            // If its processes are elsewhere, freezing this would stop no writer.
            if !own.any(|cgroup| has_line(cgroup, "cgroup.events", "populated 1").unwrap_or(false)) {
                return Err(PauseError::NoCgroup(holdfast_proto::text::printable(pod, 64)));
            }
        }
        Ok(targets)
    }

    /// The caller thaws them, also if this fails.
    pub(super) fn freeze(&self, targets: &Targets) -> io::Result<()> {
        let notes = self.run_dir.join(NOTES);
        fs::create_dir_all(&notes)?;
        targets.0.iter().try_for_each(|(uid, _)| fs::write(notes.join(uid), ""))?;
        targets.0.iter().try_for_each(|(_, cgroup)| set_frozen(cgroup, "1"))
    }

    /// Thaws all that it can. A pod that stays frozen keeps its note.
    pub(super) fn thaw(&self, targets: &Targets) {
        let failed = |(uid, cgroup): &(String, PathBuf)| {
            let error = unless_gone(set_frozen(cgroup, "0")).err()?;
            tracing::error!(
                pod = uid,
                "cannot let a paused pod go on; write 0 to cgroup.freeze in {cgroup:?}: {error}"
            );
            Some(uid.clone())
        };
        let stuck: Vec<_> = targets.0.iter().filter_map(failed).collect();
        targets.0.iter().filter(|(uid, _)| !stuck.contains(uid)).for_each(|(uid, _)| self.remove_note(uid));
    }

    fn remove_note(&self, pod: &str) {
        let _then_it_is_thawed_again = fs::remove_file(self.run_dir.join(NOTES).join(pod));
    }

    /// Thaws the pods that have a note and are `wanted`, for a guard that no longer can.
    pub(super) fn thaw_noted(&self, wanted: impl Fn(&String) -> bool) {
        let notes = fs::read_dir(self.run_dir.join(NOTES)).into_iter().flatten().flatten();
        let pods: Vec<_> = notes.filter_map(|note| note.file_name().into_string().ok()).filter(wanted).collect();
        if let Some(targets) = (!pods.is_empty()).then(|| self.find(&pods).ok()).flatten() {
            tracing::warn!(?pods, "letting pods go on whose pause was cut short");
            self.thaw(&targets);
            pods.iter()
                .filter(|pod| targets.0.iter().all(|(uid, _)| uid != *pod))
                .for_each(|pod| self.remove_note(pod));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_found_under_both_drivers_and_not_within_another() {
        let (uid, other) = ("0a1b2c3d-0000-4000-8000-000000000001", "0a1b2c3d-0000-4000-8000-000000000002");
        let slice = uid.replace('-', "_");
        for (path, is_found) in [
            (format!("kubepods/pod{uid}"), true),
            (format!("kubepods/burstable/pod{uid}"), true),
            (format!("kubepods.slice/kubepods-pod{slice}.slice"), true),
            (
                format!("kubelet.slice/kubelet-kubepods.slice/a.slice/kubelet-kubepods-besteffort-pod{slice}.slice"),
                true,
            ),
            (format!("kubepods/pod{other}/container/pod{uid}"), false),
            (format!("system.slice/kubepods-pod{slice}.slice:cri-containerd:1"), false),
            (format!("podruntime/pod{uid}0"), false),
        ] {
            let (root, mut found) = (tempfile::tempdir().unwrap(), Vec::new());
            fs::create_dir_all(root.path().join(&path)).unwrap();
            find_pods(root.path(), 1, &mut found);
            assert_eq!(found.contains(&(uid.to_owned(), root.path().join(&path))), is_found, "{path}");
        }
    }
}
