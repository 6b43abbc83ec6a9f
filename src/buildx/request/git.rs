//! The commit that a build came from, for its provenance and, on request, its labels.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use super::inputs::{Context, Inputs};
use super::options::is_true;
use crate::buildx::Workspace;
use crate::engine::buildkit::{Attachables, Attributes};
use crate::environment::Environment;
use crate::files::Folder;

#[derive(Clone)]
pub struct Checkout {
    root: PathBuf,
    revision: Option<String>,
    remote: Option<String>,
}

pub fn wants_labels(environment: &Environment) -> bool {
    let setting = environment.variables().get("BUILDX_GIT_LABELS");
    is_true(setting) || setting.is_some_and(|setting| setting == "full")
}

pub fn wants_provenance(environment: &Environment) -> bool {
    let setting = environment.variables().get("BUILDX_GIT_INFO");
    setting.is_none() || is_true(setting)
}

/// The checkout that holds the main context.
pub async fn checkout(inputs: &Inputs, workspace: &Workspace) -> Option<Checkout> {
    let Context::Folder(Folder::Disk(context)) = &inputs.context else { return None };
    let root = context.ancestors().find(|above| above.join(".git").exists())?;
    let reading = async { Ok(Checkout::read(root, &workspace.environment).await) };
    workspace.checkouts.get(root.into(), reading).await.ok()
}

impl Checkout {
    async fn read(root: &Path, environment: &Environment) -> Self {
        let git = async |arguments: &[&str]| {
            let mut command = tokio::process::Command::new("git");
            command.args(arguments).current_dir(root).envs(environment.variables());
            let output = command.stdin(Stdio::null()).kill_on_drop(true).output().await.ok()?;
            let text = String::from_utf8_lossy(&output.stdout).trim().to_owned();
            (output.status.success() && !text.is_empty()).then_some(text)
        };
        let revision = async {
            let commit = git(&["rev-parse", "--verify", "HEAD"]).await?;
            let is_dirty = is_true(environment.variables().get("BUILDX_GIT_CHECK_DIRTY"))
                && git(&["status", "--porcelain", "--ignored"]).await.is_some();
            Some(if is_dirty { format!("{commit}-dirty") } else { commit })
        };
        let remote = async {
            // Without a name this is the branch's remote, or else `origin`.
            let usual = git(&["ls-remote", "--get-url"]).await;
            if usual.is_some() { usual } else { git(&["remote", "get-url", "upstream"]).await }
        };
        let (revision, remote) = tokio::join!(revision, remote);
        Self { root: root.into(), revision, remote: remote.map(|url| redacted(&url)) }
    }

    pub fn labels(&self, dockerfile: Option<&Path>) -> Attributes {
        let given = [
            ("org.opencontainers.image.revision", self.revision.clone()),
            ("org.opencontainers.image.source", self.remote.clone()),
            ("com.docker.image.source.entrypoint", dockerfile.and_then(|path| self.relative(path))),
        ];
        given
            .into_iter()
            .filter_map(|(key, value)| Some((format!("label:{key}"), value?)))
            .collect()
    }

    pub fn provenance(&self, attachables: &Attachables) -> Attributes {
        let folders = attachables.folders.iter().filter_map(|(name, folder)| match folder {
            Folder::Disk(path) => Some((format!("localdir:{name}"), self.relative(path))),
            Folder::Made { .. } => None,
        });
        let given =
            [("revision".into(), self.revision.clone()), ("source".into(), self.remote.clone())];
        folders
            .chain(given)
            .filter_map(|(key, value)| Some((format!("vcs:{key}"), value?)))
            .collect()
    }

    fn relative(&self, path: &Path) -> Option<String> {
        Some(crate::files::clean_path(path.strip_prefix(&self.root).ok()?.to_str()?))
    }
}

/// `address` without the token that a CI checkout often has in it.
fn redacted(address: &str) -> String {
    let Ok(mut url) = url::Url::parse(address) else { return address.into() };
    if url.password().is_some() {
        let _ = url.set_password(Some("xxxxx"));
    }
    if !url.username().is_empty() {
        let _ = url.set_username("xxxxx");
    }
    url.into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_login_reaches_an_image() {
        assert_eq!(
            super::redacted("https://me:token@git.example/a.git"),
            "https://xxxxx:xxxxx@git.example/a.git"
        );
        assert_eq!(super::redacted("git@git.example:a.git"), "git@git.example:a.git");
    }
}
