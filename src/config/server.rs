//! The `[server]` table.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Result, ensure};

use super::{
    default_socket,
    table::{Problem, Table},
    values::{Memory, parse_address, parse_duration, parse_size},
};

pub const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8080);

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

    pub(super) fn read(mut table: Table) -> Result<Self, Problem> {
        let default = Self::default();
        let parse_origins = |origins: Vec<String>| origins.iter().map(|origin| parse_origin(origin)).collect();
        let server = Self {
            listen: table.parsed("listen", parse_address)?.unwrap_or(default.listen),
            control_socket: table.path("control_socket")?.unwrap_or(default.control_socket),
            api_keys_file: table.path("api_keys_file")?,
            allow_anonymous: table.value("allow_anonymous")?.unwrap_or(default.allow_anonymous),
            memory: table.parsed("memory", str::parse)?.unwrap_or(default.memory),
            drain_timeout: table.parsed("drain_timeout", parse_duration)?.unwrap_or(default.drain_timeout),
            max_request_size: table.parsed("max_request_size", parse_size)?.unwrap_or(default.max_request_size),
            cors_origins: table.checked("cors_origins", parse_origins)?.unwrap_or(default.cors_origins),
        };
        table.refuse_unknown_keys()?;
        match table.span_of("listen").filter(|_| server.is_exposed()) {
            Some(span) => Err(Problem::new(span, "listening beyond loopback needs API keys")
                .help("set `api_keys_file`, or `allow_anonymous = true` to serve anyone who can connect")),
            None => Ok(server),
        }
    }
}

fn parse_origin(text: &str) -> Result<String> {
    let origin = text.trim().trim_end_matches('/').to_ascii_lowercase();
    let is_host = |host: &str| host.chars().all(|c| c.is_ascii_graphic() && !"/*".contains(c));
    let is_origin = origin == "*" || origin.split_once("://").is_some_and(|(_, host)| is_host(host));
    ensure!(is_origin, "{text:?} is neither \"*\" nor an origin, such as \"https://chat.example.com\"");
    Ok(origin)
}
