//! Finds the agent that works on a shared path. One is enough, and a lock on such a file system may hold on one node only.

use std::collections::BTreeMap;

use holdfast_types::rpc::{self, call::Request};

use crate::{
    model::{Node, Place},
    runtime::{Ports, State},
};

/// With more disks than this at one path, it is a plain folder on each node.
const MAX_DISKS: usize = 4;

/// Another node that looks after the very folder which this place shows.
pub async fn steward(state: &State, ports: &impl Ports, place: &Place) -> Option<Node> {
    let mut stewards = BTreeMap::new();
    {
        let cache = state.cache();
        for (_, attrs) in cache.shared_at(&place.path).filter(|(_, attrs)| cache.shows(attrs)) {
            if attrs.place == *place {
                return None;
            }
            stewards.entry(attrs.disk.clone()).or_insert_with(|| attrs.place.node.clone());
        }
    }
    for (disk, node) in stewards.into_iter().take(MAX_DISKS) {
        let call = rpc::Describe { disk: place.disk_ref(&disk), volumes: Vec::new() };
        if ports.call(&place.node, Request::Describe(call)).await.is_ok() {
            return state.cache().nodes.get(&node).cloned();
        }
    }
    None
}
