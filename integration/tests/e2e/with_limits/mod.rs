//! Hard limits and block volumes. Project quotas need another kernel, and are tested in `tests/vm.rs`.

mod enforcement;
mod kill_points;
mod loop_files;
mod moves;
mod removal;
mod sick_disks;
mod snapshots;
mod standbys;
mod trash;

use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use holdfast_integration::lab::{kubectl, lab};
use holdfast_integration::product::{self, NAMESPACE};
use holdfast_integration::{Claim, Class, Disk, Node, Pool, Test, wait_until};
use serde_json::json;

const EXT4: &str = "mkfs.ext4 -q -m 0";
const BTRFS: &str = "mkfs.btrfs -q";

/// Gives the manifest with `limits.enabled` to a kubectl command.
fn with_manifest(command: &str) -> Result<()> {
    let script = format!(r#"helm template holdfast "$0" --set limits.enabled=true | kubectl {command} -f -"#);
    lab(&["run", "sh", "-c", &script, &product::deploy_path("chart").to_string_lossy()]).map(drop)
}

fn install() -> Result<()> {
    with_manifest("apply")?;
    kubectl(&["-n", NAMESPACE, "rollout", "status", "daemonset/holdfast-agent", "--timeout=120s"]).map(drop)
}

/// Upgrades the install to `limits.enabled`, once.
fn switch_on() -> Result<()> {
    static UPGRADE: LazyLock<Result<()>> = LazyLock::new(|| Test::exclusive(|_| install()));
    UPGRADE.as_ref().copied().map_err(|error| anyhow!("{error:#}"))
}

/// A pool on a disk of 2Gi.
fn pool_on(t: &Test, node: Node, mkfs: &str) -> Result<(Disk, Pool)> {
    let disk = t.disk_of(node, &t.unique_path(), "2G", mkfs)?;
    let pool = t.pool().at(&format!("{}/pool", disk.path)).only_on(node).create()?;
    Ok((disk, pool))
}

fn enable_btrfs_quotas(node: Node, disk: &Disk) -> Result<()> {
    node.sh(&format!("btrfs quota enable {0}; btrfs quota rescan -w {0}", disk.path)).map(drop)
}

fn limited(t: &Test, pool: &Pool, limit: &str) -> Result<Class> {
    t.class().pool(pool).parameter("limit", limit).create()
}

fn block_claim(t: &Test, name: &str, class: &Class, node: Node) -> Result<Claim> {
    t.claim(name, class).size("32Mi").spec(json!({"volumeMode": "Block"})).on(node).create()
}

/// The loop devices that have the file of this PV, each with whether it uses direct I/O.
fn loop_devices(node: Node, volume: &str) -> Result<Vec<String>> {
    let script = format!("losetup -nl -O DIO,BACK-FILE | grep {volume}.img | awk '{{print $1}}'");
    Ok(node.sh(&script)?.lines().map(str::to_owned).collect())
}

fn wait_nothing_left(node: Node, pool: &Pool, volume: &str) -> Result<()> {
    wait_until(&format!("nothing is left of {volume}"), || {
        let traces = pool.traces(node)?.into_iter().chain([node.sh("cat /proc/mounts")?]);
        Ok(loop_devices(node, volume)?.is_empty() && !traces.collect::<String>().contains(volume))
    })
}
