//! The arguments of `--only` and `--rebuild`: a name, a glob, or `key=value`.

use std::str::FromStr;

use globset::{Glob, GlobMatcher};

use super::{Plan, matrix_pairs, variant_pairs};
use crate::error::Problem;

const MOST_LISTED: usize = 12;

#[derive(Clone, Debug)]
pub struct Selector {
    text: String,
    /// The matrix or variant key whose value is matched, or none to match names.
    key: Option<String>,
    pattern: GlobMatcher,
}

impl FromStr for Selector {
    type Err = globset::Error;

    fn from_str(text: &str) -> Result<Self, globset::Error> {
        let (key, pattern) = match text.split_once('=') {
            Some((key, value)) => (Some(key.to_owned()), value),
            None => (None, text),
        };
        Ok(Self { text: text.to_owned(), key, pattern: Glob::new(pattern)?.compile_matcher() })
    }
}

impl Selector {
    pub(super) fn find(&self, plan: &Plan) -> Vec<usize> {
        let all = 0..plan.nodes.len();
        let Some(key) = &self.key else {
            // A glob is for steps alone: `d*` should not mean all of `default`.
            let group = plan.bakefile.groups.get(&self.text).into_iter().flat_map(|it| &it.steps);
            let named = all.filter(|&id| {
                let matrix = plan.definition(id).matrix.as_ref();
                self.pattern.is_match(&plan.nodes[id].name)
                    || matrix.is_some_and(|it| it.label == self.text)
            });
            return named.chain(group.filter_map(|name| plan.position(name))).collect();
        };
        let fits = |&(name, value): &(&str, &str)| name == key && self.pattern.is_match(value);
        all.filter(|&id| pairs(plan, id).iter().any(fits)).collect()
    }

    pub(super) fn matches_nothing(&self, flag: &str, plan: &Plan) -> Problem {
        let problem =
            Problem::invalid(format!("`{flag} {}` matches no step of this build", self.text));
        let mut known: Vec<String> = match self.key {
            None => plan.nodes.iter().map(|node| node.name.clone()).collect(),
            Some(_) => (0..plan.nodes.len())
                .flat_map(|id| pairs(plan, id))
                .map(|(key, value)| format!("{key}={value}"))
                .collect(),
        };
        known.sort_unstable();
        known.dedup();
        let listed = known[..known.len().min(MOST_LISTED)].join(", ");
        let problem = problem.hint(match known.len() {
            0 => "no step has a `matrix` or a `variant`".to_owned(),
            1..=MOST_LISTED => format!("choose from {listed}"),
            _ => format!("choose from {listed} and more"),
        });
        problem.suggest(&self.text, known.iter().map(String::as_str).filter(|_| self.key.is_none()))
    }
}

fn pairs(plan: &Plan, id: usize) -> Vec<(&str, &str)> {
    [variant_pairs(plan.definition(id)), matrix_pairs(plan.definition(id))].concat()
}
