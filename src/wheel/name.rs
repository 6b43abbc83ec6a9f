//! The names of a wheel's file and of its metadata folder.

use std::fmt;
use std::str::FromStr;

use pep508_rs::PackageName;
use pep508_rs::pep440_rs::Version;

use super::tag::Tag;
use crate::error::Problem;

/// A project at a version, both in their normal form.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Release {
    /// In lower case, with `_` between its words.
    pub project: String,
    pub version: String,
}

impl Release {
    pub fn new(project: &str, version: &str) -> Result<Self, Problem> {
        Ok(Self { project: normal_project(project)?, version: normal_version(version)? })
    }

    pub fn dist_info(&self) -> String {
        format!("{}-{}.dist-info", self.project, self.version)
    }
}

pub fn normal_project(name: &str) -> Result<String, Problem> {
    let parsed =
        PackageName::from_str(name).ok().filter(|_| !name.is_empty()).ok_or_else(|| {
            Problem::invalid(format!("`{name}` is not a project name"))
                .hint("use ASCII letters and digits, with `-`, `_` or `.` between them")
        })?;
    Ok(parsed.as_ref().replace('-', "_"))
}

pub fn normal_version(version: &str) -> Result<String, Problem> {
    let parsed = Version::from_str(version).map_err(|_| {
        Problem::invalid(format!("`{version}` is not a Python version number"))
            .hint("write one such as `1.2.0`, `1.2.0rc1` or `1.2.0.dev3+rocm7`")
    })?;
    Ok(parsed.to_string())
}

#[derive(Clone, Debug)]
pub struct WheelName {
    pub release: Release,
    pub build: Option<String>,
    pub tag: Tag,
}

impl FromStr for WheelName {
    type Err = Problem;

    fn from_str(name: &str) -> Result<Self, Problem> {
        let parts: Vec<_> = name.strip_suffix(".whl").unwrap_or_default().split('-').collect();
        let (project, version, build, tag) = match parts[..] {
            [project, version, _, _, _] => (project, version, None, &parts[2..]),
            [project, version, build, _, _, _] => (project, version, Some(build), &parts[3..]),
            _ => {
                return Err(Problem::invalid(format!("`{name}` is not the name of a wheel"))
                    .hint("installers need `NAME-VERSION-PYTHON-ABI-PLATFORM.whl`"));
            }
        };
        let (release, tag) = (Release::new(project, version)?, tag.join("-").parse()?);
        Ok(Self { release, build: build.map(str::to_owned), tag })
    }
}

impl fmt::Display for WheelName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-", self.release.project, self.release.version)?;
        self.build.iter().try_for_each(|build| write!(f, "{build}-"))?;
        write!(f, "{}.whl", self.tag)
    }
}
