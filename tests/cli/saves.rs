//! Each way of saving the config applies it, once.

use std::{os::unix::net::UnixStream, thread::sleep, time::Duration};

use super::*;

/// Longer than the daemon waits for further saves. A slow machine makes a test that uses it weaker, and never fail.
const SETTLING: Duration = Duration::from_millis(900);

fn with_alias(alias: impl ToString) -> String {
    config(&format!("aliases = ['{}']", alias.to_string()))
}

impl Site {
    /// Reload `number` is the latest, and has applied `with_alias(number)`.
    #[track_caller]
    fn assert_applied(&self, number: u64) {
        assert_eq!(self.status_after_reload(number)["models"][0]["aliases"], json!([number.to_string()]));
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    fn swap_link(&self, name: &str, target: &str) {
        symlink(target, self.path("new-link")).unwrap();
        self.rename("new-link", name);
    }
}

#[test]
fn a_save_in_place_by_rename_or_after_a_backup_applies_once() {
    let site = Site::with_tiny_model("");
    let _daemon = site.start();
    site.write("paced.toml", with_alias(1));
    site.assert_applied(1);

    site.write("new", with_alias(2));
    site.rename("new", "paced.toml");
    site.assert_applied(2);

    site.rename("paced.toml", "paced.toml~");
    site.write("paced.toml", with_alias(3));
    site.assert_applied(3);
    sleep(SETTLING);
    site.assert_applied(3);
}

#[test]
fn a_link_is_followed_when_it_is_swapped_and_when_its_target_is_edited() {
    let site = Site::with_tiny_model("");
    site.write("old/paced.toml", config(""));
    site.swap_link("paced.toml", "old/paced.toml");
    let _daemon = site.start();
    site.write("old/paced.toml", with_alias(1));
    site.assert_applied(1);

    site.write("new/paced.toml", with_alias(2));
    site.swap_link("paced.toml", "new/paced.toml");
    site.assert_applied(2);
    site.write("new/paced.toml", with_alias(3));
    site.assert_applied(3);
}

#[test]
fn a_write_through_a_hard_link_applies() {
    let site = Site::with_tiny_model("");
    fs::hard_link(site.path("paced.toml"), site.path("tiny/twin")).unwrap();
    let _daemon = site.start();
    site.write("tiny/twin", with_alias(1));
    site.assert_applied(1);
}

#[test]
fn a_kubernetes_volume_is_followed_through_its_updates() {
    let site = Site::with_tiny_model("");
    site.write("..0/paced.toml", config(""));
    site.swap_link("..data", "..0");
    site.swap_link("paced.toml", "..data/paced.toml");
    let _daemon = site.start();
    for version in 1..=2 {
        site.write(&format!("..{version}/paced.toml"), with_alias(version));
        site.swap_link("..data", &format!("..{version}"));
        fs::remove_dir_all(site.path(&format!("..{}", version - 1))).unwrap();
        site.assert_applied(version);
    }
}

#[test]
fn a_folder_that_goes_and_comes_back_is_watched_again() {
    let site = Site::with_tiny_model("");
    site.write("etc/paced.toml", config(""));
    site.swap_link("paced.toml", "etc/paced.toml");
    let _daemon = site.start();
    site.rename("etc", "etc.old");
    assert!(site.status_after_reload(1)["reload"]["last"]["error"].is_string());
    site.write("etc/paced.toml", with_alias(2));
    site.assert_applied(2);
}

#[test]
fn of_five_quick_saves_only_the_last_applies() {
    let site = Site::with_tiny_model("");
    let _daemon = site.start();
    for alias in (1..=5).rev() {
        site.write("paced.toml", with_alias(alias));
        sleep(Duration::from_millis(50));
    }
    site.assert_applied(1);
    sleep(SETTLING);
    site.assert_applied(1);
}

#[test]
fn a_file_is_not_read_while_its_writer_has_it_open() {
    let site = Site::with_tiny_model("");
    let _daemon = site.start();
    let mut file = File::create(site.path("paced.toml")).unwrap();
    write!(file, "{SERVER}[models.other]\nsource = 'tiny'\n").unwrap();
    sleep(SETTLING);
    write!(file, "[models.m]\nsource = 'tiny'\n").unwrap();
    drop(file);
    let changes = &site.status_after_reload(1)["reload"]["last"]["changes"];
    assert_eq!(*changes, json!([{ "model": "other", "kind": "added", "error": null }]));
}

#[test]
fn an_edit_of_comments_restarts_nothing() {
    let site = Site::with_tiny_model("");
    let _daemon = site.start();
    assert_eq!(site.complete("m", ""), 200);
    site.write("paced.toml", config("# A comment."));
    sleep(SETTLING);
    assert_succeeds(site.pacectl(&["reload"]), &["had been applied already"]);
    assert_eq!(site.status_after_reload(1)["models"][0]["activity"]["generated_tokens"], 1);
}

#[test]
fn a_save_applies_while_an_earlier_one_is_still_downloading() {
    let (site, silent_hub) = (Site::with_tiny_model(""), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut command = site.paced(&["--config", "paced.toml"]);
    command.env("HF_ENDPOINT", format!("http://{}", silent_hub.local_addr().unwrap()));
    command.env("HF_HUB_DOWNLOAD_TIMEOUT", "86400");
    let _daemon = site.start_with(command);
    let far = "[models.far]\nsource = 'hf:o/r'";
    site.write("paced.toml", config(far));
    let _request = silent_hub.accept().unwrap();
    let mut waiting = UnixStream::connect(site.socket()).unwrap();
    writeln!(waiting, "{}", json!({ "command": "reload" })).unwrap();
    site.status_when("serving");

    site.write("paced.toml", with_alias(2) + far);
    site.assert_applied(2);
    assert_succeeds(site.pacectl(&["status"]), &["a reload is under way", "far    loading"]);
    waiting.set_nonblocking(true).unwrap();
    assert!(waiting.read(&mut [0]).is_err(), "the reload command did not wait for the download");

    site.write("paced.toml", with_alias(3));
    site.assert_applied(3);
    site.status_once("the first reload to end", |status| status["reload"]["in_progress"] == false);
}
