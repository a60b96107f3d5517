//! The daemon's life: bind, load, serve, drain.

use std::{
    future,
    mem::ManuallyDrop,
    net::{SocketAddr, TcpListener},
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Error, Result, anyhow};
use tokio::{
    select,
    signal::unix::{Signal, SignalKind, signal},
    time::timeout,
};
use tracing::{info, warn};

use super::{desk::Desk, reload::Reloader, service::Service};
use crate::{
    actors::{Directory, Drain, ModelState, Supervisor},
    api::{self, control::ControlSocket},
    config::Config,
    host::systemd,
    kernels::Isa,
};

/// After the drain, how long clients have to read the rest of their replies.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);
/// Signals this close together count as one: `timeout`, for one, signals a process and then its whole group.
const REPEAT_WINDOW: Duration = Duration::from_millis(50);

/// What to do when a model fails to load.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnFailure {
    KeepServing,
    Exit,
}

/// `config` was read from `file`, if there is one.
pub fn run(file: Option<&Path>, config: &Config, on_failure: OnFailure) -> Result<()> {
    let inherited = systemd::inherited_listener()?;
    // Dropping the runtime would wait for any download or load that is under way.
    ManuallyDrop::new(actix::System::new()).block_on(serve(file, config, inherited, on_failure))
}

async fn serve(
    file: Option<&Path>,
    config: &Config,
    inherited: Option<TcpListener>,
    on_failure: OnFailure,
) -> Result<()> {
    let (started, isa, mut signals) = (Instant::now(), Isa::detect()?, StopSignals::listen()?);
    let hangups = signal(SignalKind::hangup())?;
    let is_inherited = inherited.is_some();
    let listener = inherited.map_or_else(|| bind(config.server.listen), Ok)?;
    let listen = listener.local_addr()?;
    let control = ControlSocket::bind(&config.server.control_socket)?;

    let access = api::LiveAccess::new(&config.server, listen)?;
    api::install_metrics();
    let (supervisor, directory) = Supervisor::launch(config)?;
    let reloader = Reloader::start(file, config, supervisor.clone(), access.clone());
    actix::spawn(reload_on(hangups, reloader.clone()));
    let http = api::serve(listener, directory.clone(), access)?;
    let (http_handle, mut http) = (http.handle(), actix::spawn(http));
    info!("listening on http://{listen}");

    let reloads = reloader.subscribe();
    let service = Service { listen, supervisor: supervisor.clone(), directory: directory.clone(), reloads };
    let desk = Desk {
        started,
        listen,
        isa,
        directory: directory.clone(),
        supervisor: supervisor.clone(),
        reloader: reloader.clone(),
    };
    let drain = async {
        let patience = humantime::format_duration(reloader.drain_timeout());
        info!("stopping: running requests have {patience} to finish, unless another signal comes");
        if is_inherited {
            // systemd keeps the socket open, so new connections can wait there for the next daemon.
            http_handle.pause().await;
        }
        supervisor.send(Drain).await.context("cannot drain")?;
        if timeout(FLUSH_TIMEOUT, http_handle.stop(true)).await.is_err() {
            warn!("closing connections that are still open");
        }
        Ok(())
    };
    let life = async {
        select! {
            () = signals.next() => {}
            error = load_failure(&directory), if on_failure == OnFailure::Exit => return Err(error),
            outcome = &mut http => return outcome?.context("the HTTP server failed"),
        }
        select! {
            outcome = drain => outcome,
            () = signals.another() => Err(anyhow!("stopped before running requests had finished")),
        }
    };
    select! {
        outcome = life => outcome,
        never = control.serve(move |command| desk.answer(command)) => match never {},
        never = service.report() => match never {},
    }
}

fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address)
        .with_context(|| format!("cannot listen on {address} (`listen`, or --listen, chooses the address)"))
}

async fn reload_on(mut hangups: Signal, reloader: Reloader) {
    while hangups.recv().await.is_some() {
        let reloader = reloader.clone();
        actix::spawn(async move { reloader.reload().await });
    }
}

/// Never ends if every model loads.
async fn load_failure(directory: &Directory) -> Error {
    for entry in directory.entries() {
        if let Some(ModelState::Failed(cause)) = directory.find_settled(&entry.name).await.map(|entry| entry.state) {
            return anyhow!(cause);
        }
    }
    future::pending().await
}

struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    fn listen() -> Result<Self> {
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    async fn next(&mut self) {
        select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }

    async fn another(&mut self) {
        let repeats_end = Instant::now() + REPEAT_WINDOW;
        self.next().await;
        while Instant::now() < repeats_end {
            self.next().await;
        }
    }
}
