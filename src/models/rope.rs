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

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::{Value, json};

    use super::*;
    use crate::checkpoint::Checkpoint;

    /// `expected` is `inv_freq` in transformers, for heads of 16.
    fn assert_frequencies(mut config: Value, expected: [f32; 8]) {
        let folder = tempfile::tempdir().unwrap();
        config["model_type"] = json!("llama");
        fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
        fs::write(folder.path().join("model.safetensors"), b"\x02\0\0\0\0\0\0\0{}").unwrap();
        let checkpoint = Checkpoint::open(folder.path()).unwrap();
        let actual = frequencies(&Hyperparameters::of(&checkpoint).unwrap(), 16).unwrap();
        assert!(
            actual.iter().zip(expected).all(|(actual, expected)| (actual / expected - 1.0).abs() < 2e-6),
            "{actual:?}"
        );
    }

    #[test]
    fn llama3_scaling_equals_transformers_in_both_spellings() {
        let expected = [1.0, 0.1939228, 0.03760603, 0.007292665, 0.0004295567, 8.570256e-6, 1.661967e-6, 3.222933e-7];
        let mut scaling = json!({
            "rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
            "original_max_position_embeddings": 8192,
        });
        assert_frequencies(json!({"rope_theta": 500_000, "rope_scaling": scaling}), expected);
        scaling["rope_theta"] = json!(5e5);
        assert_frequencies(json!({"rope_parameters": scaling}), expected);
    }

    #[test]
    fn linear_scaling_equals_transformers() {
        let expected = [0.25, 0.07905694, 0.025, 0.007905695, 0.0025, 0.0007905695, 0.00025, 7.905695e-5];
        assert_frequencies(json!({"rope_scaling": {"type": "linear", "factor": 4}}), expected);
    }
}
