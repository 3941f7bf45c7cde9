//! A StorageClass's parameters.

use std::collections::BTreeMap;

use holdfast_types::{rpc, text::quoted};
use strum::{Display, EnumString, VariantNames};

use super::{
    PolicyKey,
    choice::choice,
    pattern::PathPattern,
    policy::Policy,
    template::PatternError,
    text::{is_label_key, is_label_name, nearest},
};
use crate::keys;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParameterError {
    #[error("has the unknown parameter {}; the nearest is {nearest:?}", quoted(.name))]
    Unknown { name: String, nearest: &'static str },
    #[error("has {name} {}, which must be {expected}", quoted(.value))]
    Invalid { name: String, value: String, expected: String },
    #[error("has a pathPattern that {0}")]
    Pattern(#[from] PatternError),
    /// The fault is not the class's own.
    #[error("{0}")]
    Unconfigured(String),
}

/// The PV's volume source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "camelCase")]
pub enum VolumeType {
    #[default]
    Local,
    HostPath,
}

/// What holds a volume to its size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "camelCase")]
pub enum Limit {
    #[default]
    None,
    Auto,
    Project,
    Btrfs,
    Image,
}

impl From<Limit> for rpc::Limit {
    fn from(limit: Limit) -> Self {
        match limit {
            Limit::None => Self::None,
            Limit::Auto => Self::Auto,
            Limit::Project => Self::Project,
            Limit::Btrfs => Self::Btrfs,
            Limit::Image => Self::Image,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameters {
    pub pool: String,
    pub volume_type: VolumeType,
    pub node_affinity_key: String,
    pub path_pattern: PathPattern,
    pub owner: u32,
    pub group: u32,
    pub mode: u32,
    pub limit: Limit,
    pub policy: Policy,
    pub local_path: Option<LocalPathParameters>,
}

/// Of a class that Holdfast serves under another provisioner's name, in that one's folders.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LocalPathParameters {
    pub provisioner: String,
    /// Its path is on a file system that all nodes share.
    pub is_shared: bool,
    /// A claim gets a directory that has no record, even if its pattern could lead to another namespace's.
    pub takes_any_directory: bool,
    pub parent_mode: Option<u32>,
    /// Templates for the setup script's environment, each with its parameter's name.
    pub script_patterns: [Option<(&'static str, String)>; 3],
}

impl Default for Parameters {
    fn default() -> Self {
        Self {
            pool: "default".to_owned(),
            volume_type: VolumeType::default(),
            node_affinity_key: keys::HOSTNAME.to_owned(),
            path_pattern: PathPattern::Default,
            owner: 0,
            group: 0,
            mode: 0o777,
            limit: Limit::None,
            policy: Policy::default(),
            local_path: None,
        }
    }
}

impl VolumeType {
    pub fn in_any_case(text: &str) -> Option<Self> {
        [Self::Local, Self::HostPath].into_iter().find(|it| it.to_string().eq_ignore_ascii_case(text))
    }
}

impl Parameters {
    pub fn is_shared(&self) -> bool {
        self.local_path.as_ref().is_some_and(|local_path| local_path.is_shared)
    }

    pub fn parse(written: &BTreeMap<String, String>) -> Result<Self, ParameterError> {
        let mut parameters = Self::default();
        for (name, value) in written {
            let invalid = |expected| ParameterError::Invalid { name: name.clone(), value: value.clone(), expected };
            let text =
                |valid: bool, expected: &str| valid.then(|| value.clone()).ok_or_else(|| invalid(expected.into()));
            match name.as_str() {
                "pool" => parameters.pool = text(is_label_name(value), "a pool's name")?,
                "volumeType" => parameters.volume_type = choice(value).map_err(invalid)?,
                "nodeAffinityKey" => parameters.node_affinity_key = text(is_label_key(value), "a label's key")?,
                "pathPattern" => parameters.path_pattern = PathPattern::parse(value)?,
                "owner" => parameters.owner = id(value).map_err(invalid)?,
                "group" => parameters.group = id(value).map_err(invalid)?,
                "mode" => parameters.mode = mode(value).map_err(invalid)?,
                "limit" => parameters.limit = choice(value).map_err(invalid)?,
                _ => match PolicyKey::named(name) {
                    Some(setting) => parameters.policy.set(setting, value).map_err(invalid)?,
                    None => {
                        return Err(ParameterError::Unknown { name: name.clone(), nearest: nearest(name, &names()) });
                    }
                },
            }
        }
        Ok(parameters)
    }
}

pub fn names() -> Vec<&'static str> {
    let own = ["pool", "volumeType", "nodeAffinityKey", "pathPattern", "owner", "group", "mode", "limit"];
    own.into_iter().chain(PolicyKey::ALL.map(PolicyKey::parameter)).collect()
}

fn id(text: &str) -> Result<u32, String> {
    // To chown, the largest value means "leave it as it is".
    text.parse().ok().filter(|&id| id != u32::MAX).ok_or_else(|| "a numeric ID, such as \"1000\"".to_owned())
}

fn mode(text: &str) -> Result<u32, String> {
    let digits = text.strip_prefix("0o").unwrap_or(text);
    let mode = u32::from_str_radix(digits, 8).ok().filter(|&mode| mode <= 0o7777 && digits.len() >= 3);
    mode.ok_or_else(|| "three or four octal digits, such as \"0750\"".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(name: &str, value: &str) -> Result<Parameters, ParameterError> {
        Parameters::parse(&BTreeMap::from([(name.to_owned(), value.to_owned())]))
    }

    #[test]
    fn a_slip_is_answered_with_the_nearest_name() {
        for (slip, meant) in [("pol", "pool"), ("PathPatern", "pathPattern"), ("defaultVolumeType", "volumeType")] {
            assert_eq!(parse(slip, "x"), Err(ParameterError::Unknown { name: slip.to_owned(), nearest: meant }));
        }
    }

    #[test]
    fn every_listed_name_is_known() {
        for name in names() {
            assert!(!matches!(parse(name, "?"), Err(ParameterError::Unknown { .. })), "{name}");
        }
    }

    #[test]
    fn modes_are_octal() {
        assert_eq!(["750", "0750", "0o750", "02770"].map(|text| mode(text).unwrap()), [0o750, 0o750, 0o750, 0o2770]);
    }

    #[test]
    fn a_bad_value_is_named_with_what_would_do() {
        for (name, value, hint) in [
            ("mode", "0888", "octal"),
            ("mode", "7", "octal"),
            ("owner", "postgres", "numeric"),
            ("group", "4294967295", "numeric"),
            ("limit", "true", "none or auto"),
            ("cleanup", "Agent", "helperPod or agent"),
            ("nodeLossGrace", "300", "90s"),
            ("onNodeLoss", "delete", "keep or recreate"),
            ("volumeType", "nfs", "local or hostPath"),
            ("nodeAffinityKey", "a/b/c", "label"),
            ("pathPattern", "{{ .PVName", "not a valid"),
        ] {
            let message = parse(name, value).unwrap_err().to_string();
            assert!(message.contains(name) && message.contains(hint), "{message}");
        }
    }
}
