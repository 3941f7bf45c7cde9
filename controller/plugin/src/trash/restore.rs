//! `restore`: binds an entry of the trash, or an orphan, to a claim.
//!
//! The claim comes first, and names the PV that is still to be made. So no StatefulSet can put an empty volume in its
//! place, and the same command finishes a run that was interrupted.

use std::time::Duration;

use holdfast_core::{
    model::{Action, Cache, Claim, NewVolume, ObjectKey, Orphan, Phase, RequestSpec, Sighting, Volume, pv},
    settings::quantity,
};
use holdfast_proto::{NodeName, ObjectName, VolumeName};
use holdfast_view::trash::Row;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{Api, Client};

use super::{
    Kind, Leftover, claims, leaked,
    pointing::{Fit, check_fit, point_claim},
    request,
};
use crate::{
    PluginError,
    api::attempt,
    console::{Consent, say},
    load,
    replace::as_provisioner,
    snapshots::{
        self,
        orphan::{self, may_be_meant},
    },
    tenant::{self, Need},
};

const POLL: Duration = Duration::from_millis(100);
const BINDING: Duration = Duration::from_secs(60);

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The claim that had the data, statefulset/NAME for all of its claims, a name that `trash` or `orphans` prints, or an
    /// orphaned snapshot's name or handle.
    #[arg(required_unless_present = "all", default_value = "", hide_default_value = true)]
    pub(super) name: String,
    /// Restore every deleted claim of the namespace.
    #[arg(long, conflicts_with_all = ["name", "to", "class", "size"])]
    pub all: bool,
    /// Delete a claim that has taken the name since, with its pods, whatever it holds. Its data goes to the trash.
    #[arg(long, conflicts_with_all = ["to", "class", "size"])]
    pub(super) replace: bool,
    /// Give the data to this claim, in the namespace of --namespace or the context, and not to the one that had it.
    #[arg(long, value_name = "CLAIM")]
    pub(super) to: Option<ObjectName>,
    /// The node that has the data. Give it when two nodes list the same name.
    #[arg(long)]
    pub(super) node: Option<NodeName>,
    /// For a directory with no record: the new claim's class. Give it when several have the base path.
    #[arg(long)]
    pub(super) class: Option<ObjectName>,
    /// For a directory with no record: the new claim's size. By default, what it holds, rounded up to whole Gi.
    #[arg(long, value_parser = size)]
    pub(super) size: Option<String>,
}

fn size(text: &str) -> Result<String, quantity::InvalidQuantity> {
    quantity::bytes(text).map(quantity::text)
}

pub async fn run(
    client: &Client,
    namespace: &ObjectName,
    mut options: Options,
    consent: Consent,
) -> Result<(), PluginError> {
    // Another word before a slash begins the name of a leaked directory.
    if let Some(claim) = options.name.strip_prefix("pvc/").or(options.name.strip_prefix("persistentvolumeclaim/")) {
        options.name = claim.to_owned();
    }
    let is_tenant = tenant::confined_to(client, Some(namespace), Need::DiskRequests).await?.is_some();
    if is_tenant || options.all || options.replace || claims::set_named(&options).is_some() {
        return claims::run(client, (namespace, is_tenant), &options, consent).await;
    }
    let mut cache = load::read(client).await?;
    let names_volume = |it: &Leftover<'_>| {
        it.name() == options.name || it.claim().is_some_and(|key| key.name.as_str() == options.name)
    };
    if may_be_meant(&cache, &options.name) && Leftover::matching(&cache, None, names_volume).is_empty() {
        snapshots::add(client, &mut cache).await?;
        let to = options.to.map(|name| ObjectKey { namespace: namespace.clone(), name });
        return orphan::Orphan::find(&cache, &options.name, Some(namespace))?
            .restore(client, &cache, to, consent)
            .await;
    }
    if let Some(volume) = leaked::begun(&cache, namespace, &options)? {
        return leaked::resume(client, volume, consent).await;
    }
    let leftover = find(&cache, namespace, &options)?;
    let refuse = |why: String| PluginError::Refused(format!("{} cannot be restored, because {why}", leftover.name()));
    let Some(record) = leftover.record() else {
        return leaked::run(client, &cache, &leftover, (namespace, &options), consent).await;
    };
    if options.class.is_some() || options.size.is_some() {
        return Err(refuse("its record sets the class and size; leave out --class and --size".into()));
    }
    let key = options.to.map_or_else(|| record.claim(), |name| ObjectKey { namespace: namespace.clone(), name });
    let name: VolumeName = leftover.name().parse().map_err(|error| refuse(format!("{error}")))?;
    let spec = request::spec(&leftover, Action::Restore { name: name.clone(), claim: key.clone() })?;

    let existing = cache.claims.get(&key);
    // A claim that is back from a backup names the volume as that was called.
    let goes_back = matches!(leftover.kind, Kind::Trashed(_)) && existing.is_some_and(|it| lacks(&cache, it, record));
    if goes_back && let Some(volume) = cache.volumes.get(&record.name) {
        return put_back(client, &leftover, volume, &spec, consent).await;
    }
    let mut expected = Orphan { name: if goes_back { record.name.clone() } else { name.clone() }, ..record.clone() };
    if matches!(leftover.kind, Kind::Trashed(_)) && !goes_back {
        expected.directory = name.as_str().parse().map_err(|error| refuse(format!("{error}")))?;
    }
    let planned = volume_for(&cache, &leftover, &expected, &key).map_err(refuse)?;
    let row = Row::new(expected.name.as_str(), (leftover.place, leftover.disk_status), Some(&expected));
    existing.map_or(Ok(()), |claim| check_fit(claim, &row, Fit::NoLarger)).map_err(refuse)?;

    say(format!("Restore {leftover}"));
    let (verb, policy) =
        (existing.map_or("Create", |_| "Bind"), if planned.terms.deletes { "Delete" } else { "Retain" });
    say(format!(
        "{verb} claim {key} ({}, class {}), with the reclaim policy {policy}",
        planned.terms.size, record.class
    ));
    if !consent.ask()? {
        return Ok(());
    }
    let claims = Api::<PersistentVolumeClaim>::namespaced(client.clone(), key.namespace.as_str());
    let uid = attempt("give the claim its volume's name", point_claim(&claims, &key, existing, &row)).await?;
    let restored = request::ask(client, &spec, async |answer| {
        let record = answer.record.filter(|it| it.name == expected.name);
        let record = record.ok_or_else(|| refuse("the controller's answer cannot be read".into()))?;
        let mut volume = volume_for(&cache, &leftover, &record, &key).map_err(refuse)?;
        volume.terms.claim_uid = Some(uid);
        let volumes = Api::<PersistentVolume>::all(client.clone());
        attempt("create the PV", volumes.create(&as_provisioner(), &pv::render(volume))).await
    });
    restored
        .await
        .inspect_err(|_| say(format!("Claim {key} waits for its PV. Run this again, or delete the claim.")))?;
    wait_until_bound(&claims, &key, name.as_str()).await
}

pub(super) async fn wait_until_bound(
    claims: &Api<PersistentVolumeClaim>,
    key: &ObjectKey,
    name: &str,
) -> Result<(), PluginError> {
    tokio::time::timeout(BINDING, wait_bound(claims, key)).await.map_err(|_| {
        PluginError::Refused(format!(
            "PV {name} has the data, and claim {key} is not Bound yet; see the claim's Events"
        ))
    })??;
    say(format!("Claim {key} is Bound, and has its data."));
    Ok(())
}

/// Whether the claim names this record's volume, and is not seen to have another copy of it.
fn lacks(cache: &Cache, claim: &Claim, record: &Orphan) -> bool {
    let is_served = |it: &Volume| it.attrs().is_none_or(|attrs| cache.shows(attrs) && !cache.lacks_data(it));
    claim.volume.as_deref() == Some(record.name.as_str()) && !cache.volumes.get(&record.name).is_some_and(is_served)
}

/// For an entry whose PV and claim are both there.
async fn put_back(
    client: &Client,
    leftover: &Leftover<'_>,
    volume: &Volume,
    spec: &RequestSpec,
    consent: Consent,
) -> Result<(), PluginError> {
    say(format!("Put back {leftover}, as the data of PV {}", volume.name));
    if consent.ask()? {
        request::ask(client, spec, async |_| Ok(())).await?;
        let is_current_node =
            volume.phase == Phase::Bound && volume.attrs().is_some_and(|attrs| attrs.place == *leftover.place);
        say(match is_current_node {
            true => format!("PV {} has its data again.", volume.name),
            false => format!("Now run `kubectl holdfast repair {} --node {}`.", volume.name, leftover.place.node),
        });
    }
    Ok(())
}

fn find<'a>(cache: &'a Cache, namespace: &ObjectName, options: &Options) -> Result<Leftover<'a>, PluginError> {
    let (name, node) = (options.name.as_str(), options.node.as_ref());
    let key = ObjectKey::new(namespace.as_str(), name);
    let awaited = key.as_ref().and_then(|key| cache.claims.get(key)?.volume.as_deref());
    let is_awaited = |it: &Leftover<'_>| Some(it.name()) == awaited && options.to.is_none() && !it.is_old_copy();
    let mut found = Leftover::matching(cache, node, is_awaited);
    if found.is_empty() {
        found = Leftover::matching(cache, node, |it| it.name() == name || (key.is_some() && it.claim() == key));
        // An old copy is restored only by its own name.
        let old_copies: Vec<_> = found.extract_if(.., |it| it.is_old_copy() && it.name() != name).collect();
        // Nor does one that has made way for a restore stand in the way of the next.
        if found.iter().any(|it| !it.is_replaced()) {
            found.retain(|it| !it.is_replaced() || it.name() == name);
        }
        let is_last = |it: &&Volume| it.phase == Phase::Released && found.iter().all(|found| found.name() != name);
        let pending = cache.volumes.values().filter(|it| key.is_some() && it.claim == key).find(is_last);
        if let Some(Volume { name: volume, .. }) =
            pending.filter(|it| !it.is_released_unproven() || !cache.lacks_data(it))
        {
            return Err(PluginError::Refused(format!(
                "PV {volume} still has the claim's last data; see its Events, or give the name that `trash` prints"
            )));
        }
        if found.is_empty() && !old_copies.is_empty() {
            old_copies.iter().for_each(say);
            return Err(PluginError::Refused(format!(
                "the last data of claim {name} is not kept, and an old copy or a standby may lack the latest writes; \
                 to restore one anyway, give its name as above"
            )));
        }
    }
    // A name only suggests a claim, so whatever has a record comes first.
    if found.is_empty() {
        found = leaked::matching(cache, namespace, options);
    }
    Leftover::only(found, name)
}

/// The error completes "because".
fn volume_for(cache: &Cache, leftover: &Leftover<'_>, record: &Orphan, claim: &ObjectKey) -> Result<NewVolume, String> {
    let place = leftover.place;
    let (node, disk_status) = cache.nodes.get(&place.node).zip(leftover.disk_status).ok_or("its node is gone")?;
    if cache.volumes.contains_key(&record.name) {
        return Err("a PV has that name; see `kubectl holdfast repair --dry-run`".to_owned());
    }
    if disk_status.missing.contains(&record.name) {
        return Err("its directory is gone".to_owned());
    }
    let mut volume = Sighting { node, place, disk_status, record }.new_volume(cache, claim.clone())?;
    if let Kind::Trashed(entry) = leftover.kind {
        // The record has the class's value, and an admin may have set another on the PV.
        (volume.terms.deletes, volume.attrs.policy.keep_deleted_for) = (true, entry.term());
    }
    Ok(volume)
}

async fn wait_bound(claims: &Api<PersistentVolumeClaim>, key: &ObjectKey) -> Result<(), PluginError> {
    loop {
        let claim = attempt("read the claim", claims.get(key.name.as_str())).await?;
        if claim.status.and_then(|status| status.phase).is_some_and(|phase| phase == "Bound") {
            return Ok(());
        }
        tokio::time::sleep(POLL).await;
    }
}
