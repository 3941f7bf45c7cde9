//! `config.yaml`: the pools.

use std::collections::BTreeMap;

use holdfast_proto::{
    PoolPath,
    text::{printable, quoted},
    wire::{PoolRules, pool_rules::Reserve},
};
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::{LocalPath, Moves, Nodes, Pool, is_label_key, is_label_name, node_loss::NodeLoss, quantity, share};

const DEFAULT_NEW_NODE_ROOM: u64 = 1 << 40;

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
    #[serde(default)]
    ephemeral: bool,
    reserve: Option<Spanned<String>>,
    overcommit: Option<Spanned<f64>>,
    new_node_room: Option<Spanned<String>>,
}

impl Config {
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        let WrittenConfig { pools, node_loss, local_path, moves } = read(text)?;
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
            let problem = format!("{} is no name: use up to 63 letters, digits, '-', '_' and '.'", quoted(&name.value));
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
        let new_node_room = written.new_node_room.as_ref().map_or(Ok(DEFAULT_NEW_NODE_ROOM), |text| {
            quantity::bytes(&text.value).map_err(|error| at("newNodeRoom", text.referenced, error.to_string()))
        })?;
        let mut pool = Pool {
            new_node_room: new_node_room.min(i64::MAX as u64),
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

fn read(text: &str) -> Result<WrittenConfig, ConfigError> {
    let mut track = serde_path_to_error::Track::new();
    let options = serde_saphyr::options! { with_snippet: false };
    let result = serde_saphyr::with_deserializer_from_str_with_options(text, options, |yaml| {
        WrittenConfig::deserialize(serde_path_to_error::Deserializer::new(yaml, &mut track))
    });
    result.map_err(|error| {
        let key = track.path().to_string();
        let key = match key.strip_suffix(".value").unwrap_or(&key) {
            "." | "?" => "top level",
            key => key,
        };
        let problem = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        ConfigError { line: error.location().map_or(1, |place| place.line()), key: key.to_owned(), problem }
    })
}

fn reserve(text: &str) -> Result<Reserve, String> {
    if text.ends_with('%') {
        let share = share(text).filter(|share| *share < 1.0);
        return share.map(Reserve::ReserveShare).ok_or_else(|| format!("{} is not a share below 100%", quoted(text)));
    }
    quantity::bytes(text).map(Reserve::ReserveBytes).map_err(|error| format!("{error}, or a share such as 5%"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXAMPLE: &str = "\
pools:
  - name: fast
    nodeSelector: {disk: nvme, generation: 2}  # first match
    paths: [/mnt/a/, /mnt/b]
    requireMount: true
    reserve: 5%
    overcommit: 1.5
  - name: fast
    paths: [/mnt/a]
    reserve: 1Gi
nodeLoss:
  maxShare: 25%
  ownerKinds: [Cluster.postgresql.cnpg.io]
";

    #[test]
    fn the_first_entry_that_matches_a_node_counts() {
        let mut world = crate::model::World::default();
        world.config = Some(Config::parse(EXAMPLE).unwrap());
        let node = |labels: serde_json::Value| {
            let object = serde_json::json!({"metadata": {"name": "a", "labels": labels}});
            crate::model::Node::digest(serde_json::from_value(object).unwrap()).unwrap()
        };
        let (nvme, plain) = (node(serde_json::json!({"disk": "nvme", "generation": "2"})), node(serde_json::json!({})));
        let first = world.pool("fast", &nvme).unwrap();
        assert_eq!(first.paths.iter().map(PoolPath::as_str).collect::<Vec<_>>(), ["/mnt/a", "/mnt/b"]);
        let reserve = Some(Reserve::ReserveShare(0.05));
        assert_eq!(
            first.rules,
            PoolRules { require_mount: true, reserve, overcommit: Some(1.5), ..PoolRules::default() }
        );
        assert_eq!(world.pools_on(&nvme).count(), 1);
        assert_eq!(world.pool("fast", &plain).unwrap().rules.reserve, Some(Reserve::ReserveBytes(1 << 30)));
        assert_eq!(world.pool("slow", &nvme), None);
    }

    #[test]
    fn the_way_it_was_saved_makes_no_difference() {
        let expected = Config::parse("pools: [{name: a, paths: [/data], reserve: 0}]").unwrap();
        for text in [
            "\u{feff}# pools\r\n---\r\npools:\r\n- name: a\r\n  paths:\r\n  - /data//\r\n  reserve: '0'\r\n",
            "\u{feff}{\n\t\"pools\": [{\"name\": \"a\", \"paths\": [\"\\/data\"], \"reserve\": 0, \"overcommit\": null}]\n}",
        ] {
            assert_eq!(Config::parse(text).as_ref(), Ok(&expected), "{text}");
        }
    }

    #[test]
    fn each_refusal_names_line_and_key() {
        for (from, to, start, cause) in [
            ("requireMount", "requiremount", "line 5, pools[0]", "requiremount"),
            ("true", "maybe", "line 5, pools[0].requireMount", "boolean"),
            ("/mnt/b", "mnt/b", "line 4, pools[0].paths[1]", "relative"),
            ("/mnt/b", "/mnt/a/b", "line 4, pools[0].paths[1]", "nested"),
            ("/mnt/b", "/mnt/a", "line 4, pools[0].paths[1]", "same"),
            ("[/mnt/a]", "[/mnt/b/c]", "line 9, pools[1].paths[0]", "nested"),
            ("fast\n    paths", "slow\n    paths", "line 9, pools[1].paths[0]", "same"),
            ("/mnt/b", "/etc", "line 4, pools[0].paths[1]", "system folder"),
            ("/mnt/b", "/srv", "line 4, pools[0].paths[1]", "system folder"),
            ("/mnt/b", "'/mnt/b '", "line 4, pools[0].paths[1]", "white space"),
            ("5%", "100%", "line 6, pools[0].reserve", "100%"),
            ("1Gi", "1GB", "line 10, pools[1].reserve", "1GB"),
            ("overcommit: 1.5", "newNodeRoom: 2TB", "line 7, pools[0].newNodeRoom", "2TB"),
            ("1.5", "0", "line 7, pools[0].overcommit", "above 0"),
            ("1.5", "1,5", "line 7, pools[0].overcommit", ""),
            ("disk: nvme", "disk: a b", "line 3, pools[0].nodeSelector", "a b"),
            ("    reserve: 5%", "    requireMount: false", "line 6, pools[0]", "requireMount"),
            ("pools", "pool", "line 1", "pool"),
            ("25%", "0.25", "line 12, nodeLoss.maxShare", "such as 40%"),
            (
                "Cluster.postgresql.cnpg.io",
                "postgresql.cnpg.io/Cluster",
                "line 13, nodeLoss.ownerKinds[0]",
                "Kind.group",
            ),
        ] {
            let message = Config::parse(&EXAMPLE.replacen(from, to, 1)).unwrap_err().to_string();
            assert!(message.starts_with(start) && message.contains(cause), "{to}: {message}");
        }
    }

    #[test]
    fn no_text_and_a_second_document_are_refused() {
        for text in ["", "# nothing\n", "pools: []\n---\npools: []\n"] {
            assert!(Config::parse(text).is_err(), "{text:?}");
        }
    }
}
