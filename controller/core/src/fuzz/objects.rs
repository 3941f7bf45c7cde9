//! What is read back from PVs, and what agents report.

use std::{collections::BTreeMap, path::Path};

use holdfast_types::rpc;
use prost::Message;
use serde_json::json;

use super::{is_one_line, pairs};
use crate::model::{Erasure, Origin, Report, Volume};

/// `path` stands for the PV's own.
const ANNOTATIONS: &str = "\
path=/mnt/a/shop/db
pv.kubernetes.io/provisioned-by=holdfast.storage
holdfast.storage/format=1
holdfast.storage/node=a
holdfast.storage/disk-id=0123456789abcdef0123456789abcdef
holdfast.storage/pool-path=/mnt/a
holdfast.storage/mount-point=/mnt
holdfast.storage/on-node-loss=recreate
holdfast.storage/node-loss-grace=1h30m
holdfast.storage/follow-max-size=20Gi
holdfast.storage/moved-from=b
holdfast.storage/used=true";

fn origin(annotations: &BTreeMap<String, String>) -> Origin {
    let spec = json!({"local": {"path": annotations.get("path").cloned().unwrap_or_default()}});
    let volume = json!({"metadata": {"name": "pvc-1", "annotations": annotations}, "spec": spec});
    Volume::digest(serde_json::from_value(volume).unwrap()).unwrap().origin
}

#[test]
fn fuzz_pv_annotations() {
    let limited = ANNOTATIONS.replace("format=1", "format=2\nholdfast.storage/limit=project");
    let journal = r#"{"workload":"1","ordinal":0,"newestClaim":5,"members":[{"volume":"a","claimUid":"2","discard":true}],"pods":[]}"#;
    let replaced = format!("{ANNOTATIONS}\nholdfast.storage/replacement={journal}");
    let tokens = ["image", "block", "/mnt/data", ".holdfast", "="];
    holdfast_fuzz::text(1000, &[ANNOTATIONS, &limited, &replaced], &tokens, |text| {
        let mut annotations = pairs(text);
        let attrs = match origin(&annotations) {
            Origin::Ours(attrs) => attrs,
            Origin::Unreadable(why) => {
                assert!(is_one_line(&why));
                return false;
            }
            Origin::Foreign(_) => return false,
        };
        let (path, pool) = (attrs.path(), attrs.place.path.as_str());
        assert!(Path::new(&path).starts_with(pool) && path != pool && !path.contains("/../"));
        assert!(attrs.slip.as_deref().is_none_or(is_one_line));
        annotations.extend(attrs.annotations().chain([("path", path)]).map(|(key, value)| (key.to_owned(), value)));
        let Origin::Ours(again) = origin(&annotations) else { panic!("what was written cannot be read") };
        assert!(
            again.annotations().eq(attrs.annotations()) && again.directory == attrs.directory && again.slip.is_none()
        );
        true
    });
}

#[test]
fn fuzz_agent_reports() {
    let (name, why) = (|| "pvc-1".to_owned(), || "cannot open it".to_owned());
    let volume = rpc::Volume { name: name(), claim_namespace: name(), claim_name: name(), ..Default::default() };
    let sample = rpc::DiskReport {
        disk_id: "0123456789abcdef0123456789abcdef".into(),
        mount_point: "/mnt".into(),
        unwritable: why(),
        misplaced: why(),
        volumes: vec![name()],
        missing: vec![name()],
        pending: vec![volume.clone()],
        transits: vec![rpc::Transit { volume: Some(volume), ticket: name(), sealed: true }],
        erasures: vec![rpc::Erasure { volume: name(), running: false, failure: why() }],
        unreadable_records: vec![why()],
        usage: vec![rpc::Usage { volume: name(), bytes: u64::MAX, inodes: 1, exceeds_request: true }],
        obstacles: vec![rpc::Obstacle { limit: rpc::Limit::Btrfs.into(), reason: why() }],
        volume_faults: [(name(), why())].into(),
        ..Default::default()
    };
    holdfast_fuzz::bytes(3000, &[sample.encode_to_vec()], &["../..", "\x1b[31m"], |bytes| {
        let Ok(report) = rpc::DiskReport::decode(bytes).map(Report::from) else { return false };
        let failures =
            report.erasures.values().filter_map(|it| if let Erasure::Failed(why) = it { Some(why) } else { None });
        let mut texts = [&report.mount_point, &report.volatile_type]
            .into_iter()
            .chain([&report.unwritable, &report.misplaced, &report.not_exclusive].into_iter().flatten())
            .chain(report.obstacles.values().chain(report.volume_faults.values()))
            .chain(failures.chain(&report.unreadable_records));
        assert!(texts.all(|text| is_one_line(text) && text.len() <= 1024));
        assert!(report.usage.values().all(|usage| i64::try_from(usage.bytes.max(usage.inodes)).is_ok()));
        true
    });
}
