//! The release and METADATA of a merged wheel: the variants' own, with the torch that it serves.

use std::collections::BTreeSet;
use std::str::FromStr;

use pep508_rs::pep440_rs::Version;
use pep508_rs::{Requirement, VersionOrUrl};

use crate::error::Problem;
use crate::wheel::assemble::BaseContents;
use crate::wheel::manifest::Variant;
use crate::wheel::name::{Release, normal_version};
use crate::wheel::{record, requirement};

/// A local version, such as `+torch2.8`, is left out if it differs by variant.
pub fn release(
    variants: &[&Variant],
    wheels: &[BaseContents],
    version: Option<&str>,
) -> Result<Release, Problem> {
    let first = &wheels[0].release;
    let public = |release: &Release| release.version.split('+').next().map(str::to_owned);
    let is_other = |other: &Release| {
        other.project != first.project || (version.is_none() && public(other) != public(first))
    };
    if let Some(at) = wheels.iter().position(|wheel| is_other(&wheel.release)) {
        let [one, other] = [0, at].map(|at| {
            let Release { project, version } = &wheels[at].release;
            format!("{} built {project} {version}", variants[at].name)
        });
        return Err(Problem::failed(format!("cannot merge the wheels: {one}, and {other}"))
            .hint("the name must be the same; for the version, set the wheel's `version`"));
    }
    let version = match version {
        Some(version) => normal_version(version)?,
        None if wheels.iter().all(|wheel| wheel.release == *first) => first.version.clone(),
        None => public(first).unwrap_or_default(),
    };
    Ok(Release { project: first.project.clone(), version })
}

pub fn merge(
    variants: &[&Variant],
    wheels: &[BaseContents],
    release: &Release,
    selects_floor: bool,
) -> Result<String, Problem> {
    let requirement = torch_requirement(variants, selects_floor)?;
    let mut texts = Vec::new();
    for (variant, wheel) in variants.iter().zip(wheels) {
        texts.push(rewrite(&wheel.metadata, variant, release, requirement.as_deref())?);
    }
    // The order of requirements may be that of a set.
    let lines: Vec<BTreeSet<_>> =
        texts.iter().map(|text| text.lines().filter_map(meaning).collect()).collect();
    for (variant, own) in variants.iter().zip(&lines) {
        if let Some(line) = own.symmetric_difference(&lines[0]).next() {
            let (first, other) = (&variants[0].name, &variant.name);
            return Err(Problem::failed(format!(
                "cannot merge the wheels: `METADATA` differs between {first} and {other}, in `{line}`"
            ))
            .hint("one wheel has one set of metadata: only torch's requirement may differ"));
        }
    }
    Ok(texts.swap_remove(newest_format(wheels)))
}

/// Which wheel's METADATA is kept, as the variants' images may have different releases of a backend.
pub fn newest_format(wheels: &[BaseContents]) -> usize {
    let format = |at: &usize| {
        let named = record::headers(&wheels[*at].metadata, "Metadata-Version").next();
        named.and_then(|text| Version::from_str(text).ok())
    };
    (0..wheels.len()).rev().max_by_key(format).unwrap_or_default()
}

/// A line without what tells one release of a backend from another.
fn meaning(line: &str) -> Option<String> {
    match line.split_once(": ") {
        Some(("Metadata-Version" | "Dynamic", _)) => None,
        Some(("Requires-Dist", value)) if let Ok(parsed) = requirement::parse(value) => {
            Some(format!("Requires-Dist: {parsed}"))
        }
        _ => Some(line.to_owned()),
    }
}

/// `metadata` with the version of `release`, and with `torch` as its one requirement of torch.
fn rewrite(
    metadata: &str,
    variant: &Variant,
    release: &Release,
    torch: Option<&str>,
) -> Result<String, Problem> {
    let mut lines = metadata.split_inclusive('\n').peekable();
    let mut text = String::new();
    while let Some(line) = lines.next_if(|line| !line.trim_end_matches(['\r', '\n']).is_empty()) {
        let (key, value) = line.split_once(':').unwrap_or_default();
        if key.eq_ignore_ascii_case("Version") {
            text += &format!("Version: {}\n", release.version);
        } else if let Some(own) = torch.and_then(|_| requirement_of_torch(key, value)) {
            check_admits(&own, variant)?;
        } else {
            text += &format!("{}\n", line.trim_end_matches(['\r', '\n']));
        }
    }
    text.extend(torch.map(|requirement| format!("Requires-Dist: {requirement}\n")));
    text.extend(lines);
    Ok(text)
}

/// One that belongs to an extra is not what the wheel itself needs.
fn requirement_of_torch(key: &str, value: &str) -> Option<Requirement> {
    let value = Some(value).filter(|_| key.eq_ignore_ascii_case("Requires-Dist"))?;
    let requirement = requirement::parse(value.trim()).ok()?;
    let is_optional = value.split_once(';').is_some_and(|(_, marker)| marker.contains("extra"));
    (requirement.name.as_ref() == "torch" && !is_optional).then_some(requirement)
}

fn check_admits(requirement: &Requirement, variant: &Variant) -> Result<(), Problem> {
    let built = variant.torch.as_deref().and_then(|torch| Version::from_str(torch).ok());
    match (&requirement.version_or_url, built) {
        (Some(VersionOrUrl::VersionSpecifier(range)), Some(built))
            if requirement.marker.is_true()
                && !range.contains(&built)
                && !range.contains(&built.only_release()) =>
        {
            let name = &variant.name;
            Err(Problem::invalid(format!(
                "the project requires `{requirement}`, and {name} was built with torch {built}"
            ))
            .hint("build only for versions that the project supports, or widen its requirement"))
        }
        _ => Ok(()),
    }
}

/// What admits each minor version that a variant serves, and no other.
fn torch_requirement(
    variants: &[&Variant],
    selects_floor: bool,
) -> Result<Option<String>, Problem> {
    let (mut versions, mut stable) = (BTreeSet::new(), BTreeSet::new());
    for variant in variants {
        // One that is for any torch leaves the project's own requirement true.
        let Some(torch) = &variant.torch else { return Ok(None) };
        let version = Version::from_str(torch).map_err(|_| {
            Problem::failed(format!(
                "no requirement can name the torch `{torch}` of {}",
                variant.name
            ))
        })?;
        stable.extend(variant.stable_abi.then(|| version.clone()));
        versions.insert(version);
    }
    // From the oldest build for the stable ABI on, every version is served.
    let newest = stable.first().or(versions.last());
    let (Some(oldest), Some(newest)) = (versions.first(), newest) else { return Ok(None) };
    let minor_of = |version: &Version| version.release().get(1).copied().unwrap_or_default();
    let (major, first, last) = (oldest.release()[0], minor_of(oldest), minor_of(newest));
    let lowest = match oldest.any_prerelease() {
        true => format!("torch>={major}.{first}.0.dev0"),
        false if selects_floor && stable.first() != Some(oldest) => {
            format!("torch>={}", oldest.only_release())
        }
        false => format!("torch>={major}.{first}"),
    };
    if selects_floor {
        return Ok(Some(lowest));
    }
    if newest.release()[0] != major {
        return Err(Problem::failed(format!(
            "no requirement admits torch {oldest} and {newest} without all that lies between"
        ))
        .hint("make a wheel for each major version"));
    }
    let served: BTreeSet<_> = versions.iter().map(minor_of).collect();
    let gaps = (first..last).filter(|minor| !served.contains(minor));
    let gaps: String = gaps.map(|minor| format!(",!={major}.{minor}.*")).collect();
    let limit = if stable.is_empty() { format!(",<{major}.{}", last + 1) } else { String::new() };
    Ok(Some(format!("{lowest}{gaps}{limit}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variant(torch: &str) -> Variant {
        let (stable_abi, torch) = (torch.ends_with(" on"), torch.trim_end_matches(" on"));
        Variant { name: "v".into(), torch: Some(torch.into()), stable_abi, ..Variant::default() }
    }

    #[test]
    fn the_requirement_is_what_is_served() {
        for (built, selects_floor, expected) in [
            (&["2.8.0+cu128"][..], false, "torch>=2.8,<2.9"),
            (&["2.10.0", "2.9.1", "2.9.0"], false, "torch>=2.9,<2.11"),
            (&["2.6.0", "2.8.0", "2.10.0"], false, "torch>=2.6,!=2.7.*,!=2.9.*,<2.11"),
            (&["2.11.0a0+git12"], false, "torch>=2.11.0.dev0,<2.12"),
            (&["2.7.1+cpu", "2.9.0"], true, "torch>=2.7.1"),
            (&["2.9.1 on"], false, "torch>=2.9"),
            (&["2.7.0", "2.9.1 on", "2.11.0"], false, "torch>=2.7,!=2.8.*"),
        ] {
            let variants: Vec<_> = built.iter().map(|torch| variant(torch)).collect();
            let found = torch_requirement(&Vec::from_iter(&variants), selects_floor).unwrap();
            assert_eq!(found.unwrap(), expected);
        }
    }

    #[test]
    fn only_the_wheels_own_requirement_of_torch_is_replaced() {
        let release = Release::new("p", "1").unwrap();
        let rewritten = |own: &str| {
            let text = format!(
                "Version: 1+a\r\nRequires-Dist: {own}\nRequires-Dist: torch-x\n\
                 Requires-Dist: torch>2; extra == 'a'\n\nVersion: in the description\n"
            );
            rewrite(&text, &variant("2.8.0+cpu"), &release, Some("torch>=2.8"))
        };
        assert_eq!(
            rewritten("Torch (==2.8.*)").unwrap(),
            "Version: 1\nRequires-Dist: torch-x\nRequires-Dist: torch>2; extra == 'a'\n\
             Requires-Dist: torch>=2.8\n\nVersion: in the description\n"
        );
        assert!(rewritten("torch>=2.9").unwrap_err().message.contains("built with torch 2.8.0"));
    }
}
