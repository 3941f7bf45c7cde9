//! `config.json`, read as Go's decoder reads it: keys in any letter case, null as absent, and unknown keys ignored.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use holdfast_types::{
    PoolPath,
    text::{printable, quoted},
};
use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;

use crate::settings::{MAX_PATHS_PER_ENTRY, Nodes, Pool, clean, nearest};

const EVERY_OTHER_NODE: &str = "DEFAULT_PATH_FOR_NON_LISTED_NODES";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
const LONGEST_TIMEOUT: u64 = 365 * 24 * 60 * 60;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ConfigJson {
    /// By class. The one without a name is for all of them.
    layouts: BTreeMap<Option<String>, Result<Layout, String>>,
    pub timeout: Duration,
    pub setup_command: Option<String>,
    pub teardown_command: Option<String>,
    pub ignored: Vec<String>,
    /// What is wrong with the entries that cannot be used.
    pub flaws: Vec<String>,
}

/// Where the volumes of a class go.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    by_node: BTreeMap<String, Vec<PoolPath>>,
    pub shared: Option<PoolPath>,
}

/// The members of a JSON object, in order.
#[derive(Default)]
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
        match found[..] {
            [] => Ok(T::default()),
            [(_, raw)] => read(name, raw),
            _ => Err(format!("{name} is given twice; keep one")),
        }
    }

    fn leftovers(self, known: &'a [&str]) -> impl Iterator<Item = String> {
        self.0.into_iter().map(|(key, _)| format!("{} (the nearest key is {})", quoted(&key), nearest(&key, known)))
    }
}

fn read<'a, T: Deserialize<'a> + Default>(name: &str, raw: &'a RawValue) -> Result<T, String> {
    serde_json::from_str::<Option<T>>(raw.get()).map(Option::unwrap_or_default).map_err(|error| {
        format!("{name} has {}", printable(error.to_string().split(" at line ").next().unwrap_or_default(), 300))
    })
}

impl ConfigJson {
    /// Fails only if no part of the text can be relied on. An entry that cannot be used is noted in `flaws`.
    pub fn parse(text: &str) -> Result<Self, String> {
        // As in Go, what follows the first value is not read.
        let mut json = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
        let mut top = Object::deserialize(&mut json).map_err(|error| format!("it is not valid JSON: {error}"))?;
        let mut command = |name| top.take::<String>(name).map(|text| Some(text).filter(|text| !text.is_empty()));
        let (setup_command, teardown_command) = (command("setupCommand")?, command("teardownCommand")?);
        let mut config = Self { setup_command, teardown_command, ..Self::default() };
        let seconds = top.take::<i64>("cmdTimeoutSeconds").map_err(|flaw| config.flaws.push(flaw));
        let seconds = seconds.ok().and_then(|it| u64::try_from(it).ok()).filter(|seconds| *seconds > 0);
        config.timeout = seconds.map_or(DEFAULT_TIMEOUT, |seconds| Duration::from_secs(seconds.min(LONGEST_TIMEOUT)));

        let by_class: BTreeMap<String, &RawValue> = top.take("storageClassConfigs")?;
        if by_class.is_empty() {
            let layout = config.read_layout(top)?;
            config.layouts.insert(None, Ok(layout));
            return Ok(config);
        }
        config.ignored.extend(top.0.iter().map(|(key, _)| format!("{} (beside storageClassConfigs)", quoted(key))));
        for (class, raw) in by_class {
            let earlier = config.flaws.len();
            let layout = read("it", raw).and_then(|object| config.read_layout(object));
            config.flaws.extend(layout.as_ref().err().cloned());
            let place = format!("in storageClassConfigs, {}: ", quoted(&class));
            config.flaws[earlier..].iter_mut().for_each(|flaw| flaw.insert_str(0, &place));
            config.layouts.insert(Some(class), layout);
        }
        Ok(config)
    }

    fn read_layout(&mut self, mut object: Object<'_>) -> Result<Layout, String> {
        let shared = Some(object.take::<String>("sharedFileSystemPath")?).filter(|path| !path.is_empty());
        let mut layout = Layout { shared: shared.as_deref().map(base_path).transpose()?, ..Layout::default() };
        for mut entry in object.take::<Vec<Object<'_>>>("nodePathMap")? {
            // If that cannot be told, the node's volumes would go to the default paths.
            let node: String = entry.take("node")?;
            let paths = self.read_paths(&node, &mut entry);
            // A node whose own paths are unusable has none, and never gets the default ones.
            if layout.by_node.insert(node.clone(), paths).is_some() {
                self.flaws
                    .push(format!("nodePathMap has node {} twice, so it takes no volumes; keep one", quoted(&node)));
                layout.by_node.insert(node, Vec::new());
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
        Ok(layout)
    }

    /// Those of a node's paths that can be used.
    fn read_paths(&mut self, node: &str, entry: &mut Object<'_>) -> Vec<PoolPath> {
        let mut note = |flaw: String| self.flaws.push(format!("for node {}, {flaw}", quoted(node)));
        let mut written: Vec<String> = entry.take("paths").map_err(&mut note).unwrap_or_default();
        if written.len() > MAX_PATHS_PER_ENTRY {
            note(format!("there are more than the limit of {MAX_PATHS_PER_ENTRY} paths; list one for each disk"));
            written.clear();
        }
        let mut paths = Vec::new();
        for path in written.iter().filter_map(|text| base_path(text).map_err(&mut note).ok()) {
            if !paths.contains(&path) {
                paths.push(path);
            }
        }
        paths
    }

    /// The names in every `nodePathMap`, but for the default.
    pub fn named_nodes(&self) -> BTreeSet<&str> {
        let names = self.layouts.values().flatten().flat_map(|layout| layout.by_node.keys());
        names.map(String::as_str).filter(|name| *name != EVERY_OTHER_NODE).collect()
    }

    /// Those that hold every base path, whether or not a class uses it.
    pub fn pools(&self) -> Vec<Pool> {
        let usable = self.layouts.iter().filter_map(|(class, layout)| Some((class, layout.as_ref().ok()?)));
        usable.flat_map(|(class, layout)| layout.pools(&pool_name(class.as_deref()), None)).collect()
    }

    /// A class's layout, and the name of its pool.
    pub fn layout_of(&self, class: &str) -> Result<(&Layout, String), String> {
        let found = self.layouts.iter().find(|(name, _)| name.as_ref().is_none_or(|name| name == class));
        let (name, layout) = found.ok_or("does not list it in storageClassConfigs; add it")?;
        let layout = layout.as_ref().map_err(|flaw| format!("has an entry for it that cannot be used: {flaw}"))?;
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
            mount_point: String::new(),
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
    fn an_unusable_entry_costs_no_other_its_effect_and_never_gets_the_default() {
        for (from, to, cause, left) in [
            ("/mnt", "mnt", "relative", vec!["/data/y"]),
            ("/mnt", "", "relative", vec!["/data/y"]),
            ("/mnt", "/var/lib/docker/a", "system folder", vec!["/data/y"]),
            ("\"b\"", "\"a\"", "node \"a\" twice", vec![]),
            ("5}", "\"5\"}", "cmdTimeoutSeconds has invalid type", vec!["/mnt", "/data/y"]),
            (r#"["/mnt", "/data/x/../y/"]"#, r#""/mnt""#, "paths has invalid type", vec![]),
            ("\"/mnt\"", &["\"/a\""; 256].join(","), "limit of 256 paths", vec![]),
        ] {
            let text = EXAMPLE.replace(from, to);
            assert!(ConfigJson::parse(&text).unwrap().flaws[0].contains(cause), "{to}");
            assert_eq!(paths_on(&text, "a"), left, "{to}");
            assert_eq!(paths_on(&text, "c"), ["/opt/base"], "{to}");
        }
        let text = format!(
            r#"{{"storageClassConfigs": {{"a": {{"sharedFileSystemPath": "/etc"}}, "b": 1, "c": {EXAMPLE}}}}}"#
        );
        let config = ConfigJson::parse(&text).unwrap();
        assert!(config.layout_of("a").unwrap_err().contains("system folder") && config.layout_of("b").is_err());
        assert!(config.layout_of("c").is_ok() && config.flaws.len() == 2);
    }

    #[test]
    fn each_refusal_names_its_cause() {
        for (from, to, cause) in [
            ("\"b\"", "2", "node has invalid type"),
            ("5}", "5, \"NodePathMap\": []}", "given twice"),
            ("5}", "5, \"teardownCommand\": []}", "teardownCommand has invalid type"),
            ("[]}", "[],}", "line 4"),
            ("[]", &"[".repeat(100_000), "not valid JSON"),
        ] {
            let message = ConfigJson::parse(&EXAMPLE.replace(from, to)).unwrap_err();
            assert!(message.contains(cause), "{to}: {message}");
        }
    }
}
