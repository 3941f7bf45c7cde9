//! The real agent as a subject, with a temporary folder for its node's root.

use std::{
    fs,
    net::Ipv4Addr,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use holdfast_agent::Agent;
use holdfast_types::{
    STATE_FOLDER,
    rpc::{call::Request, reply::Outcome},
};
use tempfile::TempDir;

use super::{
    stream::Stream,
    subject::{Deed, Pending, Subject},
};
use crate::setup::POOL_PATH;

pub struct Real {
    /// The agent starts at its first call.
    stream: Option<Stream>,
    /// The last that was started, and whether it is to find that Holdfast is being removed.
    agent: Option<(Agent, bool)>,
    root: TempDir,
}

impl Real {
    pub fn new() -> Self {
        let real = Self { stream: None, agent: None, root: tempfile::tempdir().unwrap() };
        fs::create_dir_all(real.path("")).unwrap();
        fs::create_dir_all(real.root.path().join("proc/1")).unwrap();
        real.show_mounts(&[]);
        real
    }

    fn path(&self, directory: &str) -> PathBuf {
        self.root.path().canonicalize().unwrap().join(&POOL_PATH[1..]).join(directory)
    }

    /// Writes the mount table of the node's only process.
    fn show_mounts(&self, directories: &[&str]) {
        let mount = |directory: &&str| format!("2 1 {} /data rw - ext4 /dev/a rw\n", source_of(&self.path(directory)));
        let table = String::from_iter(directories.iter().map(mount)) + "1 0 0:0 / / rw - ext4 /dev/b rw\n";
        fs::write(self.root.path().join("proc/1/mountinfo"), table).unwrap();
    }
}

/// How a mount table names a bind mount of this path: by its device, and its path within that file system.
fn source_of(path: &Path) -> String {
    let table = fs::read_to_string("/proc/self/mountinfo").unwrap();
    let mounts = table.lines().map(|line| Vec::from_iter(line.split(' ')));
    let mount = mounts.filter(|fields| path.starts_with(fields[4])).max_by_key(|fields| fields[4].len()).unwrap();
    format!("{} {}", mount[2], Path::new(mount[3]).join(path.strip_prefix(mount[4]).unwrap()).display())
}

impl Subject for Real {
    fn answer(&mut self, request: Request) -> Pending<'_, Outcome> {
        Box::pin(async {
            if self.stream.is_none() {
                if let Some((agent, is_removed)) = self.agent.take() {
                    agent.stop(std::future::ready(is_removed)).await;
                }
                // A loopback address of its own, so that the tests do not run out of an agent's few ports.
                let address = Ipv4Addr::new(127, fastrand::u8(128..), fastrand::u8(..), fastrand::u8(1..255));
                let agent = Agent::new(self.root.path(), false).unwrap().with_pod_ip(Some(address.into()));
                self.agent = Some((agent.clone(), false));
                self.stream = Some(Stream::open(agent, self.root.path()).await);
            }
            self.stream.as_mut().unwrap().call(request).await
        })
    }

    fn undergo(&mut self, deed: Deed<'_>) {
        match deed {
            Deed::MakeDirectory(name) => fs::create_dir_all(self.path(name)).unwrap(),
            Deed::Write(name) => {
                if let Ok(files) = fs::read_dir(self.path(name)) {
                    fs::write(self.path(name).join(files.count().to_string()), "x").unwrap();
                }
            }
            Deed::RemoveDirectory(name) if !self.path(name).is_dir() => {}
            Deed::RemoveDirectory(name) => fs::remove_dir_all(self.path(name)).unwrap(),
            Deed::Symlink(name, target) => symlink(target, self.path(name)).unwrap(),
            // The kernel's table follows a directory that is sealed, and this one names both places from the start.
            Deed::StartPod(volume, name) => self.show_mounts(&[name, &format!("{STATE_FOLDER}/leaving/{volume}")]),
            Deed::StopPod => self.show_mounts(&[]),
            Deed::RestartAgent => self.stream = None,
            Deed::Reinstall => (self.stream, self.agent) = (None, self.agent.take().map(|(agent, _)| (agent, true))),
        }
    }

    fn files(&self) -> Vec<String> {
        let (pool, mut files) = (self.path(""), Vec::new());
        let mut folders = vec![pool.clone()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).unwrap().map(Result::unwrap).filter(|it| it.file_name() != STATE_FOLDER) {
                match entry.file_type().unwrap() {
                    kind if kind.is_dir() => folders.push(entry.path()),
                    kind if kind.is_file() => {
                        files.push(entry.path().strip_prefix(&pool).unwrap().display().to_string())
                    }
                    _ => {}
                }
            }
        }
        files
    }
}
