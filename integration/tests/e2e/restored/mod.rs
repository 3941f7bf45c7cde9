//! Objects that are older than the disks, or were made again.

mod disks;
mod moves;
mod objects;

use anyhow::Result;
use holdfast_integration::lab::kubectl;
use holdfast_integration::{Claim, Objects, Test, Volume, plugin, wait_for, wait_until};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use serde_json::{Value, json};

/// An object as `kubectl get` prints it, without what a create refuses or ignores.
pub fn saved(what: &[&str]) -> Result<Value> {
    let mut object: Value = serde_json::from_str(&kubectl(&[&["get", "-o", "json"], what].concat())?)?;
    (object["metadata"]["resourceVersion"], object["metadata"]["uid"], object["status"]) = Default::default();
    Ok(object)
}

/// Takes a PV out of the cluster as if it had never been there.
pub fn lose_volume(name: &str) -> Result<()> {
    let volumes = Objects::<PersistentVolume>::all();
    volumes.delete(name)?;
    volumes.patch_if_present(name, json!({"metadata": {"finalizers": null}}))?;
    volumes.wait_gone(name)
}

/// A PV and its claim, as a backup has them.
struct Backup {
    volume: Value,
    claim: Value,
}

impl Backup {
    fn of(t: &Test, claim: &Claim, volume: &Volume) -> Result<Self> {
        wait_bound(t, &claim.name())?;
        volume.settled_record()?;
        Ok(Self { volume: saved(&["pv", &volume.name])?, claim: saved(&["pvc", &claim.name(), "-n", t.namespace()])? })
    }

    /// Also loses both.
    fn take(t: &Test, claim: &Claim, volume: &Volume) -> Result<Self> {
        let backup = Self::of(t, claim, volume)?;
        lose_volume(&volume.name)?;
        claim.delete()?;
        claim.wait_gone().map(|()| backup)
    }

    fn apply_volume(&self) -> Result<Volume> {
        Volume::named(
            &Objects::<PersistentVolume>::all().create(self.volume.clone())?.metadata.name.unwrap_or_default(),
        )
    }

    fn apply_claim(&self, t: &Test) -> Result<Claim> {
        let claim = Objects::<PersistentVolumeClaim>::within(t.namespace()).create(self.claim.clone())?;
        t.claim_named(&claim.metadata.name.unwrap_or_default())
    }
}

pub fn wait_bound(t: &Test, claim: &str) -> Result<()> {
    let claims = Objects::<PersistentVolumeClaim>::within(t.namespace());
    claims.wait(claim, "Bound", |it| json!(it.status)["phase"] == "Bound").map(drop)
}

/// Waits until `volumes` shows this health for a volume, and returns its row.
pub fn wait_health(volume: &str, health: &str) -> Result<String> {
    wait_for(&format!("`volumes` to show {volume} as {health}"), || {
        let text = plugin::run(&["volumes", "-A", "-o", "wide"])?;
        Ok(text.lines().find(|row| row.contains(volume) && row.contains(health)).map(str::to_owned))
    })
}

fn repair(volume: &str, words: &str) -> Result<()> {
    let plans = || Ok(plugin::run_under(&[], &["repair", volume, "--dry-run"])?.text.contains(words));
    wait_until(&format!("`repair` plans to {words}"), plans)?;
    plugin::run(&["repair", volume, "--yes"]).map(drop)
}
