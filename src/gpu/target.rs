//! A GPU target of either vendor.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

use super::gfx::GfxTarget;
use super::sm::SmTarget;
use crate::error::Problem;

/// Targets sort by vendor, and then by their numbers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Gfx(GfxTarget),
    Sm(SmTarget),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    Amd,
    Nvidia,
}

impl Target {
    pub fn vendor(&self) -> Vendor {
        match self {
            Self::Gfx(_) => Vendor::Amd,
            Self::Sm(_) => Vendor::Nvidia,
        }
    }

    pub fn gfx(&self) -> Option<&GfxTarget> {
        match self {
            Self::Gfx(target) => Some(target),
            Self::Sm(_) => None,
        }
    }

    pub fn sm(&self) -> Option<&SmTarget> {
        match self {
            Self::Gfx(_) => None,
            Self::Sm(target) => Some(target),
        }
    }

    /// Refuses one that is well spelt and names no GPU. A recent generation may have gained members
    /// that vbake does not know, so those pass.
    pub fn check_exists(&self) -> Result<(), Problem> {
        let nearest = match self {
            Self::Gfx(target) => target.correction().map(Self::Gfx),
            Self::Sm(target) => target.correction().map(Self::Sm),
        };
        nearest.map_or(Ok(()), |nearest| {
            Err(Problem::invalid(format!("there is no GPU target `{self}`"))
                .hint(format!("the nearest is `{nearest}`")))
        })
    }
}

impl FromStr for Target {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        if text.starts_with("gfx") {
            text.parse().map(Self::Gfx)
        } else if SmTarget::is_meant_by(text) || SmTarget::respell(text).is_some() {
            text.parse().map(Self::Sm)
        } else {
            Err(Problem::invalid(format!("`{text}` is not a GPU target"))
                .hint("write one such as `gfx942` for AMD, or `sm_90` for NVIDIA"))
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gfx(target) => target.fmt(f),
            Self::Sm(target) => target.fmt(f),
        }
    }
}

impl Serialize for Target {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hint(text: &str) -> Option<String> {
        text.parse::<Target>().and_then(|target| target.check_exists()).err()?.hint
    }

    #[test]
    fn targets_sort_by_their_numbers() {
        let sorted = "gfx9-generic gfx908 gfx90a gfx90a:xnack- gfx942 gfx1030 gfx11-generic gfx1100 \
            sm_80 compute_80 sm_90 sm_90a sm_100 sm_100f sm_100a sm_120";
        let mut targets: Vec<Target> = sorted.rsplit(' ').map(|it| it.parse().unwrap()).collect();
        targets.sort();
        assert_eq!(Vec::from_iter(targets.iter().map(Target::to_string)).join(" "), sorted);
    }

    #[test]
    fn a_wrong_target_gets_the_nearest_right_one() {
        for (wrong, nearest) in [
            ("sm_91", "`sm_90`"),
            ("sm_85", "`sm_86`"),
            ("compute_999", "`compute_121`"),
            ("sm_80a", "`sm_80`"),
            ("sm_90f", "`sm_90a`"),
            ("sm90", "`sm_90`"),
            ("SM_90A", "`sm_90a`"),
            ("8.6", "`sm_86`"),
            ("9.0+PTX", "`compute_90`"),
            ("gfx943", "`gfx942`"),
            ("gfx951:xnack-", "`gfx950:xnack-`"),
            ("sm_+90", "such as `sm_80`"),
            ("sm_90b", "such as `sm_80`"),
            ("hopper", "`sm_90` for NVIDIA"),
        ] {
            assert!(hint(wrong).is_some_and(|hint| hint.contains(nearest)), "{wrong}");
        }
        for right in ["sm_35", "sm_90a", "compute_120f", "sm_130", "gfx90a", "gfx1299"] {
            assert_eq!(hint(right), None, "{right}");
        }
    }
}
