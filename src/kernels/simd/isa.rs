use std::{env, fmt};

use anyhow::{Result, bail};

#[cfg(target_arch = "x86_64")]
use super::avx2::Avx2;
use super::portable::Portable;

/// The names that `PACED_ISA` takes, the weakest first.
const CAPS: [&str; 5] = ["portable", "avx2", "avx-vnni", "avx512", "amx"];

/// An instruction set that this CPU has.
#[derive(Clone, Copy, Debug)]
pub struct Isa(pub(in crate::kernels) Unit);

#[derive(Clone, Copy, Debug)]
pub(in crate::kernels) enum Unit {
    Portable(Portable),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
}

impl Isa {
    /// Every set that this CPU has, the weakest first.
    pub fn available() -> Vec<Self> {
        let units = [
            Some(Unit::Portable(Portable)),
            #[cfg(target_arch = "x86_64")]
            Avx2::detect().map(Unit::Avx2),
        ];
        units.into_iter().flatten().map(Self).collect()
    }

    /// The best set that this CPU has and `PACED_ISA` allows.
    pub fn detect() -> Result<Self> {
        Self::best_up_to(&env::var("PACED_ISA").unwrap_or_default())
    }

    fn best_up_to(cap: &str) -> Result<Self> {
        let allowed = match CAPS.iter().position(|name| name.eq_ignore_ascii_case(cap.trim())) {
            Some(rank) => &CAPS[..=rank],
            None if cap.trim().is_empty() => &CAPS,
            None => bail!("PACED_ISA is {cap:?}, which is not one of {}", CAPS.join(", ")),
        };
        let best = Self::available().into_iter().rfind(|isa| allowed.contains(&isa.name()));
        Ok(best.expect("the portable set is always allowed"))
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            Unit::Portable(_) => "portable",
            #[cfg(target_arch = "x86_64")]
            Unit::Avx2(_) => "avx2",
        }
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Compiles `body` once for each instruction set, and runs the copy for `isa`.
macro_rules! with_simd {
    ($isa:expr, |$simd:ident| $body:expr) => {
        match $isa.0 {
            $crate::kernels::simd::Unit::Portable($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::kernels::simd::Unit::Avx2($simd) => $crate::kernels::simd::Simd::vectorized(
                $simd,
                #[inline(always)]
                || $body,
            ),
        }
    };
}
pub(in crate::kernels) use with_simd;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cap_is_a_ceiling_in_any_letter_case() {
        let best = Isa::available().pop().unwrap().name();
        assert_eq!(Isa::best_up_to(" Portable ").unwrap().name(), "portable");
        assert_eq!(Isa::best_up_to("amx").unwrap().name(), best);
        assert_eq!(Isa::best_up_to("").unwrap().name(), best);
        assert!(Isa::best_up_to("sse").unwrap_err().to_string().contains("portable, avx2"));
    }
}
