//! For someone whose rights end at a namespace, the controller reads and acts. Nothing here is a check: the API server
//! and the controller make those.

use std::time::Duration;

use holdfast_core::model::{Answer, VolumeRequestObject, VolumeRequestSpec, short_hash};
use holdfast_k8s::{Watchable, crd, create_raw};
use holdfast_proto::ObjectName;
use holdfast_view::query::{Page, QueryObject, QuerySpec, Question};
use k8s_openapi::{
    NamespaceResourceScope,
    api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec},
    jiff::Timestamp,
};
use kube::{Api, Client, api::PostParams};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{PluginError, api::attempt, console::warn};

pub const TRASH_IS_CUT_SHORT: &str = "a disk keeps more deleted volumes than it can list, so the namespace's oldest may be missing until others have gone";

const FIRST_POLL: Duration = Duration::from_millis(30);
const LONGEST_POLL: Duration = Duration::from_secs(1);
/// A new leader answers within this time.
const QUERY_PATIENCE: Duration = Duration::from_secs(30);

/// What a command would do with cluster-wide rights.
#[derive(Clone, Copy)]
pub enum Need {
    Reading,
    Snapshots,
    DiskRequests,
    EditingVolumes,
}

/// The namespace through which the user must go, for lack of those rights.
pub async fn confined_to<'a>(
    client: &Client,
    namespace: Option<&'a ObjectName>,
    need: Need,
) -> Result<Option<&'a ObjectName>, PluginError> {
    let more = match need {
        Need::Reading => None,
        Need::Snapshots => Some(["list", "snapshot.storage.k8s.io", "volumesnapshotcontents"]),
        Need::DiskRequests => Some(["create", "holdfast.storage", "diskrequests"]),
        Need::EditingVolumes => Some(["patch", "", "persistentvolumes"]),
    };
    for right @ [verb, _, resource] in [["list", "holdfast.storage", "disks"]].into_iter().chain(more) {
        if !may(client, right).await? {
            let refusal =
                || format!("you may not {verb} {resource} cluster-wide; name your namespace with -n, in place of -A");
            return namespace.map(Some).ok_or_else(|| PluginError::Refused(refusal()));
        }
    }
    Ok(None)
}

async fn may(client: &Client, right: [&str; 3]) -> Result<bool, PluginError> {
    let [verb, group, resource] = right.map(|it| Some(it.to_owned()));
    let resource_attributes = Some(ResourceAttributes { verb, group, resource, ..ResourceAttributes::default() });
    let spec = SelfSubjectAccessReviewSpec { resource_attributes, ..SelfSubjectAccessReviewSpec::default() };
    let review = SelfSubjectAccessReview { spec, ..SelfSubjectAccessReview::default() };
    let review =
        attempt("look up your rights", Api::all(client.clone()).create(&PostParams::default(), &review)).await?;
    Ok(review.status.is_some_and(|it| it.allowed))
}

/// Every page of the answer.
pub async fn rows<R: DeserializeOwned>(
    client: &Client,
    namespace: &ObjectName,
    question: Question,
) -> Result<Vec<R>, PluginError> {
    let (mut items, mut next) = (Vec::new(), Some(String::new()));
    while let Some(after) = next {
        let spec = json!(QuerySpec { question: question.clone(), after });
        let page: Page = parse(ask(client, namespace, spec, QUERY_PATIENCE, |it: QueryObject| it.status).await?)?;
        if page.may_lack_oldest && items.is_empty() {
            warn(TRASH_IS_CUT_SHORT);
        }
        items.extend(page.items);
        next = page.next;
    }
    parse(items.into())
}

/// The controller goes on with it if this is interrupted.
pub async fn request(
    client: &Client,
    namespace: &ObjectName,
    spec: &VolumeRequestSpec,
    patience: Duration,
) -> Result<(), PluginError> {
    ask(client, namespace, json!(spec), patience, |it: VolumeRequestObject| it.status).await.map(drop)
}

fn parse<T: DeserializeOwned>(value: Value) -> Result<T, PluginError> {
    let refusal = |error| format!("the controller's answer cannot be read ({error}); use the plugin of its release");
    serde_json::from_value(value).map_err(|error| PluginError::Refused(refusal(error)))
}

/// Gives the status of an object that is done. The controller removes that later.
async fn ask<K: Watchable<Scope = NamespaceResourceScope>>(
    client: &Client,
    namespace: &ObjectName,
    spec: Value,
    patience: Duration,
    status_of: fn(K) -> Option<Value>,
) -> Result<Value, PluginError> {
    let (kind, api) = (K::kind(&()), Api::<K>::namespaced(client.clone(), namespace.as_str()));
    let name = format!("plugin-{}", short_hash(&format!("{spec} {} {}", Timestamp::now(), std::process::id())));
    let object = json!({"metadata": {"name": name}, "spec": spec});
    let create = async {
        create_raw::<K>(client, Some(namespace.as_str()), object).await.map_err(|error| match error {
            kube::Error::Api(mut status) if status.is_forbidden() => {
                status.message += ". Check -n. The role view may list, and edit may change, unless the chart value \
                                   rbac.aggregate is off";
                kube::Error::Api(status)
            }
            // The other cause is a namespace that is not there, which names itself.
            kube::Error::Api(status) if status.message.contains("namespaces") => kube::Error::Api(status),
            error => crd::named::<K>(error),
        })
    };
    attempt(format!("create a {kind}"), create).await?;
    let answered = async {
        for nth in 1.. {
            tokio::time::sleep(FIRST_POLL.saturating_mul(nth).min(LONGEST_POLL)).await;
            if let Some(status) = status_of(attempt(format!("read {kind} {name}"), api.get(&name)).await?) {
                return Ok(status);
            }
        }
        Err(PluginError::Interrupted)
    };
    let silence = "the controller does not answer; ask an administrator to run `kubectl holdfast doctor`";
    let status =
        tokio::time::timeout(patience, answered).await.map_err(|_| PluginError::Refused(silence.to_owned()))??;
    let Answer { done, reason, .. } = parse(status.clone())?;
    if done { Ok(status) } else { Err(PluginError::Refused(reason)) }
}
