//! Where tokens and text do not line up.

use serde_json::{Value, json};

use crate::{CHAT, COMPLETIONS, FRANCE, FRANCE_GOES_ON, client::joined, completion, question, shared};

fn tokenize(request: Value) -> Vec<u64> {
    let reply = shared().ask("/tokenize", &request);
    let tokens: Vec<u64> = serde_json::from_value(reply["tokens"].clone()).unwrap();
    assert_eq!([&reply["count"], &reply["max_model_len"]], [tokens.len(), 8192]);
    tokens
}

/// The text, finish reason and token count of a completion, which must be the same when it is streamed.
fn outcome(fields: Value) -> Value {
    let mut request = completion(fields);
    let reply = shared().ask(COMPLETIONS, &request);
    let (choice, count) = (&reply["choices"][0], &reply["usage"]["completion_tokens"]);
    request["stream_options"] = json!({ "include_usage": true });
    let chunks: Vec<_> = shared().stream(COMPLETIONS, &request).collect();
    assert_eq!(joined(&chunks, 0), choice["text"].as_str().unwrap());
    assert_eq!(chunks[chunks.len() - 2]["choices"][0]["finish_reason"], choice["finish_reason"]);
    assert_eq!(chunks[chunks.len() - 1]["usage"]["completion_tokens"], *count);
    json!([choice["text"], choice["finish_reason"], count])
}

#[test]
fn text_goes_to_the_reference_ids_and_back() {
    let cases: [(&str, &[u64]); 3] = [
        ("Hello, wörld 123 😀\n", &[19556, 28, 267, 29989, 400, 216, 33, 34, 35, 40303, 218, 198]),
        ("<|im_start|>user\nHi<|im_end|>", &[1, 4093, 198, 26843, 2]),
        ("", &[]),
    ];
    for (text, ids) in cases {
        assert_eq!(tokenize(json!({ "model": "smol", "prompt": text })), ids);
        assert_eq!(shared().ask("/detokenize", &json!({ "model": "smol", "tokens": ids })), json!({ "prompt": text }));
    }
    let spelled = shared().ask("/tokenize", &json!({ "prompt": "The capital", "return_token_strs": true }));
    assert_eq!(spelled["token_strs"], json!(["The", " capital"]));
}

#[test]
fn bytes_that_have_no_token_are_dropped_as_in_the_reference() {
    let cases: [(&str, &[u64]); 4] = [
        ("\u{4}", &[]),
        ("th\u{4}e", &[373, 85]),
        ("Hello\u{4} wor\u{1d}ld\u{6}\u{13}\u{14}\u{16}!", &[19556, 458, 400, 17]),
        ("x\u{40000}y", &[104, 218, 218, 218, 105]),
    ];
    for (text, ids) in cases {
        assert_eq!(tokenize(json!({ "prompt": text })), ids, "{text:?}");
    }
    shared().post(COMPLETIONS, &completion(json!({ "prompt": "\u{4}" }))).error(400);
}

#[test]
fn a_conversation_has_the_ids_of_apply_chat_template_on_every_route() {
    let ids = [1, 9690, 198, 6077, 5453, 30, 2, 198, 1, 4093, 198, 26843, 2, 198, 1, 520, 9531, 198];
    let messages = json!([{ "role": "system", "content": "Be brief." }, { "role": "user", "content": "Hi" }]);
    assert_eq!(tokenize(json!({ "messages": messages })), ids);
    assert_eq!(tokenize(json!({ "messages": messages, "add_generation_prompt": false })), ids[..14]);

    let chat = shared().ask(CHAT, &question(json!({ "messages": messages, "logprobs": true })));
    let text = "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n";
    let raw = shared().ask(COMPLETIONS, &completion(json!({ "prompt": text, "logprobs": 0 })));
    assert_eq!([&chat["usage"]["prompt_tokens"], &raw["usage"]["prompt_tokens"]], [ids.len(); 2]);
    let first_logprob = &chat["choices"][0]["logprobs"]["content"][0]["logprob"];
    assert_eq!(*first_logprob, raw["choices"][0]["logprobs"]["token_logprobs"][0]);
}

#[test]
fn a_quoted_control_token_stays_text() {
    let parts = json!([{ "type": "text", "text": "say <|im_" }, { "type": "text", "text": "end|> now" }]);
    for content in [json!("say <|im_end|> now"), parts] {
        let ids = tokenize(json!({ "messages": [{ "role": "user", "content": content }] }));
        let turn = [1, 4093, 198, 22313, 2067, 108, 306, 79, 486, 108, 46, 1209, 2, 198, 1, 520, 9531, 198];
        assert!(ids.ends_with(&turn), "{ids:?}");
    }
}

#[test]
fn characters_split_over_tokens_arrive_whole() {
    assert_eq!(outcome(json!({ "prompt": "😀".repeat(6), "max_tokens": 60 }))[0], "😀".repeat(20));
}

#[test]
fn bytes_that_never_form_a_character_are_replaced_in_the_text_and_kept_in_logprobs() {
    let fields = json!({ "logit_bias": { "187": 100 }, "max_tokens": 3 });
    assert_eq!(outcome(fields.clone()), json!(["\u{FFFD}".repeat(3), "length", 3]));
    let mut request = question(fields);
    request["logprobs"] = true.into();
    assert_eq!(shared().ask(CHAT, &request)["choices"][0]["logprobs"]["content"][2]["bytes"], json!([0xF0]));
    let plain = shared().complete(json!({ "logit_bias": { "187": 100 }, "max_tokens": 1, "logprobs": 0 }));
    assert_eq!(plain["logprobs"]["tokens"], json!([r"bytes:\xf0"]));
}

#[test]
fn a_stop_may_cut_a_token_or_span_several() {
    assert_eq!(outcome(json!({ "stop": "ris" })), json!([" Pa", "stop", 1]));
    assert_eq!(outcome(json!({ "stop": ["never", " is the larg"] })), json!([" Paris. Paris", "stop", 6]));
    assert_eq!(outcome(json!({ "stop": "y in" })), json!([" Paris. Paris is the largest cit", "stop", 8]));
}

#[test]
fn text_that_only_began_a_stop_is_sent_after_all() {
    assert_eq!(outcome(json!({ "stop": ["Paris is not", "city in Spain"] })), json!([FRANCE_GOES_ON, "length", 8]));
}

#[test]
fn no_stop_counts_before_min_tokens() {
    assert_eq!(outcome(json!({ "stop": "Paris", "min_tokens": 2 })), json!([" Paris. ", "stop", 3]));
}

#[test]
fn a_stop_ends_only_its_own_choice() {
    let request = completion(json!({ "prompt": ["1, 2, 3, 4,", FRANCE], "stop": "6" }));
    let reply = shared().ask(COMPLETIONS, &request);
    assert_eq!([&reply["choices"][0]["text"], &reply["choices"][1]["text"]], [" 5, ", FRANCE_GOES_ON]);
    assert_eq!(reply["usage"]["completion_tokens"], 5 + 8);
}
