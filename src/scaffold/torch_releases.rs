//! What pip's releases of torch exist for, to refuse a combination before its image is made.
//!
//! Other releases are left to pip and to nvcc.

use std::ops::RangeInclusive;

use crate::error::Problem;
use crate::gpu::SmTarget;

struct Release {
    torch: &'static str,
    /// The minor versions of Python 3.
    pythons: RangeInclusive<u32>,
    cuda: (u32, u32),
}

static RELEASES: [Release; 5] = [
    Release { torch: "2.6", pythons: 9..=13, cuda: (12, 4) },
    Release { torch: "2.7", pythons: 9..=13, cuda: (12, 6) },
    Release { torch: "2.8", pythons: 9..=13, cuda: (12, 8) },
    Release { torch: "2.9", pythons: 10..=14, cuda: (12, 8) },
    Release { torch: "2.10", pythons: 10..=14, cuda: (12, 8) },
];

pub fn check(torches: &[String], pythons: &[String], targets: &[SmTarget]) -> Result<(), Problem> {
    let minors = Vec::from_iter(pythons.iter().filter_map(|python| minor_version(python)));
    let lacking_python =
        |release: &Release| minors.iter().find(|minor| !release.pythons.contains(*minor));
    let lacking_target =
        |release: &Release| targets.iter().find(|it| !it.is_known_to(release.cuda));
    let fitting = RELEASES.iter().filter(|it| lacking_python(it).is_none());
    let fitting = fitting.filter(|it| lacking_target(it).is_none()).map(|release| release.torch);
    let other_torch = match Vec::from_iter(fitting).join(",") {
        list if list.is_empty() => list,
        list => format!("use `--torch {list}`, or "),
    };
    for torch in torches {
        let is_asked = |it: &&Release| format!("{torch}.").starts_with(&format!("{}.", it.torch));
        let Some(release) = RELEASES.iter().find(is_asked) else { continue };
        if let Some(&minor) = lacking_python(release) {
            let nearest = minor.clamp(*release.pythons.start(), *release.pythons.end());
            return Err(Problem::invalid(format!(
                "there is no torch {torch} for Python 3.{minor}"
            ))
            .hint(format!("{other_torch}give `--python` 3.{nearest} in its place")));
        }
        if let Some(target) = lacking_target(release) {
            let (major, minor) = release.cuda;
            let nearest = target.nearest_known_to(&[release.cuda]).unwrap_or(*target);
            return Err(Problem::invalid(format!(
                "torch {torch} is built with CUDA {major}.{minor}, which cannot compile for {target}"
            ))
            .hint(format!(
                "{other_torch}give `--gpu` {nearest} in its place; with `--image`, your own CUDA decides"
            )));
        }
    }
    Ok(())
}

fn minor_version(python: &str) -> Option<u32> {
    python.strip_prefix("3.")?.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
