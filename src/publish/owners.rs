//! Which step of this run writes each path, so that no two give it different content.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::Content;
use crate::error::{Place, Problem};

/// The step that publishes.
pub struct Owner<'a> {
    pub step: &'a str,
    /// Where its definition names the destination.
    pub place: Option<Place>,
}

struct Claim {
    step: String,
    content: Content,
    /// None if the step does not mind another's mode.
    executable: Option<bool>,
    /// Whether another step writes the same.
    is_shared: bool,
}

pub(super) struct Owners {
    working_dir: PathBuf,
    /// By the bytes of the real path.
    claims: BTreeMap<Vec<u8>, Claim>,
}

impl Owners {
    pub(super) fn new(working_dir: &Path) -> Self {
        Self { working_dir: working_dir.into(), claims: BTreeMap::new() }
    }

    /// Refuses a path that another step has given other content, or has put files below.
    pub(super) fn claim(
        &mut self,
        owner: &Owner,
        path: &Path,
        content: &Content,
        executable: Option<bool>,
    ) -> Result<(), Problem> {
        let differs = |other: &&Claim| {
            other.content != *content
                || other.executable.zip(executable).is_some_and(|(a, b)| a != b)
        };
        let below = || self.first_below(path).filter(|_| *content != Content::Folder);
        if let Some(other) = self.claims.get(bytes(path)).filter(differs).or_else(below) {
            let shown = self.shown(path);
            let message = format!(
                "`{}` and `{}` both write `{shown}`, with different bytes",
                other.step, owner.step
            );
            let problem = Problem::failed(message).hint("give each a `dest` of its own");
            return Err(problem.at(owner.place.clone()));
        }
        let new = || Claim {
            step: owner.step.into(),
            content: content.clone(),
            executable,
            is_shared: false,
        };
        let claim = self.claims.entry(bytes(path).into()).or_insert_with(new);
        claim.executable = claim.executable.or(executable);
        claim.is_shared |= claim.step != owner.step;
        Ok(())
    }

    pub(super) fn release(&mut self, step: &str) {
        self.claims.retain(|_, claim| claim.step != step || claim.is_shared);
    }

    pub(super) fn content_at(&self, path: &Path) -> Option<&Content> {
        self.claims.get(bytes(path)).map(|claim| &claim.content)
    }

    pub(super) fn has_any_below(&self, folder: &Path) -> bool {
        self.first_below(folder).is_some()
    }

    /// An absolute `path` as the user would write it.
    pub(super) fn shown(&self, path: &Path) -> String {
        path.strip_prefix(&self.working_dir).unwrap_or(path).display().to_string()
    }

    fn first_below(&self, folder: &Path) -> Option<&Claim> {
        let prefix = [bytes(folder), b"/"].concat();
        let (path, claim) = self.claims.range(prefix.clone()..).next()?;
        path.starts_with(&prefix).then_some(claim)
    }
}

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::digest::Digest;

    #[test]
    fn steps_may_share_a_path_only_with_equal_content() {
        let mut owners = Owners::new(Path::new("/p"));
        let mut claim = |step, path: &str, text: &str, executable| {
            let content = Content::File { sha256: Digest::of(text), size: 1 };
            let claimed =
                owners.claim(&Owner { step, place: None }, Path::new(path), &content, executable);
            claimed.err().map(|problem| problem.message)
        };
        assert_eq!(claim("a", "/p/out/x/f", "1", None), None);
        assert_eq!(claim("a", "/p/out/x-y", "1", None), None);
        assert_eq!(claim("b", "/p/out/x/f", "1", Some(true)), None);
        assert_eq!(
            claim("c", "/p/out/x/f", "2", None).unwrap(),
            "`a` and `c` both write `out/x/f`, with different bytes"
        );
        assert!(claim("c", "/p/out/x/f", "1", Some(false)).is_some(), "the modes differ");
        assert!(claim("c", "/p/out/x", "1", None).is_some(), "it is a folder");
    }
}
