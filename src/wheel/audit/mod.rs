//! Shows what any wheel or library holds, and checks what it says of itself.

mod members;
mod variants;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;

use self::members::Examined;
use super::archive::Archive;
use super::contents::split_extensions;
use super::manifest::{self, Manifest};
use super::name::{Release, WheelName};
use super::record;
use super::tag::{self, Evidence, Native};
use crate::elf::Binary;
use crate::error::Problem;

const VERSION: u32 = 1;
const MOST_TAGS: usize = 256;

/// The bytes of GPU code for each target, before compression.
type GfxSizes = BTreeMap<String, u64>;

#[derive(Default, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Audit {
    version: u32,
    pub file: String,
    pub size: u64,
    /// Absent for a library.
    pub tag: Option<TagReport>,
    pub record_is_true: Option<bool>,
    pub variants: Vec<VariantReport>,
    pub gfx: GfxSizes,
    /// The libraries that it needs and does not hold.
    pub needed: Vec<String>,
    pub binaries: Vec<BinaryReport>,
    pub faults: Vec<String>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct TagReport {
    pub claimed: String,
    pub is_true: bool,
    /// The tag that vbake would give the same files, if it can tell.
    pub derived: Option<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct VariantReport {
    pub name: String,
    pub torch: Option<String>,
    pub cxx11_abi: Option<bool>,
    pub gfx: GfxSizes,
    pub files: Vec<String>,
    pub size: u64,
    pub compressed_size: u64,
}

#[derive(Serialize)]
pub struct BinaryReport {
    pub path: String,
    pub size: u64,
    /// Absent for GPU code and object files.
    pub machine: Option<&'static str>,
    pub soname: Option<String>,
    pub needed: Vec<String>,
    pub runpath: Vec<String>,
    pub gfx: GfxSizes,
}

/// A file that is there but broken is a fault in the audit, not an error.
pub fn audit(path: &Path) -> Result<Audit> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    if !path.is_file() {
        return Err(Problem::invalid(format!("there is no file `{}`", path.display())).into());
    }
    let file = fs_err::File::open(path)?.into_file();
    if name.ends_with(".whl") { audit_wheel(file, &name) } else { audit_binary(&file, &name) }
}

pub(super) fn audit_wheel(file: File, name: &str) -> Result<Audit> {
    let mut audit = Audit::new(&file, name)?;
    let outcome = audit.wheel(file).with_context(|| format!("`{name}` is malformed"));
    audit.or_fault(outcome);
    Ok(audit)
}

fn audit_binary(file: &File, name: &str) -> Result<Audit> {
    let mut audit = Audit::new(file, name)?;
    let binary = Binary::inspect_named(file, name).transpose().ok_or_else(|| {
        Problem::invalid(format!("`{name}` is neither a wheel nor native code"))
            .hint("give a `.whl` file, an ELF file or an offload bundle")
    })?;
    if let Some(binary) = audit.or_fault(binary.with_context(|| format!("`{name}` is malformed"))) {
        audit.add_binary(name, audit.size, &binary);
        audit.needed = binary.host.map(|host| host.links.needed).unwrap_or_default();
    }
    Ok(audit)
}

impl Audit {
    fn new(file: &File, name: &str) -> Result<Self> {
        Ok(Self {
            version: VERSION,
            file: name.into(),
            size: file.metadata()?.len(),
            ..Self::default()
        })
    }

    fn wheel(&mut self, file: File) -> Result<()> {
        let archive = Archive::open(file)?;
        let dist_info = archive.dist_info()?;
        let text = |name: &str| archive.text(&format!("{dist_info}/{name}"));
        let rows = self.or_fault(text("RECORD").and_then(|text| record::read(text.as_bytes())));
        let examined = members::examine(&archive, rows.as_ref());
        let record_faults =
            rows.as_ref().map(|rows| members::record_faults(&examined, rows, dist_info));
        self.record_is_true = Some(record_faults.as_ref().is_some_and(Vec::is_empty));
        self.faults.extend(record_faults.into_iter().flatten());
        for Examined { member, binary, fault, .. } in &examined {
            self.faults.extend(fault.clone());
            binary.iter().for_each(|binary| self.add_binary(&member.path, member.size, binary));
        }

        let has_manifest =
            archive.member(&format!("{dist_info}/{}", manifest::FILE_NAME)).is_some();
        let manifest =
            has_manifest.then(|| text(manifest::FILE_NAME).and_then(|text| Manifest::parse(&text)));
        let manifest = manifest.and_then(|manifest| self.or_fault(manifest));
        self.variants = match &manifest {
            Some(manifest) => variants::recorded(manifest, &examined, &mut self.faults),
            None => variants::guessed(&examined),
        };

        let name: WheelName = self.file.parse()?;
        let metadata = self.or_fault(text("METADATA")).unwrap_or_default();
        self.check_tag(&name, &examined, &manifest.unwrap_or_else(Manifest::new), &metadata);
        self.check_names(&name, dist_info, &metadata, &text("WHEEL")?);
        Ok(())
    }

    fn or_fault<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|cause| self.faults.push(format!("{cause:#}"))).ok()
    }

    fn add_binary(&mut self, path: &str, size: u64, binary: &Binary) {
        let mut gfx = GfxSizes::new();
        add_gfx_sizes(&mut gfx, binary);
        add_gfx_sizes(&mut self.gfx, binary);
        let uneven = binary.gpu.iter().position(|code| code.objects.len() < gfx.len());
        if let Some(index) = uneven {
            let number = index + 1;
            self.notes.push(format!(
                "offload bundle {number} of `{path}` lacks targets that its others have"
            ));
        }
        let links = binary.host.as_ref().map(|host| host.links.clone()).unwrap_or_default();
        self.binaries.push(BinaryReport {
            path: path.to_owned(),
            size,
            machine: binary.host.as_ref().map(|host| host.machine),
            soname: links.soname,
            needed: links.needed,
            runpath: links.runpath,
            gfx,
        });
    }

    fn check_tag(
        &mut self,
        name: &WheelName,
        examined: &[Examined],
        manifest: &Manifest,
        metadata: &str,
    ) {
        let roles = manifest.roles();
        let native = |Examined { member, binary, .. }: &Examined| {
            let (host, path) = (binary.as_ref()?.host.clone()?, member.path.clone());
            let (role, built_with) = match roles.get(path.as_str()) {
                Some((role, file)) => (role.clone(), file.python.clone()),
                None => (split_extensions(&path).0.to_owned(), None),
            };
            Some(Native { path, host, role, built_with, is_from_base: false })
        };
        let mut natives: Vec<_> = examined.iter().filter_map(native).collect();
        let external = &manifest.external_libraries;
        let verdict = Evidence { natives: &natives, external }.judge(&name.tag);

        // Where the files do not say which Python built them, the tag is the only witness.
        let claimed_abi = name.tag.abis.first().filter(|abi| *abi != "none");
        for native in natives.iter_mut().filter(|native| native.built_with.is_none()) {
            native.built_with = claimed_abi.cloned();
        }
        let evidence = Evidence { natives: &natives, external };
        let oldest_python =
            record::headers(metadata, "Requires-Python").find_map(tag::oldest_python);
        let is_judged = name.tag.is_pure()
            || name.tag.platforms.iter().any(|platform| platform.contains("linux"));
        let derived = evidence
            .derive(None, oldest_python)
            .ok()
            .filter(|_| is_judged)
            .map(|tag| tag.to_string());
        self.needed = evidence.outside_libraries();
        self.tag = Some(TagReport {
            claimed: name.tag.to_string(),
            is_true: verdict.faults.is_empty(),
            derived,
        });
        self.faults.extend(verdict.faults);
        self.notes.extend(verdict.notes);
        self.notes.extend(
            (!is_judged)
                .then(|| "binaries for systems other than Linux are not examined".to_owned()),
        );
    }

    /// Installers go by the file's name, and then trust the metadata to agree with it.
    fn check_names(&mut self, name: &WheelName, dist_info: &str, metadata: &str, wheel: &str) {
        let header = |key| record::headers(metadata, key).next().unwrap_or_default();
        let in_folder =
            dist_info.trim_end_matches(".dist-info").rsplit_once('-').unwrap_or_default();
        for (place, (project, version)) in
            [("METADATA", (header("Name"), header("Version"))), (dist_info, in_folder)]
        {
            if !Release::new(project, version).is_ok_and(|release| release == name.release) {
                self.faults.push(format!(
                    "`{place}` is for `{project} {version}`, unlike the file's name"
                ));
            }
        }
        let mut listed: Vec<_> = record::headers(wheel, "Tag")
            .take(MOST_TAGS)
            .flat_map(|text| {
                text.parse::<tag::Tag>().map(|tag| tag.combinations()).unwrap_or_default()
            })
            .collect();
        let mut named = name.tag.combinations();
        listed.sort();
        named.sort();
        if listed != named {
            self.faults.push(format!(
                "`WHEEL` lists the tags `{}`, unlike the file's name",
                listed.join(", ")
            ));
        }
    }
}

fn add_gfx_sizes(sizes: &mut GfxSizes, binary: &Binary) {
    for object in binary.gpu.iter().flat_map(|code| &code.objects) {
        let size = sizes.entry(object.target.to_string()).or_default();
        *size = size.saturating_add(object.size);
    }
}
