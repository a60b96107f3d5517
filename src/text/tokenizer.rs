//! The `tokenizers` crate, with what it lacks: each token's bytes, and control over control tokens.

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;
use tokenizers::{
    EncodeOptions,
    piece_normalizers::PrependScheme,
    pipeline::{Model, Normalizer, PieceNormalizer},
};

use crate::kernels::Token;

/// Sixteen times the largest vocabulary in use. Tables are indexed by id, so ids need a bound.
const MAX_TOKENS: u64 = 1 << 22;

/// SentencePiece's spelling of a space.
pub(super) const SPACE: &str = "▁";

/// A token that structures a conversation, and is no part of anyone's text.
#[derive(Clone, Debug)]
pub(super) struct Control {
    pub token: Token,
    pub text: String,
    pub swallows_space_before: bool,
    pub swallows_space_after: bool,
}

/// A control token and the plain text after it. Only a prompt's first segment has no control token.
pub(super) struct Segment<'a> {
    pub control: Option<&'a Control>,
    pub text: String,
}

#[derive(Clone, Default)]
struct Piece {
    bytes: Box<[u8]>,
    is_control: bool,
}

pub(super) struct Tokenizer {
    inner: tokenizers::Tokenizer,
    pieces: Vec<Piece>,
    controls: Vec<Control>,
}

impl Tokenizer {
    /// Takes the content of a `tokenizer.json`.
    pub fn new(mut description: Value) -> Result<Self> {
        let ids = description["model"]["vocab"].as_object().into_iter().flat_map(|vocab| vocab.values());
        let highest = ids.filter_map(Value::as_u64).max().unwrap_or(0);
        ensure!(highest < MAX_TOKENS, "token id {highest} is past the limit of {MAX_TOKENS}");
        tokenizers::canonicalize_value(&mut description)?;
        let inner = tokenizers::from_json(&serde_json::to_string(&description)?).map_err(|error| anyhow!(error))?;

        let mut pieces = Vec::new();
        let mut set = |token: Token, bytes: Vec<u8>, is_control| {
            pieces.resize(pieces.len().max(token as usize + 1), Piece::default());
            pieces[token as usize] = Piece { bytes: bytes.into(), is_control };
        };
        let byte_level = matches!(inner.get_model(), Model::BPE(model) if model.is_byte_level());
        for (spelling, token) in inner.get_vocab(false) {
            set(token, if byte_level { byte_level_bytes(&spelling) } else { sentencepiece_bytes(&spelling) }, false);
        }
        let mut controls = Vec::new();
        for (token, added) in inner.get_added_vocabulary().get_added_tokens_decoder() {
            let text = added.content;
            let is_literal = byte_level || added.special;
            set(token, if is_literal { text.clone().into() } else { sentencepiece_bytes(&text) }, added.special);
            if added.special {
                let (swallows_space_before, swallows_space_after) = (added.lstrip, added.rstrip);
                controls.push(Control { token, text, swallows_space_before, swallows_space_after });
            }
        }
        ensure!(!pieces.is_empty(), "the vocabulary is empty");
        controls.sort_by_key(|control| std::cmp::Reverse(control.text.len()));
        Ok(Self { inner, pieces, controls })
    }

    pub fn vocab_len(&self) -> usize {
        self.pieces.len()
    }

    pub fn id(&self, spelling: &str) -> Option<Token> {
        self.inner.token_to_id(spelling)
    }

    pub fn bytes(&self, token: Token) -> &[u8] {
        &self.pieces[token as usize].bytes
    }

    pub fn is_control(&self, token: Token) -> bool {
        self.pieces[token as usize].is_control
    }

    /// Longest first.
    pub fn controls(&self) -> &[Control] {
        &self.controls
    }

    /// The token that the description puts in front of every text.
    pub fn start_token(&self) -> Option<Token> {
        self.inner.get_post_processor().single().prefix.first().map(|(token, _)| token.id())
    }

    /// Whether encoding puts a space in front of the text.
    pub fn adds_space(&self) -> bool {
        match self.inner.get_piece_normalizer() {
            Some(PieceNormalizer::Metaspace(metaspace)) => metaspace.prepend() != PrependScheme::Never,
            _ => self.inner.get_normalizers().iter().any(|step| matches!(step, Normalizer::Prepend(_))),
        }
    }

    pub fn encode(&self, text: &str) -> Result<Vec<Token>> {
        self.encode_with(text, EncodeOptions::no_specials())
    }

    /// Gives what `encode` gives for the joined segments, except that their `text` makes no control token.
    pub fn encode_segments(&self, segments: &[Segment]) -> Result<Vec<Token>> {
        let mut prompt = Vec::new();
        for (index, Segment { control, text }) in segments.iter().enumerate() {
            let next = segments.get(index + 1).and_then(|next| next.control);
            let text = if next.is_some_and(|next| next.swallows_space_before) { text.trim_end() } else { text };
            let text = if control.is_some_and(|own| own.swallows_space_after) { text.trim_start() } else { text };
            let (own_token, own_text) = control.map(|own| (own.token, own.text.as_str())).unzip();

            // Behind its control token the text does not open a sequence, which matters to SentencePiece.
            let tokens = self.encode(&[own_text.unwrap_or_default(), text].concat())?;
            if tokens.iter().copied().filter(|&token| self.is_control(token)).eq(own_token) {
                prompt.extend(tokens);
            } else {
                prompt.extend(own_token);
                prompt.extend(self.encode_with(text, EncodeOptions::no_specials().with_encode_special_tokens(true))?);
            }
        }
        Ok(prompt)
    }

    fn encode_with(&self, text: &str, options: EncodeOptions) -> Result<Vec<Token>> {
        let mut tokens = Vec::new();
        // Unlike `encode`, this stays on the calling thread.
        let outcome = self.inner.encode_into(text, &options.without_truncation().without_padding(), &mut tokens);
        outcome.map_err(|error| anyhow!(error))?;
        Ok(tokens.into_iter().map(Token::from).collect())
    }
}

/// Byte-level vocabularies spell the 68 unprintable bytes, in order, with the characters from U+0100 on.
fn byte_level_bytes(spelling: &str) -> Vec<u8> {
    let byte = |character: char| match u32::from(character) {
        code @ 0x100..=0x120 => code - 0x100,
        code @ 0x121..=0x142 => code - 0x121 + 0x7F,
        0x143 => 0xAD,
        code => code,
    };
    spelling.chars().map(|character| byte(character) as u8).collect()
}

fn sentencepiece_bytes(spelling: &str) -> Vec<u8> {
    let digits = spelling.strip_prefix("<0x").and_then(|rest| rest.strip_suffix('>'));
    match digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
        Some(byte) => vec![byte],
        None => spelling.replace(SPACE, " ").into(),
    }
}
