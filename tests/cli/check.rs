//! `pacectl check`.

use bytesize::ByteSize;

use super::*;

/// A tiny model takes 3.1 MiB, and KV memory comes in slabs of 32 MiB.
const ROOM_FOR_ONE: &str = "36MiB";

fn with_memory(memory: &str, keys: &str) -> String {
    config(keys).replace("[models.m]", &format!("memory = '{memory}'\n[models.m]"))
}

/// The cells of a model's row, but for its placement.
fn row(printed: &str, model: &str) -> Vec<String> {
    let line = printed.lines().find(|line| line.starts_with(&format!("{model} "))).expect(printed);
    let mut cells: Vec<_> = line.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).map(String::from).collect();
    cells.remove(2);
    cells
}

#[test]
fn check_shows_what_each_model_would_get_and_downloads_nothing() {
    let more =
        "[models.cut]\nsource = 'tiny'\nkv_memory = '384KiB'\nload = 'on-demand'\n[models.far]\nsource = 'hf:o/r'";
    let (site, hub) = (Site::with_tiny_model(more), TcpListener::bind("127.0.0.1:0").unwrap());
    for arguments in [&["check", "paced.toml"][..], &["check", "--config", "paced.toml"]] {
        let mut command = site.pacectl(arguments);
        command.env("HF_ENDPOINT", format!("http://{}", hub.local_addr().unwrap()));
        let notes = ["hf:o/r is not downloaded yet", "cuts its context from 2048 to", "No error in paced.toml"];
        let printed = assert_succeeds(command, &notes);
        // 1.6 million parameters of 2 bytes.
        assert_eq!(row(&printed, "m")[..5], ["m", "startup", "BF16", "3.1 MiB", "2048"]);
        assert_eq!(row(&printed, "cut")[..2], ["cut", "on-demand"]);
        // A token has 2 layers of 3 heads of 32 keys and 32 values, each of 2 bytes. Pages add some padding.
        let kv = |model| row(&printed, model)[5].parse::<ByteSize>().unwrap().0;
        assert!(
            (2048 * 768..2048 * 1024).contains(&kv("m")) && (256 << 10..=384 << 10).contains(&kv("cut")),
            "{printed}"
        );
    }
    hub.set_nonblocking(true).unwrap();
    assert!(hub.accept().is_err());
}

#[test]
fn check_names_every_file_that_would_fail() {
    let more =
        "chat_template = 'open.jinja'\n[models.long]\nsource = 'tiny'\ncontext = 4096\n[models.cut]\nsource = 'c.gguf'";
    let site = Site::with_tiny_model("");
    site.write("paced.toml", config(more).replace("[models.m]", "api_keys_file = 'keys'\n[models.m]"));
    site.write("open.jinja", "{% if");
    site.write("c.gguf", b"GGUF\x03\0\0\0\x01\0");
    let causes = ["keys: No such file", "m: cannot load the chat template open.jinja", "only 2048", "is truncated"];
    assert_fails(site.pacectl(&["check", "paced.toml"]), &causes);

    site.write("paced.toml", config("contex = 9"));
    assert_fails(site.pacectl(&["check", "paced.toml"]), &["unknown key `contex`", "paced.toml:6:1"]);
}

#[test]
fn check_and_the_daemon_agree_on_which_startup_models_fit() {
    let site = Site::with_tiny_model("");
    for (memory, fits) in [(ROOM_FOR_ONE, false), ("64MiB", true)] {
        site.write("paced.toml", with_memory(memory, "[models.n]\nsource = 'tiny'"));
        assert_eq!(site.pacectl(&["check", "paced.toml"]).output().unwrap().status.success(), fits);
        let _daemon = site.start();
        let models = &site.status_when("serving")["models"];
        assert_eq!(models[0]["state"] == "ready" && models[1]["state"] == "ready", fits);
    }
}

#[test]
fn an_on_demand_model_need_only_fit_alone() {
    let site = Site::with_tiny_model("");
    site.write("paced.toml", with_memory(ROOM_FOR_ONE, "[models.n]\nsource = 'tiny'\nload = 'on-demand'"));
    assert_succeeds(site.pacectl(&["check", "paced.toml"]), &["n: it fits only once a startup model"]);
    site.write("paced.toml", with_memory("3MiB", "load = 'on-demand'"));
    assert_fails(site.pacectl(&["check", "paced.toml"]), &["m: it needs at least", "leaves it 3.0 MiB"]);
}
