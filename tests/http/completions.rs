use serde_json::{Value, json};

use crate::{
    COMPLETIONS, END_OF_TURN, FRANCE, FRANCE_GOES_ON, FRANCE_IDS, assert_close, client::joined, completion, filler,
    merged, shared,
};

#[test]
fn all_four_forms_of_prompt_get_the_reference_text() {
    for prompt in [json!(FRANCE), json!([FRANCE]), json!(FRANCE_IDS), json!([FRANCE_IDS])] {
        let reply = shared().ask(COMPLETIONS, &completion(json!({ "prompt": prompt })));
        let choice = json!({ "index": 0, "text": FRANCE_GOES_ON, "logprobs": null, "finish_reason": "length" });
        assert_eq!((&reply["object"], &reply["choices"]), (&json!("text_completion"), &json!([choice])));
    }
}

#[test]
fn choices_are_numbered_prompt_by_prompt() {
    let request = completion(json!({ "prompt": [FRANCE, "1, 2, 3, 4,"], "n": 2, "max_tokens": 2 }));
    let reply = shared().ask(COMPLETIONS, &request);
    let chunks: Vec<_> = shared().stream(COMPLETIONS, &request).collect();
    for (index, text) in [" Paris.", " Paris.", " 5", " 5"].into_iter().enumerate() {
        assert_eq!(
            (&reply["choices"][index]["index"], &reply["choices"][index]["text"]),
            (&json!(index), &json!(text))
        );
        assert_eq!(joined(&chunks, index), text);
    }
    assert_eq!([&reply["usage"]["prompt_tokens"], &reply["usage"]["completion_tokens"]], [5 + 11, 8]);
}

#[test]
fn without_max_tokens_a_completion_has_sixteen() {
    assert_eq!(shared().complete(json!({ "prompt": "1, 2, 3, 4,", "max_tokens": null }))["text"], " 5, 6, 7, 8, 9, ");
}

#[test]
fn echo_puts_the_prompt_first() {
    let whole = [FRANCE, FRANCE_GOES_ON].concat();
    assert_eq!(shared().complete(json!({ "echo": true, "prompt": FRANCE_IDS }))["text"], whole);
    let chunks: Vec<_> = shared().stream(COMPLETIONS, &completion(json!({ "echo": true }))).collect();
    assert_eq!(joined(&chunks, 0), whole);
}

#[test]
fn prompt_logprobs_match_the_reference() {
    let logprobs = shared().complete(json!({ "echo": true, "logprobs": 2, "max_tokens": 2 }))["logprobs"].take();
    assert_eq!(logprobs["tokens"], json!(["The", " capital", " of", " France", " is", " Paris", "."]));
    assert_eq!(logprobs["text_offset"], json!([0, 3, 11, 14, 21, 24, 30]));
    for (position, expected) in (1..).zip([-10.723, -1.052, -1.976, -1.267, -0.756, -0.618]) {
        assert_close(&logprobs["token_logprobs"][position], expected);
    }
    assert!(logprobs["top_logprobs"][5].as_object().unwrap().keys().eq([" Paris", " the"]));
    assert_close(&logprobs["top_logprobs"][5][" the"], -1.325);
    assert_close(&logprobs["top_logprobs"][1][" capital"], -10.723);
}

#[test]
fn each_prompt_token_is_scored_even_at_an_end_token_or_with_a_warm_cache() {
    let request = json!({ "prompt": filler(1, 150), "echo": true, "logprobs": 1, "logit_bias": { END_OF_TURN: 100 } });
    let scores = [0, 1, 0, 1].map(|max_tokens| {
        let choice = shared().complete(merged(request.clone(), json!({ "max_tokens": max_tokens })));
        assert_eq!(choice["finish_reason"], ["length", "stop"][max_tokens]);
        let scores = choice["logprobs"]["token_logprobs"].as_array().unwrap();
        assert_eq!(scores.len(), 150 + max_tokens);
        assert!(scores[0].is_null() && choice["logprobs"]["top_logprobs"][0].is_null());
        assert!(scores[1..].iter().all(|score| (-100.0..=0.0).contains(&score.as_f64().unwrap())));
        scores[..150].to_vec()
    });
    assert!(scores.iter().all(|each| *each == scores[0]));
}

#[test]
fn a_warm_cache_is_reported_and_changes_nothing() {
    let request = completion(json!({ "prompt": filler(2, 300), "logprobs": 3, "temperature": 1, "seed": 5 }));
    let (cold, warm) = (shared().ask(COMPLETIONS, &request), shared().ask(COMPLETIONS, &request));
    let cached = |reply: &Value| reply["usage"]["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap();
    assert_eq!(cached(&cold), 0);
    assert!((200..300).contains(&cached(&warm)), "{}", warm["usage"]);
    assert_eq!(cold["choices"], warm["choices"]);
}
