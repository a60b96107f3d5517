//! Text to tokens and back: tokenizers, chat templates and stop strings.

/// A model's tokenizer and chat template.
pub struct Language;
