//! Settles which versions of torch and Python, and which GPUs, a wheel is built for.

use pep508_rs::pep440_rs::{Version, VersionSpecifiers};

use super::gpus::{Gpus, Kind};
use super::project::Project;
use super::settings::{Settings, TorchSource};
use super::{pattern, torch_releases};
use crate::error::Problem;

const TORCH_VERSIONS: [&str; 5] = ["2.6", "2.7", "2.8", "2.9", "2.10"];
/// The first that the project admits is the default.
const PYTHON_VERSIONS: [&str; 5] = ["3.11", "3.12", "3.13", "3.10", "3.9"];
/// Stands for whichever Python the user's own image has.
const ANY_PYTHON: &str = "3";

pub struct Matrix {
    pub torch: Vec<String>,
    pub python: Vec<String>,
    pub gpus: Gpus,
}

impl Matrix {
    pub fn new(project: &Project, settings: &Settings) -> Result<Self, Problem> {
        let torch = versions("torch", &settings.torch, &TORCH_VERSIONS, &project.torch)?;
        let mut python = versions("python", &settings.python, &PYTHON_VERSIONS, &project.python)?;
        if settings.python.is_empty() {
            python.truncate(1);
        }
        // A wheel can serve later Pythons than its own, so the oldest is built first.
        python.sort_by_cached_key(|it| (numbers(it.trim_end_matches('t')), it.ends_with('t')));
        let gpus = Gpus::parse(&settings.gpu)?;
        check_image_sources(&gpus, settings)?;
        let images = Vec::from_iter(gpus.kinds().map(|kind| settings.image_for(kind)));
        for image in images.iter().flatten() {
            for (name, versions) in [("torch", &torch), ("python", &python)] {
                if versions.len() > 1 && !image.contains(&format!("{{{name}}}")) {
                    let list = versions.join(", ");
                    return Err(Problem::invalid(format!(
                        "`{image}` is one image, for {name} {list}"
                    ))
                    .hint(format!(
                        "put `{{{name}}}` in its name, or give `--{name}` one version"
                    )));
                }
            }
        }
        if let Some(version) = python.iter().find(|it| it.ends_with('t') && images.contains(&None))
        {
            return Err(Problem::invalid(
                "the images that vbake makes have no free-threaded Python",
            )
            .hint(format!("for {version}, give `--image` ones that have it and torch")));
        }
        let has_one_python =
            |image: &Option<&str>| image.is_some_and(|it| !it.contains("{python}"));
        if settings.python.is_empty() && images.iter().all(has_one_python) {
            python = vec![ANY_PYTHON.into()];
        }
        if images.contains(&None) && settings.torch_from.unwrap_or_default() == TorchSource::Pip {
            torch_releases::check(&torch, &python, &Vec::from_iter(gpus.sm().copied()))?;
        }
        Ok(Self { torch, python, gpus })
    }
}

fn check_image_sources(gpus: &Gpus, settings: &Settings) -> Result<(), Problem> {
    let [has_cuda, has_rocm] = [Kind::Cuda, Kind::Rocm].map(|kind| gpus.0.contains_key(&kind));
    if has_cuda && has_rocm && settings.image.is_some() && settings.rocm_image.is_none() {
        return Err(Problem::invalid("one build of torch serves AMD's GPUs or NVIDIA's")
            .hint("keep `--image` for NVIDIA's, and give `--rocm-image` for AMD's"));
    }
    if has_cuda && settings.image.is_none() && settings.torch_from == Some(TorchSource::CondaForge)
    {
        return Err(Problem::invalid("the torch that vbake takes from conda-forge has no CUDA")
            .hint("for NVIDIA's GPUs, use `--torch-from pip`"));
    }
    Ok(())
}

/// What was `asked` for, or else the `defaults` that the project's `range` admits.
fn versions(
    name: &str,
    asked: &[String],
    defaults: &[&str],
    range: &VersionSpecifiers,
) -> Result<Vec<String>, Problem> {
    let admitted = defaults.iter().filter(|version| admits(range, version));
    let admitted: Vec<_> = admitted.map(|&version| version.to_owned()).collect();
    let outside = |what: String| {
        Problem::invalid(format!("the project requires {name}{range}, which leaves out {what}"))
            .hint(match &admitted[..] {
                [] => format!("name a version that it allows with `--{name}`"),
                _ => format!("it allows `--{name} {}`", admitted.join(",")),
            })
    };
    let mut versions = Vec::<String>::new();
    for version in asked.iter().map(|version| version.trim()) {
        // A free-threaded Python ends in `t`.
        let numbers = version.strip_suffix('t').filter(|_| name == "python").unwrap_or(version);
        if !pattern(r"^[0-9]{1,4}(\.[0-9]{1,4}){1,2}$").is_match(numbers) {
            return Err(Problem::invalid(format!("`{version}` is not a version of {name}"))
                .hint(format!("write them as in `--{name} {},{}`", defaults[0], defaults[1])));
        }
        if !admits(range, numbers) {
            return Err(outside(version.to_owned()));
        }
        if !versions.iter().any(|known| known == version) {
            versions.push(version.to_owned());
        }
    }
    match (versions.is_empty(), admitted.is_empty()) {
        (false, _) => Ok(versions),
        (true, false) => Ok(admitted),
        (true, true) => Err(outside(defaults.join(", "))),
    }
}

/// A version without its third number is admitted if any patch release of it is.
fn admits(range: &VersionSpecifiers, version: &str) -> bool {
    let numbers = numbers(version);
    match numbers[..] {
        [major, minor] => {
            (0..100).any(|patch| range.contains(&Version::new([major, minor, patch])))
        }
        _ => range.contains(&Version::new(numbers)),
    }
}

fn numbers(version: &str) -> Vec<u64> {
    version.split('.').filter_map(|number| number.parse().ok()).collect()
}
