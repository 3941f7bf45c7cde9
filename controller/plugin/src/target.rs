//! A claim, a pod or a StatefulSet, named as kubectl would name it.

use std::{fmt, str::FromStr};

use holdfast_core::model::{ObjectKey, Pod, StatefulSet};
use holdfast_proto::ObjectName;
use k8s_openapi::api::{apps::v1 as apps, core::v1 as core};
use kube::{Api, Client};

use crate::{PluginError, api::attempt};

/// A StatefulSet may ask for billions.
const MAX_REPLICAS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Claim,
    Pod,
    StatefulSet,
}

#[derive(Clone, Debug)]
pub struct Target {
    /// With none, it is the first kind that has the name.
    pub kind: Option<Kind>,
    pub name: ObjectName,
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, name) = text.split_once('/').map_or((None, text), |(kind, name)| (Some(kind), name));
        let kind = kind.map(|kind| match kind.to_ascii_lowercase().trim_end_matches(".apps") {
            "pvc" | "claim" | "persistentvolumeclaim" | "persistentvolumeclaims" => Ok(Kind::Claim),
            "po" | "pod" | "pods" => Ok(Kind::Pod),
            "sts" | "statefulset" | "statefulsets" => Ok(Kind::StatefulSet),
            _ => Err("the kind before the slash must be pvc, pod or statefulset; give a namespace with -n".to_owned()),
        });
        Ok(Self { kind: kind.transpose()?, name: name.parse().map_err(|error| format!("{error}"))? })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind.map_or(Ok(()), |kind| write!(f, "{kind:?} "))?;
        write!(f, "{}", self.name)
    }
}

impl Target {
    /// Those of a pod or a StatefulSet need not exist.
    pub async fn claims(&self, client: &Client, namespace: &ObjectName) -> Result<Vec<ObjectKey>, PluginError> {
        let (key, within) = (ObjectKey { namespace: namespace.clone(), name: self.name.clone() }, namespace.as_str());
        let (name, may_be) = (self.name.as_str(), |kind| self.kind.is_none_or(|it| it == kind));
        let claims = Api::<core::PersistentVolumeClaim>::namespaced(client.clone(), within);
        if may_be(Kind::Claim) && attempt("read the claim", claims.get_opt(name)).await?.is_some() {
            return Ok(vec![key]);
        }
        let missing = || {
            let kinds = self.kind.map_or_else(
                || format!("claim {key}, and no pod or StatefulSet of that name"),
                |it| format!("{it:?} {key}"),
            );
            PluginError::Refused(format!("there is no {kinds}; check the name, and --namespace"))
        };
        // A name that may be a misspelt claim's must not end in a complaint of rights.
        let quietly = |error| if self.kind.is_none() { missing() } else { error };
        let pods = Api::<core::Pod>::namespaced(client.clone(), within);
        if may_be(Kind::Pod)
            && let Some(pod) = attempt("read the pod", pods.get_opt(name)).await.map_err(quietly)?
        {
            return Ok(Pod::digest(pod, client.default_namespace()).map(|it| it.claims).unwrap_or_default());
        }
        let sets = Api::<apps::StatefulSet>::namespaced(client.clone(), within);
        if may_be(Kind::StatefulSet)
            && let Some(set) = attempt("read the StatefulSet", sets.get_opt(name)).await.map_err(quietly)?
        {
            return Ok(claims_of(set, namespace));
        }
        Err(missing())
    }
}

/// Those that all its pods share come first. One that is scaled to zero has those of its first replica.
fn claims_of(set: apps::StatefulSet, namespace: &ObjectName) -> Vec<ObjectKey> {
    let volumes = set.spec.iter().flat_map(|it| &it.template.spec).flat_map(|it| it.volumes.iter().flatten());
    let shared =
        volumes.filter_map(|it| ObjectKey::new(namespace.as_str(), &it.persistent_volume_claim.as_ref()?.claim_name));
    let mut claims = Vec::from_iter(shared);
    if let Some(set) = StatefulSet::digest(set) {
        let ordinals = set.ordinals.start..set.ordinals.end.max(set.ordinals.start + 1);
        claims.extend(ordinals.take(MAX_REPLICAS).flat_map(|ordinal| set.claims(ordinal)));
    }
    claims
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kinds_are_spelt_as_kubectl_takes_and_prints_them() {
        let kind = |text: &str| text.parse::<Target>().map(|it| it.kind);
        assert_eq!(kind("db"), Ok(None));
        assert_eq!(kind("persistentvolumeclaim/db"), Ok(Some(Kind::Claim)));
        assert_eq!(kind("Pod/db-0"), Ok(Some(Kind::Pod)));
        assert_eq!(kind("statefulset.apps/db"), Ok(Some(Kind::StatefulSet)));
        assert!(kind("shop/db").unwrap_err().contains("-n") && kind("sts/").is_err());
    }
}
