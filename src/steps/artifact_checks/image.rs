//! Finds libraries in a job's container as the dynamic linker would, and learns what they export.
//!
//! A library is fetched once for an image. What it exports is then a note in the store.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::Checks;
use crate::digest::Digest;
use crate::elf::{Binary, Links, Symbols};
use crate::engine::capture::capture;
use crate::engine::host::Command;
use crate::files::FileNode;
use crate::paths::folder_of;
use crate::steps::container::{PathMapping, download};

const TOPIC: &str = "libraries-1";

/// Takes the folders to try before and after LD_LIBRARY_PATH, and names. For each file found,
/// prints its name, path, real path and status, each ended by NUL.
const LOCATE: &str = r#"
cached=$({ ldconfig -p || /sbin/ldconfig -p; } 2>/dev/null |
  sed -n 's|.* => \(/.*\)/[^/]*$|\1|p' | sort -u | tr '\n' :)
usual=$(printf %s: /lib/*-linux-* /usr/lib/*-linux-* /lib64 /usr/lib64 /lib /usr/lib /usr/local/lib)
folders=$1:${LD_LIBRARY_PATH-}:$2:$cached:$usual
shift 2
set -f
IFS=:
show() {
  [ ! -f "$1" ] || printf '%s\0' "$name" "$1" "$(readlink -f "$1")" "$(stat -Lc '%s %y %z' "$1")"
}
for name; do
  case $name in
    */*) show "$name" ;;
    *) for folder in $folders; do [ -z "$folder" ] || show "$folder/$name"; done ;;
  esac
done
"#;

/// The folders of the container in which one file seeks its libraries, besides the system's.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Search {
    /// From RPATH, its own and that of the files above it.
    first: Vec<String>,
    runpath: Vec<String>,
    /// Folders whose libraries the process has already.
    ambient: Vec<String>,
}

impl Search {
    pub fn in_process_with(ambient: Vec<String>) -> Self {
        Self { ambient, ..Self::default() }
    }

    /// The search of a file with `links` that this search led to. `path` is its place in the
    /// container, without which `$ORIGIN` means nothing there.
    pub fn for_file(&self, links: &Links, path: Option<&str>) -> Self {
        let own = links.runpath.iter().filter_map(|entry| match Links::after_origin(entry) {
            Some(rest) => Some(format!("{}{rest}", folder_of(path?))),
            None => Some(entry.clone()),
        });
        let (first, runpath) = match links.is_rpath {
            true => (own.chain(self.first.clone()).collect(), Vec::new()),
            false => (self.first.clone(), own.collect()),
        };
        Self { first, runpath, ambient: self.ambient.clone() }
    }
}

/// A file in the container.
#[derive(Clone)]
pub struct ImageFile {
    pub path: String,
    pub real_path: String,
    /// Its size and times, which show whether the script has replaced the image's own.
    status: String,
}

/// The files that a name could mean in a search. The script has ended, so they do not change.
pub type Located = HashMap<(Search, String), Vec<ImageFile>>;

pub struct Library {
    pub file: ImageFile,
    pub links: Links,
    /// One name a line.
    pub exports: String,
    pub versions: Vec<String>,
}

/// A file that is no library has no machine.
#[derive(Default, Serialize, Deserialize)]
struct Note {
    machine: String,
    links: Links,
    exports: String,
    versions: Vec<String>,
}

impl Checks<'_> {
    /// The files that each of `names` could mean, the dynamic linker's choice first.
    ///
    /// A project's libraries mostly need the same ones, so the container is asked once for each.
    pub(super) async fn locate(
        &self,
        names: &[&str],
        search: &Search,
    ) -> Result<HashMap<String, Vec<ImageFile>>> {
        let key = |name: &str| (search.clone(), name.to_owned());
        let mut located = self.located.lock().await;
        let new: Vec<_> =
            names.iter().copied().filter(|it| !located.contains_key(&key(it))).collect();
        let mut found = self.ask_for_files(&new, search).await?;
        for name in new {
            located.entry(key(name)).or_insert(found.remove(name).unwrap_or_default());
        }
        Ok(names.iter().map(|&name| (name.to_owned(), located[&key(name)].clone())).collect())
    }

    async fn ask_for_files(
        &self,
        names: &[&str],
        search: &Search,
    ) -> Result<HashMap<String, Vec<ImageFile>>> {
        let mut found = HashMap::<_, Vec<ImageFile>>::new();
        if names.is_empty() {
            return Ok(found);
        }
        let before = search.first.join(":");
        let after = [&search.runpath[..], &search.ambient].concat().join(":");
        let folders = [before.as_str(), after.as_str()];
        let command = Command::script(LOCATE, folders.into_iter().chain(names.iter().copied()));
        let printed = capture(self.container, command).await?.success("look for libraries")?;
        let printed = String::from_utf8_lossy(&printed);
        let fields: Vec<_> = printed.split('\0').collect();
        for &[name, path, real_path, status] in fields.as_chunks().0 {
            let files = found.entry(name.to_owned()).or_default();
            if files.iter().all(|file| file.real_path != real_path) {
                files.push(ImageFile {
                    path: path.into(),
                    real_path: real_path.into(),
                    status: status.into(),
                });
            }
        }
        Ok(found)
    }

    /// The first of `files` that is a library for `machine`.
    pub(super) async fn first_for(
        &self,
        machine: &str,
        files: Vec<ImageFile>,
    ) -> Result<Option<Library>> {
        for file in files {
            let Note { machine: own, links, exports, versions } = self.describe(&file).await?;
            if own == machine {
                return Ok(Some(Library { file, links, exports, versions }));
            }
        }
        Ok(None)
    }

    pub(super) async fn copy_library(&self, library: &Library) -> Result<FileNode> {
        let wanted = PathMapping { from: library.file.real_path.clone(), to: "library".into() };
        let tree = download(self.step.store(), self.container, vec![wanted]).await?;
        let copy = tree.files().next().map(|(_, copy)| *copy);
        copy.with_context(|| format!("`{}` is no longer a file", library.file.path))
    }

    /// Whether `path` is where the job leaves its own files, which all of the image cannot be.
    pub(super) fn is_in_workdir(&self, path: &str) -> bool {
        let workdir = Path::new(self.container.workdir());
        workdir != "/" && Path::new(path).starts_with(workdir)
    }

    async fn describe(&self, file: &ImageFile) -> Result<Note> {
        let reading = self.read_library(&file.real_path);
        if file.status.is_empty() || self.is_in_workdir(&file.real_path) {
            return reading.await;
        }
        let key = Digest::of_json(&(self.image, &file.real_path, &file.status));
        self.step.cached_note(TOPIC, key, reading).await
    }

    /// Its copy is only a draft: torch's libraries would fill the store.
    async fn read_library(&self, path: &str) -> Result<Note> {
        self.step.reporter.activity(format!("reading {path}"));
        let tar = SyncIoBridge::new(StreamReader::new(self.container.download(path).await?));
        let note = self.step.with_store(move |store| {
            let mut archive = tar::Archive::new(tar);
            let mut entry = archive.entries()?.next().context("the engine sent nothing")??;
            let (mut draft, size) = (store.draft()?, entry.size());
            let copied =
                io::copy(&mut io::BufReader::with_capacity(1 << 18, &mut entry), &mut draft)?;
            anyhow::ensure!(copied == size, "the engine stopped sending part way");
            let Some(host) = Binary::inspect_host(draft.as_file())? else {
                return Ok(Note::default());
            };
            let Symbols { exports, versions, .. } = Symbols::read(draft.as_file())?;
            Ok(Note { machine: host.machine.into(), links: host.links, exports, versions })
        });
        note.await.with_context(|| format!("cannot read the image's `{path}`"))
    }
}
