//! Just enough of a client.

use std::{
    io::{BufRead, BufReader, Lines, Write},
    net::TcpStream,
};

use serde_json::{Value, json};
use ureq::{
    Agent, Body, BodyReader,
    http::{HeaderMap, Request, Response},
};

use crate::{
    COMPLETIONS, completion, merged,
    support::{Daemon, PATIENCE, wait_for},
};

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub json: Value,
}

impl Reply {
    /// The message of an error with this status, in OpenAI's shape.
    #[track_caller]
    pub fn error(&self, status: u16) -> &str {
        assert_eq!(self.status, status, "{}", self.json);
        assert_eq!(self.headers["content-type"], "application/json");
        let error = self.json["error"].as_object().unwrap();
        assert!(error.keys().eq(["message", "type", "param", "code"]));
        error["message"].as_str().unwrap()
    }
}

/// Yields each chunk up to `[DONE]`. Dropping it hangs up.
pub struct Stream(pub Lines<BufReader<BodyReader<'static>>>);

impl Iterator for Stream {
    type Item = Value;

    fn next(&mut self) -> Option<Value> {
        let data = self.0.find_map(|line| Some(line.unwrap().strip_prefix("data: ")?.to_owned()));
        let data = data.expect("the stream ended without [DONE]");
        (data != "[DONE]").then(|| serde_json::from_str(&data).unwrap())
    }
}

/// The text that `chunks` of either route add up to for one choice.
pub fn joined(chunks: &[Value], index: usize) -> String {
    let choices = chunks.iter().flat_map(|chunk| chunk["choices"].as_array().unwrap());
    let own = choices.filter(|choice| choice["index"] == index);
    own.map(|choice| choice["text"].as_str().or(choice["delta"]["content"].as_str()).unwrap()).collect()
}

impl Daemon {
    fn open(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Response<Body> {
        let config = Agent::config_builder().http_status_as_error(false).proxy(None).timeout_global(Some(PATIENCE));
        let request = Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let agent = config.build().new_agent();
        if body.is_empty() { agent.run(request.body(()).unwrap()) } else { agent.run(request.body(body).unwrap()) }
            .unwrap()
    }

    pub fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Reply {
        let (head, body) = self.open(method, path, headers, body).into_parts();
        let json = serde_json::from_reader(BufReader::new(body.into_reader())).unwrap_or_default();
        Reply { status: head.status.as_u16(), headers: head.headers, json }
    }

    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, &[], "")
    }

    pub fn text(&self, path: &str) -> String {
        self.open("GET", path, &[], "").into_body().read_to_string().unwrap()
    }

    /// Returns once the new config, which is as in `Setup::config`, is in force.
    pub fn reload(&self, config: &str) {
        self.rewrite(config);
        assert!(self.pacectl(&["reload"]).status.success());
    }

    pub fn post(&self, path: &str, request: &Value) -> Reply {
        self.send("POST", path, &[("content-type", "application/json")], &request.to_string())
    }

    /// Posts a request that must succeed.
    #[track_caller]
    pub fn ask(&self, path: &str, request: &Value) -> Value {
        let reply = self.post(path, request);
        assert_eq!(reply.status, 200, "{}", reply.json);
        reply.json
    }

    /// The first choice for `completion(fields)`.
    #[track_caller]
    pub fn complete(&self, fields: Value) -> Value {
        self.ask(COMPLETIONS, &completion(fields))["choices"][0].take()
    }

    /// Returns once the headers have come.
    #[track_caller]
    pub fn stream(&self, path: &str, request: &Value) -> Stream {
        let request = merged(request.clone(), json!({ "stream": true })).to_string();
        let (head, mut body) = self.open("POST", path, &[], &request).into_parts();
        assert_eq!(head.status, 200, "{}", body.read_to_string().unwrap());
        assert_eq!(head.headers["content-type"], "text/event-stream");
        Stream(BufReader::new(body.into_reader()).lines())
    }

    /// Posts a request and reads nothing. Dropping the connection hangs up.
    pub fn post_and_hold(&self, path: &str, request: &Value) -> TcpStream {
        let body = request.to_string();
        let mut connection = TcpStream::connect(&self.address).unwrap();
        let head = format!("POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n", body.len());
        connection.write_all((head + &body).as_bytes()).unwrap();
        connection
    }

    /// A figure from the first model's status.
    pub fn figure(&self, name: &str) -> u64 {
        self.status()["models"][0]["activity"][name].as_u64().unwrap()
    }

    pub fn wait_until(&self, figure: &str, holds: impl Fn(u64) -> bool) {
        wait_for(figure, || holds(self.figure(figure)).then_some(()));
    }
}
