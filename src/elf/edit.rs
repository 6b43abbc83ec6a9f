//! Changes what a file needs, what it is called and where it looks for libraries.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};

use super::append::append_segment;
use super::dynamic::{
    DT_NEEDED, DT_RPATH, DT_RUNPATH, DT_SONAME, DT_VERDEF, DT_VERNEED, DT_VERNEEDNUM, DT_VERSYM,
    Dynamic,
};
use super::file::Elf;
use super::header::PT_INTERP;
use super::links::Links;
use super::symbols;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Edits {
    /// These go first, so that their symbols win.
    pub add_needed: Vec<String>,
    pub remove_needed: Vec<String>,
    pub replace_needed: BTreeMap<String, String>,
    pub soname: Option<String>,
    /// Replaces both RUNPATH and RPATH. An empty list removes them.
    pub runpath: Option<Vec<String>>,
}

impl Edits {
    /// The links that a file has after these edits.
    pub fn apply(&self, links: &Links) -> Links {
        let kept = links.needed.iter().filter(|name| !self.remove_needed.contains(name));
        let kept: Vec<_> = kept.map(|name| self.replace_needed.get(name).unwrap_or(name)).collect();
        let added = self.add_needed.iter().filter(|name| !kept.contains(name));
        let mut seen = HashSet::new();
        let needed = added.chain(kept.iter().copied()).filter(|name| seen.insert(*name));
        Links {
            soname: self.soname.clone().or_else(|| links.soname.clone()),
            needed: needed.cloned().collect(),
            runpath: self.runpath.as_ref().unwrap_or(&links.runpath).clone(),
            is_rpath: links.is_rpath && self.runpath.is_none(),
        }
    }
}

/// Edits `file` in place. If it is already as `edits` want it, no byte changes.
pub fn edit(file: &File, edits: &Edits) -> Result<()> {
    if *edits == Edits::default() {
        return Ok(());
    }
    let elf = Elf::open(file)?;
    let dynamic = Dynamic::read(&elf)?;
    let is_linked = |dynamic: &Dynamic| !dynamic.is_program() || elf.segment(PT_INTERP).is_some();
    let mut dynamic = dynamic.filter(is_linked).context("it is not dynamically linked")?;
    let before = dynamic.links()?;
    let after = edits.apply(&before);
    if after == before {
        return Ok(());
    }
    let mut names = after.needed.iter().chain(&after.soname).chain(&after.runpath);
    ensure!(
        names.all(|name| !name.is_empty() && !name.contains('\0')),
        "a name cannot be empty or hold NUL"
    );

    relink_versions(file, &elf, &mut dynamic, edits)?;
    set_links(&mut dynamic, &after);
    append_segment(file, &elf, dynamic)?;

    let written = Dynamic::read(&Elf::open(file)?)?.map(|dynamic| dynamic.links()).transpose()?;
    ensure!(written == Some(after), "the edited file does not read back as it was written");
    Ok(())
}

/// The dynamic linker aborts on a version that is needed of a library which is not.
fn relink_versions(file: &File, elf: &Elf, dynamic: &mut Dynamic, edits: &Edits) -> Result<()> {
    const UNVERSIONED: u16 = 1;
    let mut dropped = HashSet::new();
    for mut need in std::mem::take(&mut dynamic.version_needs) {
        let library = dynamic.text(need.library)?;
        if edits.remove_needed.contains(&library) {
            dropped.extend(need.versions.iter().map(|version| version.index));
            continue;
        }
        if let Some(replacement) = edits.replace_needed.get(&library) {
            need.library = dynamic.strings.intern(replacement) as u32;
        }
        dynamic.version_needs.push(need);
    }
    if dropped.is_empty() {
        return Ok(());
    }
    if let Some((offset, table)) = symbols::version_table(elf, dynamic)? {
        let mut out = elf.format().encoder();
        for index in table.chunks(2).map(|bytes| elf.format().decoder(bytes).u16()) {
            out.u16(if dropped.contains(&(index & 0x7fff)) { UNVERSIONED } else { index });
        }
        file.write_all_at(&out.bytes, offset)?;
    }
    if dynamic.version_needs.is_empty() {
        let has_own_versions = dynamic.value(DT_VERDEF).is_some();
        dynamic.entries.retain(|&(tag, _)| match tag {
            DT_VERNEED | DT_VERNEEDNUM => false,
            DT_VERSYM => has_own_versions,
            _ => true,
        });
    }
    Ok(())
}

fn set_links(dynamic: &mut Dynamic, links: &Links) {
    let runpath = (!links.runpath.is_empty()).then(|| links.runpath.join(":"));
    let runpath_tag = if links.is_rpath { DT_RPATH } else { DT_RUNPATH };
    let named = (links.needed.iter().map(|name| (DT_NEEDED, name)))
        .chain(links.soname.iter().map(|name| (DT_SONAME, name)))
        .chain(runpath.iter().map(|folders| (runpath_tag, folders)));
    let named: Vec<_> = named.map(|(tag, name)| (tag, dynamic.strings.intern(name))).collect();
    dynamic
        .entries
        .retain(|&(tag, _)| !matches!(tag, DT_NEEDED | DT_SONAME | DT_RPATH | DT_RUNPATH));
    dynamic.entries.splice(0..0, named);
}
