//! kubectl's connection flags, and how they override a kubeconfig.

use std::{collections::HashMap, path::PathBuf, time::Duration};

use clap::ValueHint::FilePath;
use kube::config::{AuthInfo, Cluster};

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Connection, as in kubectl")]
pub struct Flags {
    /// The kubeconfig file to use.
    #[arg(long, global = true, value_hint = FilePath)]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use.
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// The kubeconfig cluster to use.
    #[arg(long, global = true)]
    pub cluster: Option<String>,
    /// The kubeconfig user to use.
    #[arg(long, global = true)]
    pub user: Option<String>,
    /// The address of the API server.
    #[arg(long, short, global = true)]
    server: Option<String>,
    /// The name that the server's certificate must have.
    #[arg(long, global = true, value_name = "NAME")]
    tls_server_name: Option<String>,
    /// The certificate of the server's authority.
    #[arg(long, global = true, value_name = "FILE", value_hint = FilePath)]
    certificate_authority: Option<String>,
    /// Do not check the server's certificate.
    #[arg(long, global = true, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", hide_possible_values = true)]
    insecure_skip_tls_verify: Option<bool>,
    /// Your certificate.
    #[arg(long, global = true, value_name = "FILE", value_hint = FilePath)]
    client_certificate: Option<String>,
    /// The key of your certificate.
    #[arg(long, global = true, value_name = "FILE", value_hint = FilePath)]
    client_key: Option<String>,
    /// Your bearer token.
    #[arg(long, global = true)]
    token: Option<String>,
    /// Your name, for basic authentication.
    #[arg(long, global = true)]
    username: Option<String>,
    /// Your password, for basic authentication.
    #[arg(long, global = true)]
    password: Option<String>,
    /// The user to impersonate.
    #[arg(long = "as", global = true, value_name = "USER")]
    as_user: Option<String>,
    /// A group to impersonate. Repeat it for several.
    #[arg(long, global = true, value_name = "GROUP")]
    as_group: Vec<String>,
    /// The UID to impersonate.
    #[arg(long, global = true, value_name = "UID")]
    as_uid: Option<String>,
    /// An extra field to impersonate. Repeat it for several.
    #[arg(long, global = true, value_name = "KEY=VALUE", value_parser = pair)]
    as_user_extra: Vec<(String, String)>,
    /// How long one request may take, such as 2m, or 0 for no limit. The default is 15s.
    #[arg(long, global = true, value_name = "TIME", value_parser = timeout)]
    pub request_timeout: Option<Duration>,
    // The plugin caches and compresses nothing, so these two are met as they are.
    #[arg(long = "cache-dir", global = true, hide = true)]
    _cache_dir: Option<PathBuf>,
    #[arg(long = "disable-compression", global = true, hide = true, num_args = 0..=1, require_equals = true)]
    _disable_compression: Option<Option<bool>>,
}

/// Some are secrets.
impl std::fmt::Debug for Flags {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Flags").finish_non_exhaustive()
    }
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("write it as KEY=VALUE")
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    let with_unit = || text.parse::<kube::core::Duration>().ok().filter(|it| !it.is_negative()).map(Duration::from);
    let time = text.parse().map(Duration::from_secs).ok().or_else(with_unit);
    time.map(|it| if it.is_zero() { Duration::MAX } else { it }).ok_or("give seconds, or a time such as 30s or 2m")
}

/// To kubectl, an empty value is none.
pub fn given(text: &Option<String>) -> Option<String> {
    text.clone().filter(|text| !text.is_empty())
}

impl Flags {
    pub fn override_cluster(&self, cluster: &mut Cluster) {
        let (server, name) = (given(&self.server), given(&self.tls_server_name));
        // The kubeconfig's name is that of the kubeconfig's server.
        if server.is_some() || name.is_some() {
            cluster.tls_server_name = name;
        }
        cluster.server = server.or(cluster.server.take());
        let authority = given(&self.certificate_authority);
        if authority.is_some() || self.insecure_skip_tls_verify == Some(true) {
            cluster.insecure_skip_tls_verify = self.insecure_skip_tls_verify.filter(|_| authority.is_none());
            (cluster.certificate_authority, cluster.certificate_authority_data) = (authority, None);
        }
    }

    pub fn override_user(&self, user: &mut AuthInfo) {
        if let Some(file) = given(&self.client_certificate) {
            (user.client_certificate, user.client_certificate_data) = (Some(file), None);
        }
        if let Some(file) = given(&self.client_key) {
            (user.client_key, user.client_key_data) = (Some(file), None);
        }
        if let Some(token) = given(&self.token) {
            (user.token, user.token_file, user.auth_provider, user.username) = (Some(token.into()), None, None, None);
        }
        user.username = given(&self.username).or(user.username.take());
        user.password = given(&self.password).map(Into::into).or(user.password.take());
        user.impersonate = given(&self.as_user).or(user.impersonate.take());
        user.impersonate_uid = given(&self.as_uid).or(user.impersonate_uid.take());
        if !self.as_group.is_empty() {
            user.impersonate_groups = Some(self.as_group.clone());
        }
        let mut extra: HashMap<String, Vec<String>> = HashMap::new();
        self.as_user_extra.iter().for_each(|(key, value)| extra.entry(key.clone()).or_default().push(value.clone()));
        user.impersonate_user_extra.get_or_insert_default().extend(extra);
    }

    /// The flags with which kubectl picks the same user and server. None holds a secret.
    pub fn for_kubectl(&self) -> Vec<String> {
        let texts = [
            ("kubeconfig", self.kubeconfig.as_ref().map(|path| path.display().to_string())),
            ("context", given(&self.context)),
            ("cluster", given(&self.cluster)),
            ("user", given(&self.user)),
            ("server", given(&self.server)),
            ("tls-server-name", given(&self.tls_server_name)),
            ("certificate-authority", given(&self.certificate_authority)),
            ("insecure-skip-tls-verify", self.insecure_skip_tls_verify.map(|it| it.to_string())),
        ];
        texts.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value?))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_written_as_for_kubectl() {
        for (text, seconds) in [("5", Some(5)), ("1m30s", Some(90)), ("0", Some(u64::MAX)), ("-1s", None), ("x", None)]
        {
            assert_eq!(timeout(text).ok().map(|it| it.as_secs()), seconds, "{text}");
        }
    }
}
