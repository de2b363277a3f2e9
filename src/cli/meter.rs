//! `meter`: the daemon that measures and caps one host.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::Duration;

use super::exit::Exit;
use super::stderr::say;
use crate::config::tls;
use crate::error::{Error, Result, usage};

use super::signals::Interrupts;
use crate::meter::{Daemon, POWERCAP_DIR};
use crate::runtime::bind;
use crate::web::{Listening, Token};

const PORT: u16 = 9750;

#[derive(clap::Args)]
pub(super) struct MeterFlags {
    /// Where to listen [default: 127.0.0.1:9750 or, with a token, 0.0.0.0:9750]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// A file with the token that clients must show. Without one, it listens only on loopback and caps nothing
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Where the earlier limits are kept while a cap holds
    #[arg(long, value_name = "DIR", default_value = "/var/lib/wattpack-meter")]
    state: PathBuf,
    /// Linux's powercap tree
    #[arg(long, env = "WATTPACK_POWERCAP_DIR", value_name = "DIR", default_value = POWERCAP_DIR)]
    powercap_dir: PathBuf,
    /// A certificate chain, in PEM. Switches TLS on
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The certificate's key, in PEM
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
}

pub(super) async fn meter(
    MeterFlags { listen, token_file, state, powercap_dir, tls_cert, tls_key }: MeterFlags,
) -> Result<Exit> {
    let token = token_file.as_deref().map(Token::read).transpose()?;
    let tls = tls(tls_cert, tls_key)?;
    let default = format!("{}:{PORT}", if token.is_some() { "0.0.0.0" } else { "127.0.0.1" });
    let (listener, address) = bind(listen.as_deref().unwrap_or(&default))?;
    if token.is_none() && !address.ip().is_loopback() {
        return Err(usage!("without --token-file, the meter listens only on loopback"));
    }
    // A second daemon would take the first one's cap for the earlier limit, or lift it.
    let lock = || {
        DirBuilder::new().recursive(true).mode(0o700).create(&state)?;
        let lock = File::create(state.join("lock"))?;
        lock.try_lock().map(|()| lock).map_err(|_| std::io::Error::other("another meter is using it"))
    };
    let lock = (token.is_some() || state.join("limits.json").exists()).then(lock).transpose();
    let _lock = lock.map_err(|error| Error::unusable(error).context(state.display()))?;

    let mut signals = Interrupts::listen()?;
    let caps = token.is_some();
    let powercap_dir = std::path::absolute(powercap_dir).map_err(Error::usage)?;
    let daemon = Daemon::start(&powercap_dir, &state, token).map_err(Error::unusable)?;
    let listening = Listening::on_port(listener, tls.as_ref(), daemon.router()).map_err(Error::usage)?;
    say(format_args!("Serving readings on {address}, and {}", if caps { "taking caps" } else { "capping nothing" }));
    while tokio::time::timeout(Duration::from_secs(1), signals.next()).await.is_err() {
        daemon.tick();
    }
    listening.close().await;
    daemon
        .lift()
        .map(|()| Exit::Success)
        .map_err(|cause| Error::unusable(cause).context("the earlier limits cannot be restored"))
}
