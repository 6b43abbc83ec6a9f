//! `semvercmp`: versions and constraints, as loosely written as buildx takes them.

use std::cmp::Ordering;

use semver::{BuildMetadata, Prerelease, Version};

use super::Parameter::Text;
use super::{Arguments, Evaluated, Function, function, refuse};

pub(super) const FUNCTIONS: &[Function] = &[function("semvercmp", &[Text, Text], semvercmp)];

const OPERATORS: [&str; 12] = ["!=", ">=", "=>", "<=", "=<", "~>", "=", ">", "<", "~", "^", ""];

fn semvercmp(arguments: &Arguments) -> Evaluated {
    let Some((version, _)) = parse_version(arguments.text(0), false) else {
        return refuse(format!("{:?} is not a semantic version", arguments.text(0)));
    };
    let Some(alternatives) =
        arguments.text(1).split("||").map(parse_terms).collect::<Option<Vec<_>>>()
    else {
        return refuse(format!(
            "{:?} is not a constraint such as `>= 1.2, < 2`",
            arguments.text(1)
        ));
    };
    let holds = |terms: &Vec<Term>| {
        let takes_prereleases = terms.iter().any(|term| !term.bound.pre.is_empty());
        (version.pre.is_empty() || takes_prereleases)
            && terms.iter().all(|term| term.holds(&version))
    };
    Ok(alternatives.iter().any(holds).into())
}

/// A version, and how many of its three numbers are given.
fn parse_version(text: &str, wildcards: bool) -> Option<(Version, usize)> {
    let text = text.strip_prefix('v').unwrap_or(text);
    let (text, build) = text.split_once('+').unwrap_or((text, "0"));
    BuildMetadata::new(build).ok().filter(|build| !build.is_empty())?;
    let (numbers, pre) = match text.split_once('-') {
        Some((numbers, pre)) => (numbers, Prerelease::new(pre).ok().filter(|pre| !pre.is_empty())?),
        None => (text, Prerelease::EMPTY),
    };
    let given =
        numbers.split('.').take_while(|part| !(wildcards && matches!(*part, "x" | "X" | "*")));
    let given: Vec<u64> = given.map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let [major, minor, patch] = [0, 1, 2].map(|index| given.get(index).copied().unwrap_or(0));
    let version = Version { major, minor, patch, pre, build: BuildMetadata::EMPTY };
    (numbers.split('.').count() <= 3).then_some((version, given.len()))
}

struct Term {
    operator: &'static str,
    bound: Version,
    given: usize,
}

/// Terms that must all hold, apart by commas or spaces. `A - B` is two of them.
fn parse_terms(text: &str) -> Option<Vec<Term>> {
    let mut terms: Vec<Term> = Vec::new();
    let mut rest = text.trim();
    loop {
        let mut operator = OPERATORS.into_iter().find(|operator| rest.starts_with(operator))?;
        rest = &rest[operator.len()..];
        if let (Some(upper), Some(lower)) = (rest.strip_prefix("- "), terms.last_mut()) {
            (lower.operator, operator, rest) = (">=", "<=", upper);
        }
        rest = rest.trim_start();
        let (version, after) = rest.split_at(rest.find([' ', '\t', ',']).unwrap_or(rest.len()));
        let (bound, given) = parse_version(version, true)?;
        terms.push(Term { operator, bound, given });
        if after.is_empty() {
            return Some(terms);
        }
        rest = after.trim_start().strip_prefix(',').unwrap_or(after).trim_start();
    }
}

impl Term {
    fn holds(&self, version: &Version) -> bool {
        let numbers = |version: &Version| [version.major, version.minor, version.patch];
        let (own, bound) = (numbers(version), numbers(&self.bound));
        let leading = |count: usize| -> Ordering { own[..count].cmp(&bound[..count]) };
        let whole = version.cmp(&self.bound);
        let partial = if matches!(self.given, 1 | 2) { leading(self.given) } else { whole };
        match (self.operator, self.given) {
            ("" | "=", 3) => whole.is_eq(),
            ("~" | "~>", 3) if bound == [0; 3] => whole.is_ge(),
            ("" | "=" | "~" | "~>", given) => whole.is_ge() && leading(given.min(2)).is_eq(),
            ("!=", 2) => partial.is_ne() || version.pre != self.bound.pre,
            ("!=", _) => partial.is_ne(),
            (">", _) => partial.is_gt(),
            ("<", _) => whole.is_lt(),
            (">=" | "=>", _) => whole.is_ge(),
            ("<=" | "=<", 0) => leading(2).is_le(),
            ("<=" | "=<", _) => partial.is_le(),
            (_, given) => {
                let fixed =
                    bound.iter().position(|number| *number > 0).map_or(3, |first| first + 1);
                whole.is_ge() && leading(if given == 0 { 3 } else { fixed.min(given) }).is_eq()
            }
        }
    }
}
