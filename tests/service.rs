//! The daemon as systemd sees it. The tests play systemd's part; `scripts/test_in_guest.py` uses the real one.

mod support;

use std::{
    fs::{self, File},
    io::{Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    os::{
        fd::OwnedFd,
        unix::{
            fs::MetadataExt,
            net::{UnixDatagram, UnixListener},
        },
    },
    path::PathBuf,
    process::{Child, Command},
};

use rustix::process::{Pid, Signal, kill_process};
use support::{PATIENCE, tiny, wait_for};
use tempfile::TempDir;

const TINY: &str = "[models.tiny]\nsource = \"tiny\"\n";
/// Two million tokens, which outlast any test.
const ENDLESS: &str = r#"{"prompt": ["a", "b", "c", "d", "e", "f", "g", "h"], "max_tokens": 2000, "n": 128, "temperature": 0, "stream": true}"#;

/// A folder with a model, a config and a log, and the daemon that runs in it.
struct Unit {
    folder: TempDir,
    notifications: UnixDatagram,
    daemon: Option<Child>,
}

impl Unit {
    fn new(config: &str) -> Self {
        let folder = TempDir::new().unwrap();
        tiny::write(&folder.path().join("tiny"), 1, 2);
        let notifications = UnixDatagram::bind(folder.path().join("notify")).unwrap();
        notifications.set_read_timeout(Some(PATIENCE)).unwrap();
        let unit = Self { folder, notifications, daemon: None };
        unit.configure(config);
        unit
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn configure(&self, config: &str) {
        let server = "[server]\nlisten = \"127.0.0.1:0\"\ncontrol_socket = \"control.sock\"\ndrain_timeout = \"10m\"\n";
        fs::write(self.path("next.toml"), format!("{server}{config}")).unwrap();
        fs::rename(self.path("next.toml"), self.path("paced.toml")).unwrap();
    }

    /// A shell stands between, as only it knows the daemon's process id in time. `socket` becomes descriptor 3.
    fn start(mut self, socket: Option<OwnedFd>, variables: &[(&str, &str)]) -> Self {
        let log = File::create(self.path("log")).unwrap();
        let journal = log.metadata().map(|log| format!("{}:{}", log.dev(), log.ino())).unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", r#"LISTEN_PID=$$ WATCHDOG_PID=$$ exec "$0" --config "$1" 3<&0 </dev/null"#]);
        command.arg(env!("CARGO_BIN_EXE_paced")).arg(self.path("paced.toml")).stderr(log);
        command
            .env("NOTIFY_SOCKET", self.path("notify"))
            .env("JOURNAL_STREAM", journal)
            .envs(variables.iter().copied());
        if let Some(socket) = socket {
            command.stdin(socket).env("LISTEN_FDS", "1");
        }
        self.daemon = Some(command.spawn().unwrap());
        self
    }

    /// Every line that the daemon sends, up to the end of the first notification that contains `wanted`.
    fn until(&self, wanted: &str) -> String {
        let (mut heard, mut buffer) = (String::new(), [0; 4096]);
        while !heard.contains(wanted) {
            let length = self.notifications.recv(&mut buffer).unwrap_or_else(|_| panic!("{heard}\n{}", self.log()));
            heard += str::from_utf8(&buffer[..length]).unwrap();
        }
        heard
    }

    fn address_when_ready(&self) -> SocketAddr {
        let heard = self.until("READY=1");
        heard.rsplit_once("STATUS=Serving on ").unwrap().1.split_once(';').unwrap().0.parse().unwrap()
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.daemon.as_ref().unwrap()), signal).unwrap();
    }

    fn exit_code(&mut self) -> Option<i32> {
        wait_for("the daemon to exit", || self.daemon.as_mut()?.try_wait().unwrap()).code()
    }

    fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }
}

impl Drop for Unit {
    fn drop(&mut self) {
        if let Some(daemon) = &mut self.daemon {
            _ = daemon.kill();
            _ = daemon.wait();
        }
    }
}

fn send(address: SocketAddr, route: &str, body: &str) -> TcpStream {
    let mut connection = TcpStream::connect(address).unwrap();
    connection.set_read_timeout(Some(PATIENCE)).unwrap();
    let headers = format!("host: localhost\r\nconnection: close\r\ncontent-length: {}", body.len());
    write!(connection, "{route} HTTP/1.1\r\n{headers}\r\n\r\n{body}").unwrap();
    connection
}

fn status_of(connection: &mut TcpStream) -> u16 {
    let mut start = [0; "HTTP/1.1 200".len()];
    connection.read_exact(&mut start).unwrap();
    str::from_utf8(&start[9..]).unwrap().parse().unwrap()
}

/// A hub that accepts connections and never answers, and its address.
fn silent_hub() -> (TcpListener, String) {
    let hub = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", hub.local_addr().unwrap());
    (hub, endpoint)
}

#[test]
fn ready_comes_with_health_and_says_which_models_failed() {
    let unit = Unit::new(&format!("{TINY}[models.lost]\nsource = \"lost.gguf\"")).start(None, &[]);
    let heard = unit.until("READY=1");
    assert!(heard.ends_with("; ready: tiny; failed: lost\n") && !heard.contains("WATCHDOG"), "{heard}");
    let address = heard.rsplit_once(" on ").unwrap().1.split_once(';').unwrap().0.parse().unwrap();
    assert_eq!(status_of(&mut send(address, "GET /health", "")), 200);
}

#[test]
fn a_load_earns_more_time_and_a_stalled_download_only_feeds_the_watchdog() {
    let (_hub, endpoint) = silent_hub();
    let unit = Unit::new(&format!("{TINY}[models.stalled]\nsource = \"hf:o/r\""));
    let cache = unit.path("cache");
    let hub = [("HF_ENDPOINT", &*endpoint), ("HF_HUB_CACHE", cache.to_str().unwrap()), ("NO_PROXY", "127.0.0.1")];
    let unit = unit.start(None, &[&hub[..], &[("WATCHDOG_USEC", "40000")]].concat());
    let feeds = |count| (0..count).map(|_| unit.until("WATCHDOG=1")).collect::<String>();

    let loading = unit.until("ready: tiny; loading: stalled") + &feeds(2);
    assert!(loading.contains("EXTEND_TIMEOUT_USEC=300000000\n") && !loading.contains("READY=1"), "{loading}");
    assert_eq!(feeds(10), "WATCHDOG=1\n".repeat(10));
}

#[test]
fn a_reload_is_announced_and_a_bad_one_shows_in_the_status() {
    let unit = Unit::new(TINY).start(None, &[]);
    unit.until("READY=1");
    unit.configure(&format!("{TINY}[models.other]\nsource = \"tiny\""));
    let heard = unit.until("READY=1");
    assert!(heard.contains("RELOADING=1\nMONOTONIC_USEC=") && heard.ends_with("; ready: tiny, other\n"), "{heard}");

    unit.configure("lisen = 1");
    let heard = unit.until("READY=1");
    assert!(heard.contains("RELOADING=1") && heard.contains("; ready: tiny, other; the last reload failed"), "{heard}");
    let is_quoted = |line: &str| line.starts_with("<3>") && line.ends_with("5 | lisen = 1");
    wait_for("the error", || unit.log().lines().any(is_quoted).then_some(()));
}

#[test]
fn sighup_retries_a_failed_model_though_the_file_is_the_same() {
    let unit = Unit::new("[models.late]\nsource = \"late\"").start(None, &[]);
    unit.until("failed: late");
    fs::rename(unit.path("tiny"), unit.path("late")).unwrap();
    unit.signal(Signal::HUP);
    unit.until("RELOADING=1");
    assert!(unit.until("READY=1").ends_with("; ready: late\n"));
}

#[test]
fn a_drain_keeps_asking_for_time_and_leaves_newcomers_to_the_next_daemon() {
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let start = || Unit::new(TINY).start(Some(socket.try_clone().unwrap().into()), &[]);
    let (mut old, address) = (start(), socket.local_addr().unwrap());
    assert_eq!(old.address_when_ready(), address);
    let mut stream = send(address, "POST /v1/completions", ENDLESS);
    assert_eq!(status_of(&mut stream), 200);

    old.signal(Signal::TERM);
    assert!(old.until("STOPPING=1").contains("EXTEND_TIMEOUT_USEC=60000000\n"));
    old.until("EXTEND_TIMEOUT_USEC=60000000\n");
    let mut newcomer = send(address, "POST /v1/completions", r#"{"model": "tiny", "prompt": "a", "max_tokens": 1}"#);
    old.until("EXTEND_TIMEOUT_USEC=60000000\n");
    drop(stream);
    assert_eq!(old.exit_code(), Some(0));

    let new = start();
    new.until("READY=1");
    assert_eq!(status_of(&mut newcomer), 200);
}

#[test]
fn an_inherited_socket_beyond_loopback_needs_keys_whatever_listen_says() {
    let mut unit = Unit::new(TINY).start(Some(TcpListener::bind("0.0.0.0:0").unwrap().into()), &[]);
    assert_eq!(unit.exit_code(), Some(1));
    assert!(unit.log().contains("api_keys_file"), "{}", unit.log());
}

#[test]
fn an_inherited_socket_must_be_tcp() {
    let unit = Unit::new(TINY);
    let socket = UnixListener::bind(unit.path("http.sock")).unwrap();
    let mut unit = unit.start(Some(socket.into()), &[]);
    assert_eq!(unit.exit_code(), Some(1));
    assert!(unit.log().starts_with("<3>error: the socket from systemd must be"), "{}", unit.log());
}

#[test]
fn priorities_go_only_to_the_journal() {
    let journal = Unit::new(TINY).start(None, &[]);
    let elsewhere = Unit::new(TINY).start(None, &[("JOURNAL_STREAM", "1:1")]);
    let address = journal.address_when_ready();
    elsewhere.until("READY=1");
    assert!(journal.log().contains(&format!("<6>listening on http://{address}")), "{}", journal.log());
    assert!(elsewhere.log().contains(" INFO listening") && !elsewhere.log().contains("<6>"));
}

#[test]
fn a_model_template_or_keys_file_in_a_hidden_folder_says_so() {
    for config in [
        "[models.m]\nsource = \"home/m.gguf\"".to_owned(),
        format!("{TINY}chat_template = \"home/t.jinja\""),
        format!("api_keys_file = \"home/keys\"\n{TINY}"),
    ] {
        let unit = Unit::new(&config);
        fs::create_dir(unit.path("home")).unwrap();
        let home = unit.path("home").canonicalize().unwrap().display().to_string();
        let unit = unit.start(None, &[("PACED_HIDDEN_FOLDERS", &format!("/nowhere:{home}"))]);
        let error = wait_for("an error", || unit.log().lines().find(|line| line.starts_with("<3>")).map(str::to_owned));
        assert!(error.contains(&format!("sandbox hides {home}.")) && error.contains("BindReadOnlyPaths="), "{error}");
    }
}

#[test]
fn man_pages_and_completions_follow_the_command_lines() {
    let folder = TempDir::new().unwrap();
    assert!(Command::new(env!("CARGO_BIN_EXE_pacectl")).arg("manuals").arg(folder.path()).status().unwrap().success());
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    assert!(read("man1/paced.1").contains(r"\-\-allow\-anonymous"));
    for name in ["man1/pacectl-status.1", "bash/pacectl", "fish/pacectl.fish", "zsh/_pacectl"] {
        assert!(read(name).contains("json"), "{name}");
    }
}
