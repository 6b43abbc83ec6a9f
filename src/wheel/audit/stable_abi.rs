//! Whether each binary keeps to torch's stable ABI and to Python's, and what keeps it from them.

use serde::Serialize;

use super::members::InspectedMember;
use crate::elf::{HostCode, demangle};
use crate::wheel::manifest::Manifest;

#[derive(Default, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct AbiReport {
    /// Absent if it does not call torch.
    pub torch_stable_abi: Option<bool>,
    pub unstable_torch_symbols: Vec<String>,
    /// The oldest Python whose stable ABI has all that it calls. Absent if none has, or it calls none.
    pub abi3_since: Option<String>,
    pub unstable_python_symbols: Vec<String>,
}

impl AbiReport {
    pub(super) fn new(HostCode { torch, python, .. }: &HostCode) -> Self {
        let sorted = |mut symbols: Vec<String>| {
            symbols.sort_unstable();
            symbols.dedup();
            symbols
        };
        let newest = python.newest.filter(|_| python.unstable.is_empty());
        Self {
            torch_stable_abi: torch.is_stable(),
            unstable_torch_symbols: sorted(torch.unstable.iter().map(|it| demangle(it)).collect()),
            abi3_since: newest.map(|(minor, _)| format!("3.{minor}")),
            unstable_python_symbols: sorted(python.unstable.clone()),
        }
    }
}

/// The files that contradict what `manifest` says of their variants. `inspected` is in order.
pub fn false_claims(manifest: &Manifest, inspected: &[InspectedMember]) -> Vec<String> {
    let mut faults = Vec::new();
    for variant in manifest.variants.iter().filter(|variant| variant.stable_abi) {
        faults.extend(variant.files.iter().filter_map(|file| {
            let at = inspected.binary_search_by_key(&&file.path, |one| &one.member.path).ok()?;
            let host = inspected[at].binary.as_ref()?.host.as_ref()?;
            Some(format!(
                "the variant {} claims torch's stable ABI, and `{}` uses {}",
                variant.name,
                file.path,
                demangle(host.torch.unstable.first()?)
            ))
        }));
    }
    faults
}
