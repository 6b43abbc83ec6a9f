//! What a target names on this machine: its Dockerfile and contexts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use anyhow::{Context as _, Result};
use regex::bytes::Regex;

use super::Parent;
use crate::bakefile::{self, Kind, Location, NamedContext, Target};
use crate::digest::Digest;
use crate::engine::buildkit::Layout;
use crate::error::Problem;
use crate::files::{Folder, Opener, Patterns, clean_path};
use crate::registry;
use crate::steps::blocking;
use crate::steps::step::Step;
use crate::store::KeyParts;

const IGNORE_FILE: &str = ".dockerignore";

#[derive(Clone)]
pub enum Context {
    Folder(Folder),
    /// A Git repository or an archive.
    Remote(String),
    Image(String),
    Layout(Layout, Digest),
    Parent(Parent),
}

pub struct Dockerfile {
    /// Its name within its folder, or within a remote context.
    pub name: String,
    /// How messages refer to it.
    pub label: String,
    /// None if it is part of a remote context, and then its text is unknown too.
    pub folder: Option<Folder>,
    pub text: Vec<u8>,
    /// Its own ignore file, which takes the place of the context's.
    pub ignore: Option<Vec<u8>>,
}

pub struct Inputs {
    pub context: Context,
    pub dockerfile: Dockerfile,
    pub named: BTreeMap<String, Context>,
    /// The content of each ignore file in use, by how messages refer to it.
    pub ignore_files: BTreeMap<String, Digest>,
}

impl Inputs {
    pub async fn gather(step: &Step, target: &Arc<Target>) -> Result<Self> {
        let is_download =
            target.dockerfile_inline.is_none() && bakefile::is_remote(&target.dockerfile);
        let downloaded =
            if is_download { Some(download(step, &target.dockerfile).await?) } else { None };
        let (step, target) = (step.clone(), target.clone());
        blocking(move || Self::read(&step, &target, downloaded)).await
    }

    fn read(step: &Step, target: &Target, downloaded: Option<Vec<u8>>) -> Result<Self> {
        let context = match &target.context {
            Location::Local(path) => Context::Folder(folder(step, path, "context")?),
            Location::Remote(address) => Context::Remote(address.clone()),
        };
        let dockerfile = match (&target.dockerfile_inline, downloaded, target.local_dockerfile()) {
            (Some(inline), ..) => Dockerfile::made("inline", inline.as_bytes()),
            (_, Some(text), _) => Dockerfile::made(&target.dockerfile, &text),
            (.., Some(path)) => Dockerfile::on_disk(step, &path)?,
            (.., None) => Dockerfile::named(&target.dockerfile, &target.dockerfile),
        };
        let mut inputs =
            Self { context, dockerfile, named: BTreeMap::new(), ignore_files: BTreeMap::new() };
        for (key, named) in &target.contexts {
            inputs.named.insert(key.clone(), named_context(step, named)?);
        }
        inputs.ignore_files = inputs.read_ignore_files(step, inputs.dockerfile.ignore.clone())?;
        Ok(inputs)
    }

    /// Whether the Dockerfile and the ignore files are still as they were read.
    pub fn is_current(&self, step: &Step) -> bool {
        let (text, own) = match self.dockerfile.path().map(|path| Dockerfile::on_disk(step, &path))
        {
            Some(Ok(now)) => (now.text, now.ignore),
            Some(Err(_)) => return false,
            None => (self.dockerfile.text.clone(), None),
        };
        text == self.dockerfile.text
            && self.read_ignore_files(step, own).is_ok_and(|now| now == self.ignore_files)
    }

    /// Adds the secrets' files that are left out of its contexts, if there are any.
    pub fn add_withheld(&self, step: &Step, key_parts: &mut KeyParts) {
        let secrets = &step.bakefile().paths.secrets;
        let inside = self.folders().flat_map(|folder| folder.relative(secrets));
        let inside = Vec::from_iter(inside.map(|path| path.to_string_lossy().into_owned()));
        if !inside.is_empty() {
            key_parts.add("the list of secrets in its contexts", &inside);
        }
    }

    /// The daemon reads them too, but cannot say which file is at fault, or that one is UTF-16.
    fn read_ignore_files(
        &self,
        step: &Step,
        own: Option<Vec<u8>>,
    ) -> Result<BTreeMap<String, Digest>> {
        let mut files = Vec::from_iter(
            own.map(|text| (format!("{}{IGNORE_FILE}", self.dockerfile.label), text)),
        );
        for folder in self.folders() {
            if let Folder::Disk(path) = folder {
                let label = step.shown(&path.join(IGNORE_FILE));
                files.extend(folder.read(IGNORE_FILE)?.map(|text| (label, text)));
            }
        }
        let mut digests = BTreeMap::new();
        for (label, text) in files {
            Patterns::from_file(&text).with_context(|| format!("cannot use `{label}`"))?;
            digests.insert(label, Digest::of(text));
        }
        Ok(digests)
    }

    /// The main context, and then the named ones.
    pub fn contexts(&self) -> impl Iterator<Item = &Context> {
        [&self.context].into_iter().chain(self.named.values())
    }

    pub fn folders(&self) -> impl Iterator<Item = &Folder> {
        self.contexts().filter_map(|context| match context {
            Context::Folder(folder) => Some(folder),
            _ => None,
        })
    }

    pub fn parents(&self) -> impl Iterator<Item = (&String, &Parent)> {
        self.named.iter().filter_map(|(key, context)| match context {
            Context::Parent(parent) => Some((key, parent)),
            _ => None,
        })
    }

    /// False for a Dockerfile that only copies files and sets metadata. It is a guess for scheduling.
    pub fn may_run_commands(&self, target: &Target) -> bool {
        let mut words = self.dockerfile.text.split(u8::is_ascii_whitespace);
        words.any(|word| word.eq_ignore_ascii_case(b"RUN"))
            || self.dockerfile.folder.is_none()
            || self.frontend(target).is_some()
    }

    /// The image of the frontend, if it is not the daemon's own.
    pub fn frontend(&self, target: &Target) -> Option<String> {
        static DIRECTIVE: LazyLock<Regex> = LazyLock::new(|| {
            let earlier = r"(?:#!.*\n)?(?:[ \t]*(?:#|//)[ \t]*\w+[ \t]*=.*\n)*?";
            let syntax =
                r#"(?:[ \t]*(?:#|//)[ \t]*syntax[ \t]*=[ \t]*|\s*\{(?s:.*?)"syntax"\s*:\s*")"#;
            // Unicode's classes would take milliseconds of every build to compile.
            let pattern = format!(r#"(?i-u)^(?:\xEF\xBB\xBF)?{earlier}{syntax}([^\s"]+)"#);
            Regex::new(&pattern).expect("it is valid")
        });
        let written = || DIRECTIVE.captures(&self.dockerfile.text)?.get(1);
        let given =
            target.args.get("BUILDKIT_SYNTAX").and_then(|given| given.split_whitespace().next());
        given
            .map(Into::into)
            .or_else(|| Some(String::from_utf8_lossy(written()?.as_bytes()).into()))
    }
}

impl Dockerfile {
    fn named(name: &str, label: &str) -> Self {
        Self {
            name: name.into(),
            label: label.into(),
            folder: None,
            text: Vec::new(),
            ignore: None,
        }
    }

    fn made(label: &str, text: &[u8]) -> Self {
        let folder = Some(Folder::of_files(&[("Dockerfile", text)]));
        Self { folder, text: text.into(), ..Self::named("Dockerfile", label) }
    }

    fn on_disk(step: &Step, path: &Path) -> Result<Self> {
        let path = step.path(path);
        let missing = || {
            let problem =
                Problem::invalid(format!("there is no Dockerfile at `{}`", step.shown(&path)));
            step.blame(
                "dockerfile",
                problem.hint("`dockerfile` is relative to the target's `context`"),
            )
        };
        let parent = path.parent().and_then(|parent| parent.canonicalize().ok());
        let folder = Folder::Disk(parent.ok_or_else(missing)?);
        let mut name = path.file_name().ok_or_else(missing)?.to_string_lossy();
        if name == "Dockerfile" && !path.exists() {
            name = "dockerfile".into();
        }
        Ok(Self {
            text: folder.read(&*name)?.ok_or_else(missing)?,
            ignore: folder.read(format!("{name}{IGNORE_FILE}"))?,
            folder: Some(folder),
            ..Self::named(&name, &clean_path(&step.shown(&path)))
        })
    }

    pub fn path(&self) -> Option<PathBuf> {
        let Some(Folder::Disk(folder)) = &self.folder else { return None };
        Some(folder.join(&self.name))
    }
}

fn folder(step: &Step, path: &Path, attribute: &str) -> Result<Folder, Problem> {
    let found = step.path(path).canonicalize().ok().filter(|found| found.is_dir());
    found.map(Folder::Disk).ok_or_else(|| {
        let problem = Problem::invalid(format!("the context `{}` is not a folder", path.display()));
        step.blame(attribute, problem.hint("paths are relative to the working directory"))
    })
}

fn named_context(step: &Step, named: &NamedContext) -> Result<Context> {
    Ok(match named {
        NamedContext::Local(path) => Context::Folder(folder(step, path, "contexts")?),
        NamedContext::Remote(address) => Context::Remote(address.clone()),
        NamedContext::Image(reference) => Context::Image(reference.clone()),
        NamedContext::OciLayout(location) => layout(step, location)?,
        NamedContext::Step(Kind::Target, name) => {
            let parent = step.target_product(name).and_then(|product| product.parent.clone());
            let is_off =
                || Problem::invalid(format!("it builds on `{name}`, whose `when` is false"));
            Context::Parent(parent.ok_or_else(|| step.blame("contexts", is_off()))?)
        }
        NamedContext::Step(_, name) => {
            let store = step.store().clone();
            let open: Opener = Arc::new(move |file| {
                Ok(Box::new(store.read(file).map_err(std::io::Error::other)?))
            });
            Context::Folder(Folder::of_tree(&step.files_of(name)?, &open))
        }
    })
}

/// Finds the image that `FOLDER[:TAG][@DIGEST]` names.
fn layout(step: &Step, location: &str) -> Result<Context> {
    let pinned =
        location.rsplit_once('@').and_then(|(rest, digest)| Some((rest, digest.parse().ok()?)));
    let (rest, digest) = pinned.map_or((location, None), |(rest, digest)| (rest, Some(digest)));
    let tagged = rest.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    let (path, tag) = tagged.unwrap_or((rest, "latest"));
    let layout = Layout(step.path(path));
    let digest = match digest.or(layout.find(tag)?) {
        None if tagged.is_none() => layout.only()?,
        digest => digest,
    };
    let missing =
        || Problem::invalid(format!("there is no OCI layout with an image `{tag}` in `{path}`"));
    Ok(Context::Layout(layout, digest.ok_or_else(|| step.blame("contexts", missing()))?))
}

async fn download(step: &Step, address: &str) -> Result<Vec<u8>> {
    const LARGEST: usize = 16 << 20;
    let failed = |cause: String| {
        step.blame(
            "dockerfile",
            Problem::unreachable(format!("cannot download the Dockerfile: {cause}")),
        )
    };
    let client = registry::http_client(step.environment())?;
    let response = client.get(address).send().await.and_then(reqwest::Response::error_for_status);
    let mut response = response.map_err(|error| failed(error.without_url().to_string()))?;
    let mut text = Vec::new();
    while let Some(chunk) =
        response.chunk().await.map_err(|error| failed(error.without_url().to_string()))?
    {
        text.extend(chunk);
        if text.len() > LARGEST {
            return Err(failed("it is larger than 16 MiB".into()).into());
        }
    }
    Ok(text)
}
