use serde_json::{Value, json};

use crate::{CHAT, COMPLETIONS, FRANCE_GOES_ON, client::joined, completion, filler, merged, question, shared};

/// Checks that the refusal names `param`, and mentions `detail`.
#[track_caller]
fn assert_refused(path: &str, request: Value, param: &str, detail: &str) {
    let reply = shared().post(path, &merged(request, json!({ "stream": true })));
    let message = reply.error(400);
    assert_eq!(reply.json["error"]["param"], param, "{message}");
    assert!(message.contains(param) && message.contains(detail) && message.len() < 300, "{message}");
}

#[test]
fn a_bad_value_is_refused_by_field_limit_and_value_and_harms_no_stream() {
    let bystander = shared().stream(COMPLETIONS, &completion(json!({ "max_tokens": 40 })));
    for (fields, param, detail) in [
        (json!({ "prompt": null }), "prompt", "required"),
        (json!({ "prompt": "" }), "prompt", "at least one token"),
        (json!({ "prompt": [] }), "prompt", "at least one token"),
        (json!({ "prompt": [[1], []] }), "prompt[1]", "at least one token"),
        (json!({ "prompt": [1, 49152] }), "prompt[1]", "from 0 to 49151, not 49152"),
        (json!({ "prompt": [[-1]] }), "prompt[0][0]", "not -1"),
        (json!({ "prompt": 5 }), "prompt", "a string or an array"),
        (json!({ "prompt": vec!["a"; 2049] }), "prompt", "at most 2048 entries, not 2049"),
        (json!({ "prompt": vec!["a"; 21], "n": 100 }), "n", "at most 2048, not 100 x 21"),
        (json!({ "prompt": filler(0, 5000), "n": 100, "echo": true, "logprobs": 20 }), "echo", "not 10500000"),
        (json!({ "n": 0 }), "n", "from 1 to 128, not 0"),
        (json!({ "temperature": -1 }), "temperature", "from 0 to 2, not -1"),
        (json!({ "temperature": "hot".repeat(999) }), "temperature", "hothot"),
        (json!({ "top_p": 1.5 }), "top_p", "from 0 to 1, not 1.5"),
        (json!({ "top_k": 0.5 }), "top_k", "an integer"),
        (json!({ "repetition_penalty": 0 }), "repetition_penalty", "not 0"),
        (json!({ "max_tokens": -1 }), "max_tokens", "not -1"),
        (json!({ "max_tokens": u64::MAX }), "max_tokens", "not 18446744073709551615"),
        (json!({ "min_tokens": 9 }), "min_tokens", "which is 8, not 9"),
        (json!({ "logprobs": 21 }), "logprobs", "from 0 to 20, not 21"),
        (json!({ "seed": "one" }), "seed", "integer"),
        (json!({ "stop": vec!["a"; 65] }), "stop", "at most 64 entries, not 65"),
        (json!({ "stop": ["a".repeat(1025)] }), "stop[0]", "at most 1024 bytes, not 1025"),
        (json!({ "logit_bias": { "49152": 1 } }), "logit_bias", "from 0 to 49151"),
        (json!({ "logit_bias": { "5": 101 } }), "logit_bias.5", "from -100 to 100, not 101"),
    ] {
        assert_refused(COMPLETIONS, completion(fields), param, detail);
    }
    assert!(shared().post("/detokenize", &json!({ "tokens": [49152] })).error(400).contains("tokens[0]"));
    assert!(joined(&bystander.collect::<Vec<_>>(), 0).starts_with(FRANCE_GOES_ON));
}

#[test]
fn requests_that_would_swell_in_memory_are_refused() {
    let request = format!(r#"{{"prompt": [{}1]}}"#, "1,".repeat(1 << 21));
    assert!(shared().send("POST", COMPLETIONS, &[], &request).error(413).contains("2097152"));
    let echoes = json!({ "prompt": vec![filler(0, 8000); 16], "n": 128, "echo": true, "max_tokens": 0 });
    assert_refused(COMPLETIONS, completion(echoes), "echo", "67108864 bytes");
}

#[test]
fn what_is_not_supported_is_refused_and_never_ignored() {
    let image = json!([{ "type": "image_url", "image_url": { "url": "data:," } }]);
    for (fields, param, detail) in [
        (json!({ "tools": [{ "type": "function" }] }), "tools", "not supported"),
        (json!({ "tool_choice": "required" }), "tool_choice", "not supported"),
        (json!({ "response_format": { "type": "json_object" } }), "response_format", "not supported"),
        (json!({ "xtc_probability": 0.5 }), "xtc_probability", "not supported"),
        (json!({ "top_logprobs": 2 }), "top_logprobs", "needs `logprobs`"),
        (json!({ "max_tokens": 0 }), "max_tokens", "from 1"),
        (json!({ "messages": [] }), "messages", "at least one"),
        (json!({ "messages": [{ "role": "user" }] }), "messages[0].content", "required"),
        (json!({ "messages": [{ "role": "robot", "content": "" }] }), "messages[0].role", "robot"),
        (json!({ "messages": [{ "role": "user", "content": image }] }), "messages[0].content[0].type", "image_url"),
        (json!({ "chat_template_kwargs": { "messages": [] } }), "chat_template_kwargs", "cannot set"),
    ] {
        assert_refused(CHAT, question(fields), param, detail);
    }
    assert_refused(COMPLETIONS, completion(json!({ "suffix": "end" })), "suffix", "not supported");
    assert_refused(COMPLETIONS, completion(json!({ "best_of": 2 })), "best_of", "only be 1, not 2");
}

#[test]
fn what_does_not_fit_the_context_is_refused_before_any_stream_starts() {
    assert_refused(COMPLETIONS, completion(json!({ "prompt": filler(0, 9000) })), "prompt", "9000 tokens");
    assert_refused(COMPLETIONS, completion(json!({ "max_tokens": 8188 })), "max_tokens", "8192");
    let messages = json!([{ "role": "user", "content": "word ".repeat(600_000) }]);
    assert_refused(CHAT, question(json!({ "messages": messages, "max_tokens": null })), "messages", "8192");
}

#[test]
fn every_other_error_has_openais_shape_too() {
    let deep = format!(r#"{{"prompt":{}"#, "[".repeat(100_000));
    for body in [r#"{"model": "smol", "#, "[]", " ", &deep] {
        assert!(shared().send("POST", CHAT, &[], body).error(400).contains("JSON"));
    }
    let unknown = shared().post(CHAT, &question(json!({ "model": "gpt-9", "stream": true })));
    assert!(unknown.error(404).contains("gpt-9") && unknown.json["error"]["code"] == "model_not_found");
    assert!(shared().get("/v1/models/gpt-9").error(404).contains("gpt-9"));
    assert!(shared().get("/v2/chat").error(404).contains("/v2/chat"));
    let wrong_method = shared().get(CHAT);
    assert!(wrong_method.error(405).contains("POST") && wrong_method.headers["allow"] == "POST");
}
