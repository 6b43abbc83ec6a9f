//! Proves that a variant with `stable-abi` takes nothing from torch but its stable ABI.

use std::collections::HashSet;

use super::Checks;
use super::image::Library;
use super::unresolved::{Missing, abridge, first_files_symbols};
use crate::elf::{is_stable_torch_symbol, is_unstable_torch_symbol};
use crate::error::Problem;
use crate::paths::name_of;

impl Checks<'_> {
    /// `imports` are what the artifacts take from the image, and `libraries` those that they name.
    pub(super) fn check_stable_abi<'l>(
        &self,
        imports: &Missing,
        libraries: impl Iterator<Item = &'l Library>,
    ) -> Result<(), Problem> {
        if !self.job.variant.stable_abi {
            return Ok(());
        }
        // torch also exports what it was linked with, such as BLAS, and promises none of it.
        let (torchs, others): (Vec<_>, Vec<_>) = libraries.partition(|library| {
            let name = name_of(&library.file.path);
            name.starts_with("libtorch") || name.starts_with("libc10")
        });
        let [in_torch, elsewhere] = [torchs, others].map(|libraries| {
            let exports = libraries.into_iter().flat_map(|library| library.exports.lines());
            exports.filter(|symbol| imports.contains_key(*symbol)).collect::<HashSet<_>>()
        });
        let mut unstable = imports.clone();
        unstable.retain(|symbol, _| {
            (in_torch.contains(&**symbol) || is_unstable_torch_symbol(symbol))
                && !elsewhere.contains(&**symbol)
                && !is_stable_torch_symbol(symbol)
        });
        let Some((path, symbols)) = first_files_symbols(&unstable) else { return Ok(()) };
        let problem = Problem::failed(format!(
            "the variant declares `stable-abi`, but `{path}` uses more of torch than that:\n{}",
            abridge(symbols)
        ));
        let hint = "include only `torch/csrc/stable` and `torch/headeronly`, or build for each \
                    torch without `stable-abi`; `vbake audit --json` lists every such symbol";
        Err(self.step.blame("variant", problem.hint(hint)))
    }
}
