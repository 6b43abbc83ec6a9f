//! A GPU target of either vendor.

use std::fmt;
use std::str::FromStr;

use super::gfx::GfxTarget;
use super::sm::SmTarget;
use crate::error::Problem;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Gfx(GfxTarget),
    Sm(SmTarget),
}

impl Target {
    pub fn gfx(&self) -> Option<&GfxTarget> {
        match self {
            Self::Gfx(target) => Some(target),
            Self::Sm(_) => None,
        }
    }
}

impl FromStr for Target {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        if SmTarget::is_meant_by(text) {
            text.parse().map(Self::Sm)
        } else {
            text.parse().map(Self::Gfx)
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
