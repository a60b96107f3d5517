//! `pacectl import` and `schema`, and files as Windows editors save them.

use super::*;

/// As Notepad saves in each of its Unicode encodings.
fn windows_forms(text: &str) -> [Vec<u8>; 4] {
    let lines = text.replace('\n', "\r\n");
    let marked = format!("\u{feff}{lines}");
    let utf16 = |order: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(order).collect();
    [lines.into(), marked.clone().into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
}

#[test]
fn an_imported_file_passes_check_and_its_notes_go_to_standard_error() {
    let site = Site::with_tiny_model("");
    let path = site.path("tiny").display().to_string();
    site.write("models.ini", format!("[a.1]\npath = {path}\ntp = 2\nmax_seq = 512\n[b]\npath = {path}\n"));
    let Output { stdout, stderr, .. } = site.pacectl(&["import", "models.ini"]).output().unwrap();
    assert_eq!(str::from_utf8(&stderr).unwrap(), "note: models.ini:3: paced has no `tp` yet, so it became a comment\n");
    site.write("paced.toml", stdout);
    assert_succeeds(site.pacectl(&["check", "paced.toml"]), &["a.1    startup", "  512  ", "b      on-demand"]);

    site.write("models.ini", "[a]\npath\n");
    assert_fails(site.pacectl(&["import", "models.ini"]), &["models.ini:2:1", "expected `key = value`"]);
}

#[test]
fn files_from_windows_editors_read_as_clean_ones() {
    let site = Site::with_tiny_model("");
    for (command, text, part) in [
        (
            "import",
            "[modèle] ; first\npath = /m\nmax_seq = 64\n",
            "[models.\"modèle\"]\nsource = \"/m\"\ncontext = 64\n",
        ),
        ("check", "[server]\nmemory = '1GiB'\n[models.'modèle'] # first\nsource = 'tiny'\n", "modèle  startup"),
    ] {
        site.write("file", text);
        let clean = assert_succeeds(site.pacectl(&[command, "file"]), &[part]);
        for form in windows_forms(text) {
            site.write("file", form);
            assert_eq!(assert_succeeds(site.pacectl(&[command, "file"]), &[]), clean);
        }
        site.write("file", b"\n# mod\xe8le\n");
        assert_fails(site.pacectl(&[command, "file"]), &["line 2 is not UTF-8", "save the file as UTF-8"]);
    }
}

#[test]
fn a_model_given_as_the_config_is_refused_without_being_read() {
    let site = Site::new();
    File::create(site.path("m.gguf")).unwrap().set_len(1 << 34).unwrap();
    assert_fails(site.pacectl(&["check", "m.gguf"]), &["m.gguf", "larger than 4.0 MiB"]);
}

#[test]
fn schema_prints_the_committed_file() {
    assert_eq!(assert_succeeds(Site::new().pacectl(&["schema"]), &[]), include_str!("../../etc/paced.schema.json"));
}
