use std::{fs, process::Command};

use serde_json::json;

use crate::{
    CHAT, TINY, shared,
    support::{Daemon, Setup, wait_for},
};

/// Who gets in does not depend on the models.
const NO_MODEL: &str = "[models.none]\nsource = \"missing.gguf\"\n";

fn status(daemon: &Daemon, headers: &[(&str, &str)]) -> u16 {
    daemon.send("GET", "/v1/models", headers, "").status
}

#[test]
fn with_keys_every_route_but_health_needs_one() {
    let config = &format!("api_keys_file = \"keys\"\n{NO_MODEL}");
    let daemon =
        Setup { config, files: &[("keys", "\u{FEFF}first\r\n# Bob's\r\n\r\n  second \r\n")], ..Setup::default() }
            .start();
    for header in [("authorization", "Bearer first"), ("authorization", "bearer  second"), ("x-api-key", "second")] {
        assert_eq!(status(&daemon, &[header, ("host", "llm.example")]), 200);
    }
    for header in [
        ("authorization", "Bearer firs"),
        ("authorization", "Basic first"),
        ("x-api-key", ""),
        ("x-api-key", "# Bob's"),
    ] {
        assert_eq!(status(&daemon, &[header]), 401);
    }
    for path in [CHAT, "/tokenize", "/nowhere"] {
        assert!(daemon.post(path, &json!({})).error(401).contains("API key"));
    }
    assert_eq!(daemon.get("/metrics").status, 401);
    assert_eq!([daemon.get("/health").status, daemon.get("/v1/health").status], [200, 200]);
    assert!(!daemon.log().contains("second"));
}

#[test]
fn a_keyless_daemon_refuses_foreign_pages() {
    for host in ["localhost", "LOCALHOST:8080", "127.0.0.1:1", "[::1]:8080"] {
        assert_eq!(status(shared(), &[("host", host)]), 200);
    }
    assert_eq!(status(shared(), &[("host", "localhost:1"), ("origin", "http://localhost:1")]), 200);
    for header in [("host", "localhost.example"), ("origin", "https://page.example"), ("origin", "null")] {
        let reply = shared().send("GET", "/v1/models", &[header], "");
        assert!(reply.error(403).contains(header.1) && !reply.headers.contains_key("access-control-allow-origin"));
    }
}

#[test]
fn listed_origins_get_cors_headers_and_allow_anonymous_admits_any_host() {
    let daemon =
        Daemon::start(&format!("cors_origins = [\"https://page.example\"]\nallow_anonymous = true\n{NO_MODEL}"));
    let origin = ("origin", "https://page.example");
    let preflight = daemon.send("OPTIONS", CHAT, &[origin, ("access-control-request-headers", "authorization")], "");
    assert_eq!(preflight.status, 204);
    assert_eq!(preflight.headers["access-control-allow-headers"], "authorization");
    for reply in [preflight, daemon.send("GET", "/v1/models", &[origin], ""), daemon.send("POST", CHAT, &[origin], "{")]
    {
        assert_eq!(reply.headers["access-control-allow-origin"], origin.1);
    }
    assert_eq!(status(&daemon, &[("origin", "https://other.example")]), 403);
    assert_eq!(status(&daemon, &[("host", "llm.example")]), 200);
    assert_eq!(status(&daemon, &[("host", "rebound.example"), ("origin", "http://rebound.example")]), 403);
}

#[test]
fn a_keys_file_without_keys_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let config =
        format!("[server]\nlisten = \"127.0.0.1:0\"\ncontrol_socket = \"s\"\napi_keys_file = \"keys\"\n{NO_MODEL}");
    fs::write(folder.path().join("paced.toml"), config).unwrap();
    for keys in ["", "\u{FEFF} \r\n# None yet\n"] {
        fs::write(folder.path().join("keys"), keys).unwrap();
        let mut paced = Command::new(env!("CARGO_BIN_EXE_paced"));
        let output = paced.args(["--config", "paced.toml"]).current_dir(&folder).output().unwrap();
        assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("there are no keys in"));
    }
}

#[test]
fn keys_origins_and_the_size_limit_change_while_the_daemon_runs() {
    let daemon = Setup { config: TINY, files: &[("keys", "old")], models: &[("tiny", 1)], ..Setup::default() }.start();
    let with_key = |key| status(&daemon, &[("x-api-key", key)]);
    daemon.reload(&format!("api_keys_file = \"keys\"\n{TINY}"));
    assert_eq!([with_key("old"), with_key("new")], [200, 401]);

    fs::write(daemon.path("keys"), "new").unwrap();
    wait_for("the new key", || (with_key("new") == 200).then_some(()));
    fs::write(daemon.path("keys"), "").unwrap();
    assert!(!daemon.pacectl(&["reload"]).status.success());
    assert_eq!([with_key("old"), with_key("new"), with_key("")], [401; 3]);

    let page = [("origin", "https://page.example"), ("host", "llm.example")];
    daemon.reload(&format!("cors_origins = [\"*\"]\nallow_anonymous = true\nmax_request_size = \"1KiB\"\n{TINY}"));
    assert_eq!([status(&daemon, &page), daemon.post(CHAT, &json!({ "user": "x".repeat(1024) })).status], [200, 413]);
    daemon.reload(TINY);
    assert_eq!(page.map(|header| status(&daemon, &[header])), [403; 2]);
}

#[test]
fn a_request_past_max_request_size_is_refused() {
    let daemon = Daemon::start(&format!("max_request_size = \"4KiB\"\n{NO_MODEL}"));
    assert!(daemon.post(CHAT, &json!({ "user": "x".repeat(4096) })).error(413).contains("4096 bytes"));
}
