//! Joins a project or base wheel, its plugins and other files into one wheel with a true tag.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;

use anyhow::Result;
use rayon::iter::{IntoParallelIterator, ParallelIterator};

use super::archive::{self, Index, Packing};
use super::contents::{Contents, Entry, split_extensions};
use super::manifest::{self, Manifest};
use super::name::{Release, WheelName};
use super::plugins::{self, Plugin};
use super::tag::{self, Evidence, Native, Tag};
use super::{loader, record};
use crate::elf::has_native_name;
use crate::error::{Place, Problem};
use crate::units;

const GENERATED: &str = "vbake";

/// What a wheel is before anything is added: a project's files, or a base wheel's.
pub struct Foundation {
    pub release: Release,
    pub(super) build: Option<String>,
    /// The tag of a base wheel.
    pub(super) tag: Option<Tag>,
    /// The text of METADATA.
    pub metadata: String,
    /// All but METADATA, WHEEL, RECORD and `vbake.json`.
    pub contents: Contents,
    pub(super) manifest: Manifest,
}

/// What is added to a [`Foundation`], and how.
#[derive(Default)]
pub struct Recipe {
    pub plugins: Vec<Plugin>,
    pub by_suffix: bool,
    pub files: Contents,
    pub loader: Option<String>,
    pub selects_floor: bool,
    /// Needed libraries that the jobs leave unresolved on purpose.
    pub external_libraries: BTreeSet<String>,
    /// The user's tag, and where it was written.
    pub tag: Option<(String, Option<Place>)>,
}

/// A wheel whose every entry is settled.
pub struct Assembly {
    pub name: WheelName,
    pub manifest: Manifest,
    pub warnings: Vec<Problem>,
    contents: Contents,
}

impl Assembly {
    pub fn new(foundation: Foundation, recipe: Recipe) -> Result<Self> {
        let Foundation { release, build, tag: base_tag, metadata, mut contents, mut manifest } =
            foundation;
        let mut warnings = Vec::new();
        let placed = plugins::place(&recipe.plugins, recipe.by_suffix, &mut contents)?;
        if base_tag.is_none() {
            warnings.extend(drop_strays(&mut contents, &placed));
        }
        manifest.variants.extend(placed);
        contents.graft(".", recipe.files.clone())?;
        manifest.external_libraries.extend(recipe.external_libraries.iter().cloned());
        add_loader(&mut contents, &mut manifest, &release, &recipe)?;

        let natives = natives(&contents, &manifest, &recipe, base_tag.as_ref())?;
        let evidence = Evidence { natives: &natives, external: &manifest.external_libraries };
        let oldest_python =
            record::headers(&metadata, "Requires-Python").find_map(tag::oldest_python);
        let tag =
            settle_tag(&evidence, &recipe, || evidence.derive(base_tag.as_ref(), oldest_python))?;

        let name = WheelName { release, build, tag };
        let manifest_text = serde_json::to_string_pretty(&manifest)? + "\n";
        let generated = [
            ("METADATA", metadata),
            ("WHEEL", wheel_file(&name)),
            (manifest::FILE_NAME, manifest_text),
        ];
        for (file, text) in generated {
            contents.add(
                format!("{}/{file}", name.release.dist_info()),
                Entry::generated(text, GENERATED),
            )?;
        }
        check_dist_info(&contents, &name.release.dist_info())?;
        Ok(Self { name, manifest, warnings, contents })
    }

    /// Writes the wheel to an empty `file`. Returns its index, and how many entries were reused.
    pub fn write(&self, file: &File, packing: &Packing) -> Result<(Index, usize)> {
        let dist_info = format!("{}/", self.name.release.dist_info());
        let mut entries: Vec<_> = self.contents.iter().collect();
        // Metadata goes last, where a client that reads only the end of the file finds it.
        entries.sort_by_key(|(path, _)| path.starts_with(&dist_info));
        let record_path = format!("{dist_info}RECORD");
        let rows =
            record::write(entries.iter().map(|(path, entry)| (*path, &entry.file)), &record_path)?;
        let record = Entry::generated(rows, GENERATED);
        entries.push((&record_path, &record));
        archive::write(file, &entries, packing)
    }

    /// A line for each variant with what it takes in the wheel, the largest first.
    pub fn sizes(&self, index: &Index) -> Vec<String> {
        let mut sizes: Vec<_> = (self.manifest.variants.iter())
            .map(|variant| {
                (variant.files.iter().map(|f| index.packed_size(f.sha256)).sum::<u64>(), variant)
            })
            .collect();
        sizes.sort_by_key(|&(size, _)| std::cmp::Reverse(size));
        let line = |(size, variant): (u64, &manifest::Variant)| match variant.gfx.join(", ") {
            gfx if gfx.is_empty() || gfx == variant.name => {
                format!("{}: {}", variant.name, units::size(size))
            }
            gfx => format!("{} ({gfx}): {}", variant.name, units::size(size)),
        };
        sizes.into_iter().map(line).collect()
    }
}

/// A native file that a project keeps in a plugin folder is left over from some other build.
fn drop_strays(contents: &mut Contents, placed: &[manifest::Variant]) -> Vec<Problem> {
    let built: BTreeSet<_> =
        placed.iter().flat_map(|v| &v.files).map(|file| file.path.as_str()).collect();
    let folders: BTreeSet<_> =
        placed.iter().map(|variant| format!("{}/", variant.folder)).collect();
    let is_stray = |path: &&str| {
        has_native_name(path)
            && !built.contains(path)
            && folders.iter().any(|f| path.starts_with(f))
    };
    let strays: Vec<_> =
        contents.iter().map(|(path, _)| path).filter(is_stray).map(str::to_owned).collect();
    let warn = |path: String| {
        contents.remove(&path);
        Problem::failed(format!(
            "`{path}` is in a plugin folder but no variant built it, so it is left out"
        ))
        .hint("delete it, or name it in a `source` and place it with `files`")
    };
    strays.into_iter().map(warn).collect()
}

fn add_loader(
    contents: &mut Contents,
    manifest: &mut Manifest,
    release: &Release,
    recipe: &Recipe,
) -> Result<()> {
    // The loader of a base wheel does not know the new variants.
    let inherited = manifest.loader.take();
    if let Some(old) = &inherited {
        contents.remove(old);
    }
    let paths: BTreeSet<_> = inherited.iter().chain(&recipe.loader).collect();
    for path in paths {
        let source =
            loader::generate(path, &release.project, &manifest.variants, recipe.selects_floor);
        contents.add(path.clone(), Entry::generated(source, "`loader`"))?;
    }
    manifest.loader = recipe.loader.clone().or(inherited);
    Ok(())
}

fn natives(
    contents: &Contents,
    manifest: &Manifest,
    recipe: &Recipe,
    base: Option<&Tag>,
) -> Result<Vec<Native>> {
    let roles = manifest.roles();
    let pythons: HashMap<&str, _> =
        recipe.plugins.iter().map(|p| (p.variant.name.as_str(), &p.python)).collect();
    let added: HashMap<&str, _> = (manifest.variants.iter())
        .filter_map(|variant| Some((variant, *pythons.get(variant.name.as_str())?)))
        .flat_map(|(variant, python)| {
            variant.files.iter().map(move |file| (file.path.as_str(), python))
        })
        .collect();
    let base_abi = base.and_then(|tag| tag.abis.first()).filter(|abi| *abi != "none");
    let native = |(path, entry): (&str, &Entry)| {
        let Some(host) = entry.inspect(path, false)? else { return Ok(None) };
        let is_from_base =
            base.is_some() && !added.contains_key(path) && recipe.files.get(path).is_none();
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

fn settle_tag(
    evidence: &Evidence,
    recipe: &Recipe,
    derive: impl Fn() -> Result<Tag, Problem>,
) -> Result<Tag, Problem> {
    let place = recipe.tag.as_ref().and_then(|(_, place)| place.clone());
    let tag = match &recipe.tag {
        None => derive()?,
        Some((whole, _)) if whole.contains('-') => {
            whole.parse().map_err(|p: Problem| p.at(place.clone()))?
        }
        Some((platform, _)) => {
            let Tag { platforms, .. } =
                format!("py3-none-{platform}").parse().map_err(|p: Problem| p.at(place.clone()))?;
            Tag { platforms, ..derive()? }
        }
    };
    let Some(fault) = evidence.judge(&tag).faults.into_iter().next() else { return Ok(tag) };
    let problem = Problem::failed(format!("the tag `{tag}` would be false: {fault}")).at(place);
    Err(match derive() {
        Ok(derived) if derived != tag => {
            problem.hint(format!("without `tag`, the wheel is `{derived}`"))
        }
        _ => problem,
    })
}

fn check_dist_info(contents: &Contents, dist_info: &str) -> Result<(), Problem> {
    let is_intruder = |(path, _): &(&str, &Entry)| match path.split_once('/') {
        Some((top, rest)) if top == dist_info => record::UNLISTED.contains(&rest),
        Some((top, _)) => top.ends_with(".dist-info"),
        None => false,
    };
    contents.iter().find(is_intruder).map_or(Ok(()), |(path, entry)| {
        Err(Problem::failed(format!(
            "`{path}` from {} would pass for the wheel's own metadata",
            entry.origin
        ))
        .hint("to add to a wheel that a job built, name that job in `base`"))
    })
}

fn wheel_file(name: &WheelName) -> String {
    let mut text =
        format!("Wheel-Version: 1.0\nGenerator: vbake\nRoot-Is-Purelib: {}\n", name.tag.is_pure());
    text.extend(name.build.iter().map(|build| format!("Build: {build}\n")));
    text.extend(name.tag.combinations().iter().map(|tag| format!("Tag: {tag}\n")));
    text
}
