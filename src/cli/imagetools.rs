//! `vbake imagetools`, with buildx's flags. The work is in `imagetools`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgAction, Subcommand};
use serde_json::json;

use super::flags::{as_in_buildx, non_empty, path_or_empty};
use crate::engine::builder::Builder;
use crate::engine::endpoint::Endpoint;
use crate::environment::Environment;
use crate::error::Problem;
use crate::imagetools::{self, Annotation, Combination, Request, Source, Template};
use crate::registry::{Client, Platform, Reference};
use crate::{atomic, ui};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  vbake imagetools inspect example.com/app:1
  vbake imagetools create -t example.com/app:stable example.com/app:1")]
pub struct Args {
    /// The builder whose buildkitd.toml says which registries may use plain HTTP
    #[arg(long, global = true, value_name = "NAME")]
    pub builder: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show an image in a registry
    Inspect(Inspect),
    /// Join images in registries into one index, or copy one to new tags
    Create(Create),
}

#[derive(clap::Args)]
#[command(
    mut_args(as_in_buildx),
    after_help = "Examples:
  vbake imagetools inspect example.com/app:1
  vbake imagetools inspect --format '{{.Manifest.Digest}}' example.com/app:1"
)]
struct Inspect {
    /// The image
    name: String,
    /// A Go template over .Name, .Manifest, .Image, .Provenance and .SBOM
    #[arg(long, value_name = "TEMPLATE")]
    format: Option<String>,
    /// Write the manifest's exact bytes
    #[arg(long, conflicts_with = "format")]
    raw: bool,
}

#[derive(clap::Args)]
#[command(
    mut_args(as_in_buildx),
    after_help = "Examples:
  vbake imagetools create -t example.com/app:1 example.com/app:amd64 example.com/app:arm64
  vbake imagetools create --prefer-index=false -t example.com/app:stable example.com/app:1"
)]
struct Create {
    /// References, digests, or descriptors in JSON
    #[arg(value_name = "SOURCE", required_unless_present = "file")]
    sources: Vec<String>,
    /// Read a source from a file
    #[arg(short, long)]
    file: Vec<PathBuf>,
    /// A name for the result
    #[arg(short, long, required_unless_present = "dry_run")]
    tag: Vec<Reference>,
    /// Keep what the first tag holds
    #[arg(long)]
    append: bool,
    /// Annotate the index or its entries
    #[arg(long, value_name = "LEVEL:KEY=VALUE")]
    annotation: Vec<String>,
    /// Keep only these platforms
    #[arg(short, long, value_delimiter = ',')]
    platform: Vec<Platform>,
    /// Wrap a single image in an index; with `false` it keeps its digest
    #[arg(long, action = ArgAction::Set, default_value = "true")]
    prefer_index: bool,
    /// Show the result, and push nothing
    #[arg(long)]
    dry_run: bool,
    /// Write the result's descriptor and name as JSON
    #[arg(long, value_name = "FILE", value_parser = path_or_empty())]
    metadata_file: Option<PathBuf>,
    /// With `none`, `quiet` or `rawjson`, do not list what was pushed
    #[arg(long, value_name = "MODE", default_value = "auto")]
    #[arg(value_parser = ["auto", "none", "plain", "quiet", "rawjson", "tty"])]
    progress: String,
}

pub fn run(args: Args, environment: &Environment) -> Result<ExitCode> {
    super::block_on(async {
        let engine = Endpoint::resolve(None, environment)?;
        let builder = Builder::resolve(args.builder.as_deref(), &engine, environment)?;
        let client = Client::new(environment).with_insecure(builder.insecure_registries);
        match args.command {
            Command::Inspect(inspect) => inspect.run(&client).await?,
            Command::Create(create) => create.run(&client).await?,
        }
        Ok(ExitCode::SUCCESS)
    })
}

impl Inspect {
    async fn run(self, client: &Client) -> Result<()> {
        let reference = self.name.parse::<Reference>()?.or_latest();
        let format = self.format.as_deref().filter(|format| !format.is_empty());
        let template = format.map(Template::parse).transpose()?;
        let document = client.manifest(&reference).await?;
        match template {
            Some(template) => {
                let text = imagetools::render(client, &self.name, &reference, &document, &template);
                ui::print(text.await?)
            }
            None if self.raw => ui::print(&document.bytes),
            None => ui::print(imagetools::describe(&reference, &document)),
        }
    }
}

impl Create {
    async fn run(self, client: &Client) -> Result<()> {
        let combination = Combination::of(client, &self.request()?).await?;
        let descriptor = &combination.document.descriptor;
        if self.dry_run {
            return ui::print([&combination.document.bytes, &b"\n"[..]].concat());
        }
        combination.push(client, &self.tag).await?;
        if matches!(self.progress.as_str(), "auto" | "plain" | "tty") {
            for tag in &self.tag {
                ui::note(&format!("pushed {} to {tag}", descriptor.digest.oci()));
            }
        }
        let Some(path) = non_empty(&self.metadata_file) else { return Ok(()) };
        let names: BTreeSet<_> = self.tag.iter().map(Reference::name).collect();
        let names = Vec::from_iter(names).join(",");
        let metadata = json!({ "containerimage.descriptor": descriptor, "image.name": names });
        atomic::write_or_stream(path, serde_json::to_vec_pretty(&metadata)?)
    }

    fn request(&self) -> Result<Request, Problem> {
        let kept = self.tag.first().filter(|_| self.append);
        let mut sources = Vec::from_iter(kept.cloned().map(Source::Image));
        for path in &self.file {
            let text = fs_err::read_to_string(path).map_err(|e| Problem::invalid(e.to_string()))?;
            sources.push(Source::parse(&text)?);
        }
        for text in &self.sources {
            sources.push(Source::parse(text)?);
        }
        let mut annotations = Vec::new();
        for text in self.annotation.iter().filter(|text| !text.is_empty()) {
            annotations.extend(Annotation::parse(text)?);
        }
        let (tags, platforms) = (self.tag.clone(), self.platform.clone());
        Ok(Request { sources, tags, annotations, platforms, prefer_index: self.prefer_index })
    }
}
