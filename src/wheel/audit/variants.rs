//! A wheel's variants: those that `vbake.json` records, or else those that its paths suggest.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use super::members::InspectedMember;
use super::report::VariantReport;
use crate::gpu;
use crate::wheel::manifest::{self, Manifest};

/// `inspected` is in the order of its paths.
pub fn recorded(
    manifest: &Manifest,
    inspected: &[InspectedMember],
    faults: &mut Vec<String>,
) -> Vec<VariantReport> {
    let mut reports = Vec::new();
    for variant in &manifest.variants {
        let (name, torch) = (variant.name.clone(), variant.torch.clone());
        let mut report =
            VariantReport { name, torch, cxx11_abi: variant.cxx11_abi, ..VariantReport::default() };
        report.stable_abi = variant.stable_abi;
        let mut binaries = Vec::new();
        for file in &variant.files {
            let found = inspected
                .binary_search_by_key(&&file.path, |one| &one.member.path)
                .map(|at| &inspected[at]);
            // A split variant has files in both the main wheel and its device wheel.
            if found.is_err() && variant.device_wheel.is_some() {
                continue;
            }
            let Some(one) = found.ok().filter(|one| one.sha256 == Some(file.sha256)) else {
                faults.push(format!(
                    "`{}` is not the file that {} records",
                    file.path,
                    manifest::FILE_NAME
                ));
                continue;
            };
            report.add(one);
            let own = one.binary.as_ref().filter(|_| file.kind != manifest::Kind::Dependency);
            binaries.extend(own.map(|binary| (file.path.as_str(), &binary.gpu[..])));
        }
        // The code may all be in a dependency, which `bundle` need not have brought, or be split off.
        let is_split_off =
            variant.device_wheel.is_some() && report.files.len() < variant.files.len();
        let is_elsewhere = (is_split_off || !report.gpu.is_empty())
            && binaries.iter().all(|(_, codes)| codes.is_empty());
        let shortfall = match variant
            .targets()
            .iter()
            .map(|id| id.parse())
            .collect::<Result<Vec<gpu::Target>, _>>()
        {
            Ok(wanted) => gpu::shortfall(&wanted, &binaries).filter(|_| !is_elsewhere),
            Err(problem) => Some(problem.message),
        };
        faults.extend(
            shortfall.map(|shortfall| format!("the variant {}: {shortfall}", variant.name)),
        );
        reports.push(report);
    }
    reports
}

/// Other projects keep variants in folders such as `torch26` and `gfx942`, or as `_ext_2_6_0.so`.
pub fn guessed(inspected: &[InspectedMember]) -> Vec<VariantReport> {
    static VARIANT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r"/(torch[_-]?[0-9][^/]*|(?:gfx|sm_?)[0-9][^/]*)/|_([0-9]+_[0-9]+_[0-9]+)(?:\.[^/]*)?\.so$",
        )
        .expect("the pattern is valid")
    });
    let mut reports = BTreeMap::<&str, VariantReport>::new();
    for one in inspected.iter().filter(|one| one.binary.is_some()) {
        let found =
            VARIANT.captures(&one.member.path).and_then(|found| found.get(1).or(found.get(2)));
        if let Some(name) = found.map(|name| name.as_str()) {
            reports
                .entry(name)
                .or_insert_with(|| VariantReport { name: name.into(), ..VariantReport::default() })
                .add(one);
        }
    }
    reports.into_values().collect()
}

/// By torch and then by name, with numbers by their values: 2.9 before 2.10.
pub fn sort(reports: &mut [VariantReport]) {
    fn numeric(text: &str) -> Vec<(usize, Vec<u8>)> {
        let runs = text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { 0 }, run.to_vec()))
            .collect()
    }
    reports.sort_by_cached_key(|report| {
        let (torch, target) = (report.torch.as_deref(), report.name.parse::<gpu::Target>().ok());
        (torch.is_none(), torch.map(numeric), target, numeric(&report.name))
    });
}

impl VariantReport {
    fn add(&mut self, one: &InspectedMember) {
        self.files.push(one.member.path.clone());
        self.size = self.size.saturating_add(one.member.size);
        self.compressed_size = self.compressed_size.saturating_add(one.member.packed_size);
        one.binary.iter().for_each(|binary| self.gpu.add(binary));
    }
}
