//! Asks this machine's pip for a release, and for the indexes that containers should use.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Output};

use anyhow::{Result, bail};
use reqwest::Url;
use serde::Deserialize;

use super::pattern;
use crate::environment::Environment;
use crate::error::Problem;

/// Holds the text of a `pip.conf`, which may have credentials.
pub const SECRET_VARIABLE: &str = "VBAKE_PIP_CONF";
const FIND_RELEASE: &str = include_str!("find_release.py");
const VERSIONS_SHOWN: usize = 8;

pub struct Release<'a> {
    name: &'a str,
    version: &'a str,
}

impl<'a> Release<'a> {
    /// Reads `NAME==VERSION`.
    pub fn parse(text: &'a str) -> Option<Self> {
        let found = pattern(r"^([A-Za-z0-9][\w.-]*) *== *(v?\d[\w.!+-]*)$").captures(text)?;
        Some(Self { name: found.get(1)?.as_str(), version: found.get(2)?.as_str() })
    }
}

pub struct Pip<'a>(pub &'a Environment);

impl Pip<'_> {
    /// Writes the source distribution to `path`, and gives its address without credentials.
    pub fn download(&self, release: &Release, path: &Path) -> Result<Url> {
        #[derive(Deserialize)]
        #[serde(rename_all = "kebab-case")]
        enum Answer {
            Url(String),
            Versions(Vec<String>),
        }
        let Release { name, version } = release;
        let way_out = "download its `.tar.gz` yourself, and give vbake that file";
        let output = self.python(&["-c", FIND_RELEASE, name, version, &path.to_string_lossy()]);
        let output = output.map_err(|cause| {
            Problem::invalid(format!("cannot run `python3`, whose pip finds releases: {cause}"))
                .hint(way_out)
        })?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        let complaint = pattern(r"://[^/@\s]*@").replace_all(&complaint, "://");
        let complaint = complaint.lines().last().unwrap_or_default();
        match serde_json::from_slice(&output.stdout) {
            Ok(Answer::Url(url)) => {
                let mut url = Url::parse(&url)?;
                let _ = (url.set_username(""), url.set_password(None));
                Ok(url)
            }
            Ok(Answer::Versions(versions)) if complaint.is_empty() || !versions.is_empty() => {
                let newest = &versions[versions.len().saturating_sub(VERSIONS_SHOWN)..];
                let message = format!("pip's index has no source distribution of {name} {version}");
                bail!(Problem::invalid(message).hint(match newest {
                    [] =>
                        "check the name; if it has only wheels, build a checkout of it".to_owned(),
                    _ => format!("the newest that it has are {}", newest.join(", ")),
                }))
            }
            _ => bail!(
                Problem::unreachable(format!("pip cannot get {name} {version}: {complaint}"))
                    .hint(way_out)
            ),
        }
    }

    /// A `pip.conf` with the indexes that pip is set to use, as far as a container can reach them.
    pub fn index_settings(&self) -> Option<String> {
        if let Some(given) = self.0.non_empty(SECRET_VARIABLE) {
            return Some(given.to_owned());
        }
        // Without pip, only the variables count.
        let listed = self.python(&["-m", "pip", "config", "list"]).map(|output| output.stdout);
        let listed = String::from_utf8_lossy(&listed.unwrap_or_default()).into_owned();
        let mut settings = BTreeMap::new();
        for key in ["index-url", "extra-index-url", "trusted-host"] {
            let in_section = |section| {
                let line = pattern(&format!("(?m)^{section}\\.{key}='(.*)'$")).captures(&listed)?;
                Some(line[1].replace("\\n", " "))
            };
            let variable = format!("PIP_{}", key.to_uppercase().replace('-', "_"));
            let value = self.0.non_empty(&variable).map(str::to_owned);
            let value =
                value.or(in_section("install")).or(in_section("global")).unwrap_or_default();
            let local = pattern(r"^(file:|/|(\w+://)?([^/@]*@)?(localhost\b|127\.|\[::1\]))");
            let reachable = value.split_whitespace().filter(|item| !local.is_match(item));
            settings.insert(key, Vec::from_iter(reachable).join(" "));
        }
        settings.retain(|_, value| !value.is_empty());
        let lines = settings.iter().map(|(key, value)| format!("{key} = {value}\n"));
        (!settings.is_empty()).then(|| format!("[global]\n{}", String::from_iter(lines)))
    }

    /// Away from the project, whose files must not be imported in place of pip's.
    fn python(&self, arguments: &[&str]) -> std::io::Result<Output> {
        let mut command = Command::new("python3");
        command.args(arguments).env_clear().envs(self.0.variables());
        let empty = tempfile::tempdir()?;
        command.current_dir(empty.path()).output()
    }
}
