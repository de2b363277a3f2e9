//! HTTP requests to servers that may be slow or untrusted, or send huge replies.

use std::fmt;

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::{Certificate, Client, ClientBuilder, RequestBuilder, Response, redirect};

use crate::text::abridged;

/// Every HTTP client starts here. It follows no redirect and uses no proxy, since either would hand a secret to a third
/// party. It trusts these `authorities`, in PEM, or else the system's.
pub(crate) fn client_builder(authorities: Option<&[u8]>) -> Result<ClientBuilder> {
    let Some(pem) = authorities else { return Ok(base_builder()) };
    let bundle = Certificate::from_pem_bundle(pem).ok().filter(|bundle| !bundle.is_empty());
    Ok(base_builder().tls_certs_only(bundle.context("the file of authorities holds no certificate in PEM form")?))
}

fn base_builder() -> ClientBuilder {
    Client::builder().no_proxy().redirect(redirect::Policy::none())
}

/// For where there is no TLS. It loads no authorities, which takes a while.
pub(crate) fn plain_client() -> ClientBuilder {
    base_builder().tls_certs_only([])
}

pub(crate) fn http_client(authorities: Option<&[u8]>) -> Result<Client> {
    client_builder(authorities)?.build().map_err(without_url)
}

/// Only its root cause, since the URL may hold a secret and the steps between say little.
pub(crate) fn without_url(error: reqwest::Error) -> anyhow::Error {
    anyhow!("{}", anyhow::Error::from(error.without_url()).root_cause())
}

/// The body of a reply with status 200.
pub(crate) async fn read_body(mut response: Response, max_bytes: usize) -> Result<Vec<u8>> {
    let status = response.status();
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(without_url)? {
        body.extend_from_slice(&chunk);
        if status != 200 {
            break;
        }
        ensure!(body.len() <= max_bytes, "the reply is larger than the limit of {} MiB", max_bytes >> 20);
    }
    match status.as_u16() {
        200 => Ok(body),
        // A server may quote the credentials that it refuses.
        401 | 403 => bail!("it answered {status}"),
        _ => {
            let words = abridged(String::from_utf8_lossy(&body).trim(), 200);
            bail!("{}", format!("it answered {status} {words}").trim_end())
        }
    }
}

#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) enum Login {
    #[default]
    None,
    Bearer(String),
    Basic {
        user: String,
        password: String,
    },
}

impl Login {
    pub(crate) fn sign(&self, request: RequestBuilder) -> RequestBuilder {
        match self {
            Self::None => request,
            Self::Bearer(token) => request.bearer_auth(token),
            Self::Basic { user, password } => request.basic_auth(user, Some(password)),
        }
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login").finish_non_exhaustive()
    }
}
