//! Finds a project's packages, and lists and hashes their files.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;

use super::{ORIGIN, ProjectFolder};
use crate::atomic::DRAFT_PREFIX;
use crate::elf::has_native_name;
use crate::error::Problem;
use crate::files::{KnownFiles, ListedFile, Patterns, Stamp};
use crate::wheel::contents::{Contents, Entry};

const MOST_FILES: usize = 500_000;

/// `name` is the project's as it is written, and `normal_name` its normal form.
pub fn collect(
    folder: &ProjectFolder,
    name: &str,
    normal_name: &str,
    known: &mut KnownFiles,
) -> Result<Contents> {
    let listed = SystemTime::now();
    let packages = match folder.packages {
        Some(packages) => packages.to_vec(),
        None => vec![usual_package(folder, name, normal_name)?],
    };
    let has_ignore_file = folder.path.join(".dockerignore").is_file();
    let ignore_file = if has_ignore_file { folder.read(".dockerignore")? } else { Vec::new() };
    let mut walk = Walk {
        folder,
        ignored: Patterns::from_file(&ignore_file)?,
        above: Vec::new(),
        files: Vec::new(),
    };
    for package in &packages {
        let source = folder.path.join(package);
        let top =
            source.file_name().filter(|_| source.symlink_metadata().is_ok()).ok_or_else(|| {
                Problem::invalid(format!("the project has no package `{package}`"))
                    .hint("`packages` takes paths within `project`, such as `src/demo`")
            })?;
        (folder.check_read)(&source)?;
        walk.visit(source.clone(), top.to_string_lossy().into_owned())?;
    }
    let origin: Arc<str> = ORIGIN.into();
    let mut contents = Contents::default();
    for (node, file) in known.hash(&walk.files, listed)?.into_iter().zip(walk.files) {
        let stamp = file.stamp.is_settled(listed).then_some(file.stamp);
        contents.add(file.name, Entry { stamp, ..Entry::on_disk(file.location, node, &origin) })?;
    }
    Ok(contents)
}

fn usual_package(folder: &ProjectFolder, name: &str, normal_name: &str) -> Result<String, Problem> {
    let names = [name.replace(['-', '.'], "_"), normal_name.to_owned()];
    let paths = names.iter().flat_map(|name| {
        [format!("src/{name}"), name.clone(), format!("src/{name}.py"), format!("{name}.py")]
    });
    let found: Vec<_> = paths.filter(|path| folder.path.join(path).exists()).collect();
    // `src/NAME` may well hold the C++ of a package that is at the top.
    let is_python = |path: &&String| {
        path.ends_with(".py") || folder.path.join(path).join("__init__.py").exists()
    };
    found.iter().find(is_python).or(found.first()).cloned().ok_or_else(|| {
        Problem::invalid(format!(
            "the project has no package `{normal_name}`, at its top or under `src`"
        ))
        .hint("list its package folders in `packages`, or write `packages = []` for none")
    })
}

struct Walk<'a> {
    folder: &'a ProjectFolder<'a>,
    ignored: Patterns,
    /// The real paths of the folders being listed, by which a loop of links shows.
    above: Vec<PathBuf>,
    /// Each is named by its path in the wheel.
    files: Vec<ListedFile>,
}

impl Walk<'_> {
    /// Adds what is at `source` as `path` in the wheel. A wheel has no links, so they are followed.
    fn visit(&mut self, source: PathBuf, path: String) -> Result<()> {
        let relative =
            source.strip_prefix(self.folder.path).unwrap_or(&source).to_string_lossy().into_owned();
        // An ignore file is written for images, and often lists sources that a wheel needs. A
        // binary that it lists, though, is a leftover of some build on this machine.
        if has_native_name(&path) && self.ignored.matches(&relative) {
            return Ok(());
        }
        let refuse = |what: &str, hint: &str| {
            Err(Problem::failed(format!("`{relative}` {what}")).hint(hint).into())
        };
        if source.is_symlink() {
            if !source.exists() {
                return refuse("is a link to nothing", "remove it, or restore what it points at");
            }
            (self.folder.check_read)(&source)?;
        }
        let metadata = fs_err::metadata(&source)?;
        if metadata.is_dir() {
            let real = fs_err::canonicalize(&source)?;
            if self.above.contains(&real) {
                return refuse("is a link to a folder above it", "remove it");
            }
            self.above.push(real);
            self.visit_children(&source, &path)?;
            self.above.pop();
        } else if !metadata.is_file() {
            return refuse("is neither a file nor a folder", "move it out of the package");
        } else if self.files.len() == MOST_FILES {
            return refuse("is one of over 500,000 files", "narrow `packages`");
        } else {
            let (stamp, executable) =
                (Stamp::of(&metadata), metadata.permissions().mode() & 0o100 != 0);
            self.files.push(ListedFile { name: path, location: source, stamp, executable });
        }
        Ok(())
    }

    fn visit_children(&mut self, source: &Path, path: &str) -> Result<()> {
        let names = fs_err::read_dir(source)?.map(|child| child.map(|child| child.file_name()));
        let mut names = names.collect::<Result<Vec<_>, _>>()?;
        names.sort();
        for name in names {
            let name = name.into_string().map_err(|name| {
                Problem::failed(format!("the name {name:?} in `{path}` is not UTF-8"))
                    .hint("rename it")
            })?;
            if !is_litter(&name) {
                self.visit(source.join(&name), format!("{path}/{name}"))?;
            }
        }
        Ok(())
    }
}

/// What Python, version control and desktops leave behind.
fn is_litter(name: &str) -> bool {
    const NAMES: [&str; 7] =
        ["__pycache__", ".git", ".hg", ".DS_Store", ".mypy_cache", ".pytest_cache", ".ruff_cache"];
    NAMES.contains(&name) || name.ends_with(".pyc") || name.starts_with(DRAFT_PREFIX)
}
