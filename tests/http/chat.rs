use serde_json::{Value, json};

use crate::{CHAT, END_OF_TURN, assert_close, client::joined, question, shared};

const ANSWER: &str = "The capital of France is Paris.";

#[test]
fn a_chat_gets_the_reference_answer_in_openais_shape() {
    let reply = shared().ask(CHAT, &question(json!({})));
    assert!(reply["id"].as_str().unwrap().starts_with("chatcmpl-") && reply["created"].as_u64() > Some(1_700_000_000));
    assert_eq!((&reply["object"], &reply["model"]), (&json!("chat.completion"), &json!("smol")));
    let message = json!({ "role": "assistant", "content": ANSWER });
    assert_eq!(
        reply["choices"],
        json!([{ "index": 0, "message": message, "logprobs": null, "finish_reason": "length" }])
    );
    assert_eq!(["prompt_tokens", "completion_tokens", "total_tokens"].map(|name| &reply["usage"][name]), [37, 7, 44]);
}

#[test]
fn without_max_tokens_a_chat_runs_to_its_end_token_which_is_counted_but_not_shown() {
    let reply = shared().ask(CHAT, &question(json!({ "max_tokens": null, "logit_bias": { END_OF_TURN: 1 } })));
    assert_eq!(reply["choices"][0]["message"]["content"], ANSWER);
    assert_eq!(reply["choices"][0]["finish_reason"], "stop");
    assert_eq!(reply["usage"]["completion_tokens"], 8);
}

#[test]
fn a_stream_names_the_role_first_and_the_finish_last() {
    let chunks: Vec<_> = shared().stream(CHAT, &question(json!({ "n": 2 }))).collect();
    assert!(chunks.iter().all(|chunk| chunk["id"] == chunks[0]["id"] && chunk["object"] == "chat.completion.chunk"));
    for index in 0..2 {
        assert_eq!(joined(&chunks, index), ANSWER);
        let own: Vec<_> = chunks.iter().map(|chunk| &chunk["choices"][0]).filter(|own| own["index"] == index).collect();
        assert_eq!(own[0]["delta"]["role"], "assistant");
        assert!(own[1..].iter().all(|choice| choice["delta"].get("role").is_none()));
        assert_eq!(own[6]["finish_reason"], "length");
        assert!(own[..6].iter().all(|choice| choice["finish_reason"].is_null()));
    }
}

#[test]
fn usage_comes_in_one_last_chunk_and_only_when_asked() {
    for include_usage in [true, false] {
        let request = question(json!({ "stream_options": { "include_usage": include_usage } }));
        let mut chunks: Vec<_> = shared().stream(CHAT, &request).collect();
        if include_usage {
            let last = chunks.pop().unwrap();
            assert_eq!((&last["choices"], &last["usage"]["total_tokens"]), (&json!([]), &json!(44)));
        }
        assert!(chunks.iter().all(|chunk| chunk["usage"].is_null() && chunk["choices"][0].is_object()));
    }
}

#[test]
fn logprobs_are_the_models_own_whatever_the_sampling() {
    let request = question(json!({ "logprobs": true, "top_logprobs": 2, "temperature": 0.3, "top_k": 1 }));
    let entries = shared().ask(CHAT, &request)["choices"][0]["logprobs"]["content"].take();
    assert_eq!((&entries[0]["token"], &entries[0]["bytes"]), (&json!("The"), &json!(b"The")));
    assert_close(&entries[0]["logprob"], -0.185);
    assert_eq!(entries[0]["top_logprobs"].as_array().unwrap().len(), 2);
    assert_eq!(entries[0]["top_logprobs"][0]["logprob"], entries[0]["logprob"]);
    assert_close(&entries[6]["top_logprobs"][1]["logprob"], -1.501);

    let streamed =
        shared().stream(CHAT, &request).map(|mut chunk| chunk["choices"][0]["logprobs"]["content"][0].take());
    assert_eq!(streamed.collect::<Value>(), entries);
}

#[test]
fn other_spellings_of_a_request_are_served_as_the_plain_one_is() {
    let ask = |fields| {
        let mut request = question(fields);
        request["logprobs"] = true.into();
        shared().ask(CHAT, &request)["choices"].take()
    };
    let plain = ask(json!({}));
    let parts = json!([{ "type": "text", "text": "What is the capital" }, { "type": "text", "text": " of France?" }]);
    let system = "You are a helpful AI assistant named SmolLM, trained by Hugging Face";
    for fields in [
        json!({ "messages": [{ "role": "user", "content": parts, "name": null, "tool_calls": [] }] }),
        json!({ "messages": [{ "role": "developer", "content": system }, { "role": "user", "content": parts }] }),
        json!({ "stop": null, "n": null, "tools": null, "seed": null, "stream": null, "never_heard_of": null }),
        json!({ "max_tokens": null, "max_completion_tokens": 7.0 }),
        json!({ "tools": [], "tool_choice": "none", "response_format": { "type": "text" }, "best_of": 1, "stop": [] }),
        json!({ "user": "x".repeat(3 << 20), "metadata": { "a": "b" }, "store": false, "top_k": -1 }),
        json!({ "model": "org/small", "chat_template_kwargs": { "enable_thinking": false } }),
        json!({ "model": null }),
    ] {
        assert_eq!(ask(fields), plain);
    }
}
