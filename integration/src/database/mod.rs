//! Real databases under load, and the checks that a restored copy of one must pass.

pub mod failover;
mod pgbench;
mod survivor;

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;

pub use self::pgbench::Pgbench;
use crate::lab::lab;
use crate::{Claim, Node, PodDraft, Test, TestPod};

/// The user `nobody`. PostgreSQL refuses root, and any user that has no name.
const USER: u32 = 65534;

/// A database program. Its script defines the shell functions `serve`, `acknowledged` and `check`.
pub struct Database {
    /// The names of the claims that it keeps its files on.
    pub claims: &'static [&'static str],
    script: &'static str,
}

/// PostgreSQL under pgbench, with its write-ahead log on a claim of its own.
pub const POSTGRESQL: Database = Database { claims: &["data", "wal"], script: include_str!("postgresql.sh") };
/// SQLite in WAL mode under one writer.
pub const SQLITE: Database = Database { claims: &["data"], script: include_str!("sqlite.sh") };

/// A restored copy of a database.
pub struct Restored {
    /// In the order of [`Database::claims`].
    pub claims: Vec<Claim>,
    /// What [`Database::acknowledged`] gave before the snapshot was asked for.
    pub commits: String,
}

impl Database {
    /// Makes a database on the claims, and returns once it takes commits. They go on until the pod is deleted.
    pub fn serve(&self, t: &Test, node: Node, claims: &[Claim]) -> Result<TestPod> {
        let pod = claims.iter().fold(pod(t, "database", node)?, PodDraft::mount);
        pod.run_and_stay(&self.calling(&format!("serve {}", paths(claims))))
    }

    /// Names all commits so far.
    pub fn acknowledged(&self, server: &TestPod) -> Result<String> {
        server.exec(&self.calling("acknowledged"))
    }

    /// Starts each copy in turn, in one pod. Each must be sound, and have its commits.
    pub fn check(&self, t: &Test, node: Node, copies: &[Restored]) -> Result<()> {
        let pod = copies.iter().flat_map(|it| &it.claims).fold(pod(t, "check", node)?, PodDraft::mount);
        let calls = copies.iter().map(|it| format!("echo {0}; check '{1}' {0}\n", paths(&it.claims), it.commits));
        pod.run(&self.calling(&calls.collect::<String>())).map(drop)
    }

    fn calling(&self, calls: &str) -> String {
        format!("export PATH=$PATH:/apps/bin\n{}\n{calls}", self.script)
    }
}

fn paths(claims: &[Claim]) -> String {
    claims.iter().map(|claim| format!("/{}", claim.name())).collect::<Vec<_>>().join(" ")
}

fn pod(t: &Test, name: &str, node: Node) -> Result<PodDraft> {
    with_programs(t.pod(name).on(node))
}

/// Gives a busybox pod the lab's programs, and the node's C library for them.
pub(crate) fn with_programs(pod: PodDraft) -> Result<PodDraft> {
    let host = |path: &str| json!({"hostPath": {"path": path}});
    // PostgreSQL looks for its own files where they were installed.
    let installed = Path::new(&lab(&["tools"])?).ancestors().nth(2).context("the lab has no cache")?.join("apps");
    let pod = pod.user(USER).volume("lib", host("/lib"));
    let pod = pod.volume("apps", host("/lab/apps")).mount_point("apps", json!({"mountPath": installed}));
    let pod = pod.volume("users", host("/etc/passwd")).mount_point("users", json!({"mountPath": "/etc/passwd"}));
    Ok(if Path::new("/lib64").exists() { pod.volume("lib64", host("/lib64")) } else { pod })
}
