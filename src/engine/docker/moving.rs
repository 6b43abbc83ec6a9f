//! Sending an image on: to another engine through this machine, or straight to a registry.

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use bollard::query_parameters::{
    ImportImageOptions, PushImageOptions, RemoveImageOptions, TagImageOptions,
};
use futures::{TryStreamExt, future};

use super::{DockerHost, images};
use crate::engine::host::{Host, Image, ImageContent, is_local_name};
use crate::error::{Fault, Problem};
use crate::registry::{Backoff, Reference};

/// Copies get a name of their own, so that no tag of the user's moves on another machine.
pub(super) fn copy_name(content: &ImageContent) -> String {
    format!("localhost/vbake/copies:{}", content.digest())
}

impl DockerHost {
    /// A name with a digest by which a registry may have `image`.
    pub async fn published_name(&self, image: &Image) -> Result<Option<String>> {
        let known = self.call(self.docker.inspect_image(&image.pinned)).await?.repo_digests;
        Ok(known.into_iter().flatten().find(|name| !is_local_name(name)))
    }

    /// Pushes `image` as `target`, a name that it bears here only meanwhile.
    pub async fn push_image(&self, image: &Image, target: &Reference) -> Result<()> {
        let tags = self.call(self.docker.inspect_image(&image.pinned)).await?.repo_tags;
        self.tag(&image.pinned, target).await?;
        let mut backoff = Backoff::default();
        let pushed = loop {
            match self.push(target).await {
                Err(error)
                    if Fault::of(&error) == Fault::Unreachable && backoff.pause(None).await => {}
                outcome => break outcome,
            }
        };
        // Removing an image's only tag would remove the image.
        if tags.into_iter().flatten().any(|tag| tag != target.to_string()) {
            let options = RemoveImageOptions { noprune: true, ..Default::default() };
            let _ = self.docker.remove_image(&target.to_string(), Some(options), None).await;
        }
        pushed
    }

    async fn push(&self, target: &Reference) -> Result<()> {
        let login = self.keychain.for_engine(&target.registry).await?;
        let options = PushImageOptions { tag: target.tag.clone(), ..Default::default() };
        let progress = self.docker.push_image(&target.name(), Some(options), Some(login));
        let Err(error) = progress.try_for_each(|_| future::ok(())).await else { return Ok(()) };
        let doing = format!("push to {}", target.name());
        let hint = format!("check that {} can reach it, and your `docker login`", self.name());
        Err(images::refusal(&doing, self.endpoint.explain(error)).hint(hint).into())
    }

    /// Streams `image` here from `source`, under its [`copy_name`].
    pub(super) async fn load(&self, image: &Image, source: &DockerHost) -> Result<()> {
        // Otherwise a break at the source would look like one here.
        let broken = Arc::new(OnceLock::<Problem>::new());
        let (noted, endpoint) = (broken.clone(), source.endpoint.clone());
        let archive = source.docker.export_image(&image.pinned);
        let archive =
            archive.map_err(move |error| noted.get_or_init(|| endpoint.explain(error)).clone());

        let options = ImportImageOptions { quiet: true, ..Default::default() };
        let lines = self.docker.import_image_stream(options, archive, None);
        let text = lines.map_ok(|line| line.stream.unwrap_or_default()).try_collect::<String>();
        let printed = self.call(text).await;
        if let Some(problem) = broken.get() {
            return Err(problem.clone().into());
        }
        let printed = printed?;
        let loaded =
            printed.lines().find_map(|line| line.strip_prefix("Loaded image")?.split_once(": "));
        let (_, id) = loaded
            .with_context(|| format!("{} loaded no image: {}", self.name(), printed.trim()))?;
        self.tag(id.trim(), &copy_name(&image.content).parse()?).await
    }

    async fn tag(&self, id: &str, name: &Reference) -> Result<()> {
        let options = TagImageOptions { repo: Some(name.name()), tag: name.tag.clone() };
        self.call(self.docker.tag_image(id, Some(options))).await
    }
}
