//! How a file is linked to others: its name, the libraries that it needs, and where it seeks them.

use serde::{Deserialize, Serialize};

use crate::paths::clean_path;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Links {
    pub soname: Option<String>,
    pub needed: Vec<String>,
    /// The folders of RUNPATH, or else of RPATH.
    pub runpath: Vec<String>,
    /// Whether they come from RPATH, which also serves the libraries that this file loads.
    pub is_rpath: bool,
}

impl Links {
    pub fn split_runpath(text: &str) -> Vec<String> {
        text.split(':').filter(|folder| !folder.is_empty()).map(str::to_owned).collect()
    }

    /// The folders in which a file in the relative `folder` seeks libraries by `$ORIGIN`. The top
    /// is the empty folder, and one that leaves it keeps its leading `..`.
    pub fn origin_folders(&self, folder: &str) -> Vec<String> {
        let relative = self.runpath.iter().filter_map(|entry| Self::after_origin(entry));
        let folders = relative.map(|rest| clean_path(&format!("./{folder}{rest}")));
        folders.map(|folder| if folder == "." { String::new() } else { folder }).collect()
    }

    /// What follows `$ORIGIN` in a run path entry that begins with it.
    pub fn after_origin(entry: &str) -> Option<&str> {
        let rest = entry.strip_prefix("$ORIGIN").or_else(|| entry.strip_prefix("${ORIGIN}"))?;
        (rest.is_empty() || rest.starts_with('/')).then_some(rest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn origin_is_the_files_own_folder() {
        let runpath = Links::split_runpath("$ORIGIN:/usr/lib::${ORIGIN}/../b:$ORIGINAL:$ORIGIN/..");
        let links = Links { runpath, ..Links::default() };
        assert_eq!(links.origin_folders("a"), ["a", "b", ""]);
        assert_eq!(links.origin_folders(""), ["", "../b", ".."]);
    }
}
