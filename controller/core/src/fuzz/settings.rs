//! What admins write, and what tenants feed into it.

use std::path::{Component, Path};

use holdfast_types::rpc::pool_rules::Reserve;

use super::{YAML_TOKENS, is_one_line, pairs};
use crate::settings::{Absent, Config, Parameters, PathPattern, PatternInput, Policy, PolicyKey, quantity, render};

const CONFIG: &str = "\
pools:
  - name: default
    paths: &a [/var/lib/holdfast]
  - name: fast
    nodeSelector: {disk: nvme, a.io/b: 2}
    paths:
      - /mnt/a
      - '/mnt/b'
    requireMount: true
    reserve: 5%
    overcommit: 1.5
  - {name: fast, paths: [/mnt/a], reserve: 1Gi, ephemeral: true, newNodeRoom: 2Ti}
nodeLoss: {maxShare: 25%, ownerKinds: [Cluster.postgresql.cnpg.io]}
moves: {maxPerNode: 2, maxDowntime: 1m30s, maxRetiring: 3, bandwidth: 100Mi, evictableHolders: ['a=b,c in (d,e),!f']}
localPath: {provisioners: [rancher.io/local-path], namespace: a, configMap: b, serviceAccount: c}
";

const TEMPLATES: &[&str] = &[
    "{{ .PVC.Namespace }}/{{ .PVC.Name }}/{{ .PVName }}",
    r#"{{ or (index .PVC.Labels "x") "none" }}/{{ printf "%.8s-%03d" .PVC.UID 7 | urlquery }}"#,
    "{{ range $k, $v := .PVC.Labels }}{{ $k }}-{{ slice $v 0 2 }}{{ else }}x{{ end }}",
    r#"{{ define "a" }}{{ if eq . "db" }}{{ print . 1.5 }}{{ end }}{{ end }}x{{ template "a" .PVC.Name -}}"#,
    r#"{{ $a := .PVC.Annotations.dir }}{{ range 3 }}{{ $a = printf "%s%v" $a . }}{{ end }}{{ with $a }}{{ js . }}{{ end }}"#,
];

const TEMPLATE_TOKENS: &[&str] = &[
    "{{",
    "}}",
    "{{ end }}",
    "{{ else }}",
    "{{ range 99 }}",
    "{{ break }}",
    "$a",
    " $a ",
    "(",
    ")",
    " | ",
    "nil",
    "len",
    "not",
    "call",
    "html",
    "println",
    "lt",
    "and",
    "slice",
    "index",
    "%*d",
    "%[1]q",
    "%65535.65535f",
    "%.65535e",
    "%#4096.4096g",
    "%#x",
    "%U",
    "%e",
    "%g",
    "%c",
    "'é'",
    "0x1p-2",
    "`",
    "/*",
    "*/",
    "Labels",
    "Annotations",
];

fn with_claim<T>(annotation: &str, work: impl FnOnce(&PatternInput<'_>) -> T) -> T {
    let (labels, annotations) = (&pairs("team=red\ntier=ébène"), &[("dir".to_owned(), annotation.to_owned())].into());
    work(&PatternInput { pv_name: "pvc-1", namespace: "shop", name: "db", uid: "0a1b2c3d4e", labels, annotations })
}

/// Renders in each of the three ways, and says whether any gave a path.
fn check_paths(text: &str, input: &PatternInput<'_>) -> bool {
    let local_path = |anywhere| PathPattern::LocalPathVolume { text: text.to_owned(), anywhere };
    let paths =
        [local_path(false), local_path(true), PathPattern::Template(text.to_owned())].map(|it| it.render(input));
    for result in &paths {
        match result {
            Ok(path) => assert!(Path::new(path.as_str()).components().all(|it| matches!(it, Component::Normal(_)))),
            Err(error) => assert!(is_one_line(&error.to_string())),
        }
    }
    assert!(paths[0].iter().all(|confined| Path::new(confined.as_str()).starts_with("shop/db")));
    paths.iter().any(Result::is_ok)
}

fn assert_reads_back(policy: &Policy) {
    let written = policy.annotations();
    let (read, slip) = Policy::from_annotations(|key| written.iter().find(|it| it.0 == key).map(|it| it.1.as_str()));
    assert_eq!((read.node_loss_grace, read.follow_after), (policy.node_loss_grace, policy.follow_after));
    assert_eq!((&read.annotations(), slip), (&written, None));
}

#[test]
fn fuzz_quantities() {
    let tokens = ["Ki", "Ei", "E", "e", "m", "n", "e-2147483648", "e2147483647", "9"];
    holdfast_fuzz::text(3000, &["1.5Gi", "1288490188800m", "12e6", "+.5", "8Ei"], &tokens, |text| {
        let Ok(bytes) = quantity::bytes(text) else { return false };
        assert_eq!(quantity::bytes(&quantity::text(bytes)), Ok(bytes));
        if let Ok(roughly) = text.parse::<f64>() {
            assert!((bytes as f64 - roughly).abs() <= 1.0 + roughly * 1e-12);
        }
        true
    });
}

#[test]
fn fuzz_durations() {
    let tokens = ["h", "m", "s", "ms", "µs", "ns", "d", "PT", " ago", "hours"];
    holdfast_fuzz::text(2000, &["1h30m", "90s", "1.5h", "0s"], &tokens, |text| {
        let mut policy = Policy::default();
        let is_accepted = policy.set(PolicyKey::NodeLossGrace, text).is_ok();
        assert!(std::time::Instant::now().checked_add(policy.node_loss_grace).is_some());
        assert_reads_back(&policy);
        is_accepted
    });
}

#[test]
fn fuzz_config_yaml() {
    let tokens = [YAML_TOKENS, &["/mnt/a/b", "/etc", "100%", "fast", "default"]].concat();
    holdfast_fuzz::text(
        500,
        &[CONFIG, "pools: [{name: a, paths: [/a, /b]}, {name: b, paths: [/c]}]"],
        &tokens,
        |text| {
            let parsed = Config::parse(text).inspect_err(|error| assert!(is_one_line(&error.to_string())));
            let Ok(Config { pools, .. }) = parsed else { return false };
            for pool in &pools {
                assert!(pool.rules.overcommit.is_none_or(|factor| factor.is_finite() && factor > 0.0));
                assert!(
                    !matches!(pool.rules.reserve, Some(Reserve::ReserveShare(share)) if !(0.0..1.0).contains(&share))
                );
            }
            let paths = Vec::from_iter(pools.iter().flat_map(|pool| &pool.paths).map(|path| Path::new(path.as_str())));
            assert!(paths.iter().all(|outer| paths.iter().all(|inner| inner == outer || !inner.starts_with(outer))));
            true
        },
    );
}

#[test]
fn fuzz_class_parameters() {
    let samples = [
        "pool=fast\nvolumeType=hostPath\nnodeAffinityKey=a.io/b\npathPattern={{ .PVName }}\nlimit=auto",
        "owner=1000\ngroup=0\nmode=0750",
        "cleanup=agent\nkeepDeletedFor=24h\nonNodeLoss=recreate\nnodeLossGrace=5m\nprotectNode=never",
        "followPod=true\nfollowAfter=1m\nfollowMaxSize=20Gi",
    ];
    holdfast_fuzz::text(1000, &samples, &["0o", "7777", "=", "Ei"], |text| {
        let parsed = Parameters::parse(&pairs(text)).inspect_err(|error| assert!(is_one_line(&error.to_string())));
        let Ok(parameters) = parsed else { return false };
        assert!(parameters.mode <= 0o7777 && parameters.owner != u32::MAX && parameters.group != u32::MAX);
        assert_reads_back(&parameters.policy);
        true
    });
}

#[test]
fn fuzz_templates() {
    holdfast_fuzz::text(400, TEMPLATES, TEMPLATE_TOKENS, |text| {
        with_claim("x/y", |input| {
            assert!(render(text, input, Absent::IsNil).iter().all(|output| output.len() <= 4096));
            check_paths(text, input)
        })
    });
}

#[test]
fn fuzz_what_a_tenant_feeds_a_template() {
    let patterns =
        ["shop/db/{{ .PVC.Annotations.dir }}", r#"{{ printf .PVC.Annotations.dir 1.5 -7 "é" .PVC.Labels }}"#];
    holdfast_fuzz::text(300, &["a/b", "../db/c", "%6.2f-%x-%q/%v"], TEMPLATE_TOKENS, |annotation| {
        with_claim(annotation, |input| patterns.map(|text| check_paths(text, input)).contains(&true))
    });
}
