//! HTTP plumbing that the service, the meters and work fetch share.

mod client;
mod listen;
mod metrics;
mod token;

pub use client::{Login, describe, http_client, plain_client, read_body};
pub use listen::{Listening, Tls};
pub use metrics::Metrics;
pub use token::Token;
