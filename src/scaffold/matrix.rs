//! Settles which versions of torch and Python, and which GPUs, a wheel is built for.

use std::collections::BTreeMap;

use pep508_rs::pep440_rs::{Version, VersionSpecifiers};

use super::pattern;
use super::project::Project;
use super::settings::Settings;
use crate::error::Problem;
use crate::gpu::Target;

const TORCH_VERSIONS: [&str; 5] = ["2.6", "2.7", "2.8", "2.9", "2.10"];
/// The first that the project admits is the default.
const PYTHON_VERSIONS: [&str; 5] = ["3.11", "3.12", "3.13", "3.10", "3.9"];
/// Stands for whichever Python the user's own image has.
const ANY_PYTHON: &str = "3";

pub struct Matrix {
    pub torch: Vec<String>,
    pub python: Vec<String>,
    pub gfx: Vec<String>,
    /// What tells torch's build helpers about the GPUs.
    pub gpu_variables: BTreeMap<String, String>,
}

impl Matrix {
    pub fn new(project: &Project, settings: &Settings) -> Result<Self, Problem> {
        let torch = versions("torch", &settings.torch, &TORCH_VERSIONS, &project.torch)?;
        let mut python = versions("python", &settings.python, &PYTHON_VERSIONS, &project.python)?;
        if settings.python.is_empty() {
            python.truncate(1);
        }
        if let Some(image) = &settings.image {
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
            if settings.python.is_empty() && !image.contains("{python}") {
                python = vec![ANY_PYTHON.into()];
            }
        }
        let (gfx, gpu_variables) = gpus(&settings.gpu)?;
        if !settings.gpu.is_empty() && settings.image.is_none() {
            return Err(Problem::invalid("the images that vbake makes have no compiler for GPUs")
                .hint("with `--gpu`, give `--image` ones that have torch and hipcc or nvcc"));
        }
        Ok(Self { torch, python, gfx, gpu_variables })
    }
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
        if !pattern(r"^[0-9]{1,4}(\.[0-9]{1,4}){1,2}$").is_match(version) {
            return Err(Problem::invalid(format!("`{version}` is not a version of {name}"))
                .hint(format!("write them as in `--{name} {},{}`", defaults[0], defaults[1])));
        }
        if !admits(range, version) {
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
    let numbers: Vec<u64> = version.split('.').filter_map(|number| number.parse().ok()).collect();
    match numbers[..] {
        [major, minor] => {
            (0..100).any(|patch| range.contains(&Version::new([major, minor, patch])))
        }
        _ => range.contains(&Version::new(numbers)),
    }
}

fn gpus(targets: &[String]) -> Result<(Vec<String>, BTreeMap<String, String>), Problem> {
    let (mut gfx, mut capabilities) = (Vec::new(), Vec::new());
    for target in targets.iter().map(|target| target.trim()) {
        let parsed = target.parse::<Target>().map_err(|problem| {
            problem.hint("write targets as in `--gpu gfx942,gfx950` or `--gpu sm_80,sm_90`")
        })?;
        match parsed {
            Target::Gfx(_) => gfx.push(target.to_owned()),
            Target::Sm(sm) => capabilities.push(sm.for_torch()),
        }
    }
    let (name, list) = match (gfx.is_empty(), capabilities.is_empty()) {
        (true, true) => return Ok(Default::default()),
        (false, true) => ("PYTORCH_ROCM_ARCH", gfx.join(";")),
        (true, false) => ("TORCH_CUDA_ARCH_LIST", capabilities.join(";")),
        (false, false) => {
            return Err(Problem::invalid("one build of torch serves AMD's GPUs or NVIDIA's")
                .hint("make a wheel for each, or add jobs to what `--eject` writes"));
        }
    };
    // Projects look for a GPU in the build machine unless they are told.
    Ok((gfx, [(name.into(), list), ("FORCE_CUDA".into(), "1".into())].into()))
}
