use std::collections::HashSet;

use serde_json::{Value, json};

use crate::{COMPLETIONS, END_OF_TURN, FRANCE_GOES_ON, completion, merged, shared};

fn texts(fields: Value) -> Vec<String> {
    let reply = shared().ask(COMPLETIONS, &completion(fields));
    reply["choices"].as_array().unwrap().iter().map(|choice| choice["text"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_seed_repeats_its_choices_which_differ_from_each_other() {
    let draw = |seed: Value, n| texts(json!({ "temperature": 1.5, "seed": seed, "n": n, "ignore_eos": true }));
    let three = draw(json!(-7), 3);
    assert_eq!(three, draw(json!(-7), 3));
    assert_eq!(three[..1], draw(json!(-7), 1));
    let others = [json!(u64::MAX), Value::Null, Value::Null].into_iter().flat_map(|seed| draw(seed, 1));
    assert_eq!(three.into_iter().chain(others).collect::<HashSet<_>>().len(), 6);
}

/// The likeliest next words have probabilities 0.47, 0.27 and 0.08.
#[test]
fn each_truncation_keeps_just_the_tokens_that_it_should() {
    for truncation in [json!({ "top_k": 2 }), json!({ "top_p": 0.6 }), json!({ "min_p": 0.3 })] {
        let drawn = texts(merged(json!({ "temperature": 1, "seed": 1, "n": 40, "max_tokens": 1 }), truncation));
        assert_eq!(drawn.iter().map(String::as_str).collect::<HashSet<_>>(), [" Paris", " the"].into());
    }
}

#[test]
fn extreme_values_come_down_to_greedy() {
    for fields in [json!({ "temperature": 1e-40 }), json!({ "temperature": 2, "top_p": 0 })] {
        assert_eq!(texts(fields), [FRANCE_GOES_ON]);
    }
}

#[test]
fn each_penalty_keeps_a_word_from_coming_again() {
    for (penalty, value) in [("presence_penalty", 2), ("frequency_penalty", 2), ("repetition_penalty", 3)] {
        let text = texts(json!({ penalty: value, "max_tokens": 3 })).remove(0);
        assert_eq!(text.matches(" Paris").count(), 1, "{penalty}: {text}");
    }
}

#[test]
fn a_bias_bans_a_token() {
    assert_eq!(texts(json!({ "logit_bias": { "7042": -100 }, "max_tokens": 1 })), [" the"]);
}

#[test]
fn an_end_token_waits_for_min_tokens_and_ends_nothing_under_ignore_eos() {
    for (fields, expected) in [
        (json!({}), json!(["", "stop", 1])),
        (json!({ "min_tokens": 2 }), json!([" Paris.", "stop", 3])),
        (json!({ "ignore_eos": true }), json!(["", "length", 8])),
    ] {
        let reply =
            shared().ask(COMPLETIONS, &completion(merged(json!({ "logit_bias": { END_OF_TURN: 100 } }), fields)));
        let choice = &reply["choices"][0];
        assert_eq!(json!([choice["text"], choice["finish_reason"], reply["usage"]["completion_tokens"]]), expected);
    }
}

#[test]
fn equal_prompts_in_one_request_are_sampled_apart() {
    let prompts = ["Once upon a time"; 2];
    let texts = texts(json!({ "prompt": prompts, "temperature": 2, "max_tokens": 12 }));
    assert_ne!(texts[0], texts[1]);
}
