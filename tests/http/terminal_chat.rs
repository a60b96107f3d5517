//! `pacectl chat`, with piped input.

use std::{fs, io::Write, process::Command};

use serde_json::{Value, json};

use crate::{
    CHAT, TINY, shared,
    support::{Daemon, Setup},
    tiny_daemon,
};

struct Transcript {
    replies: String,
    notes: String,
    succeeded: bool,
}

/// Greedy replies of at most 8 tokens, from the daemon's folder.
fn chat(daemon: &Daemon, arguments: &[&str], key: Option<&str>, input: &str) -> Transcript {
    let mut script = tempfile::NamedTempFile::new().unwrap();
    script.write_all(input.as_bytes()).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_pacectl"));
    command.args(["--socket", "control.sock", "chat", "--temperature", "0", "--max-tokens", "8"]).args(arguments);
    command.current_dir(daemon.path("")).env_remove("PACED_API_KEY").envs(key.map(|key| ("PACED_API_KEY", key)));
    let output = command.stdin(script.reopen().unwrap()).output().unwrap();
    let [replies, notes] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Transcript { replies, notes, succeeded: output.status.success() }
}

/// What the API itself answers to turns that alternate from the user's.
fn answer(daemon: &Daemon, turns: &[&str]) -> String {
    let roles = ["user", "assistant"].into_iter().cycle();
    let messages: Vec<_> =
        roles.zip(turns).map(|(role, content)| json!({ "role": role, "content": content })).collect();
    let reply = daemon.ask(CHAT, &json!({ "messages": messages, "temperature": 0, "max_tokens": 8 }));
    reply["choices"][0]["message"]["content"].as_str().unwrap().to_owned()
}

#[test]
fn a_piped_question_gets_its_answer_and_a_rate_line() {
    let Transcript { replies, notes, succeeded } =
        chat(shared(), &["org/small"], None, "What is the capital of France?");
    assert_eq!((replies.as_str(), succeeded), ("The capital of France is Paris.\n", true));
    assert!(notes.starts_with("[8 tokens at ") && notes.contains(" tokens/s; prompt of 37 ("), "{notes}");
}

#[test]
fn commands_shape_the_conversation_that_is_sent() {
    let daemon = tiny_daemon("");
    fs::write(daemon.path("my notes.txt"), "\u{FEFF}one\r\ntwo").unwrap();
    let input = "\u{FEFF}Hi\r\n\r\n/paste\n/reset\n\nb\n/end\n/history\n/reset\n/file my notes.txt\n /QUIT \nunread\n";
    let first = answer(&daemon, &["Hi"]);
    let (second, third) = (answer(&daemon, &["Hi", &first, "/reset\n\nb"]), answer(&daemon, &["one\ntwo"]));
    let history = format!("user: Hi\nassistant: {first}\nuser: /reset\n\nb\nassistant: {second}");
    assert_eq!(chat(&daemon, &[], None, input).replies, format!("{first}\n{second}\n{history}\n{third}\n"));

    assert_eq!(chat(&daemon, &["--system", "Be brief."], None, "/reset\n/history").replies, "system: Be brief.\n");
    assert!(chat(&daemon, &[], None, "/help").replies.contains("/file PATH"));
}

#[test]
fn a_failed_turn_is_reported_and_left_out_of_the_history() {
    let daemon = tiny_daemon("");
    let input = format!("Hi\n{}\n/file missing.txt\n/file tiny/model.safetensors\n/nonsense\nMore\n", "x".repeat(3000));
    let Transcript { replies, notes, succeeded } = chat(&daemon, &[], None, &input);
    let first = answer(&daemon, &["Hi"]);
    assert_eq!((replies, succeeded), (format!("{first}\n{}\n", answer(&daemon, &["Hi", &first, "More"])), false));
    for cause in ["2048", "or /reset", "cannot read missing.txt", "is not UTF-8", "not a command"] {
        assert!(notes.contains(cause), "{notes}");
    }
    assert!(chat(&daemon, &["large"], None, "").notes.contains("there is no model \"large\"; paced has smol"));
}

#[test]
fn the_key_comes_from_the_environment_or_a_file() {
    let (config, files) = (&format!("api_keys_file = \"keys\"\n{TINY}"), &[("keys", "# Ours\r\nsecret\r\n")]);
    let daemon = Setup { config, files, models: &[("tiny", 1)], ..Setup::default() }.start();
    for key in [None, Some("wrong")] {
        let refused = chat(&daemon, &[], key, "");
        assert!(!refused.succeeded && refused.notes.contains("PACED_API_KEY"), "{}", refused.notes);
    }
    assert_eq!(chat(&daemon, &[], Some("secret"), "Hi").replies.len(), 9);
    assert_eq!(chat(&daemon, &["--key-file", "keys"], Some("wrong"), "Hi").replies.len(), 9);
}

#[test]
fn a_model_cannot_send_control_characters_to_the_terminal() {
    let daemon = tiny_daemon("load = \"on-demand\"");
    // The letters that the model draws become the bytes around ESC.
    let path = daemon.path("tiny/tokenizer.json");
    let mut tokenizer: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    for id in tokenizer["model"]["vocab"].as_object_mut().unwrap().values_mut() {
        *id = json!((id.as_u64().unwrap() + 85) % 256);
    }
    fs::write(path, tokenizer.to_string()).unwrap();

    let is_obeyed = |c: char| c.is_control() && !"\n\t".contains(c);
    assert!(answer(&daemon, &["Hi"]).contains(is_obeyed));
    let replies = chat(&daemon, &[], None, "Hi\n/history").replies;
    assert!(replies.contains("\\u{") && !replies.contains(is_obeyed), "{replies:?}");
}

#[test]
fn with_no_daemon_chat_and_top_say_how_to_start_one() {
    let folder = tempfile::tempdir().unwrap();
    for command in ["chat", "top"] {
        let mut pacectl = Command::new(env!("CARGO_BIN_EXE_pacectl"));
        let output = pacectl.args([command, "--socket"]).arg(folder.path().join("none.sock")).output().unwrap();
        assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("paced is not running"));
    }
}
