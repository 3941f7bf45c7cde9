//! What Holdfast stores about a disk and about each volume. Every later release must read it.

use std::{collections::BTreeMap, fmt};

use holdfast_types::{Backend, DiskId, RelativePath, VolumeName, rpc};
use serde::{Deserialize, Serialize};

use crate::{
    erase_checks::Permit,
    error::StoreError,
    format::Stored,
    limit::Limit,
    transit::{Stage, Transit},
};

impl Stored for Marker {}

impl Stored for Record {
    fn version(&self) -> u32 {
        match self {
            Self { local_path: Some(_), .. } | Self { transit: Some(_), .. } => 3,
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
    pub(crate) name: VolumeName,
    pub(crate) directory: RelativePath,
    pub(crate) bytes: u64,
    pub(crate) claim: Claim,
    pub(crate) class: String,
    pub(crate) parameters: BTreeMap<String, String>,
    pub(crate) access_modes: Vec<String>,
    pub(crate) mount_options: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) limit: Option<Limit>,
    #[serde(rename = "guest", default, skip_serializing_if = "Option::is_none")]
    pub(crate) local_path: Option<LocalPathVolume>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) transit: Option<Box<Transit>>,
    /// The ticket under which it came here, so that a late call of that transfer is known as one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) admitted: Option<VolumeName>,
    /// The entry of the trash that it is about to become.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) trashed_as: Option<VolumeName>,
    /// The entry of the trash that it has been.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) restored_from: Option<VolumeName>,
    /// The UIDs of the claims that had it before. A PV that names one of them is older than this record.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) former_claims: Vec<String>,
    /// The tickets whose seals were lifted for good.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) ended_moves: Vec<VolumeName>,
    /// The volume has gone on with another copy.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) old_copy: bool,
    /// From when it last went to the trash.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) claim_note: Option<Box<ClaimNote>>,
}

/// As [`rpc::ClaimNote`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClaimNote {
    created: i64,
    replaced: bool,
    text: String,
}

impl ClaimNote {
    pub(crate) fn of(permit: Option<&Permit>) -> Option<Box<Self>> {
        let rpc::ClaimNote { created, replaced, text } = permit?.claim_note.clone()?;
        Some(Box::new(Self { created, replaced, text }))
    }

    pub(crate) fn without_text(&self) -> rpc::ClaimNote {
        rpc::ClaimNote { created: self.created, replaced: self.replaced, text: String::new() }
    }

    pub(crate) fn whole(&self) -> rpc::ClaimNote {
        rpc::ClaimNote { text: self.text.clone(), ..self.without_text() }
    }
}

/// Of a volume in another provisioner's base path. Only such records may name the same directory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LocalPathVolume {
    pub provisioner: String,
    #[serde(rename = "maker")]
    pub origin: DirOrigin,
}

/// Who made the directory of a local-path volume. Only the agent's own is ever rolled back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DirOrigin {
    Agent,
    Script,
    /// It was there before the record.
    Found,
    /// A teardown script has left it. The next volume there takes it over whole.
    Left,
}

impl Record {
    pub(crate) fn backend(&self) -> Option<Backend> {
        self.limit.map(Limit::backend)
    }

    pub(crate) fn origin(&self) -> DirOrigin {
        self.local_path.as_ref().map_or(DirOrigin::Agent, |it| it.origin)
    }

    pub(crate) fn with_origin(&self, origin: DirOrigin) -> Self {
        Self { local_path: self.local_path.clone().map(|it| LocalPathVolume { origin, ..it }), ..self.clone() }
    }

    pub(crate) fn is_sealed(&self) -> bool {
        matches!(self.transit.as_deref(), Some(Transit::Sealed { .. }))
    }

    pub(crate) fn is_sealed_under(&self, own: &VolumeName) -> bool {
        matches!(self.transit.as_deref(), Some(Transit::Sealed { ticket, .. }) if ticket == own)
    }

    pub(crate) fn is_revocable_under(&self, own: &VolumeName) -> bool {
        matches!(self.transit.as_deref(), Some(Transit::Sealed { ticket, revocable: true }) if ticket == own)
    }

    pub(crate) fn is_arriving(&self) -> bool {
        self.stage().is_some()
    }

    pub(crate) fn is_arriving_under(&self, own: &VolumeName) -> bool {
        matches!(self.transit.as_deref(), Some(Transit::Arriving { ticket, .. }) if ticket == own)
    }

    pub(crate) fn stage(&self) -> Option<Stage> {
        if let Some(Transit::Arriving { stage, .. }) = self.transit.as_deref() { Some(*stage) } else { None }
    }

    pub(crate) fn check_at_rest(&self) -> Result<(), StoreError> {
        match &self.transit {
            Some(transit) => Err(StoreError::InTransit { volume: self.name.clone(), ticket: transit.ticket().clone() }),
            None => Ok(()),
        }
    }

    pub(crate) fn at_stage(mut self, next: Stage) -> Self {
        if let Some(Transit::Arriving { stage, .. }) = self.transit.as_deref_mut() {
            *stage = next;
        }
        self
    }
}

/// The PersistentVolumeClaim that a volume belongs to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its UID, or nothing if that is unknown.
    pub uid: String,
}

impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl TryFrom<rpc::Volume> for Record {
    type Error = StoreError;

    fn try_from(volume: rpc::Volume) -> Result<Self, StoreError> {
        Ok(Self {
            name: volume.name.parse()?,
            directory: volume.directory.parse()?,
            bytes: volume.bytes,
            claim: Claim { namespace: volume.claim_namespace, name: volume.claim_name, uid: volume.claim_uid },
            class: volume.class,
            parameters: volume.parameters,
            access_modes: volume.access_modes,
            mount_options: volume.mount_options,
            limit: None,
            transit: None,
            admitted: None,
            trashed_as: None,
            restored_from: None,
            former_claims: Vec::new(),
            ended_moves: Vec::new(),
            old_copy: false,
            claim_note: None,
            local_path: (!volume.provisioner.is_empty())
                .then_some(LocalPathVolume { provisioner: volume.provisioner, origin: DirOrigin::Agent }),
        })
    }
}

impl From<Record> for rpc::Volume {
    fn from(record: Record) -> Self {
        Self {
            limit: Backend::code(record.backend()),
            provisioner: record.local_path.map(|it| it.provisioner).unwrap_or_default(),
            name: record.name.to_string(),
            directory: record.directory.to_string(),
            bytes: record.bytes,
            claim_namespace: record.claim.namespace,
            claim_name: record.claim.name,
            claim_uid: record.claim.uid,
            class: record.class,
            parameters: record.parameters,
            access_modes: record.access_modes,
            mount_options: record.mount_options,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        error::Unreadable,
        format::{decode, encode},
    };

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
        assert_eq!((record.origin(), encode(&record).unwrap()), (DirOrigin::Found, stored.into_bytes()));
    }

    #[test]
    fn format_3_adds_the_transit() {
        for transit in [
            r#"{"role":"sealed","ticket":"move"}"#,
            r#"{"role":"sealed","ticket":"move","revocable":true}"#,
            r#"{"role":"arriving","ticket":"move","reserved":7,"parentMode":511,"stage":"whole"}"#,
            r#"{"role":"arriving","ticket":"move","reserved":7,"filled":5,"stage":"filling","checkpoint":null}"#,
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
