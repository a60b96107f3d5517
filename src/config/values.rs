//! The kinds of value that keys and command-line options share.

use std::{net::SocketAddr, str::FromStr, time::Duration};

use anyhow::{Context, Error, Result, anyhow, ensure};
use bytesize::ByteSize;

/// What safetensors weights are converted to as they load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(non_camel_case_types)]
pub enum Quantize {
    Q8_0,
    Q6_K,
    Q4_K,
    Q4_0,
}

impl FromStr for Quantize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        choose(text, &[("q8_0", Self::Q8_0), ("q6_k", Self::Q6_K), ("q4_k", Self::Q4_K), ("q4_0", Self::Q4_0)])
    }
}

/// How the KV cache stores its values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KvType {
    #[default]
    F16,
    Q8,
}

impl FromStr for KvType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        choose(text, &[("f16", Self::F16), ("q8", Self::Q8)])
    }
}

/// When a model is loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LoadPolicy {
    #[default]
    Startup,
    /// At its first request. While it is idle, it gives way to any model that needs its memory.
    OnDemand,
}

impl FromStr for LoadPolicy {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        choose(text, &[("startup", Self::Startup), ("on-demand", Self::OnDemand)])
    }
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

impl FromStr for Memory {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some(number) = text.strip_suffix('%') else { return parse_size(text).map(Self::Bytes) };
        let percent = number.trim().parse().ok().filter(|&percent| percent > 0.0 && percent <= 100.0);
        percent.map(Self::Percent).with_context(|| format!("{text:?} is not a share above 0% and up to 100%"))
    }
}

pub fn parse_size(text: &str) -> Result<u64> {
    let size: ByteSize = text.parse().map_err(|_| anyhow!("{text:?} is not a size, such as \"4GiB\" or \"500MB\""))?;
    ensure!(size.0 > 0, "the size must be more than zero");
    Ok(size.0)
}

pub fn parse_duration(text: &str) -> Result<Duration> {
    humantime::parse_duration(text).map_err(|_| anyhow!("{text:?} is not a duration, such as \"30s\" or \"2m\""))
}

/// An IP address or `localhost`, and a port.
pub fn parse_address(text: &str) -> Result<SocketAddr> {
    let address = text.to_ascii_lowercase().replacen("localhost:", "127.0.0.1:", 1).parse().ok();
    address.with_context(|| format!("{text:?} is not an address and port, such as \"127.0.0.1:8080\" or \"[::]:8080\""))
}

pub fn at_least_one(count: i64) -> Result<usize> {
    ensure!(count >= 1, "{count} is less than 1");
    Ok(count as usize)
}

fn choose<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T> {
    let names = || choices.iter().map(|&(name, _)| name).collect::<Vec<_>>().join(", ");
    let choice = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    choice.map(|&(_, value)| value).with_context(|| format!("{text:?} is not one of {}", names()))
}
