//! The client's end of the control socket.

use std::{
    io::{BufRead, BufReader, ErrorKind, Write},
    os::unix::net::UnixStream,
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};

use super::{Command, PATIENCE, ReloadOutcome, Reply, Status, json_line};
use crate::config::is_squatted;

const FOREIGN: &str = "the answer is not from this version of paced; restart the daemon after an upgrade";

pub fn status(socket: &Path) -> Result<Status> {
    let Reply::Status(status) = ask(socket, &Command::Status)? else { bail!(FOREIGN) };
    Ok(status)
}

pub fn reload(socket: &Path) -> Result<ReloadOutcome> {
    let Reply::Reload(outcome) = ask(socket, &Command::Reload)? else { bail!(FOREIGN) };
    Ok(outcome)
}

pub fn load(socket: &Path, model: &str) -> Result<()> {
    ask(socket, &Command::Load { model: model.to_owned() }).map(drop)
}

pub fn unload(socket: &Path, model: &str) -> Result<()> {
    ask(socket, &Command::Unload { model: model.to_owned() }).map(drop)
}

fn ask(socket: &Path, command: &Command) -> Result<Reply> {
    let (mut stream, mut line) = (connect(socket)?, String::new());
    // The other commands can wait for a download, however long it takes.
    stream.set_read_timeout(matches!(command, Command::Status).then_some(PATIENCE))?;
    let exchange = stream.write_all(&json_line(command)?).and_then(|()| BufReader::new(stream).read_line(&mut line));
    exchange.with_context(|| format!("paced did not answer on {}", socket.display()))?;
    ensure!(!line.is_empty(), "paced stopped before it answered");
    match serde_json::from_str(&line).context(FOREIGN)? {
        Reply::Error(error) => bail!(error),
        reply => Ok(reply),
    }
}

fn connect(socket: &Path) -> Result<UnixStream> {
    let shown = socket.display();
    match if is_squatted(socket) { Err(ErrorKind::NotFound.into()) } else { UnixStream::connect(socket) } {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => bail!(
            "paced is not running: nothing listens on {shown}\n\
             Start it with `systemctl start paced` or `paced`, or name its socket with --socket."
        ),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            bail!("no permission to use {shown}: run this with sudo, or as the daemon's user")
        }
        connected => connected.with_context(|| format!("cannot connect to {shown}")),
    }
}
