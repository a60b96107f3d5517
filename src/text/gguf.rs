//! Turns a GGUF file's vocabulary into the `tokenizer.json` that would have come with it.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value, json};

use super::{
    language::Declared,
    tokenizer::{SPACE, Tokenizer},
};
use crate::{checkpoint::Metadata, kernels::Token};

// Values of `tokenizer.ggml.token_type`.
const NORMAL: i64 = 1;
const UNKNOWN: i64 = 2;
const CONTROL: i64 = 3;
const USER_DEFINED: i64 = 4;
const UNUSED: i64 = 5;

// The publishers' patterns. `tokenizers` runs these exact spellings without a regex engine.
const GPT2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const CONTRACTION: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)";
const LEAD: &str = r"[^\r\n\p{L}\p{N}]?";
const UPPER: &str = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]";
const LOWER: &str = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]";
const SPACES: &str = r"\s*[\r\n]+|\s+(?!\S)|\s+";

/// Longer SentencePiece tokens are not looked at for merges, which takes time quadratic in their length.
const MAX_MERGED_BYTES: usize = 256;

struct Vocabulary<'a> {
    metadata: &'a Metadata,
    tokens: &'a [String],
    types: Vec<i64>,
}

pub(super) fn read(metadata: &Metadata) -> Result<Declared> {
    let vocabulary = Vocabulary::read(metadata)?;
    let (mut description, adds_bos) = match required("tokenizer.ggml.model", |key| metadata.string(key))? {
        "gpt2" => vocabulary.byte_level()?,
        "llama" => (vocabulary.sentencepiece()?, true),
        other => bail!("tokenizer.ggml.model is {other:?}; only \"gpt2\" and \"llama\" are supported"),
    };
    description["model"]["vocab"] = vocabulary.ids()?;
    description["added_tokens"] = vocabulary.added_tokens();

    let mut named_tokens = Vec::new();
    for (name, role) in [("bos_token", "bos"), ("eos_token", "eos"), ("unk_token", "unknown"), ("pad_token", "padding")]
    {
        named_tokens.extend(vocabulary.token_for(role)?.map(|token| (name, vocabulary.tokens[token as usize].clone())));
    }
    let adds_bos = metadata.boolean("tokenizer.ggml.add_bos_token")?.unwrap_or(adds_bos);
    let end_tokens = [vocabulary.token_for("eos")?, vocabulary.token_for("eot")?, vocabulary.token_for("eom")?];
    Ok(Declared {
        tokenizer: Tokenizer::new(description)?,
        start_token: vocabulary.token_for("bos")?.filter(|_| adds_bos),
        end_tokens: end_tokens.into_iter().flatten().collect(),
        named_tokens,
        template: metadata.string("tokenizer.chat_template")?.map(str::to_owned),
    })
}

fn required<T>(key: &str, get: impl FnOnce(&str) -> Result<Option<T>>) -> Result<T> {
    get(key)?.with_context(|| format!("{key} is missing"))
}

impl<'a> Vocabulary<'a> {
    fn read(metadata: &'a Metadata) -> Result<Self> {
        let tokens = required("tokenizer.ggml.tokens", |key| metadata.strings(key))?;
        let types = metadata.integers("tokenizer.ggml.token_type")?.unwrap_or_else(|| vec![NORMAL; tokens.len()]);
        ensure!(types.len() == tokens.len(), "there are {} tokens and {} token types", tokens.len(), types.len());
        // Converters pad the list to the embedding's size.
        let is_padding = |id: usize| types[id] == UNUSED || tokens[id] == format!("[PAD{id}]");
        let real = (0..tokens.len()).rfind(|&id| !is_padding(id)).map_or(0, |id| id + 1);
        Ok(Self { metadata, tokens: &tokens[..real], types })
    }

    fn token_for(&self, role: &str) -> Result<Option<Token>> {
        let id = self.metadata.integer(&format!("tokenizer.ggml.{role}_token_id"))?;
        Ok(id.filter(|&id| id < self.tokens.len() as u64).map(|id| id as Token))
    }

    fn ids(&self) -> Result<Value> {
        let mut ids = Map::with_capacity(self.tokens.len());
        for (id, text) in self.tokens.iter().enumerate() {
            if let Some(earlier) = ids.insert(text.clone(), id.into()) {
                bail!("tokens {earlier} and {id} are the same");
            }
        }
        Ok(ids.into())
    }

    fn added_tokens(&self) -> Value {
        let typed = self.tokens.iter().zip(&self.types).enumerate();
        let literal = typed.filter(|(_, (_, kind))| [UNKNOWN, CONTROL, USER_DEFINED].contains(kind));
        let describe = |(id, (text, &kind)): (usize, (&String, &i64))| {
            json!({
                "id": id, "content": text, "special": kind != USER_DEFINED,
                "normalized": false, "single_word": false, "lstrip": false, "rstrip": false,
            })
        };
        literal.map(describe).collect()
    }

    /// Also says whether this kind of vocabulary usually starts a prompt with BOS.
    fn byte_level(&self) -> Result<(Value, bool)> {
        let pre = required("tokenizer.ggml.pre", |key| self.metadata.string(key))?;
        let pattern = split_pattern(pre).with_context(|| format!("tokenizer.ggml.pre {pre:?} is not supported"))?;
        let mut steps = vec![
            json!({ "type": "Split", "pattern": { "Regex": pattern }, "behavior": "Isolated", "invert": false }),
            json!({ "type": "ByteLevel", "add_prefix_space": false, "use_regex": false }),
        ];
        if pre == "smollm" {
            steps.insert(0, json!({ "type": "Digits", "individual_digits": true }));
        }
        let is_llama_like = matches!(pre, "llama-bpe" | "llama3" | "llama-v3" | "tekken");
        let mut description = json!({
            "normalizer": matches!(pre, "qwen2" | "qwen35").then(|| json!({ "type": "NFC" })),
            "pre_tokenizer": { "type": "Sequence", "pretokenizers": steps },
            "model": { "type": "BPE", "ignore_merges": is_llama_like },
        });
        description["model"]["merges"] = required("tokenizer.ggml.merges", |key| self.metadata.strings(key))?.into();
        Ok((description, is_llama_like))
    }

    fn sentencepiece(&self) -> Result<Value> {
        let mut steps = vec![json!({ "type": "Replace", "pattern": { "String": " " }, "content": SPACE })];
        if self.metadata.boolean("tokenizer.ggml.add_space_prefix")?.unwrap_or(true) {
            steps.insert(0, json!({ "type": "Prepend", "prepend": SPACE }));
        }
        let unknown = self.tokens.iter().zip(&self.types).find(|(_, kind)| **kind == UNKNOWN).map(|(text, _)| text);
        let mut description = json!({
            "normalizer": { "type": "Sequence", "normalizers": steps },
            "model": { "type": "BPE", "byte_fallback": true, "fuse_unk": true, "unk_token": unknown },
        });
        description["model"]["merges"] = self.merges_by_score()?;
        Ok(description)
    }

    /// SentencePiece joins whichever neighbours form the token with the best score. So every way to cut a token into
    /// two others is a merge, ranked by that token's score.
    fn merges_by_score(&self) -> Result<Value> {
        let scores = required("tokenizer.ggml.scores", |key| self.metadata.floats(key))?;
        ensure!(scores.len() == self.types.len(), "there are {} tokens and {} scores", self.types.len(), scores.len());
        let mut normal: Vec<usize> = (0..self.tokens.len()).filter(|&id| self.types[id] == NORMAL).collect();
        normal.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        let known: HashSet<&str> = normal.iter().map(|&id| self.tokens[id].as_str()).collect();

        let texts = normal.iter().map(|&id| &self.tokens[id]).filter(|text| text.len() <= MAX_MERGED_BYTES);
        let cuts = texts.flat_map(|text| text.char_indices().skip(1).map(|(cut, _)| text.split_at(cut)));
        Ok(cuts.filter(|(left, right)| known.contains(left) && known.contains(right)).map(|pair| json!(pair)).collect())
    }
}

/// How text is cut into the pieces that merges stay within.
fn split_pattern(pre: &str) -> Option<String> {
    let by_letters = |digits| format!(r"{CONTRACTION}|{LEAD}\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}");
    let by_case = |ending: &str, digits| {
        let words = format!("{LEAD}{UPPER}*{LOWER}+{ending}|{LEAD}{UPPER}+{LOWER}*{ending}");
        format!(r"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}")
    };
    Some(match pre {
        "gpt-2" | "smollm" => GPT2.to_owned(),
        "llama-bpe" | "llama3" | "llama-v3" | "dbrx" => by_letters(r"\p{N}{1,3}"),
        "qwen2" => by_letters(r"\p{N}"),
        "qwen35" => {
            format!(r"{CONTRACTION}|{LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{SPACES}")
        }
        "gpt-4o" => by_case(&format!("{CONTRACTION}?"), r"\p{N}{1,3}"),
        "tekken" => by_case("", r"\p{N}"),
        _ => return None,
    })
}

#[cfg(test)]
mod tests;
