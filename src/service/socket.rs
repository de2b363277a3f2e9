//! How a client on the same machine finds a live scheduler: by its socket and its token, in the state folder.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use axum::Router;

use crate::web::Listening;

const SOCKET: &str = "control.sock";
pub(crate) const TOKEN_FILE: &str = "token";
/// The URL of a service, for other programs.
pub(crate) const ADDRESS_FILE: &str = "address";

/// A path to the socket in an open folder. A socket's path is limited to about 100 bytes, and a folder's is not.
pub(super) fn path_in(folder: &File) -> PathBuf {
    format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()).into()
}

pub(crate) struct Socket {
    folder: PathBuf,
    listening: Listening,
}

impl Socket {
    /// The caller must be the folder's one writer.
    pub(crate) fn bind(folder: &Path, router: Router) -> io::Result<Self> {
        remove_files(folder);
        let listener = UnixListener::bind(path_in(&File::open(folder)?))?;
        fs::set_permissions(folder.join(SOCKET), Permissions::from_mode(0o600))?;
        Ok(Self { folder: folder.into(), listening: Listening::on_socket(listener, router)? })
    }

    /// Lets the last replies go out.
    pub(crate) async fn close(self) {
        remove_files(&self.folder);
        self.listening.close().await;
    }
}

/// A killed process leaves them behind. Any failure that matters shows in `bind`.
fn remove_files(folder: &Path) {
    for name in [SOCKET, ADDRESS_FILE] {
        let _ = fs::remove_file(folder.join(name));
    }
}
