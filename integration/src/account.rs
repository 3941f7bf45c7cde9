//! Users with few rights: those of a built-in role in one namespace, or those that the manual lists for one command.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, RoleBinding};
use serde_json::{Value, json};

use crate::product::{NAMESPACE, deploy_path};
use crate::{Objects, Test, lab::kubectl, plugin, wait_until};

/// The resources that are not in the core group.
const GROUPS: [(&str, &[&str]); 5] = [
    ("holdfast.storage", &["disks", "surveys", "volumemoves", "diskrequests", "leaders"]),
    ("snapshot.storage.k8s.io", &["volumesnapshots", "volumesnapshotcontents", "volumesnapshotclasses"]),
    ("apps", &["deployments", "deployments/scale", "daemonsets", "statefulsets"]),
    ("storage.k8s.io", &["storageclasses"]),
    ("coordination.k8s.io", &["leases"]),
];

/// A user whom the plugin and kubectl impersonate.
pub struct Account {
    user: String,
    namespace: String,
}

impl Test {
    /// A user who has this ClusterRole in one namespace, and nothing else.
    pub fn account(&self, role: &str, namespace: &str) -> Result<Account> {
        let account = Account { user: self.unique_name(), namespace: namespace.to_owned() };
        account.bind(self, role, Some(namespace), ("list", "persistentvolumeclaims"))?;
        Ok(account)
    }

    /// Runs a command that must succeed, as a user with exactly the rights that the manual's table lists for it.
    pub fn run_with_listed_rights(&self, args: &[&str]) -> Result<String> {
        let account = Account { user: self.unique_name(), namespace: self.namespace().to_owned() };
        let named = args.iter().skip_while(|it| **it != "-n").nth(1).copied();
        let places = [None, named.or(Some(self.namespace())), Some(NAMESPACE)];
        for (rights, namespace) in listed_rights(args.first().context("no command")?)?.into_iter().zip(places) {
            let Some((verb, resource)) = rights.last() else { continue };
            let (role, rules) = (self.unique_name(), rights.iter().map(|(verb, it)| rule(verb, it)));
            // The manual asks for this with `localPath.enabled`, which other tests set at any time.
            let of_local_path = json!({"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"],
                "resourceNames": ["local-path-config"]});
            let rules = Vec::from_iter(rules.chain(namespace.is_none().then_some(of_local_path)));
            let owned = role.clone();
            self.remove_later(move || Objects::<ClusterRole>::all().delete(&owned));
            Objects::<ClusterRole>::all().create(json!({"metadata": {"name": role}, "rules": rules}))?;
            account.bind(self, &role, namespace, (verb, resource))?;
        }
        plugin::run(&[args, &["--as", &account.user]].concat())
    }
}

impl Account {
    /// Returns once the API server grants `proof`.
    fn bind(&self, t: &Test, role: &str, namespace: Option<&str>, proof: (&str, &str)) -> Result<()> {
        let name = t.unique_name();
        let binding = json!({"metadata": {"name": name}, "subjects": [{"kind": "User", "name": self.user}],
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role}});
        if let Some(namespace) = namespace.map(str::to_owned) {
            Objects::<RoleBinding>::within(&namespace).create(binding)?;
            t.remove_later(move || Objects::<RoleBinding>::within(&namespace).delete(&name));
        } else {
            Objects::<ClusterRoleBinding>::all().create(binding)?;
            t.remove_later(move || Objects::<ClusterRoleBinding>::all().delete(&name));
        }
        let (resource, subresource) = proof.1.split_once('/').unwrap_or((proof.1, ""));
        let review = json!({"spec": {"user": self.user, "resourceAttributes": {"namespace": namespace, "verb": proof.0,
            "group": group_of(proof.1), "resource": resource, "subresource": subresource}}});
        let reviews = Objects::<k8s_openapi::api::authorization::v1::SubjectAccessReview>::all();
        wait_until("the role is in force", || Ok(reviews.create(review.clone())?.status.is_some_and(|it| it.allowed)))
    }

    fn words<'a>(&'a self, args: &[&'a str]) -> Vec<&'a str> {
        [&["--as", &self.user, "-n", &self.namespace], args].concat()
    }

    /// As [`plugin::run`], in the account's namespace unless `args` name another.
    pub fn run(&self, args: &[&str]) -> Result<String> {
        plugin::run(&self.words(args))
    }

    /// As [`plugin::refusal`].
    pub fn refusal(&self, args: &[&str]) -> Result<String> {
        plugin::refusal(&self.words(args))
    }

    /// The rows of a list, such as `trash`.
    pub fn list(&self, list: &str) -> Result<Vec<Value>> {
        let printed: Value = serde_json::from_str(&self.run(&[list, "-o", "json"])?)?;
        printed["items"].as_array().cloned().context("the list has no items")
    }

    /// Runs kubectl in the account's namespace.
    pub fn kubectl(&self, args: &[&str]) -> Result<String> {
        kubectl(&self.words(args))
    }
}

fn group_of(resource: &str) -> &'static str {
    GROUPS.iter().find(|(_, all)| all.contains(&resource)).map_or("", |(group, _)| group)
}

fn rule(verb: &str, resource: &str) -> Value {
    json!({"apiGroups": [group_of(resource)], "resources": [resource], "verbs": [verb]})
}

/// The cells of each row of the table that follows this heading of the plugin's page.
pub fn manuals_table(heading: &str) -> Result<Vec<Vec<String>>> {
    let page = std::fs::read_to_string(deploy_path("../docs/reference/plugin.md"))?;
    let lines = page
        .lines()
        .skip_while(|it| it.trim_start_matches(['#', ' ']) != heading)
        .skip_while(|it| !it.starts_with('|'));
    let cells = |line: &str| line.split('|').skip(1).map(|it| it.trim().to_owned()).collect();
    let rows = Vec::from_iter(lines.take_while(|it| it.starts_with('|')).skip(2).map(cells));
    ensure!(!rows.is_empty(), "the manual has no table under {heading}");
    Ok(rows)
}

/// The verbs and resources of each of the table's three columns. A cell reads "`get`, `list` pods, events; ...".
fn listed_rights(command: &str) -> Result<[Vec<(String, String)>; 3]> {
    let (own, rows) = (format!("`{command}`"), manuals_table("With cluster-wide rights")?);
    let applies = |row: &&Vec<String>| row[0].starts_with("All but") != row[0].contains(&own);
    let mut rights = <[Vec<_>; 3]>::default();
    for row in rows.iter().filter(applies) {
        for (cell, rights) in row[1..].iter().zip(&mut rights) {
            for (verbs, resources) in cell.split("; ").filter_map(|part| part.rsplit_once("` ")) {
                let verbs = verbs.split(", ").map(|it| it.trim_matches('`'));
                rights.extend(
                    verbs.flat_map(|verb| resources.split(", ").map(move |it| (verb.to_owned(), it.to_owned()))),
                );
            }
        }
    }
    Ok(rights)
}
