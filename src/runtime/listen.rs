//! Opening the port that `--listen` names.

use std::io;
use std::net::{SocketAddr, TcpListener};

use crate::error::{Error, Result};
use crate::text::quoted;

/// A bare port is on loopback.
pub(crate) fn bind(address: &str) -> Result<(TcpListener, SocketAddr)> {
    let port = address.trim().trim_start_matches(':');
    let address = if port.parse::<u16>().is_ok() { format!("127.0.0.1:{port}") } else { address.trim().into() };
    let bound =
        TcpListener::bind(&address).and_then(|listener| listener.local_addr().map(|address| (listener, address)));
    bound.map_err(|error| {
        let error = if error.kind() == io::ErrorKind::AddrInUse { Error::unusable(error) } else { Error::usage(error) };
        error.context(format_args!("cannot listen on {}", quoted(&address)))
    })
}
