//! The control socket. A connection carries one line of JSON each way.

use std::{
    convert::Infallible,
    fs::{self, DirBuilder, Permissions},
    io::{BufRead, BufReader, ErrorKind, Write},
    net::SocketAddr,
    os::unix::{
        fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt},
        net,
    },
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    time::{sleep, timeout},
};
use tracing::{debug, warn};

use crate::{
    actors::{Activity, Entry, ModelState},
    config::is_squatted,
};

const MAX_COMMAND_BYTES: u64 = 64 << 10;
/// How long either side waits for the other's line.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
pub enum Command {
    Status,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Status(Status),
    Error(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub pid: u32,
    pub uptime_seconds: u64,
    pub listen: SocketAddr,
    pub instruction_set: String,
    /// `starting`, `serving` or `draining`.
    pub health: String,
    pub models: Vec<ModelStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ModelStatus {
    pub name: String,
    pub aliases: Vec<String>,
    pub source: String,
    pub placement: String,
    #[serde(flatten)]
    pub state: State,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum State {
    Unloaded,
    Loading,
    Ready { formats: String, context: usize, weight_bytes: u64, activity: Activity },
    Failed { error: String },
}

impl From<Entry> for ModelStatus {
    fn from(Entry { name, aliases, source, placement, state, .. }: Entry) -> Self {
        let state = match state {
            ModelState::Unloaded => State::Unloaded,
            ModelState::Loading => State::Loading,
            ModelState::Failed(error) => State::Failed { error },
            ModelState::Ready(model) => State::Ready {
                formats: model.formats.clone(),
                context: model.context,
                weight_bytes: model.weight_bytes,
                activity: model.activity(),
            },
        };
        Self { name, aliases, source, placement, state }
    }
}

/// The daemon's end. Dropping it removes the socket.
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
    pub async fn serve(&self, answer: impl Fn(Command) -> Reply + Clone + 'static) -> Infallible {
        loop {
            match self.listener.accept().await {
                Ok((stream, _)) => {
                    let conversation = timeout(PATIENCE, converse(stream, answer.clone()));
                    actix::spawn(async {
                        if let Ok(Err(error)) = conversation.await {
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

async fn converse(mut stream: UnixStream, answer: impl Fn(Command) -> Reply) -> Result<()> {
    // The socket's mode is set just after it is bound, and someone may have connected in between.
    let user = stream.peer_cred()?.uid();
    ensure!(user == 0 || user == rustix::process::geteuid().as_raw(), "user {user} is not allowed");

    let mut line = Vec::new();
    tokio::io::BufReader::new(&mut stream).take(MAX_COMMAND_BYTES).read_until(b'\n', &mut line).await?;
    let reply =
        serde_json::from_slice(&line).map_or_else(|error| Reply::Error(format!("bad command: {error}")), answer);
    Ok(stream.write_all(&json_line(&reply)?).await?)
}

/// The client's end.
pub fn ask(path: &Path, command: &Command) -> Result<Reply> {
    let shown = path.display();
    let connected = if is_squatted(path) { Err(ErrorKind::NotFound.into()) } else { net::UnixStream::connect(path) };
    let mut stream = match connected {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
            bail!(
                "paced is not running: nothing listens on {shown}. Start it with `paced`, or name its socket with --socket"
            )
        }
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            bail!("no permission to use {shown}: run this as the daemon's user, or as root")
        }
        connected => connected.with_context(|| format!("cannot connect to {shown}"))?,
    };
    let mut line = String::new();
    stream.set_read_timeout(Some(PATIENCE))?;
    let exchange = stream.write_all(&json_line(command)?).and_then(|()| BufReader::new(stream).read_line(&mut line));
    exchange.with_context(|| format!("paced did not answer on {shown}"))?;
    serde_json::from_str(&line).with_context(|| format!("the answer on {shown} is not from this version of paced"))
}

fn json_line(message: &impl Serialize) -> Result<Vec<u8>> {
    Ok((serde_json::to_string(message)? + "\n").into_bytes())
}
