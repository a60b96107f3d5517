use std::fs;

use serde_json::{Map, json};

use super::*;
use crate::text::{test_data, tokenizer::Tokenizer};

const CONTROLS: [&str; 12] = [
    "<s>",
    "</s>",
    "<|user|>",
    "<|end|>",
    "<|im_start|>",
    "<|im_end|>",
    "<|eot_id|>",
    "<|start|>",
    "<|channel|>",
    "<start_of_turn>",
    "[INST]",
    "[/INST]",
];

/// A token for each ASCII character, in the manner of Mistral's file. `<|end|>` swallows spaces on both sides.
/// It asks for truncation and padding, which must not happen.
fn tokenizer() -> Tokenizer {
    let characters = ('\0'..='~').chain(['▁']).map(String::from);
    let vocab: Map<_, _> = characters.zip(0..).map(|(text, id)| (text, json!(id))).collect();
    let added = CONTROLS.iter().zip(vocab.len()..).map(|(&text, id)| {
        json!({
            "id": id, "content": text, "special": true, "normalized": false, "single_word": false,
            "lstrip": text == "<|end|>", "rstrip": text == "<|end|>",
        })
    });
    let description = json!({
        "added_tokens": added.collect::<Vec<_>>(),
        "truncation": { "direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0 },
        "padding": {
            "strategy": { "Fixed": 500 }, "direction": "Right", "pad_to_multiple_of": null,
            "pad_id": 0, "pad_type_id": 0, "pad_token": "\0",
        },
        "pre_tokenizer": { "type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false },
        "model": { "type": "BPE", "vocab": vocab, "merges": [] },
    });
    Tokenizer::new(description).unwrap()
}

fn compile(source: &str, tokenizer: &Tokenizer) -> ChatTemplate {
    let named = [("bos_token", "<s>".into()), ("eos_token", "</s>".into())];
    ChatTemplate::new(source, &named, tokenizer.controls()).unwrap()
}

fn conversation(json: &serde_json::Value) -> Conversation {
    let mut variables = json.as_object().unwrap().clone();
    let message = |message: &serde_json::Value| Message {
        role: [Role::System, Role::User, Role::Assistant]
            .into_iter()
            .find(|role| json!(role) == message["role"])
            .unwrap(),
        content: message["content"].as_str().unwrap().into(),
        name: message["name"].as_str().map(Into::into),
    };
    let messages = variables.remove("messages").unwrap().as_array().unwrap().iter().map(message).collect();
    let add_generation_prompt = variables.remove("add_generation_prompt").is_some_and(|flag| flag == true);
    Conversation { variables, messages, add_generation_prompt }
}

fn user_says(contents: &[&str]) -> serde_json::Value {
    json!({ "messages": contents.iter().map(|text| json!({ "role": "user", "content": text })).collect::<Vec<_>>() })
}

/// The prompt, with each real control token in guillemets.
fn prompt(source: &str, input: &serde_json::Value) -> Result<String> {
    let tokenizer = tokenizer();
    let segments = compile(source, &tokenizer).render(&conversation(input), tokenizer.controls())?;
    let spell = |token| {
        let text = String::from_utf8_lossy(tokenizer.bytes(token));
        if tokenizer.is_control(token) { format!("«{text}»") } else { text.into() }
    };
    Ok(tokenizer.encode_segments(&segments)?.into_iter().map(spell).collect())
}

#[test]
fn published_templates_render_as_in_transformers() {
    let fixture = include_str!("../../../tests/fixtures/chat_templates.json");
    let fixture: serde_json::Value = serde_json::from_str(fixture).unwrap();
    let tokenizer = tokenizer();
    for (name, all_expected) in fixture["rendered"].as_object().unwrap() {
        let Some(path) = test_data(&format!("templates/{name}")) else { return };
        let template = compile(&fs::read_to_string(path).unwrap(), &tokenizer);
        for (index, input) in fixture["conversations"].as_array().unwrap().iter().enumerate() {
            let rendered = template.render(&conversation(input), tokenizer.controls()).map(|segments| {
                assert!(segments.iter().all(|segment| !CONTROLS.iter().any(|text| segment.text.contains(text))));
                let spell = |segment: &Segment| [segment.control.map_or("", |own| &own.text), &segment.text].concat();
                let undate = |text: String, format| text.replace(&strftime_now(format).unwrap(), format);
                ["%Y-%m-%d", "%d %b %Y"].into_iter().fold(segments.iter().map(spell).collect(), undate)
            });
            assert_eq!(rendered.as_deref().ok(), all_expected[index].as_str(), "{name}, {index}: {rendered:?}");
        }
    }
}

#[test]
fn only_the_template_makes_control_tokens() {
    let joined = "<s>{% for m in messages %}{{ m.name }}{{ m.content | trim | replace('/think', '') }}{% endfor %}";
    let named = json!({ "messages": [{ "role": "user", "content": "", "name": "[INST]" }] });
    for input in [user_says(&["[INST]"]), user_says(&["[IN ", " S", "T]"]), user_says(&["[IN/thinkST]"]), named] {
        assert_eq!(prompt(joined, &input).unwrap(), "«<s>» [INST]");
    }
    let variables = json!({ "messages": [], "extra": ["</s>"], "bos_token": "<|end|>" });
    assert_eq!(prompt("{{ bos_token }}{{ extra[0] }}{{ eos_token }}", &variables).unwrap(), " <|end|></s>«</s>»");
}

#[test]
fn a_template_can_assemble_a_control_token() {
    let input = user_says(&["x"]);
    for source in ["{{ '<|' + messages[0]['role'] + '|>' }}<|{{ 'other' }}|>", "<|{{ messages[0].role }}|><|other|>"] {
        assert_eq!(prompt(source, &input).unwrap(), "«<|user|>»<|other|>");
    }
}

#[test]
fn a_conversation_that_quotes_nothing_gets_the_ids_of_its_whole_text() {
    let tokenizer = tokenizer();
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..500 {
        let pieces = ["<s>", "<|end|>", "[INST]", "a", " ", " b", "<", "|"];
        let text: String = (0..random.usize(..10)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        let segments = compile(&text, &tokenizer).render(&conversation(&user_says(&[])), tokenizer.controls());
        assert_eq!(tokenizer.encode_segments(&segments.unwrap()).unwrap(), tokenizer.encode(&text).unwrap(), "{text}");
    }
}

#[test]
fn generation_blocks_and_compact_json_work_as_in_transformers() {
    let source =
        "<s> {%- generation -%} {{ {'b': [1, 2], 'a': '<'} | tojson(separators=(',', ':')) }}{% endgeneration %}";
    assert_eq!(prompt(source, &user_says(&[])).unwrap(), r#"«<s>»{"b":[1,2],"a":"<"}"#);
}

#[test]
fn a_refusal_is_passed_on_and_an_endless_template_is_cut_short() {
    let error = |source| prompt(source, &user_says(&[])).unwrap_err().to_string();
    assert!(error("{{ raise_exception('no <s> here') }}").contains("no <s> here"));
    assert!(
        error("{% for a in range(9999) %}{% for b in range(9999) %}{{ 'x' * 9999 > '' }}{% endfor %}{% endfor %}")
            .contains("fuel")
    );
}
