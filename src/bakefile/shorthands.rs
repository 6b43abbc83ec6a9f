//! The flags that stand for a `--set` on every target.

use super::field::Parsed;
use super::kinds::attest_option;
use super::{Call, Policy};
use crate::error::Problem;

#[derive(Clone, Debug, Default)]
pub struct Shorthands {
    pub push: bool,
    pub load: bool,
    pub no_cache: Option<bool>,
    pub pull: Option<bool>,
    pub call: Option<String>,
    pub sbom: Option<String>,
    pub provenance: Option<String>,
    pub policy: Vec<String>,
}

impl Shorthands {
    /// The method that `--call` names, unless it is a build.
    pub fn call(&self) -> Parsed<Option<Call>> {
        Call::parse(self.call.as_deref().unwrap_or_default())
    }

    /// Whether `--policy` turns the policies of all targets off.
    pub(super) fn disables_policy(&self) -> bool {
        self.policy.iter().any(|option| Policy::parse(option).is_ok_and(|policy| policy.disabled))
    }

    pub(super) fn overrides(&self) -> Parsed<Vec<String>> {
        let attest = |kind, option: &Option<String>| {
            Some(format!("attest={}", attest_option(kind, option.as_deref()?)?))
        };
        let settings = [
            self.push.then(|| "push=true".to_owned()),
            self.load.then(|| "load=true".to_owned()),
            self.call()?.map(|call| format!("call={}", call.name)),
            self.no_cache.map(|no_cache| format!("no-cache={no_cache}")),
            self.pull.map(|pull| format!("pull={pull}")),
            attest("sbom", &self.sbom),
            attest("provenance", &self.provenance),
        ];
        for option in &self.policy {
            let policy = Policy::parse(option)?;
            if !policy.files.is_empty() || policy.reset {
                return Err(Problem::invalid("`--policy` takes neither `filename` nor `reset`")
                    .hint("set them in the definition"));
            } else if policy.disabled
                && (self.policy.len() > 1 || policy.strict.is_some() || policy.log_level.is_some())
            {
                return Err(Problem::invalid(
                    "`--policy disabled=true` cannot be combined with other policy options",
                ));
            }
        }
        let policies = self.policy.iter().map(|option| format!("policy+={option}"));
        Ok(settings
            .into_iter()
            .flatten()
            .chain(policies)
            .map(|setting| format!("*.{setting}"))
            .collect())
    }
}
