//! Compares every node's disk with the PVs and the snapshots, and with what was written.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;
use serde_json::Value;

use super::stored::entries;
use super::{
    freezer::paused_pods,
    loops,
    stored::{Ledger, Stored, directory, on_host, owner, standbys},
};
use crate::{
    api::Objects,
    config::Pool,
    node::NODES,
    product::{self, Component, POOL_PATH},
    snapshot::{self, Content},
    wait::wait_until,
};

const STATE: &str = ".holdfast";
/// The agent's one scratch file, which its next write replaces.
const DRAFT: &str = ".draft";

/// What is wrong in one pool, one line for each finding.
#[derive(Debug, Default)]
pub struct Audit {
    /// Data of the ledger that is changed or has no PV, and PVs and snapshots whose directory or record is gone.
    pub lost: Vec<String>,
    /// Whatever is on a disk and behind no PV, such as a sealed source, a partial copy or an entry of the trash.
    pub leaked: Vec<String>,
    /// Work that is unfinished: a PV that is due to go, a record that is pending or in transit, a helper pod, a snapshot
    /// that is not ready or is due to go, a paused pod.
    pub stuck: Vec<String>,
}

impl Audit {
    /// Looks once. Work that is under way shows as findings.
    pub fn of(pool: &Pool, ledger: &Ledger) -> Result<Self> {
        let (volumes, mut found) = (volumes_in(pool)?, BTreeSet::new());
        for node in NODES {
            found.extend(contents(&on_host(node, &pool.path)?)?);
        }

        let mut audit = Self::default();
        for pv in &volumes {
            audit.account_for(pv, pool, ledger, &mut found)?;
        }
        let contents = if snapshot::is_installed() { Objects::<Content>::all().list("", "")? } else { Vec::new() };
        for content in contents.iter().filter(|it| is_in(pool, *it)) {
            audit.account_for_snapshot(content, pool, &mut found)?;
        }
        audit.leaked.extend(found.iter().map(|path| format!("{} is behind no PV or snapshot", path.display())));
        let vanished = ledger.keys().filter(|name| volumes.iter().all(|pv| pv.name_any() != **name));
        audit.lost.extend(vanished.map(|name| format!("{name}: the PV is gone")));
        let helpers = product::pods().list(&Component::Helper.selector(), "")?;
        let helpers = helpers.iter().filter(|pod| is_in(pool, *pod));
        audit.stuck.extend(helpers.map(|pod| format!("the helper pod {} is left", pod.name_any())));
        Ok(audit)
    }

    /// Looks once, also at loop devices, mounts and cgroups. Every node must be running.
    pub fn with_mounts(pool: &Pool, ledger: &Ledger) -> Result<Self> {
        let mut audit = Self::of(pool, ledger)?;
        audit.leaked.extend(loops::left_over(pool, &volumes_in(pool)?)?);
        for node in NODES {
            audit.stuck.extend(paused_pods(node)?.iter().map(|it| format!("{it} on {node} says frozen")));
        }
        Ok(audit)
    }

    /// Looks until there is no finding, or until the wait times out, and gives the last look.
    pub fn once_settled(look: impl Fn() -> Result<Self>) -> Result<Self> {
        let mut last = look();
        let _findings_say_more = wait_until("the audit is clean", || {
            if !last.as_ref().is_ok_and(Self::is_clean) {
                last = look();
            }
            Ok(last.as_ref().is_ok_and(Self::is_clean))
        });
        last
    }

    /// Waits until the pool holds the ledger's volumes, whole, and no trace of any other.
    pub fn wait_for_exactly(pool: &Pool, ledger: &Ledger) -> Result<()> {
        let audit = Self::once_settled(|| Self::of(pool, ledger))?;
        ensure!(audit.is_clean(), "{audit:#?}");
        Ok(())
    }

    /// Whether there is no finding.
    pub fn is_clean(&self) -> bool {
        self.lost.is_empty() && self.leaked.is_empty() && self.stuck.is_empty()
    }

    /// Takes what belongs to a snapshot out of `found`.
    fn account_for_snapshot(&mut self, content: &Content, pool: &Pool, found: &mut BTreeSet<PathBuf>) -> Result<()> {
        let name = content.name_any();
        let Some(id) = content.id().filter(|_| content.metadata.deletion_timestamp.is_none()) else {
            self.stuck.push(format!("{name} is not ready, or should be gone: {}", content.status));
            return Ok(());
        };
        let home = on_host(owner(content)?, &pool.path)?.join(STATE).join("snapshots").join(id);
        let (has_directory, has_record) = (found.remove(&home), found.remove(&home.with_extension("json")));
        let (data, inside) = (home.join("data"), entries(&home)?);
        if !(has_directory && has_record && inside.contains(&data)) {
            self.lost.push(format!("{name}: the data or the record is gone"));
        }
        found.extend(inside.into_iter().filter(|path| *path != data));
        Ok(())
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
        let [record, pending] = ["json", "pending"].map(|extension| state.join(format!("records/{name}.{extension}")));
        let (has_record, is_pending) = (found.remove(&record), found.remove(&pending));
        if !ledger.contains_key(&name) {
            found.remove(&state.join("erasing").join(&name));
        }
        let mirror = mirror_of(&name, &state)?;
        for home in standbys(pv)?.iter().map(|(node, home)| on_host(*node, home)).chain(mirror.map(Ok)) {
            let home = home?;
            found.retain(|path| *path != home && *path != home.with_extension("json"));
        }
        match ledger.get(&name).map(Stored::verify) {
            None => self.stuck.push(format!("{name}: the PV should be gone")),
            Some(_) if !has_directory => self.lost.push(format!("{name}: the directory is gone")),
            Some(Err(error)) => self.lost.push(format!("{name}: {error:#}")),
            Some(Ok(())) if is_pending => self.stuck.push(format!("{name}: the record is still pending")),
            Some(Ok(())) if !has_record => self.lost.push(format!("{name}: the record is gone")),
            Some(Ok(())) if is_in_transit(&record) => {
                self.stuck.push(format!("{name}: the record is still in transit"))
            }
            Some(Ok(())) => {}
        }
        Ok(())
    }
}

fn is_in(pool: &Pool, object: &impl ResourceExt) -> bool {
    object.annotations().get(POOL_PATH) == Some(&pool.path)
}

fn volumes_in(pool: &Pool) -> Result<Vec<PersistentVolume>> {
    Ok(Objects::all().list("", "")?.into_iter().filter(|pv| is_in(pool, pv)).collect())
}

fn read_record(record: &Path) -> Option<Value> {
    serde_json::from_slice(&std::fs::read(record).ok()?).ok()
}

fn is_in_transit(record: &Path) -> bool {
    read_record(record).is_some_and(|record| !record["transit"].is_null())
}

/// The directory from which a volume's standby is sent.
fn mirror_of(volume: &str, state: &Path) -> Result<Option<PathBuf>> {
    let is_it = |record: Value| record["role"] == "mirror" && record["volume"]["name"] == volume;
    let mut records = entries(&state.join("standbys"))?.into_iter();
    Ok(records.find(|path| read_record(path).is_some_and(is_it)).map(|path| path.with_extension("")))
}

/// All in a pool path that belongs to some volume or snapshot.
fn contents(pool: &Path) -> Result<Vec<PathBuf>> {
    let state = pool.join(STATE);
    let mut paths = entries(pool)?;
    for folder in ["records", "staging", "leaving", "trash", "erasing", "snapshots", "standbys"] {
        paths.extend(entries(&state.join(folder))?);
    }
    paths.retain(|path| *path != state && !path.ends_with(DRAFT));
    Ok(paths)
}
