//! The chat's side of the daemon's HTTP API.

use std::{
    fmt,
    io::{BufRead, BufReader},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::{
        atomic::{AtomicBool, Ordering},
        mpsc::{self, RecvTimeoutError, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Error, Result, anyhow, bail};
use serde_json::Value;
use ureq::{
    Agent, AsSendBody, Body,
    http::{Method, Request, StatusCode, header, request::Builder},
};

use crate::api::control;

/// How long Ctrl-C may go unnoticed.
const POLL: Duration = Duration::from_millis(50);

pub struct Client {
    socket: PathBuf,
    key: Option<String>,
}

pub enum Ending {
    Whole(Summary),
    Stopped,
}

#[derive(Default)]
pub struct Summary {
    usage: Value,
    is_cut_short: bool,
    first_token: Option<Duration>,
    total: Duration,
}

impl Client {
    /// Tries the key, so that a wrong one shows before anything is typed.
    pub fn connect(socket: &Path, key: Option<String>) -> Result<Self> {
        let client = Self { socket: socket.to_owned(), key };
        send(client.request(Method::GET, "/v1/models")?, ())?;
        Ok(client)
    }

    /// Hands each piece of the reply to `show`, until it ends or `stop` is raised.
    pub fn stream(&self, body: &Value, stop: &AtomicBool, mut show: impl FnMut(&str) -> Result<()>) -> Result<Ending> {
        let (request, body) = (self.request(Method::POST, "/v1/chat/completions")?, body.to_string());
        let (started, mut summary) = (Instant::now(), Summary::default());
        let (sender, chunks) = mpsc::channel();
        // A read cannot be interrupted, and waits for as long as a model loads.
        thread::spawn(move || relay(request, body, &sender).map_err(|error| sender.send(Err(error))));
        while !stop.load(Ordering::Relaxed) {
            let chunk = match chunks.recv_timeout(POLL) {
                Ok(Ok(Value::Null)) | Err(RecvTimeoutError::Timeout) => continue,
                Ok(chunk) => chunk?,
                Err(RecvTimeoutError::Disconnected) => {
                    return Ok(Ending::Whole(Summary { total: started.elapsed(), ..summary }));
                }
            };
            let choice = &chunk["choices"][0];
            show(choice["delta"]["content"].as_str().unwrap_or_default())?;
            summary.first_token.get_or_insert_with(|| started.elapsed());
            summary.is_cut_short |= choice["finish_reason"] == "length";
            summary.usage = chunk["usage"].clone();
        }
        Ok(Ending::Stopped)
    }

    /// Asks for the address each time, as a restart may have changed it.
    fn request(&self, method: Method, path: &str) -> Result<Builder> {
        let address = reachable(control::status(&self.socket)?.listen);
        let request = Request::builder().method(method).uri(format!("http://{address}{path}"));
        let authorize =
            |request: Builder, key: &String| request.header(header::AUTHORIZATION, format!("Bearer {}", key.trim()));
        Ok(self.key.iter().fold(request, authorize))
    }
}

fn reachable(mut address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    address
}

fn send(request: Builder, body: impl AsSendBody) -> Result<Body> {
    let request = request.body(body).context("the API key cannot be sent in a header")?;
    let (uri, agent) = (request.uri().clone(), Agent::config_builder().http_status_as_error(false).proxy(None));
    let response = agent.build().new_agent().run(request).with_context(|| format!("cannot reach {uri}"))?;
    match response.status() {
        StatusCode::OK => Ok(response.into_body()),
        StatusCode::UNAUTHORIZED => bail!("paced needs a valid API key: set PACED_API_KEY, or use --key-file"),
        status => {
            let reply: Value = serde_json::from_reader(response.into_body().into_reader()).unwrap_or_default();
            Err(error_in(&reply).unwrap_or_else(|| anyhow!("{uri} answered {status}")))
        }
    }
}

/// Passes on a stream's chunks, and null for its other lines.
/// Once nobody takes them it hangs up, which cancels the request.
fn relay(request: Builder, body: String, chunks: &Sender<Result<Value>>) -> Result<()> {
    for line in BufReader::new(send(request, body)?.into_reader()).lines() {
        let chunk = match line.context("the reply broke off")?.strip_prefix("data: ") {
            Some("[DONE]") => return Ok(()),
            Some(data) => serde_json::from_str(data)?,
            None => Value::Null,
        };
        chunks.send(error_in(&chunk).map_or(Ok(chunk), Err))?;
    }
    bail!("the reply broke off")
}

fn error_in(reply: &Value) -> Option<Error> {
    let message = reply["error"]["message"].as_str()?;
    let is_too_long = reply["error"]["code"] == "context_length_exceeded";
    Some(anyhow!("{message}{}", if is_too_long { "; say less, or /reset" } else { "" }))
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let count = |pointer| self.usage.pointer(pointer).and_then(Value::as_u64).unwrap_or(0);
        let (generated, first_token) = (count("/completion_tokens"), self.first_token.unwrap_or(self.total));
        write!(out, "{generated} token{}", if generated == 1 { "" } else { "s" })?;
        if generated > 1 {
            write!(out, " at {:.1} tokens/s", (generated - 1) as f64 / (self.total - first_token).as_secs_f64())?;
        }
        let (prompt, cached) = (count("/prompt_tokens"), count("/prompt_tokens_details/cached_tokens"));
        write!(out, "; prompt of {prompt} ({cached} cached) in {:.2} s", first_token.as_secs_f64())?;
        out.write_str(if self.is_cut_short { "; cut short by the token limit" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_daemon_on_every_address_is_reached_through_loopback() {
        for (bound, used) in [("0.0.0.0:80", "127.0.0.1:80"), ("[::]:80", "[::1]:80"), ("192.0.2.1:80", "192.0.2.1:80")]
        {
            assert_eq!(reachable(bound.parse().unwrap()).to_string(), used);
        }
    }
}
