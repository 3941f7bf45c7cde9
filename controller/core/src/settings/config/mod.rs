//! `config.yaml`: the pools.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use holdfast_types::{
    PoolPath,
    rpc::{PoolRules, pool_rules::Reserve},
    text::{printable, quoted},
};
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::{
    LocalPath, MAX_PATHS_PER_ENTRY, Moves, Nodes, Pool,
    node_loss::NodeLoss,
    quantity,
    text::{is_label_key, is_label_name, share},
    yaml,
};

const MAX_ENTRIES: usize = 2000;
/// Each is compared with all the others.
const MAX_PATHS: usize = 8000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    pub pools: Vec<Pool>,
    pub node_loss: NodeLoss,
    pub local_path: Option<LocalPath>,
    pub moves: Moves,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, {}: {}", printable(.key, 100), printable(.problem, 500))]
pub struct ConfigError {
    line: u64,
    key: String,
    problem: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct WrittenConfig {
    pools: Vec<WrittenPool>,
    #[serde(default)]
    node_loss: NodeLoss,
    local_path: Option<LocalPath>,
    #[serde(default)]
    moves: Moves,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct WrittenPool {
    name: Spanned<String>,
    #[serde(default)]
    node_selector: BTreeMap<String, Spanned<String>>,
    paths: Vec<Spanned<String>>,
    #[serde(default)]
    require_mount: bool,
    mount_point: Option<Spanned<String>>,
    #[serde(default)]
    ephemeral: bool,
    reserve: Option<Spanned<String>>,
    overcommit: Option<Spanned<f64>>,
    new_node_room: Option<Spanned<String>>,
}

impl Config {
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        let WrittenConfig { pools, node_loss, local_path, moves } = read(text)?;
        check_counts(&pools)?;
        let mut config = Self { pools: Vec::new(), node_loss, local_path, moves };
        for (index, written) in pools.iter().enumerate() {
            let pool = config.check_pool(index, written)?;
            config.pools.push(pool);
        }
        Ok(config)
    }

    /// Checks a pool by itself, and against those before it.
    fn check_pool(&self, index: usize, written: &WrittenPool) -> Result<Pool, ConfigError> {
        let at = |key: &str, place: serde_saphyr::Location, problem: String| ConfigError {
            line: place.line(),
            key: format!("pools[{index}].{key}"),
            problem,
        };
        let name = &written.name;
        if !is_label_name(&name.value) {
            let problem =
                format!("{} is not a valid name: use up to 63 letters, digits, '-', '_' and '.'", quoted(&name.value));
            return Err(at("name", name.referenced, problem));
        }
        for (key, value) in &written.node_selector {
            if !is_label_key(key) || !(value.value.is_empty() || is_label_name(&value.value)) {
                let problem = format!("no node can have the label {} with value {}", quoted(key), quoted(&value.value));
                return Err(at("nodeSelector", value.referenced, problem));
            }
        }
        let reserve = match &written.reserve {
            Some(text) => Some(reserve(&text.value).map_err(|problem| at("reserve", text.referenced, problem))?),
            None => Pool::DEFAULT_RULES.reserve,
        };
        if let Some(factor) = written.overcommit.as_ref().filter(|it| !(it.value.is_finite() && it.value > 0.0)) {
            return Err(at("overcommit", factor.referenced, "must be a number above 0, such as 1.5".to_owned()));
        }
        let new_node_room = written.new_node_room.as_ref().map(|text| {
            quantity::bytes(&text.value).map_err(|error| at("newNodeRoom", text.referenced, error.to_string()))
        });
        let mount_point = written
            .mount_point
            .as_ref()
            .map(|text| mount_point(&text.value).map_err(|problem| at("mountPoint", text.referenced, problem)));
        let mut pool = Pool {
            mount_point: mount_point.transpose()?.unwrap_or_default(),
            new_node_room: new_node_room.transpose()?.map(|bytes| bytes.min(i64::MAX as u64)),
            name: name.value.clone(),
            nodes: Nodes::Labelled(
                written.node_selector.iter().map(|(key, it)| (key.clone(), it.value.clone())).collect(),
            ),
            paths: Vec::new(),
            rules: PoolRules {
                require_mount: written.require_mount,
                ephemeral: written.ephemeral,
                reserve,
                guest: false,
                overcommit: written.overcommit.as_ref().map(|factor| factor.value),
            },
        };
        for (position, text) in written.paths.iter().enumerate() {
            let path = self.check_path(&pool, &text.value);
            pool.paths.push(path.map_err(|problem| at(&format!("paths[{position}]"), text.referenced, problem))?);
        }
        Ok(pool)
    }

    fn check_path(&self, pool: &Pool, text: &str) -> Result<PoolPath, String> {
        if text.trim() != text {
            return Err(format!("{} starts or ends with white space; remove it", quoted(text)));
        }
        let path = text.parse().and_then(|path: PoolPath| path.check_exclusive().map(|()| path));
        let path = path.map_err(|error| error.to_string())?;
        for other in self.pools.iter().chain([pool]) {
            let may_repeat = !std::ptr::eq(other, pool) && other.never_meets(pool);
            if let Some(taken) =
                other.paths.iter().find(|taken| taken.overlaps(&path) && !(may_repeat && **taken == path))
            {
                return Err(format!(
                    "{path} is nested with, or the same as, {taken} of pool {}; keep them apart",
                    other.name
                ));
            }
        }
        Ok(path)
    }
}

fn check_counts(pools: &[WrittenPool]) -> Result<(), ConfigError> {
    let mut paths = 0;
    for (index, pool) in pools.iter().enumerate() {
        paths += pool.paths.len();
        let problem = if index == MAX_ENTRIES {
            format!("the limit is {MAX_ENTRIES} entries; let nodes share one through a label")
        } else if pool.paths.len() > MAX_PATHS_PER_ENTRY {
            format!("the limit is {MAX_PATHS_PER_ENTRY} paths in an entry; list one for each disk")
        } else if paths > MAX_PATHS {
            format!("the limit is {MAX_PATHS} paths in all; let nodes share an entry through a label")
        } else {
            continue;
        };
        return Err(ConfigError { line: pool.name.referenced.line(), key: format!("pools[{index}]"), problem });
    }
    Ok(())
}

fn read(text: &str) -> Result<WrittenConfig, ConfigError> {
    yaml::check_length(text).map_err(|error| ConfigError {
        line: 1,
        key: "top level".to_owned(),
        problem: error.to_string(),
    })?;
    let mut track = serde_path_to_error::Track::new();
    let result = serde_saphyr::with_deserializer_from_str_with_options(text, yaml::options(), |yaml| {
        WrittenConfig::deserialize(serde_path_to_error::Deserializer::new(yaml, &mut track))
    });
    result.map_err(|error| {
        let key = track.path().to_string();
        let key = match key.strip_suffix(".value").unwrap_or(&key) {
            "." | "?" => "top level",
            key => key,
        };
        let problem = yaml::explain(&error);
        ConfigError { line: error.location().map_or(1, |place| place.line()), key: key.to_owned(), problem }
    })
}

fn mount_point(text: &str) -> Result<String, String> {
    let is_plain = text.starts_with('/') && text.trim() == text && !text.contains(char::is_control);
    if !is_plain || text.split('/').any(|name| name == "..") {
        return Err(format!("{} is not a plain absolute path; write it as findmnt shows it", quoted(text)));
    }
    Ok(format!("/{}", super::clean(text)))
}

fn reserve(text: &str) -> Result<Reserve, String> {
    if text.ends_with('%') {
        let share = share(text).filter(|share| *share < 1.0);
        return share.map(Reserve::ReserveShare).ok_or_else(|| format!("{} is not a share below 100%", quoted(text)));
    }
    quantity::bytes(text).map(Reserve::ReserveBytes).map_err(|error| format!("{error}, or a share such as 5%"))
}
