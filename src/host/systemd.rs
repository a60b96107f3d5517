//! What systemd hands to a service, and the way back. Without systemd, all of this does nothing.

use std::{env, io, net::TcpListener, time::Duration};

use anyhow::{Context, Result, ensure};
use listenfd::ListenFd;
use sd_notify::NotifyState;
use tracing::debug;

/// The socket of socket activation. It edits the environment, so it must run before any thread starts.
pub fn inherited_listener() -> Result<Option<TcpListener>> {
    let mut sockets = ListenFd::from_env();
    let count = sockets.len();
    ensure!(count <= 1, "systemd passed {count} sockets, and paced takes one: put an empty ListenStream= before yours");
    sockets.take_tcp_listener(0).context("the socket from systemd must be ListenStream= with a TCP address")
}

/// Whether standard error leads to the journal. The variable alone could have been inherited.
pub fn is_logging_to_journal() -> bool {
    let stream = rustix::fs::fstat(io::stderr()).map(|found| format!("{}:{}", found.st_dev, found.st_ino));
    env::var("JOURNAL_STREAM").is_ok_and(|journal| stream == Ok(journal))
}

pub fn is_listening() -> bool {
    env::var_os("NOTIFY_SOCKET").is_some()
}

/// How long systemd waits for a sign of life.
pub fn watchdog_timeout() -> Option<Duration> {
    sd_notify::watchdog_enabled()
}

pub fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        debug!("cannot notify systemd: {error}");
    }
}
