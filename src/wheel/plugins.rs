//! Places each variant's files in the wheel, in either layout.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use super::contents::{Contents, Entry, join, split_extensions};
use super::manifest::{File, Kind, Variant};
use super::tag::needed_abi;
use crate::elf::HostCode;
use crate::error::Problem;
use crate::paths::name_of;

/// The result of one job that a wheel's `plugins` names.
pub struct Plugin {
    /// What it was built for. Its `files` are still to be filled in.
    pub variant: Variant,
    /// The ABI of its image's Python, if that was probed.
    pub python: Option<String>,
    pub files: Contents,
}

/// Adds `plugins` to `contents`, each in a folder of its name or else `by_suffix`.
pub fn place(plugins: &[Plugin], by_suffix: bool, contents: &mut Contents) -> Result<Vec<Variant>> {
    let mut variants = Vec::new();
    for plugin in plugins {
        let mut variant = plugin.variant.clone();
        if plugin.files.is_empty() {
            let name = &variant.name;
            let problem = Problem::failed(format!("the variant `{name}` has no files"));
            bail!(problem.hint("list what it builds in the job's `artifacts`"));
        }
        let suffix = by_suffix.then(|| suffix(&variant, plugins));
        for (mut file, (_, entry)) in describe(plugin)?.into_iter().zip(plugin.files.iter()) {
            // The dynamic linker seeks a dependency by its name, so that cannot change.
            let is_shared = suffix.is_some() && file.kind == Kind::Dependency;
            let (stem, extensions) = split_extensions(&file.name);
            let relative = match &suffix {
                None => join(&variant.name, &file.name),
                Some(_) if is_shared => file.name.clone(),
                Some(suffix) => format!("{stem}_{suffix}{extensions}"),
            };
            file.path = join(&variant.folder, &relative);
            let is_there = contents.get(&file.path).is_some_and(|other| other.file == entry.file);
            if !(is_shared && is_there) {
                contents.add(file.path.clone(), entry.clone())?;
            }
            variant.files.push(file);
        }
        variants.push(variant);
    }
    Ok(variants)
}

/// The plugin's files in order, without their paths in the wheel.
pub fn describe(plugin: &Plugin) -> Result<Vec<File>> {
    let inspect = |(name, entry): (&str, &Entry)| entry.inspect(name, true);
    let hosts: Vec<Option<HostCode>> = plugin.files.iter().map(inspect).collect::<Result<_>>()?;
    let needed: BTreeSet<_> =
        hosts.iter().flatten().flat_map(|host| &host.links.needed).map(String::as_str).collect();
    let files = plugin.files.iter().zip(&hosts).map(|((name, entry), host)| {
        let library = host.as_ref().filter(|host| host.is_library);
        let kind = match library {
            Some(_) if needed.contains(name_of(name)) => Kind::Dependency,
            Some(_) => Kind::Library,
            None => Kind::Other,
        };
        let built_with = library.filter(|host| host.uses_python()).and(plugin.python.clone());
        let python = library
            .and_then(|host| needed_abi(name, host, plugin.python.as_deref()))
            .or(built_with);
        File {
            name: name.to_owned(),
            path: String::new(),
            kind,
            python,
            sha256: entry.file.sha256,
            size: entry.file.size,
        }
    });
    Ok(files.collect())
}

/// `2_6_0` for torch 2.6.0, with the targets where one torch has several builds for GPUs.
fn suffix(variant: &Variant, plugins: &[Plugin]) -> String {
    let Some(torch) = &variant.torch else { return identifier(&variant.name) };
    let numbers = torch.split(|c: char| !c.is_ascii_digit() && c != '.').next().unwrap_or_default();
    let mut parts: Vec<_> =
        numbers.split('.').filter(|n| !n.is_empty()).chain(["0"; 3]).take(3).collect();
    let differs_in_gpu = |Plugin { variant: other, .. }: &Plugin| {
        other.folder == variant.folder
            && other.torch == variant.torch
            && other.targets() != variant.targets()
    };
    if plugins.iter().any(differs_in_gpu) {
        parts.extend(variant.targets());
    }
    identifier(&parts.join("_").replace("xnack+", "xnack_on").replace("sramecc+", "sramecc_on"))
}

fn identifier(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_")
}
