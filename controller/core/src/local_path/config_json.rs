//! `config.json`, read as Go's decoder reads it: keys in any letter case, null as absent, and unknown keys ignored.

use std::{collections::BTreeMap, fmt, time::Duration};

use holdfast_types::{PoolPath, text::quoted};
use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;

use crate::settings::{MAX_PATHS_PER_ENTRY, Nodes, Pool, clean, nearest};

const EVERY_OTHER_NODE: &str = "DEFAULT_PATH_FOR_NON_LISTED_NODES";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
const LONGEST_TIMEOUT: u64 = 365 * 24 * 60 * 60;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ConfigJson {
    /// By class. The one without a name is for all of them.
    layouts: BTreeMap<Option<String>, Layout>,
    pub timeout: Duration,
    pub setup_command: Option<String>,
    pub teardown_command: Option<String>,
    pub ignored: Vec<String>,
}

/// Where the volumes of a class go.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    by_node: BTreeMap<String, Vec<PoolPath>>,
    pub shared: Option<PoolPath>,
}

/// The members of a JSON object, in order.
struct Object<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Members;
        impl<'de> de::Visitor<'de> for Members {
            type Value = Object<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Object)
            }
        }
        deserializer.deserialize_map(Members)
    }
}

impl<'a> Object<'a> {
    /// Takes a field out. Go would merge its repeats in ways that no one means.
    fn take<T: Deserialize<'a> + Default>(&mut self, name: &str) -> Result<T, String> {
        let found: Vec<_> = self.0.extract_if(.., |(key, _)| key.eq_ignore_ascii_case(name)).collect();
        let read = |raw: &'a RawValue| serde_json::from_str::<Option<T>>(raw.get());
        match found[..] {
            [] => Ok(T::default()),
            [(_, raw)] => read(raw).map(Option::unwrap_or_default).map_err(|error| {
                format!("{name} has {}", error.to_string().split(" at line ").next().unwrap_or_default())
            }),
            _ => Err(format!("{name} is given twice; keep one")),
        }
    }

    fn leftovers(self, known: &'a [&str]) -> impl Iterator<Item = String> {
        self.0.into_iter().map(|(key, _)| format!("{} (the nearest key is {})", quoted(&key), nearest(&key, known)))
    }
}

impl ConfigJson {
    pub fn parse(text: &str) -> Result<Self, String> {
        // As in Go, what follows the first value is not read.
        let mut json = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
        let mut top = Object::deserialize(&mut json).map_err(|error| format!("it is not valid JSON: {error}"))?;
        let mut command = |name| top.take::<String>(name).map(|text| Some(text).filter(|text| !text.is_empty()));
        let (setup_command, teardown_command) = (command("setupCommand")?, command("teardownCommand")?);
        let seconds = u64::try_from(top.take::<i64>("cmdTimeoutSeconds")?).ok().filter(|seconds| *seconds > 0);
        let timeout = seconds.map_or(DEFAULT_TIMEOUT, |seconds| Duration::from_secs(seconds.min(LONGEST_TIMEOUT)));
        let mut config = Self { timeout, setup_command, teardown_command, ..Self::default() };

        let by_class: BTreeMap<String, Object<'_>> = top.take("storageClassConfigs")?;
        if by_class.is_empty() {
            return config.add_layout(None, top).map(|()| config);
        }
        config.ignored.extend(top.0.iter().map(|(key, _)| format!("{} (beside storageClassConfigs)", quoted(key))));
        for (class, object) in by_class {
            let place = format!("in storageClassConfigs, {}", quoted(&class));
            config.add_layout(Some(class), object).map_err(|problem| format!("{place}: {problem}"))?;
        }
        Ok(config)
    }

    fn add_layout(&mut self, class: Option<String>, mut object: Object<'_>) -> Result<(), String> {
        let shared = Some(object.take::<String>("sharedFileSystemPath")?).filter(|path| !path.is_empty());
        let mut layout = Layout { shared: shared.as_deref().map(base_path).transpose()?, ..Layout::default() };
        for mut entry in object.take::<Vec<Object<'_>>>("nodePathMap")? {
            let (node, mut paths) = (entry.take::<String>("node")?, Vec::new());
            let written: Vec<String> = entry.take("paths")?;
            if written.len() > MAX_PATHS_PER_ENTRY {
                return Err(format!(
                    "node {} has more than the limit of {MAX_PATHS_PER_ENTRY} paths; list one for each disk",
                    quoted(&node)
                ));
            }
            for text in written {
                let path = base_path(&text)?;
                if paths.contains(&path) {
                    return Err(format!("node {} has {path} twice; keep one", quoted(&node)));
                }
                paths.push(path);
            }
            if layout.by_node.insert(node.clone(), paths).is_some() {
                return Err(format!("nodePathMap has node {} twice; keep one", quoted(&node)));
            }
            self.ignored.extend(entry.leftovers(&["node", "paths"]));
        }
        self.ignored.extend(object.leftovers(&[
            "nodePathMap",
            "sharedFileSystemPath",
            "storageClassConfigs",
            "cmdTimeoutSeconds",
            "setupCommand",
            "teardownCommand",
        ]));
        self.layouts.insert(class, layout);
        Ok(())
    }

    /// Those that hold every base path, whether or not a class uses it.
    pub fn pools(&self) -> Vec<Pool> {
        self.layouts.iter().flat_map(|(class, layout)| layout.pools(&pool_name(class.as_deref()), None)).collect()
    }

    /// A class's layout, and the name of its pool.
    pub fn layout_of(&self, class: &str) -> Result<(&Layout, String), String> {
        let found = self.layouts.iter().find(|(name, _)| name.as_ref().is_none_or(|name| name == class));
        let (name, layout) = found.ok_or("does not list it in storageClassConfigs; add it")?;
        match (layout.by_node.is_empty(), &layout.shared) {
            (true, None) => Err("gives it neither nodePathMap nor sharedFileSystemPath; add one".to_owned()),
            (false, Some(_)) => Err("gives it both nodePathMap and sharedFileSystemPath; keep one".to_owned()),
            _ => Ok((layout, pool_name(name.as_deref()))),
        }
    }
}

impl Layout {
    /// With `only`, no other path is used.
    pub fn pools(&self, name: &str, only: Option<&PoolPath>) -> Vec<Pool> {
        let pool = |nodes, paths: &[PoolPath]| Pool {
            name: name.to_owned(),
            nodes,
            paths: paths.iter().filter(|path| only.is_none_or(|only| only == *path)).cloned().collect(),
            rules: Pool::LOCAL_PATH_RULES,
            new_node_room: None,
        };
        let named = self.by_node.iter().filter(|(node, _)| *node != EVERY_OTHER_NODE);
        let named = named.map(|(node, paths)| pool(Nodes::Named(node.clone()), paths));
        let others = self.by_node.get(EVERY_OTHER_NODE).map(|paths| pool(Nodes::Labelled(BTreeMap::new()), paths));
        named.chain(others).chain(self.shared.clone().map(|path| pool(Nodes::Sharing, &[path]))).collect()
    }
}

fn pool_name(class: Option<&str>) -> String {
    // No pool of Holdfast's own has a colon in its name.
    format!("local-path:{}", class.unwrap_or("*"))
}

pub fn base_path(text: &str) -> Result<PoolPath, String> {
    let cleaned = text.strip_prefix('/').map_or(text.to_owned(), |path| format!("/{}", clean(path)));
    cleaned.parse().map_err(|error| format!("the path {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXAMPLE: &str = r#"{"nodePathMap": [
        {"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": ["/opt/base"]},
        {"node": "a", "paths": ["/mnt", "/data/x/../y/"]},
        {"node": "b", "paths": []}], "cmdTimeoutSeconds": 5}"#;

    fn paths_on(text: &str, node: &str) -> Vec<String> {
        let pools = ConfigJson::parse(text).unwrap().pools();
        let first = pools.iter().find(|pool| pool.matches(&node.parse().unwrap(), &BTreeMap::new()));
        first.into_iter().flat_map(|pool| &pool.paths).map(PoolPath::to_string).collect()
    }

    #[test]
    fn a_listed_node_has_its_own_paths_and_the_others_the_default() {
        assert_eq!(
            ["a", "b", "c"].map(|node| paths_on(EXAMPLE, node)),
            [vec!["/mnt", "/data/y"], vec![], vec!["/opt/base"]]
        );
    }

    #[test]
    fn letter_case_nulls_and_the_way_it_was_saved_make_no_difference() {
        let cased = EXAMPLE.replace("nodePathMap", "NODEpathmap").replace("\"paths", "\"Paths").replace("[]", "null");
        for text in [cased, format!("\u{feff}{}\r\n}}", EXAMPLE.replace('\n', "\r\n\t"))] {
            assert_eq!(ConfigJson::parse(&text), ConfigJson::parse(EXAMPLE));
        }
        assert_eq!(paths_on(r#"{"sharedFilesystemPath": "/nfs"}"#, "a"), ["/nfs"]);
        assert_eq!(ConfigJson::parse(&EXAMPLE.replace('5', "-1")).unwrap().timeout, DEFAULT_TIMEOUT);
    }

    #[test]
    fn classes_of_their_own_replace_the_top_level() {
        let text = r#"{"sharedFileSystemPath": "/top", "storageClassConfigs": {"Fast": {"sharedFileSystemPath": "/nfs", "pth": 1}}}"#;
        let config = ConfigJson::parse(text).unwrap();
        assert_eq!((paths_on(text, "a"), config.ignored.len()), (vec!["/nfs".to_owned()], 2));
        assert!(config.layout_of("Fast").is_ok() && config.layout_of("fast").unwrap_err().contains("does not list"));
    }

    #[test]
    fn each_refusal_names_its_cause() {
        for (from, to, cause) in [
            ("/opt/base", "opt/base", "relative"),
            ("/opt/base", "", "relative"),
            ("/opt/base", "/opt/..", "system folder"),
            ("/mnt", "/data/y", "/data/y twice"),
            ("\"b\"", "\"a\"", "node \"a\" twice"),
            ("5}", "\"5\"}", "cmdTimeoutSeconds has invalid type"),
            ("5}", "5, \"CmdTimeoutSeconds\": 6}", "given twice"),
            ("[]}", "[],}", "line 4"),
            ("[]", &format!("{:?}", ["/a"; 257]), "limit of 256 paths"),
            ("[]", &"[".repeat(100_000), "not valid JSON"),
        ] {
            let message = ConfigJson::parse(&EXAMPLE.replace(from, to)).unwrap_err();
            assert!(message.contains(cause), "{to}: {message}");
        }
    }
}
