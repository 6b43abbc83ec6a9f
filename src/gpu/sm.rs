//! NVIDIA GPU targets, such as `sm_90a` and `compute_90`.

use std::fmt;
use std::str::FromStr;

use crate::error::Problem;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SmTarget {
    /// The compute capability without its dot: 86 for 8.6.
    pub number: u32,
    /// Whether it is PTX, which the driver compiles, rather than machine code.
    pub is_ptx: bool,
    pub features: Features,
}

/// Which instructions the code may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Features {
    Baseline,
    /// The suffix `f`.
    Family,
    /// The suffix `a`.
    Architecture,
}

impl SmTarget {
    pub fn is_meant_by(text: &str) -> bool {
        text.starts_with("sm_") || text.starts_with("compute_")
    }

    /// As `TORCH_CUDA_ARCH_LIST` spells it.
    pub fn for_torch(&self) -> String {
        let ptx = if self.is_ptx { "+PTX" } else { "" };
        format!("{}.{}{}{ptx}", self.number / 10, self.number % 10, self.suffix())
    }

    fn suffix(&self) -> &'static str {
        match self.features {
            Features::Baseline => "",
            Features::Family => "f",
            Features::Architecture => "a",
        }
    }
}

impl FromStr for SmTarget {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let parse = || {
            let (kind, rest) = text.split_once('_').filter(|_| Self::is_meant_by(text))?;
            let digits = rest.trim_end_matches(char::is_alphabetic);
            let features = match &rest[digits.len()..] {
                "" => Features::Baseline,
                "f" => Features::Family,
                "a" => Features::Architecture,
                _ => return None,
            };
            let number = digits.parse().ok().filter(|number| (10..1000).contains(number))?;
            let target = Self { number, is_ptx: kind == "compute", features };
            (target.to_string() == text).then_some(target)
        };
        parse().ok_or_else(|| {
            Problem::invalid(format!("`{text}` is not an NVIDIA target"))
                .hint("write one such as `sm_80`, `sm_90a` or `compute_90`, or a list")
        })
    }
}

impl fmt::Display for SmTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.is_ptx { "compute" } else { "sm" };
        write!(f, "{kind}_{}{}", self.number, self.suffix())
    }
}
