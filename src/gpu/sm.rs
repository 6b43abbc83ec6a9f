//! NVIDIA GPU targets, such as `sm_90a` and `compute_90`.

use std::fmt;
use std::str::FromStr;

use crate::error::Problem;

/// A version of the CUDA toolkit: major and minor.
pub type Toolkit = (u32, u32);

const ANY: Toolkit = (u32::MAX, 0);
/// Compute capabilities, and the first and the last toolkit that compile for them. Toolkits before
/// 11.8 are not told apart.
const CAPABILITIES: [(&[u32], Toolkit, Toolkit); 8] = [
    (&[20, 21, 30, 32], (0, 0), (10, 2)),
    (&[35, 37], (0, 0), (11, 8)),
    (&[50, 52, 53, 60, 61, 62, 70, 72], (0, 0), (12, 9)),
    (&[75, 80, 86, 87, 89, 90], (0, 0), ANY),
    (&[100, 120], (12, 8), ANY),
    (&[101], (12, 8), (12, 9)),
    (&[103, 121], (12, 9), ANY),
    (&[88, 110], (13, 0), ANY),
];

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

    /// What `text` stands for if it is written as elsewhere: `sm90`, `8.6` or `9.0+PTX`.
    pub fn respell(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        let is_ptx = text.starts_with("compute") || text.ends_with("+ptx");
        let bare = text.trim_start_matches("compute").trim_start_matches("sm");
        let number = bare.trim_end_matches("+ptx").replace(['_', '-', '.'], "");
        Some(Self { is_ptx, ..Self::parse(&format!("sm_{number}"))? })
    }

    fn parse(text: &str) -> Option<Self> {
        let (kind, rest) = text.split_once('_')?;
        let digits = rest.trim_end_matches(['a', 'f']);
        let features = match &rest[digits.len()..] {
            "f" => Features::Family,
            "a" => Features::Architecture,
            _ => Features::Baseline,
        };
        let number = digits.parse().ok().filter(|number| (10..1000).contains(number))?;
        let target = Self { number, is_ptx: kind == "compute", features };
        (target.to_string() == text).then_some(target)
    }

    /// Whether the nvcc of `toolkit` compiles for it.
    pub fn is_known_to(&self, toolkit: Toolkit) -> bool {
        let has_suffix = match self.features {
            Features::Baseline => true,
            Features::Family => self.number >= 100 && toolkit >= (12, 9),
            Features::Architecture => self.number >= 90 && toolkit >= (12, 0),
        };
        let has_number = |(numbers, first, last): &(&[u32], Toolkit, Toolkit)| {
            numbers.contains(&self.number) && (*first..=*last).contains(&toolkit)
        };
        has_suffix && CAPABILITIES.iter().any(has_number)
    }

    /// The most similar target that one of `toolkits` compiles for.
    pub fn nearest_known_to(&self, toolkits: &[Toolkit]) -> Option<Self> {
        let numbers = CAPABILITIES.iter().flat_map(|(numbers, ..)| *numbers);
        let suffixes = match self.features {
            Features::Baseline => vec![Features::Baseline],
            features => vec![features, Features::Architecture, Features::Baseline],
        };
        let all = numbers.flat_map(|&number| {
            suffixes.iter().map(move |&features| Self { number, features, ..*self })
        });
        all.filter(|target| toolkits.iter().any(|&toolkit| target.is_known_to(toolkit)))
            .min_by_key(|target| target.number.abs_diff(self.number))
    }

    /// The nearest target that exists, if this one surely does not.
    pub(super) fn correction(&self) -> Option<Self> {
        let nearest = self.nearest_known_to(&[(10, 2), (12, 9), (13, 0)])?;
        (nearest != *self && !(100..200).contains(&self.number)).then_some(nearest)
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
        Self::parse(text).ok_or_else(|| {
            let hint = match Self::respell(text) {
                Some(meant) => format!("it is written `{meant}`"),
                None => "write one such as `sm_80`, `sm_90a` or `compute_90`, or a list".into(),
            };
            Problem::invalid(format!("`{text}` is not an NVIDIA target")).hint(hint)
        })
    }
}

impl fmt::Display for SmTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.is_ptx { "compute" } else { "sm" };
        write!(f, "{kind}_{}{}", self.number, self.suffix())
    }
}
