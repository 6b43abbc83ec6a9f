//! Small builds that fetch a remote context, or a part of one, with a Dockerfile of two lines.

use std::sync::Arc;

use anyhow::Result;
use serde_json::json;

use super::RequestBuilder;
use super::inputs::Context;
use crate::buildx::compat::Support;
use crate::buildx::log::StatusSender;
use crate::engine::buildkit::{Attachables, Build, Client, Exports, Request, Sessions, Solved};
use crate::error::Problem;
use crate::files::{Folder, clean_path};

/// The name that the frontend gives to a download which is no archive.
pub const LONE_FILE: &str = "context";

/// A finished build of a context, whose sessions stay open for the builds that use its result.
pub struct ContextBuild {
    pub sessions: Sessions,
    pub solved: Solved,
}

/// The address of a repository or archive: `URL[#REVISION[:FOLDER]]`.
pub struct Address<'a> {
    url: &'a str,
    revision: &'a str,
    folder: &'a str,
}

impl<'a> Address<'a> {
    pub fn new(text: &'a str) -> Self {
        let (url, fragment) = text.split_once('#').unwrap_or((text, ""));
        let (revision, folder) = fragment.split_once(':').unwrap_or((fragment, ""));
        Self { url, revision, folder }
    }

    pub fn is_git(&self) -> bool {
        let path = self.url.split('?').next().unwrap_or_default();
        path.ends_with(".git") || !(path.starts_with("http://") || path.starts_with("https://"))
    }

    pub fn has_query(&self) -> bool {
        self.is_git() && self.url.contains('?')
    }

    /// Whether the daemon can be given the address as it is. It might ignore the folder.
    pub fn is_supported(&self, support: &Support) -> bool {
        self.folder.is_empty() || (self.is_git() && support.features.has("source.git.subdir"))
    }

    /// The address of the whole, and the path of `name` within it.
    pub fn locate(&self, name: &str) -> (Context, String) {
        let whole = match self.revision {
            "" => self.url.to_owned(),
            revision => format!("{}#{revision}", self.url),
        };
        (Context::Remote(whole), clean_path(&format!("./{}/{name}", self.folder)))
    }
}

/// A pattern that matches only `path`, and that `COPY` allows to match nothing.
pub fn optional(path: &str) -> String {
    let (rest, last) = path.split_at(path.floor_char_boundary(path.len().saturating_sub(1)));
    format!("{rest}[{last}]")
}

/// Copies paths out of a context, on the builder.
pub struct ContextCopier<'a> {
    pub client: &'a Arc<Client>,
    /// Secrets, agents and logins.
    pub attachables: &'a Attachables,
    pub platform: Option<&'a String>,
    pub status: &'a StatusSender,
}

impl ContextCopier<'_> {
    /// Copies each path of `context` to its place in an empty result, and leaves the build open.
    pub async fn copy(
        &self,
        context: &Context,
        paths: &[(String, &str)],
        exports: &Exports,
    ) -> Result<(Build, ContextBuild)> {
        let copies = paths.iter().map(|(from, to)| {
            format!("COPY {}\n", json!([from, to]).to_string().replace('$', "\\\\$"))
        });
        let text = format!("FROM scratch\n{}", String::from_iter(copies));
        let dockerfile = Folder::of_files(&[(LONE_FILE, text.as_bytes())]);
        let mut attachables = Attachables {
            folders: [("dockerfile".into(), dockerfile)].into(),
            ..self.attachables.clone()
        };
        let mut request = Request { frontend: "dockerfile.v0".into(), ..Request::default() };
        // For a download that is no archive the frontend looks for this name, whatever it is told.
        request.options.insert("filename".into(), LONE_FILE.into());
        request.options.insert("dockerfilekey".into(), "dockerfile".into());
        request.options.extend(self.platform.map(|platform| ("platform".into(), platform.clone())));
        match context {
            Context::Folder(folder) => {
                attachables.folders.extend([("context".into(), folder.clone())])
            }
            Context::Remote(address) => {
                request.options.extend([("context".into(), address.clone())])
            }
            Context::Image(_) | Context::Layout(..) | Context::Parent(_) => {}
        }
        let sessions = self.client.serve(attachables, &mut request).await?;
        let mut build = self.client.open(&sessions.own, &request, exports).await?;
        build.watch(self.status.0.clone());
        let support = Support::of(self.client).await?;
        // An error must not point at a Dockerfile that the user never wrote.
        let unplaced = |problem| support.advise(Problem { place: None, ..problem }, false);
        let solved = build.solve().await.map_err(unplaced)?;
        build.evaluate(&solved).await.map_err(unplaced)?;
        Ok((build, ContextBuild { sessions, solved }))
    }
}

impl RequestBuilder<'_> {
    pub fn copier(&self) -> ContextCopier<'_> {
        let status = &self.executor.status;
        ContextCopier {
            client: self.client,
            attachables: &self.attachables,
            platform: None,
            status,
        }
    }

    /// The folder that `address` names, as a result that a build can take for its context.
    pub async fn fetch(&mut self, address: &Address<'_>) -> Result<Solved> {
        let (whole, folder) = address.locate(".");
        let (build, context_build) =
            self.copier().copy(&whole, &[(folder, "/")], &Exports::internal()).await?;
        let solved = context_build.solved.clone();
        build.finish(&solved).await?;
        self.context_builds.push(context_build);
        Ok(solved)
    }

    pub async fn remote_has(&self, address: &Address<'_>, name: &str) -> Result<bool> {
        let (whole, path) = address.locate(name);
        let paths = [(optional(&path), "/found")];
        let (build, context_build) =
            self.copier().copy(&whole, &paths, &Exports::internal()).await?;
        let found = build.read(&context_build.solved, "found").await?;
        build.finish(&context_build.solved).await?;
        Ok(found.is_some())
    }
}
