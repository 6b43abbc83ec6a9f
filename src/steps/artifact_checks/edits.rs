//! Makes the ELF edits that an entry of `artifacts` asks for, and checks each result again.

use std::io;

use anyhow::Result;

use super::{Checks, Copied, NativeFiles, inspect};
use crate::bakefile::Artifact;
use crate::elf::{self, Binary, Edits, Links};
use crate::error::Problem;
use crate::files::FileNode;

impl<'a> Checks<'a> {
    pub(super) async fn edit(
        &self,
        copied: &Copied<'a>,
        natives: &mut NativeFiles<'a>,
    ) -> Result<()> {
        let (entry, edits) = (copied.entry, edits_of(copied.entry));
        if copied.files.is_empty()
            || (edits == Edits::default() && !entry.strip && entry.bundle.is_none())
        {
            return Ok(());
        }
        let hosts = copied
            .files
            .files()
            .filter_map(|(path, _)| Some((path, natives.get(path)?.host()?.clone())));
        let hosts: Vec<_> = hosts.collect();
        if hosts.is_empty() {
            let message =
                format!("`{}` has ELF edits, but is no program or library for a CPU", entry.from);
            return Err(self.blame(Problem::failed(message)).into());
        }
        for name in entry.remove_needed.iter().chain(entry.replace_needed.keys()) {
            if !hosts.iter().any(|(_, host)| host.links.needed.contains(name)) {
                let message =
                    format!("`{}` does not need {name}, so that edit changes nothing", entry.from);
                self.step.reporter.warn(self.blame(Problem::failed(message)));
            }
        }
        self.step.reporter.activity("editing its artifacts");
        for (path, host) in hosts {
            let mut edits = edits.clone();
            let is_static = !host.is_library && host.links.needed.is_empty();
            if let Some(folder) = entry.bundle.as_ref().filter(|_| !is_static) {
                self.bundle(folder, copied, path, &host, &mut edits, natives).await?;
            }
            if let Some(native) = natives.get_mut(path) {
                (native.file, native.binary) =
                    self.rewrite(path, native.file, entry.strip, edits).await?;
            }
        }
        Ok(())
    }

    /// Stores an edited copy of `file`. Stripping comes first, while its tables are still last.
    pub(super) async fn rewrite(
        &self,
        path: &str,
        file: FileNode,
        strips: bool,
        edits: Edits,
    ) -> Result<(FileNode, Binary)> {
        let path = path.to_owned();
        let rewritten = self.step.with_store(move |store| {
            let mut draft = store.draft()?;
            io::copy(&mut io::BufReader::with_capacity(1 << 18, store.read(&file)?), &mut draft)?;
            let stripped = if strips { elf::strip(draft.as_file()) } else { Ok(()) };
            let edited = stripped.and_then(|()| elf::edit(draft.as_file(), &edits));
            edited.map_err(|cause| Problem::failed(format!("cannot edit `{path}`: {cause:#}")))?;
            let file = store.adopt(draft, file.executable)?;
            Ok((file, inspect(store, &path, &file, true)?.unwrap_or_default()))
        });
        Ok(rewritten.await.map_err(|error| self.blame(Problem::flatten(&error)))?)
    }
}

fn edits_of(entry: &Artifact) -> Edits {
    Edits {
        add_needed: entry.add_needed.clone(),
        remove_needed: entry.remove_needed.clone(),
        replace_needed: entry.replace_needed.clone(),
        soname: entry.soname.clone(),
        runpath: entry.runpath.as_deref().map(Links::split_runpath),
    }
}
