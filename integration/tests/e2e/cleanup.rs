//! What happens after a claim is deleted.

use anyhow::Result;
use holdfast_integration::product::{self, Component};
use holdfast_integration::{NODES, Objects, PodWatch, SHARED_NODE, Test, node_of, wait_until};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;
use serde_json::json;

use crate::{NONE, volume_with_data};

#[test]
fn a_helper_erases_on_the_volumes_node_and_is_removed() -> Result<()> {
    Test::shared(|t| {
        let pool = t.pool().create()?;
        let helpers = PodWatch::helpers(&pool)?;
        let class = t.class().pool(&pool).create()?;
        let claim = t.claim("data", &class).create()?;
        t.pod("writer").on(SHARED_NODE).mount(&claim).run("echo precious >/data/file")?;
        let volume = claim.volume()?;
        assert_eq!(helpers.names(), NONE, "no pod is started to make a volume");

        // Nothing after provisioning needs the class.
        class.delete()?;
        claim.delete_and_wait_erased()?;

        let helper = helpers.first()?;
        assert_eq!(node_of(&helper), Some(SHARED_NODE.0));
        volume.events().normal("Erasing", &[SHARED_NODE.0, &helper.name_any()])?;
        assert_eq!(pool.traces(SHARED_NODE)?, NONE);
        assert_eq!(volume.events().messages("HelperUnavailable")?, NONE);
        product::pods().wait_gone(&helper.name_any())
    })
}

#[test]
fn a_helper_can_run_anywhere_and_can_do_nothing_but_erase() -> Result<()> {
    Test::shared(|t| {
        let pool = t.pool().create()?;
        let helpers = PodWatch::helpers(&pool)?;
        volume_with_data(t, &pool, SHARED_NODE)?.0.delete_and_wait_erased()?;
        let helper = helpers.first()?;
        let spec = helper.spec.as_ref().unwrap();
        let [container] = &spec.containers[..] else { panic!("{:?}", spec.containers) };

        let controller = Component::Controller.ready_pods()?.remove(0).spec.unwrap();
        assert_eq!(container.image, controller.containers[0].image);
        assert_eq!(container.image_pull_policy.as_deref(), Some("IfNotPresent"));
        assert_eq!(spec.affinity, None);
        assert!(json!(spec.tolerations).as_array().unwrap().contains(&json!({"operator": "Exists"})));
        assert_eq!(helper.labels()["sidecar.istio.io/inject"], "false");
        assert_eq!(helper.annotations()["linkerd.io/inject"], "disabled");

        // With a request or a priority, the kubelet could evict a user's pod to make room.
        assert_eq!(container.resources.clone().unwrap_or_default().requests.unwrap_or_default().len(), 0);
        assert!(spec.priority.unwrap_or_default() <= 0);

        assert_eq!(spec.service_account_name, Some(Component::Helper.name()));
        let volumes = spec.volumes.iter().flatten().map(|volume| volume.host_path.clone().map(|host| host.path));
        assert_eq!(volumes.collect::<Vec<_>>(), [Some(format!("{}/.holdfast/erasing", pool.path))], "and so no token");
        let security = json!(container.security_context);
        assert_ne!(security["privileged"], true);
        assert_eq!(security["allowPrivilegeEscalation"], false);
        assert_eq!(security["capabilities"]["drop"], json!(["ALL"]));
        Ok(())
    })
}

#[test]
fn cleanup_by_the_agent_starts_no_pod_whether_the_class_or_the_pv_asks() -> Result<()> {
    Test::shared(|t| {
        let pool = t.pool().create()?;
        let helpers = PodWatch::helpers(&pool)?;
        let class = t.class().pool(&pool).parameter("cleanup", "agent").create()?;
        let by_class = t.claim("churn", &class).provision(SHARED_NODE)?;
        by_class.1.write("file", "precious")?;
        let by_annotation = volume_with_data(t, &pool, SHARED_NODE)?;
        by_annotation.1.patch(json!({"metadata": {"annotations": {"holdfast.storage/cleanup": "agent"}}}))?;

        for (claim, volume) in [by_class, by_annotation] {
            claim.delete_and_wait_erased()?;
            volume.events().normal("Erasing", &["agent"])?;
        }
        assert_eq!(helpers.names(), NONE);
        Ok(())
    })
}

#[test]
fn cleanup_goes_to_the_owner_when_selected_node_is_rewritten() -> Result<()> {
    Test::shared(|t| {
        let other = NODES[1];
        let pool = t.pool().create()?;
        let helpers = PodWatch::helpers(&pool)?;
        let (claim, volume) = volume_with_data(t, &pool, SHARED_NODE)?;
        let same_path = format!("{}/file", volume.path);
        other.write(&same_path, "bystander")?;

        claim.select(other)?;
        claim.delete_and_wait_erased()?;

        helpers.first()?;
        assert!(helpers.seen().iter().all(|helper| node_of(helper) == Some(SHARED_NODE.0)));
        assert_eq!(other.read(&same_path)?, "bystander");
        Ok(())
    })
}

#[test]
fn retain_keeps_the_data_after_claim_and_pv_are_gone() -> Result<()> {
    Test::shared(|t| {
        let pool = t.pool().create()?;
        let class = t.class().pool(&pool).with(json!({"reclaimPolicy": "Retain"})).create()?;
        let (claim, retained) = t.claim("retained", &class).provision(SHARED_NODE)?;
        retained.write("file", "precious")?;
        let (switched_claim, switched) = volume_with_data(t, &pool, SHARED_NODE)?;
        switched.patch(json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}))?;

        for (claim, volume) in [(claim, &retained), (switched_claim, &switched)] {
            claim.delete()?;
            volume.wait_released()?;
            volume.delete()?;
        }
        wait_until("the retained PVs are gone", || Ok(t.volume_names()?.is_empty()))?;
        // A later cleanup on the same disk would take along whatever had been condemned.
        t.claim("later", &t.class().pool(&pool).create()?).provision(SHARED_NODE)?.0.delete_and_wait_erased()?;

        assert_eq!(retained.read("file")?, "precious");
        assert_eq!(switched.read("file")?, "precious");
        Ok(())
    })
}

#[test]
fn a_pv_deleted_before_its_claim_is_erased_only_once_the_claim_goes() -> Result<()> {
    Test::shared(|t| {
        let (claim, volume) = volume_with_data(t, &t.pool().create()?, SHARED_NODE)?;
        let user = t.pod("user").mount(&claim).run_and_stay("")?;

        volume.delete()?;
        t.claim("later", &t.class().create()?).provision(SHARED_NODE)?.0.delete_and_wait_erased()?;
        assert_eq!(volume.read("file")?, "precious");

        user.delete()?;
        claim.delete_and_wait_erased()
    })
}

#[test]
fn a_burst_of_claims_gets_equal_volumes_and_shares_few_helpers() -> Result<()> {
    const BURST: usize = 12;
    Test::shared(|t| {
        let pool = t.pool().create()?;
        let helpers = PodWatch::helpers(&pool)?;
        let class = t.class().pool(&pool).parameter("mode", "0750").create()?;
        let claims = (0..BURST).map(|index| t.claim(&format!("data-{index}"), &class).on(SHARED_NODE).create());
        let claims = claims.collect::<Result<Vec<_>>>()?;
        let volumes = claims.iter().map(|claim| claim.volume()).collect::<Result<Vec<_>>>()?;
        let modes = SHARED_NODE.sh(&format!("for v in {}/*; do touch $v/file; stat -c %a $v; done", pool.path))?;
        assert_eq!(modes.lines().collect::<Vec<_>>(), ["750"; BURST]);

        claims.iter().try_for_each(|claim| claim.delete())?;
        volumes.iter().try_for_each(|volume| volume.wait_erased())?;

        assert_eq!(helpers.most_at_once(), 1);
        assert!(helpers.seen().len() < BURST, "{:?}", helpers.names());
        helpers.wait_removed()
    })
}

#[test]
fn a_copy_of_a_pv_under_another_name_keeps_the_files() -> Result<()> {
    Test::shared(|t| {
        let (claim, volume) = volume_with_data(t, &t.pool().create()?, SHARED_NODE)?;
        let (volumes, name) = (Objects::<PersistentVolume>::all(), t.unique_name());
        let mut copy = json!(volumes.get(&volume.name)?);
        copy["metadata"] = json!({"name": name, "annotations": copy["metadata"]["annotations"]});
        copy["spec"]["claimRef"] = json!({"namespace": t.namespace(), "name": "reader"});
        copy["spec"]["persistentVolumeReclaimPolicy"] = json!("Retain");
        volumes.create(copy)?;
        claim.delete()?;
        volume.events().warning("CleanupWaiting", &[&name])?;
        assert_eq!(volume.read("file")?, "precious");
        volumes.delete(&name)?;
        volume.wait_erased()
    })
}
