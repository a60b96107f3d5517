//! The variables that Hugging Face's own tools read.

use std::{env, path::PathBuf, time::Duration};

use anyhow::{Context, Result};

use crate::checkpoint::file::read_text;

/// Not `Debug`, which would print the token.
#[derive(Clone)]
pub struct Environment {
    /// With no slash at the end.
    pub endpoint: String,
    pub cache: PathBuf,
    pub token: Option<String>,
    pub offline: bool,
    /// How long a connection may stay silent.
    pub stall_timeout: Duration,
    /// The wait before the first retry. Each further one is twice as long.
    pub retry_delay: Duration,
}

impl Environment {
    pub fn of_process() -> Result<Self> {
        Self::new(|name| env::var(name).ok(), env::home_dir())
    }

    fn new(variable: impl Fn(&str) -> Option<String>, user_home: Option<PathBuf>) -> Result<Self> {
        let filled = |text: String| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
        let text = |name| variable(name).and_then(filled);
        let path = |name| text(name).map(PathBuf::from);

        let caches = path("XDG_CACHE_HOME").or(user_home.map(|home| home.join(".cache")));
        let home = path("HF_HOME").or(caches.map(|caches| caches.join("huggingface")));
        let in_home = |name| home.as_ref().map(|home| home.join(name));
        let token_file = path("HF_TOKEN_PATH").or(in_home("token"));
        let is_true = |value: String| ["1", "true", "yes", "on"].iter().any(|yes| yes.eq_ignore_ascii_case(&value));
        let stall_seconds = text("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse::<u32>().ok());
        Ok(Self {
            endpoint: text("HF_ENDPOINT").as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/').into(),
            cache: path("HF_HUB_CACHE")
                .or(in_home("hub"))
                .context("there is no home folder to cache in: set HF_HOME")?,
            // In a shared cache the file may be another user's, and unreadable. Public models need no token.
            token: text("HF_TOKEN").or_else(|| read_text(&token_file?).ok()?.and_then(filled)),
            offline: text("HF_HUB_OFFLINE").is_some_and(is_true),
            stall_timeout: Duration::from_secs(stall_seconds.unwrap_or(30).into()),
            retry_delay: Duration::from_millis(500),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(variables: &[(&str, &str)]) -> Environment {
        let variable = |name: &str| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned());
        Environment::new(variable, Some("/home/u".into())).unwrap()
    }

    #[test]
    fn the_most_specific_variable_places_the_cache() {
        let variables = [("HF_HUB_CACHE", "/a"), ("HF_HOME", "/b"), ("XDG_CACHE_HOME", "/c"), ("HF_HOME", "")];
        let expected = ["/a", "/b/hub", "/c/huggingface/hub", "/home/u/.cache/huggingface/hub"];
        for (skipped, cache) in expected.into_iter().enumerate() {
            assert_eq!(with(&variables[skipped..]).cache.to_str(), Some(cache));
        }
    }

    #[test]
    fn the_token_comes_from_the_variable_or_else_the_file() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("token"), "\u{feff}saved\r\n").unwrap();
        let home = ("HF_HOME", folder.path().to_str().unwrap());
        assert_eq!(with(&[home]).token.unwrap(), "saved");
        assert_eq!(with(&[home, ("HF_TOKEN", " given ")]).token.unwrap(), "given");
    }
}
