//! Answers the commands that come over the control socket.

use std::{net::SocketAddr, process, time::Instant};

use actix::Addr;

use super::reload::Reloader;
use crate::{
    actors::{Directory, Health, Load, Supervisor, Unload},
    api::control::{Command, Reply, Status},
    kernels::Isa,
};

#[derive(Clone)]
pub struct Desk {
    pub started: Instant,
    pub listen: SocketAddr,
    pub isa: Isa,
    pub directory: Directory,
    pub supervisor: Addr<Supervisor>,
    pub reloader: Reloader,
}

impl Desk {
    pub async fn answer(self, command: Command) -> Reply {
        let done = match command {
            Command::Status => return Reply::Status(self.status()),
            Command::Reload => return Reply::Reload(self.reloader.reload().await),
            Command::Load { model } => self.supervisor.send(Load(model)).await,
            Command::Unload { model } => self.supervisor.send(Unload(model)).await,
        };
        done.unwrap_or_else(|_| Err("paced is stopping".to_owned())).map_or_else(Reply::Error, |()| Reply::Done {})
    }

    fn status(&self) -> Status {
        let health = match self.directory.health() {
            Health::Starting => "starting",
            Health::Serving => "serving",
            Health::Draining => "draining",
        };
        Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            pid: process::id(),
            uptime_seconds: self.started.elapsed().as_secs(),
            listen: self.listen,
            instruction_set: self.isa.to_string(),
            health: health.to_owned(),
            memory: self.directory.memory(),
            reload: self.reloader.subscribe().borrow().clone(),
            models: self.directory.entries().into_iter().map(Into::into).collect(),
        }
    }
}
