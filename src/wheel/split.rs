//! `split = "gpu"`: moves each GPU variant's files to a device wheel, which an extra installs.
//!
//! A device wheel installs into the main wheel's folders. A marker file, named by the digest of its
//! other files, tells the loader that they are there and are of this very build.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};

use super::assemble::BaseContents;
use super::contents::{Contents, Entry, join};
use super::manifest::{DeviceWheel, Manifest, Variant};
use super::name::Release;
use super::record;
use crate::digest::Digest;
use crate::elf::has_library_name;
use crate::error::Problem;
use crate::paths::name_of;

const ORIGIN: &str = "`split`";
/// What a device wheel's METADATA takes from the main wheel's.
const INHERITED: [&str; 5] =
    ["Requires-Python", "License-Expression", "License-File", "Home-page", "Project-URL"];

/// Gives each GPU variant the device wheel of its targets. This comes before the loader is written.
pub fn assign(variants: &mut [Variant], release: &Release) {
    let mut by_extras = BTreeMap::<_, Vec<_>>::new();
    for variant in variants.iter_mut().filter(|variant| variant.device_wheel.is_none()) {
        by_extras.entry(extras(variant)).or_default().push(variant);
    }
    for (extras, variants) in by_extras.into_iter().filter(|(extras, _)| !extras.is_empty()) {
        let project = format!("{}_{}", release.project, extras.join("_").replace('-', "_"));
        let files = Vec::from_iter(variants.iter().map(|variant| &variant.files));
        let digest = hex::encode(&Digest::of_json(&files).0[..8]);
        let marker = join(&variants[0].folder, &format!("{project}-{digest}.txt"));
        let wheel = DeviceWheel { project, extras, marker };
        variants.into_iter().for_each(|variant| variant.device_wheel = Some(wheel.clone()));
    }
}

/// A target without its features, in the normal form of an extra: `gfx90a`, `sm-90a`. PTX goes with
/// the code for its own target.
fn extras(variant: &Variant) -> Vec<String> {
    let extra = |target: &str| {
        let processor = target.split(':').next().unwrap_or_default();
        processor.replace("compute_", "sm_").replace('_', "-")
    };
    Vec::from_iter(BTreeSet::from_iter(variant.targets().into_iter().map(extra)))
}

/// Takes the device wheels' files out of `main`, and gives it their extras.
pub fn take_device_wheels(
    main: &mut BaseContents,
    warnings: &mut Vec<Problem>,
) -> Result<Vec<BaseContents>> {
    // A file that variants of different wheels share stays in the main one.
    let mut owners = BTreeMap::new();
    for variant in &main.manifest.variants {
        let own = variant.device_wheel.as_ref();
        for file in &variant.files {
            let owner = owners.entry(file.path.as_str()).or_insert(own);
            *owner = owner.filter(|_| *owner == own);
        }
    }
    let wheels = main.manifest.variants.iter().filter_map(|it| it.device_wheel.as_ref());
    let wheels = BTreeSet::from_iter(wheels);
    if wheels.is_empty() {
        let problem = Problem::invalid("the wheel has `split`, but no variant for a GPU");
        bail!(
            problem.hint("declare `gfx` or `sm` in the `variant` of the jobs that compile kernels")
        );
    }
    let mut devices = Vec::new();
    for &wheel in &wheels {
        let release = Release { project: wheel.project.clone(), ..main.release.clone() };
        let mut contents = licences(main, &release)?;
        let is_own = |path: &str| owners[path] == Some(wheel);
        for path in owners.keys().filter(|path| is_own(path)) {
            let Some(entry) = main.contents.remove(path) else {
                let problem = Problem::invalid("the base wheel is already split");
                bail!(problem.hint("leave `split` out here, or in the block that made the base"));
            };
            contents.add((*path).to_owned(), entry)?;
        }
        let note = format!("It tells the loader that {} is installed.\n", wheel.project);
        contents.add(wheel.marker.clone(), Entry::generated(note, ORIGIN))?;

        let mut manifest = Manifest::default();
        manifest.external_libraries.clone_from(&main.manifest.external_libraries);
        for variant in
            main.manifest.variants.iter().filter(|it| it.device_wheel.as_ref() == Some(wheel))
        {
            manifest.variants.push(variant.clone());
            warnings.extend(several_targets(variant, wheel));
        }
        let metadata = device_metadata(&main.metadata, &main.release, wheel);
        let (build, tag) = (main.build.clone(), None);
        devices.push(BaseContents { release, build, tag, metadata, contents, manifest });
    }
    // A device wheel's libraries may need those that have stayed.
    let stayed = main.contents.iter().map(|(path, _)| name_of(path));
    let stayed = BTreeSet::from_iter(stayed.filter(|name| has_library_name(name)));
    for device in &mut devices {
        device.manifest.external_libraries.extend(stayed.iter().map(|&name| name.to_owned()));
    }
    main.metadata = with_extras(&main.metadata, &main.release, &wheels);
    Ok(devices)
}

fn several_targets(variant: &Variant, wheel: &DeviceWheel) -> Option<Problem> {
    let problem = Problem::failed(format!(
        "{} is one build for {}, so each of those extras installs the code for all",
        variant.name,
        wheel.extras.join(", ")
    ));
    let hint = "give each target a job of its own, with a `matrix`";
    (wheel.extras.len() > 1).then(|| problem.hint(hint))
}

/// Each wheel is a distribution of its own, and has to carry them.
fn licences(main: &BaseContents, device: &Release) -> Result<Contents, Problem> {
    let (from, mut contents) = (main.release.dist_info(), Contents::default());
    for name in record::headers(&main.metadata, "License-File") {
        for path in [format!("licenses/{name}"), name.to_owned()] {
            if let Some(entry) = main.contents.get(&join(&from, &path)) {
                contents.add(join(&device.dist_info(), &path), entry.clone())?;
            }
        }
    }
    Ok(contents)
}

fn device_metadata(main: &str, release: &Release, wheel: &DeviceWheel) -> String {
    let format = record::headers(main, "Metadata-Version").next().unwrap_or("2.1");
    let (name, main_name) = (index_name(&wheel.project), index_name(&release.project));
    let (version, targets) = (&release.version, wheel.extras.join(" and "));
    let mut text = format!(
        "Metadata-Version: {format}\nName: {name}\nVersion: {version}\n\
         Summary: The code of {main_name} for {targets}\n"
    );
    for key in INHERITED {
        text.extend(record::headers(main, key).map(|value| format!("{key}: {value}\n")));
    }
    // With this, an installer sees that upgrading one wheel alone leaves the other behind.
    text + &format!("Requires-Dist: {main_name}=={version}\n")
}

fn with_extras(metadata: &str, release: &Release, wheels: &BTreeSet<&DeviceWheel>) -> String {
    let normal = |extra: &str| extra.to_lowercase().replace(['_', '.'], "-");
    let mut provided = BTreeSet::from_iter(record::headers(metadata, "Provides-Extra").map(normal));
    let mut lines = metadata.split_inclusive('\n').peekable();
    let mut text = String::new();
    while let Some(line) = lines.next_if(|line| !line.trim_end_matches(['\r', '\n']).is_empty()) {
        text.extend([line, if line.ends_with('\n') { "" } else { "\n" }]);
    }
    for wheel in wheels {
        let requirement = format!("{}=={}", index_name(&wheel.project), release.version);
        for extra in &wheel.extras {
            if provided.insert(extra.clone()) {
                text += &format!("Provides-Extra: {extra}\n");
            }
            text += &format!("Requires-Dist: {requirement}; extra == \"{extra}\"\n");
        }
    }
    text.extend(lines);
    text
}

fn index_name(project: &str) -> String {
    project.replace('_', "-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extras_join_the_headers_and_keep_the_projects_own() {
        let release = Release::new("my.ops", "1").unwrap();
        let for_gfx = |gfx: &str| Variant { gfx: vec![gfx.into()], ..Variant::default() };
        let mut variants = ["gfx90a:xnack+", "gfx90a:xnack-", "gfx9-4-generic"].map(for_gfx);
        assign(&mut variants, &release);
        let wheels = variants.iter().filter_map(|variant| variant.device_wheel.as_ref()).collect();
        assert_eq!(
            with_extras("Provides-Extra: GFX90A\r\n\r\nText\n", &release, &wheels),
            "Provides-Extra: GFX90A\r\n\
             Requires-Dist: my-ops-gfx90a==1; extra == \"gfx90a\"\n\
             Provides-Extra: gfx9-4-generic\n\
             Requires-Dist: my-ops-gfx9-4-generic==1; extra == \"gfx9-4-generic\"\n\
             \r\nText\n"
        );
    }
}
