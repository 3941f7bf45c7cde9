//! Turns a tenant's VolumeRequest into the DiskRequest that an administrator would make, or refuses it.
//!
//! A refusal is the same for what is another's and for what does not exist.

use std::time::Duration;

use holdfast_types::{Backend, ObjectName};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;

use super::snapshot;
use crate::{
    model::{
        Action, Cache, Claim, DiskStatus, ObjectKey, Orphan, Place, RequestSpec, Tenant, TrashEntry, VolumeRequestSpec,
    },
    settings::{duration_text, quantity},
};

/// For how long a rollback keeps the data that it replaces, unless it is told. A tenant may always ask for that much.
pub const KEPT_AFTER_ROLLBACK: Duration = Duration::from_hours(168);

/// `live` is the claim of a restore, which is too new for the cache. The error completes "because".
pub fn grant(
    cache: &Cache,
    tenant: &Tenant,
    spec: &VolumeRequestSpec,
    live: Option<PersistentVolumeClaim>,
) -> Result<RequestSpec, String> {
    let own_claim = |name: &ObjectName, uid: &String| {
        let claim = tenant.claim(cache, name).filter(|it| it.version.uid == *uid);
        claim.ok_or_else(|| format!("claim {name} is gone, or was made again"))
    };
    match spec {
        VolumeRequestSpec::Restore { name, claim, claim_uid } => {
            let disks = cache.disks.iter().flat_map(|(place, it)| it.trash.iter().map(move |entry| (place, it, entry)));
            let own = disks.filter(|(.., entry)| entry.id == *name && tenant.owns_entry(entry));
            let found = own.max_by_key(|(_, disk_status, _)| disk_status.present);
            let found = found.ok_or_else(|| format!("the namespace's trash has nothing named {name}"))?;
            let live = live.filter(|it| it.metadata.uid.as_ref() == Some(claim_uid));
            check_paid_for(live.ok_or_else(|| format!("claim {claim} is gone, or was made again"))?, &found.2.record)?;
            bring_back(found, ObjectKey { namespace: tenant.namespace.clone(), name: claim.clone() }, claim_uid)
        }
        VolumeRequestSpec::RollBack { claim, claim_uid, snapshot, snapshot_uid, keep_seconds } => {
            let (claim, keep) = (own_claim(claim, claim_uid)?, Duration::from_secs((*keep_seconds).into()));
            let policy = cache.bound_volume(claim).map(|(_, attrs)| attrs.policy).unwrap_or_default();
            let most =
                KEPT_AFTER_ROLLBACK.max(policy.keep_deleted_for).max(policy.max_keep_deleted_for.unwrap_or_default());
            if keep > most {
                return Err(format!("its data may be kept for {} at most; lower --keep-for", duration_text(most)));
            }
            roll_back(cache, claim, (snapshot, snapshot_uid), keep)
        }
    }
}

/// A quota counts what a claim asks for, and Kubernetes binds a PV that was made for the claim without comparing.
fn check_paid_for(mut claim: PersistentVolumeClaim, record: &Orphan) -> Result<(), String> {
    claim.spec.iter_mut().for_each(|spec| spec.volume_name = None);
    let request = Claim::digest(claim).and_then(|it| it.request).unwrap_or_default();
    if request.class == record.class.as_str() && quantity::bytes(&request.size) == Ok(record.bytes) {
        return Ok(());
    }
    let (size, class) = (quantity::text(record.bytes), &record.class);
    Err(format!("its claim must ask for {size} of class {class}; delete the claim, and run the command again"))
}

/// For the claim of this UID, which names the entry as its volume.
pub fn bring_back(
    (place, disk_status, entry): (&Place, &DiskStatus, &TrashEntry),
    claim: ObjectKey,
    claim_uid: &str,
) -> Result<RequestSpec, String> {
    if !disk_status.present {
        return Err(format!("its disk on node {} is not there", place.node));
    }
    let (name, keep_seconds) = (entry.id.clone(), entry.term().as_secs());
    Ok(RequestSpec {
        node: place.node.clone(),
        pool_path: place.path.clone(),
        disk_id: disk_status.disk_id.clone(),
        action: Action::BringBack { name, claim, claim_uid: claim_uid.to_owned(), keep_seconds },
    })
}

/// To the snapshot of this name and UID in the claim's namespace. The error completes "because".
pub fn roll_back(
    cache: &Cache,
    claim: &Claim,
    (name, snapshot_uid): (&ObjectName, &str),
    keep: Duration,
) -> Result<RequestSpec, String> {
    let (volume, attrs) = cache.bound_volume(claim).ok_or("it is not Bound to a volume of Holdfast's")?;
    if let Some(pod) = cache.unfinished_users(claim).next() {
        return Err(format!("pod {} uses it; stop the workload first", pod.key.name));
    }
    if let Some(it) = cache.moves_of(&claim.key).find(|it| !it.status.phase.has_ended()) {
        return Err(format!("VolumeMove {} has not ended; wait for it, or delete it", it.name));
    }
    if attrs.local_path.as_ref().is_some_and(|it| it.is_scripted) {
        return Err(
            "a script has made its directory, and may have put a quota or a mount there; restore the snapshot \
                    into a new claim"
                .to_owned(),
        );
    }
    let snapshot = ObjectKey { namespace: claim.key.namespace.clone(), name: name.clone() };
    snapshot::cached_source(cache, &snapshot, attrs.limit == Some(Backend::Block), volume.bytes)
        .map_err(|why| format!("VolumeSnapshot {snapshot} cannot be restored, because {why}"))?;
    let keep_seconds = u32::try_from(keep.max(attrs.policy.keep_deleted_for).as_secs()).unwrap_or(u32::MAX).max(1);
    Ok(RequestSpec {
        node: attrs.place.node.clone(),
        pool_path: attrs.place.path.clone(),
        disk_id: attrs.disk.clone(),
        action: Action::RollBack {
            volume: volume.name.clone(),
            snapshot,
            snapshot_uid: snapshot_uid.to_owned(),
            keep_seconds,
        },
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::cluster::*;

    fn tenant() -> Tenant {
        Tenant { namespace: "shop".parse().unwrap(), created: 100 }
    }

    fn restore(namespace: &str, claim_created: Value) -> Result<RequestSpec, String> {
        restore_into(json!({}), json!({"claimCreated": claim_created, "record": {"claimNamespace": namespace}}))
    }

    fn restore_into(claim: Value, entry: Value) -> Result<RequestSpec, String> {
        let mut cache = cache();
        trash(&mut cache, entry);
        let fitting = json!({"metadata": {"namespace": "shop", "name": "db", "uid": "7"},
            "spec": {"volumeName": "pv-1", "storageClassName": "holdfast", "resources": {"requests": {"storage": "1Gi"}}}});
        let spec = json!({"restore": {"name": "pv-1", "claim": "db", "claimUid": "7"}});
        grant(&cache, &tenant(), &serde_json::from_value(spec).unwrap(), Some(merged(fitting, claim)))
    }

    #[test]
    fn a_claim_must_ask_for_what_it_gets_so_that_quotas_count_that() {
        for claim in [
            json!({"spec": {"resources": {"requests": {"storage": "1Mi"}}}}),
            json!({"spec": {"storageClassName": "cheap"}}),
            json!({"metadata": {"annotations": {crate::keys::BETA_CLAIM_CLASS: "cheap"}}}),
        ] {
            let refusal = restore_into(claim, json!({"claimCreated": 100})).unwrap_err();
            assert!(refusal.starts_with("its claim must ask for 1Gi of class holdfast"), "{refusal}");
        }
    }

    #[test]
    fn only_an_entry_whose_claim_was_made_in_this_life_of_the_namespace_is_restored() {
        let expected = Action::BringBack {
            name: "pv-1".parse().unwrap(),
            claim: key("db"),
            claim_uid: "7".into(),
            keep_seconds: 60,
        };
        assert_eq!(restore("shop", json!(100)).unwrap().action, expected);
        // The second went to the trash only after the namespace was made again.
        for (namespace, created) in [("other", json!(100)), ("shop", json!(99)), ("shop", json!(null))] {
            assert_eq!(restore(namespace, created).unwrap_err(), "the namespace's trash has nothing named pv-1");
        }
    }

    #[test]
    fn a_rollback_is_bound_to_its_claim_and_to_a_time_in_the_trash() {
        let mut cache = cache();
        bind(&mut cache, "db", "1Gi");
        let refusal = |uid, keep_seconds: u32| {
            let spec = json!({"rollBack": {"claim": "db", "claimUid": uid, "snapshot": "s", "snapshotUid": "1",
                "keepSeconds": keep_seconds}});
            grant(&cache, &Tenant { created: 0, ..tenant() }, &serde_json::from_value(spec).unwrap(), None).unwrap_err()
        };
        assert!(refusal("earlier", 60).contains("made again"));
        assert!(refusal("db", u32::MAX).contains("168h at most"));
        assert!(refusal("db", 60).starts_with("VolumeSnapshot shop/s cannot be restored"));
    }
}
