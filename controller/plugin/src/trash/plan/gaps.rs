//! Claims whose last data the trash does not offer, and the claims that must wait with them.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_proto::ObjectName;
use holdfast_view::{trash::Row, volumes};

use super::{Facts, Plan, Wanted};

impl Facts<'_> {
    /// Wanted claims that must not pass for having no data, each with why.
    pub(super) fn out_of_reach(&self, wanted: &Wanted<'_>, plan: &Plan<'_>) -> Vec<(&ObjectName, String)> {
        let mut found = Vec::from_iter(self.unserved.iter().filter_map(|name| Some((name, self.begun(name)?))));
        let left = self.volumes.iter().map(|it| &it.claim).chain(self.orphans.iter().map(|it| &it.claim)).flatten();
        let left = left.filter(|name| !self.is_restored(name)).filter_map(|name| Some((name, self.later_data(name)?)));
        match *wanted {
            Wanted::All => {
                // Most of those have nothing to do with what is restored.
                let pods = BTreeSet::from_iter(plan.keys().flat_map(|name| self.pods_of(name, wanted)));
                found.extend(left.filter(|(name, _)| !self.pods_of(name, wanted).is_disjoint(&pods)));
            }
            Wanted::StatefulSet(set) => {
                found.extend(left);
                found.retain(|(name, _)| self.is_of(set, name));
            }
            Wanted::One(name, to) => {
                found.retain(|(claim, _)| to.map_or(name, ObjectName::as_str) == claim.as_str());
                found.extend(self.other_data_of(name).filter(|_| plan.is_empty()));
            }
        }
        found
    }

    fn begun(&self, claim: &ObjectName) -> Option<String> {
        let is_made = |name: &str| self.volumes.iter().any(|it| it.volume.as_str() == name);
        let volume = self.claims.get(claim)?.volume.as_deref().filter(|it| is_name_of_entry(it) && !is_made(it))?;
        Some(format!(
            "it still waits for PV {volume}, whose data has left the trash. Its Events say why; if they do not, an \
             administrator can run `kubectl holdfast restore {claim} -n {}`",
            self.namespace
        ))
    }

    /// For a name that has no last data in the trash.
    fn other_data_of<'a>(&'a self, name: &str) -> Option<(&'a ObjectName, String)> {
        let find = |rows: &'a [Row]| {
            let claim = |it: &'a Row| it.claim.as_ref().filter(|own| own.as_str() == name || it.name == name);
            rows.iter().find_map(|it| Some((claim(it)?, &it.name)))
        };
        if let Some((claim, orphan)) = find(&self.orphans) {
            return Some((
                claim,
                format!("{orphan} is an orphan; delete the claim that has its name, and leave out --replace"),
            ));
        }
        let (claim, entry) = find(&self.trash)?;
        Some((claim, format!("the trash has only copies that are not its last data, such as {entry}; name one")))
    }

    /// Where the claim may have newer data than the trash has. It completes "because".
    pub(super) fn later_data(&self, claim: &ObjectName) -> Option<String> {
        let is_left = |it: &&volumes::Row| {
            it.claim.as_ref() == Some(claim) && !it.bound && !it.replaced && it.on_delete.as_deref() != Some("erase")
        };
        let in_volume = self.volumes.iter().find(is_left).map(|it| {
            let fix =
                if it.on_delete.as_deref() == Some("retain") { "bind that" } else { "wait until that is in the trash" };
            format!("PV {} still has its last data; {fix}, or name an entry", it.volume)
        });
        let orphan = self.orphans.iter().find(|it| it.claim.as_ref() == Some(claim) && !it.old_copy);
        in_volume
            .or(orphan.map(|it| format!("orphan {} may have its last data; restore that, or name an entry", it.name)))
    }

    pub(super) fn is_restored(&self, claim: &ObjectName) -> bool {
        self.volumes
            .iter()
            .any(|it| it.bound && it.claim.as_ref() == Some(claim) && is_name_of_entry(it.volume.as_str()))
    }

    /// The names of those that have the claim, or would have it.
    fn pods_of(&self, claim: &ObjectName, wanted: &Wanted<'_>) -> BTreeSet<String> {
        let named = if let Wanted::StatefulSet(set) = wanted { Some(*set) } else { None };
        let sets =
            named.into_iter().chain(self.sets.iter().map(|it| &it.key.name)).filter(|set| self.is_of(set, claim));
        let replicas = sets.filter_map(|set| Some(format!("{set}-{}", claim.as_str().rsplit_once('-')?.1)));
        let pods = self.pods.iter().filter(|pod| !pod.finished && pod.claims.iter().any(|key| key.name == *claim));
        replicas.chain(pods.map(|pod| pod.key.name.to_string())).collect()
    }

    /// A database with its old data and a new log is worse off than one that is not restored.
    pub(super) fn keep_together(&self, plan: &mut Plan<'_>, wanted: &Wanted<'_>) {
        // One that has its old data already holds up no other.
        let open = plan.iter().filter(|(name, step)| step.is_ok() || !self.is_restored(name));
        let pods = BTreeMap::from_iter(open.map(|(name, _)| (name.clone(), self.pods_of(name, wanted))));
        let mut refused = Vec::new();
        for (name, step) in plan.iter_mut() {
            let shares_pod = |(other, theirs): &(&ObjectName, &BTreeSet<_>)| {
                *other != name && pods.get(name).is_some_and(|own| !own.is_disjoint(theirs))
            };
            match step {
                Ok(step) => step.fellows.extend(pods.iter().filter(shares_pod).map(|it| it.0.clone())),
                Err(_) => refused.push(name.clone()),
            }
        }
        while let Some(culprit) = refused.pop() {
            for (name, step) in
                plan.iter_mut().filter(|(_, it)| it.as_ref().is_ok_and(|it| it.fellows.contains(&culprit)))
            {
                let fix = "mend that first, or stop the workload and restore each by its name";
                *step = Err(format!("its pod also needs claim {culprit}; {fix}"));
                refused.push(name.clone());
            }
        }
    }
}

/// An agent ends each with 16 hexadecimal digits, and Kubernetes ends a PV's name with 12.
fn is_name_of_entry(name: &str) -> bool {
    name.rsplit_once('-').is_some_and(|(_, end)| end.len() == 16 && u64::from_str_radix(end, 16).is_ok())
}
