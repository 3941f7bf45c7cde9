//! The `nodeLoss` section of the configuration.

use anyhow::Result;
use holdfast_integration::{NODES, Objects, Test};
use k8s_openapi::api::coordination::v1::Lease;
use serde_json::json;

#[test]
fn an_operators_claim_on_a_lost_disk_is_deleted_only_if_its_kind_is_listed_and_few_nodes_are_lost() -> Result<()> {
    Test::exclusive(|t| {
        let (node, mount_point) = (NODES[1], t.unique_path());
        let disk = t.disk(node, &mount_point)?;
        let pool = t.pool().at(&format!("{mount_point}/pool")).create()?;
        let class =
            t.class().pool(&pool).parameter("onNodeLoss", "recreate").parameter("nodeLossGrace", "1s").create()?;
        // Any object with an API group can stand for a database.
        let owner = Objects::<Lease>::within(t.namespace()).create(json!({"metadata": {"name": "database"}}))?;
        let (claim, volume) = t.claim("data", &class).owned_by(&owner).provision(node)?;
        volume.write("file", "precious")?;
        volume.settled_record()?;
        t.claim("peer", &class).owned_by(&owner).provision(NODES[0])?;
        let config = t.config()?;
        let allow = |share: &str| {
            let bounds = json!({"maxShare": share, "ownerKinds": ["Lease.coordination.k8s.io"]});
            config.apply(&json!({"pools": [{"name": pool.name, "paths": [pool.path]}], "nodeLoss": bounds}).to_string())
        };

        disk.unmount()?;
        claim.events().warning("RecreateWaiting", &["nodeLoss.ownerKinds"])?;
        allow("30%")?;
        claim.events().warning("RecreateHalted", &["1 of 3 nodes", "nodeLoss.maxShare"])?;
        assert!(claim.stands()?);

        allow("34%")?;
        claim.wait_gone()?;
        // An operator may give the next claim any name.
        let (heir, _) = t.claim("data-2", &class).owned_by(&owner).provision(NODES[0])?;
        t.pod("database").mount(&heir).run_and_stay("")?;
        heir.events().normal("Recreated", &[&volume.name])?;
        disk.mount()?;
        volume.wait_orphan_on(node)?;
        assert_eq!(volume.read("file")?, "precious");
        Ok(())
    })
}
