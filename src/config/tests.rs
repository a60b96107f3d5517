use std::time::Duration;

use super::*;

const MODEL: &str = "[models.m]\nsource = \"m\"\n";

fn parse(text: &str) -> Result<Config> {
    Config::parse(text, Path::new("/srv/paced.toml"))
}

#[test]
fn two_lines_get_the_documented_defaults() {
    let Config { server, models } = parse(MODEL).unwrap();
    assert_eq!(server.listen.to_string(), "127.0.0.1:8080");
    assert_eq!((server.memory.of(1000), server.max_request_size), (800, 32 * 1024 * 1024));
    assert_eq!(server.drain_timeout, Duration::from_secs(30));
    assert_eq!((&*models[0].name, &models[0].source), ("m", &Source::Path("/srv/m".into())));
    assert_eq!((models[0].context, models[0].kv_type, models[0].max_queue), (None, KvType::F16, 256));
}

#[test]
fn the_shipped_file_is_valid_with_or_without_its_commented_keys() {
    let model = &Config::built_in().models[0];
    assert_eq!((&*model.name, &*model.aliases), ("smol", &["default".to_owned()][..]));
    assert_eq!(model.source.to_string(), "hf:HuggingFaceTB/SmolLM2-360M-Instruct");

    let is_setting = |line: &&str| line.starts_with(|c: char| c == '[' || c.is_ascii_lowercase());
    let lines = include_str!("../../etc/paced.toml").lines();
    let uncommented: Vec<_> = lines.map(|line| line.strip_prefix('#').filter(is_setting).unwrap_or(line)).collect();
    assert_eq!(parse(&uncommented.join("\n")).unwrap().models.len(), 2);
}

#[test]
fn every_server_key_is_read() {
    let text = r#"[server]
        listen = "[::]:9"
        control_socket = "run/c.sock"
        api_keys_file = "/etc/keys"
        allow_anonymous = true
        memory = "1.5 GiB"
        drain_timeout = "2m"
        max_request_size = "1MB"
        cors_origins = ["https://Chat.example.com/", "*"]
    "#;
    let expected = ServerConfig {
        listen: "[::]:9".parse().unwrap(),
        control_socket: "/srv/run/c.sock".into(),
        api_keys_file: Some("/etc/keys".into()),
        allow_anonymous: true,
        memory: Memory::Bytes(1_610_612_736),
        drain_timeout: Duration::from_secs(120),
        max_request_size: 1_000_000,
        cors_origins: vec!["https://chat.example.com".into(), "*".into()],
    };
    assert_eq!(parse(&format!("{text}{MODEL}")).unwrap().server, expected);
    assert_eq!(expected.memory.of(1000), 1000);
}

#[test]
fn models_inherit_the_defaults_that_suit_them() {
    let text = r#"
        [models.own]
        source = "hf:o/r"
        quantize = "q4_k"
        context = 100
        sampling = { top_p = 0.5 }
        [models.heir]
        source = "hf:o/r"
        [models.gguf]
        source = "hf:o/r:Q4_0"
        [defaults]
        quantize = "q8_0"
        context = 8192
        chat_template = "t.jinja"
        sampling = { temperature = 1, top_p = 0.9 }
    "#;
    let [own, heir, gguf] = &parse(text).unwrap().models[..] else { panic!("not three models") };
    assert_eq!([own.quantize, heir.quantize, gguf.quantize], [Some(Quantize::Q4_K), Some(Quantize::Q8_0), None]);
    assert_eq!([own.context, heir.context], [Some(Context::Exactly(100)), Some(Context::AtMost(8192))]);
    assert_eq!((own.sampling.temperature, own.sampling.top_p), (Some(1.0), Some(0.5)));
    assert_eq!(gguf.chat_template, Some("/srv/t.jinja".into()));
}

#[test]
fn a_model_can_opt_out_of_an_inherited_idle_limit() {
    let text = "[defaults]\nload = 'on-demand'\nidle_unload = '10m'\n[models.n]\nsource = 'n'\nidle_unload = 'never'\n";
    let models = parse(&format!("{text}{MODEL}")).unwrap().models;
    assert_eq!([models[0].idle_unload, models[1].idle_unload], [None, Some(Duration::from_secs(600))]);
    assert_eq!(models[0].load, LoadPolicy::OnDemand);
}

#[test]
fn letter_case_and_stray_spaces_change_nothing() {
    let typed = "[models.m]\nsource = \" m \"\nkv_type = \"Q8 \"\nkv_memory = \"4gib\"\n";
    assert_eq!(parse(typed).unwrap(), parse(&format!("{MODEL}kv_type = 'q8'\nkv_memory = '4GiB'")).unwrap());
}

#[test]
fn an_unknown_key_is_shown_with_the_nearest_known_one() {
    let expected = "\
unknown key `sorce`
 --> /srv/paced.toml:2:1
  |
2 | sorce = \"m\"
  | ^^^^^
  |
  = help: the nearest known key is `source`";
    let message = parse("[models.m]\r\nsorce = \"m\"\r\n").unwrap_err().to_string();
    assert!(message.starts_with(expected), "{message}");
}

#[test]
fn each_mistake_gets_its_cause_and_line() {
    for (rest, line, cause) in [
        ("context = ", 3, "invalid TOML"),
        ("context = 0", 3, "invalid `context`: 0 is less than 1"),
        ("context = '8k'", 3, "invalid `context`: expected a whole number, found string"),
        ("context = 99999999999999999999", 3, "invalid `context`"),
        ("aliases = 'n'", 3, "expected a list in square brackets"),
        ("aliases = ['n',\n7]", 4, "invalid `aliases`: expected a string in quotes, found integer"),
        ("load = 'lazy'", 3, "invalid `load`: \"lazy\" is not one of startup, on-demand"),
        ("sampling = { top_k = -1 }", 3, "invalid `top_k`: -1 is less than 0"),
        ("[[defaults]]", 3, "expected a table, found array"),
        ("quantize = 'q5_k'", 3, "\"q5_k\" is not one of q8_0, q6_k, q4_k, q4_0"),
        ("kv_memory = 'lots'", 3, "is not a size"),
        ("sampling = { top_p = 90 }", 3, "90 is not between 0 and 1"),
        ("sampling = { temperature = nan }", 3, "NaN is not between 0 and 2"),
        ("sampling.temp = 1", 3, "nearest known key is `temperature`"),
        ("aliases = ['']", 3, "cannot name a model"),
        ("aliases = ['n']\n[models.n]\nsource = 'n'", 4, "\"n\" is already taken by model \"m\""),
        ("[models.m]", 3, "duplicate key"),
        ("[models.n]", 3, "has no `source`"),
        ("[models.qwen3.5]\nsource = 'q'", 3, "quote a name with dots"),
        ("[models.n]\nsource = 'n.GGUF'\nquantize = 'q8_0'", 5, "this source is GGUF"),
        ("[model.n]", 3, "nearest known key is `models`"),
        ("[defaults]\nsource = 'n'", 4, "cannot be in [defaults]"),
        ("[server]\nlisten = '0.0.0.0:80'", 4, "beyond loopback needs API keys"),
        ("[server]\nlisten = '8080'", 4, "is not an address and port"),
        ("[server]\nmemory = '120%'", 4, "up to 100%"),
        ("[server]\ndrain_timeout = '30'", 4, "is not a duration"),
        ("[server]\ncors_origins = ['example.com']", 4, "invalid `cors_origins`: \"example.com\" is neither"),
    ] {
        let message = parse(&format!("{MODEL}{rest}")).unwrap_err().to_string();
        assert!(message.contains(cause) && message.contains(&format!("/srv/paced.toml:{line}:")), "{message}");
    }
    let message = parse("").unwrap_err().to_string();
    assert!(message.contains("names no model") && message.contains("/srv/paced.toml"), "{message}");
}

#[test]
fn no_edit_of_a_file_panics_or_puts_control_characters_in_the_error() {
    let original: Vec<_> =
        "[server]\r\nmemory = '8%'\n[models.\"é\"]\nsource = 'hf:o/r@v:Q'\nsampling = { top_k = 1 }\n"
            .chars()
            .collect();
    let mut random = fastrand::Rng::with_seed(1);
    let insertions = ["[", "]", "\"", "'", "=", ".", "\n", "\r", "\\", "/", "語", "\u{1b}", "\\u001b", "{", ""];
    for _ in 0..3000 {
        let mut text = original.clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..text.len() - 2);
            text.splice(at..at + random.usize(..3), random.choice(insertions).unwrap().chars());
        }
        if let Err(error) = parse(&String::from_iter(text)) {
            assert!(!error.to_string().contains(|c: char| c.is_control() && c != '\n'), "{error:?}");
        }
    }
}
