//! A VolumeQuery: what a tenant asks of its own namespace, and the controller's answer.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_core::{
    model::{Cache, Tenant},
    reconcile::preview::obstacle_to_restoring,
};
use holdfast_types::ObjectName;
use k8s_openapi::{NamespaceResourceScope, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    explain::{self, Context, Facts},
    snapshots, trash, volumes,
};

/// These keep the object far below the API server's size limit.
const MAX_ANSWER_BYTES: usize = 512 << 10;
const MAX_LINES: usize = 200;

/// Spec and status stay raw here, so that one spoilt object cannot stop the watch.
#[derive(Clone, Debug, Deserialize)]
pub struct QueryObject {
    metadata: ObjectMeta,
    #[serde(default)]
    pub spec: Value,
    pub status: Option<Value>,
}

holdfast_types::custom_resource!(QueryObject, "VolumeQuery", "volumequeries", NamespaceResourceScope);

/// A tenant writes every field of it.
#[derive(Debug, Serialize, Deserialize)]
pub struct QuerySpec {
    pub question: Question,
    /// The `next` of the answer before.
    #[serde(default)]
    pub after: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Question {
    Volumes {},
    Trash {},
    Snapshots {},
    Explain(Subject),
}

/// A claim, with what the controller cannot know of it. That is only told back to whoever has asked.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Subject {
    pub claim: ObjectName,
    /// These three are as in [`Context`].
    #[serde(default)]
    pub is_classless: bool,
    #[serde(default)]
    pub warnings: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub standby_warning: Option<String>,
    /// In seconds since 1970.
    #[serde(default)]
    pub standby_warned_at: i64,
}

/// It has the fields `done` and `reason` of any other answer too.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Page {
    /// Rows, or the lines of an explanation.
    pub items: Vec<Value>,
    /// Where the next page begins, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
    /// Some disk has more in its trash than it lists. Whose that is, the controller does not know.
    #[serde(rename = "mayLackOldest", skip_serializing_if = "std::ops::Not::not")]
    pub may_lack_oldest: bool,
}

/// `context` need have only what is true of the whole install.
pub fn answer(cache: &Cache, tenant: &Tenant, spec: QuerySpec, context: Context) -> Result<Page, String> {
    let after = spec.after.as_str();
    Ok(match spec.question {
        Question::Volumes {} => {
            let own = cache.volumes.values().filter(|it| it.name.as_str() > after && tenant.owns_volume(cache, it));
            page(own.filter_map(|it| Some((it.name.to_string(), json!(volumes::row(cache, it)?)))))
        }
        Question::Trash {} => {
            let all = cache.disks.iter().flat_map(|(place, it)| it.trash.iter().map(move |entry| (place, it, entry)));
            let own = all.filter(|(.., entry)| tenant.owns_entry(entry));
            let own = BTreeMap::from_iter(own.map(|it| (format!("{} {}", it.2.id, it.0), it)));
            let later = own.into_iter().filter(|(key, _)| key.as_str() > after);
            let row = |(place, it, entry)| {
                // The cause may name another namespace's PV.
                let why = "its node or its pool has changed; ask an administrator to restore it";
                let obstacle = obstacle_to_restoring(cache, place, entry).map(|_| why.to_owned());
                json!(trash::Row { obstacle, ..trash::Row::of_entry((place, Some(it)), entry) })
            };
            Page { may_lack_oldest: trash::is_cut_short(cache), ..page(later.map(|(key, it)| (key, row(it)))) }
        }
        Question::Snapshots {} => {
            let own = cache.contents.values().filter(|it| it.name.as_str() > after && tenant.owns_content(cache, it));
            page(own.map(|it| (it.name.to_string(), json!(snapshots::Row::of(cache, it)))))
        }
        Question::Explain(Subject { claim, is_classless, warnings, standby_warning, standby_warned_at }) => {
            let claim = tenant
                .claim(cache, &claim)
                .ok_or(format!("the controller has not seen claim {claim} yet; try again"))?;
            let classless = BTreeSet::from_iter(is_classless.then(|| claim.key.clone()));
            let standby_warnings =
                standby_warning.into_iter().map(|it| (claim.version.uid.clone(), (standby_warned_at, it))).collect();
            let context = &Context { is_tenant: true, classless, warnings, standby_warnings, ..context };
            let lines = explain::lines(&Facts { cache, context }, claim);
            Page { items: lines.into_iter().take(MAX_LINES).map(Value::from).collect(), ..Page::default() }
        }
    })
}

/// The rows come in the order of their keys.
fn page(rows: impl Iterator<Item = (String, Value)>) -> Page {
    let (mut items, mut bytes) = (Vec::new(), 0);
    for (key, row) in rows {
        bytes += row.to_string().len();
        items.push(row);
        if bytes > MAX_ANSWER_BYTES {
            return Page { items, next: Some(key), ..Page::default() };
        }
    }
    Page { items, ..Page::default() }
}

#[cfg(test)]
mod tests {
    use holdfast_core::{keys, model::ClaimNote, testing::cluster::*};

    use super::*;

    fn claims(cache: &Cache, namespace: &str, created: i64) -> (Vec<Value>, usize) {
        let (tenant, mut claims) = (Tenant { namespace: namespace.parse().unwrap(), created }, Vec::new());
        let (mut next, mut pages) = (Some(String::new()), 0);
        while let Some(after) = next {
            let page = answer(cache, &tenant, QuerySpec { question: Question::Volumes {}, after }, Context::default())
                .unwrap();
            claims.extend(page.items.iter().map(|it| it["claim"].clone()));
            (next, pages) = (page.next, pages + 1);
        }
        (claims, pages)
    }

    #[test]
    fn a_tenant_sees_the_volumes_of_this_life_of_its_namespace_and_no_others() {
        let mut cache = cache();
        bind(&mut cache, "db", "1Gi");
        let released = json!({"status": {"phase": "Released"}});
        volume(&mut cache, "unknown", released.clone());
        let mut other = Cache::default();
        claim(&mut other, "noted", json!({}));
        let note = ClaimNote::of(&other.claims[&key("noted")]).text();
        volume(&mut cache, "noted", merged(released, json!({"metadata": {"annotations": {keys::CLAIM_NOTE: note}}})));
        assert_eq!(claims(&cache, "shop", 0).0, ["db", "noted"]);
        assert_eq!(claims(&cache, "shop", 1), (Vec::new(), 1));
        assert_eq!(claims(&cache, "other", 0), (Vec::new(), 1));
    }

    #[test]
    fn the_trash_says_when_it_is_cut_short_and_what_cannot_be_restored() {
        let (mut cache, tenant) = (cache(), Tenant { namespace: "shop".parse().unwrap(), created: 0 });
        let ask = |cache: &Cache| {
            let spec = QuerySpec { question: Question::Trash {}, after: String::new() };
            let page = answer(cache, &tenant, spec, Context::default()).unwrap();
            (page.may_lack_oldest, page.items[0]["obstacle"].is_string())
        };
        holdfast_core::testing::cluster::trash(&mut cache, json!({"claimCreated": 1}));
        assert_eq!(ask(&cache), (false, false));
        cache.disks.get_mut(&place()).unwrap().trash_count += 1;
        cache.nodes.clear();
        assert_eq!(ask(&cache), (true, true));
    }

    #[test]
    fn a_long_list_comes_in_pages_with_each_row_once() {
        let (mut cache, names) = (cache(), Vec::from_iter((1000..3000).map(|nth| format!("db-{nth}"))));
        names.iter().for_each(|name| bind(&mut cache, name, "1Gi"));
        let (claims, pages) = claims(&cache, "shop", 0);
        assert!(claims == names && pages > 1, "{pages} pages");
    }
}
