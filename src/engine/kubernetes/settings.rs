//! Reads `k8s://CONTEXT/NAMESPACE?OPTION=VALUE&...`.

use std::collections::BTreeMap;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::error::Problem;
use crate::registry::{Platform, Reference};
use crate::units::{parse_duration, parse_size};

pub const SCHEME: &str = "k8s://";

const OPTIONS: [&str; 13] = [
    "cache-claim",
    "cpus",
    "insecure-registry",
    "job-cpus",
    "memory",
    "node-selector",
    "pending-timeout",
    "platform",
    "pull-secret",
    "registry",
    "resource",
    "service-account",
    "toleration",
];

#[derive(Debug)]
pub struct Settings {
    /// The address without its options.
    pub name: String,
    pub context: Option<String>,
    pub namespace: Option<String>,
    /// The repository through which images that are in no registry reach the cluster.
    pub registry: Option<Reference>,
    pub insecure_registries: Vec<String>,
    pub platforms: Vec<Platform>,
    /// How much may be asked of the cluster at once.
    pub cpus: usize,
    pub memory: u64,
    /// What a job that declares no `cpus` asks for.
    pub job_cpus: usize,
    pub pending_timeout: Duration,
    pub node_selector: BTreeMap<String, String>,
    pub tolerations: Vec<Value>,
    pub service_account: Option<String>,
    pub pull_secrets: Vec<String>,
    pub resources: BTreeMap<String, String>,
    pub cache_claim: Option<String>,
}

impl Settings {
    pub fn parse(address: &str) -> Result<Self, Problem> {
        let (name, options) = address.split_once('?').unwrap_or((address, ""));
        // The name of a context can itself hold slashes, as on EKS.
        let path = name.strip_prefix(SCHEME).unwrap_or(name);
        let (context, namespace) = path.rsplit_once('/').unwrap_or((path, ""));
        let given = |text: &str| (!text.is_empty()).then(|| decoded(text));
        let mut settings = Self {
            name: name.to_owned(),
            context: given(context),
            namespace: given(namespace),
            registry: None,
            insecure_registries: Vec::new(),
            platforms: Vec::new(),
            cpus: 1024,
            memory: 16 << 40,
            job_cpus: 1,
            pending_timeout: Duration::from_secs(600),
            node_selector: BTreeMap::new(),
            tolerations: Vec::new(),
            service_account: None,
            pull_secrets: Vec::new(),
            resources: BTreeMap::new(),
            cache_claim: None,
        };
        for option in options.split('&').filter(|option| !option.is_empty()) {
            let (key, value) = option.split_once('=').unwrap_or((option, ""));
            settings.set(key, decoded(value)).map_err(|problem| Problem {
                message: format!("in `{option}` of {name}: {problem}"),
                ..problem
            })?;
        }
        if settings.platforms.is_empty() {
            settings.platforms.extend(["amd64", "arm64"].into_iter().flat_map(Platform::parse));
        }
        Ok(settings)
    }

    fn set(&mut self, key: &str, value: String) -> Result<(), Problem> {
        let pair = || {
            let pair = value.split_once('=').map(|(key, value)| (key.into(), value.into()));
            pair.ok_or(Problem::invalid("it needs `NAME=VALUE`"))
        };
        let count = || {
            let count = value.parse().ok().filter(|count| (1..=1 << 20).contains(count));
            count.ok_or(Problem::invalid("it needs a whole number of cores"))
        };
        match key {
            _ if value.is_empty() && OPTIONS.contains(&key) => {
                return Err(Problem::invalid("it needs a value"));
            }
            "registry" => self.registry = Some(value.parse()?),
            "insecure-registry" => self.insecure_registries.push(value),
            "platform" => self.platforms.push(value.parse().map_err(Problem::invalid)?),
            "cpus" => self.cpus = count()?,
            "memory" => self.memory = parse_size(&value)?,
            "job-cpus" => self.job_cpus = count()?,
            "pending-timeout" => self.pending_timeout = parse_duration(&value)?,
            "node-selector" => self.node_selector.extend([pair()?]),
            "toleration" => self.tolerations.push(toleration(&value)),
            "service-account" => self.service_account = Some(value),
            "pull-secret" => self.pull_secrets.push(value),
            "resource" => self.resources.extend([pair()?]),
            "cache-claim" => self.cache_claim = Some(value),
            _ => {
                let problem = Problem::invalid("there is no such option");
                return Err(problem
                    .hint(format!("there are {}", OPTIONS.join(", ")))
                    .suggest(key, OPTIONS));
            }
        }
        Ok(())
    }
}

/// From a taint as `kubectl taint` takes it: `KEY[=VALUE][:EFFECT]`.
fn toleration(taint: &str) -> Value {
    let (rest, effect) = taint.split_once(':').unwrap_or((taint, ""));
    match rest.split_once('=') {
        Some((key, value)) => json!({ "key": key, "value": value, "effect": effect }),
        None => json!({ "key": rest, "operator": "Exists", "effect": effect }),
    }
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_namespace_follows_the_last_slash() {
        for (address, context, namespace) in [
            ("k8s://", None, None),
            ("k8s://farm", Some("farm"), None),
            ("k8s:///builds?registry=r.example/a/b", None, Some("builds")),
            (
                "k8s://arn:aws:eks:cluster/farm/builds",
                Some("arn:aws:eks:cluster/farm"),
                Some("builds"),
            ),
        ] {
            let settings = Settings::parse(address).unwrap();
            assert_eq!(
                (settings.context.as_deref(), settings.namespace.as_deref()),
                (context, namespace)
            );
        }
    }

    #[test]
    fn a_wrong_option_is_named() {
        let problem = Settings::parse("k8s://a/b?tolerations=gpu").unwrap_err();
        assert_eq!(problem.message, "in `tolerations=gpu` of k8s://a/b: there is no such option");
        assert_eq!(problem.hint.unwrap(), "did you mean `toleration`?");
        for bad in ["cpus=0", "resource=gpu", "registry=", "pending-timeout=10", "platform=a b"] {
            assert!(Settings::parse(&format!("k8s://a/b?{bad}")).is_err(), "{bad}");
        }
    }
}
