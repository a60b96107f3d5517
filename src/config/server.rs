//! The `[server]` table.

use std::{
    mem::replace,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Memory, default_socket,
    problem::Problem,
    schema::{applies_live, needs_restart},
    table::Table,
    text::{FromText, Text},
};

pub const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8080);

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct ServerKeys {
    /// Where to serve HTTP: an IP address or `localhost`, and a port.
    #[schemars(transform = needs_restart, extend("default" = "127.0.0.1:8080"))]
    listen: Option<Text<SocketAddr>>,
    /// Where pacectl connects. By default, a place that paced and pacectl both find.
    #[schemars(transform = needs_restart)]
    control_socket: Option<Text<PathBuf>>,
    /// A file with one API key on each line. Needed to listen beyond loopback.
    #[schemars(transform = applies_live)]
    api_keys_file: Option<Text<PathBuf>>,
    /// Allows listening beyond loopback without keys.
    #[schemars(transform = applies_live, extend("default" = false))]
    allow_anonymous: Option<bool>,
    /// For the weights and KV caches of all models: a size such as "24GiB", or a share of what the process may use.
    #[schemars(transform = applies_live, extend("default" = "80%"))]
    memory: Option<Text<Memory>>,
    /// How long a stop waits for running requests.
    #[schemars(transform = applies_live, extend("default" = "30s"))]
    drain_timeout: Option<Text<Duration>>,
    /// A larger body gets 413.
    #[schemars(transform = applies_live, extend("default" = "32MiB"))]
    max_request_size: Option<Text<ByteSize>>,
    /// Web pages that may call the API, such as "https://chat.example.com", or "*".
    #[schemars(transform = applies_live, extend("default" = []))]
    cors_origins: Option<Vec<Text<Origin>>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ServerConfig {
    pub listen: SocketAddr,
    pub control_socket: PathBuf,
    pub api_keys_file: Option<PathBuf>,
    pub allow_anonymous: bool,
    pub memory: Memory,
    /// How long a stop waits for running requests.
    pub drain_timeout: Duration,
    pub max_request_size: u64,
    /// Each is `*`, or as a browser sends it: in lower case, with no slash at the end.
    pub cors_origins: Vec<String>,
}

impl Default for ServerConfig {
    fn default() -> Self {
        Self {
            listen: DEFAULT_LISTEN,
            control_socket: default_socket(),
            api_keys_file: None,
            allow_anonymous: false,
            memory: Memory::Percent(80.0),
            drain_timeout: Duration::from_secs(30),
            max_request_size: 32 << 20,
            cors_origins: Vec::new(),
        }
    }
}

impl ServerConfig {
    /// Whether other machines could use the models without a key, though nobody asked for that.
    pub fn is_exposed(&self) -> bool {
        !self.listen.ip().to_canonical().is_loopback() && self.api_keys_file.is_none() && !self.allow_anonymous
    }

    /// Sets the keys that only a restart can change back to their `running` values, and names those that differed.
    pub fn keep_bound(&mut self, running: &Self) -> Vec<String> {
        let moved = [
            ("listen", replace(&mut self.listen, running.listen) != running.listen),
            (
                "control_socket",
                replace(&mut self.control_socket, running.control_socket.clone()) != running.control_socket,
            ),
        ];
        moved.into_iter().filter(|&(_, has_moved)| has_moved).map(|(key, _)| key.to_owned()).collect()
    }

    pub(super) fn read(table: &Table) -> Result<Self, Problem> {
        let (keys, default) = (table.read::<ServerKeys>()?, Self::default());
        let resolve = |Text(path): Text<PathBuf>| table.resolve(&path);
        let server = Self {
            listen: keys.listen.map_or(default.listen, |Text(address)| address),
            control_socket: keys.control_socket.map_or(default.control_socket, resolve),
            api_keys_file: keys.api_keys_file.map(resolve),
            allow_anonymous: keys.allow_anonymous.unwrap_or(default.allow_anonymous),
            memory: keys.memory.map_or(default.memory, |Text(memory)| memory),
            drain_timeout: keys.drain_timeout.map_or(default.drain_timeout, |Text(duration)| duration),
            max_request_size: keys.max_request_size.map_or(default.max_request_size, |Text(size)| size.0),
            cors_origins: keys.cors_origins.into_iter().flatten().map(|Text(Origin(origin))| origin).collect(),
        };
        match table.span_of("listen").filter(|_| server.is_exposed()) {
            Some(span) => Err(Problem::new(span, "listening beyond loopback needs API keys")
                .help("set `api_keys_file`, or `allow_anonymous = true` to serve anyone who can connect")),
            None => Ok(server),
        }
    }
}

struct Origin(String);

impl FromText for Origin {
    fn from_text(text: &str) -> Result<Self> {
        let origin = text.trim_end_matches('/').to_ascii_lowercase();
        let is_host = |host: &str| host.chars().all(|c| c.is_ascii_graphic() && !"/*".contains(c));
        let is_origin = origin == "*" || origin.split_once("://").is_some_and(|(_, host)| is_host(host));
        ensure!(is_origin, "{text:?} is neither \"*\" nor an origin, such as \"https://chat.example.com\"");
        Ok(Self(origin))
    }
}
