//! Chooses the proxy as Go does. The client library reads `NO_PROXY` differently, and refuses a stray comma in it.

use std::net::IpAddr;

use hyper::Uri;
use ipnet::IpNet;

use super::ConnectError;

/// A proxy that the kubeconfig names is used whatever the environment says.
pub fn choose(
    server: &Uri,
    named: Option<&str>,
    environment: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>, ConnectError> {
    if let Some(url) = named {
        return parse(url).map(Some).ok_or(ConnectError::Proxy("proxy-url"));
    }
    let read = |name: &str| {
        [name, &name.to_lowercase()].into_iter().find_map(|it| environment(it).filter(|it| !it.is_empty()))
    };
    let (variable, port) = if server.scheme_str() == Some("https") { ("HTTPS_PROXY", 443) } else { ("HTTP_PROXY", 80) };
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let port = server.port_u16().unwrap_or(port);
    let is_exempt = host == "localhost"
        || host.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
        || read("NO_PROXY").is_some_and(|list| list.to_lowercase().split(',').any(|it| covers(it.trim(), &host, port)));
    read(variable).filter(|_| !is_exempt).map(|url| parse(&url).ok_or(ConnectError::Proxy(variable))).transpose()
}

/// The result has a scheme and a port.
fn parse(url: &str) -> Option<Uri> {
    let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
    let scheme = scheme.to_lowercase();
    let port = match scheme.as_str() {
        "http" => 80,
        "https" => 443,
        "socks5" | "socks5h" => 1080,
        _ => return None,
    };
    let url: Uri = format!("{scheme}://{rest}").parse().ok()?;
    if url.port().is_some() { Some(url) } else { format!("{scheme}://{}:{port}", url.authority()?).parse().ok() }
}

fn covers(entry: &str, host: &str, port: u16) -> bool {
    let address = host.parse::<IpAddr>().ok();
    if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }
    let name = match entry.rsplit_once(':').filter(|_| entry.parse::<IpAddr>().is_err()) {
        Some((name, only)) if only.is_empty() || only.parse() == Ok(port) => name.trim_matches(['[', ']']),
        Some(_) => return false,
        None => entry,
    };
    match (address, name.strip_prefix("*.").or(name.strip_prefix('.'))) {
        _ if entry == "*" => true,
        (Some(address), _) => name.parse() == Ok(address),
        (None, Some(domain)) => host.ends_with(&format!(".{domain}")),
        (None, None) => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy(server: &str, named: Option<&str>, variables: &[(&str, &str)]) -> Option<String> {
        let environment = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        choose(&server.parse().unwrap(), named, environment).unwrap().map(|url| url.to_string())
    }

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (host, list, is_exempt) in [
            ("api.corp.test", "corp.test", true),
            ("api.corp.test", " other , .CORP.test,", true),
            ("api.corp.test", "*.corp.test:443", true),
            ("api.corp.test", "corp.test:6443", false),
            ("corp.test", ".corp.test", false),
            ("evilcorp.test", "corp.test,,", false),
            ("corp.test", "a,*", true),
            ("198.18.0.1:6443", "198.18.0.0/15", true),
            ("198.18.0.1:6443", "198.18.0.1:6443", true),
            ("198.18.0.1:6443", "198.18.0.1:443,0.1", false),
            ("[2001:db8::1]:6443", "2001:db8::1", true),
            ("[2001:db8::1]:6443", "[2001:db8::1]:6443", true),
            ("127.0.0.1:6443", "", true),
            ("localhost", "", true),
        ] {
            let chosen = proxy(&format!("https://{host}"), None, &[("HTTPS_PROXY", "p.test"), ("no_proxy", list)]);
            assert_eq!(chosen.is_none(), is_exempt, "{host} in {list}");
        }
    }

    #[test]
    fn the_kubeconfig_comes_before_the_variable_of_the_servers_scheme() {
        let variables = [("HTTPS_PROXY", ""), ("https_proxy", "a.test:3128/"), ("HTTP_PROXY", "socks5://b.test")];
        assert_eq!(proxy("https://api.test", None, &variables).unwrap(), "http://a.test:3128/");
        assert_eq!(proxy("http://api.test", None, &variables).unwrap(), "socks5://b.test:1080/");
        assert_eq!(
            proxy("https://localhost", Some("http://c.test"), &[("NO_PROXY", "*")]).unwrap(),
            "http://c.test:80/"
        );
    }
}
