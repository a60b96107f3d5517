use std::fs;

use tempfile::NamedTempFile;

use super::*;
use crate::{
    checkpoint::Checkpoint,
    text::{Conversation, Language, Message, Role, test_data},
};

const GPT2_FILE: &str = "vocab/ggml-vocab-gpt-2.gguf";
const LLAMA_FILE: &str = "vocab/ggml-vocab-llama-spm.gguf";

fn load(name: &str, template: &str) -> Option<Language> {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, template).unwrap();
    Some(Language::load(&Checkpoint::open(&test_data(name)?).unwrap(), Some(file.path())).unwrap())
}

#[test]
fn both_kinds_of_vocabulary_give_the_published_ids_and_read_them_back() {
    for (name, vocab_len, end_token) in [(GPT2_FILE, 50257, 50256), (LLAMA_FILE, 32000, 2)] {
        let Some(language) = load(name, "") else { return };
        assert_eq!((language.vocab_len(), language.end_tokens()), (vocab_len, &[end_token][..]));
        let read = |extension| fs::read_to_string(test_data(&format!("{name}.{extension}")).unwrap()).unwrap();
        let (texts, ids) = (read("inp"), read("out"));
        assert!(ids.lines().count() > 40);
        for (text, ids) in texts.split("\n__ggml_vocab_test__\n").zip(ids.lines()) {
            let ids: Vec<Token> = ids.split_whitespace().map(|id| id.parse().unwrap()).collect();
            assert_eq!(language.encode(text).unwrap(), ids, "{name}: {text:?}");
            assert_eq!(language.decode(&ids), text);
        }
    }
}

#[test]
fn a_prompt_has_one_bos_however_it_comes() {
    let Some(llama) = load(LLAMA_FILE, "\u{FEFF}{{ bos_token }}{{ messages[0].content }}\r\n") else { return };
    for text in ["Hello", "<s>Hello"] {
        let mut prompt = llama.encode(text).unwrap();
        assert_eq!(llama.add_start_token(&mut prompt), text == "Hello");
        assert_eq!(prompt, [1, 15043]);
    }
    let messages = vec![Message { role: Role::User, content: "Hello".into(), name: None }];
    let conversation = Conversation { variables: Map::new(), messages, add_generation_prompt: true };
    assert_eq!(llama.encode_chat(&conversation).unwrap(), [1, 15043]);
    assert!(!load(GPT2_FILE, "").unwrap().add_start_token(&mut vec![15496]));
}

#[test]
fn sentencepiece_keeps_its_leading_space_only_where_text_came_before() {
    let Some(llama) = load(LLAMA_FILE, "") else { return };
    let cases = [
        (llama.detokenizer(), "Hello"),
        (llama.detokenizer_after(&[1]), "Hello"),
        (llama.detokenizer_after(&[1, 15043]), " Hello"),
    ];
    for (mut detokenizer, expected) in cases {
        let mut text = String::new();
        detokenizer.push(llama.token_bytes(15043), &mut text);
        assert_eq!(text, expected);
    }
}

#[test]
fn an_unknown_pre_tokenizer_is_refused_by_name() {
    let Some(path) = test_data(GPT2_FILE) else { return };
    let mut bytes = fs::read(path).unwrap();
    let name = bytes.windows(13).rposition(|window| window == b"\x05\0\0\0\0\0\0\0gpt-2").unwrap() + 8;
    bytes[name..name + 5].copy_from_slice(b"novel");
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    let error = format!("{:#}", Language::load(&Checkpoint::open(file.path()).unwrap(), None).err().unwrap());
    assert!(error.contains(r#"pre "novel" is not supported"#) && error.contains(file.path().to_str().unwrap()));
}

/// The cuts are those of Python's `tokenizers` with each publisher's pattern.
#[test]
fn each_pre_tokenizer_cuts_as_its_publisher_does() {
    for (pre, cuts) in [
        ("gpt-2", "WE|'|RE| camelCase|'s| 1234| e|\u{301}|x|?|\n|/| | z"),
        ("llama-bpe", "WE|'RE| camelCase|'s| |123|4| e|\u{301}x|?\n|/| | z"),
        ("qwen2", "WE|'RE| camelCase|'s| |1|2|3|4| e|\u{301}x|?\n|/| | z"),
        ("qwen35", "WE|'RE| camelCase|'s| |1|2|3|4| e\u{301}x|?\n|/| | z"),
        ("gpt-4o", "WE'RE| camel|Case's| |123|4| e\u{301}x|?\n/| | z"),
        ("tekken", "WE|'RE| camel|Case|'s| |1|2|3|4| e\u{301}x|?\n/| | z"),
    ] {
        let words: HashSet<_> = cuts.split('|').chain(["unknown"]).collect();
        let vocab: Map<_, _> = words.into_iter().zip(0..).map(|(word, id)| (word.into(), json!(id))).collect();
        let split = json!({
            "type": "Split", "pattern": { "Regex": split_pattern(pre) }, "behavior": "Isolated", "invert": false,
        });
        let model = json!({ "type": "WordLevel", "vocab": vocab, "unk_token": "unknown" });
        let tokenizer = Tokenizer::new(json!({ "pre_tokenizer": split, "model": model })).unwrap();
        let tokens = tokenizer.encode(&cuts.replace('|', "")).unwrap();
        let pieces: Vec<_> = tokens.iter().map(|&token| str::from_utf8(tokenizer.bytes(token)).unwrap()).collect();
        assert_eq!(pieces.join("|"), cuts, "{pre}");
    }
}
