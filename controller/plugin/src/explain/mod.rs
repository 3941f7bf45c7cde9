//! `explain`: how a claim is protected, and why it or its pod waits.

mod facts;
mod warnings;

use std::collections::{BTreeMap, BTreeSet};

use holdfast_core::model::{Cache, Claim, ObjectKey};
use holdfast_proto::{ObjectName, text::printable};
use holdfast_view::{
    explain::{Context, Facts, lines},
    query::{Question, Subject},
};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::{Api, Client};

pub use self::facts::read;
use crate::{
    PluginError,
    console::say,
    load,
    target::Target,
    tenant::{self, Need},
};

/// Of one claim's pods and snapshots, in a query.
const MAX_WARNINGS: usize = 50;

pub async fn run(client: &Client, namespace: &ObjectName, target: &Target) -> Result<(), PluginError> {
    let keys = target.claims(client, namespace).await?;
    if keys.is_empty() {
        say(format!("{target} has no claim, so it waits for no volume."));
        return Ok(());
    }
    let claims = load::list(Api::<PersistentVolumeClaim>::namespaced(client.clone(), namespace.as_str()), "").await?;
    let claims = BTreeMap::from_iter(claims.into_iter().filter_map(Claim::digest).map(|it| (it.key.clone(), it)));
    let is_tenant = tenant::confined_to(client, Some(namespace), Need::Reading).await?.is_some();
    let (cache, context) = if is_tenant {
        let mut cache = Cache::default();
        let context = facts::add_namespace(client, &mut cache, namespace).await?;
        (cache, context)
    } else {
        read(client, namespace).await?
    };
    for (nth, key) in keys.iter().enumerate() {
        let text = match cache.claims.get(key).or(claims.get(key)) {
            None => vec![absent(key)],
            Some(claim) if is_tenant => {
                tenant::rows(client, namespace, Question::Explain(subject(&cache, &context, claim, &claims))).await?
            }
            Some(claim) => lines(&Facts { cache: &cache, context: &context }, claim),
        };
        (nth > 0).then(String::new).into_iter().chain(text).for_each(say);
    }
    Ok(())
}

fn absent(key: &ObjectKey) -> String {
    format!("Claim {key} does not exist. If it was deleted, see `kubectl holdfast trash -n {}`.", key.namespace)
}

/// With the Warnings of the claim, of its pods, and of whatever else is no other claim or pod.
fn subject(cache: &Cache, context: &Context, claim: &Claim, claims: &BTreeMap<ObjectKey, Claim>) -> Subject {
    let own = BTreeSet::from_iter(cache.users(&claim.key).map(|pod| &pod.uid).chain([&claim.version.uid]));
    let known =
        BTreeSet::from_iter(cache.pods.values().map(|it| &it.uid).chain(claims.values().map(|it| &it.version.uid)));
    let mut warnings =
        Vec::from_iter(context.warnings.iter().filter(|(uid, _)| own.contains(uid) || !known.contains(uid)));
    warnings.sort_by_key(|(uid, _)| (**uid != claim.version.uid, !own.contains(uid)));
    let of_standby = context.standby_warnings.get(&claim.version.uid);
    Subject {
        claim: claim.key.name.clone(),
        is_classless: context.classless.contains(&claim.key),
        warnings: warnings.into_iter().take(MAX_WARNINGS).map(|(uid, it)| (uid.clone(), printable(it, 1024))).collect(),
        standby_warning: of_standby.map(|(_, it)| printable(it, 1024)),
        standby_warned_at: of_standby.map_or(0, |it| it.0),
    }
}
