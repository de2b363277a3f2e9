//! Trusting a server by its certificate's fingerprint. A management controller's certificate comes from the factory,
//! with no known authority, no matching name, and often a past date.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use axum::http::Extensions;
use hyper_util::client::legacy::connect::Connection;
use reqwest::Client;
use reqwest::tls::TlsInfo;
use tower::BoxError;
use tower::util::MapResultLayer;

use crate::text::quoted;
use crate::web::{plain_client, without_url};

/// The SHA-256 of a certificate.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct CertificatePin(Vec<u8>);

/// In hexadecimal, with or without colons, or the whole line that `openssl x509 -fingerprint -sha256` prints.
impl FromStr for CertificatePin {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let digits = text.rsplit('=').next().unwrap_or_default().replace([':', ' '], "");
        let byte = |at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
        let bytes: Option<Vec<_>> = (0..digits.len()).step_by(2).map(byte).collect();
        let error = || anyhow!("{} is not a SHA-256 fingerprint, which has 64 hexadecimal digits", quoted(text));
        bytes.filter(|bytes| bytes.len() == 32).map(Self).ok_or_else(error)
    }
}

impl fmt::Display for CertificatePin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(|byte| format!("{byte:02X}")).collect::<Vec<_>>().join(":"))
    }
}

/// Each connection is checked before anything is sent on it, so no other server is shown the password.
pub(crate) fn pinned_client(pins: Vec<CertificatePin>) -> Result<Client> {
    let pins: Arc<[_]> = pins.into();
    let checking = MapResultLayer::new(move |connected| check(connected, &pins));
    let builder = plain_client().tls_danger_accept_invalid_certs(true).tls_info(true);
    builder.connector_layer(checking).build().map_err(without_url)
}

fn check<C: Connection>(connected: Result<C, BoxError>, pins: &[CertificatePin]) -> Result<C, BoxError> {
    let connection = connected?;
    let mut extras = Extensions::new();
    connection.connected().get_extras(&mut extras);
    // A meter whose URL asks for no TLS has no certificate to check.
    let Some(tls) = extras.get::<TlsInfo>() else { return Ok(connection) };
    let shown = CertificatePin(openssl::sha::sha256(tls.peer_certificate().unwrap_or_default()).into());
    if !pins.contains(&shown) {
        return Err(format!("its certificate has the fingerprint {shown}, which no --meter-fingerprint gives").into());
    }
    Ok(connection)
}
