//! Asking servers that may be slow, huge or somebody else's.

use std::fmt;

use reqwest::{Certificate, Client, ClientBuilder, RequestBuilder, Response, redirect};

use crate::text::abridged;

/// For where there is no TLS. It loads no authorities, which takes a while.
pub fn plain_client() -> ClientBuilder {
    Client::builder().no_proxy().tls_certs_only([])
}

/// It follows no redirect and uses no proxy, since either would hand a secret to a third party.
pub fn http_client(authorities: Option<&[u8]>) -> Result<Client, String> {
    let mut builder = Client::builder().no_proxy().redirect(redirect::Policy::none());
    if let Some(pem) = authorities {
        let bundle = Certificate::from_pem_bundle(pem).ok().filter(|bundle| !bundle.is_empty());
        builder = builder.tls_certs_only(bundle.ok_or("the file of authorities holds no certificate in PEM form")?);
    }
    builder.build().map_err(describe)
}

/// Its root cause, without the URL, which may hold a secret.
pub fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

/// The body of a reply with status 200.
pub async fn read_body(mut response: Response, most_bytes: usize) -> Result<Vec<u8>, String> {
    let (status, mut body) = (response.status(), Vec::new());
    while let Some(chunk) = response.chunk().await.map_err(describe)? {
        body.extend_from_slice(&chunk);
        if status != 200 {
            break;
        }
        if body.len() > most_bytes {
            return Err(format!("the reply is larger than the limit of {} MiB", most_bytes >> 20));
        }
    }
    match status.as_u16() {
        200 => Ok(body),
        // A server may quote the credentials that it refuses.
        401 | 403 => Err(format!("it answered {status}")),
        _ => Err(format!("it answered {status} {}", abridged(String::from_utf8_lossy(&body).trim(), 200))
            .trim_end()
            .into()),
    }
}

#[derive(Clone, Default, PartialEq, Eq)]
pub enum Login {
    #[default]
    None,
    Bearer(String),
    Basic {
        user: String,
        password: String,
    },
}

impl Login {
    pub fn sign(&self, request: RequestBuilder) -> RequestBuilder {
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
