//! The files that Holdfast stores on a disk. Every later release must read them.

use std::collections::BTreeMap;

use holdfast_proto::{
    Backend, DiskId, RelativePath, VolumeName,
    text::{printable, quoted},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::Transit;
use crate::{error::Error, limit::Limit};

/// Raised only for a change that an older agent must not act on. Unknown fields are ignored.
const VERSION: u32 = 3;

/// What is stored. It has the lowest version that can hold it, so that a rollback loses as little as can be.
pub trait Stored: Serialize {
    fn version(&self) -> u32 {
        1
    }
}

impl Stored for Marker {}

impl Stored for Record {
    fn version(&self) -> u32 {
        match self {
            Self { guest: Some(_), .. } | Self { transit: Some(_), .. } => 3,
            Self { limit: Some(_), .. } => 2,
            _ => 1,
        }
    }
}

/// Says which disk this is.
#[derive(Debug, Serialize, Deserialize)]
pub struct Marker {
    pub id: DiskId,
    /// The disk whose volumes were copied to this one by hand.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces: Option<DiskId>,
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<Limit>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guest: Option<Guest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transit: Option<Box<Transit>>,
    /// The ticket under which it came here, so that a late call of that transfer is known as one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub admitted: Option<VolumeName>,
    /// The entry of the trash that it is about to become.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trashed_as: Option<VolumeName>,
    /// The entry of the trash that it has been.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restored_from: Option<VolumeName>,
    /// The UIDs of the claims that had it before. A PV that names one of them is older than this record.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_claims: Vec<String>,
    /// The tickets whose seals were lifted for good.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ended_moves: Vec<VolumeName>,
    /// The volume has gone on with another copy.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub old_copy: bool,
}

/// Of a volume in another provisioner's base path. Only such records may name the same directory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guest {
    pub provisioner: String,
    pub maker: Maker,
}

/// Who made a guest's directory. Only the agent's own is ever rolled back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Maker {
    Agent,
    Script,
    /// It was there before the record.
    Found,
    /// A teardown script has left it. The next volume there takes it over whole.
    Left,
}

impl Record {
    pub fn backend(&self) -> Option<Backend> {
        self.limit.map(Limit::backend)
    }

    pub fn maker(&self) -> Maker {
        self.guest.as_ref().map_or(Maker::Agent, |guest| guest.maker)
    }

    pub fn made_by(&self, maker: Maker) -> Self {
        Self { guest: self.guest.clone().map(|guest| Guest { maker, ..guest }), ..self.clone() }
    }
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

pub fn encode(content: &impl Stored) -> Result<Vec<u8>, Error> {
    let json = serde_json::to_string_pretty(&Versioned { version: content.version(), content });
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
    fn format_2_adds_the_limit() {
        for (text, limit) in [
            ("\"project\",\n    \"id\": 7", Limit::Project { id: 7 }),
            ("\"btrfs\"", Limit::Btrfs),
            ("\"image\"", Limit::Image),
            ("\"block\"", Limit::Block),
        ] {
            let stored = RECORD_V1.replace("\"version\": 1", "\"version\": 2");
            let stored = stored.replace("[]\n", &format!("[],\n  \"limit\": {{\n    \"kind\": {text}\n  }}\n"));
            let record: Record = decode(stored.as_bytes(), String::new()).unwrap();
            assert_eq!((record.limit, encode(&record).unwrap()), (Some(limit), stored.into_bytes()));
        }
    }

    #[test]
    fn format_3_adds_the_guest() {
        let guest = "[],\n  \"guest\": {\n    \"provisioner\": \"old\",\n    \"maker\": \"found\"\n  }\n";
        let stored = RECORD_V1.replace("\"version\": 1", "\"version\": 3").replace("[]\n", guest);
        let record: Record = decode(stored.as_bytes(), String::new()).unwrap();
        assert_eq!((record.maker(), encode(&record).unwrap()), (Maker::Found, stored.into_bytes()));
    }

    #[test]
    fn format_3_adds_the_transit() {
        for transit in [
            r#"{"role":"sealed","ticket":"move"}"#,
            r#"{"role":"arriving","ticket":"move","reserved":7,"parentMode":511,"stage":"whole"}"#,
            r#"{"role":"arriving","ticket":"move","reserved":7,"stage":"filling","checkpoint":{"steps":1,"hash":18446744073709551615,"offset":3,"bytes":4}}"#,
        ] {
            let stored = RECORD_V1.replace("[]\n", &format!("[], \"transit\": {transit}"));
            let record: Record = decode(stored.as_bytes(), String::new()).unwrap();
            assert_eq!((record.version(), serde_json::to_string(&record.transit).unwrap().as_str()), (3, transit));
        }
    }

    #[test]
    fn a_newer_format_is_told_from_damage() {
        let read = |text: &str| decode::<Record>(text.as_bytes(), String::new()).unwrap_err();
        assert!(matches!(read(r#"{"version": 4, "name": 7}"#), Unreadable::Newer { version: 4, .. }));
        assert!(matches!(read(&RECORD_V1[..90]), Unreadable::Damaged { .. }));
        assert!(matches!(read(&RECORD_V1.replace("pvc-1_shop_db", "../etc")), Unreadable::Damaged { .. }));
    }
}
