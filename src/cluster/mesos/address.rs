//! The forms of `--master`.

use anyhow::anyhow;
use std::fmt;

use reqwest::Url;

use crate::cluster::ClusterError;

/// Where the leading master is found.
#[derive(Clone, PartialEq, Eq)]
pub struct Address {
    pub(super) scheme: &'static str,
    pub(super) source: MasterSource,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum MasterSource {
    /// Each ends in a slash.
    Masters(Vec<Url>),
    ZooKeeper {
        servers: String,
        path: String,
        digest: Option<String>,
    },
}

impl Address {
    /// With `tls`, an address that names no scheme is reached over HTTPS.
    pub fn parse(text: &str, tls: bool) -> Result<Self, ClusterError> {
        // The text may hold a password, so no message repeats it.
        let refuse = |cause: &str| ClusterError::Usage(anyhow!("--master {cause}"));
        let text = text.trim();
        let parts = || text.split(',').map(str::trim).filter(|part| !part.is_empty());
        let names = |scheme: &str| parts().any(|part| part.to_lowercase().starts_with(scheme));
        let scheme = if tls || names("https://") { "https" } else { "http" };
        if scheme == "https" && names("http://") {
            return Err(refuse("has http://, which would not use TLS: write https://"));
        }
        if let Some(rest) = text.strip_prefix("zk://") {
            let (digest, rest) =
                rest.rsplit_once('@').map_or((None, rest), |(digest, rest)| (Some(digest.into()), rest));
            let (servers, path) = rest.trim_end_matches('/').split_once('/').unwrap_or_default();
            if servers.is_empty() {
                return Err(refuse("must have the form zk://host:2181,host:2181/path"));
            }
            let source =
                MasterSource::ZooKeeper { servers: servers.replace(' ', ""), path: format!("/{path}"), digest };
            return Ok(Self { scheme, source });
        }
        if text.contains('@') {
            return Err(refuse("must not hold credentials: use --principal and --secret-file"));
        }
        match parts().map(|part| master_url(part, scheme)).collect::<Option<Vec<_>>>() {
            Some(masters) if !masters.is_empty() => Ok(Self { scheme, source: MasterSource::Masters(masters) }),
            _ => Err(refuse("must be host:port, a URL, a list of those with commas, or zk://host:2181/path")),
        }
    }
}

fn master_url(text: &str, scheme: &str) -> Option<Url> {
    let has_port = text.rsplit_once(':').is_some_and(|(_, port)| !port.contains(']'));
    let mut url =
        Url::parse(&if text.contains("://") { text.to_owned() } else { format!("{scheme}://{text}") }).ok()?;
    if !has_port {
        url.set_port(Some(5050)).ok()?;
    }
    let prefix = url.path().trim_end_matches('/').trim_end_matches("/api/v1/scheduler").to_owned();
    url.set_path(&format!("{prefix}/"));
    url.set_fragment(None);
    (url.scheme() == scheme).then_some(url)
}

/// The root of the server at `host` and `port`.
pub(super) fn server_url(scheme: &str, host: &str, port: impl fmt::Display) -> Option<Url> {
    let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
    Url::parse(&format!("{scheme}://{host}:{port}/")).ok()
}

/// Without any password.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            MasterSource::Masters(masters) => {
                f.write_str(&masters.iter().map(|url| url.as_str().trim_end_matches('/')).collect::<Vec<_>>().join(","))
            }
            MasterSource::ZooKeeper { servers, path, .. } => write!(f, "zk://{servers}{path}"),
        }
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str, tls: bool) -> Result<String, String> {
        Address::parse(text, tls).map(|address| address.to_string()).map_err(|error| error.to_string())
    }

    #[test]
    fn every_form_is_read() {
        assert_eq!(shown("m1", false).unwrap(), "http://m1:5050");
        assert_eq!(shown("[::1]", false).unwrap(), "http://[::1]:5050");
        assert_eq!(shown(" m1:1, m2:2,", true).unwrap(), "https://m1:1,https://m2:2");
        assert_eq!(shown("https://gate/mesos/", false).unwrap(), "https://gate/mesos");
        assert_eq!(shown("http://m1:5050/api/v1/scheduler", false).unwrap(), "http://m1:5050");
        assert_eq!(shown("zk://a:2181,b:2181/x/mesos/", false).unwrap(), "zk://a:2181,b:2181/x/mesos");
    }

    #[test]
    fn passwords_are_never_shown() {
        assert_eq!(shown("zk://ops:p@ss/word@a:2181/mesos", false).unwrap(), "zk://a:2181/mesos");
        for text in ["http://ops:sesame@m1:5050", "zk://ops:sesame@a:2181"] {
            assert!(!shown(text, false).unwrap_err().contains("sesame"));
        }
    }

    #[test]
    fn tls_is_never_dropped_in_silence() {
        assert!(shown("http://m1:5050", true).unwrap_err().contains("https://"));
        assert!(shown("https://m1:1,http://m2:1", false).is_err());
        assert!(shown("ftp://m1:1", false).is_err());
    }
}
