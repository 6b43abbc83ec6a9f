//! AMD GPU target ids, such as `gfx90a:xnack-`, and which code runs on which device.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use crate::error::Problem;

/// Each generic target, and how the names of the processors that run it begin.
pub const GENERIC_TARGETS: &[(&str, &[&str])] = &[
    ("gfx9-generic", &["gfx900", "gfx902", "gfx904", "gfx906", "gfx909", "gfx90c"]),
    ("gfx9-4-generic", &["gfx94", "gfx950"]),
    ("gfx10-1-generic", &["gfx101"]),
    ("gfx10-3-generic", &["gfx103"]),
    ("gfx11-generic", &["gfx110", "gfx115"]),
    ("gfx11-7-generic", &["gfx117"]),
    ("gfx12-generic", &["gfx120"]),
    ("gfx12-5-generic", &["gfx125"]),
    ("gfx13-generic", &["gfx131"]),
];

/// LLVM's numbers for processors, eight a row from 0x20. A dash is a number not in use.
const PROCESSORS: &str = "
    600  601       700          701          702        703  704  -
    801  802       803          810          900        902  904  906
    908  909       90c          1010         1011       1012 1030 1031
    1032 1033      602          705          805        1035 1034 90a
    940  1100      1013         1150         1103       1036 1101 1102
    1200 1250      1151         941          942        -    1201 950
    1310 9-generic 10-1-generic 10-3-generic 11-generic 1152 -    1154
    1153 12-generic 1251        12-5-generic 1172       1170 1171 9-4-generic
    -    -         11-7-generic 13-generic";

/// The processor that the low byte of a code object's flags stands for.
pub fn processor_numbered(number: u8) -> Option<String> {
    let name = match number {
        0xeb => "1250-strict",
        _ => PROCESSORS.split_whitespace().nth(number.checked_sub(0x20)?.into())?,
    };
    (name != "-").then(|| format!("gfx{name}"))
}

/// A processor and its features. A feature that is `None` may be on or off.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GfxTarget {
    pub processor: String,
    pub sramecc: Option<bool>,
    pub xnack: Option<bool>,
}

impl GfxTarget {
    /// 9 for `gfx90a` and `gfx9-4-generic`, and 11 for `gfx1100`.
    fn generation(&self) -> u32 {
        let name = self.processor.trim_start_matches("gfx");
        let model = name.split('-').next().unwrap_or_default();
        let len = model.len().saturating_sub(if name.ends_with("generic") { 0 } else { 2 });
        model.get(..len).and_then(|digits| digits.parse().ok()).unwrap_or(0)
    }

    fn sort_key(&self) -> impl Ord {
        (self.generation(), &self.processor, self.sramecc, self.xnack)
    }

    /// The nearest target that exists, if this one surely does not.
    pub(super) fn correction(&self) -> Option<Self> {
        let known = || (0..=u8::MAX).filter_map(processor_numbered);
        if (11..20).contains(&self.generation()) || known().any(|name| name == self.processor) {
            return None;
        }
        let likeness = |name: &String| {
            let same_start = name.bytes().zip(self.processor.bytes()).take_while(|(a, b)| a == b);
            (usize::MAX - strsim::levenshtein(name, &self.processor), same_start.count())
        };
        Some(Self { processor: known().max_by_key(likeness)?, ..self.clone() })
    }

    /// Whether some device that this id describes can run `code`.
    pub fn can_run(&self, code: &Self) -> bool {
        let agree = |a: Option<bool>, b: Option<bool>| a.zip(b).is_none_or(|(a, b)| a == b);
        let is_in_family = |(generic, members): &(&str, &[&str])| {
            *generic == code.processor && members.iter().any(|m| self.processor.starts_with(m))
        };
        // A `-strict` processor lacks some of its family's instructions.
        let is_generic = !self.processor.contains('-') && GENERIC_TARGETS.iter().any(is_in_family);
        (self.processor == code.processor || is_generic)
            && agree(self.sramecc, code.sramecc)
            && agree(self.xnack, code.xnack)
    }

    /// Whether every device that this id describes can run one of `codes`.
    pub fn is_served_by(&self, codes: &[&Self]) -> bool {
        let settings = |feature: Option<bool>| [feature.unwrap_or(false), feature.unwrap_or(true)];
        settings(self.sramecc).into_iter().all(|sramecc| {
            settings(self.xnack).into_iter().all(|xnack| {
                let device = Self { sramecc: Some(sramecc), xnack: Some(xnack), ..self.clone() };
                codes.iter().any(|code| device.can_run(code))
            })
        })
    }
}

impl Ord for GfxTarget {
    fn cmp(&self, other: &Self) -> Ordering {
        self.sort_key().cmp(&other.sort_key())
    }
}

impl PartialOrd for GfxTarget {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl FromStr for GfxTarget {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let invalid = || {
            Problem::invalid(format!("`{text}` is not a gfx target id"))
                .hint("write one such as `gfx942`, `gfx90a:xnack-` or `gfx11-generic`, or a list")
        };
        let mut parts = text.split(':');
        let processor = parts.next().unwrap_or_default();
        let model = processor.strip_prefix("gfx").ok_or_else(invalid)?;
        let model = model.strip_suffix("-strict").unwrap_or(model);
        let digits =
            model.strip_suffix("-generic").map_or(model.to_owned(), |m| m.replace('-', ""));
        if digits.is_empty() || !digits.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f')) {
            return Err(invalid());
        }
        let mut target = Self { processor: processor.to_owned(), sramecc: None, xnack: None };
        for feature in parts {
            let setting = match feature {
                "sramecc+" | "sramecc-" => &mut target.sramecc,
                "xnack+" | "xnack-" => &mut target.xnack,
                _ => return Err(invalid()),
            };
            if setting.replace(feature.ends_with('+')).is_some() {
                return Err(invalid());
            }
        }
        Ok(target)
    }
}

impl fmt::Display for GfxTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.processor)?;
        for (name, setting) in [("sramecc", self.sramecc), ("xnack", self.xnack)] {
            if let Some(is_on) = setting {
                write!(f, ":{name}{}", if is_on { '+' } else { '-' })?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn serves(codes: &str, wanted: &str) -> bool {
        let codes: Vec<GfxTarget> = codes.split(' ').map(|code| code.parse().unwrap()).collect();
        wanted.parse::<GfxTarget>().unwrap().is_served_by(&codes.iter().collect::<Vec<_>>())
    }

    #[test]
    fn a_target_is_served_only_in_all_of_its_modes() {
        assert!(serves("gfx90a", "gfx90a:xnack+"));
        assert!(serves("gfx90a:xnack+ gfx90a:xnack-", "gfx90a"));
        assert!(serves("gfx90a:sramecc+", "gfx90a:xnack-:sramecc+"));
        assert!(!serves("gfx90a:xnack+", "gfx90a"));
        assert!(!serves("gfx90a:xnack+", "gfx90a:xnack-"));
        assert!(!serves("gfx942", "gfx90a"));
    }

    #[test]
    fn generic_code_serves_its_family_alone() {
        assert!(serves("gfx9-4-generic", "gfx950"));
        assert!(serves("gfx11-generic", "gfx1151"));
        assert!(serves("gfx11-generic", "gfx11-generic"));
        assert!(!serves("gfx9-generic", "gfx90a"));
        assert!(!serves("gfx12-generic", "gfx1250"));
        assert!(!serves("gfx1100", "gfx11-generic"));
        assert!(!serves("gfx12-5-generic gfx1250", "gfx1250-strict"));
    }

    #[test]
    fn ids_are_checked_and_put_in_order() {
        let target: GfxTarget = "gfx90a:xnack-:sramecc+".parse().unwrap();
        assert_eq!(target.to_string(), "gfx90a:sramecc+:xnack-");
        for bad in ["", "gfx", "sm_90", "gfx90a;gfx942", "gfx90a:xnack", "gfx90a:xnack+:xnack-"] {
            assert!(bad.parse::<GfxTarget>().is_err(), "{bad}");
        }
    }
}
