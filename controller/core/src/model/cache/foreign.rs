//! Works out where the data of another provisioner's PV is.

use holdfast_types::{NodeName, PoolPath, RelativePath, text::quoted};

use super::Cache;
use crate::{
    model::{Node, Phase, Volume, takeover::ForeignVolume},
    settings::{ParameterError, Pool},
};

impl Cache {
    /// The one node that all of the PV points to. The error completes "because".
    pub fn node_of_foreign<'a>(&'a self, volume: &'a Volume, foreign: &ForeignVolume) -> Result<&'a Node, String> {
        let by_field = volume.field_node.as_ref().map(NodeName::as_str);
        if let Some((annotated, field)) = foreign.selected_node.as_deref().zip(by_field).filter(|(a, b)| a != b) {
            return Err(format!("its annotation names node {}, and its affinity node {field}", quoted(annotated)));
        }
        if volume.pin.is_none() && by_field.is_none() {
            return Err("its affinity names no single node".to_owned());
        }
        let name = foreign.selected_node.as_deref().or(by_field);
        let named = name.and_then(|name| self.nodes.get(&name.parse().ok()?));
        // A node that lacked the label gave its name instead.
        let unlabelled = volume.pin.iter().filter_map(|pin| {
            self.nodes.get(&pin.value.parse().ok()?).filter(|node| !node.labels.contains_key(&pin.key))
        });
        let selected: Vec<&Node> = volume.pin.iter().flat_map(|pin| self.nodes_with(pin)).chain(unlabelled).collect();
        let names = || selected.iter().map(|node| node.name.as_str()).collect::<Vec<_>>().join(" and ");
        match (named, &selected[..]) {
            (Some(node), _) if selected.is_empty() || selected.contains(&node) => Ok(node),
            (Some(node), _) => {
                Err(format!("its annotation names node {}, and its affinity selects {}", node.name, names()))
            }
            (None, [only]) => Ok(only),
            (None, []) => {
                let name = name.or(volume.pin.as_ref().map(|pin| pin.value.as_str())).unwrap_or_default();
                Err(format!("its node {} is not in the cluster", quoted(name)))
            }
            (None, _) => Err(format!("its affinity selects {}, and nothing says which has the data", names())),
        }
    }

    /// The Node that the PV names, if no node of the cluster can be meant.
    pub fn lost_node_of_foreign(&self, volume: &Volume, foreign: &ForeignVolume) -> Option<NodeName> {
        let pinned =
            volume.pin.as_ref().map(|pin| pin.value.as_str()).or(volume.field_node.as_ref().map(NodeName::as_str));
        let names: Vec<NodeName> =
            foreign.selected_node.as_deref().into_iter().chain([pinned?]).filter_map(|it| it.parse().ok()).collect();
        let is_selected = volume.pin.as_ref().is_some_and(|pin| self.nodes_with(pin).next().is_some());
        let is_lost = !is_selected && names.iter().all(|name| !self.nodes.contains_key(name));
        names.into_iter().next().filter(|_| is_lost)
    }

    /// The innermost base path that the PV's path lies strictly beneath, and the rest of the way. It may have left the
    /// config, since local-path-provisioner erases a PV's path wherever that is.
    pub fn base_of_foreign(
        &self,
        volume: &Volume,
        foreign: &ForeignVolume,
    ) -> Result<(PoolPath, RelativePath), String> {
        let pools =
            self.takeover.iter().flat_map(|it| &it.pools).filter(|pool| pool.is_shared() != foreign.has_affinity);
        let bases = pools.flat_map(|pool: &Pool| &pool.paths);
        let found = bases.filter_map(|base| Some((base.clone(), base.directory_of(&foreign.path)?))).max();
        let former = || {
            // While it is in use, a PV of a class that the config does not know may be another install's.
            let class = self.classes.get(&volume.class).filter(|_| volume.phase != Phase::Released);
            class.is_none_or(|it| !matches!(it.parameters, Err(ParameterError::Unconfigured(_)))).then_some(())?;
            let base: PoolPath = foreign.former_base()?.parse().ok()?;
            // Records there would put a pool of Holdfast's own out of use.
            let mut own = self.config.iter().flat_map(|config| &config.pools).flat_map(|pool| &pool.paths);
            Some((base.clone(), base.directory_of(&foreign.path)?)).filter(|_| !own.any(|path| path.overlaps(&base)))
        };
        found.or_else(former).ok_or_else(|| {
            let key = if foreign.has_affinity { "path in nodePathMap" } else { "sharedFileSystemPath" };
            format!("its path {} lies beneath no {key}; add its base path there", quoted(&foreign.path))
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::{Change, takeover::SELECTED_NODE};

    fn owner(annotated: Option<&str>, term: Value) -> Result<String, String> {
        let mut cache = Cache::default();
        for (name, labels) in [
            ("a", json!({"host": "b", "zone": "z"})),
            ("b", json!({"host": "label-b", "zone": "z"})),
            ("bare", json!({})),
        ] {
            let node = serde_json::from_value(json!({"metadata": {"name": name, "labels": labels}})).unwrap();
            cache.apply(Change::Node(name.parse().unwrap(), Node::digest(node)));
        }
        let pv = json!({
            "metadata": {"name": "pv", "annotations": {SELECTED_NODE: annotated.unwrap_or_default()}},
            "spec": {"hostPath": {"path": "/base/x"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}},
        });
        let volume = Volume::digest(serde_json::from_value(pv).unwrap()).unwrap();
        cache.node_of_foreign(&volume, volume.foreign().unwrap()).map(|node| node.name.to_string())
    }

    fn label(key: &str, value: &str) -> Value {
        json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]})
    }

    fn field(node: &str) -> Value {
        json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]})
    }

    #[test]
    fn a_labels_value_is_never_taken_for_another_nodes_name() {
        for (annotated, term, expected) in [
            (None, label("host", "b"), "a"),
            (None, label("host", "bare"), "bare"),
            (Some("b"), label("zone", "z"), "b"),
            (Some("b"), label("host", "relabelled"), "b"),
            (Some("renamed"), label("host", "label-b"), "b"),
            (Some("b"), field("b"), "b"),
        ] {
            assert_eq!(owner(annotated, term).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn evidence_that_disagrees_or_falls_short_names_no_owner() {
        for (annotated, term, cause) in [
            (Some("b"), label("host", "b"), "selects a"),
            (Some("a"), field("b"), "affinity node b"),
            (None, label("zone", "z"), "a and b"),
            (None, label("host", "a"), "not in the cluster"),
            (Some("a"), json!({}), "no single node"),
        ] {
            assert!(owner(annotated, term).is_err_and(|why| why.contains(cause)), "{cause}");
        }
    }
}
