//! What a wheel is made of: its project or base, its variants, and other steps' files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};

use super::variants::{VariantJob, merged_jobs, variant_job, variant_jobs};
use crate::bakefile::{Base, Layout, Select, Wheel};
use crate::changes::with_known_files;
use crate::digest::Digest;
use crate::error::Problem;
use crate::files::{Node, Tree};
use crate::steps::blocking;
use crate::steps::project_files::screen_wheel;
use crate::steps::step::Step;
use crate::store::KeyParts;
use crate::wheel::{
    self, Additions, BaseContents, Bundled, Contents, Entry, Merge, Plugin, ProjectFolder, Variant,
};

pub struct Inputs {
    pub start: Start,
    pub additions: Additions,
}

pub enum Start {
    Project(Box<BaseContents>),
    /// It is unpacked only if the wheel is not cached.
    Base {
        path: PathBuf,
        name: String,
        sha256: Digest,
    },
    Merge(Merge),
}

impl Inputs {
    pub async fn gather(step: &Step, wheel: &Wheel) -> Result<Self> {
        let mut additions = Additions {
            by_suffix: wheel.layout == Layout::Suffix,
            loader: wheel.loader.clone(),
            selects_floor: wheel.select == Select::Floor,
            splits_by_gpu: wheel.split.is_some(),
            tag: wheel.tag.clone().map(|tag| (tag, step.definition().place_of("tag"))),
            wants_manylinux: !wheel.merge.is_empty(),
            sbom: wheel.sbom.then(|| bundled(step)).transpose()?,
            ..Additions::default()
        };
        for job in variant_jobs(step, wheel)? {
            let plugin = plugin(step, &job, "plugins", &mut additions)?;
            additions.plugins.push(plugin);
        }
        let merged = merged_jobs(step, wheel)?.into_iter();
        let builds = merged.map(|job| plugin(step, &job, "merge", &mut additions));
        let builds = builds.collect::<Result<Vec<_>>>()?;
        for (folder, name) in &wheel.files {
            let placed = contents(step, &step.files_of(name)?, name)
                .and_then(|files| additions.files.graft(folder, files));
            placed.map_err(|problem| step.blame("files", problem))?;
        }
        let start = match &wheel.base {
            Some(base) => find_base(step, base).await?,
            None if !builds.is_empty() => Start::Merge(Merge {
                builds,
                copied_packages: wheel.copy_packages.clone(),
                version: wheel.version.clone(),
                selects_floor: additions.selects_floor,
                splits_by_gpu: additions.splits_by_gpu,
            }),
            None => read_project(step, wheel).await?,
        };
        Ok(Self { start, additions })
    }

    pub async fn add_to(&self, step: &Step, key_parts: &mut KeyParts) -> Result<()> {
        let mut trees = vec![("`files`".to_owned(), self.additions.files.tree()?)];
        let mut plugins = Vec::from_iter(&self.additions.plugins);
        match &self.start {
            Start::Merge(merge) => plugins.extend(&merge.builds),
            Start::Base { name, sha256, .. } => key_parts.add("the base wheel", &(name, sha256)),
            Start::Project(base_contents) => {
                key_parts.add("the project's metadata", &base_contents.metadata);
                trees.push(("the project".into(), base_contents.contents.tree()?));
            }
        }
        for Plugin { variant, python, files } in &plugins {
            let label = format!("the variant {} in `{}`", variant.name, variant.folder);
            key_parts.add(format!("what is known of {label}"), &(variant, python));
            trees.push((label, files.tree()?));
        }
        if plugins.len() > 1 {
            let names = plugins.iter().map(|plugin| &plugin.variant.name);
            key_parts.add("the list of variants", &Vec::from_iter(names));
        }
        key_parts.add("the libraries left unresolved", &self.additions.external_libraries);
        if let Some(bundled) = &self.additions.sbom {
            key_parts.add("the SBOM", bundled);
        }
        for (label, tree) in trees {
            key_parts
                .add_digest(label, step.with_store(move |store| store.save_tree(&tree)).await?);
        }
        Ok(())
    }
}

/// What the jobs before the wheel have bundled. A library may reach the wheel through another step.
fn bundled(step: &Step) -> Result<Bundled, Problem> {
    let mut all = Bundled::new();
    let names = BTreeSet::from_iter(step.plan().needed_by(step.name()));
    for job in names.into_iter().filter_map(|name| variant_job(step, name, "")) {
        if job.job.bundles() && job.product.facts.bundled.is_none() {
            let name = job.name;
            let message =
                format!("an earlier vbake built {name}, and did not note what it bundled");
            let problem =
                Problem::failed(message).hint(format!("run once with `--rebuild {name}`"));
            return Err(step.blame("sbom", problem));
        }
        all.extend(job.product.facts.bundled.clone().unwrap_or_default());
    }
    Ok(all)
}

/// What `variant` made and is for. The libraries that it leaves unresolved go to `additions`.
fn plugin(
    step: &Step,
    variant: &VariantJob,
    attribute: &str,
    additions: &mut Additions,
) -> Result<Plugin> {
    let &VariantJob { name, folder, job, product } = variant;
    let facts = product.facts.clone();
    let variant = Variant {
        name: name.to_owned(),
        folder: folder.to_owned(),
        torch: facts.torch,
        runtime: facts.runtime,
        cxx11_abi: facts.cxx11_abi,
        stable_abi: job.variant.stable_abi,
        gfx: job.variant.gfx.clone(),
        sm: job.variant.sm.clone(),
        labels: job.variant.labels.clone(),
        ..Variant::default()
    };
    let files =
        contents(step, &product.files, name).map_err(|problem| step.blame(attribute, problem))?;
    additions.external_libraries.extend(facts.unresolved_libraries);
    Ok(Plugin { variant, python: facts.python, files })
}

/// The files of `tree`, which the step `name` made. A wheel has no links, so each becomes a copy.
fn contents(step: &Step, tree: &Tree, name: &str) -> Result<Contents, Problem> {
    let origin: Arc<str> = name.into();
    let mut contents = Contents::default();
    for (path, node) in tree.iter().filter(|(_, node)| **node != Node::Folder) {
        let found = match node {
            Node::File(file) => vec![(path.to_owned(), *file)],
            _ => wheel::follow_link(tree, path).map_err(|what| {
                Problem::failed(format!("`{path}` from {name} is a link to {what}"))
                    .hint("a wheel holds no links, so each must lead to a file of the same step")
            })?,
        };
        for (path, file) in found {
            let blob = step.store().blob_path(file.sha256);
            contents.add(path, Entry::on_disk(blob, file, &origin))?;
        }
    }
    Ok(contents)
}

async fn read_project(step: &Step, wheel: &Wheel) -> Result<Start> {
    let (owner, wheel) = (step.clone(), wheel.clone());
    let base_contents = blocking(move || {
        let shown = wheel.project.as_deref().unwrap_or(Path::new("."));
        let folder = ProjectFolder {
            path: &owner.path(shown),
            shown,
            packages: wheel.packages.as_deref(),
            version: wheel.version.as_deref(),
            check_read: &|path| owner.bakefile().entitlements.check_read(path),
        };
        let id = Digest::of_json(&("wheel", folder.path.to_string_lossy(), folder.packages));
        let mut read =
            with_known_files(owner.store(), id, |known| wheel::read_project(&folder, known))?;
        screen_wheel(&owner, folder.path, &mut read.contents);
        Ok(read)
    });
    let base_contents =
        base_contents.await.map_err(|error| step.blame("project", Problem::flatten(&error)))?;
    Ok(Start::Project(Box::new(base_contents)))
}

async fn find_base(step: &Step, base: &Base) -> Result<Start> {
    let file_name =
        |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    match base {
        Base::File(shown) => {
            let path = step.path(shown);
            if !path.is_file() {
                let problem = Problem::invalid(format!("there is no wheel `{}`", shown.display()));
                bail!(step.blame("base", problem));
            }
            blocking(move || {
                Ok(Start::Base { sha256: Digest::of_file(&path)?.0, name: file_name(&path), path })
            })
            .await
        }
        Base::Step(name) => {
            let files = step.files_of(name)?;
            let wheels: Vec<_> = files.files().filter(|(path, _)| path.ends_with(".whl")).collect();
            let [(path, file)] = wheels[..] else {
                let message =
                    format!("{name} made {} `.whl` files, and a base is one", wheels.len());
                let hint = "see its `artifacts` and its `when`";
                bail!(step.blame("base", Problem::failed(message).hint(hint)));
            };
            let (name, sha256) = (file_name(Path::new(path)), file.sha256);
            Ok(Start::Base { path: step.store().blob_path(sha256), name, sha256 })
        }
    }
}
