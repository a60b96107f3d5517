//! The daemon's end of the control socket.

use std::{
    convert::Infallible,
    fs::{self, DirBuilder, Permissions},
    io::ErrorKind,
    os::unix::{
        fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt},
        net,
    },
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::geteuid;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    time::{sleep, timeout},
};
use tracing::{debug, warn};

use super::{Command, PATIENCE, Reply, json_line};
use crate::config::is_squatted;

const MAX_COMMAND_BYTES: u64 = 64 << 10;

/// Dropping it removes the socket.
pub struct ControlSocket {
    listener: UnixListener,
    path: PathBuf,
    inode: u64,
}

impl ControlSocket {
    /// Replaces a socket that a dead daemon left, and nothing else.
    pub fn bind(path: &Path) -> Result<Self> {
        let bind = || {
            // Others may look in, so that their pacectl can tell a socket that is closed to them from none.
            DirBuilder::new().recursive(true).mode(0o755).create(path.parent().unwrap_or(path))?;
            ensure!(!is_squatted(path), "its folder belongs to another user, or others can write to it");
            remove_stale(path)?;
            let listener = UnixListener::bind(path)?;
            fs::set_permissions(path, Permissions::from_mode(0o600))?;
            Ok(Self { listener, path: path.to_owned(), inode: fs::metadata(path)?.ino() })
        };
        bind().with_context(|| format!("cannot make the control socket {}", path.display()))
    }

    /// It must be polled inside an actix system.
    pub async fn serve(&self, answer: impl AsyncFnOnce(Command) -> Reply + Clone + 'static) -> Infallible {
        loop {
            match self.listener.accept().await {
                Ok((stream, _)) => {
                    let conversation = converse(stream, answer.clone());
                    actix::spawn(async {
                        if let Err(error) = conversation.await {
                            debug!("a control connection failed: {error}");
                        }
                    });
                }
                Err(error) => {
                    warn!("cannot accept a control connection: {error}");
                    sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        if fs::metadata(&self.path).is_ok_and(|found| found.ino() == self.inode) {
            _ = fs::remove_file(&self.path);
        }
    }
}

fn remove_stale(path: &Path) -> Result<()> {
    let Ok(found) = fs::symlink_metadata(path) else { return Ok(()) };
    ensure!(found.file_type().is_socket(), "something that is not a socket is there");
    match net::UnixStream::connect(path) {
        Ok(_) => bail!("another paced is running on it; stop that one, or set `control_socket` (or --socket) for this"),
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Ok(fs::remove_file(path)?),
        Err(error) => Err(error.into()),
    }
}

async fn converse(mut stream: UnixStream, answer: impl AsyncFnOnce(Command) -> Reply) -> Result<()> {
    let mut line = Vec::new();
    timeout(PATIENCE, BufReader::new(&mut stream).take(MAX_COMMAND_BYTES).read_until(b'\n', &mut line)).await??;
    // The socket's mode is set just after it is bound, and someone may have connected in between.
    let is_allowed = [0, geteuid().as_raw()].contains(&stream.peer_cred()?.uid());
    let reply = match serde_json::from_slice(&line) {
        _ if !is_allowed => Reply::Error("only root and the daemon's user may use the control socket".to_owned()),
        Ok(command) => answer(command).await,
        Err(error) => Reply::Error(format!("bad command: {error}")),
    };
    Ok(timeout(PATIENCE, stream.write_all(&json_line(&reply)?)).await??)
}
