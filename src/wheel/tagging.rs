//! Gives a wheel that is being assembled its tag: the derived one, or the user's if that is true.

use std::collections::HashMap;

use anyhow::Result;
use rayon::iter::{IntoParallelIterator, ParallelIterator};

use super::assemble::Additions;
use super::contents::{Contents, Entry, split_extensions};
use super::manifest::Manifest;
use super::tag::{self, Binaries, Native, Tag};
use super::{lints, record};
use crate::error::Problem;

/// As a `tag`, the oldest manylinux platform that is true beside torch.
const MANYLINUX: &str = "manylinux";

pub fn choose(
    contents: &Contents,
    manifest: &Manifest,
    additions: &Additions,
    base: Option<&Tag>,
    metadata: &str,
    warnings: &mut Vec<Problem>,
) -> Result<Tag> {
    let natives = natives(contents, manifest, additions, base)?;
    let lints = lints::find(&natives, &manifest.variants, metadata);
    warnings.extend(lints.into_iter().map(|lint| lint.problem));
    let binaries = Binaries { natives: &natives, external: &manifest.external_libraries };
    let oldest_python = record::headers(metadata, "Requires-Python").find_map(tag::oldest_python);
    let derive = || binaries.derive(base, oldest_python);
    let is_asked = additions.tag.as_ref().is_some_and(|(tag, _)| tag == MANYLINUX);
    if !is_asked && (additions.tag.is_some() || !additions.wants_manylinux) {
        return Ok(checked_tag(&binaries, additions, derive)?);
    }
    let plain = checked_tag(&binaries, &Additions::default(), derive)?;
    let problem = match binaries.manylinux() {
        Ok(platforms) => return Ok(Tag { platforms, ..plain }),
        Err(fault) => Problem::failed(format!("no manylinux tag is true, as {fault}"))
            .hint("indexes refuse a wheel without one: `bundle` what its libraries need"),
    };
    match &additions.tag {
        Some((_, place)) => Err(problem.at(place.clone()).into()),
        None => {
            warnings.push(problem);
            Ok(plain)
        }
    }
}

/// The wheel's programs and libraries, each with the Python that built it where that is known.
fn natives(
    contents: &Contents,
    manifest: &Manifest,
    additions: &Additions,
    base: Option<&Tag>,
) -> Result<Vec<Native>> {
    let roles = manifest.roles();
    let pythons: HashMap<&str, _> =
        additions.plugins.iter().map(|p| (p.variant.name.as_str(), &p.python)).collect();
    let added: HashMap<&str, _> = (manifest.variants.iter())
        .filter_map(|variant| Some((variant, *pythons.get(variant.name.as_str())?)))
        .flat_map(|(variant, python)| {
            variant.files.iter().map(move |file| (file.path.as_str(), python))
        })
        .collect();
    let base_abi = base.and_then(Tag::abi);
    let native = |(path, entry): (&str, &Entry)| {
        let Some(host) = entry.inspect(path, false)? else { return Ok(None) };
        let is_from_base =
            base.is_some() && !added.contains_key(path) && additions.files.get(path).is_none();
        let (role, recorded) = match roles.get(path) {
            Some((role, file)) => (role.clone(), file.python.as_ref()),
            None => (split_extensions(path).0.to_owned(), base_abi.filter(|_| is_from_base)),
        };
        let built_with = added.get(path).map_or(recorded, |python| python.as_ref()).cloned();
        Ok(Some(Native { path: path.to_owned(), host, role, built_with, is_from_base }))
    };
    // Errors are gathered in order, so that the same one is reported every time.
    let found: Vec<Result<_>> =
        contents.iter().collect::<Vec<_>>().into_par_iter().map(native).collect();
    found.into_iter().filter_map(Result::transpose).collect()
}

fn checked_tag(
    binaries: &Binaries,
    additions: &Additions,
    derive: impl Fn() -> Result<Tag, Problem>,
) -> Result<Tag, Problem> {
    let place = additions.tag.as_ref().and_then(|(_, place)| place.clone());
    let parse = |text: &str| text.parse::<Tag>().map_err(|problem| problem.at(place.clone()));
    let tag = match &additions.tag {
        None => derive()?,
        Some((whole, _)) if whole.contains('-') => parse(whole)?,
        Some((platform, _)) => {
            let Tag { platforms, .. } = parse(&format!("py3-none-{platform}"))?;
            Tag { platforms, ..derive()? }
        }
    };
    let Some(fault) = binaries.check(&tag).faults.into_iter().next() else { return Ok(tag) };
    let problem = Problem::failed(format!("the tag `{tag}` would be false: {fault}")).at(place);
    Err(match derive() {
        Ok(derived) if derived != tag => {
            problem.hint(format!("without `tag`, the wheel is `{derived}`"))
        }
        _ => problem,
    })
}
