//! Fuzzes what is read from a disk, and the call that it is written from.

use holdfast_types::rpc;
use prost::Message;
use serde::de::DeserializeOwned;

use crate::{
    format::{Stored, decode, encode},
    parse_create,
    record::{Marker, Record},
    trash_entry::TrashEntry,
};

const RECORD: &str = r#"{"version": 3, "name": "pvc-1", "directory": "shop/db", "bytes": 1073741824,
"claim": {"namespace": "shop", "name": "db", "uid": "1"},
"class": "holdfast", "parameters": {"pool": "fast"}, "accessModes": ["ReadWriteOnce"],
"limit": {"kind": "project", "id": 7},
"guest": {"provisioner": "old", "maker": "found"},
"transit": {"role": "arriving", "ticket": "move", "reserved": 7, "stage": "filling", "checkpoint": {"steps": 1, "hash": 2, "offset": 3, "bytes": 4}},
"admitted": "move", "trashedAs": "a", "restoredFrom": "b",
"mountOptions": []}"#;

const MARKER: &str = r#"{"version": 1, "id": "0123456789abcdef0123456789abcdef"}"#;

/// Whatever is accepted must survive being written again.
fn reads_back<T: Stored + DeserializeOwned>(bytes: &[u8]) -> bool {
    let read = |bytes: &[u8]| decode::<T>(bytes, String::new());
    let stored = read(bytes).inspect_err(|error| assert!(!error.to_string().contains(char::is_control)));
    let Ok(stored) = stored else { return false };
    let written = encode(&stored).unwrap();
    assert_eq!(encode(&read(&written).unwrap()).unwrap(), written);
    true
}

#[test]
fn fuzz_stored_files() {
    let tokens = ["{}", "[]", "sealed", "whole", "image", "script", "version", ".holdfast", "\\u0000", "\\ud800"];
    let trashed =
        format!(r#"{{"version": 3, "volume": {RECORD}, "since": 1, "until": 2, "protectsNode": true, "bytes": 3}}"#);
    holdfast_fuzz::bytes(2000, &[RECORD, MARKER, &trashed], &tokens, |bytes| {
        reads_back::<Record>(bytes) | reads_back::<Marker>(bytes) | reads_back::<TrashEntry>(bytes)
    });
}

#[test]
fn fuzz_calls_to_create() {
    let sample = rpc::Create {
        volume: Some(decode::<Record>(RECORD.as_bytes(), String::new()).unwrap().into()),
        candidates: vec![rpc::Candidate { pool_path: "/mnt/a".into(), ..Default::default() }],
        rules: Some(rpc::PoolRules::default()),
        ..Default::default()
    };
    holdfast_fuzz::bytes(2000, &[sample.encode_to_vec()], &["../.", "/etc", "/../a"], |bytes| {
        let Some((new, candidates)) = rpc::Create::decode(bytes).ok().and_then(|call| parse_create(call).ok()) else {
            return false;
        };
        assert!(candidates.iter().all(|it| !format!("{}/", it.path.join(&new.record.directory)).contains("/../")));
        assert_eq!(decode::<Record>(&encode(&new.record).unwrap(), String::new()).unwrap(), new.record);
        true
    });
}
