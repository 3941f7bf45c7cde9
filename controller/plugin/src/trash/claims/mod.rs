//! `restore` for several claims, for one whose name is taken, and for a tenant. The controller makes the PVs.
//!
//! Claims and pods are created and deleted with the user's own rights. The same command finishes an interrupted run.

mod making_way;

use std::{collections::BTreeSet, time::Duration};

use futures::{StreamExt, stream};
use holdfast_core::{
    model::{Cache, Claim, ObjectKey, Pod, StatefulSet, VolumeRequestSpec},
    reconcile::{
        preview::{obstacle_to_restoring, term_when_replaced},
        self_service,
    },
    settings::{PolicyKey, duration, duration_text},
};
use holdfast_proto::{ObjectName, VolumeName, text::size};
use holdfast_view::{
    query::Question,
    trash::{Row, is_cut_short},
    volumes,
};
use k8s_openapi::{
    api::{apps::v1 as apps, core::v1 as core},
    jiff::Timestamp,
};
use kube::{Api, Client, ResourceExt};

use super::{
    Kind, Leftover,
    plan::{Facts, Step, Wanted, describe},
    pointing::Fit,
    request,
    restore::{Options, wait_until_bound},
};
use crate::{
    PluginError,
    api::attempt,
    console::{Consent, say, warn},
    load,
    output::{age, or_none},
    target::{self, Target},
    tenant,
};

const PATIENCE: Duration = Duration::from_secs(90);
const AT_ONCE: usize = 8;

struct Run<'a> {
    client: &'a Client,
    namespace: &'a ObjectName,
    claims: Api<core::PersistentVolumeClaim>,
    /// A tenant cannot read it.
    cluster: Option<Cache>,
}

pub fn set_named(options: &Options) -> Option<ObjectName> {
    options.name.parse::<Target>().ok().filter(|it| it.kind == Some(target::Kind::StatefulSet)).map(|it| it.name)
}

pub async fn run(
    client: &Client,
    (namespace, is_tenant): (&ObjectName, bool),
    options: &Options,
    consent: Consent,
) -> Result<(), PluginError> {
    let set = set_named(options);
    if options.class.is_some() || options.size.is_some() || (set.is_some() && options.to.is_some()) {
        let why = "a deleted claim's record sets its class and size, and --to is for one claim; leave those flags out";
        return Err(PluginError::Refused(why.to_owned()));
    }
    let cluster = if is_tenant { None } else { Some(load::read(client).await?) };
    let run = Run { client, namespace, claims: Api::namespaced(client.clone(), namespace.as_str()), cluster };
    let wanted = match &set {
        Some(set) => Wanted::StatefulSet(set),
        None if options.all => Wanted::All,
        None => Wanted::One(&options.name, options.to.as_ref()),
    };
    let facts = run.facts(options).await?;
    let (mut steps, mut refusals) = (Vec::new(), Vec::new());
    for (name, step) in facts.plan(&wanted, options.replace) {
        match step {
            Ok(step) => steps.push(step),
            Err(why) => refusals.push(format!("claim {namespace}/{name} is not restored, because {why}")),
        }
    }
    if steps.is_empty() && refusals.len() <= 1 {
        let of = if options.all { String::new() } else { format!(" of {}", options.name) };
        return Err(PluginError::Refused(refusals.pop().unwrap_or_else(|| format!(
            "the trash has nothing{of} to restore; see `kubectl holdfast trash -n {namespace}`. A deleted claim is kept only \
             under keepDeletedFor, and once its pods are gone. What an earlier namespace of this name has left is for an \
             administrator"
        ))));
    }
    run.show(&steps, &facts.pods).await?;
    refusals.iter().for_each(|line| say(format!("Skip: {line}")));
    let mut left = refusals.len();
    if !steps.is_empty() && consent.ask()? {
        left += run.carry_out(&steps).await;
    }
    match left {
        0 => Ok(()),
        _ => Err(PluginError::Refused(format!("{left} of the claims are not restored; see above"))),
    }
}

/// Whether it keeps the claim from going, which even a finished one does.
fn holds(pod: &Pod, claim: &ObjectKey) -> bool {
    pod.node.is_some() && pod.claims.contains(claim)
}

impl Run<'_> {
    fn fit(&self) -> Fit {
        if self.cluster.is_some() { Fit::NoLarger } else { Fit::Exact }
    }

    async fn facts(&self, options: &Options) -> Result<Facts<'_>, PluginError> {
        let Self { client, namespace, .. } = *self;
        let (rows, mut volumes): (Vec<Row>, _) = match &self.cluster {
            None => tokio::try_join!(tenant::rows(client, namespace, Question::Trash {}), self.volumes())?,
            Some(cache) => {
                is_cut_short(cache).then(|| warn(tenant::TRASH_IS_CUT_SHORT));
                let row = |it: Leftover<'_>| match it.kind {
                    Kind::Trashed(entry) => {
                        Row { obstacle: obstacle_to_restoring(cache, it.place, entry), ..it.into() }
                    }
                    _ => it.into(),
                };
                (Leftover::all(cache).into_iter().map(row).collect(), crate::volumes::rows(cache))
            }
        };
        let is_meant = |it: &Row| {
            it.namespace.as_ref() == Some(namespace) && options.node.as_ref().is_none_or(|node| it.node == *node)
        };
        // An orphan has no end.
        let entries = BTreeSet::from_iter(rows.iter().filter(|it| it.until.is_some()).map(|it| it.name.clone()));
        let (trash, orphans) = rows.into_iter().filter(is_meant).partition(|it| it.until.is_some());
        volumes.retain(|it| it.namespace.as_ref() == Some(namespace));
        let sets = Api::<apps::StatefulSet>::namespaced(client.clone(), namespace.as_str());
        let (claims, sets, pods) =
            tokio::try_join!(load::list(self.claims.clone(), ""), load::list(sets, ""), self.pods())?;
        let is_unserved = |it: &&core::PersistentVolumeClaim| {
            let named = it.spec.as_ref().and_then(|it| it.volume_name.as_ref());
            it.status.as_ref().is_some_and(|it| it.phase.as_deref() == Some("Pending"))
                && named.is_some_and(|name| !entries.contains(name))
        };
        Ok(Facts {
            unserved: claims.iter().filter(is_unserved).filter_map(|it| it.name_any().parse().ok()).collect(),
            namespace,
            fit: self.fit(),
            trash,
            orphans,
            volumes,
            claims: claims.into_iter().filter_map(Claim::digest).map(|it| (it.key.name.clone(), it)).collect(),
            sets: sets.into_iter().filter_map(StatefulSet::digest).collect(),
            pods,
        })
    }

    async fn volumes(&self) -> Result<Vec<volumes::Row>, PluginError> {
        tenant::rows(self.client, self.namespace, Question::Volumes {}).await
    }

    async fn pods(&self) -> Result<Vec<Pod>, PluginError> {
        let all = load::list(Api::<core::Pod>::namespaced(self.client.clone(), self.namespace.as_str()), "").await?;
        Ok(all.into_iter().filter_map(|pod| Pod::digest(pod, self.client.default_namespace())).collect())
    }

    /// A tenant is shown nothing from before then, and need not know.
    async fn namespace_created(&self) -> Result<Option<Timestamp>, PluginError> {
        let (api, name) = (Api::<core::Namespace>::all(self.client.clone()), self.namespace.as_str());
        let live = if self.cluster.is_some() { attempt("read the namespace", api.get_opt(name)).await? } else { None };
        Ok(live.and_then(|it| it.creation_timestamp()).map(|it| it.0))
    }

    async fn show(&self, steps: &[Step<'_>], pods: &[Pod]) -> Result<(), PluginError> {
        let created = self.namespace_created().await?;
        for Step { key, entry, occupant, .. } in steps {
            say(format!("Restore claim {key} from {}", describe(entry)));
            if entry.claim_created.or(entry.since) < created {
                say("  It is from an earlier namespace of this name, which may have been another team's");
            }
            if let Some((claim, volume)) = occupant {
                let term =
                    entry.until.zip(entry.since).map(|(until, since)| until.duration_since(since).unsigned_abs());
                let bound =
                    volume.policies.get(PolicyKey::MaxKeepDeletedFor.parameter()).and_then(|it| duration(it).ok());
                let term = term_when_replaced(term.unwrap_or_default(), bound);
                let fate = match volume.on_delete.as_deref() {
                    Some("retain") => "stays under its PV".to_owned(),
                    _ => format!("goes to the trash for at least {}", duration_text(term)),
                };
                let bytes = volume.used_bytes.map_or("not measured yet".to_owned(), size);
                let (made, node) = (age(claim.created), or_none(volume.node.as_ref()));
                say(format!(
                    "  Delete the claim that has its name ({bytes}, made {made} ago, on node {node}). Its data {fate}"
                ));
            }
        }
        for pod in pods.iter().filter(|pod| steps.iter().any(|it| it.occupant.is_some() && holds(pod, &it.key))) {
            say(format!(
                "Delete pod {}{}",
                pod.key,
                if pod.controller.is_none() { ", which nothing makes again" } else { "" }
            ));
        }
        Ok(())
    }

    /// Gives the number of claims that are not restored.
    async fn carry_out(&self, steps: &[Step<'_>]) -> usize {
        // A pod may keep several claims, so all make way at once.
        let pointed = futures::future::join_all(steps.iter().map(|step| self.take_name(step))).await;
        let failed =
            Vec::from_iter(steps.iter().zip(&pointed).filter(|(_, uid)| uid.is_err()).map(|(it, _)| &it.key.name));
        let finish = async |(step, uid): (&Step<'_>, Result<String, PluginError>)| {
            // Without its PV, the pod stays Pending, and does not start with half of its data.
            let outcome = match (uid, step.fellows.iter().find(|it| failed.contains(it))) {
                (Err(error), _) => Err(error),
                (_, Some(other)) => {
                    Err(PluginError::Refused(format!("its pod also needs claim {other}; run this again")))
                }
                (Ok(uid), None) => self.bring_back(step, uid).await,
            };
            outcome.inspect_err(|error| say(format!("Claim {} is not restored: {error}", step.key))).is_err()
        };
        stream::iter(steps.iter().zip(pointed))
            .map(finish)
            .buffer_unordered(AT_ONCE)
            .filter(|it| std::future::ready(*it))
            .count()
            .await
    }

    async fn bring_back(&self, Step { key, entry, .. }: &Step<'_>, claim_uid: String) -> Result<(), PluginError> {
        let name: VolumeName = entry.name.parse().map_err(|error| PluginError::Refused(format!("{error}")))?;
        let outcome = match &self.cluster {
            None => {
                let spec = VolumeRequestSpec::Restore { name, claim: key.name.clone(), claim_uid };
                tenant::request(self.client, self.namespace, &spec, PATIENCE).await
            }
            Some(cache) => {
                let mut disks = cache
                    .disks
                    .iter()
                    .filter(|(place, _)| (&place.node, &place.path) == (&entry.node, &entry.pool_path));
                let found = disks.find_map(|(place, it)| Some((place, it, it.trash.iter().find(|it| it.id == name)?)));
                let spec = found
                    .ok_or("it has left the trash".to_owned())
                    .and_then(|it| self_service::bring_back(it, key.clone(), &claim_uid));
                request::ask(self.client, &spec.map_err(PluginError::Refused)?, async |_| Ok(())).await
            }
        };
        outcome.inspect_err(|_| say(format!("Claim {key} still waits for its PV.")))?;
        wait_until_bound(&self.claims, key, &entry.name).await
    }
}
