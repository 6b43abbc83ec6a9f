//! Image references, completed as Docker completes them.

use std::fmt;
use std::str::FromStr;

use crate::digest::Digest;
use crate::error::Problem;

pub(super) const HUB: &str = "docker.io";
const LONGEST_REPOSITORY: usize = 255;
const LONGEST_TAG: usize = 128;

/// `REGISTRY/REPOSITORY[:TAG][@DIGEST]`. It is displayed in full, as `docker.io/library/debian`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reference {
    pub registry: String,
    pub repository: String,
    pub tag: Option<String>,
    pub digest: Option<Digest>,
}

impl Reference {
    /// The registry and repository, without a tag or digest.
    pub fn name(&self) -> String {
        format!("{}/{}", self.registry, self.repository)
    }

    /// What to ask the registry for: the digest, or else the tag, or else `latest`.
    pub fn version(&self) -> String {
        let tag = || self.tag.as_deref().unwrap_or("latest").to_owned();
        self.digest.map_or_else(tag, |digest| digest.oci())
    }

    /// The same, with `latest` spelt out if it has neither tag nor digest.
    pub fn or_latest(self) -> Self {
        if self.digest.is_some() { self } else { self.with_tag(self.version()) }
    }

    pub fn with_tag(&self, tag: impl Into<String>) -> Self {
        Self { tag: Some(tag.into()), digest: None, ..self.clone() }
    }

    pub fn with_digest(&self, digest: Digest) -> Self {
        Self { tag: None, digest: Some(digest), ..self.clone() }
    }
}

impl FromStr for Reference {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let invalid = |cause: &str| {
            Problem::invalid(format!("`{text}` is not an image reference: {cause}"))
                .hint("write `[REGISTRY/]NAME[:TAG][@sha256:DIGEST]`")
        };
        let (rest, digest) = text.split_once('@').map_or((text, None), |(a, b)| (a, Some(b)));
        let digest = digest.map(|digest| {
            let parsed = digest.parse::<Digest>().ok().filter(|parsed| parsed.oci() == digest);
            parsed.ok_or_else(|| invalid("a digest is `sha256:` and 64 hex digits"))
        });
        let (name, tag) = match rest.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
            _ => (rest, None),
        };
        let (registry, repository) = split_registry(name);
        if !is_registry(registry) {
            return Err(invalid("its registry is not a host and port"));
        }
        if repository.len() > LONGEST_REPOSITORY || !repository.split('/').all(is_component) {
            return Err(invalid("a name is lower-case letters and digits, joined by `/._-`"));
        }
        if tag.is_some_and(|tag| !is_tag(tag)) {
            return Err(invalid("a tag is up to 128 letters, digits and `_.-`"));
        }
        let (registry, tag) = (registry.to_owned(), tag.map(str::to_owned));
        Ok(Self { registry, repository, tag, digest: digest.transpose()? })
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name())?;
        self.tag.iter().try_for_each(|tag| write!(f, ":{tag}"))?;
        self.digest.iter().try_for_each(|digest| write!(f, "@{}", digest.oci()))
    }
}

fn split_registry(name: &str) -> (&str, String) {
    let is_host = |first: &str| {
        first == "localhost" || first.contains(|c: char| c == '.' || c == ':' || c.is_uppercase())
    };
    match name.split_once('/').filter(|(first, _)| is_host(first)).unwrap_or((HUB, name)) {
        (HUB | "index.docker.io", path) if path.contains('/') => (HUB, path.to_owned()),
        (HUB | "index.docker.io", path) => (HUB, format!("library/{path}")),
        (registry, path) => (registry, path.to_owned()),
    }
}

fn is_registry(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || ".-:[]".contains(c))
        && !text.ends_with(':')
        && url::Url::parse(&format!("https://{text}")).is_ok()
}

fn is_component(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_joint = |run: &str| matches!(run, "." | "_" | "__") || run.bytes().all(|b| b == b'-');
    text.starts_with(is_plain) && text.ends_with(is_plain) && text.split(is_plain).all(is_joint)
}

fn is_tag(text: &str) -> bool {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    text.len() <= LONGEST_TAG
        && text.starts_with(is_word)
        && text.chars().all(|c| is_word(c) || c == '.' || c == '-')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn completes_short_names() {
        let pinned = format!("a.io/b:1@{}", Digest::of("").oci());
        for (written, meant) in [
            ("debian", "docker.io/library/debian"),
            ("debian:12", "docker.io/library/debian:12"),
            ("index.docker.io/rocm/dev__x", "docker.io/rocm/dev__x"),
            ("localhost/a", "localhost/a"),
            ("localhost:5000", "docker.io/library/localhost:5000"),
            ("[::1]:5000/a/b--c:V1.0", "[::1]:5000/a/b--c:V1.0"),
            (&pinned, &pinned),
        ] {
            assert_eq!(written.parse::<Reference>().unwrap().to_string(), meant);
        }
    }

    #[test]
    fn refuses_what_could_escape_a_url() {
        for bad in
            ["", "Debian", "a/../b", "a:", "a:-1", "a@sha256:1", "a.io:x/b", "a b", "a.io?/b"]
        {
            assert!(bad.parse::<Reference>().is_err(), "{bad}");
        }
    }
}
