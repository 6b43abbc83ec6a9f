//! Shows what any wheel or library holds, and checks what it says of itself.

mod claims;
mod members;
mod report;
mod stable_abi;
mod variants;

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};

use self::members::InspectedMember;
pub use self::report::Audit;
use self::report::{BinaryReport, GpuSizes};
use self::stable_abi::AbiReport;
use super::archive::Archive;
use super::lints::{self, Lint};
use super::manifest::{self, Manifest};
use super::name::WheelName;
use super::{record, requirement};
use crate::elf::Binary;
use crate::error::Problem;
use crate::gpu::{self, Vendor};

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
    let mut audit = Audit::new(name, file.metadata()?.len());
    let outcome = audit.check_wheel(file).with_context(|| format!("`{name}` is malformed"));
    audit.or_fault(outcome);
    Ok(audit)
}

fn audit_binary(file: &File, name: &str) -> Result<Audit> {
    let mut audit = Audit::new(name, file.metadata()?.len());
    let binary = Binary::inspect_named(file, name).transpose().ok_or_else(|| {
        Problem::invalid(format!("`{name}` is neither a wheel nor native code"))
            .hint("give a `.whl` file, an ELF file, an offload bundle or a fatbin")
    })?;
    if let Some(binary) = audit.or_fault(binary.with_context(|| format!("`{name}` is malformed"))) {
        audit.add_binary(name, audit.size, &binary);
        if let Some(lint) = binary.host.as_ref().and_then(|host| lints::unloadable(name, host)) {
            audit.add_lint(lint);
        }
        audit.needed = binary.host.map(|host| host.links.needed).unwrap_or_default();
    }
    Ok(audit)
}

/// The parser puts the versions of a range in numeric order.
fn torch_requirements(metadata: &str) -> Vec<String> {
    let all = record::headers(metadata, "Requires-Dist");
    let all = all.filter_map(|line| requirement::parse(line).ok());
    all.filter(|it| it.name.as_ref() == "torch").map(|it| it.to_string()).collect()
}

impl Audit {
    fn check_wheel(&mut self, file: File) -> Result<()> {
        let archive = Archive::open(file)?;
        let dist_info = archive.dist_info()?;
        let text = |name: &str| archive.text(&format!("{dist_info}/{name}"));
        let rows = self.or_fault(text("RECORD").and_then(|text| record::read(text.as_bytes())));
        let inspected = members::inspect(&archive, rows.as_ref());
        let record_faults =
            rows.as_ref().map(|rows| members::record_faults(&inspected, rows, dist_info));
        self.record_is_true = Some(record_faults.as_ref().is_some_and(Vec::is_empty));
        self.faults.extend(record_faults.into_iter().flatten());
        for InspectedMember { member, binary, fault, .. } in &inspected {
            self.faults.extend(fault.clone());
            if let Some(binary) = binary {
                self.add_binary(&member.path, member.size, binary);
            }
        }

        let has_manifest =
            archive.member(&format!("{dist_info}/{}", manifest::FILE_NAME)).is_some();
        let manifest =
            has_manifest.then(|| text(manifest::FILE_NAME).and_then(|text| Manifest::parse(&text)));
        let manifest = manifest.and_then(|manifest| self.or_fault(manifest));
        self.variants = match &manifest {
            Some(manifest) => variants::recorded(manifest, &inspected, &mut self.faults),
            None => variants::guessed(&inspected),
        };
        variants::sort(&mut self.variants);

        self.faults.extend(manifest.iter().flat_map(|it| stable_abi::false_claims(it, &inspected)));

        let name: WheelName = self.file.parse()?;
        let metadata = self.or_fault(text("METADATA")).unwrap_or_default();
        self.requires_torch = torch_requirements(&metadata);
        self.check_tag(&name, &inspected, &manifest.unwrap_or_default(), &metadata);
        self.check_names(&name, dist_info, &metadata, &text("WHEEL")?);
        Ok(())
    }

    fn or_fault<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|cause| self.faults.push(format!("{cause:#}"))).ok()
    }

    fn add_lint(&mut self, Lint { problem, is_certain }: Lint) {
        let sentence = format!("{}; {}", problem.message, problem.hint.unwrap_or_default());
        if is_certain { &mut self.faults } else { &mut self.notes }.push(sentence);
    }

    fn add_binary(&mut self, path: &str, size: u64, binary: &Binary) {
        let mut sizes = GpuSizes::default();
        sizes.add(binary);
        self.gpu.add(binary);
        self.notes.extend(gpu::partial_targets(sizes.sm.keys(), path, &binary.gpu));
        let mut bundles = binary.gpu.iter().filter(|code| code.vendor() == Vendor::Amd);
        let uneven = bundles.position(|code| code.objects.len() < sizes.gfx.len());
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
            abi: binary.host.as_ref().map(AbiReport::new).unwrap_or_default(),
            gpu: sizes,
        });
    }
}
