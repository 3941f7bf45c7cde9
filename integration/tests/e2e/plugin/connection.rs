//! The plugin gets through where kubectl does, and by the same way.

use std::fs;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use holdfast_integration::lab::kubectl;
use holdfast_integration::{Test, plugin};
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use super::servers;

/// A JSON Web Token that has run out.
const EXPIRED: &str = "e30.eyJleHAiOjF9.e30";

#[test]
fn the_plugin_connects_as_kubectl_does() -> Result<()> {
    Test::shared(|t| {
        let (folder, name) = (tempfile::tempdir()?, t.unique_name());
        kubectl(&["create", "serviceaccount", "admin", "-n", t.namespace()])?;
        let account = format!("--serviceaccount={}:admin", t.namespace());
        kubectl(&["create", "clusterrolebinding", &name, "--clusterrole=cluster-admin", &account])?;
        t.remove_later(move || kubectl(&["delete", "clusterrolebinding", &name]).map(drop));
        let token = kubectl(&["create", "token", "admin", "-n", t.namespace()])?;

        let lab: Value = serde_json::from_str(&kubectl(&["config", "view", "--raw", "-o=json"])?)?;
        let (cluster, admin) = (&lab["clusters"][0]["cluster"], &lab["users"][0]["user"]);
        let server = cluster["server"].as_str().context("no server")?;
        let (proxy, tunnels) = servers::proxy(server.trim_start_matches("https://").to_owned())?;
        let silent = servers::serve(|mut client| Ok(std::io::copy(&mut client, &mut std::io::sink()).map(drop)?))?;
        let pem = |data: &Value| anyhow::Ok(String::from_utf8(serde_json::from_value::<ByteString>(data.clone())?.0)?);
        let (certificate, key) = (pem(&admin["client-certificate-data"])?, pem(&admin["client-key-data"])?);
        let exec = |status: Value| {
            let version = "client.authentication.k8s.io/v1";
            let answer = json!({"apiVersion": version, "kind": "ExecCredential", "status": status}).to_string();
            let args = json!(["-c", r#"echo >>runs; printf %s "$0""#, answer]);
            json!({"exec": {"apiVersion": version, "interactiveMode": "Never", "command": "sh", "args": args}})
        };
        let issuer = format!("http://{}", servers::identity_provider(token.clone())?);
        let oidc = json!({"idp-issuer-url": issuer, "client-id": "e2e", "id-token": EXPIRED, "refresh-token": "first"});
        let mut proxied = cluster.clone();
        proxied["proxy-url"] = json!(format!("socks5://{proxy}"));
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
            "clusters": [{"name": "lab", "cluster": cluster}, {"name": "proxied", "cluster": proxied}],
            "users": [
                {"name": "admin", "user": admin},
                {"name": "file", "user": {"tokenFile": "token"}},
                {"name": "exec", "user": exec(json!({"token": token}))},
                {"name": "exec-certificate", "user": exec(json!({"clientCertificateData": certificate, "clientKeyData": key}))},
                {"name": "oidc", "user": {"auth-provider": {"name": "oidc", "config": oidc}}},
            ],
        });
        for (file, text) in [
            ("ca", pem(&cluster["certificate-authority-data"])?),
            ("certificate", certificate),
            ("key", key),
            ("token", format!("{token}\n")),
            ("blank", "current-context: ''".to_owned()),
        ] {
            fs::write(folder.path().join(file), text)?;
        }

        // Whether it succeeds, and whether it goes through the proxy.
        let attempt = |command: &mut Command, line: &str| {
            fs::write(folder.path().join("config"), kubeconfig.to_string())?;
            fs::write(folder.path().join("runs"), "")?;
            let (variables, flags): (Vec<_>, Vec<_>) = line.split_whitespace().partition(|it| !it.starts_with('-'));
            command
                .env_clear()
                .env("PATH", std::env::var("PATH")?)
                .env("HOME", folder.path())
                .env("KUBECONFIG", "config");
            command.envs(variables.iter().filter_map(|it| it.split_once('='))).args(flags);
            let output = command.current_dir(&folder).stdin(Stdio::null()).output()?;
            println!("{}", String::from_utf8_lossy(&output.stderr));
            anyhow::Ok((output.status.success(), tunnels.try_iter().count() > 0))
        };
        // It runs in another folder.
        let program = plugin::folder().join("kubectl-holdfast").canonicalize()?;
        let plugin = |line: &str| attempt(Command::new(&program).arg("trash"), line);
        let (via, bare) = (format!("HTTPS_PROXY=me:p%40ss@{proxy}"), format!("KUBECONFIG=absent --server={server}"));
        for (line, expected) in [
            (via.clone(), (true, true)),
            (format!("{via} NO_PROXY=other.test,198.18.0.0/15,"), (true, false)),
            (format!("{via} no_proxy=198.18.0.1:1"), (true, true)),
            (format!("HTTPS_PROXY=http://me:wrong@{proxy}"), (false, false)),
            ("NO_PROXY=* --cluster=proxied".to_owned(), (true, true)),
            ("KUBECONFIG=absent:blank:config".to_owned(), (true, false)),
            ("--as=nobody".to_owned(), (false, false)),
            ("--as=nobody --as-group=system:masters --as-group=other --as-uid=1".to_owned(), (true, false)),
            ("--user=file".to_owned(), (true, false)),
            ("--user=exec".to_owned(), (true, false)),
            ("--user=exec --token=wrong".to_owned(), (false, false)),
            ("--user=exec-certificate".to_owned(), (true, false)),
            ("--user=oidc".to_owned(), (true, false)),
            ("--tls-server-name=wrong.test".to_owned(), (false, false)),
            (format!("{bare} --token={token}"), (false, false)),
            (format!("{bare} --token={token} --insecure-skip-tls-verify"), (true, false)),
            (
                format!("{bare} --certificate-authority=ca --client-certificate=certificate --client-key=key"),
                (true, false),
            ),
            (format!("--server=https://{silent} --request-timeout=300ms"), (false, false)),
        ] {
            let theirs = attempt(Command::new("kubectl").args(["get", "--raw=/api/v1/nodes"]), &line)?;
            assert_eq!((theirs, plugin(&line)?), (expected, expected), "{line}");
        }
        plugin("--user=exec")?;
        assert_eq!(fs::read_to_string(folder.path().join("runs"))?, "\n");
        plugin("--user=oidc")?;
        assert!(fs::read_to_string(folder.path().join("config"))?.contains("rotated"));
        Ok(())
    })
}
