//! Reads a Python project: its `pyproject.toml`, licences and packages.

mod entry_points;
mod licences;
mod metadata;
mod packages;
mod pyproject;
mod spdx;

use std::path::Path;

use anyhow::Result;

use self::pyproject::Pyproject;
use super::assemble::BaseContents;
use super::contents::{Contents, Entry};
use super::manifest::Manifest;
use super::name::{Release, normal_project, normal_version};
use crate::error::Problem;
use crate::files::KnownFiles;

const ORIGIN: &str = "the project";

pub struct ProjectFolder<'a> {
    pub path: &'a Path,
    /// The same folder as the user wrote it.
    pub shown: &'a Path,
    pub packages: Option<&'a [String]>,
    pub version: Option<&'a str>,
    /// Refuses a path that the build may not read. Links can lead anywhere.
    pub check_read: &'a (dyn Fn(&Path) -> Result<(), Problem> + Sync),
}

impl ProjectFolder<'_> {
    fn read(&self, relative: &str) -> Result<Vec<u8>> {
        let path = self.path.join(relative);
        (self.check_read)(&path)?;
        Ok(fs_err::read(path)?)
    }
}

pub fn read_project(folder: &ProjectFolder, known: &mut KnownFiles) -> Result<BaseContents> {
    let pyproject = Pyproject::read(folder)?;
    let name = &pyproject.project.name;
    let release = Release {
        project: normal_project(name.get_ref())
            .map_err(|problem| problem.at(pyproject.place(name)))?,
        version: match folder.version {
            Some(version) => normal_version(version)?,
            None => pyproject.version()?,
        },
    };
    let mut contents = packages::collect(folder, name.get_ref(), &release.project, known)?;
    let mut info = Contents::default();
    let licences = licences::find(&pyproject, folder)?;
    for path in &licences {
        info.add(format!("licenses/{path}"), Entry::generated(folder.read(path)?, ORIGIN))?;
    }
    if let Some(text) = entry_points::render(&pyproject)? {
        info.add("entry_points.txt".into(), Entry::generated(text, ORIGIN))?;
    }
    contents.graft(&release.dist_info(), info)?;
    let metadata = metadata::render(&pyproject, folder, &release.version, &licences)?;
    Ok(BaseContents {
        release,
        build: None,
        tag: None,
        metadata,
        contents,
        manifest: Manifest::default(),
    })
}
