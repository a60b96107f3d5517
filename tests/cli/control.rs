//! The control socket, and the commands that go over it.

use std::{
    fs::Permissions,
    io::{BufRead, BufReader},
    os::unix::{fs::PermissionsExt, net::UnixStream},
    thread,
};

use rustix::{
    process::{Uid, geteuid},
    thread::set_thread_uid,
};

use super::*;

#[test]
fn without_a_daemon_each_command_says_how_to_start_one() {
    for command in [&["status"][..], &["reload"], &["load", "m"], &["unload", "m"]] {
        assert_fails(
            Site::new().pacectl(command),
            &["paced is not running", "run/control.sock", "systemctl start paced"],
        );
    }
}

#[test]
fn load_and_unload_return_once_they_are_done() {
    let site = Site::with_tiny_model("aliases = ['alias']\n[models.lazy]\nsource = 'tiny'\nload = 'on-demand'");
    let _daemon = site.start();
    let states = || {
        let status = site.status_once("a status", |_| true);
        json!([status["models"][0]["state"], status["models"][1]["state"], status["memory"]["weights"] != 0])
    };
    assert_eq!(states(), json!(["ready", "unloaded", true]));
    assert_succeeds(site.pacectl(&["unload", "alias"]), &["alias is unloaded"]);
    assert_eq!(states(), json!(["unloaded", "unloaded", false]));
    assert_succeeds(site.pacectl(&["status"]), &["m      unloaded", "lazy   on demand", "until `pacectl load`"]);
    assert_eq!(site.complete("m", ""), 503);

    assert_succeeds(site.pacectl(&["load", "lazy"]), &["lazy is ready"]);
    assert_succeeds(site.pacectl(&["load", "m"]), &["m is ready"]);
    assert_eq!(states(), json!(["ready", "ready", true]));
}

#[test]
fn load_and_unload_fail_with_the_cause() {
    let site = Site::new();
    let _daemon = site.start();
    assert_fails(site.pacectl(&["load", "gone"]), &["gone.gguf: No such file"]);
    assert_fails(site.pacectl(&["load", "nobody"]), &["nobody"]);
    assert_fails(site.pacectl(&["unload", "nobody"]), &["nobody"]);
}

#[test]
fn another_user_is_refused_even_if_the_sockets_mode_is_opened() {
    if !geteuid().is_root() {
        return eprintln!("skipped: only root can act as another user");
    }
    let site = Site::new();
    fs::set_permissions(site.0.path(), Permissions::from_mode(0o755)).unwrap();
    let _daemon = site.start();
    let reload_as_nobody = || {
        let socket = site.socket();
        let client = thread::spawn(move || {
            set_thread_uid(Uid::from_raw(65534)).unwrap();
            paced::api::control::reload(&socket).unwrap_err().to_string()
        });
        client.join().unwrap()
    };
    assert!(reload_as_nobody().contains("no permission"));
    fs::set_permissions(site.socket(), Permissions::from_mode(0o666)).unwrap();
    assert!(reload_as_nobody().contains("only root and the daemon's user"));
    assert_eq!(site.status_when("serving")["reload"]["count"], 0);
}

#[test]
fn the_socket_is_private_and_goes_when_the_daemon_does() {
    let site = Site::new();
    for signal in [Signal::TERM, Signal::INT] {
        let daemon = site.start();
        assert_eq!(fs::metadata(site.socket()).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(daemon.stop(signal), Some(0));
        assert!(!site.socket().exists());
    }
}

#[test]
fn a_silent_or_confused_client_holds_up_no_other() {
    let site = Site::new();
    let _daemon = site.start();
    let [_silent, mut confused] = [(); 2].map(|()| UnixStream::connect(site.socket()).unwrap());
    confused.write_all(b"{\"command\": \"dance\"}\n").unwrap();
    let reply = BufReader::new(confused).lines().next().unwrap().unwrap();
    assert!(reply.starts_with(r#"{"error":"bad command: unknown variant `dance`"#), "{reply}");
}

#[test]
fn a_second_daemon_leaves_the_first_alone() {
    let site = Site::new();
    let first = site.start();
    assert_fails(site.paced(&["--config", "paced.toml"]), &["run/control.sock", "another paced is running"]);
    let status = site.status_when("serving");
    let listen = status["listen"].as_str().unwrap();
    assert_fails(site.paced(&["m.gguf", "--listen", listen, "--socket", "other.sock"]), &[listen, "in use"]);
    assert_eq!(site.status_when("serving")["pid"], first.0.id());
}

#[test]
fn a_dead_daemons_socket_is_replaced_but_a_file_is_not() {
    let site = Site::new();
    site.start().stop(Signal::KILL);
    assert!(site.socket().exists());
    assert_fails(site.pacectl(&["status"]), &["paced is not running"]);
    site.start().stop(Signal::TERM);

    site.write("run/control.sock", "precious");
    assert_fails(site.paced(&["--config", "paced.toml"]), &["not a socket"]);
    assert_eq!(fs::read_to_string(site.socket()).unwrap(), "precious");
}
