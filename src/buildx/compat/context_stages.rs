//! Named contexts on Docker 20.10, whose frontend has none.
//!
//! Each context becomes an image in the engine, and the Dockerfile gains a stage of the context's
//! name that starts from that image. Where that could mean something else, it is not attempted.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use regex::bytes::Regex;

use crate::buildx::Executor;
use crate::buildx::export::{self, Destination, Export, images};
use crate::buildx::request::context_build::{Address, ContextCopier};
use crate::buildx::request::{Context, Dockerfile, RequestBuilder};
use crate::engine::buildkit::Exports;
use crate::error::{Place, Problem, SourceFile};
use crate::files::Folder;

#[derive(Default)]
pub struct ContextStages {
    /// The name and id of each image that was made.
    images: Vec<(String, String)>,
    /// Where the new stages lie in the Dockerfile that the daemon reads.
    inserted: Range<usize>,
}

impl ContextStages {
    /// Adds the named contexts to `builder` as stages, if that is needed and possible.
    pub async fn make(builder: &mut RequestBuilder<'_>) -> Result<Option<Self>> {
        let resolved = builder.resolved;
        let (inputs, support) = (&resolved.inputs, &builder.support);
        let is_needed = !inputs.named.is_empty()
            && !support.has_named_contexts()
            && inputs.frontend(&resolved.target).is_none();
        let dockerfile = &inputs.dockerfile;
        let is_possible = support.is_engine
            && !resolved.target.pull
            && inputs.named.iter().all(|(key, context)| can_be_stage(key, context));
        let start = if is_needed && is_possible {
            insertion_point(&dockerfile.text, inputs.named.keys())
        } else {
            None
        };
        let Some(start) = start else { return Ok(None) };

        let mut made = Self::default();
        let mut stages = String::new();
        for (key, context) in &inputs.named {
            let image = made.image(key, context, builder).await?;
            stages.push_str(&format!("FROM {image} AS {key}\n"));
        }
        let text =
            [&dockerfile.text[..start], stages.as_bytes(), &dockerfile.text[start..]].concat();
        let ignore_name = format!("{}.dockerignore", dockerfile.name);
        let mut files = vec![(dockerfile.name.as_str(), text.as_slice())];
        files.extend(dockerfile.ignore.as_deref().map(|ignore| (ignore_name.as_str(), ignore)));
        builder.attachables.folders.insert("dockerfile".into(), Folder::of_files(&files));
        Ok(Some(Self { inserted: start..start + stages.len(), ..made }))
    }

    pub fn is_empty(&self) -> bool {
        self.images.is_empty()
    }

    async fn image(
        &mut self,
        key: &str,
        context: &Context,
        builder: &mut RequestBuilder<'_>,
    ) -> Result<String> {
        let (resolved, executor) = (builder.resolved, builder.executor);
        let (source, path) = match context {
            Context::Image(reference) => return Ok(reference.clone()),
            Context::Parent(parent) => {
                let image = export::image(&parent.resolved, executor).await?;
                self.images.push((image.name.clone(), image.pinned.clone()));
                return Ok(image.name.clone());
            }
            Context::Remote(address) => Address::new(address).locate("."),
            other => (other.clone(), ".".into()),
        };
        let name = images::local_name(
            "context",
            &format!("{}.{key}", resolved.name),
            executor.environment(),
        );
        let mut export = Export::new("moby", Destination::Builder);
        export.set("name", &name);
        let exports = Exports { exporters: vec![export.backend], ..Exports::internal() };
        let platform = builder.request.options.get("platform");
        let copier = ContextCopier { platform, ..builder.copier() };
        let (build, context_build) = copier.copy(&source, &[(path, "/")], &exports).await?;
        let id =
            build.finish(&context_build.solved).await?.remove(images::DIGEST).unwrap_or_default();
        builder.context_builds.push(context_build);
        self.images.push((name.clone(), id));
        Ok(name)
    }

    pub fn includes(&self, reference: &str) -> bool {
        self.images.iter().any(|(name, _)| name == reference)
    }

    /// Fails if another run of the same project has given one of the names to other content.
    pub async fn verify(&self, executor: &Executor) -> Result<()> {
        for (name, id) in &self.images {
            if images::id_of(&executor.builders.engine, name).await?.as_ref() != Some(id) {
                let problem =
                    Problem::failed(format!("another run replaced `{name}` during this build"));
                return Err(problem.hint("run it again").into());
            }
        }
        Ok(())
    }

    /// The same place in the Dockerfile as the user wrote and named it.
    pub fn original(&self, place: Place, dockerfile: &Dockerfile) -> Place {
        let Place { file, range } = &place;
        if file.name != dockerfile.name {
            return place;
        }
        let mut text = file.text.clone();
        let inserted = Some(self.inserted.clone())
            .filter(|range| text.get(range.clone()).is_some())
            .unwrap_or_default();
        text.replace_range(inserted.clone(), "");
        let back = |at: usize| at - at.saturating_sub(inserted.start).min(inserted.len());
        let file = Arc::new(SourceFile { name: dockerfile.label.clone(), text });
        Place { file, range: back(range.start)..back(range.end) }
    }
}

fn can_be_stage(key: &str, context: &Context) -> bool {
    let is_stage_name = key.starts_with(|c: char| c.is_ascii_lowercase())
        && key.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_.".contains(c));
    is_stage_name
        && match context {
            Context::Layout(..) => false,
            Context::Remote(address) => Address::new(address).is_git(),
            Context::Image(reference) => !reference.contains(char::is_whitespace),
            Context::Folder(_) | Context::Parent(_) => true,
        }
}

/// The start of the first stage, unless stages are counted or one is called by one of `keys`.
fn insertion_point<'a>(text: &[u8], keys: impl Iterator<Item = &'a String>) -> Option<usize> {
    let keys = Vec::from_iter(keys.map(|key| regex::escape(key))).join("|");
    let clash = Regex::new(&format!(r"(?im-u)from=\d+\b|\sAS\s+(?:{keys})\s*$")).ok()?;
    let first_stage = Regex::new(r"(?im-u)(?:\A\xEF\xBB\xBF|^)([ \t]*FROM\s)").ok()?;
    let start = first_stage.captures(text)?.get(1)?.start();
    let is_continued = text[..start].trim_ascii_end().ends_with(b"\\");
    (!clash.is_match(text) && !is_continued).then_some(start)
}

#[cfg(test)]
mod tests {
    use super::insertion_point;

    #[test]
    fn stages_go_after_the_global_arguments_or_nowhere() {
        let keys = ["base".to_owned()];
        let point = |text: &str| insertion_point(text.as_bytes(), keys.iter());
        assert_eq!(point("# FROM a\r\nARG A\r\n from base"), Some(17));
        assert_eq!(point("\u{feff}FROM base"), Some(3));
        assert_eq!(point("FROM a AS base\r\nFROM base"), None);
        assert_eq!(point("FROM a\nFROM base\nCOPY --from=0 / /"), None);
    }
}
