//! `set`: changes policies. An administrator's go onto the PVs, and a tenant's onto the claims, as wishes.

use std::time::Duration;

use futures::{StreamExt, stream};
use holdfast_core::{
    model::{Cache, Phase, Volume},
    reconcile::preview::overruling,
    settings::{Policy, PolicyKey, WISHES, nearest},
};
use holdfast_proto::{ObjectName, VolumeName, text::quoted};
use holdfast_view::{query::Question, volumes::Row};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde_json::{Map, Value, json};

use crate::{
    PluginError,
    api::attempt,
    console::{Consent, say, warn},
    load,
    output::or_none,
    tenant::{self, Need},
    volumes,
    wait::poll,
};

const AT_ONCE: usize = 16;
const GRANTED_WITHIN: Duration = Duration::from_secs(20);

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The names of claims, and then each policy as in a class, such as keepDeletedFor=168h.
    #[arg(required = true, value_name = "CLAIM|POLICY=VALUE", value_parser = word)]
    words: Vec<Word>,
    /// Change every volume of the namespace, or with -A of the cluster.
    #[arg(long, conflicts_with = "class")]
    all: bool,
    /// Change every volume of this StorageClass, in all namespaces unless -n names one.
    #[arg(long)]
    class: Option<ObjectName>,
}

pub struct Scope<'a> {
    pub namespace: &'a ObjectName,
    /// Whether that came from -n, and not from the context.
    pub is_named: bool,
    pub is_every: bool,
}

#[derive(Clone, Debug)]
enum Word {
    Claim(ObjectName),
    /// The value is as Holdfast would write it.
    Setting(PolicyKey, String),
}

fn word(text: &str) -> Result<Word, String> {
    let Some((name, value)) = text.split_once('=') else {
        return text.parse().map(Word::Claim).map_err(|error| format!("{error}; a policy is written as POLICY=VALUE"));
    };
    let names = PolicyKey::ALL.map(PolicyKey::parameter);
    let key = PolicyKey::named(name)
        .ok_or_else(|| format!("{} is no policy; the nearest is {}", quoted(name), nearest(name, &names)))?;
    let mut policy = Policy::default();
    policy.set(key, value).map_err(|expected| format!("{name} must be {expected}"))?;
    Ok(Word::Setting(key, policy.text(key).unwrap_or_else(|| value.to_owned())))
}

pub async fn run(client: &Client, scope: Scope<'_>, options: Options, consent: Consent) -> Result<(), PluginError> {
    let (claims, settings) = options.split(&scope).map_err(PluginError::Refused)?;
    let tenant =
        tenant::confined_to(client, (!scope.is_every).then_some(scope.namespace), Need::EditingVolumes).await?;
    let cache = if tenant.is_none() { load::read(client).await? } else { Cache::default() };
    let mut rows = match tenant {
        Some(own) => tenant::rows(client, own, Question::Volumes {}).await?,
        None => volumes::rows(&cache),
    };
    let is_everywhere = scope.is_every || (options.class.is_some() && !scope.is_named);
    rows.retain(|row: &Row| {
        (is_everywhere || row.namespace.as_ref() == Some(scope.namespace))
            && options.class.as_ref().is_none_or(|class| row.class == class.as_str())
            && (claims.is_empty() || row.claim.as_ref().is_some_and(|it| claims.contains(&it)))
            // The rest are left over from deleted claims, and a shorter time could erase them at once.
            && row.bound
    });
    if let Some(name) = claims.iter().find(|name| rows.iter().all(|row| row.claim.as_ref() != Some(name))) {
        let key = format!("{}/{name}", scope.namespace);
        return Err(PluginError::Refused(format!(
            "no volume of Holdfast's is Bound to claim {key}; see `kubectl holdfast explain`"
        )));
    } else if rows.is_empty() {
        return Err(PluginError::Refused("no Bound volume matches; see `kubectl holdfast volumes -o wide`".to_owned()));
    }
    rows.retain(|row| !has_all(row, &settings));
    rows.sort_by(|a, b| (&a.namespace, &a.claim).cmp(&(&b.namespace, &b.claim)));
    let wanted = rows.len();
    rows.retain(|row| {
        let skip = |key: &String| {
            say(format!("Skip: {}, whose claim asks for more; remove its key {}", label(row), quoted(key)))
        };
        overruled(&cache, &row.volume, &settings).inspect(skip).is_none()
    });
    let end = match wanted - rows.len() {
        0 => Ok(()),
        skipped => Err(PluginError::Refused(format!("{skipped} of the volumes are skipped; see above"))),
    };
    if rows.is_empty() {
        return end.inspect(|()| say("Nothing needs to change."));
    }
    for row in &rows {
        tenant.map_or(Ok(()), |_| check_wishes(row, &settings))?;
        let changes = settings.iter().map(|(key, value)| {
            format!("{} {} -> {value}", key.parameter(), or_none(row.policies.get(key.parameter())))
        });
        say(format!("{}: {}", label(row), Vec::from_iter(changes).join(", ")));
    }
    if !consent.ask()? {
        return end;
    }
    let patch = &Map::from_iter(settings.iter().map(|(key, value)| (key.annotation().to_owned(), json!(value))));
    let outcomes = stream::iter(&rows).map(|row| annotate(client, tenant, row, patch)).buffered(AT_ONCE);
    let failures = outcomes.filter_map(async |it| it.err()).inspect(|error| warn(error)).count().await;
    if failures > 0 {
        return Err(PluginError::Refused(format!("{failures} of the volumes are unchanged; run the command again")));
    }
    if let Some(own) = tenant {
        wait_granted(client, own, &rows, &settings).await?;
    }
    say(format!("Volumes changed: {}. New ones still get what their class says.", rows.len()));
    end
}

type Setting<'a> = (PolicyKey, &'a String);

impl Options {
    fn split(&self, scope: &Scope<'_>) -> Result<(Vec<&ObjectName>, Vec<Setting<'_>>), String> {
        let (mut claims, mut settings) = (Vec::new(), Vec::<(PolicyKey, _)>::new());
        for word in &self.words {
            match word {
                Word::Claim(name) => claims.push(name),
                Word::Setting(key, _) if settings.iter().any(|it| it.0 == *key) => {
                    return Err(format!("{} is given twice; keep one", key.parameter()));
                }
                Word::Setting(key, value) => settings.push((*key, value)),
            }
        }
        let why = match claims.is_empty() {
            _ if settings.is_empty() => "give a policy, such as keepDeletedFor=168h",
            is_empty if is_empty != (self.all || self.class.is_some()) => {
                "give either the names of claims, or --all, or --class"
            }
            false if scope.is_every => "a claim is named within one namespace; pass -n, not -A",
            _ => return Ok((claims, settings)),
        };
        Err(why.to_owned())
    }
}

fn label(row: &Row) -> String {
    format!("{}/{}", or_none(row.namespace.as_ref()), or_none(row.claim.as_ref()))
}

fn has_all(row: &Row, settings: &[Setting<'_>]) -> bool {
    settings.iter().all(|(key, value)| row.policies.get(key.parameter()) == Some(value))
}

/// The controller would refuse these too, in an Event.
fn check_wishes(row: &Row, settings: &[Setting<'_>]) -> Result<(), PluginError> {
    let mut policy = Policy::default();
    for (key, text) in row.policies.iter().filter_map(|(name, text)| Some((PolicyKey::named(name)?, text))) {
        let _of_a_later_release = policy.set(key, text);
    }
    let refused = settings.iter().find_map(|(key, value)| Some((key, policy.rule_on(*key, value).refusal?)));
    refused.map_or(Ok(()), |(key, why)| {
        let fix = if WISHES.contains(key) { "; ask an administrator" } else { "" };
        Err(PluginError::Refused(format!(
            "claim {} cannot have that {}, because {why}{fix}",
            label(row),
            key.parameter()
        )))
    })
}

/// The key on the volume's claim by which the controller would undo a setting.
fn overruled(cache: &Cache, volume: &VolumeName, settings: &[Setting<'_>]) -> Option<String> {
    let volume = cache.volumes.get(volume)?;
    let (mut policy, claim) = (volume.attrs()?.policy, cache.claim_of(volume)?);
    settings.iter().try_for_each(|(key, value)| policy.set(*key, value)).ok()?;
    settings.iter().find_map(|(key, _)| overruling(claim, policy, *key))
}

async fn annotate(
    client: &Client,
    tenant: Option<&ObjectName>,
    row: &Row,
    annotations: &Map<String, Value>,
) -> Result<(), PluginError> {
    let (purpose, params) = (format!("change the policies of {}", label(row)), PatchParams::default());
    if let Some((own, claim)) = tenant.zip(row.claim.as_ref()) {
        let (api, patch) = (
            Api::<PersistentVolumeClaim>::namespaced(client.clone(), own.as_str()),
            json!({"metadata": {"annotations": annotations}}),
        );
        return attempt(purpose, api.patch(claim.as_str(), &params, &Patch::Merge(patch))).await.map(drop);
    }
    // Its claim may have been deleted while the question stood.
    let api = Api::<PersistentVolume>::all(client.clone());
    let live =
        Volume::digest(attempt(&purpose, api.get(row.volume.as_str())).await?).filter(|it| it.phase == Phase::Bound);
    let live = live.ok_or_else(|| PluginError::Refused(format!("the volume of {} is no longer Bound", label(row))))?;
    let patch = json!({"metadata": {"resourceVersion": live.version.resource_version, "annotations": annotations}});
    attempt(purpose, api.patch(row.volume.as_str(), &params, &Patch::Merge(patch))).await.map(drop)
}

async fn wait_granted(
    client: &Client,
    own: &ObjectName,
    changed: &[Row],
    settings: &[Setting<'_>],
) -> Result<(), PluginError> {
    let names = std::collections::BTreeSet::from_iter(changed.iter().map(|it| &it.volume));
    let granted = poll(GRANTED_WITHIN, async || {
        let rows: Vec<Row> = tenant::rows(client, own, Question::Volumes {}).await?;
        Ok(rows.iter().filter(|it| names.contains(&it.volume)).all(|row| has_all(row, settings)).then_some(()))
    });
    let late = "the claims ask for it, and not all volumes have it yet; see the claims' Events";
    granted.await?.ok_or_else(|| PluginError::Refused(late.to_owned()))
}

#[cfg(test)]
mod tests {
    use holdfast_core::{keys, testing::cluster::*};

    use super::*;

    #[test]
    fn a_value_that_the_claims_wish_would_undo_is_skipped() {
        let holds = |of_volume: Value, of_claim: Value, value: &str| {
            let mut cache = cache();
            claim(&mut cache, "db", json!({"metadata": {"annotations": of_claim}, "spec": {"volumeName": "pvc-db"}}));
            volume(&mut cache, "db", json!({"metadata": {"annotations": of_volume}}));
            overruled(&cache, &"pvc-db".parse().unwrap(), &[(PolicyKey::KeepDeletedFor, &value.to_owned())]).is_none()
        };
        let (bounded, wish) = (json!({keys::MAX_KEEP_DELETED_FOR: "9h"}), json!({keys::KEEP_DELETED_FOR: "5h"}));
        assert_eq!(["1h", "5h", "6h"].map(|it| holds(bounded.clone(), wish.clone(), it)), [false, true, true]);
        let doubt = json!({keys::KEEP_IN_DOUBT: "holdfast.storage/keep"});
        assert_eq!(["1h", "5h"].map(|it| holds(doubt.clone(), wish.clone(), it)), [false, true]);
        for unclear in [json!({"holdfast.storage/keep": "1h"}), json!({keys::KEEP_DELETED_FOR: "3d"})] {
            assert_eq!(["1h", "9h"].map(|it| holds(bounded.clone(), unclear.clone(), it)), [false, true]);
            assert!(!holds(doubt.clone(), unclear, "9h"));
        }
        assert!(holds(bounded, json!({}), "0s"));
    }

    #[test]
    fn a_value_is_checked_and_written_as_holdfast_would() {
        assert!(
            matches!(word("keepDeletedFor=90m"), Ok(Word::Setting(PolicyKey::KeepDeletedFor, text)) if text == "1h30m")
        );
        for (text, words) in [
            ("keepDeletedFor=7d", "such as 90s, 1h30m or 168h"),
            ("keepDeletedFor=", "must be a duration"),
            ("keep-deleted-for=1h", "the nearest is keepDeletedFor"),
            ("onNodeLoss=panic", "failover"),
            ("keepDeletedFor", "POLICY=VALUE"),
        ] {
            assert!(word(text).unwrap_err().contains(words), "{text}: {:?}", word(text));
        }
    }
}
