//! Edits of the ConfigMap, good and bad.

use anyhow::Result;
use holdfast_integration::{Class, Config, SHARED_NODE, Test, product};
use serde_json::json;

/// The pool path that a new claim gets.
fn pool_path_of_new_volume(t: &Test, class: &Class) -> Result<String> {
    Ok(t.claim(&t.unique_name(), class).provision(SHARED_NODE)?.1.annotation("pool-path")?.to_owned())
}

#[test]
fn comments_crlf_a_bom_json_and_trailing_slashes_are_applied_live() -> Result<()> {
    Test::exclusive(|t| {
        let config = t.config()?;
        let class = t.class().parameter("pool", "edited").create()?;
        let (first, second) = (t.unique_path(), t.unique_path());

        let windows =
            format!("\u{feff}# Pools\r\npools:\r\n  - name: edited # the only one\r\n    paths: [{first}/]\r\n");
        assert!(config.apply(&windows)?.contains("edited"));
        assert_eq!(pool_path_of_new_volume(t, &class)?, first);

        config.apply(&json!({"pools": [{"name": "edited", "paths": [second]}]}).to_string())?;
        assert_eq!(pool_path_of_new_volume(t, &class)?, second);
        Ok(())
    })
}

#[test]
fn a_volume_outlives_its_pools_entry_and_is_still_erased_on_request() -> Result<()> {
    Test::exclusive(|t| {
        let config = t.config()?;
        config.apply(&format!("pools: [{{name: default, paths: [{}]}}]", t.unique_path()))?;
        let (claim, volume) = t.claim("data", &Class::shipped()).provision(SHARED_NODE)?;
        volume.write("file", "precious")?;

        config.apply(&format!("pools: [{{name: other, paths: [{}]}}]", t.unique_path()))?;

        assert_eq!(t.pod("reader").mount(&claim).run("cat /data/file")?.output, "precious");
        claim.delete_and_wait_erased()
    })
}

#[test]
fn a_bad_config_is_reported_by_key_and_line_and_the_last_good_one_outlasts_a_restart() -> Result<()> {
    Test::exclusive(|t| {
        let config = t.config()?;
        let path = t.unique_path();
        let good = format!("pools:\n  - name: default\n    paths: [{path}]\n");
        config.apply(&good)?;

        let entry = |paths: &str| format!("  - name: second\n    paths: [{paths}]\n");
        let cases = [
            ("    requireMont: true\n".to_owned(), "requireMont", 4),
            ("helperPod: {privileged: true}\n".to_owned(), "helperPod", 4),
            ("    reserve: plenty\n".to_owned(), "reserve", 4),
            (entry("relative/path"), "paths", 5),
            (entry(&format!("{path}/nested")), "paths", 5),
            (entry("/"), "paths", 5),
            (entry("/etc"), "paths", 5),
            (entry("/var/lib/kubelet/pods"), "paths", 5),
        ];
        for (padding, (mistake, key, line)) in cases.into_iter().enumerate() {
            // No two cases share a line number, so that none can pass on another's Event.
            let padding = 10 + 2 * padding;
            config.write(&format!("{}{good}{mistake}", "\n".repeat(padding)))?;
            Config::events()?.warning("ConfigRejected", &[key, &format!("line {}", padding + line)])?;
        }
        assert_eq!(pool_path_of_new_volume(t, &Class::shipped())?, path);

        product::restart_controllers()?;
        assert_eq!(pool_path_of_new_volume(t, &Class::shipped())?, path);
        Ok(())
    })
}
