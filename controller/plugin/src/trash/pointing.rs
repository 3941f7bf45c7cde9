//! Has a claim name the PV that a restore is about to make.

use holdfast_core::{
    model::{Claim, ObjectKey},
    settings::quantity,
};
use holdfast_proto::Backend;
use holdfast_view::trash::Row;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::json;

/// How a claim's size must compare with the data's.
#[derive(Clone, Copy, PartialEq)]
pub enum Fit {
    NoLarger,
    /// The controller asks this of a tenant, whose quota counts the claim.
    Exact,
}

/// A claim's volume name cannot be changed again, so Kubernetes must be sure to bind it. The error completes "because".
pub fn check_fit(claim: &Claim, data: &Row, fit: Fit) -> Result<(), String> {
    let (key, elsewhere) = (&claim.key, "or restore to another claim with --to");
    let Some(request) = claim.request.as_ref().filter(|_| !claim.terminating) else {
        return match claim.volume.as_deref() {
            _ if claim.terminating => {
                Err(format!("claim {key} is being deleted; stop the pods that use it, {elsewhere}"))
            }
            volume if volume == Some(&data.name) => Ok(()),
            _ => Err(format!(
                "claim {key} has another volume now; pass --replace to put that into the trash, {elsewhere}"
            )),
        };
    };
    let fits = data.class.as_ref().is_some_and(|class| request.class == class.as_str())
        && request.block == (data.limit == Some(Backend::Block))
        && request.attributes_class.is_none()
        && request.access_modes.iter().all(|mode| data.access_modes.contains(mode))
        && quantity::bytes(&request.size).is_ok_and(|bytes| match fit {
            Fit::NoLarger => Some(bytes) <= data.requested_bytes,
            Fit::Exact => Some(bytes) == data.requested_bytes,
        });
    fits.then_some(())
        .ok_or_else(|| format!("claim {key} asks for another class, mode or size; delete it, {elsewhere}"))
}

/// Gives the claim's UID.
pub async fn point_claim(
    claims: &Api<PersistentVolumeClaim>,
    key: &ObjectKey,
    existing: Option<&Claim>,
    data: &Row,
) -> kube::Result<String> {
    let claim = if let Some(claim) = existing {
        let fields = json!({"metadata": {"uid": claim.version.uid}, "spec": {"volumeName": data.name}});
        claims.patch(key.name.as_str(), &PatchParams::default(), &Patch::Merge(fields)).await?
    } else {
        let claim = json!({"metadata": {"name": key.name}, "spec": {
            "volumeName": data.name,
            "storageClassName": data.class,
            "accessModes": data.access_modes,
            "volumeMode": if data.limit == Some(Backend::Block) { "Block" } else { "Filesystem" },
            "resources": {"requests": {"storage": quantity::text(data.requested_bytes.unwrap_or_default())}},
        }});
        claims.create(&PostParams::default(), &serde_json::from_value(claim).map_err(kube::Error::SerdeError)?).await?
    };
    Ok(claim.uid().unwrap_or_default())
}
