//! HTTP plumbing that the service, the meters and work fetch share.

mod client;
mod listen;
mod metrics;
mod token;

pub(crate) use client::{Login, client_builder, http_client, plain_client, read_body, without_url};
pub(crate) use listen::{Listening, Tls};
pub(crate) use metrics::Metrics;
pub(crate) use token::Token;
