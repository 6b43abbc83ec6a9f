//! What a target names on this machine: its Dockerfile and contexts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use anyhow::{Context as _, Result};
use regex::bytes::Regex;

use crate::bakefile::{self, Definition, Location, NamedContext, Target};
use crate::blocking::blocking;
use crate::buildx::{Builders, ResolvedTarget, Workspace};
use crate::digest::Digest;
use crate::download::{self, Downloader, Mirror};
use crate::engine::buildkit::Layout;
use crate::error::Problem;
use crate::event::Reporter;
use crate::files::{Folder, Patterns, clean_path};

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

/// A target that another builds on.
#[derive(Clone)]
pub struct Parent {
    pub resolved: Arc<ResolvedTarget>,
    /// The digest of all that went into it, if that is known.
    pub identity: Option<Digest>,
}

#[derive(Clone)]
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

#[derive(Clone)]
pub struct Inputs {
    pub context: Context,
    pub dockerfile: Dockerfile,
    pub named: BTreeMap<String, Context>,
    /// The content of each ignore file in use, by how messages refer to it.
    pub ignore_files: BTreeMap<String, Digest>,
    /// The secrets' files that are left out of its contexts.
    pub withheld: Vec<String>,
}

impl Inputs {
    pub async fn gather(
        workspace: &Arc<Workspace>,
        definition: &Arc<Definition>,
        target: &Arc<Target>,
        from_steps: BTreeMap<String, Context>,
        reporter: &Reporter,
    ) -> Result<Self> {
        let mut downloaded = None;
        if target.dockerfile_inline.is_none() && bakefile::is_remote(&target.dockerfile) {
            let text = download(workspace, &target.dockerfile, reporter).await?;
            downloaded = Some(text.map_err(|problem| {
                Problem::unreachable(format!("cannot download the Dockerfile: {problem}"))
                    .at(definition.place_of("dockerfile"))
            })?);
        }
        let (workspace, definition, target) =
            (workspace.clone(), definition.clone(), target.clone());
        blocking(move || Self::read(&workspace, &definition, &target, from_steps, downloaded)).await
    }

    fn read(
        workspace: &Workspace,
        definition: &Definition,
        target: &Target,
        mut named: BTreeMap<String, Context>,
        downloaded: Option<Vec<u8>>,
    ) -> Result<Self> {
        let folder = |path, attribute| {
            let found = folder(workspace, path);
            found.map(Context::Folder).map_err(|problem| problem.at(definition.place_of(attribute)))
        };
        let context = match &target.context {
            Location::Local(path) => folder(path, "context")?,
            Location::Remote(address) => Context::Remote(address.clone()),
        };
        let dockerfile = match (&target.dockerfile_inline, downloaded, target.local_dockerfile()) {
            (Some(inline), ..) => Dockerfile::made("inline", inline.as_bytes()),
            (_, Some(text), _) => Dockerfile::made(&target.dockerfile, &text),
            (.., Some(path)) => Dockerfile::on_disk(workspace, definition, &path)?,
            (.., None) => Dockerfile::named(&target.dockerfile, &target.dockerfile),
        };
        for (key, written) in &target.contexts {
            let context = match written {
                NamedContext::Local(path) => folder(path, "contexts")?,
                NamedContext::Remote(address) => Context::Remote(address.clone()),
                NamedContext::Image(reference) => Context::Image(reference.clone()),
                NamedContext::OciLayout(location) => layout(workspace, definition, location)?,
                NamedContext::Step(..) => continue,
            };
            named.insert(key.clone(), context);
        }
        let (ignore_files, withheld) = Default::default();
        let mut inputs = Self { context, dockerfile, named, ignore_files, withheld };
        let withheld = inputs.folders().flat_map(|it| it.relative(&workspace.secret_files));
        inputs.withheld = withheld.map(|path| path.to_string_lossy().into_owned()).collect();
        inputs.ignore_files =
            inputs.read_ignore_files(workspace, inputs.dockerfile.ignore.clone())?;
        Ok(inputs)
    }

    /// Whether the Dockerfile and the ignore files are still as they were read.
    pub fn is_current(&self, workspace: &Workspace, definition: &Definition) -> bool {
        let read = |path: PathBuf| Dockerfile::on_disk(workspace, definition, &path);
        let (text, own) = match self.dockerfile.path().map(read) {
            Some(Ok(now)) => (now.text, now.ignore),
            Some(Err(_)) => return false,
            None => (self.dockerfile.text.clone(), None),
        };
        text == self.dockerfile.text
            && self.read_ignore_files(workspace, own).is_ok_and(|now| now == self.ignore_files)
    }

    /// The daemon reads them too, but cannot say which file is at fault, or that one is UTF-16.
    fn read_ignore_files(
        &self,
        workspace: &Workspace,
        own: Option<Vec<u8>>,
    ) -> Result<BTreeMap<String, Digest>> {
        let mut files = Vec::from_iter(
            own.map(|text| (format!("{}{IGNORE_FILE}", self.dockerfile.label), text)),
        );
        for folder in self.folders() {
            if let Folder::Disk(path) = folder {
                let label = workspace.shown(&path.join(IGNORE_FILE));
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

    /// A parent that was built elsewhere is built again, and may then read other files or images.
    pub fn move_parents(&mut self, builders: &Arc<Builders>) {
        for context in self.named.values_mut() {
            if let Context::Parent(parent) = context
                && !Arc::ptr_eq(&parent.resolved.builders, builders)
            {
                *parent = Parent { resolved: parent.resolved.moved_to(builders), identity: None };
            }
        }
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

    fn on_disk(workspace: &Workspace, definition: &Definition, path: &Path) -> Result<Self> {
        let path = workspace.path(path);
        let missing = || {
            let problem =
                Problem::invalid(format!("there is no Dockerfile at `{}`", workspace.shown(&path)));
            problem
                .hint("`dockerfile` is relative to the target's `context`")
                .at(definition.place_of("dockerfile"))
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
            ..Self::named(&name, &clean_path(&workspace.shown(&path)))
        })
    }

    pub fn path(&self) -> Option<PathBuf> {
        let Some(Folder::Disk(folder)) = &self.folder else { return None };
        Some(folder.join(&self.name))
    }
}

fn folder(workspace: &Workspace, path: &Path) -> Result<Folder, Problem> {
    let found = workspace.path(path).canonicalize().ok().filter(|found| found.is_dir());
    found.map(Folder::Disk).ok_or_else(|| {
        Problem::invalid(format!("the context `{}` is not a folder", path.display()))
            .hint("paths are relative to the working directory")
    })
}

/// Finds the image that `FOLDER[:TAG][@DIGEST]` names.
fn layout(workspace: &Workspace, definition: &Definition, location: &str) -> Result<Context> {
    let pinned =
        location.rsplit_once('@').and_then(|(rest, digest)| Some((rest, digest.parse().ok()?)));
    let (rest, digest) = pinned.map_or((location, None), |(rest, digest)| (rest, Some(digest)));
    let tagged = rest.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    let (path, tag) = tagged.unwrap_or((rest, "latest"));
    let layout = Layout(workspace.path(path));
    let digest = match digest.or(layout.find(tag)?) {
        None if tagged.is_none() => layout.only()?,
        digest => digest,
    };
    let missing =
        || Problem::invalid(format!("there is no OCI layout with an image `{tag}` in `{path}`"));
    Ok(Context::Layout(
        layout,
        digest.ok_or_else(|| missing().at(definition.place_of("contexts")))?,
    ))
}

/// The inner error is the server's.
async fn download(
    workspace: &Workspace,
    address: &str,
    reporter: &Reporter,
) -> Result<Result<Vec<u8>, Problem>> {
    const LARGEST: u64 = 16 << 20;
    let mirrors = match download::parse_url(address) {
        Ok(url) => [Mirror { url, etag: None }],
        Err(problem) => return Ok(Err(problem)),
    };
    let downloader = Downloader::new(&workspace.environment, reporter, LARGEST, None).await?;
    let outcome = downloader.get(&mirrors, || Ok(Vec::new())).await?;
    Ok(outcome.map(|downloaded| downloaded.body.map(|body| body.writer).unwrap_or_default()))
}
