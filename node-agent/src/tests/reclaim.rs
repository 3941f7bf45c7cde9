//! Who erases what a release has condemned, and how the controller hears of it.

use std::time::Duration;

use super::*;

/// Repeats the call as the controller would, since a slow machine may miss the quick path.
async fn release_and_erase(node: &Node, name: &str, more: rpc::Release) {
    while !node.release(name, name, rpc::Release { erase: true, ..more.clone() }).await.unwrap() {}
}

async fn forget_changes(node: &Node) {
    while tokio::time::timeout(Duration::ZERO, node.agent.next_change()).await.is_ok() {}
}

#[tokio::test]
async fn a_release_erases_its_own_volume_and_leaves_the_helpers() {
    let node = Node::new();
    for name in ["for-helper", "for-agent", "bystander"] {
        node.provide(name, name).await;
    }
    assert!(!node.release("for-helper", "for-helper", rpc::Release::default()).await.unwrap());
    release_and_erase(&node, "for-agent", rpc::Release::default()).await;
    assert_eq!(node.list(".holdfast/erasing"), ["for-helper"]);
    assert_eq!(node.list(""), [".holdfast", "bystander"]);
    assert_eq!(node.report().await.volumes, ["bystander"]);
}

#[tokio::test]
async fn what_is_to_be_kept_is_not_erased() {
    let node = Node::new();
    node.provide("pv", "pv").await;
    let keep = Some(rpc::Keep { since: 1, until: 61, protects_node: false });
    release_and_erase(&node, "pv", rpc::Release { keep, ..Default::default() }).await;
    assert_eq!(node.read(&format!(".holdfast/trash/{}", node.report().await.trash[0].id)), "pv");
}

#[tokio::test]
async fn the_end_of_a_helpers_work_is_told_unasked() {
    let node = Node::new();
    node.provide("pv", "pv").await;
    assert!(!node.release("pv", "pv", rpc::Release::default()).await.unwrap());
    forget_changes(&node).await;
    crate::helper::empty(&node.path(".holdfast/erasing")).unwrap();
    tokio::time::timeout(Duration::from_secs(60), node.agent.next_change()).await.unwrap();
    assert!(node.release("pv", "pv", rpc::Release::default()).await.unwrap());
}
