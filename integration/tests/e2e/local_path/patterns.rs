//! Classes whose pathPattern gives a claim the same directory each time.

use anyhow::Result;
use holdfast_integration::local_path::everywhere;
use holdfast_integration::{Node, SHARED_NODE, Test, plugin};
use serde_json::{Value, json};

fn retaining(pattern: &str, annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}, "reclaimPolicy": "Retain", "parameters": {"pathPattern": pattern}})
}

const BY_CLAIM: &str = "{{ .PVC.Namespace }}/{{ .PVC.Name }}/";

#[test]
fn a_directory_that_was_filled_beforehand_goes_to_a_claim_that_could_not_have_chosen_anothers() -> Result<()> {
    Test::shared(|t| {
        let [first, second, flat] = [(); 3].map(|()| t.unique_path());
        let layout = json!({"nodePathMap": [{"node": SHARED_NODE.0, "paths": [first, second]}]});
        let class = t.guest_class(layout, retaining(BY_CLAIM, json!({})))?;
        for (name, base) in [("a", &first), ("b", &second)] {
            SHARED_NODE.write(&format!("{base}/{}/{name}/file", t.namespace()), name)?;
            assert_eq!(t.claim(name, &class).provision(SHARED_NODE)?.1.read("file")?, name);
        }

        let mut annotations = json!({"allowUnsafePathPattern": "true"});
        let steerable = t.guest_class(everywhere(&flat), retaining("{{ .PVC.Name }}", annotations.clone()))?;
        annotations["allowExistingDirectories"] = "true".into();
        let trusting = t.guest_class(everywhere(&flat), retaining("{{ .PVC.Name }}", annotations))?;
        let report = plugin::run(&["migrate"])?;
        let is_at_risk = |name: &str| report.contains(&format!("StorageClass {name}: a claim can steer"));
        assert_eq!([&class, &steerable, &trusting].map(|it| is_at_risk(&it.name)), [false, true, false], "{report}");
        SHARED_NODE.write(&format!("{flat}/media/file"), "films")?;
        let refused = t.claim("media", &steerable).on(SHARED_NODE).create()?;
        refused.wait_refused(&["no record gives it"])?;
        refused.delete()?;
        refused.wait_gone()?;
        let (_, volume) = t.claim("media", &trusting).provision(SHARED_NODE)?;
        assert_eq!(volume.read("file")?, "films");
        let rival = t.claim("media", &trusting).within(&t.second_namespace()?).on(SHARED_NODE).create()?;
        rival.wait_refused(&["collides", &volume.name]).map(drop)
    })
}

#[test]
fn a_claim_that_is_made_again_takes_its_pod_to_its_data_or_is_told_where_that_is() -> Result<()> {
    Test::with_own_node(|t, other| {
        let class = t.guest_class(everywhere(&t.unique_path()), retaining(BY_CLAIM, json!({})))?;
        let make_again = |name, nodes: &[Node]| {
            let (claim, volume) = t.claim(name, &class).provision(other)?;
            volume.write("file", "precious")?;
            claim.delete()?;
            volume.wait_released()?;
            let claim = t.claim(name, &class).create()?;
            let liked = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [SHARED_NODE.0]}]});
            let preferred =
                json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": liked}]});
            let pod = nodes.iter().fold(t.pod(name), |pod, node| pod.on(*node));
            let pod = pod.spec(json!({"affinity": {"nodeAffinity": preferred}})).mount(&claim);
            anyhow::Ok((pod.start(&format!("ls /{name}"))?, claim, volume))
        };
        let (free, free_claim, _) = make_again("free", &[SHARED_NODE, other])?;
        let (tied, tied_claim, retained) = make_again("tied", &[SHARED_NODE])?;
        assert_eq!(free.finish()?.output, "file");
        free_claim.events().normal("DataElsewhere", &[other.0, "sent there"])?;
        assert_eq!(tied.finish()?.output, "");
        tied_claim.events().warning("DataElsewhere", &[&format!("{} on node {other}", retained.path)]).map(drop)
    })
}
