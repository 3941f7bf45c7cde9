//! Chooses the cluster and the user by kubectl's rules, which differ from those of the client library.

use std::{
    path::PathBuf,
    process::{Command, Stdio},
};

use kube::{
    Config,
    config::{AuthInfo, Cluster, Context, Kubeconfig, NamedAuthInfo, NamedCluster, NamedContext},
};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    ConnectError,
    flags::{Flags, given},
    proxy,
};
use crate::console::warn;

const POD_AUTHORITY: &str = "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt";

/// What a kubeconfig and the flags come to.
struct Choice {
    cluster: Cluster,
    user: AuthInfo,
    namespace: Option<String>,
}

pub fn load(flags: &Flags) -> Result<Config, ConnectError> {
    let files = read(flags)?;
    let mut choice = choose(&files, flags)?;
    if choice.cluster.server.is_none() {
        choice = of_pod(choice, flags)?;
        if !files.clusters.is_empty() {
            warn("the kubeconfig has no current context, so this pod's own cluster and account are used");
        }
    } else if choice.user.auth_provider.as_ref().is_some_and(|it| it.name == "oidc") {
        renew_token(flags);
        choice = choose(&read(flags)?, flags)?;
    }
    configure(choice)
}

/// Only a file that --kubeconfig names must exist.
fn read(flags: &Flags) -> Result<Kubeconfig, ConnectError> {
    let paths: Vec<PathBuf> = match (&flags.kubeconfig, std::env::var_os("KUBECONFIG").filter(|it| !it.is_empty())) {
        (Some(path), _) => return Ok(Kubeconfig::read_from(path)?),
        (None, Some(list)) => std::env::split_paths(&list).collect(),
        (None, None) => std::env::home_dir().map(|home| home.join(".kube").join("config")).into_iter().collect(),
    };
    let mut merged = Kubeconfig::default();
    for path in paths.iter().filter(|path| path.try_exists().unwrap_or(true)) {
        let file = Kubeconfig::read_from(path)?;
        let current_context = given(&file.current_context);
        merged = merged.merge(Kubeconfig { current_context, kind: None, api_version: None, ..file })?;
    }
    Ok(merged)
}

fn choose(files: &Kubeconfig, flags: &Flags) -> Result<Choice, ConnectError> {
    let context = match given(&flags.context).or(given(&files.current_context)) {
        Some(name) => {
            let found = files.contexts.iter().find(|it| it.name == name);
            found.ok_or(ConnectError::Unknown("context", name))?.context.clone().unwrap_or_default()
        }
        None => Context::default(),
    };
    let cluster_name = given(&flags.cluster).unwrap_or(context.cluster);
    let cluster = files.clusters.iter().find(|it| it.name == cluster_name);
    let user_name = given(&flags.user).or(context.user).unwrap_or_default();
    let user = files.auth_infos.iter().find(|it| it.name == user_name);
    if user.is_none() && given(&flags.user).is_some() {
        return Err(ConnectError::Unknown("user", user_name));
    }
    let mut choice = Choice {
        cluster: without_blanks(cluster.and_then(|it| it.cluster.clone()).unwrap_or_default()),
        user: without_blanks(user.and_then(|it| it.auth_info.clone()).unwrap_or_default()),
        namespace: given(&context.namespace),
    };
    flags.override_cluster(&mut choice.cluster);
    flags.override_user(&mut choice.user);
    // A cluster that was asked for must not become the pod's own.
    let is_lacking = choice.cluster.server.is_none() && !cluster_name.is_empty();
    if is_lacking || (cluster.is_none() && given(&flags.cluster).is_some()) {
        return Err(ConnectError::Unknown("cluster with a server", cluster_name));
    }
    Ok(choice)
}

fn without_blanks<T: Serialize + DeserializeOwned>(entry: T) -> T {
    let mut fields = serde_json::to_value(&entry).unwrap_or_default();
    fields.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| value != ""));
    serde_json::from_value(fields).unwrap_or(entry)
}

fn of_pod(choice: Choice, flags: &Flags) -> Result<Choice, ConnectError> {
    let Config { cluster_url, default_namespace, auth_info: mut user, .. } =
        Config::incluster().map_err(ConnectError::NoServer)?;
    let (server, certificate_authority) = (Some(cluster_url.to_string()), Some(POD_AUTHORITY.to_owned()));
    let mut cluster = Cluster { server, certificate_authority, ..Cluster::default() };
    flags.override_cluster(&mut cluster);
    flags.override_user(&mut user);
    let namespace = choice.namespace.or(given(&std::env::var("POD_NAMESPACE").ok())).unwrap_or(default_namespace);
    Ok(Choice { cluster, user, namespace: Some(namespace) })
}

/// kubectl saves what it renews. Renewing here would use up a one-time refresh token, and so log kubectl out.
fn renew_token(flags: &Flags) {
    let mut kubectl = Command::new("kubectl");
    kubectl.args(["get", "--raw=/version", "--request-timeout=15s"]).args(flags.for_kubectl());
    if let Err(error) = kubectl.stdin(Stdio::null()).stdout(Stdio::null()).status() {
        warn(format!("cannot run kubectl, which renews the OIDC token: {error}"));
    }
}

fn configure(Choice { mut cluster, user, namespace }: Choice) -> Result<Config, ConnectError> {
    let has_certificate = user.client_certificate.is_some() || user.client_certificate_data.is_some();
    let has_authority = cluster.certificate_authority.is_some() || cluster.certificate_authority_data.is_some();
    let is_tls = has_certificate || has_authority || cluster.insecure_skip_tls_verify == Some(true);
    if let Some(server) = cluster.server.as_mut().filter(|server| !server.contains("://")) {
        server.insert_str(0, if is_tls { "https://" } else { "http://" });
    }
    // With none named, the library would read the environment by rules of its own.
    let named_proxy = cluster.proxy_url.replace("unused".to_owned());
    let context = Context { user: Some(String::new()), namespace, ..Context::default() };
    let mut config = Config::try_from(Kubeconfig {
        clusters: vec![NamedCluster { cluster: Some(cluster), ..NamedCluster::default() }],
        auth_infos: vec![NamedAuthInfo { auth_info: Some(user), ..NamedAuthInfo::default() }],
        contexts: vec![NamedContext { context: Some(context), ..NamedContext::default() }],
        current_context: Some(String::new()),
        ..Kubeconfig::default()
    })?;
    config.proxy_url = proxy::choose(&config.cluster_url, named_proxy.as_deref(), |name| std::env::var(name).ok())?;
    let user = &mut config.auth_info;
    user.exec.take_if(|_| has_certificate);
    user.exec.iter_mut().flat_map(|exec| &mut exec.cluster).for_each(|it| it.proxy_url.clone_from(&named_proxy));
    if config.cluster_url.scheme_str() != Some("https") {
        // No credential is sent in the clear.
        (user.token, user.token_file, user.username, user.exec, user.auth_provider) = (None, None, None, None, None);
    }
    prefer_token_file(user)?;
    let has_traits = user.impersonate_uid.is_some()
        || user.impersonate_groups.as_ref().is_some_and(|groups| !groups.is_empty())
        || user.impersonate_user_extra.as_ref().is_some_and(|extra| !extra.is_empty());
    if has_traits && user.impersonate.is_none() { Err(ConnectError::NobodyToImpersonate) } else { Ok(config) }
}

/// The library reads the file again as it changes, but would send a line break at its end.
fn prefer_token_file(user: &mut AuthInfo) -> Result<(), ConnectError> {
    let Some(path) = &user.token_file else { return Ok(()) };
    match std::fs::read_to_string(path) {
        Ok(text) => user.token = (text.trim() != text).then(|| text.trim().into()),
        Err(error) if user.token.is_none() => return Err(ConnectError::TokenFile(path.clone(), error)),
        Err(_) => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::Plugin;

    const FILE: &str = "
        current-context: a
        contexts:
          - {name: a, context: {cluster: a, user: a, namespace: ''}}
          - {name: dangling, context: {cluster: gone}}
        clusters:
          - {name: a, cluster: {server: 'https://a.test', tls-server-name: named.test, certificate-authority-data: ''}}
          - {name: b, cluster: {server: 'b.test:6443', insecure-skip-tls-verify: true}}
        users:
          - {name: a, user: {token: secret, as: old, as-groups: [old]}}
          - {name: b, user: {}}";

    fn config(line: &str) -> Result<Config, String> {
        let flags = Plugin::parse_from(["plugin", "disks"].into_iter().chain(line.split_whitespace())).connection;
        let choice = choose(&Kubeconfig::from_yaml(FILE).unwrap(), &flags);
        choice.and_then(configure).map_err(|error| error.to_string())
    }

    #[test]
    fn flags_override_the_kubeconfig() {
        let plain = config("").unwrap();
        assert_eq!((plain.tls_server_name.as_deref(), &*plain.default_namespace), (Some("named.test"), "default"));
        assert_eq!(config("-s https://other.test").unwrap().tls_server_name, None);
        assert_eq!(config("--cluster a --cluster b").unwrap().cluster_url, "https://b.test:6443");
        let user = config("--as new --as-group x --as-group y").unwrap().auth_info;
        assert_eq!(
            (user.impersonate.unwrap(), user.impersonate_groups.unwrap().join(",")),
            ("new".into(), "x,y".into())
        );
    }

    #[test]
    fn no_token_is_sent_in_the_clear() {
        assert!(config("").unwrap().auth_info.token.is_some());
        assert!(config("-s other.test").unwrap().auth_info.token.is_none());
    }

    #[test]
    fn a_name_that_the_kubeconfig_lacks_leads_to_no_other_cluster() {
        for (line, cause) in [
            ("--context typo", "no context"),
            ("--context dangling", "no cluster"),
            ("--cluster typo -s https://a.test", "no cluster"),
            ("--user typo", "no user"),
            ("--user b --as-group x", "add --as"),
        ] {
            assert!(config(line).is_err_and(|why| why.contains(cause)), "{line}");
        }
    }
}
