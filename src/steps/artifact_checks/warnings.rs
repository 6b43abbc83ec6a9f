//! Warns of `bundle`, `bundle-exclude` and `unresolved` that may not do what was meant.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{Checks, Copied, NativeFile, NativeFiles};
use crate::elf::{Symbols, demangle};
use crate::error::Problem;
use crate::gpu::{comes_with_torch, is_gpu_runtime};
use crate::paths::name_of;
use crate::steps::blocking;

impl Checks<'_> {
    pub(super) fn warn_of_gpu_runtimes(&self, natives: &NativeFiles) {
        let bundled = natives.iter().filter(|(_, native)| native.is_bundled());
        let names = bundled.map(|(path, _)| name_of(path)).filter(|name| is_gpu_runtime(name));
        let names = Vec::from_iter(BTreeSet::from_iter(names));
        let Some(first) = names.first() else { return };
        let problem = Problem::failed(format!(
            "`bundle` copied a GPU's driver or runtime, which torch and the machine have their own of: {}",
            names.join(", ")
        ));
        let stem = first.split(".so").next().unwrap_or(first);
        let hint = format!("list each in `bundle-exclude`, such as \"{stem}.so*\"");
        self.step.reporter.warn(self.blame(problem.hint(hint)));
    }

    pub(super) async fn warn_of_unused_patterns(
        &self,
        copied: &[Copied<'_>],
        natives: &NativeFiles<'_>,
    ) -> Result<()> {
        let needed =
            natives.values().filter_map(NativeFile::host).flat_map(|host| &host.links.needed);
        let needed: BTreeSet<_> = needed.flat_map(|name| [name, name_of(name)]).collect();
        let entries = || copied.iter().filter(|one| !one.files.is_empty()).map(|one| one.entry);
        let excluded = entries().flat_map(|entry| &entry.bundle_exclude);
        let unresolved = entries().flat_map(|entry| &entry.unresolved);
        let patterns: BTreeSet<_> = (excluded.map(|pattern| ("bundle-exclude", pattern)))
            .chain(unresolved.map(|pattern| ("unresolved", pattern)))
            .collect();
        for (key, pattern) in patterns {
            let glob = self.patterns([pattern])?;
            let is_used = needed.iter().any(|name| glob.is_match(name))
                // Leaving out what torch brings is right, whether or not this build needs it.
                || (key == "bundle-exclude" && comes_with_torch(pattern))
                || (key == "bundle-exclude" && is_gpu_runtime(pattern) && pattern.ends_with('*'))
                || (key == "unresolved" && self.imports_any(natives, glob).await?);
            if is_used {
                continue;
            }
            let problem = Problem::failed(format!(
                "`{pattern}` in `{key}` matches nothing that the artifacts need"
            ));
            let hint = match needed.iter().find(|name| name.starts_with(pattern.as_str())) {
                Some(name) => {
                    format!("a pattern matches a whole name: for {name}, write \"{pattern}*\"")
                }
                None => "correct it or remove it".into(),
            };
            self.step.reporter.warn(self.blame(problem.hint(hint)));
        }
        Ok(())
    }

    async fn imports_any(&self, natives: &NativeFiles<'_>, glob: globset::GlobSet) -> Result<bool> {
        let hosts = natives.values().filter(|native| native.host().is_some());
        let blobs: Vec<_> = hosts.map(|one| self.step.store().blob_path(one.file.sha256)).collect();
        blocking(move || {
            for blob in blobs {
                let imports = Symbols::read(fs_err::File::open(blob)?.file())?.imports;
                let mut names = imports.iter().map(|import| &import.name);
                if names.any(|name| glob.is_match(name) || glob.is_match(demangle(name))) {
                    return Ok(true);
                }
            }
            Ok(false)
        })
        .await
    }
}
