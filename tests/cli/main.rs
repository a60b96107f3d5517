//! `paced` and `pacectl`, run as an operator runs them.

mod check;
mod control;
mod files;
mod reload;
mod saves;
#[path = "../support/mod.rs"]
mod support;

use std::{
    fs::{self, File},
    io::{Read, Write},
    net::TcpListener,
    os::unix::fs::symlink,
    path::PathBuf,
    process::{Child, Command, Output, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use support::{Daemon, SOURCE, smol, tiny, wait_for};
use tempfile::TempDir;

const SERVER: &str = "[server]\nlisten = '127.0.0.1:0'\ncontrol_socket = 'run/control.sock'\n";
const ONE_SOURCE: [&str; 4] = ["--listen", "127.0.0.1:0", "--socket", "run/control.sock"];

/// The config of `Site::with_tiny_model`.
fn config(keys: &str) -> String {
    format!("{SERVER}[models.m]\nsource = 'tiny'\n{keys}\n")
}

/// A folder to run the programs in. Its `paced.toml` names a model that is absent.
struct Site(TempDir);

/// Killed if the test ends first.
struct Running(Child);

impl Site {
    fn new() -> Self {
        let site = Self(TempDir::new().unwrap());
        site.write("paced.toml", format!("{SERVER}[models.gone]\nsource = 'gone.gguf'\naliases = ['lost']"));
        site
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The model in the folder `tiny`, under the name `m`, with more `keys`.
    fn with_tiny_model(keys: &str) -> Self {
        let site = Self::new();
        tiny::write(&site.path("tiny"), 1, 2);
        site.write("paced.toml", config(keys));
        site
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    fn socket(&self) -> PathBuf {
        self.path("run/control.sock")
    }

    fn command(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(&self.0).env_clear().env("HF_HOME", self.0.path());
        command
    }

    fn paced(&self, arguments: &[&str]) -> Command {
        self.command(env!("CARGO_BIN_EXE_paced"), arguments)
    }

    fn pacectl(&self, arguments: &[&str]) -> Command {
        self.command(env!("CARGO_BIN_EXE_pacectl"), &[&["--socket", "run/control.sock"], arguments].concat())
    }

    fn start(&self) -> Running {
        self.start_with(self.paced(&["--config", "paced.toml"]))
    }

    fn start_with(&self, mut command: Command) -> Running {
        let daemon = Running(command.stderr(File::create(self.path("log")).unwrap()).spawn().unwrap());
        self.status_when("serving");
        daemon
    }

    fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }

    fn status_when(&self, health: &str) -> Value {
        self.status_once(&format!("the daemon to be {health}"), |status| status["health"] == health)
    }

    fn status_once(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait_for(what, || {
            let output = self.pacectl(&["status", "--json"]).output().unwrap();
            serde_json::from_slice(&output.stdout).ok().filter(&holds)
        })
    }

    /// Waits for the outcome of that reload, and fails if there have been more.
    #[track_caller]
    fn status_after_reload(&self, number: u64) -> Value {
        let has_ended = |reload: &Value| reload["count"].as_u64() >= Some(number) && !reload["last"].is_null();
        let status = self.status_once(&format!("reload {number}"), |status| has_ended(&status["reload"]));
        assert_eq!(status["reload"]["count"], number, "{}", self.log());
        status
    }

    /// The HTTP status of a request to `model` for one token.
    fn complete(&self, model: &str, key: &str) -> u16 {
        let url =
            format!("http://{}/v1/completions", self.status_once("a status", |_| true)["listen"].as_str().unwrap());
        let request = ureq::post(url).config().http_status_as_error(false).build().header("x-api-key", key);
        let body = json!({ "model": model, "prompt": "a", "max_tokens": 1 }).to_string();
        request.content_type("application/json").send(body).unwrap().status().as_u16()
    }
}

impl Running {
    fn start(command: &mut Command) -> Self {
        Self(command.stderr(Stdio::null()).spawn().unwrap())
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    fn stop(mut self, signal: Signal) -> Option<i32> {
        self.signal(signal);
        self.0.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[track_caller]
fn assert_fails(mut command: Command, parts: &[&str]) {
    let Output { status, stderr, .. } = command.output().unwrap();
    let stderr = String::from_utf8(stderr).unwrap();
    let error = &stderr[stderr.find("error: ").expect(&stderr)..];
    assert!(status.code() == Some(1) && parts.iter().all(|part| error.contains(part)), "{status}: {stderr}");
}

/// Gives what it printed.
#[track_caller]
fn assert_succeeds(mut command: Command, parts: &[&str]) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(status.success() && parts.iter().all(|part| stdout.contains(part)), "{status}: {stdout}{stderr}");
    stdout
}

#[test]
fn status_shows_the_daemon_and_why_a_model_failed() {
    let site = Site::new();
    let daemon = site.start();
    let status = site.status_when("serving");
    assert_eq!(
        (status["pid"].as_u64(), &status["version"]),
        (Some(daemon.0.id().into()), &env!("CARGO_PKG_VERSION").into())
    );
    assert_eq!([&status["models"][0]["name"], &status["models"][0]["state"]], ["gone", "failed"]);

    let listen = status["listen"].as_str().unwrap();
    assert_eq!(ureq::get(format!("http://{listen}/health")).call().unwrap().status(), 200);
    let table = String::from_utf8(site.pacectl(&["status"]).output().unwrap().stdout).unwrap();
    for part in [listen, "gone   failed", "(also lost)", "gone.gguf: No such file"] {
        assert!(table.contains(part), "{table}");
    }
}

#[test]
fn a_model_of_an_unsupported_type_fails_beside_one_that_serves() {
    let (original, copy) = (paced::checkpoint::fetch(&SOURCE.parse().unwrap()).unwrap(), TempDir::new().unwrap());
    for name in ["config.json", "tokenizer.json", "tokenizer_config.json"] {
        symlink(original.join(name), copy.path().join(name)).unwrap();
    }
    let (mut weights, mut length) = (File::open(original.join("model.safetensors")).unwrap(), [0; 8]);
    weights.read_exact(&mut length).unwrap();
    let header = std::io::read_to_string((&weights).take(u64::from_le_bytes(length))).unwrap();
    let mut retyped = File::create(copy.path().join("model.safetensors")).unwrap();
    retyped.write_all(&[&length, header.replace("\"BF16\"", " \"I16\"").as_bytes()].concat()).unwrap();
    retyped.set_len(weights.metadata().unwrap().len()).unwrap();

    let daemon = Daemon::start(&smol(&format!("[models.integers]\nsource = {:?}", copy.path())));
    let models = &daemon.status()["models"];
    assert_eq!([&models[0]["state"], &models[0]["formats"], &models[1]["state"]], ["ready", "BF16", "failed"]);
    assert_eq!(models[0]["context"], 8192);
    assert!(models[1]["error"].as_str().unwrap().contains("model.safetensors has type I16, which is not supported"));
}

#[test]
fn a_stop_does_not_wait_for_a_download() {
    let (site, silent_hub) = (Site::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut command = site.paced(&["hf:o/r"]);
    command.args(ONE_SOURCE).env("HF_ENDPOINT", format!("http://{}", silent_hub.local_addr().unwrap()));
    let daemon = Running::start(command.env("HF_HUB_DOWNLOAD_TIMEOUT", "86400"));
    let _request = silent_hub.accept().unwrap();
    let model = &site.status_when("starting")["models"][0];
    assert_eq!([&model["name"], &model["aliases"][0], &model["state"]], ["r", "default", "loading"]);
    assert_eq!(daemon.stop(Signal::TERM), Some(0));
}

#[test]
fn a_bad_config_stops_the_daemon_with_its_line() {
    let site = Site::new();
    site.write("bad.toml", format!("{SERVER}[models.m]\nsource = 'm'\ncontex = 9"));
    assert_fails(site.paced(&["--config", "bad.toml"]), &["unknown key `contex`", "bad.toml:6:1", "`context`"]);
    assert_fails(site.paced(&["--config", "absent.toml"]), &["absent.toml: No such file"]);
    assert_fails(site.paced(&["paced.toml"]), &["goes after --config"]);
}

#[test]
fn listening_beyond_loopback_must_be_asked_for() {
    assert_fails(Site::new().paced(&["m.gguf", "--listen", "0.0.0.0:0"]), &["--api-keys-file", "--allow-anonymous"]);
}

#[test]
fn a_broken_model_file_is_named_with_the_cause() {
    let site = Site::new();
    site.write("page.gguf", "<!DOCTYPE html>");
    site.write("cut.gguf", b"GGUF\x03\0\0\0\x01\0");
    site.write("future.gguf", b"GGUF\x09\0\0\0");
    site.write("cut/config.json", r#"{"model_type": "llama"}"#);
    site.write("cut/model.safetensors", b"\x40\0\0\0\0\0\0\0{");
    for (source, cause) in [
        ("absent.gguf", "absent.gguf: No such file"),
        ("page.gguf", "page.gguf as GGUF: the file is corrupt"),
        ("cut.gguf", "cut.gguf as GGUF: the file is truncated: it has 10 bytes and needs at least 16"),
        ("future.gguf", "future.gguf as GGUF: version 9 is not supported"),
        ("cut", "cut/model.safetensors as safetensors: the file is truncated: it has 9 bytes and needs at least 72"),
    ] {
        assert_fails(site.paced(&[&[source][..], &ONE_SOURCE].concat()), &[cause]);
        assert!(!site.socket().exists());
    }
}

#[test]
fn pull_prints_the_path_of_a_cached_model() {
    let (site, commit) = (Site::new(), "a".repeat(40));
    let path = format!("hub/models--o--r/snapshots/{commit}/m-Q8_0.gguf");
    site.write(&path, "");
    site.write("hub/models--o--r/refs/main", commit);
    let pull = |source| {
        let mut command = site.pacectl(&["pull", source]);
        command.env("HF_HUB_OFFLINE", "1");
        command
    };
    let printed = String::from_utf8(pull("hf:o/r:Q8_0").output().unwrap().stdout).unwrap();
    assert_eq!(printed, format!("{}\n", site.0.path().join(path).display()));
    assert_fails(pull("hf:o/r:Q4_0"), &["HF_HUB_OFFLINE is set"]);
    assert_fails(pull("o/r"), &["hf:OWNER/REPO"]);
}
