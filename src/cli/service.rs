//! Keeps systemd informed: the daemon's phase, a line of status, the watchdog, and time-outs.

use std::{convert::Infallible, future, net::SocketAddr, time::Duration};

use actix::Addr;
use sd_notify::NotifyState;
use tokio::{select, sync::watch, time::timeout};

use super::terminal::printable;
use crate::{
    actors::{Directory, Entry, Health, ModelState, Pulse, Supervisor},
    api::control::{ReloadOutcome, ReloadState},
    host::{progress, systemd},
};

/// How often to ask for more time, while systemd is counting it.
const EXTENSION_INTERVAL: Duration = Duration::from_millis(500);
/// Five minutes: longer than a stalled download retries, so that its model fails alone and the service still starts.
const LOAD_EXTENSION: NotifyState = NotifyState::ExtendTimeoutUsec(300_000_000);
const DRAIN_EXTENSION: NotifyState = NotifyState::ExtendTimeoutUsec(60_000_000);
/// More names than this would not fit on a line of `systemctl status`.
const MAX_NAMES: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Starting,
    Serving,
    Reloading,
    Stopping,
}

pub struct Service {
    pub listen: SocketAddr,
    pub supervisor: Addr<Supervisor>,
    pub directory: Directory,
    pub reloads: watch::Receiver<ReloadState>,
}

impl Service {
    pub async fn report(self) -> Infallible {
        if !systemd::is_listening() {
            return future::pending().await;
        }
        let (phase, phases) = watch::channel(Phase::Starting);
        select! {
            biased;
            never = beat(self.supervisor.clone(), phases) => never,
            never = self.announce(phase) => never,
        }
    }

    async fn announce(mut self, phase: watch::Sender<Phase>) -> Infallible {
        let (mut announced, mut reloads_seen) = (String::new(), 0);
        loop {
            let before = *phase.borrow();
            let ReloadState { count, in_progress, .. } = *self.reloads.borrow();
            // A reload may have begun and ended since the last look.
            let now = self.phase_after(before, in_progress || count > reloads_seen);
            let status = self.status(now);
            if now != before {
                systemd::notify(&[transition(now), vec![NotifyState::Status(&status)]].concat());
                phase.send_replace(now);
            } else if status != announced {
                systemd::notify(&[NotifyState::Status(&status)]);
            }
            (announced, reloads_seen) = (status, count);
            if now != before {
                continue;
            }
            select! {
                () = self.directory.changed() => {}
                Ok(()) = self.reloads.changed() => {}
            }
        }
    }

    fn phase_after(&self, before: Phase, is_reloading: bool) -> Phase {
        match self.directory.health() {
            Health::Draining => Phase::Stopping,
            Health::Starting if before == Phase::Starting => Phase::Starting,
            _ if before != Phase::Starting && is_reloading => Phase::Reloading,
            _ => Phase::Serving,
        }
    }

    /// Such as `Serving on 127.0.0.1:8080; ready: a, b; failed: c`.
    fn status(&self, phase: Phase) -> String {
        let activity = match phase {
            Phase::Starting => "Starting",
            Phase::Serving => "Serving",
            Phase::Reloading => "Reloading",
            Phase::Stopping => return "Stopping: running requests are finishing".to_owned(),
        };
        let mut parts = vec![format!("{activity} on {}", self.listen)];
        let entries = self.directory.entries();
        for state in ["ready", "loading", "unloaded", "failed"] {
            let names: Vec<_> =
                entries.iter().filter(|entry| describe(entry) == state).map(|entry| &*entry.name).collect();
            match names.len() {
                0 => {}
                1..=MAX_NAMES => parts.push(format!("{state}: {}", names.join(", "))),
                count => parts.push(format!("{state}: {count} models")),
            }
        }
        if !self.reloads.borrow().last.as_ref().is_none_or(ReloadOutcome::is_ok) {
            parts.push("the last reload failed (see pacectl status)".to_owned());
        }
        printable(&parts.join("; "))
    }
}

fn transition(phase: Phase) -> Vec<NotifyState<'static>> {
    match phase {
        Phase::Starting => vec![],
        Phase::Serving => vec![NotifyState::Ready],
        Phase::Reloading => [NotifyState::Reloading].into_iter().chain(NotifyState::monotonic_usec_now()).collect(),
        Phase::Stopping => vec![NotifyState::Stopping, DRAIN_EXTENSION],
    }
}

fn describe(entry: &Entry) -> &'static str {
    match entry.state {
        ModelState::Ready(_) => "ready",
        ModelState::Loading => "loading",
        ModelState::Unloaded => "unloaded",
        ModelState::Failed(_) => "failed",
    }
}

/// Every sign of life waits for a `Pulse`, so a step that never ends silences them all.
async fn beat(supervisor: Addr<Supervisor>, mut phases: watch::Receiver<Phase>) -> Infallible {
    let watchdog = systemd::watchdog_timeout();
    while supervisor.send(Pulse).await.is_ok() {
        if watchdog.is_some() {
            systemd::notify(&[NotifyState::Watchdog]);
        }
        let phase = *phases.borrow_and_update();
        match phase {
            Phase::Starting | Phase::Reloading if progress::take() => systemd::notify(&[LOAD_EXTENSION]),
            Phase::Stopping => systemd::notify(&[DRAIN_EXTENSION]),
            _ => {}
        }
        let feeding = watchdog.map_or(Duration::MAX, |limit| limit / 4);
        let pause = if phase == Phase::Serving { feeding } else { feeding.min(EXTENSION_INTERVAL) };
        _ = timeout(pause, phases.changed()).await;
    }
    future::pending().await
}
