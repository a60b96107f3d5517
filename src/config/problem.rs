//! Mistakes in a file, shown as a compiler shows them.

use std::{ops::Range, path::Path};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use anyhow::{Error, anyhow};

pub struct Problem {
    span: Range<usize>,
    message: String,
    help: Vec<String>,
}

impl Problem {
    pub fn new(span: Range<usize>, message: impl Into<String>) -> Self {
        Self { span, message: message.into(), help: Vec::new() }
    }

    pub fn invalid(span: Range<usize>, key: &str, cause: &str) -> Self {
        Self::new(span, format!("invalid `{key}`: {cause}"))
    }

    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help.push(help.into());
        self
    }

    /// `text` is the content of `path`.
    pub fn locate(self, text: &str, path: &Path) -> Error {
        let snippet = Snippet::source(text).path(path.to_string_lossy());
        let report = (Level::ERROR.no_name().primary_title(self.message))
            .element(snippet.annotation(AnnotationKind::Primary.span(self.span)))
            .elements(self.help.into_iter().map(|help| Level::HELP.message(help)));
        anyhow!(Renderer::plain().render(&[report]))
    }
}
