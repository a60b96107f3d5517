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

/// A file of public test data, which a checkout need not have beside it.
#[cfg(test)]
fn test_data(name: &str) -> Option<std::path::PathBuf> {
    let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/data").join(name);
    if !path.exists() {
        eprintln!("skipped: there is no {}", path.display());
    }
    path.exists().then_some(path)
}
