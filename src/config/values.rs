//! The kinds of value that keys and command-line options share.

use std::{net::SocketAddr, str::FromStr};

use anyhow::{Context, Error, Result};
use bytesize::ByteSize;

use super::text::{Choice, FromText};

/// What safetensors weights are converted to as they load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(non_camel_case_types)]
pub enum Quantize {
    Q8_0,
    Q6_K,
    Q4_K,
    Q4_0,
}

impl Choice for Quantize {
    const WORDS: &[(&str, Self)] =
        &[("q8_0", Self::Q8_0), ("q6_k", Self::Q6_K), ("q4_k", Self::Q4_K), ("q4_0", Self::Q4_0)];
}

impl FromStr for Quantize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::from_text(text)
    }
}

/// How the KV cache stores its values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KvType {
    #[default]
    F16,
    Q8,
}

impl Choice for KvType {
    const WORDS: &[(&str, Self)] = &[("f16", Self::F16), ("q8", Self::Q8)];
}

impl FromStr for KvType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::from_text(text)
    }
}

/// When a model loads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LoadPolicy {
    #[default]
    Startup,
    /// At its first request. While it is idle, it gives way to any model that needs its memory.
    OnDemand,
}

impl Choice for LoadPolicy {
    const WORDS: &[(&str, Self)] = &[("startup", Self::Startup), ("on-demand", Self::OnDemand)];
}

/// The budget for the weights and KV caches of all models.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Memory {
    Percent(f64),
    Bytes(u64),
}

impl Memory {
    /// The budget in bytes, for a process that may use `total`. It is never more than that.
    pub fn of(self, total: u64) -> u64 {
        match self {
            Self::Percent(percent) => (total as f64 * percent / 100.0) as u64,
            Self::Bytes(bytes) => bytes.min(total),
        }
    }
}

impl FromText for Memory {
    fn from_text(text: &str) -> Result<Self> {
        let Some(number) = text.strip_suffix('%') else { return Ok(Self::Bytes(ByteSize::from_text(text)?.0)) };
        let percent = number.trim().parse().ok().filter(|&percent| percent > 0.0 && percent <= 100.0);
        percent.map(Self::Percent).with_context(|| format!("{text:?} is not a share above 0% and up to 100%"))
    }
}

/// An IP address or `localhost`, and a port.
pub fn parse_address(text: &str) -> Result<SocketAddr> {
    let address = text.to_ascii_lowercase().replacen("localhost:", "127.0.0.1:", 1).parse().ok();
    address.with_context(|| format!("{text:?} is not an address and port, such as \"127.0.0.1:8080\" or \"[::]:8080\""))
}
