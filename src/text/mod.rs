//! Text to tokens and back: tokenizers, chat templates and stop strings.

mod detokenizer;
mod folder;
mod gguf;
mod language;
mod marks;
mod stops;
mod template;
mod tojson;
mod tokenizer;

pub use detokenizer::Detokenizer;
pub use language::Language;
pub use stops::{StopMatcher, StopStrings};
pub use template::{Conversation, Message, Role};
