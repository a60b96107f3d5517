//! Values that the file writes as strings.

use std::{any::type_name, borrow::Cow, net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de::Error};

use super::{Source, parse_address};

/// Read from a string, without the spaces around it.
pub struct Text<T>(pub T);

pub trait FromText: Sized {
    fn from_text(text: &str) -> Result<Self>;

    fn schema() -> Schema {
        json_schema!({ "type": "string" })
    }
}

/// One of a few words, in any letter case.
pub trait Choice: Copy + 'static {
    const WORDS: &[(&str, Self)];
}

impl<'de, T: FromText> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        T::from_text(text.trim()).map(Self).map_err(|error| D::Error::custom(format!("{error:#}")))
    }
}

impl<T: FromText> JsonSchema for Text<T> {
    fn schema_name() -> Cow<'static, str> {
        type_name::<T>().into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        T::schema()
    }
}

impl<T: Choice> FromText for T {
    fn from_text(text: &str) -> Result<Self> {
        let choice = T::WORDS.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        choice.map(|&(_, value)| value).with_context(|| format!("{text:?} is not one of {}", words::<T>().join(", ")))
    }

    fn schema() -> Schema {
        json_schema!({ "type": "string", "enum": words::<T>() })
    }
}

fn words<T: Choice>() -> Vec<&'static str> {
    T::WORDS.iter().map(|&(word, _)| word).collect()
}

impl FromText for PathBuf {
    fn from_text(text: &str) -> Result<Self> {
        ensure!(!text.is_empty(), "the path is empty");
        Ok(text.into())
    }
}

impl FromText for Duration {
    fn from_text(text: &str) -> Result<Self> {
        humantime::parse_duration(text).map_err(|_| anyhow!("{text:?} is not a duration, such as \"30s\" or \"2m\""))
    }
}

impl FromText for ByteSize {
    fn from_text(text: &str) -> Result<Self> {
        let size: Self = text.parse().map_err(|_| anyhow!("{text:?} is not a size, such as \"4GiB\" or \"500MB\""))?;
        ensure!(size.0 > 0, "the size must be more than zero");
        Ok(size)
    }
}

impl FromText for SocketAddr {
    fn from_text(text: &str) -> Result<Self> {
        parse_address(text)
    }
}

impl FromText for Source {
    fn from_text(text: &str) -> Result<Self> {
        text.parse()
    }
}
