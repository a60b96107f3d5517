use serde_json::json;

use crate::{
    CHAT, shared,
    support::{Daemon, Setup},
};

/// Who gets in does not depend on the models.
const NO_MODEL: &str = "[models.none]\nsource = \"missing.gguf\"\n";

fn status(daemon: &Daemon, headers: &[(&str, &str)]) -> u16 {
    daemon.send("GET", "/v1/models", headers, "").status
}

#[test]
fn with_keys_every_route_but_health_needs_one() {
    let config = &format!("api_keys_file = \"keys\"\n{NO_MODEL}");
    let daemon = Setup { config, files: &[("keys", "\u{FEFF}first\r\n\r\n  second \r\n")], ..Setup::default() }.start();
    for header in [("authorization", "Bearer first"), ("authorization", "bearer  second"), ("x-api-key", "second")] {
        assert_eq!(status(&daemon, &[header, ("host", "llm.example")]), 200);
    }
    for header in [("authorization", "Bearer firs"), ("authorization", "Basic first"), ("x-api-key", "")] {
        assert_eq!(status(&daemon, &[header]), 401);
    }
    for path in [CHAT, "/tokenize", "/nowhere"] {
        assert!(daemon.post(path, &json!({})).error(401).contains("API key"));
    }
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
}

#[test]
fn a_request_past_max_request_size_is_refused() {
    let daemon = Daemon::start(&format!("max_request_size = \"4KiB\"\n{NO_MODEL}"));
    assert!(daemon.post(CHAT, &json!({ "user": "x".repeat(4096) })).error(413).contains("4096 bytes"));
}
