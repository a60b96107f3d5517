use fastrand::Rng;

use super::*;
use crate::config::{Config, Context, LoadPolicy};

fn import(text: &str) -> Result<Imported> {
    Imported::parse(text).map_err(|problem| problem.locate(text, Path::new("models.ini")))
}

fn config_of(imported: &Imported) -> Config {
    Config::parse(&imported.lines.join("\n"), Path::new("/etc/paced.toml")).unwrap()
}

#[test]
fn each_key_is_carried_over_or_noted() {
    let ini = r#"; Two models
[qwen3.5-9b]  # the first loads at start
path = /models/Qwen3.5 "9B".gguf
MTP = C:\mtp.bin
tp=2
max_seq = 32768;tokens

[ small ]
path = small#2.gguf
mtp =
colour = 'dark; red'
"#;
    let toml = r#"[models."qwen3.5-9b"]
source = "/models/Qwen3.5 \"9B\".gguf"
# mtp = "C:\\mtp.bin"
# tp = 2
context = 32768

[models.small]
source = "small"
# colour = "dark; red"
load = "on-demand""#;
    let Imported { lines, notes } = import(ini).unwrap();
    assert_eq!(lines.join("\n"), toml);
    let expected = [(4, "no `mtp`"), (5, "no `tp`"), (9, "a comment starts"), (9, "relative"), (11, "key `colour`")];
    assert_eq!(notes.len(), expected.len());
    for ((line, note), (expected_line, part)) in notes.iter().zip(expected) {
        assert!(*line == expected_line && note.contains(part), "{line}: {note}");
    }
}

#[test]
fn each_mistake_gets_its_cause_and_line() {
    for (ini, line, cause) in [
        ("path = /a", 1, "before the first `[name]`"),
        ("[a]\npath = /a\n[a]", 3, "line 1 already has a model named \"a\""),
        ("[a]\npath = /a\nPath = /b", 3, "line 2 already sets `path`"),
        ("[a]\npath /a", 2, "expected `key = value`"),
        ("[a]\npath = \"/a", 2, "expected `key = value`"),
        ("\n[a", 2, "expected a model's name"),
        ("[]", 1, "expected a model's name"),
        ("[a]\npath = /a\n[b]\npath = ; none", 3, "has no `path`"),
        ("[a]\npath = /a\nmax_seq = 8k", 3, "invalid `max_seq`: expected a whole number"),
        ("[a]\npath = https://example.com/a", 2, "is a URL"),
        ("[a]\npath = /a\u{1b}[2J", 2, "control character"),
        ("; old Mac\r[a]\rpath = /a\r", 1, "CR without LF"),
        ("; nothing", 1, "names no model"),
    ] {
        let message = import(ini).unwrap_err().to_string();
        assert!(message.contains(cause) && message.contains(&format!("models.ini:{line}:")), "{message}");
    }
}

#[test]
fn names_and_values_survive_in_any_layout() {
    let mut random = Rng::with_seed(1);
    let mut pick = |choices: &[&'static str]| *random.choice(choices).unwrap();
    let letters = ["a", "B", "7", ".", "-", " ", "\\", "\"", "'", "=", "[", "é", "語"];
    for round in 0..500 {
        let (mut ini, mut expected) = (String::new(), Vec::new());
        for index in 0..=round % 4 {
            let [name, file] = [(); 2].map(|()| format!("{}{}{index}", pick(&letters), pick(&letters)));
            let (name, path, context) = (name.trim().to_owned(), format!("/{file}.gguf"), 1 + round * index);
            for parts in [["[", &name, "]"], ["path", "=", &path], ["max_seq", "=", &context.to_string()]] {
                ini.extend(parts.map(|part| format!("{}{part}", pick(&["", " ", "\t"]))));
                ini.extend([pick(&["", " ", "; [x]", " # tp = 2"]), pick(&["\n", "\r\n", "\n\n", "\n;\n"])]);
            }
            let load = if index == 0 { LoadPolicy::Startup } else { LoadPolicy::OnDemand };
            expected.push((name, Source::Path(path.into()), Some(Context::Exactly(context)), load));
        }
        let models = config_of(&import(&ini).unwrap()).models.into_iter();
        let found: Vec<_> = models.map(|model| (model.name, model.source, model.context, model.load)).collect();
        assert_eq!(found, expected, "{ini}");
    }
}

#[test]
fn any_edit_gives_an_error_or_a_valid_config() {
    let original: Vec<_> = "[é.1]\r\npath = '/a' ; b\nmax_seq=8\n[c]\npath=hf:o/r\ntp = 2\n".chars().collect();
    let insertions = ["[", "]", "\"", "'", "=", ";", "#", "\n", "\r", "\t", "\\", "語", "\u{1b}", "\u{a0}", ""];
    let (mut random, mut accepted) = (Rng::with_seed(2), 0);
    for _ in 0..3000 {
        let mut text = original.clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..text.len() - 2);
            text.splice(at..at + random.usize(..3), random.choice(insertions).unwrap().chars());
        }
        match import(&String::from_iter(text)) {
            Ok(imported) => accepted += usize::from(!config_of(&imported).models.is_empty()),
            Err(error) => assert!(!error.to_string().contains(|c: char| c.is_control() && c != '\n'), "{error:?}"),
        }
    }
    assert!(accepted > 100, "only {accepted} edits were accepted");
}
