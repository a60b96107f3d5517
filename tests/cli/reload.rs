//! What a reload applies, refuses and reports.

use super::*;

fn with_server_keys(keys: &str) -> String {
    config("").replace("[models.m]", &format!("{keys}\n[models.m]"))
}

#[test]
fn a_missing_empty_or_invalid_file_leaves_the_running_config_in_force() {
    let site = Site::with_tiny_model("");
    let _daemon = site.start();
    let invalid = config("contex = 9");
    let saves = [(None, "paced.toml: No such file"), (Some(""), "names no model"), (Some(&invalid), "6 | contex = 9")];
    for (number, (content, cause)) in (1..).zip(saves) {
        match content {
            Some(content) => site.write("paced.toml", content),
            None => fs::remove_file(site.path("paced.toml")).unwrap(),
        }
        site.status_after_reload(number);
        assert_succeeds(site.pacectl(&["status"]), &["the running config stays in force", cause]);
        assert!(site.log().contains(cause), "{}", site.log());
        assert_eq!(site.complete("m", ""), 200);
    }
    assert_fails(site.pacectl(&["reload"]), &["paced.toml:6:1", "the nearest known key is `context`"]);

    site.write("paced.toml", config(""));
    assert_eq!(site.status_after_reload(5)["reload"]["last"]["error"], Value::Null);
}

#[test]
fn reload_waits_for_models_and_fails_if_one_does() {
    let site = Site::with_tiny_model("");
    let _daemon = site.start();
    site.write("paced.toml", config("").replace("'tiny'", "'next'"));
    assert_fails(site.pacectl(&["reload"]), &["m failed to load", "next: No such file"]);
    assert_succeeds(site.pacectl(&["status"]), &["outdated", "the old one serves"]);

    symlink("tiny", site.path("next")).unwrap();
    assert_succeeds(site.pacectl(&["reload"]), &["reloaded"]);
    let model = &site.status_when("serving")["models"][0];
    assert_eq!(json!([model["source"], model["state"], model["swap_error"]]), json!(["next", "ready", null]));
}

#[test]
fn sighup_reloads() {
    let site = Site::new();
    let daemon = site.start();
    daemon.signal(Signal::HUP);
    assert_eq!(site.status_after_reload(1)["reload"]["last"]["changes"][0]["model"], "gone");
}

#[test]
fn a_moved_socket_needs_a_restart_and_the_rest_applies() {
    let site = Site::with_tiny_model("");
    let _daemon = site.start();
    site.write("paced.toml", config("aliases = ['new']").replace(":0", ":1").replace("run/", "other/"));
    assert_succeeds(site.pacectl(&["reload"]), &["`listen` needs a restart", "`control_socket` needs a restart"]);
    assert_eq!(site.complete("new", ""), 200);
    assert_succeeds(site.pacectl(&["reload"]), &["`listen` needs a restart"]);

    site.write("paced.toml", config(""));
    assert!(!assert_succeeds(site.pacectl(&["reload"]), &[]).contains("restart"));
}

#[test]
fn keys_apply_when_they_are_saved_whatever_the_state_of_the_config() {
    let site = Site::with_tiny_model("");
    let _daemon = site.start();
    let verdicts_after = |number| {
        site.status_after_reload(number);
        ["first", "second"].map(|key| site.complete("m", key))
    };
    site.write("paced.toml", with_server_keys("api_keys_file = 'secrets/keys'"));
    assert_eq!(verdicts_after(1), [200, 200]);
    assert_succeeds(site.pacectl(&["status"]), &["the reload failed", "secrets/keys"]);
    site.write("secrets/keys", "first");
    assert_eq!(verdicts_after(2), [200, 401]);
    site.write("secrets/keys", "");
    assert_eq!(verdicts_after(3), [401, 401]);
    site.write("secrets/keys", "first\nsecond");
    assert_eq!(verdicts_after(4), [200, 200]);

    site.write("paced.toml", "broken");
    site.status_after_reload(5);
    site.write("secrets/keys", "second");
    assert_eq!(verdicts_after(6), [401, 200]);
    assert!(!site.log().contains("second"));
}

#[test]
fn without_a_config_file_only_the_keys_are_read_again() {
    let site = Site::with_tiny_model("");
    site.write("keys", "first");
    let _daemon = site.start_with(site.paced(&[&["tiny", "--api-keys-file", "keys"][..], &ONE_SOURCE].concat()));
    site.write("keys", "second");
    site.status_after_reload(1);
    assert_eq!(["first", "second"].map(|key| site.complete("tiny", key)), [401, 200]);
    assert_succeeds(site.pacectl(&["reload"]), &["without a config file", "only its API keys"]);
}
