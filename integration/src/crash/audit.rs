//! Compares every node's disk with the PVs, and with what was written.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;

use crate::api::Objects;
use crate::config::Pool;
use crate::lab::{lab, output};
use crate::node::{NODES, Node};
use crate::product::{self, Component, POOL_PATH};
use crate::wait::wait_until;

const STATE: &str = ".holdfast";
/// The agent's one scratch file, which its next write replaces.
const DRAFT: &str = ".draft";

/// The data that must exist, by the name of its PV.
pub type Ledger = BTreeMap<String, Stored>;

/// A file in a volume, and its checksum.
#[derive(Clone, Debug)]
pub struct Stored {
    file: PathBuf,
    pub(crate) sha256: String,
}

impl Stored {
    /// The file's name in its volume.
    pub const FILE: &str = "data";

    /// Writes up to 64 KiB of random bytes into a PV's directory, from outside any pod.
    pub fn write(pv: &PersistentVolume) -> Result<Self> {
        let file = directory(pv)?.join(Self::FILE);
        let bytes: Vec<_> = (0..fastrand::usize(1..=64 << 10)).map(|_| fastrand::u8(..)).collect();
        std::fs::write(&file, bytes).with_context(|| format!("cannot write {}", file.display()))?;
        Ok(Self { sha256: sha256(&file)?, file })
    }

    /// Notes what a pod has written.
    pub(crate) fn reported(pv: &PersistentVolume, sha256: String) -> Result<Self> {
        Ok(Self { file: directory(pv)?.join(Self::FILE), sha256 })
    }

    /// The same file, after its volume has moved to where `pv` says.
    pub fn moved(&self, pv: &PersistentVolume) -> Result<Self> {
        Self::reported(pv, self.sha256.clone())
    }

    /// Fails unless the file is as it was written.
    pub fn verify(&self) -> Result<()> {
        ensure!(sha256(&self.file)? == self.sha256, "{} has another checksum", self.file.display());
        Ok(())
    }
}

/// What is wrong in one pool, one line for each finding.
#[derive(Debug, Default)]
pub struct Audit {
    /// Data of the ledger that is changed or has no PV, and PVs whose directory or record is gone.
    pub lost: Vec<String>,
    /// Whatever is on a disk and behind no PV.
    pub leaked: Vec<String>,
    /// Work that is unfinished: a PV that is due to go, a pending record, a helper pod.
    pub stuck: Vec<String>,
}

impl Audit {
    /// Looks once. Work that is under way shows as findings.
    pub fn of(pool: &Pool, ledger: &Ledger) -> Result<Self> {
        let in_pool = |annotations: &BTreeMap<String, String>| annotations.get(POOL_PATH) == Some(&pool.path);
        let mut volumes = Objects::<PersistentVolume>::all().list("", "")?;
        volumes.retain(|pv| in_pool(pv.annotations()));
        let mut found = BTreeSet::new();
        for node in NODES {
            found.extend(contents(&on_host(node, &pool.path)?)?);
        }

        let mut audit = Self::default();
        for pv in &volumes {
            audit.account_for(pv, pool, ledger, &mut found)?;
        }
        audit.leaked.extend(found.iter().map(|path| format!("{} is behind no PV", path.display())));
        let vanished = ledger.keys().filter(|name| volumes.iter().all(|pv| pv.name_any() != **name));
        audit.lost.extend(vanished.map(|name| format!("{name}: the PV is gone")));
        let helpers = product::pods().list(&Component::Helper.selector(), "")?;
        let helpers = helpers.iter().filter(|pod| in_pool(pod.annotations()));
        audit.stuck.extend(helpers.map(|pod| format!("the helper pod {} is left", pod.name_any())));
        Ok(audit)
    }

    /// Looks until there is no finding, or until the wait times out, and gives the last look.
    pub fn once_settled(pool: &Pool, ledger: &Ledger) -> Result<Self> {
        let mut last = Self::of(pool, ledger);
        let _findings_say_more = wait_until("the audit is clean", || {
            if !last.as_ref().is_ok_and(Self::is_clean) {
                last = Self::of(pool, ledger);
            }
            Ok(last.as_ref().is_ok_and(Self::is_clean))
        });
        last
    }

    /// Waits until the pool holds the ledger's volumes, whole, and no trace of any other.
    pub fn wait_for_exactly(pool: &Pool, ledger: &Ledger) -> Result<()> {
        let audit = Self::once_settled(pool, ledger)?;
        ensure!(audit.is_clean(), "{audit:#?}");
        Ok(())
    }

    /// Whether there is no finding.
    pub fn is_clean(&self) -> bool {
        self.lost.is_empty() && self.leaked.is_empty() && self.stuck.is_empty()
    }

    /// Takes what belongs to a PV out of `found`.
    fn account_for(
        &mut self,
        pv: &PersistentVolume,
        pool: &Pool,
        ledger: &Ledger,
        found: &mut BTreeSet<PathBuf>,
    ) -> Result<()> {
        let (name, state) = (pv.name_any(), on_host(owner(pv)?, &pool.path)?.join(STATE));
        let has_directory = found.remove(&directory(pv)?);
        let [has_record, is_pending, _] =
            [format!("records/{name}.json"), format!("records/{name}.pending"), format!("erasing/{name}")]
                .map(|entry| found.remove(&state.join(entry)));
        match ledger.get(&name).map(Stored::verify) {
            None => self.stuck.push(format!("{name}: the PV should be gone")),
            Some(_) if !has_directory => self.lost.push(format!("{name}: the directory is gone")),
            Some(Err(error)) => self.lost.push(format!("{name}: {error:#}")),
            Some(Ok(())) if is_pending => self.stuck.push(format!("{name}: the record is still pending")),
            Some(Ok(())) if !has_record => self.lost.push(format!("{name}: the record is gone")),
            Some(Ok(())) => {}
        }
        Ok(())
    }
}

/// All in a pool path that belongs to some volume.
fn contents(pool: &Path) -> Result<Vec<PathBuf>> {
    let state = pool.join(STATE);
    let mut paths = Vec::new();
    for folder in
        [pool.to_owned(), state.join("records"), state.join("staging"), state.join("leaving"), state.join("erasing")]
    {
        match std::fs::read_dir(folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            entries => paths.extend(entries?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?),
        }
    }
    paths.retain(|path| *path != state && !path.ends_with(DRAFT));
    Ok(paths)
}

fn owner(pv: &PersistentVolume) -> Result<Node> {
    let name = pv.annotations().get("holdfast.storage/node").map(String::as_str);
    NODES.into_iter().find(|node| name == Some(node.0)).with_context(|| format!("{} is on {name:?}", pv.name_any()))
}

fn directory(pv: &PersistentVolume) -> Result<PathBuf> {
    let local = pv.spec.as_ref().and_then(|spec| spec.local.as_ref()).context("the PV is not of type local")?;
    on_host(owner(pv)?, &local.path)
}

/// Where the host sees a path of a node's root file system, also while the node is off.
fn on_host(node: Node, path: &str) -> Result<PathBuf> {
    static ROOTS: [OnceLock<String>; NODES.len()] = [const { OnceLock::new() }; NODES.len()];
    let (_, known) = NODES.iter().zip(&ROOTS).find(|(other, _)| **other == node).context("not a standing node")?;
    let root = known.get().cloned().map_or_else(|| lab(&["root", node.0]), Ok)?;
    Ok(PathBuf::from(format!("{}{path}", known.get_or_init(|| root))))
}

fn sha256(file: &Path) -> Result<String> {
    let line = output(Command::new("sha256sum").arg(file))?;
    Ok(line.split(' ').next().unwrap_or_default().to_owned())
}
