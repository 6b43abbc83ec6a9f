//! Joins a project or base wheel, its plugins and other files into one wheel with a true tag.

use std::collections::BTreeSet;
use std::fs::File;

use anyhow::Result;

use super::archive::{self, Index, Packing, Written};
use super::contents::{Contents, Entry};
use super::manifest::{self, Manifest, Variant};
use super::name::{Release, WheelName};
use super::plugins::{self, Plugin};
use super::sbom::{self, Bundled};
use super::tag::Tag;
use super::{loader, record, split, tagging};
use crate::elf::has_native_name;
use crate::error::{Place, Problem};
use crate::units;

const GENERATED: &str = "vbake";

/// What a wheel is before anything is added: a project's files, or a base wheel's.
pub struct BaseContents {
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

/// What is added to a [`BaseContents`], and how.
#[derive(Default)]
pub struct Additions {
    pub plugins: Vec<Plugin>,
    pub by_suffix: bool,
    pub files: Contents,
    pub loader: Option<String>,
    pub selects_floor: bool,
    pub splits_by_gpu: bool,
    /// Needed libraries that the jobs leave unresolved on purpose.
    pub external_libraries: BTreeSet<String>,
    /// The user's tag, and where it was written.
    pub tag: Option<(String, Option<Place>)>,
    /// Whether the derived tag may count on torch and the GPU's driver to bring their libraries.
    pub wants_manylinux: bool,
    /// What an SBOM is to list, if one is wanted.
    pub sbom: Option<Bundled>,
}

/// A wheel whose entries are final, and ready to be written.
pub struct Assembly {
    pub name: WheelName,
    pub manifest: Manifest,
    pub warnings: Vec<Problem>,
    pub device_wheels: Vec<Self>,
    contents: Contents,
}

impl Assembly {
    pub fn new(mut main: BaseContents, additions: Additions) -> Result<Self> {
        let BaseContents { release, tag: base_tag, metadata, contents, manifest, .. } = &mut main;
        let mut warnings = Vec::new();
        let placed = plugins::place(&additions.plugins, additions.by_suffix, contents)?;
        if base_tag.is_none() {
            warnings.extend(drop_leftovers(contents, &placed));
        }
        manifest.variants.extend(placed);
        contents.graft(".", additions.files.clone())?;
        manifest.external_libraries.extend(additions.external_libraries.iter().cloned());
        if additions.splits_by_gpu {
            split::assign(&mut manifest.variants, release);
        }
        add_loader(contents, manifest, release, &additions)?;

        // The wheels are installed together, so one tag has to be true of all their files.
        let base_tag = base_tag.as_ref();
        let tag =
            tagging::choose(contents, manifest, &additions, base_tag, metadata, &mut warnings)?;
        let devices = match additions.splits_by_gpu {
            true => split::take_device_wheels(&mut main, &mut warnings)?,
            false => Vec::new(),
        };
        let finish = |wheel| Self::finish(wheel, tag.clone(), additions.sbom.as_ref());
        let device_wheels = devices.into_iter().map(finish).collect::<Result<_>>()?;
        Ok(Self { warnings, device_wheels, ..finish(main)? })
    }

    /// Adds the files of `.dist-info` that vbake writes.
    fn finish(wheel: BaseContents, tag: Tag, bundled: Option<&Bundled>) -> Result<Self> {
        let BaseContents { release, build, metadata, mut contents, manifest, .. } = wheel;
        let name = WheelName { release, build, tag };
        if let Some(bundled) = bundled {
            sbom::add(&mut contents, &name.release, bundled)?;
        }
        let manifest_text = serde_json::to_string_pretty(&manifest)? + "\n";
        let generated = [
            ("METADATA", metadata),
            ("WHEEL", wheel_file(&name)),
            (manifest::FILE_NAME, manifest_text),
        ];
        let dist_info = name.release.dist_info();
        for (file, text) in generated {
            contents.add(format!("{dist_info}/{file}"), Entry::generated(text, GENERATED))?;
        }
        check_dist_info(&contents, &dist_info)?;
        Ok(Self { name, manifest, warnings: Vec::new(), device_wheels: Vec::new(), contents })
    }

    /// Writes the wheel to an empty `file`.
    pub fn write(&self, file: &File, packing: &Packing) -> Result<Written> {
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

    /// The packages and Python modules at the top of the wheel.
    pub fn top_level_names(&self) -> Vec<String> {
        let tops = self.contents.iter().filter(|(path, _)| path.ends_with(".py"));
        let names = tops.filter_map(|(path, _)| path.strip_suffix(".py")?.split('/').next());
        let is_name = |name: &&str| name.chars().all(|each| each.is_alphanumeric() || each == '_');
        BTreeSet::from_iter(names.filter(is_name)).into_iter().map(str::to_owned).collect()
    }

    /// A line for each variant with what it takes in the wheel, the largest first.
    pub fn sizes(&self, index: &Index) -> Vec<String> {
        let packed_size = |variant: &Variant| -> u64 {
            variant.files.iter().map(|file| index.packed_size(file.sha256)).sum()
        };
        let mut sizes: Vec<_> =
            self.manifest.variants.iter().map(|variant| (packed_size(variant), variant)).collect();
        sizes.retain(|&(size, _)| size > 0);
        sizes.sort_by_key(|&(size, _)| std::cmp::Reverse(size));
        let line = |(size, variant): (u64, &Variant)| match variant.targets().join(", ") {
            gpus if gpus.is_empty() || gpus == variant.name => {
                format!("{}: {}", variant.name, units::size(size))
            }
            gpus => format!("{} ({gpus}): {}", variant.name, units::size(size)),
        };
        sizes.into_iter().map(line).collect()
    }
}

/// A native file that a project keeps in a plugin folder is left over from some other build.
fn drop_leftovers(contents: &mut Contents, placed: &[Variant]) -> Vec<Problem> {
    let built: BTreeSet<_> =
        placed.iter().flat_map(|v| &v.files).map(|file| file.path.as_str()).collect();
    let folders: BTreeSet<_> =
        placed.iter().map(|variant| format!("{}/", variant.folder)).collect();
    let is_leftover = |path: &&str| {
        has_native_name(path)
            && !built.contains(path)
            && folders.iter().any(|f| path.starts_with(f))
    };
    let leftovers: Vec<_> =
        contents.iter().map(|(path, _)| path).filter(is_leftover).map(str::to_owned).collect();
    let warn = |path: String| {
        contents.remove(&path);
        Problem::failed(format!(
            "`{path}` is in a plugin folder but no variant built it, so it is left out"
        ))
        .hint("delete it, or name it in a `source` and place it with `files`")
    };
    leftovers.into_iter().map(warn).collect()
}

fn add_loader(
    contents: &mut Contents,
    manifest: &mut Manifest,
    release: &Release,
    additions: &Additions,
) -> Result<()> {
    // The loader of a base wheel does not know the new variants.
    let inherited = manifest.loader.take();
    if let Some(old) = &inherited {
        contents.remove(old);
    }
    let paths: BTreeSet<_> = inherited.iter().chain(&additions.loader).collect();
    for path in paths {
        let source =
            loader::generate(path, &release.project, &manifest.variants, additions.selects_floor);
        contents.add(path.clone(), Entry::generated(source, "`loader`"))?;
    }
    manifest.loader = additions.loader.clone().or(inherited);
    Ok(())
}

fn check_dist_info(contents: &Contents, dist_info: &str) -> Result<(), Problem> {
    let is_reserved = |(path, _): &(&str, &Entry)| match path.split_once('/') {
        Some((top, rest)) if top == dist_info => record::UNLISTED.contains(&rest),
        Some((top, _)) => top.ends_with(".dist-info"),
        None => false,
    };
    let Some((path, entry)) = contents.iter().find(is_reserved) else { return Ok(()) };
    let message = format!("`{path}` from {} would pass for the wheel's own metadata", entry.origin);
    Err(Problem::failed(message)
        .hint("to add to a wheel that a job built, name that job in `base`"))
}

fn wheel_file(name: &WheelName) -> String {
    let mut text =
        format!("Wheel-Version: 1.0\nGenerator: vbake\nRoot-Is-Purelib: {}\n", name.tag.is_pure());
    text.extend(name.build.iter().map(|build| format!("Build: {build}\n")));
    text.extend(name.tag.combinations().iter().map(|tag| format!("Tag: {tag}\n")));
    text
}
