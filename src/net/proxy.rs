//! Which proxy a request goes through, if any.

use std::net::IpAddr;

use http::{HeaderValue, Uri};
use ipnet::IpNet;
use url::Url;

use super::header::{basic_authorization, take_login};
use crate::settings::{variable, with_scheme};

#[derive(Clone)]
pub(crate) enum Proxies {
    Direct,
    /// One proxy for every address, loopback included.
    Fixed(Proxy),
    /// The values of `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`.
    Variables {
        http: Option<String>,
        https: Option<String>,
        exempt: String,
    },
}

#[derive(Clone)]
pub(crate) struct Proxy {
    /// Always with a port, and never with a password.
    pub(super) address: Uri,
    pub(super) login: Option<(String, String)>,
}

impl Proxies {
    pub fn from_environment() -> Self {
        let either_case = |name: &str| variable(name).or_else(|| variable(&name.to_lowercase()));
        Self::Variables {
            http: either_case("HTTP_PROXY"),
            https: either_case("HTTPS_PROXY"),
            exempt: either_case("NO_PROXY").unwrap_or_default(),
        }
    }

    /// The proxy for `target`, if any. An invalid proxy variable fails only the requests that it applies to.
    pub(super) fn choose(&self, target: &Uri) -> Result<Option<Proxy>, String> {
        let (name, url, exempt) = match self {
            Self::Direct => return Ok(None),
            Self::Fixed(proxy) => return Ok(Some(proxy.clone())),
            Self::Variables { https, exempt, .. } if is_https(target) => ("HTTPS_PROXY", https, exempt),
            Self::Variables { http, exempt, .. } => ("HTTP_PROXY", http, exempt),
        };
        let host = host_of(target).trim_end_matches('.').to_ascii_lowercase();
        let is_exempt = exempt.split(',').any(|entry| exempts(entry, &host, port_of(target)));
        if is_exempt || is_loopback(&host) || is_metadata_service(&host) {
            return Ok(None);
        }
        url.as_deref().map(Proxy::parse).transpose().map_err(|why| format!("{name} {why}"))
    }
}

impl Proxy {
    /// The reason never quotes `text`, which may hold a password.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        const INVALID: &str = "is not the URL of a proxy";
        let mut url = Url::parse(&with_scheme(text.trim(), "http")).map_err(|_| INVALID)?;
        let (scheme, default_port) = match url.scheme() {
            "http" => ("http", 80),
            "https" => ("https", 443),
            "socks5" | "socks5h" => ("socks5", 1080),
            _ => return Err("must start with http://, https:// or socks5://"),
        };
        // A password with an unescaped slash ends the host early, and would be shown as its name or port.
        if url[url::Position::BeforePath..].contains('@') {
            return Err("has a password with a /, ? or # that is not percent-encoded");
        }
        let address = format!("{scheme}://{}:{}", url.host_str().ok_or(INVALID)?, url.port().unwrap_or(default_port));
        Ok(Self { address: address.parse().map_err(|_| INVALID)?, login: take_login(&mut url) })
    }

    pub(super) fn authorization(&self) -> Option<HeaderValue> {
        self.login.as_ref().map(|(user, password)| basic_authorization(user, password))
    }

    pub(super) fn is_socks(&self) -> bool {
        self.address.scheme_str() == Some("socks5")
    }

    /// Whether the proxy is sent the request itself, rather than asked for a tunnel.
    pub(super) fn forwards(&self, target: &Uri) -> bool {
        !self.is_socks() && !is_https(target)
    }
}

pub(super) fn is_https(url: &Uri) -> bool {
    url.scheme_str() == Some("https")
}

/// An IPv6 address comes without its brackets.
pub(super) fn host_of(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

pub(super) fn port_of(url: &Uri) -> u16 {
    url.port_u16().unwrap_or(if is_https(url) { 443 } else { 80 })
}

pub(crate) fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.to_canonical().is_loopback())
}

/// Whether `host` is a cloud's metadata service. Through a proxy, that would return the credentials of the proxy's
/// machine, or none.
fn is_metadata_service(host: &str) -> bool {
    match host.parse() {
        Ok(IpAddr::V4(address)) => address.is_link_local(),
        // Amazon's and Google's addresses for machines without IPv4.
        Ok(IpAddr::V6(address)) => {
            address.is_unicast_link_local() || matches!(address.segments(), [0xfd00, 0xec2, ..] | [0xfd20, 0xce, ..])
        }
        Err(_) => host == "metadata.google.internal",
    }
}

/// Whether one entry of `NO_PROXY` covers a host, by the rules of <https://pkg.go.dev/golang.org/x/net/http/httpproxy>.
fn exempts(entry: &str, host: &str, port: u16) -> bool {
    let entry = entry.trim().to_ascii_lowercase();
    let address = host.parse::<IpAddr>().ok();
    if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }
    let name = match entry.rsplit_once(':') {
        Some((name, only_port)) if entry.parse::<IpAddr>().is_err() && !entry.ends_with(']') => {
            if only_port.parse() != Ok(port) {
                return false;
            }
            name
        }
        _ => &entry,
    };
    if let Ok(listed) = name.trim_matches(['[', ']']).parse::<IpAddr>() {
        return address == Some(listed);
    }
    let is_below = |domain: &str| address.is_none() && host.ends_with(&format!(".{domain}"));
    match name.trim_end_matches('.') {
        "" => false,
        "*" => true,
        name => match name.strip_prefix("*.").or(name.strip_prefix('.')) {
            Some(domain) => is_below(domain),
            None => host == name || is_below(name),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(target: &str, proxy: &str, exempt: &str) -> Result<Option<String>, String> {
        let proxies = Proxies::Variables { http: None, https: Some(proxy.into()), exempt: exempt.into() };
        Ok(proxies.choose(&target.parse().unwrap())?.map(|proxy| proxy.address.to_string()))
    }

    #[test]
    fn no_proxy_reads_as_in_go() {
        for (target, exempt, is_proxied) in [
            ("https://api.example.org", "", true),
            ("http://api.example.org", "", false),
            ("https://api.example.org", "a.test, .example.org,", false),
            ("https://api.example.org", "*.example.org", false),
            ("https://API.example.org.", "Example.Org", false),
            ("https://example.org", ".example.org", true),
            ("https://myexample.org", "example.org", true),
            ("https://api.example.org", "api.example.org:443", false),
            ("https://api.example.org", "api.example.org:8443", true),
            ("https://api.example.org:8443", "example.org:8443", false),
            ("https://192.0.2.7", "192.0.2.0/24,,", false),
            ("https://192.0.2.7", "192.0.2.9/24", false),
            ("https://192.0.2.7", "2.7", true),
            ("https://192.0.2.7:9000", "192.0.2.7:9000", false),
            ("https://192.0.2.7", "a.test,*", false),
            ("https://[2001:db8::7]", "2001:db8::/32", false),
            ("https://[2001:db8::7]", "2001:db8:0::7", false),
            ("https://[2001:db8::7]", "[2001:db8::7]", false),
            ("https://[2001:db8::7]", "[2001:db8::7]:443", false),
            ("https://[2001:db8::7]", "[2001:db8::7]:80", true),
        ] {
            let chosen = choose(target, "proxy.test:3128", exempt).unwrap();
            assert_eq!(chosen.is_some(), is_proxied, "{target} with NO_PROXY={exempt}");
        }
    }

    #[test]
    fn this_machine_and_its_metadata_service_are_never_proxied() {
        for host in
            ["localhost", "127.0.0.2", "[::1]", "169.254.169.254", "[fd00:ec2::254]", "metadata.google.internal"]
        {
            assert_eq!(choose(&format!("https://{host}"), "proxy.test", ""), Ok(None), "{host}");
        }
    }

    #[test]
    fn a_proxy_is_written_in_several_ways_and_its_password_is_never_shown() {
        for (text, address) in [
            ("proxy.test:3128", "http://proxy.test:3128/"),
            ("user:hunter2@proxy.test", "http://proxy.test:80/"),
            ("HTTPS://proxy.test/", "https://proxy.test:443/"),
            ("socks5h://[2001:db8::1]", "socks5://[2001:db8::1]:1080/"),
        ] {
            assert_eq!(choose("https://example.org", text, ""), Ok(Some(address.into())));
        }
        assert_eq!(Proxy::parse("http://a%5Cb:c%40d@proxy.test").unwrap().login, Some(("a\\b".into(), "c@d".into())));
        for text in ["ftp://user:hunter2@proxy.test", "http://user:hunter2/@proxy.test", "http://hunter2:1/@proxy.test"]
        {
            let reason = choose("https://example.org", text, "").unwrap_err();
            assert!(reason.starts_with("HTTPS_PROXY") && !reason.contains("hunter2"), "{reason}");
        }
    }
}
