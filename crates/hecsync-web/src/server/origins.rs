//! Which pages may connect.

use std::net::IpAddr;

use url::Url;

use super::WebError;

/// An allow-list of origins.
#[derive(Debug, Default)]
pub struct Origins {
    /// As browsers write them, or `*`.
    listed: Vec<String>,
    is_any_name_own: bool,
}

/// Without its port.
fn name_of(host: &str) -> &str {
    let split = host
        .rsplit_once(':')
        .filter(|(_, port)| port.parse::<u16>().is_ok());
    split.map_or(host, |(name, _)| name)
}

fn host_of(origin: &str) -> Option<&str> {
    origin
        .strip_prefix("http://")
        .or_else(|| origin.strip_prefix("https://"))
}

impl Origins {
    /// Fails if one is not an origin or `*`.
    pub fn new(origins: &[String]) -> Result<Self, WebError> {
        let parse = |text: &String| {
            let is_bare = |url: &Url| {
                url.has_host() && ["", "/"].contains(&&url[url::Position::BeforePath..])
            };
            match Url::parse(text) {
                _ if text == "*" => Ok(text.clone()),
                Ok(url) if is_bare(&url) && !text.contains('*') => {
                    Ok(url[..url::Position::BeforePath].into())
                }
                _ => Err(WebError::Origin(text.clone())),
            }
        };
        Ok(Self {
            listed: origins.iter().map(parse).collect::<Result<_, _>>()?,
            is_any_name_own: false,
        })
    }

    /// For a server whose certificate proves the name that it is reached by.
    pub(super) fn under_any_name(mut self, is_own: bool) -> Self {
        self.is_any_name_own = is_own;
        self
    }

    /// Another site can point a name of its own at this address, so a name counts only if it is known.
    fn is_own(&self, host: &str) -> bool {
        let name = name_of(host);
        self.is_any_name_own
            || name.eq_ignore_ascii_case("localhost")
            || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    }

    /// Whether a request's `Host` is an address, `localhost` or the name of a listed origin.
    pub fn knows_host(&self, host: &str) -> bool {
        let is_named = |origin: &String| {
            host_of(origin).is_some_and(|known| name_of(known).eq_ignore_ascii_case(name_of(host)))
        };
        self.is_own(host)
            || self
                .listed
                .iter()
                .any(|origin| origin == "*" || is_named(origin))
    }

    /// Whether a page of `origin` may use the server that it has reached as `host`.
    pub fn allows(&self, origin: Option<&str>, host: &str) -> bool {
        origin.is_none_or(|origin| {
            self.listed
                .iter()
                .any(|listed| listed == "*" || listed == origin)
                || host_of(origin) == Some(host) && self.is_own(host)
        })
    }
}
