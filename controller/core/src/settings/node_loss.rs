//! The `nodeLoss` section of `config.yaml`: the bounds of `onNodeLoss: recreate` and `failover`.

use holdfast_types::{ObjectName, text::quoted};
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct NodeLoss {
    max_share: Share,
    owner_kinds: Vec<OwnerKind>,
}

impl Default for NodeLoss {
    fn default() -> Self {
        // One node of three may go, and not two, nor a whole cluster that is swapped for another.
        Self { max_share: Share(0.4), owner_kinds: Vec::new() }
    }
}

impl NodeLoss {
    /// Whether so many losses look more like a mistake or an outage than like broken machines.
    pub fn is_too_many(&self, lost: usize, of: usize) -> bool {
        lost as f64 > self.max_share.0 * of as f64 + 1e-9
    }

    /// Whether objects of this `Kind.group` make their claims again.
    pub fn lists(&self, kind: &str) -> bool {
        self.owner_kinds.iter().any(|listed| listed.0 == kind)
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
struct Share(f64);

impl TryFrom<String> for Share {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        super::text::share(&text).map(Self).ok_or_else(|| format!("{} is not a share, such as 40%", quoted(&text)))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
struct OwnerKind(String);

impl TryFrom<String> for OwnerKind {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_kind = |kind: &str| {
            kind.starts_with(|c: char| c.is_ascii_uppercase()) && kind.chars().all(|c| c.is_ascii_alphanumeric())
        };
        match text.split_once('.') {
            Some((kind, group)) if is_kind(kind) && group.parse::<ObjectName>().is_ok() => Ok(Self(text)),
            _ => Err(format!("{} is not a Kind.group, such as Cluster.postgresql.cnpg.io", quoted(&text))),
        }
    }
}
