//! What can be known of a project from its files: what it requires, and how it is built.

use std::path::Path;

use anyhow::{Result, bail};
use pep508_rs::VersionOrUrl;
use pep508_rs::pep440_rs::{Operator, VersionSpecifiers};
use serde::Deserialize;

use super::settings::Settings;
use super::sources::Sources;
use super::{pattern, requirements, sdist};
use crate::error::Problem;
use crate::wheel;

/// The files that say how a project is built. Only these are read from a source distribution.
pub const BUILD_FILES: [&str; 5] =
    ["pyproject.toml", "setup.py", "setup.cfg", "CMakeLists.txt", "PKG-INFO"];

/// What builds leave behind. A backend would take it for up to date, or pack it.
const LEFTOVERS: [&str; 12] = [
    "build/bdist.*",
    "build/lib",
    "build/lib.*",
    "build/temp.*",
    "_skbuild",
    "dist",
    ".env",
    ".[nt]ox",
    ".*_cache",
    "**/__pycache__",
    "**/*.cpython-*.so",
    "**/*.abi3.so",
];

pub struct Project {
    pub(super) pyproject: toml::Table,
    pyproject_text: String,
    /// Only a backend knows for sure. It has ASCII letters, digits and `_`.
    pub(super) likely_name: String,
    /// Whether it has a setup.py or names a backend.
    pub(super) is_buildable: bool,
    pub(super) has_native_source: bool,
    /// Whether its build files show any sign of compiling.
    pub(super) compiles: bool,
    /// Whether its build files show any sign of tagging a wheel `abi3` or `py3-none`.
    pub(super) may_serve_many_pythons: bool,
    pub(super) torch: VersionSpecifiers,
    pub(super) python: VersionSpecifiers,
    /// Patterns that leave out of a folder what is no source.
    pub(super) inputs: Vec<String>,
    /// Whether it takes its version from a git history that is not in its folder.
    pub(super) misses_git: bool,
    is_trusted: bool,
}

impl Project {
    pub fn of_folder(root: &Path) -> Result<Self> {
        let sources = Sources(root);
        Self::read(&sources, sources.has_native_source())
    }

    pub fn of_sdist(path: &Path) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let has_native_source = sdist::extract_build_files(path, folder.path())?;
        Ok(Self { is_trusted: false, ..Self::read(&Sources(folder.path()), has_native_source)? })
    }

    fn read(sources: &Sources, has_native_source: bool) -> Result<Self> {
        let pyproject_text = sources.text("pyproject.toml");
        let pyproject: toml::Table = match toml::from_str(&pyproject_text) {
            Ok(table) => table,
            Err(error) => bail!(unreadable(&error)),
        };
        let build_files = BUILD_FILES[..4].iter().map(|file| sources.text(file));
        let build_files = build_files.collect::<Vec<_>>().join("\n");
        let compiles = r"Extension\b|ext[-_]modules|(?i:cmake|meson|maturin|scikit.build)";
        let wide_tag = r"limited[-_]api|py[-_]api|abi3|get_tag|py3-none";
        let versions_from_git =
            r"(?i)scm\b|vcs\b|versioneer|versioningit|dunamai|dynamic-versioning";
        let calls_git = r#"(?i)\bgit["' _-]"#;
        let has_plain_version = pattern(r#"(?m)\bversion *= *["']?\d"#).is_match(&build_files);
        let needs_git = pattern(versions_from_git).is_match(&build_files);
        let may_use_git =
            needs_git || !has_plain_version || pattern(calls_git).is_match(&build_files);
        let has_git = sources.has(".git/HEAD");
        Ok(Self {
            is_buildable: sources.has("setup.py") || pyproject.contains_key("build-system"),
            has_native_source,
            compiles: pattern(compiles).is_match(&build_files),
            may_serve_many_pythons: pattern(wide_tag).is_match(&build_files),
            torch: torch_requirement(sources, &pyproject),
            python: python_requirement(sources, &pyproject),
            inputs: inputs(sources, may_use_git && has_git),
            misses_git: needs_git && !has_git && !sources.has("PKG-INFO"),
            is_trusted: true,
            likely_name: likely_name(sources, &pyproject),
            pyproject,
            pyproject_text,
        })
    }

    pub(super) fn name(&self) -> Option<&str> {
        self.pyproject.get("project")?.get("name")?.as_str()
    }

    pub(super) fn settings(&self) -> Result<Settings, Problem> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct File {
            tool: Tools,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Tools {
            vbake: Settings,
        }
        let file: File =
            toml::from_str(&self.pyproject_text).map_err(|error| unreadable(&error))?;
        let own = file.tool.vbake;
        // A source distribution does not get to say where anything is written.
        Ok(Settings { dest: own.dest.filter(|_| self.is_trusted), ..own })
    }
}

fn unreadable(error: &toml::de::Error) -> Problem {
    Problem::invalid(format!("cannot read `pyproject.toml`: {}", error.to_string().trim_end()))
}

fn likely_name(sources: &Sources, pyproject: &toml::Table) -> String {
    let declared = pyproject.get("project").and_then(|it| Some(it.get("name")?.as_str()?.into()));
    let written = [
        ("setup.py", r#"(?s)\bsetup\(.*?\bname *= *["']([\w.-]+)"#),
        ("setup.cfg", r"(?m)^name *= *([\w.-]+)"),
    ];
    let written = written
        .into_iter()
        .find_map(|(file, text)| Some(pattern(text).captures(&sources.text(file))?[1].to_owned()));
    let folder =
        || Some(sources.0.canonicalize().ok()?.file_name()?.to_string_lossy().into_owned());
    let name = declared.or(headers(sources, "Name").pop()).or(written).or_else(folder);
    pattern("[^a-z0-9]+").replace_all(&name.unwrap_or_default().to_lowercase(), "_").into_owned()
}

fn torch_requirement(sources: &Sources, pyproject: &toml::Table) -> VersionSpecifiers {
    let of_torch = |line: &String| {
        let requirement = wheel::parse_requirement(line.trim()).ok()?;
        let applies = requirement.name.as_ref() == "torch" && requirement.marker.is_true();
        match requirement.version_or_url.filter(|_| applies)? {
            VersionOrUrl::VersionSpecifier(range) => Some(range),
            VersionOrUrl::Url(_) => None,
        }
    };
    let declared = requirements::of_package(sources, pyproject);
    // These pin the torch of one build, and say nothing of the others.
    let mut of_one_build = requirements::listed(pyproject, "build-system", "requires");
    of_one_build.extend(headers(sources, "Requires-Dist"));
    let bounds = of_one_build.iter().filter_map(of_torch).flatten();
    let bounds = bounds.filter(|bound| {
        matches!(bound.operator(), Operator::GreaterThan | Operator::GreaterThanEqual)
    });
    let mut all: Vec<_> = declared.iter().filter_map(of_torch).flatten().chain(bounds).collect();
    all.sort_by_key(ToString::to_string);
    all.dedup();
    all.into_iter().collect()
}

fn python_requirement(sources: &Sources, pyproject: &toml::Table) -> VersionSpecifiers {
    let declared = pyproject.get("project").and_then(|it| it.get("requires-python")?.as_str());
    let written = ["setup.py", "setup.cfg"].map(|file| sources.text(file)).join("\n");
    let written = pattern(r#"\bpython_requires *= *["']?([<>=!~][^"'\r\n]*)"#).captures(&written);
    let packed = headers(sources, "Requires-Python");
    let text = declared.or(packed.first().map(String::as_str));
    let text = text.or(written.as_ref().map(|found| &found[1]));
    text.and_then(wheel::version_range).unwrap_or_default()
}

fn headers(sources: &Sources, name: &str) -> Vec<String> {
    wheel::headers(&sources.text("PKG-INFO"), name).map(str::to_owned).collect()
}

fn inputs(sources: &Sources, with_git: bool) -> Vec<String> {
    let mut left_out = LEFTOVERS.map(str::to_owned).to_vec();
    let is_generated = |folder: &String| {
        let marks = ["pyvenv.cfg", "conda-meta", "CMakeCache.txt", "meson-private"];
        marks.iter().any(|mark| sources.has(&format!("{folder}/{mark}")))
    };
    let folders = [sources.children(""), sources.children("build/")].concat();
    let literal = |path: String| pattern(r"[*?\[\\]").replace_all(&path, r"\$0").into_owned();
    left_out.extend(folders.into_iter().filter(is_generated).map(literal));
    // In an unpacked source distribution, it is the list of the package's data.
    left_out.extend((!sources.has("PKG-INFO")).then(|| "**/*.egg-info".to_owned()));
    // The repository's settings may hold a token. Without a tracked file, it would count as edited.
    let (wanted, others): (&[_], &[_]) = match with_git {
        true => (&["*", ".git"], &[".git/**/config", ".git/hooks", ".git/logs", ".git/*_HEAD"]),
        false => (&["*"], &[super::DEFINITION]),
    };
    let left_out = left_out.iter().map(String::as_str).chain(others.iter().copied());
    wanted.iter().map(|&it| it.to_owned()).chain(left_out.map(|path| format!("!{path}"))).collect()
}
