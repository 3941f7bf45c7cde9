//! `kubectl holdfast uninstall`.

use anyhow::Result;
use holdfast_integration::product::{self, Component, NAMESPACE};
use holdfast_integration::{Objects, SHARED_NODE, Test, plugin, wait_until};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Node, PersistentVolume};
use kube::ResourceExt;
use serde_json::json;

use crate::volume_with_data;

const SCALE_DOWN: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
const DISRUPT: &str = "karpenter.sh/do-not-disrupt";
const LIST: &str = "holdfast.storage/protected-with";

fn protections() -> Result<Vec<&'static str>> {
    let node = SHARED_NODE.object()?;
    Ok([SCALE_DOWN, DISRUPT, LIST].into_iter().filter(|key| node.annotations().contains_key(*key)).collect())
}

#[test]
fn uninstall_takes_off_only_its_own_marks_and_erases_nothing() -> Result<()> {
    Test::exclusive(|t| {
        let annotate = |value: Option<&str>| {
            Objects::<Node>::all()
                .patch(SHARED_NODE.0, json!({"metadata": {"annotations": {DISRUPT: value}}}))
                .map(drop)
        };
        t.restore_later(move || annotate(None));
        annotate(Some("an admin's"))?;
        let (claim, volume) = volume_with_data(t, &t.pool().create()?, SHARED_NODE)?;
        let pod = t.pod("app").mount(&claim).run_and_stay("true")?;
        wait_until("the node is protected", || Ok(protections()?.len() == 3))?;
        let finalizers = || Objects::<PersistentVolume>::all().get(&volume.name).map(|pv| pv.finalizers().to_vec());

        let plan = plugin::refusal(&["uninstall"])?;
        assert!(
            plan.contains(&format!("Remove the finalizer of PV {}", volume.name)) && plan.contains("--yes"),
            "{plan}"
        );
        assert_eq!(finalizers()?.len(), 2);

        let restart = t.restore_later(|| {
            let two = json!({"spec": {"replicas": 2}});
            Objects::<Deployment>::within(NAMESPACE).patch(&Component::Controller.name(), two)?;
            product::wait_for_controllers()
        });
        t.run_with_listed_rights(&["uninstall", "--yes"])?;
        assert_eq!(finalizers()?, ["kubernetes.io/pv-protection"]);
        assert_eq!(protections()?, [DISRUPT]);
        assert_eq!(pod.exec("cat /data/file")?, "precious");
        assert!(plugin::refusal(&["doctor"])?.contains("FAIL  No controller leads"));

        restart.undo()?;
        wait_until("the marks are back", || Ok(finalizers()?.len() == 2 && protections()?.len() == 3))
    })
}
