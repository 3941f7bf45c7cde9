//! Puts the client together. The library's own proxy support would be compiled into the controller and the agent too.

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::{
    Uri,
    header::HeaderValue,
    rt::{Read, Write},
};
use hyper_util::{
    client::legacy::{
        self,
        connect::{
            Connection, HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
    },
    rt::TokioExecutor,
};
use kube::{
    Client, Config,
    client::{AuthError, ConfigExt, retry::RetryPolicy},
    config::AuthInfo,
};
use percent_encoding::percent_decode_str;
use tower::{BoxError, Service, ServiceBuilder};

use super::ConnectError;

pub fn client(config: Config) -> Result<Client, ConnectError> {
    let mut direct = HttpConnector::new();
    direct.enforce_http(false);
    direct.set_connect_timeout(config.connect_timeout);
    let Some(proxy) = config.proxy_url.clone() else { return over(direct, config) };
    let login = login(&proxy);
    if proxy.scheme_str().is_some_and(|scheme| scheme.starts_with("socks5")) {
        let socks = SocksV5::new(proxy, direct);
        return over(login.into_iter().fold(socks, |socks, (name, password)| socks.with_auth(name, password)), config);
    }
    // As in kubectl, an https proxy is checked against the cluster's authority.
    let mut anonymous = config.clone();
    (anonymous.auth_info, anonymous.tls_server_name) = (AuthInfo::default(), None);
    let tunnel = Tunnel::new(proxy, anonymous.rustls_https_connector_with_connector(direct)?);
    let header =
        login.map(|(name, password)| format!("Basic {}", BASE64_STANDARD.encode(format!("{name}:{password}"))));
    over(header.and_then(|it| HeaderValue::try_from(it).ok()).into_iter().fold(tunnel, Tunnel::with_auth), config)
}

/// The same connection, with another default namespace.
pub fn with_namespace(client: Client, namespace: String) -> Client {
    let service = tower::service_fn(move |request| {
        let client = client.clone();
        async move { client.send(request).await }
    });
    Client::new(service, namespace)
}

fn login(proxy: &Uri) -> Option<(String, String)> {
    let (login, _) = proxy.authority()?.as_str().rsplit_once('@')?;
    let (name, password) = login.split_once(':').unwrap_or((login, ""));
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((decoded(name), decoded(password)))
}

fn over<C>(connector: C, mut config: Config) -> Result<Client, ConnectError>
where
    C: Service<Uri> + Clone + Send + Sync + 'static,
    C::Response: Connection + Read + Write + Send + Unpin + 'static,
    C::Future: Send + 'static,
    C::Error: std::error::Error + Send + Sync + 'static,
{
    let credentials = config.auth_layer().map_err(|error| match (error, config.auth_info.exec.clone()) {
        (kube::Error::Auth(AuthError::AuthExecStart(error)), Some(exec)) => {
            let hint = exec.install_hint.unwrap_or_else(|| "Install it, or put it on your PATH".to_owned());
            ConnectError::Exec(exec.command.unwrap_or_default(), error, hint)
        }
        (error, _) => error.into(),
    })?;
    // Setting up TLS would run the command again, in case it gives a certificate.
    config.auth_info.exec.take_if(|_| credentials.is_some());
    let tls = config.rustls_https_connector_with_connector(connector)?;
    let service = ServiceBuilder::new()
        .map_response(holdfast_proto::api::readable)
        .layer(config.base_uri_layer())
        .retry(RetryPolicy::server_retry())
        .option_layer(credentials)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(legacy::Client::builder(TokioExecutor::new()).build(tls));
    Ok(Client::new(service, config.default_namespace))
}
