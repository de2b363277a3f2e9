//! Serving a router on a port or a Unix socket.

use std::io;
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::time::Duration;

use axum::Router;
use axum_server::Handle;
use axum_server::tls_openssl::{OpenSSLAcceptor, OpenSSLConfig};
use tokio::task::JoinHandle;

/// For the last replies to go out.
const CLOSING_TIME: Duration = Duration::from_secs(2);

/// Files in PEM.
#[derive(Debug, Clone)]
pub(crate) struct Tls {
    pub chain: PathBuf,
    pub key: PathBuf,
}

pub(crate) struct Listening {
    stop: Box<dyn FnOnce() + Send>,
    serving: JoinHandle<io::Result<()>>,
}

impl Listening {
    pub(crate) fn on_port(listener: TcpListener, tls: Option<&Tls>, router: Router) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        let handle = Handle::new();
        let service = router.into_make_service();
        let server = axum_server::from_tcp(listener)?.handle(handle.clone());
        let serving = match tls {
            None => tokio::spawn(server.serve(service)),
            Some(Tls { chain, key }) => {
                let unreadable = |_| {
                    io::Error::other(format!(
                        "{} and {} are not a certificate and its key in PEM form",
                        chain.display(),
                        key.display()
                    ))
                };
                let config = OpenSSLConfig::from_pem_chain_file(chain, key).map_err(unreadable)?;
                tokio::spawn(server.acceptor(OpenSSLAcceptor::new(config)).serve(service))
            }
        };
        Ok(Self { stop: Box::new(move || handle.graceful_shutdown(Some(CLOSING_TIME))), serving })
    }

    pub(crate) fn on_socket(listener: UnixListener, router: Router) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        let handle = Handle::new();
        let serving =
            tokio::spawn(axum_server::from_unix(listener)?.handle(handle.clone()).serve(router.into_make_service()));
        Ok(Self { stop: Box::new(move || handle.graceful_shutdown(Some(CLOSING_TIME))), serving })
    }

    pub(crate) async fn close(self) {
        (self.stop)();
        let _ = self.serving.await;
    }
}
