//! The files that Holdfast stores on a disk. Every later release must read them.

use std::collections::BTreeMap;

use holdfast_proto::{
    DiskId, RelativePath, VolumeName,
    text::{printable, quoted},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::error::Error;

/// Raised only for a change that an older agent must not act on. Unknown fields are ignored.
const VERSION: u32 = 1;

/// Says which disk this is.
#[derive(Debug, Serialize, Deserialize)]
pub struct Marker {
    pub id: DiskId,
}

/// Says whose a directory is, and holds enough to make its PV again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub name: VolumeName,
    pub directory: RelativePath,
    pub bytes: u64,
    pub claim: Claim,
    pub class: String,
    pub parameters: BTreeMap<String, String>,
    pub access_modes: Vec<String>,
    pub mount_options: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

/// A file that is left exactly as it is.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("{} has format {version}, which is newer than this agent's; upgrade Holdfast", quoted(.path))]
    Newer { path: String, version: u32 },
    #[error("{} is damaged ({}); restore it from a backup, or check its data and remove both by hand", quoted(.path), printable(.cause, 200))]
    Damaged { path: String, cause: String },
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

pub fn encode(content: &impl Serialize) -> Result<Vec<u8>, Error> {
    let json = serde_json::to_string_pretty(&Versioned { version: VERSION, content });
    Ok((json.map_err(|_| Error::System("write JSON"))? + "\n").into_bytes())
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8], path: String) -> Result<T, Unreadable> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }
    let damaged = |error: serde_json::Error| Unreadable::Damaged { path: path.clone(), cause: error.to_string() };
    let Header { version } = serde_json::from_slice(bytes).map_err(damaged)?;
    if version > VERSION {
        return Err(Unreadable::Newer { path, version });
    }
    serde_json::from_slice(bytes).map_err(damaged)
}

#[cfg(test)]
mod tests {
    use super::*;

    const RECORD_V1: &str = r#"{
  "version": 1,
  "name": "pvc-1",
  "directory": "pvc-1_shop_db",
  "bytes": 1073741824,
  "claim": {
    "namespace": "shop",
    "name": "db",
    "uid": "1"
  },
  "class": "holdfast",
  "parameters": {
    "pool": "fast"
  },
  "accessModes": [
    "ReadWriteOnce"
  ],
  "mountOptions": []
}
"#;

    #[test]
    fn format_1_reads_and_writes_unchanged() {
        let record: Record = decode(RECORD_V1.as_bytes(), String::new()).unwrap();
        assert_eq!(String::from_utf8(encode(&record).unwrap()).unwrap(), RECORD_V1);
        let marker = br#"{"version": 1, "id": "0123456789abcdef0123456789abcdef", "addedLater": true}"#;
        assert_eq!(decode::<Marker>(marker, String::new()).unwrap().id.as_str(), "0123456789abcdef0123456789abcdef");
    }

    #[test]
    fn a_newer_format_is_told_from_damage() {
        let read = |text: &str| decode::<Record>(text.as_bytes(), String::new()).unwrap_err();
        assert!(matches!(read(r#"{"version": 2, "name": 7}"#), Unreadable::Newer { version: 2, .. }));
        assert!(matches!(read(&RECORD_V1[..90]), Unreadable::Damaged { .. }));
        assert!(matches!(read(&RECORD_V1.replace("pvc-1_shop_db", "../etc")), Unreadable::Damaged { .. }));
    }
}
