//! RoPE's frequencies, with the scalings that stretch them over a longer context.

use std::f32::consts::TAU;

use anyhow::{Context, Result, bail, ensure};

use super::{hyperparameters::Hyperparameters, slice::read_vector};

pub fn frequencies(settings: &Hyperparameters, head_size: usize) -> Result<Vec<f32>> {
    let table = if settings.json("rope_parameters").is_some() { "rope_parameters" } else { "rope_scaling" };
    let optional = |key: &str, gguf: &str| settings.number(&format!("{table}.{key}"), gguf);
    let required = |key: &str, gguf: &str| optional(key, gguf)?.with_context(|| format!("RoPE's {key} is missing"));

    let fraction = optional("partial_rotary_factor", "")?.or(settings.number("partial_rotary_factor", "")?);
    let rotated = settings.optional_size("rotary_dim", "rope.dimension_count")?;
    ensure!(
        fraction.is_none_or(|fraction| fraction == 1.0) && rotated.is_none_or(|rotated| rotated == head_size),
        "RoPE on part of a head is not supported"
    );

    let theta = optional("rope_theta", "rope.freq_base")?.or(settings.number("rope_theta", "")?).unwrap_or(1e4);
    let mut frequencies: Vec<_> =
        (0..head_size / 2).map(|pair| 1.0 / theta.powf((2 * pair) as f32 / head_size as f32)).collect();

    let kind = match settings.gguf() {
        Some(metadata) => metadata.string(&settings.key("", "rope.scaling.type"))?,
        None => ["rope_type", "type"].iter().find_map(|key| settings.json(&format!("{table}.{key}"))?.as_str()),
    };
    match kind.unwrap_or("default") {
        "default" | "none" => {}
        "linear" => {
            let factor = required("factor", "rope.scaling.factor")?;
            frequencies.iter_mut().for_each(|frequency| *frequency /= factor);
        }
        "llama3" => {
            let (factor, original) = (required("factor", "")?, required("original_max_position_embeddings", "")?);
            let (low, high) = (required("low_freq_factor", "")?, required("high_freq_factor", "")?);
            for frequency in &mut frequencies {
                let unscaled = ((original * *frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
                *frequency *= unscaled + (1.0 - unscaled) / factor;
            }
        }
        other => bail!("the RoPE scaling {other:?} is not supported"),
    }

    // GGUF stores Llama 3's scaling as divisors.
    const DIVISORS: &str = "rope_freqs.weight";
    if settings.checkpoint.tensor(DIVISORS).is_some() {
        let divisors = read_vector(settings.checkpoint, DIVISORS, frequencies.len())?;
        frequencies.iter_mut().zip(divisors).for_each(|(frequency, divisor)| *frequency /= divisor);
    }
    Ok(frequencies)
}
