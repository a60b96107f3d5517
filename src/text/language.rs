//! All that a model knows about text, whichever format it came in.

use std::{fs, path::Path};

use anyhow::{Context, Result, anyhow};

use super::{Conversation, Detokenizer, folder, gguf, template::ChatTemplate, tokenizer::Tokenizer};
use crate::{
    checkpoint::{Checkpoint, Settings},
    host::sandbox,
    kernels::Token,
};

/// Control tokens that end a turn in some family. Checkpoints often declare only one of theirs.
const TURN_ENDS: [&str; 9] = [
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|endoftext|>",
    "<end_of_turn>",
    "<eos>",
    "<|return|>",
    "<|call|>",
];

/// What a checkpoint declares.
pub(super) struct Declared {
    pub tokenizer: Tokenizer,
    /// The BOS token, if plain prompts start with one.
    pub start_token: Option<Token>,
    pub end_tokens: Vec<Token>,
    /// Template variables such as `bos_token`, with their text.
    pub named_tokens: Vec<(&'static str, String)>,
    pub template: Option<String>,
}

/// A model's tokenizer and chat template.
pub struct Language {
    tokenizer: Tokenizer,
    start_token: Option<Token>,
    end_tokens: Vec<Token>,
    /// A model whose own template is missing or broken still serves plain prompts.
    template: Result<ChatTemplate>,
}

impl Language {
    /// `chat_template` replaces the model's own template.
    pub fn load(checkpoint: &Checkpoint, chat_template: Option<&Path>) -> Result<Self> {
        let declared = match checkpoint.settings() {
            Settings::Gguf(metadata) => gguf::read(metadata),
            Settings::Folder { config } => folder::read(checkpoint, config),
        };
        let Declared { tokenizer, start_token, end_tokens, named_tokens, template } =
            declared.with_context(|| format!("cannot load the tokenizer of {}", checkpoint.path().display()))?;

        let compile = |source: String| ChatTemplate::new(&source, &named_tokens, tokenizer.controls());
        let template = match (chat_template, template) {
            (Some(path), _) => {
                let template = fs::read_to_string(path).map_err(sandbox::explain(path)).and_then(compile);
                Ok(template.with_context(|| format!("cannot load the chat template {}", path.display()))?)
            }
            (None, Some(source)) => compile(source).context("the model's chat template is broken"),
            (None, None) => Err(anyhow!("the model has no chat template; set `chat_template` in its config")),
        };
        let end_tokens = all_end_tokens(&tokenizer, end_tokens);
        Ok(Self { tokenizer, start_token, end_tokens, template })
    }

    /// The number of real tokens. An embedding may have more rows.
    pub fn vocab_len(&self) -> usize {
        self.tokenizer.vocab_len()
    }

    pub fn end_tokens(&self) -> &[Token] {
        &self.end_tokens
    }

    /// Tokenizes text in which control tokens are spelled out.
    pub fn encode(&self, text: &str) -> Result<Vec<Token>> {
        self.tokenizer.encode(text)
    }

    /// Puts BOS in front, if the model wants one and `prompt` has none. Says whether it did.
    pub fn add_start_token(&self, prompt: &mut Vec<Token>) -> bool {
        let missing = self.start_token.filter(|token| prompt.first() != Some(token));
        prompt.splice(..0, missing);
        missing.is_some()
    }

    /// Tokenizes a conversation. Only the template makes control tokens: what a message quotes stays text.
    pub fn encode_chat(&self, conversation: &Conversation) -> Result<Vec<Token>> {
        let template = self.template.as_ref().map_err(|cause| anyhow!("{cause:#}"))?;
        self.tokenizer.encode_segments(&template.render(conversation, self.tokenizer.controls())?)
    }

    /// The bytes that a token stands for. They need not be whole characters.
    pub fn token_bytes(&self, token: Token) -> &[u8] {
        self.tokenizer.bytes(token)
    }

    pub fn is_control(&self, token: Token) -> bool {
        self.tokenizer.is_control(token)
    }

    /// A detokenizer for tokens that open a text, where SentencePiece's first space is no part of it.
    pub fn detokenizer(&self) -> Detokenizer {
        Detokenizer::new(self.tokenizer.adds_space())
    }

    /// A detokenizer for tokens that continue the text of `prompt`.
    pub fn detokenizer_after(&self, prompt: &[Token]) -> Detokenizer {
        Detokenizer::new(self.tokenizer.adds_space() && prompt.iter().all(|&token| self.is_control(token)))
    }

    /// The text of `tokens`, with control tokens spelled out.
    pub fn decode(&self, tokens: &[Token]) -> String {
        let mut text = String::new();
        let mut detokenizer = self.detokenizer();
        tokens.iter().for_each(|&token| detokenizer.push(self.token_bytes(token), &mut text));
        detokenizer.finish(&mut text);
        text
    }
}

fn all_end_tokens(tokenizer: &Tokenizer, mut tokens: Vec<Token>) -> Vec<Token> {
    let find = |text: &str| tokenizer.id(text).filter(|&token| tokenizer.is_control(token));
    tokens.extend(TURN_ENDS.into_iter().filter_map(find));
    // In the harmony format, `<|end|>` only closes one message of a reply.
    if find("<|return|>").is_none() {
        tokens.extend(find("<|end|>"));
    }
    tokens.retain(|&token| (token as usize) < tokenizer.vocab_len());
    tokens.sort_unstable();
    tokens.dedup();
    tokens
}
