//! Agents on temporary roots, driven as the controller drives them.

mod frozen;
mod gate;
#[path = "../../copy/src/tests/loopback.rs"]
mod loopback;
mod moves;
mod reclaim;
mod trash;
#[path = "../../copy/src/tests/trees.rs"]
mod trees;

use std::{fs, path::PathBuf};

use holdfast_proto::rpc::{self, Failure, FailureKind, call::Request, reply::Outcome};
use nix::unistd::{Gid, Uid};

use self::loopback::own_address;
use crate::Agent;

const POOL: &str = "/data/pool";

struct Node {
    host: tempfile::TempDir,
    agent: Agent,
}

macro_rules! call {
    ($node:expr, $request:ident($call:expr) -> $outcome:ident) => {
        match $node.agent.perform(Some(Request::$request($call))).await {
            Outcome::$outcome(outcome) => Ok(outcome),
            Outcome::Failure(failure) => Err(failure),
            other => panic!("{other:?}"),
        }
    };
}
use call;

fn kind<T: std::fmt::Debug>(outcome: Result<T, Failure>) -> FailureKind {
    outcome.unwrap_err().kind()
}

fn order(name: &str, directory: &str) -> rpc::Create {
    rpc::Create {
        volume: Some(rpc::Volume { name: name.into(), directory: directory.into(), bytes: 1000, ..Default::default() }),
        candidates: vec![rpc::Candidate { pool_path: POOL.into(), ..Default::default() }],
        // The temporary directory may be on tmpfs.
        rules: Some(rpc::PoolRules { ephemeral: true, ..Default::default() }),
        owner: Uid::effective().as_raw(),
        group: Gid::effective().as_raw(),
        mode: 0o777,
        ..Default::default()
    }
}

impl Node {
    fn new() -> Self {
        let host = tempfile::tempdir().unwrap();
        let node = Self { agent: Agent::new(host.path(), false).unwrap().with_pod_ip(Some(own_address())), host };
        node.mount("/");
        node
    }

    /// Has the node's only process show a mount of this directory.
    fn mount(&self, root: &str) {
        fs::create_dir_all(self.host.path().join("proc/1")).unwrap();
        fs::write(self.host.path().join("proc/1/mountinfo"), format!("1 0 8:1 {root} /a rw - ext4 /dev/a rw\n"))
            .unwrap();
    }

    /// Only for an agent with no thread at work.
    fn restart(&mut self) {
        self.agent = Agent::new(self.host.path(), false).unwrap().with_pod_ip(self.agent.node.pod_ip);
    }

    fn path(&self, within_pool: &str) -> PathBuf {
        self.host.path().join("data/pool").join(within_pool)
    }

    fn list(&self, within_pool: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(within_pool)).into_iter().flatten();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    async fn report(&self) -> rpc::DiskReport {
        call!(self, Inspect(rpc::Inspect { pool_path: POOL.into() }) -> DiskReport).unwrap()
    }

    /// Without an inspection, which would finish what a test has left half done.
    fn disk(&self) -> Option<rpc::DiskRef> {
        let marker: serde_json::Value =
            serde_json::from_slice(&fs::read(self.path(".holdfast/disk.json")).ok()?).ok()?;
        Some(rpc::DiskRef { pool_path: POOL.into(), id: marker["id"].as_str()?.into() })
    }

    async fn settle(&self, name: &str, handed_out: bool) {
        call!(self, Settle(rpc::Settle { disk: self.disk(), volume: name.into(), handed_out }) -> Done).unwrap();
    }

    /// Makes a volume that was handed out, with a file that holds its name.
    async fn provide(&self, name: &str, directory: &str) {
        call!(self, Create(order(name, directory)) -> Created).unwrap();
        self.settle(name, true).await;
        fs::write(self.path(directory).join("file"), name).unwrap();
    }

    fn read(&self, directory: &str) -> String {
        fs::read_to_string(self.path(directory).join("file")).unwrap()
    }

    /// Says whether the volume is gone.
    async fn release(&self, name: &str, directory: &str, more: rpc::Release) -> Result<bool, Failure> {
        let call = rpc::Release { disk: self.disk(), volume: name.into(), directory: directory.into(), ..more };
        call!(self, Release(call) -> Released).map(|released| released.gone)
    }
}
