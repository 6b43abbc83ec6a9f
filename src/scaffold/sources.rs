//! Looks through an existing project. None of it is run, and what cannot be read counts as absent.

use std::io::Read;
use std::path::Path;

use crate::paths::name_of;

pub const LARGEST_TEXT: u64 = 16 << 20;
const NATIVE_EXTENSIONS: [&str; 11] =
    ["c", "c++", "cc", "cpp", "cu", "cxx", "f", "f90", "hip", "pyx", "rs"];

pub struct Sources<'a>(pub &'a Path);

impl Sources<'_> {
    pub fn has(&self, path: &str) -> bool {
        self.0.join(path).symlink_metadata().is_ok()
    }

    pub fn text(&self, path: &str) -> String {
        let mut bytes = Vec::new();
        let path = Some(self.0.join(path)).filter(|path| path.is_file());
        let file = path.and_then(|path| fs_err::File::open(path).ok());
        file.and_then(|file| file.take(LARGEST_TEXT).read_to_end(&mut bytes).ok());
        String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned()
    }

    pub fn has_native_source(&self) -> bool {
        self.files("").any(|path| is_native_source(&path))
    }

    pub fn has_python_source(&self) -> bool {
        self.files("").any(|path| path.ends_with(".py"))
    }

    pub fn python_files(&self, folder: &str) -> Vec<String> {
        self.files(&format!("{folder}/")).filter(|path| path.ends_with(".py")).collect()
    }

    /// The folder in which pytest would find something to run.
    pub fn tests(&self) -> Option<&'static str> {
        let is_test = |path: &String| {
            (name_of(path).starts_with("test_") || path.ends_with("_test.py"))
                && self.text(path).contains("def test")
        };
        ["tests", "test"].into_iter().find(|folder| self.python_files(folder).iter().any(is_test))
    }

    /// The sorted paths in the folder `prefix`, which is empty or ends in `/`.
    pub fn children(&self, prefix: &str) -> Vec<String> {
        let entries = fs_err::read_dir(self.0.join(prefix)).into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let mut paths: Vec<_> = names.map(|name| format!("{prefix}{name}")).collect();
        paths.sort();
        paths
    }

    /// All below the folder `prefix`, but for hidden folders and virtual environments.
    fn files(&self, prefix: &str) -> impl Iterator<Item = String> {
        let mut pending = self.children(prefix);
        std::iter::from_fn(move || {
            loop {
                let path = pending.pop()?;
                if !self.0.join(&path).symlink_metadata().is_ok_and(|found| found.is_dir()) {
                    return Some(path);
                }
                if !name_of(&path).starts_with('.') && !self.has(&format!("{path}/pyvenv.cfg")) {
                    pending.extend(self.children(&format!("{path}/")));
                }
            }
        })
    }
}

pub fn is_native_source(path: &str) -> bool {
    let extension = name_of(path).rsplit_once('.').unwrap_or_default().1;
    NATIVE_EXTENSIONS.iter().any(|known| known.eq_ignore_ascii_case(extension))
}
