//! `restore`, for a directory in a base path that has neither a record nor a PV.
//!
//! It gets a PV like those of the old provisioner, which the controller then adopts. Until the agent has so found the
//! directory, the PV names a claim UID that no claim has, and no pod can use it.

use std::time::Duration;

use holdfast_core::{
    keys,
    model::{Cache, Claim, ObjectKey, Phase, Place, Volume, short_hash, takeover::SELECTED_NODE},
    settings::{Parameters, VolumeType, quantity},
};
use holdfast_proto::{ObjectName, RelativePath, text::quoted};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};

use super::{
    Kind, Leftover,
    restore::{Options, wait_until_bound},
};
use crate::{
    PluginError,
    api::attempt,
    console::{Consent, say},
    wait,
};

const NO_CLAIM: &str = "00000000-0000-0000-0000-000000000000";
const PREFIX: &str = "restored-";
const ADOPTION: Duration = Duration::from_secs(20);
/// For Kubernetes to see a reservation. A claim that comes sooner is bound only at its next round.
const NOTICE: Duration = Duration::from_secs(5);

/// The PV and the claim in a name of the form `<pv>_<namespace>_<claim>`.
fn origin(directory: &RelativePath) -> Option<(&str, ObjectKey)> {
    let [volume, namespace, name] = directory.split().1.split('_').collect::<Vec<_>>()[..] else { return None };
    volume.starts_with("pvc-").then_some(volume).zip(ObjectKey::new(namespace, name))
}

/// Those that the name is, lies in, or is the claim of.
pub fn matching<'a>(cache: &'a Cache, namespace: &ObjectName, options: &Options) -> Vec<Leftover<'a>> {
    let (key, path) = (ObjectKey::new(namespace.as_str(), &options.name), options.name.parse::<RelativePath>());
    Leftover::matching(cache, options.node.as_ref(), |it| {
        let Kind::Stray(stray) = it.kind else { return false };
        path.as_ref().is_ok_and(|path| *path == stray.directory || stray.directory.contains(path))
            || origin(&stray.directory).is_some_and(|(_, claim)| Some(claim) == key)
    })
}

/// The PV that an interrupted run has left. It is an error if that run was for another claim than this one asks for.
pub fn begun<'a>(
    cache: &'a Cache,
    namespace: &ObjectName,
    options: &Options,
) -> Result<Option<&'a Volume>, PluginError> {
    let key = ObjectKey::new(namespace.as_str(), &options.name);
    let found = cache.volumes.values().find(|volume| {
        let is_reserved = volume.name.as_str().starts_with(PREFIX) && volume.phase == Phase::Unbound;
        let has_path = || volume.path().is_some_and(|path| path.ends_with(&format!("/{}", options.name)));
        let is_there = options.node.as_ref().zip(volume.attrs()).is_none_or(|(node, attrs)| attrs.place.node == *node);
        (is_reserved || volume.claim_uid.as_deref() == Some(NO_CLAIM))
            && is_there
            && (has_path() || (key.is_some() && volume.claim == key))
    });
    let Some(volume) = found else { return Ok(None) };
    let wanted = match &options.to {
        Some(name) => Some(ObjectKey { namespace: namespace.clone(), name: name.clone() }),
        None => options.name.parse().ok().and_then(|directory| Some(origin(&directory)?.1)).or(key),
    };
    match &volume.claim {
        Some(begun) if wanted.as_ref() != Some(begun) => Err(PluginError::Refused(format!(
            "an earlier restore of that name, to claim {begun}, has not finished. To finish it, add `-n {} --to {}`; to \
             give it up, delete PV {}, which keeps the data",
            begun.namespace, begun.name, volume.name
        ))),
        _ => Ok(Some(volume)),
    }
}

pub async fn resume(client: &Client, volume: &Volume, consent: Consent) -> Result<(), PluginError> {
    let key =
        volume.claim.as_ref().ok_or_else(|| PluginError::Refused(format!("PV {} names no claim", volume.name)))?;
    say(format!("Finish the restore of {} to claim {key}, as PV {}", volume.path().unwrap_or_default(), volume.name));
    if consent.ask()? { finish(client, volume.name.as_str(), key).await } else { Ok(()) }
}

pub async fn run(
    client: &Client,
    cache: &Cache,
    leftover: &Leftover<'_>,
    (namespace, options): (&ObjectName, &Options),
    consent: Consent,
) -> Result<(), PluginError> {
    let refuse = |why: String| PluginError::Refused(format!("{} cannot be restored, because {why}", options.name));
    let whole: RelativePath = leftover.name().parse().map_err(|error| refuse(format!("{error}")))?;
    let directory = options.name.parse().ok().filter(|inner| whole.contains(inner)).unwrap_or(whole);
    let named = options.to.clone().map(|name| ObjectKey { namespace: namespace.clone(), name });
    let key = named.or_else(|| Some(origin(&directory)?.1));
    let key = key.ok_or_else(|| refuse("it has no record, and its name tells no claim; name one with --to".into()))?;
    let claims = Api::<PersistentVolumeClaim>::namespaced(client.clone(), key.namespace.as_str());
    let existing = attempt("read the claim", claims.get_opt(key.name.as_str())).await?;
    let plan = Plan { cache, place: leftover.place, directory: &directory, key: &key, options };
    let volume = plan.volume(existing.as_ref(), leftover.bytes.unwrap_or_default()).map_err(refuse)?;

    let part = if directory.as_str() == leftover.name() { String::new() } else { format!("{directory}, a part of ") };
    say(format!("Restore {part}{leftover}"));
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    say(format!(
        "{} claim {key} ({}, class {}), with the reclaim policy Retain",
        existing.map_or("Create", |_| "Bind"),
        text(&volume["spec"]["capacity"]["storage"]),
        text(&volume["spec"]["storageClassName"])
    ));
    if !consent.ask()? {
        return Ok(());
    }
    let volume: PersistentVolume = serde_json::from_value(volume).map_err(|error| refuse(error.to_string()))?;
    let volume = attempt("create the PV", Api::all(client.clone()).create(&PostParams::default(), &volume)).await?;
    finish(client, &volume.name_any(), &key).await
}

struct Plan<'a> {
    cache: &'a Cache,
    place: &'a Place,
    directory: &'a RelativePath,
    key: &'a ObjectKey,
    options: &'a Options,
}

/// Each error completes "because".
impl Plan<'_> {
    fn volume(&self, claim: Option<&PersistentVolumeClaim>, measured: u64) -> Result<Value, String> {
        let Self { cache, place, directory, key, options } = self;
        let node = cache.nodes.get(&place.node).ok_or("its node is gone")?;
        if !cache.surveys.get(place).is_some_and(|survey| survey.current) {
            return Err(format!("node {} has no agent", place.node));
        }
        let (name, spec) = (self.name(claim)?, json!(claim.map(|it| &it.spec)));
        let asked = |field: &Value, option: Option<&str>| match (field.as_str(), option) {
            (Some(_), Some(_)) => {
                Err(format!("claim {key} exists, and sets the class and size; leave out those flags"))
            }
            (own, option) => Ok(own.or(option).map(str::to_owned)),
        };
        let (class, provisioner, parameters) =
            self.class(asked(&spec["storageClassName"], options.class.as_ref().map(ObjectName::as_str))?)?;
        let size = asked(&spec["resources"]["requests"]["storage"], options.size.as_deref())?;
        let size = size.unwrap_or_else(|| quantity::text(measured.div_ceil(1 << 30).max(1) << 30));
        let pin = (!parameters.is_shared()).then(|| cache.pin_to(node, &parameters.node_affinity_key)).transpose();
        let pin = pin.map_err(|flaw| format!("node {} {flaw}", node.name))?;
        if let Some(rival) = cache.rival(place, pin.as_ref(), directory) {
            return Err(format!("PV {} leads to it", rival.name));
        }
        let mode = if pin.is_some() { "ReadWriteOnce" } else { "ReadWriteMany" };
        let need = |pin: &holdfast_core::model::Pin| json!({"key": pin.key, "operator": "In", "values": [pin.value]});
        let mut volume = json!({
            "metadata": {"name": name, "annotations": {keys::PROVISIONED_BY: provisioner, SELECTED_NODE: node.name}},
            "spec": {
                "storageClassName": class,
                "persistentVolumeReclaimPolicy": "Retain",
                "capacity": {"storage": size},
                "accessModes": spec.get("accessModes").cloned().unwrap_or(json!([mode])),
                "claimRef": {"apiVersion": "v1", "kind": "PersistentVolumeClaim",
                    "namespace": key.namespace, "name": key.name, "uid": NO_CLAIM},
                "nodeAffinity": pin.map(|it| json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [need(&it)]}]}})),
            },
        });
        let path = place.path.join(directory);
        match parameters.volume_type {
            // The kubelet would check any type in its own mounts.
            _ if cache.is_hidden_from_kubelet(place) => volume["spec"]["hostPath"] = json!({"path": path}),
            VolumeType::HostPath => volume["spec"]["hostPath"] = json!({"path": path, "type": "Directory"}),
            VolumeType::Local => volume["spec"]["local"] = json!({"path": path}),
        }
        Ok(volume)
    }

    /// A claim that has lost its PV takes only one of that name.
    fn name(&self, claim: Option<&PersistentVolumeClaim>) -> Result<String, String> {
        let Self { cache, place, directory, key, options } = self;
        let (old_name, elsewhere) = (origin(directory).map(|it| it.0), "or restore to another claim with --to");
        let is_maker = |it: &&Claim| it.own_volume().is_some_and(|name| Some(name.as_str()) == old_name);
        if let Some(maker) = cache.unbound_claims().find(is_maker) {
            return Err(format!("it is still being made, for claim {}", maker.key));
        }
        let spec = claim.and_then(|it| it.spec.clone()).unwrap_or_default();
        if claim.is_some_and(|it| it.metadata.deletion_timestamp.is_some()) {
            return Err(format!("claim {key} is being deleted; stop the pods that use it, {elsewhere}"));
        }
        let is_plain = spec.volume_mode.as_deref() != Some("Block") && spec.volume_attributes_class_name.is_none();
        if !is_plain || (claim.is_some() && spec.storage_class_name.is_none()) {
            return Err(format!("claim {key} asks for another class or mode; delete it, {elsewhere}"));
        }
        let Some(awaited) = spec.volume_name.filter(|name| !name.is_empty()) else {
            return Ok(format!("{PREFIX}{}", short_hash(&format!("{place} {directory}"))));
        };
        let is_free = awaited.parse().is_ok_and(|name| {
            !cache.volumes.contains_key(&name) && cache.orphan_of(&name).is_none() && cache.trash_of(&name).is_none()
        });
        match is_free && (old_name == Some(&awaited) || options.to.is_some()) {
            true => Ok(awaited),
            false => Err(format!("claim {key} has another volume now; stop its workload and delete it, {elsewhere}")),
        }
    }

    /// Its name, provisioner and parameters.
    fn class(&self, wanted: Option<String>) -> Result<(&str, &str, &Parameters), String> {
        let Self { cache, place, .. } = self;
        let has_path = |it: &&Parameters| {
            let pool = cache.nodes.get(&place.node).and_then(|node| cache.pool(&it.pool, node));
            pool.is_some_and(|pool| pool.paths.contains(&place.path))
        };
        let classes = cache.classes.iter().filter(|(_, class)| !class.is_own()).filter_map(|(name, class)| {
            Some((name.as_str(), class.provisioner.as_str(), class.parameters.as_ref().ok().filter(has_path)?))
        });
        let classes: Vec<_> = classes.collect();
        let names = Vec::from_iter(classes.iter().map(|it| it.0)).join(", ");
        match (wanted, &classes[..]) {
            (_, []) => Err(format!("no StorageClass has the base path {place}; create one")),
            (None, [only]) => Ok(*only),
            (None, _) => Err(format!("several classes have its base path; choose with --class: {names}")),
            (Some(wanted), _) => (classes.iter().copied().find(|it| it.0 == wanted))
                .ok_or_else(|| format!("class {} lacks its base path, unlike: {names}", quoted(&wanted))),
        }
    }
}

async fn finish(client: &Client, name: &str, key: &ObjectKey) -> Result<(), PluginError> {
    let volumes = Api::<PersistentVolume>::all(client.clone());
    let adopted = wait::poll(ADOPTION, async || {
        let volume = attempt("read the PV", volumes.get(name)).await?;
        Ok(volume.annotations().contains_key(keys::FORMAT).then_some(volume))
    });
    let Some(volume) = adopted.await? else {
        attempt("remove the PV again", volumes.delete(name, &DeleteParams::default())).await?;
        return Err(PluginError::Refused(format!(
            "Holdfast did not adopt the directory, so nothing is changed. Check that it exists and that the old \
             provisioner has stopped, and see `kubectl get events -n default --field-selector involvedObject.name={name}`"
        )));
    };
    let undo = |_: &PluginError| {
        say(format!("PV {name} has the data. Run this again, or delete the PV and restore the orphan."))
    };
    bind(client, &volume, key).await.inspect_err(undo)?;
    wait_until_bound(&Api::namespaced(client.clone(), key.namespace.as_str()), key, name).await
}

/// The PV is reserved first, since Kubernetes looks at a claim at once only when the claim changes.
async fn bind(client: &Client, volume: &PersistentVolume, key: &ObjectKey) -> Result<(), PluginError> {
    let claims = Api::<PersistentVolumeClaim>::namespaced(client.clone(), key.namespace.as_str());
    let (name, params, spec) = (volume.name_any(), PatchParams::default(), json!(volume.spec));
    let existing = attempt("read the claim", claims.get_opt(key.name.as_str())).await?;
    let is_waiting = |it: &&PersistentVolumeClaim| json!(it.spec)["volumeName"] == name;
    let claim_uid = existing.as_ref().filter(is_waiting).and_then(ResourceExt::uid);
    let reserve = json!({"metadata": {"uid": volume.uid()}, "spec": {"claimRef": {"uid": claim_uid}}});
    let volumes = Api::<PersistentVolume>::all(client.clone());
    attempt("reserve the PV", volumes.patch(&name, &params, &Patch::Merge(reserve))).await?;
    let is_noticed = async || {
        let status = json!(attempt("read the PV", volumes.get(&name)).await?.status);
        Ok((status["phase"] == "Available" || status["phase"] == "Bound").then_some(()))
    };
    wait::poll(NOTICE, is_noticed).await?;
    if let Some(claim) = existing {
        let patch = Patch::Merge(json!({"metadata": {"uid": claim.uid()}, "spec": {"volumeName": name}}));
        return attempt("give the claim its volume's name", claims.patch(key.name.as_str(), &params, &patch))
            .await
            .map(drop);
    }
    let claim = json!({"metadata": {"name": key.name}, "spec": {
        "volumeName": name,
        "storageClassName": spec["storageClassName"],
        "accessModes": spec["accessModes"],
        "resources": {"requests": spec["capacity"]},
    }});
    let claim = serde_json::from_value(claim).map_err(|error| PluginError::Refused(error.to_string()))?;
    attempt("create the claim", claims.create(&PostParams::default(), &claim)).await.map(drop)
}
