//! What can make a well-formed wheel fail its users. A build warns of it, and an audit reports it.

use pep508_rs::pep440_rs::{Version, VersionSpecifiers};
use pep508_rs::{MarkerTree, VersionOrUrl};

use super::manifest::Variant;
use super::tag::{self, Native};
use super::{record, requirement};
use crate::elf::{GlibcRefusal, HostCode};
use crate::error::Problem;
use crate::gpu::is_gpu_runtime;
use crate::paths::name_of;

pub struct Lint {
    pub problem: Problem,
    /// Whether no user can have meant it.
    pub is_certain: bool,
}

pub fn find(natives: &[Native], variants: &[Variant], metadata: &str) -> Vec<Lint> {
    let unloadable = natives.iter().filter_map(|native| unloadable(&native.path, &native.host));
    let requirements = torch_requirements(metadata);
    let excluded = requirements.iter().filter_map(|it| excluded_variants(it, variants));
    let limited = requirements.iter().filter_map(|it| limited_stable_variant(it, variants));
    (unloadable.chain(natives.iter().filter_map(false_stable_name)))
        .chain(excluded.chain(limited))
        .chain(gpu_runtimes(natives))
        .collect()
}

/// The tag is narrowed to suit such a file, or else it is refused.
fn false_stable_name(native: &Native) -> Option<Lint> {
    let (abi, reason) = tag::false_claim(native)?;
    let problem = Problem::failed(format!("`{}` is not {abi}: it {reason}", native.path))
        .hint("for one wheel to serve later Pythons, compile it with `Py_LIMITED_API`");
    Some(Lint { problem, is_certain: false })
}

pub fn unloadable(path: &str, host: &HostCode) -> Option<Lint> {
    let (cause, since, flag) = match host.glibc_refusal? {
        GlibcRefusal::ExecutableStack => ("asks for an executable stack", "2.41", "noexecstack"),
        GlibcRefusal::UnmarkedRelr => {
            ("has DT_RELR without GLIBC_ABI_DT_RELR", "2.36", "pack-relative-relocs")
        }
    };
    let problem =
        Problem::failed(format!("`{path}` {cause}, so it does not load from glibc {since} on"));
    Some(Lint { problem: problem.hint(format!("link it with `-Wl,-z,{flag}`")), is_certain: true })
}

/// A requirement on torch that holds on Linux: its text and its range.
type TorchRequirement<'a> = (&'a str, VersionSpecifiers);

fn torch_requirements(metadata: &str) -> Vec<TorchRequirement<'_>> {
    const LINUX: &str =
        "sys_platform == 'linux' and platform_system == 'Linux' and os_name == 'posix'";
    let linux: MarkerTree = LINUX.parse().expect("the marker is valid");
    let on_torch = |text| {
        let parsed = requirement::parse(text).ok()?;
        let applies = parsed.name.as_ref() == "torch" && linux.is_disjoint(&parsed.marker.negate());
        match parsed.version_or_url.filter(|_| applies)? {
            VersionOrUrl::VersionSpecifier(range) => Some((text, range)),
            VersionOrUrl::Url(_) => None,
        }
    };
    record::headers(metadata, "Requires-Dist").filter_map(on_torch).collect()
}

/// The variants whose torch pip would replace.
fn excluded_variants((text, range): &TorchRequirement, variants: &[Variant]) -> Option<Lint> {
    let built = variants.iter().filter_map(|v| Some((v, v.torch.as_ref()?.parse().ok()?)));
    let excluded: Vec<(_, Version)> = built.filter(|(_, torch)| !range.contains(torch)).collect();
    // The loader also gives a variant to the other patch versions of its torch.
    let is_unreachable = |(_, torch): &(_, Version)| {
        let minor = torch.release().iter().copied().chain([0]).take(2);
        !(0..20).any(|patch| range.contains(&Version::new(minor.clone().chain([patch]))))
    };
    let names: Vec<_> =
        excluded.iter().map(|(variant, torch)| format!("{} ({torch})", variant.name)).collect();
    let problem = Problem::failed(format!(
        "the wheel requires `{text}`, so pip would replace the torch of {}",
        names.join(", ")
    ));
    (!excluded.is_empty()).then(|| Lint {
        problem: problem.hint("require a range that admits every variant"),
        is_certain: excluded.iter().any(is_unreachable),
    })
}

/// A variant for the stable ABI that pip keeps from later versions of torch.
fn limited_stable_variant((text, range): &TorchRequirement, variants: &[Variant]) -> Option<Lint> {
    let variant = variants.iter().find(|variant| variant.stable_abi)?;
    let built: Version = variant.torch.as_ref()?.parse().ok()?;
    let problem = Problem::failed(format!(
        "the wheel requires `{text}`, though {} serves every later torch",
        variant.name
    ));
    (!range.contains(&Version::new([built.release()[0], 999]))).then(|| Lint {
        problem: problem.hint("take the upper limit out of the requirement"),
        is_certain: false,
    })
}

fn gpu_runtimes(natives: &[Native]) -> Option<Lint> {
    let added = natives.iter().filter(|native| native.host.is_library && !native.is_from_base);
    let mut names: Vec<_> =
        added.map(|native| name_of(&native.path)).filter(|name| is_gpu_runtime(name)).collect();
    names.sort_unstable();
    names.dedup();
    let problem =
        Problem::failed(format!("the wheel holds a GPU's driver or runtime: {}", names.join(", ")))
            .hint("leave it out, unless no process that loads it has torch's");
    (!names.is_empty()).then_some(Lint { problem, is_certain: false })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_torch_requirement_must_admit_every_variant() {
        let variants = ["2.9.0+cpu", "2.10.0+rocm7.1"]
            .map(|torch| Variant { torch: Some(torch.into()), ..Variant::default() });
        for (requirement, is_certain) in [
            ("torch==2.9.1", Some(true)),
            ("Torch (~=2.9.0)", Some(true)),
            ("torch[opt-einsum]<2.10,; sys_platform != 'darwin'", Some(true)),
            ("torch>=2.9.1", Some(false)),
            ("torch>=2.9,<2.11", None),
            ("torch", None),
            ("torchvision==0.1", None),
            ("torch==2.2; sys_platform == 'darwin'", None),
            ("torch==2.9.0; extra == 'pinned'", None),
        ] {
            let found = find(&[], &variants, &format!("Requires-Dist: {requirement}\n"));
            assert_eq!(found.first().map(|lint| lint.is_certain), is_certain, "{requirement}");
        }
    }

    #[test]
    fn the_stable_abi_needs_no_upper_limit() {
        let stable =
            [Variant { torch: Some("2.9.1".into()), stable_abi: true, ..Variant::default() }];
        let count = |range| find(&[], &stable, &format!("Requires-Dist: torch{range}\n")).len();
        assert_eq!([">=2.9", ">=2.9,<3", ">=2.9,<2.11", "==2.9.*"].map(count), [0, 0, 1, 1]);
    }
}
