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
    let mut cache = crate::model::Cache::default();
    cache.config = Some(Config::parse(EXAMPLE).unwrap());
    let node = |labels: serde_json::Value| {
        let object = serde_json::json!({"metadata": {"name": "a", "labels": labels}});
        crate::model::Node::digest(serde_json::from_value(object).unwrap()).unwrap()
    };
    let (nvme, plain) = (node(serde_json::json!({"disk": "nvme", "generation": "2"})), node(serde_json::json!({})));
    let first = cache.pool("fast", &nvme).unwrap();
    assert_eq!(first.paths.iter().map(PoolPath::as_str).collect::<Vec<_>>(), ["/mnt/a", "/mnt/b"]);
    let reserve = Some(Reserve::ReserveShare(0.05));
    assert_eq!(first.rules, PoolRules { require_mount: true, reserve, overcommit: Some(1.5), ..PoolRules::default() });
    assert_eq!(cache.pools_on(&nvme).count(), 1);
    assert_eq!(cache.pool("fast", &plain).unwrap().rules.reserve, Some(Reserve::ReserveBytes(1 << 30)));
    assert_eq!(cache.pool("slow", &nvme), None);
}

#[test]
fn the_way_it_was_saved_makes_no_difference() {
    let expected = Config::parse("pools: [{name: a, paths: [/data], reserve: 0, mountPoint: /data}]").unwrap();
    for text in [
        "\u{feff}# pools\r\n---\r\npools:\r\n- name: a\r\n  paths:\r\n  - /data//\r\n  reserve: '0'\r\n  mountPoint: /data/\r\n",
        "\u{feff}{\n\t\"pools\": [{\"name\": \"a\", \"paths\": [\"\\/data\"], \"reserve\": 0, \"mountPoint\": \"//data\", \"overcommit\": null}]\n}",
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
        ("overcommit: 1.5", "mountPoint: mnt/a", "line 7, pools[0].mountPoint", "absolute"),
        ("overcommit: 1.5", "mountPoint: ''", "line 7, pools[0].mountPoint", "absolute"),
        ("1.5", "0", "line 7, pools[0].overcommit", "above 0"),
        ("1.5", "1,5", "line 7, pools[0].overcommit", ""),
        ("disk: nvme", "disk: a b", "line 3, pools[0].nodeSelector", "a b"),
        ("    reserve: 5%", "    requireMount: false", "line 6, pools[0]", "requireMount"),
        ("pools", "pool", "line 1", "pool"),
        ("25%", "0.25", "line 12, nodeLoss.maxShare", "such as 40%"),
        ("Cluster.postgresql.cnpg.io", "postgresql.cnpg.io/Cluster", "line 13, nodeLoss.ownerKinds[0]", "Kind.group"),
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

#[test]
fn a_config_may_reach_each_limit_and_not_pass_it() {
    let config = |entries: usize, paths: usize| {
        let paths = Vec::from_iter((0..paths).map(|disk| format!("/mnt/{disk}"))).join(", ");
        format!(
            "pools:\n- {{name: a, paths: &disks [{paths}]}}\n{}",
            "- {name: a, paths: *disks}\n".repeat(entries - 1)
        )
    };
    for (entries, paths) in [(2000, 0), (200, 4), (1, 256)] {
        assert_eq!(Config::parse(&config(entries, paths)).unwrap().pools.len(), entries);
    }
    let long_text = format!("pools: [{{name: a, paths: [&a {}{}]}}]", "x".repeat(500_000), ", *a".repeat(9));
    for (text, limit) in [
        (config(2001, 1), "line 2002, pools[2000]: the limit is 2000 entries"),
        (config(1, 257), "256 paths in an entry"),
        (config(32, 251), "8000 paths in all"),
        (format!("pools: []{}", " ".repeat(1 << 20)), "limit of 1Mi"),
        (long_text, "4Mi of text"),
    ] {
        let message = Config::parse(&text).unwrap_err().to_string();
        assert!(message.contains(limit), "{message}");
    }
}
