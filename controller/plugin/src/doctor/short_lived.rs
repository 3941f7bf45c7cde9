//! Warns of nodes that their platform replaces, if data that should be kept is or may be put on them.

use std::collections::BTreeMap;

use holdfast_core::model::{Cache, Node};

/// One for each kind of node.
pub fn warnings<'a>(cache: &Cache, nodes: impl Iterator<Item = &'a Node>) -> Vec<String> {
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    for (why, node) in nodes.filter_map(|node| Some((node.why_short_lived()?, node))) {
        if may_keep_data(cache, node) {
            by_cause.entry(why).or_default().push(&node.name);
        }
    }
    let warning = |(why, names): (_, Vec<_>)| {
        let others = if names.len() > 1 { format!(", like {} more,", names.len() - 1) } else { String::new() };
        Some(format!(
            "Node {}{others} {why}. Its volumes are lost then; move them away first with `kubectl holdfast drain`, or \
             use a class with onNodeLoss recreate for data that can be rebuilt",
            names.first()?
        ))
    };
    by_cause.into_iter().filter_map(warning).collect()
}

fn may_keep_data(cache: &Cache, node: &Node) -> bool {
    let classes = cache.classes.values().filter(|class| class.allows(&node.labels));
    let mut kept =
        classes.filter_map(|it| it.parameters.as_ref().ok()).filter(|it| node.why_at_risk(&it.policy).is_some());
    kept.any(|it| cache.pool(&it.pool, node).is_some_and(|pool| !pool.paths.is_empty() && !pool.is_shared()))
        || cache.volumes_on(&node.name).any(|(_, it)| node.why_at_risk(&it.policy).is_some() && !it.is_shared())
}

#[cfg(test)]
mod tests {
    use holdfast_core::testing::cluster::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_managed_node_is_named_only_if_it_may_get_data_that_is_to_be_kept() {
        let (mut cache, all) = (cache(), |cache: &Cache| warnings(cache, cache.nodes.values()).concat());
        assert_eq!(all(&cache), "");
        node(&mut cache, json!({"metadata": {"labels": {"cloud.google.com/gke-nodepool": "default-pool"}}}));
        assert!(all(&cache).starts_with("Node a is in a managed node pool"), "{}", all(&cache));
        class(&mut cache, json!({"parameters": {"onNodeLoss": "recreate"}}));
        assert_eq!(all(&cache), "");
        bind(&mut cache, "db", "1Gi");
        assert_ne!(all(&cache), "");
    }
}
