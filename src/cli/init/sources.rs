//! Looks through an existing project. None of it is run, and what cannot be read counts as absent.

use std::path::Path;

use crate::paths::name_of;

/// Folders that may have an `__init__.py`, and are still not what a project installs.
const NOT_PACKAGES: [&str; 10] = [
    "benchmark",
    "benchmarks",
    "build",
    "docs",
    "examples",
    "scripts",
    "test",
    "tests",
    "third_party",
    "tools",
];

pub struct Sources<'a>(pub &'a Path);

impl Sources<'_> {
    pub fn has(&self, path: &str) -> bool {
        self.0.join(path).symlink_metadata().is_ok()
    }

    pub fn text(&self, path: &str) -> String {
        let path = Some(self.0.join(path)).filter(|path| path.is_file());
        let bytes = path.and_then(|path| fs_err::read(path).ok()).unwrap_or_default();
        String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned()
    }

    /// The folders of the top-level packages, in the usual layouts.
    pub fn packages(&self) -> Vec<String> {
        let is_root = |folder: &&str| !self.has(&format!("{folder}__init__.py"));
        let roots = ["src/", "python/"].into_iter().filter(is_root).chain([""]);
        let is_package = |folder: &String| {
            let name = name_of(folder);
            name.chars().all(|each| each.is_ascii_alphanumeric() || each == '_')
                && !NOT_PACKAGES.contains(&name)
                && self.has(&format!("{folder}/__init__.py"))
        };
        roots.flat_map(|root| self.children(root)).filter(is_package).collect()
    }

    pub fn python_files(&self, folder: &str) -> Vec<String> {
        let below = |path: String| match path.ends_with(".py") {
            true => vec![path],
            false if self.0.join(&path).is_symlink() => Vec::new(),
            false => self.python_files(&path),
        };
        self.children(&format!("{folder}/")).into_iter().flat_map(below).collect()
    }

    /// The sorted paths in the folder `prefix`, which is empty or ends in `/`.
    fn children(&self, prefix: &str) -> Vec<String> {
        let entries = fs_err::read_dir(self.0.join(prefix)).into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let mut paths: Vec<_> = names.map(|name| format!("{prefix}{name}")).collect();
        paths.sort();
        paths
    }
}
