//! Does what Kubernetes's snapshot-controller does for volumes that are not CSI, for clusters that lack that.
//!
//! It never makes a content. Until one is there it reports an error and holds the claim, as the real one does.

use std::fmt::Debug;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::time::Duration;

use anyhow::{Result, bail};
use futures::StreamExt;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Resource, ResourceExt};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use super::SOURCE_PROTECTION;
use super::objects::{Content, SnapshotClass, VolumeSnapshot};
use crate::api::{Objects, connection};

const AS_SOURCE: &str = "snapshot.storage.kubernetes.io/volumesnapshot-as-source-protection";
const BOUND: &str = "snapshot.storage.kubernetes.io/volumesnapshot-bound-protection";
const CONTENT_BOUND: &str = "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection";
const BEING_DELETED: &str = "snapshot.storage.kubernetes.io/volumesnapshot-being-deleted";
/// For what no watch announces, such as a claim that is no longer Pending.
const RETRY: Duration = Duration::from_secs(1);

trait Kind: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned + Send + 'static {}
impl<K: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned + Send + 'static> Kind for K {}

/// It ends when this is dropped.
pub(super) struct StandIn([JoinHandle<()>; 2]);

impl StandIn {
    pub(super) fn start() -> Result<Self> {
        let (wake, woken) = mpsc::sync_channel(1);
        let watches = [announce::<VolumeSnapshot>(wake.clone())?, announce::<Content>(wake)?];
        std::thread::spawn(move || {
            while woken.recv_timeout(RETRY) != Err(RecvTimeoutError::Disconnected) {
                let _the_api_server_may_be_down = sync_all();
            }
        });
        Ok(Self(watches))
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.0.iter().for_each(JoinHandle::abort);
    }
}

fn announce<K: Kind>(wake: SyncSender<()>) -> Result<JoinHandle<()>> {
    let api = Objects::<K>::all().api()?;
    Ok(connection()?.runtime.spawn(async move {
        let mut changes = watcher(api, watcher::Config::default()).default_backoff().boxed();
        while changes.next().await.is_some() {
            let _is_awake_already = wake.try_send(());
        }
    }))
}

fn sync_all() -> Result<()> {
    let snapshots = Objects::<VolumeSnapshot>::all().list("", "")?;
    // Either CRD can go before the other.
    let contents = match Objects::<Content>::all().list("", "") {
        Err(error) if matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.is_not_found()) => vec![],
        contents => contents?,
    };
    for content in contents.iter().filter(|it| !is_going(*it) && it.spec["volumeSnapshotRef"]["uid"].is_string()) {
        let _is_tried_again = hold(&Objects::all(), content, &[CONTENT_BOUND], &[]);
    }
    for snapshot in &snapshots {
        let content = contents.iter().find(|it| it.name_any() == snapshot.content_name());
        let _is_tried_again = Turn { snapshot, content, all: &snapshots }.take();
    }
    Ok(())
}

fn is_going(object: &impl Resource) -> bool {
    object.meta().deletion_timestamp.is_some()
}

/// Adds and removes finalizers, and says whether that was a change.
fn hold<K: Kind>(objects: &Objects<K>, object: &K, add: &[&str], remove: &[&str]) -> Result<bool> {
    let mut finalizers = object.finalizers().to_vec();
    finalizers.retain(|it| !remove.contains(&it.as_str()));
    finalizers.extend(add.iter().map(|it| (*it).to_owned()).filter(|it| !object.finalizers().contains(it)));
    if finalizers == object.finalizers() {
        return Ok(false);
    }
    let metadata = json!({"resourceVersion": object.resource_version(), "finalizers": finalizers});
    objects.patch(&object.name_any(), json!({"metadata": metadata})).map(|_| true)
}

/// One snapshot's turn. A write to the snapshot ends it, and brings the next.
struct Turn<'a> {
    snapshot: &'a VolumeSnapshot,
    /// The one of the right name, which may be another snapshot's.
    content: Option<&'a Content>,
    all: &'a [VolumeSnapshot],
}

impl Turn<'_> {
    fn take(&self) -> Result<()> {
        if is_going(self.snapshot) {
            return self.delete();
        }
        if !self.snapshot.is_ready() {
            self.check_class()?;
        }
        self.release_claim(false)?;
        let is_dynamic = self.claim_name().is_some();
        if let Some(content) = self.content {
            let reference = &content.spec["volumeSnapshotRef"];
            let is_free = !is_dynamic && reference["uid"].is_null() && self.is_named_by(content);
            if content.spec["source"]["volumeHandle"].is_string() != is_dynamic {
                return self.fail("The content is not of the kind that the snapshot's source needs");
            }
            if is_free {
                let spec = json!({"volumeSnapshotRef": {"uid": self.snapshot.uid()}});
                return Objects::<Content>::all().patch(&content.name_any(), json!({"spec": spec})).map(drop);
            }
            if self.own_content().is_none() {
                return self.fail("The content is bound to a different snapshot");
            }
        }
        let finalizers: &[&str] = if self.deletes_content() { &[AS_SOURCE, BOUND] } else { &[AS_SOURCE] };
        if hold(&self.snapshots(), self.snapshot, finalizers, &[])? {
            return Ok(());
        }
        match self.content {
            Some(content) => self.copy_status(content),
            None if self.snapshot.is_ready() || !is_dynamic => self.fail("The content is missing"),
            None => {
                if let Some(claim) = self.claim()?.filter(|it| !is_going(it)) {
                    hold(&self.claims(), &claim, &[SOURCE_PROTECTION], &[])?;
                }
                self.fail("No content can be created, since the volume is not a CSI volume")
            }
        }
    }

    /// With no class that it can find, the real one goes no further.
    fn check_class(&self) -> Result<()> {
        let why = match self.snapshot.spec["volumeSnapshotClassName"].as_str() {
            Some(name) if Objects::<SnapshotClass>::all().find(name)?.is_none() => "The class does not exist",
            None if self.claim_name().is_some() => "No default class can be set, since the volume is not a CSI volume",
            _ => return Ok(()),
        };
        self.fail(why)?;
        bail!(why)
    }

    fn copy_status(&self, content: &Content) -> Result<()> {
        let status = &content.status;
        let taken = status["creationTime"].as_i64().map(|it| Timestamp::from_nanosecond(it.into())).transpose()?;
        self.set_status(json!({
            "boundVolumeSnapshotContentName": content.name_any(),
            "readyToUse": status["readyToUse"] == true,
            "creationTime": taken.map(Time),
            "restoreSize": status["restoreSize"].as_u64().map(quantity),
            "error": status["error"],
        }))
    }

    fn fail(&self, message: &str) -> Result<()> {
        if self.snapshot.status["error"]["message"] == message {
            return Ok(());
        }
        self.set_status(json!({"readyToUse": false, "error": {"message": message, "time": Time(Timestamp::now())}}))
    }

    fn set_status(&self, status: Value) -> Result<()> {
        if status.as_object().into_iter().flatten().all(|(key, value)| self.snapshot.status[key] == *value) {
            return Ok(());
        }
        let patch = json!({"metadata": {"resourceVersion": self.snapshot.resource_version()}, "status": status});
        self.snapshots().patch_status(&self.snapshot.name_any(), patch)
    }

    fn delete(&self) -> Result<()> {
        if !self.snapshot.finalizers().iter().any(|it| it == AS_SOURCE || it == BOUND) {
            return Ok(());
        }
        if let Some(content) = self.own_content() {
            let (contents, name) = (Objects::<Content>::all(), content.name_any());
            // The real one notes this even while it waits for a claim.
            if !content.annotations().contains_key(BEING_DELETED) {
                contents.patch(&name, json!({"metadata": {"annotations": {BEING_DELETED: "yes"}}}))?;
            }
            if self.is_being_restored()? {
                return Ok(());
            }
            if self.deletes_content() && !is_going(content) {
                contents.delete(&name)?;
            }
        }
        self.release_claim(true)?;
        let finalizers: &[&str] = if self.deletes_content() { &[AS_SOURCE] } else { &[AS_SOURCE, BOUND] };
        hold(&self.snapshots(), self.snapshot, &[], finalizers).map(drop)
    }

    fn is_being_restored(&self) -> Result<bool> {
        Ok(self.claims().list("", "")?.iter().map(|claim| json!(claim)).any(|claim| {
            let source = &claim["spec"]["dataSource"];
            source["kind"] == "VolumeSnapshot"
                && source["name"] == self.snapshot.name_any()
                && claim["status"]["phase"] == "Pending"
        }))
    }

    /// A claim is held while any snapshot of it is not ready, even one that has failed.
    fn release_claim(&self, but_for_this: bool) -> Result<()> {
        let mut others = self.all.iter().filter(|it| !(but_for_this && it.uid() == self.snapshot.uid()));
        let is_held = others.any(|it| {
            it.namespace() == self.snapshot.namespace()
                && it.spec["source"] == self.snapshot.spec["source"]
                && !it.is_ready()
        });
        if !is_held && let Some(claim) = self.claim()? {
            hold(&self.claims(), &claim, &[], &[SOURCE_PROTECTION])?;
        }
        Ok(())
    }

    fn is_named_by(&self, content: &Content) -> bool {
        let reference = &content.spec["volumeSnapshotRef"];
        reference["name"] == self.snapshot.name_any() && reference["namespace"] == self.namespace()
    }

    fn own_content(&self) -> Option<&Content> {
        let uid = json!(self.snapshot.uid());
        self.content.filter(|it| self.is_named_by(it) && it.spec["volumeSnapshotRef"]["uid"] == uid)
    }

    fn deletes_content(&self) -> bool {
        self.own_content().is_some_and(|it| it.spec["deletionPolicy"] == "Delete")
    }

    fn claim_name(&self) -> Option<&str> {
        self.snapshot.spec["source"]["persistentVolumeClaimName"].as_str()
    }

    fn claim(&self) -> Result<Option<PersistentVolumeClaim>> {
        self.claim_name().map_or(Ok(None), |name| self.claims().find(name))
    }

    fn namespace(&self) -> &str {
        self.snapshot.metadata.namespace.as_deref().unwrap_or_default()
    }

    fn claims(&self) -> Objects<PersistentVolumeClaim> {
        Objects::within(self.namespace())
    }

    fn snapshots(&self) -> Objects<VolumeSnapshot> {
        Objects::within(self.namespace())
    }
}

/// As Kubernetes writes a binary quantity.
fn quantity(bytes: u64) -> String {
    let power = if bytes == 0 { 0 } else { bytes.trailing_zeros() / 10 };
    format!("{}{}", bytes >> (10 * power), ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"][power as usize])
}
