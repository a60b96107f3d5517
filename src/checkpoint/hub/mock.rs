//! A hub on loopback that serves the repository `o/r`, and misbehaves on request.

use std::{
    collections::{BTreeMap, VecDeque},
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex, MutexGuard},
    thread,
};

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use sha1::Sha1;
use sha2::{Digest, Sha256};

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const PAGE_LEN: usize = 4;

/// What to do in place of answering one request for weights.
#[derive(Clone)]
pub enum Fault {
    Status(u16),
    /// Closes the connection after this much of the body.
    Drop(usize),
    /// Falls silent after this much of the body.
    Stall(usize),
    IgnoreRange,
    Corrupt,
    RedirectTo(String),
}

#[derive(Clone, Debug)]
pub struct Request {
    pub path: String,
    pub start: usize,
    pub authorization: Option<String>,
}

#[derive(Default)]
pub struct State {
    pub commit: String,
    pub files: BTreeMap<String, Vec<u8>>,
    pub faults: VecDeque<Fault>,
    pub requests: Vec<Request>,
    /// Where links to further pages lead.
    pub pages_at: String,
}

#[derive(Clone)]
pub struct MockHub {
    pub endpoint: String,
    state: Arc<Mutex<State>>,
}

impl MockHub {
    pub fn start(host: &str, files: &[(&str, &[u8])]) -> Self {
        let listener = TcpListener::bind((host, 0)).unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let files = files.iter().map(|&(name, content)| (name.to_owned(), content.to_vec())).collect();
        let state = State { commit: COMMIT.into(), files, pages_at: endpoint.clone(), ..State::default() };
        let hub = Self { endpoint, state: Arc::new(Mutex::new(state)) };
        let server = hub.clone();
        thread::spawn(move || listener.incoming().flatten().for_each(|stream| server.serve(&stream)));
        hub
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn serve(&self, mut stream: &TcpStream) {
        let head: Vec<_> =
            BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let header = |start: &str| head.iter().find_map(|line| line.strip_prefix(start));
        let Some(target) = header("GET ").and_then(|line| line.split(' ').next()) else { return };
        let request = Request {
            path: percent_decode_str(target).decode_utf8_lossy().into_owned(),
            start: header("range: bytes=").map_or(0, |range| range.trim_end_matches('-').parse().unwrap()),
            authorization: header("authorization: ").map(str::to_owned),
        };

        let mut state = self.state();
        state.requests.push(request.clone());
        let fault = state.faults.pop_front_if(|_| is_weights(&request.path));
        let (status, header, body) = state.answer(&request, fault.as_ref());
        drop(state);
        let head =
            format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n{header}\r\n", body.len());
        let sent = if let Some(Fault::Drop(count) | Fault::Stall(count)) = fault { count } else { body.len() };
        _ = stream.write_all(&[head.as_bytes(), &body[..sent]].concat());
        if let Some(Fault::Stall(_)) = fault {
            _ = stream.read(&mut [0]);
        }
    }
}

impl State {
    fn answer(&self, request: &Request, fault: Option<&Fault>) -> (u16, String, Vec<u8>) {
        let Request { path, start, .. } = request;
        let tree = format!("/api/models/o/r/tree/{}?recursive=true", self.commit);
        if path == "/api/models/o/r/revision/main" {
            return (200, String::new(), json!({"sha": self.commit}).to_string().into());
        }
        if let Some(cursor) = path.strip_prefix(&tree) {
            let first = cursor.strip_prefix("&cursor=").map_or(0, |cursor| cursor.parse().unwrap());
            let page = self.files.iter().skip(first).take(PAGE_LEN).map(|(name, content)| entry(name, content));
            let link = format!("link: <{}{tree}&cursor={}>; rel=\"next\"\r\n", self.pages_at, first + PAGE_LEN);
            let link = if first + PAGE_LEN < self.files.len() { link } else { String::new() };
            return (200, link, Value::from_iter(page).to_string().into());
        }
        let name = path.strip_prefix(&format!("/o/r/resolve/{}/", self.commit));
        match (name.and_then(|name| self.files.get(name)), fault) {
            (None, _) => (404, String::new(), Vec::new()),
            (_, Some(Fault::Status(status))) => (*status, String::new(), Vec::new()),
            (_, Some(Fault::RedirectTo(host))) => (302, format!("location: {host}{path}\r\n"), Vec::new()),
            (Some(content), Some(Fault::Corrupt)) => (200, String::new(), vec![0; content.len()]),
            (Some(content), _) if *start == 0 || matches!(fault, Some(Fault::IgnoreRange)) => {
                (200, String::new(), content.clone())
            }
            (Some(content), _) => {
                let range = format!("content-range: bytes {start}-{}/{}\r\n", content.len() - 1, content.len());
                (206, range, content[*start..].to_vec())
            }
        }
    }
}

pub fn is_weights(name: &str) -> bool {
    name.ends_with(".safetensors") || name.ends_with(".gguf")
}

fn entry(name: &str, content: &[u8]) -> Value {
    let oid = hex::encode(Sha1::digest([format!("blob {}\0", content.len()).as_bytes(), content].concat()));
    let lfs = is_weights(name).then(|| json!({"oid": hex::encode(Sha256::digest(content))}));
    json!({"type": "file", "path": name, "size": content.len(), "oid": oid, "lfs": lfs})
}
