//! Runs the real `paced` binary for a test.

#![allow(dead_code, reason = "each test binary uses its own part of this")]

pub mod tiny;

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Output, Stdio},
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub const SOURCE: &str = "hf:HuggingFaceTB/SmolLM2-135M-Instruct";

/// Only a hang takes this long, even with a model to download first.
pub const PATIENCE: Duration = Duration::from_secs(600);

pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(25));
    }
}

/// A table for the model `smol`, with more `keys`.
pub fn smol(keys: &str) -> String {
    format!("[models.smol]\nsource = \"{SOURCE}\"\n{keys}\n")
}

/// The whole config of a daemon in `folder`. See `Setup::config`.
fn config_text(folder: &Path, config: &str) -> String {
    format!("[server]\nlisten = \"127.0.0.1:0\"\ncontrol_socket = {:?}\n{config}", folder.join("control.sock"))
}

/// How to start a daemon.
#[derive(Default)]
pub struct Setup<'a> {
    /// What follows `listen` and `control_socket` in the config: more `[server]` keys, then other tables.
    pub config: &'a str,
    /// Names and contents of files to put beside the config.
    pub files: &'a [(&'a str, &'a str)],
    /// Folders to put beside the config, each with the seed of the `tiny` model of two layers that it holds.
    pub models: &'a [(&'a str, u64)],
    /// A command to run the daemon under, such as `taskset -c 0`. It must `exec` the daemon.
    pub launcher: &'a [&'a str],
}

impl Setup<'_> {
    /// Returns once the daemon listens. Its models may still be loading.
    pub fn spawn(&self) -> Daemon {
        let folder = TempDir::new().unwrap();
        let path = |name| folder.path().join(name);
        fs::write(path("paced.toml"), config_text(folder.path(), self.config)).unwrap();
        self.models.iter().for_each(|&(name, seed)| tiny::write(&path(name), seed, 2));
        self.files.iter().for_each(|(name, content)| fs::write(path(name), content).unwrap());

        let words = [self.launcher, &[env!("CARGO_BIN_EXE_paced"), "--config"]].concat();
        let log = File::create(path("log")).unwrap();
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).arg(path("paced.toml")).stdout(log.try_clone().unwrap()).stderr(log);
        let process = command.spawn().unwrap();

        let mut reaper = Command::new("sh");
        reaper.args(["-c", r#"read -r _; kill -9 "$0"; rm -r "$1""#, &process.id().to_string()]).arg(folder.path());
        let reaper = reaper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();

        let mut daemon = Daemon { process, reaper, folder, address: String::new() };
        daemon.address = wait_for("the daemon to listen", || {
            assert!(daemon.process.try_wait().unwrap().is_none(), "the daemon exited:\n{}", daemon.log());
            Some(daemon.try_status()?["listen"].as_str()?.to_owned())
        });
        daemon
    }

    /// Returns once each model has loaded or failed.
    pub fn start(&self) -> Daemon {
        let daemon = self.spawn();
        let is_settled = |model: &Value| model["state"] != "loading";
        wait_for("models to load", || daemon.status()["models"].as_array()?.iter().all(is_settled).then_some(()));
        daemon
    }
}

/// Killed when it is dropped.
pub struct Daemon {
    process: Child,
    /// Cleans up if nothing drops this: its input ends when the test process does.
    reaper: Child,
    folder: TempDir,
    /// `127.0.0.1:PORT`.
    pub address: String,
}

impl Daemon {
    /// See `Setup::config`.
    pub fn start(config: &str) -> Self {
        Setup { config, ..Setup::default() }.start()
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// A file beside the config, which is `paced.toml`. The control socket is `control.sock`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The whole text of the config file for `config`, which is as in `Setup::config`.
    pub fn config_text(&self, config: &str) -> String {
        config_text(self.folder.path(), config)
    }

    /// Saves a new config by renaming it into place, and does not wait for the daemon. See `Setup::config`.
    pub fn rewrite(&self, config: &str) {
        fs::write(self.path("paced.toml.new"), self.config_text(config)).unwrap();
        fs::rename(self.path("paced.toml.new"), self.path("paced.toml")).unwrap();
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }

    pub fn pacectl(&self, arguments: &[&str]) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_pacectl"));
        command.arg("--socket").arg(self.path("control.sock")).args(arguments).output().unwrap()
    }

    pub fn status(&self) -> Value {
        self.try_status().unwrap_or_else(|| panic!("the daemon gave no status:\n{}", self.log()))
    }

    fn try_status(&self) -> Option<Value> {
        serde_json::from_slice(&self.pacectl(&["status", "--json"]).stdout).ok()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    pub fn terminate(&self) {
        self.signal(Signal::TERM);
    }

    pub fn wait_for_exit(mut self) -> ExitStatus {
        wait_for("the daemon to exit", || self.process.try_wait().unwrap())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("the daemon's log:\n{}", self.log());
        }
        for child in [&mut self.reaper, &mut self.process] {
            // It may have exited already.
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
