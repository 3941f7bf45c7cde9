//! The volumes that classes and workloads get.

use anyhow::Result;
use holdfast_integration::{Class, HOSTNAME, SHARED_NODE, Test, Volume, wait_until};
use kube::ResourceExt;
use serde_json::json;

#[test]
fn the_shipped_class_gives_a_pod_a_local_volume_pinned_to_its_node() -> Result<()> {
    Test::shared(|t| {
        let claim = t.claim("data", &Class::shipped()).create()?;

        t.pod("writer").on(SHARED_NODE).mount(&claim).run("echo precious >/data/file")?;
        let reader = t.pod("reader").mount(&claim).run("cat /data/file")?;
        assert_eq!((&*reader.node, &*reader.output), (SHARED_NODE.0, "precious"));

        let volume = claim.volume()?;
        claim.events().normal("ProvisioningSucceeded", &[&volume.name])?;
        assert_eq!(volume.name, format!("pvc-{}", claim.uid()));
        assert_eq!(volume.path, format!("/var/lib/holdfast/{}_{}_data", volume.name, t.namespace()));
        assert!(volume.spec.local.is_some());
        assert_eq!(volume.affinity(), Volume::affinity_to(HOSTNAME, SHARED_NODE.0));
        assert_eq!(json!(volume.spec.capacity), json!({"storage": "1Mi"}));
        assert_eq!(volume.object.annotations()["pv.kubernetes.io/provisioned-by"], "holdfast.storage");
        assert!(
            volume.object.finalizers().iter().any(|it| it == "external-provisioner.volume.kubernetes.io/finalizer")
        );
        for (name, value) in [("node", SHARED_NODE.0), ("pool", "default"), ("cleanup", "helperPod")] {
            assert_eq!(volume.annotation(name)?, value);
        }
        assert!(SHARED_NODE.read("/var/lib/holdfast/.holdfast/disk.json")?.contains(volume.annotation("disk-id")?));
        let record = volume.settled_record()?;
        assert!(record.contains(&claim.uid()), "{record}");
        claim.delete_and_wait_erased()
    })
}

#[test]
fn volume_type_path_pattern_and_mount_options_reach_the_pod() -> Result<()> {
    Test::shared(|t| {
        let pool = t.pool().create()?;
        let host_path = t.class().pool(&pool).parameter("volumeType", "hostPath");
        let host_path = host_path.parameter("pathPattern", "{{ .PVC.Namespace }}/{{ .PVC.Name }}/{{ .PVName }}");
        let host = t.claim("host", &host_path.create()?).create()?;
        let noexec = t.claim("noexec", &t.class().with(json!({"mountOptions": ["noexec"]})).create()?).create()?;

        let pod = t.pod("user").on(SHARED_NODE).mount(&host).mount(&noexec);
        let mounted = pod.run("echo precious >/host/file; grep ' /noexec ' /proc/mounts | cut -d' ' -f4")?.output;

        assert!(mounted.split(',').any(|option| option == "noexec"), "{mounted}");
        let volume = host.volume()?;
        let path = format!("{}/{}/host/{}", pool.path, t.namespace(), volume.name);
        assert_eq!(json!(volume.spec.host_path), json!({"path": path, "type": "Directory"}));
        assert_eq!(volume.affinity(), Volume::affinity_to(HOSTNAME, SHARED_NODE.0));
        assert_eq!(volume.read("file")?, "precious");
        host.delete_and_wait_erased()
    })
}

#[test]
fn the_longest_claim_name_gets_a_directory_that_fits() -> Result<()> {
    Test::shared(|t| {
        let (claim, volume) = t.claim(&"n".repeat(253), &Class::shipped()).provision(SHARED_NODE)?;

        assert!(volume.path.contains(&claim.uid()), "{}", volume.path);
        assert_eq!(SHARED_NODE.existing(&volume.path)?, [volume.path.as_str()]);
        claim.delete_and_wait_erased()
    })
}

#[test]
fn read_write_once_pod_admits_one_pod_at_a_time() -> Result<()> {
    Test::shared(|t| {
        let claim = t.claim("data", &Class::shipped()).spec(json!({"accessModes": ["ReadWriteOncePod"]})).create()?;
        let first = t.pod("first").on(SHARED_NODE).mount(&claim).run_and_stay("echo precious >/data/file")?;

        let second = t.pod("second").mount(&claim).start("cat /data/file")?;
        second.wait_unschedulable(&["ReadWriteOncePod"])?;

        first.delete()?;
        assert_eq!(second.finish()?.output, "precious");
        Ok(())
    })
}

#[test]
fn a_generic_ephemeral_volume_goes_with_its_pod() -> Result<()> {
    Test::shared(|t| {
        let source = json!({"ephemeral": {"volumeClaimTemplate": {"spec": Class::shipped().claim_spec()}}});
        let pod =
            t.pod("job").on(SHARED_NODE).volume("scratch", source).run_and_stay("echo precious >/scratch/file")?;
        let volume = t.claim_named("job-scratch")?.volume()?;
        assert_eq!(volume.read("file")?, "precious");

        pod.delete()?;

        volume.wait_erased()
    })
}

#[test]
fn each_replica_of_a_stateful_set_gets_its_own_data_back() -> Result<()> {
    Test::shared(|t| {
        let pod = t.pod("db").on(SHARED_NODE);
        let replicas = t.stateful_set(2, &Class::shipped(), &["data"], pod, "hostname >>/data/starts")?;
        let wait_for_starts = |replica: &str, starts: &str| {
            let path = t.claim_named(&format!("data-{replica}"))?.volume()?.path;
            let read = format!("cat {path}/starts 2>/dev/null || true");
            wait_until(&format!("the volume of {replica} holds {starts:?}"), || Ok(SHARED_NODE.sh(&read)? == starts))
        };
        wait_for_starts("db-1", "db-1")?;

        replicas.delete(1)?;

        wait_for_starts("db-1", "db-1\ndb-1")?;
        wait_for_starts("db-0", "db-0")
    })
}
