//! `bundle`: copies the libraries that a file needs from the image into the result.

use std::collections::{BTreeMap, HashSet, VecDeque};

use anyhow::{Result, bail, ensure};
use globset::GlobSet;

use super::image::{Library, Search};
use super::{Checks, Copied, NativeFile, NativeFiles};
use crate::elf::{Edits, HostCode, Links};
use crate::error::Problem;
use crate::paths::{folder_of, name_of, origin_relative};

/// How the names of the C and C++ runtimes', Python's and torch's libraries begin. A process must
/// have only one of each.
const NEVER_BUNDLED: [&str; 20] = [
    "ld-linux",
    "ld-musl",
    "ld64.so",
    "libc.so",
    "libc.musl",
    "libm.so",
    "libmvec.so",
    "libdl.so",
    "librt.so",
    "libpthread.so",
    "libutil.so",
    "libresolv.so",
    "libanl.so",
    "libgcc_s.so",
    "libstdc++.so",
    "libc++.so",
    "libc++abi.so",
    "libpython3",
    "libtorch",
    "libc10",
];

const MOST_LIBRARIES: usize = 1000;

/// A file of the result whose libraries are to be bundled.
struct Dependent {
    path: String,
    needed: Vec<String>,
    search: Search,
}

/// The edits with which one file finds its libraries.
struct LinkChanges {
    runpath: Vec<String>,
    /// Libraries that it named by a path, and their names.
    renamed: BTreeMap<String, String>,
}

struct Bundle<'c, 'a> {
    checks: &'c Checks<'a>,
    folder: &'c str,
    machine: &'static str,
    excluded: GlobSet,
    /// The job's own libraries by name, which are used where they are.
    built: BTreeMap<String, String>,
    seen: HashSet<String>,
    pending: VecDeque<(Dependent, Library)>,
}

impl<'a> Checks<'a> {
    /// Adds to `natives` all that the file at `path` needs, and to `edits` the way there.
    pub(super) async fn bundle(
        &self,
        folder: &str,
        copied: &Copied<'a>,
        path: &str,
        host: &HostCode,
        edits: &mut Edits,
        natives: &mut NativeFiles<'a>,
    ) -> Result<()> {
        let entry = copied.entry;
        let built =
            natives.iter().filter(|(_, native)| !native.is_bundled() && native.host().is_some());
        let mut bundle = Bundle {
            checks: self,
            folder: if folder == "." { "" } else { folder },
            machine: host.machine,
            excluded: self.patterns(entry.bundle_exclude.iter().chain(&entry.unresolved))?,
            built: built.map(|(path, _)| (name_of(path).to_owned(), path.clone())).collect(),
            seen: HashSet::new(),
            pending: VecDeque::new(),
        };
        let search = Search::default().for_file(&host.links, Some(&source_of(copied, path)));
        let dependent =
            Dependent { path: path.to_owned(), needed: edits.apply(&host.links).needed, search };
        bundle.resolve(&dependent).await?.add_to(edits, &host.links);

        while let Some((dependent, library)) = bundle.pending.pop_front() {
            ensure!(
                bundle.seen.len() <= MOST_LIBRARIES,
                "it needs over {MOST_LIBRARIES} libraries"
            );
            let mut edits = Edits::default();
            bundle.resolve(&dependent).await?.add_to(&mut edits, &library.links);
            let original = self.copy_library(&library).await?;
            let (file, binary) = self.rewrite(&dependent.path, original, false, edits).await?;
            if natives.get(&dependent.path).is_some_and(|other| other.file != file) {
                let message =
                    format!("two different libraries would be bundled as `{}`", dependent.path);
                bail!(self.refusal(message, "give each file its own `bundle` folder"));
            }
            let bundled_from = Some(library.file.real_path);
            natives.insert(dependent.path, NativeFile { entry, file, binary, bundled_from });
        }
        Ok(())
    }
}

impl Bundle<'_, '_> {
    async fn resolve(&mut self, dependent: &Dependent) -> Result<LinkChanges> {
        // Even a file that needs nothing there may open a library of the folder with `dlopen`.
        let runpath = vec![origin_relative(folder_of(&dependent.path), self.folder)];
        let mut changes = LinkChanges { runpath, renamed: BTreeMap::new() };
        let wanted = dependent.needed.iter().filter(|name| !self.is_excluded(name_of(name)));
        let wanted: Vec<&str> = wanted.map(String::as_str).collect();
        let mut candidates = self.checks.locate(&wanted, &dependent.search).await?;
        for needed in wanted {
            let name = name_of(needed);
            let folder = match self.built.get(name) {
                Some(path) => folder_of(path),
                None if self.seen.contains(name) => self.folder,
                None => {
                    let found = candidates.remove(needed).unwrap_or_default();
                    let library = self.checks.first_for(self.machine, found).await?;
                    let library = library.ok_or_else(|| self.missing(dependent, needed))?;
                    if folder_of(&library.file.real_path).ends_with("/torch/lib") {
                        continue;
                    }
                    self.enqueue(dependent, name, library);
                    self.folder
                }
            };
            changes.runpath.push(origin_relative(folder_of(&dependent.path), folder));
            changes.renamed.extend((name != needed).then(|| (needed.to_owned(), name.to_owned())));
        }
        Ok(changes)
    }

    fn is_excluded(&self, name: &str) -> bool {
        NEVER_BUNDLED.iter().any(|prefix| name.starts_with(prefix)) || self.excluded.is_match(name)
    }

    fn enqueue(&mut self, parent: &Dependent, name: &str, library: Library) {
        let path = match self.folder {
            "" => name.to_owned(),
            folder => format!("{folder}/{name}"),
        };
        let search = parent.search.for_file(&library.links, Some(&library.file.path));
        self.seen.insert(name.to_owned());
        let dependent = Dependent { path, needed: library.links.needed.clone(), search };
        self.pending.push_back((dependent, library));
    }

    fn missing(&self, dependent: &Dependent, name: &str) -> Problem {
        let message = format!(
            "cannot bundle {name}: `{}` needs it, and the image has none for {}",
            dependent.path, self.machine
        );
        let hint = "add its folder to LD_LIBRARY_PATH in `env`, or its name to `bundle-exclude`";
        self.checks.refusal(message, hint)
    }
}

impl LinkChanges {
    /// The user's own `runpath` stays; the build machine's folders go.
    fn add_to(self, edits: &mut Edits, links: &Links) {
        let relative = links.runpath.iter().filter(|entry| Links::after_origin(entry).is_some());
        let kept = edits.runpath.take().unwrap_or_else(|| relative.cloned().collect());
        let mut seen = HashSet::new();
        let runpath: Vec<_> =
            self.runpath.into_iter().chain(kept).filter(|f| seen.insert(f.clone())).collect();
        edits.runpath = (runpath != links.runpath).then_some(runpath);
        edits.replace_needed.extend(self.renamed);
    }
}

/// Where in the container the file at `path` of the result was.
fn source_of(copied: &Copied, path: &str) -> String {
    let source = copied.sources.iter().find_map(|wanted| match path.strip_prefix(&wanted.to)? {
        rest if wanted.to.is_empty() => Some(format!("{}/{rest}", wanted.from)),
        rest if rest.is_empty() || rest.starts_with('/') => Some(format!("{}{rest}", wanted.from)),
        _ => None,
    });
    source.unwrap_or_default()
}
