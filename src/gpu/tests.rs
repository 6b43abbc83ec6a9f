//! The CUDA reader, on what nvcc 12 and 13 wrote. `scripts/gpu samples` makes those files.

use std::io::Write;
use std::path::Path;

use anyhow::Result;

use super::{Code, Target, begins, partial_targets, read_file, read_object, shortfall};
use crate::fuzz;
use crate::region::Region;

const ALL_TARGETS: &str = "sm_80 compute_80 sm_90a compute_90a sm_100f sm_120";
const FATBINS: [&str; 6] = ["12-plain", "12-lz4", "13-plain", "13-lz4", "13-zstd", "13-concat"];

fn sample(name: &str) -> Vec<u8> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/gpu/samples");
    let name = if name.contains('.') { name.to_owned() } else { format!("{name}.fatbin") };
    fs_err::read(folder.join(name)).unwrap()
}

fn read_from(file: &std::fs::File) -> Result<Vec<Code>> {
    let region = Region::whole(file)?;
    match begins(&region.head(32)?) {
        true => read_file(region),
        false => Ok(Vec::from_iter(read_object(region)?)),
    }
}

fn read(bytes: &[u8]) -> Result<Vec<Code>> {
    let mut file = tempfile::tempfile()?;
    file.write_all(bytes)?;
    read_from(&file)
}

/// The samples of these names, as a linker would join them.
fn linked(names: &str) -> Vec<Code> {
    read(&Vec::from_iter(names.split(' ').map(sample)).join(&[0; 24][..])).unwrap()
}

fn targets(names: &str) -> Vec<Target> {
    names.split(' ').map(|name| name.parse().unwrap()).collect()
}

fn found_in(name: &str) -> Vec<Target> {
    let mut found = Vec::from_iter(linked(name).iter().flat_map(Code::targets).cloned());
    found.sort();
    found
}

#[test]
fn every_kind_of_fatbin_gives_the_same_targets() {
    for name in FATBINS {
        assert_eq!(found_in(name), targets(ALL_TARGETS), "{name}");
    }
    assert_eq!(linked(&FATBINS.join(" ")).len(), FATBINS.len());
    assert_eq!(found_in("13-lto"), []);
}

#[test]
fn a_lone_file_names_its_target_with_the_suffix() {
    for (name, target) in [
        ("12-sm_90a.cubin", "sm_90a"),
        ("12-sm_100f.cubin", "sm_100f"),
        ("13-sm_90a.cubin", "sm_90a"),
        ("13-sm_100f.cubin", "sm_100f"),
        ("13-sm_90a.ptx", "compute_90a"),
    ] {
        assert_eq!(found_in(name), targets(target), "{name}");
    }
}

#[test]
fn each_declared_target_has_to_be_there_as_it_is_written() {
    let codes = linked("13-empty 13-zstd");
    let check = |wanted| shortfall(&targets(wanted), &[("a.so", &codes[..])]);
    assert_eq!(check(ALL_TARGETS), None);
    let found = ALL_TARGETS.replace(' ', ", ");
    // sm_75 is the target of the cubin that has no kernel.
    for wrong in ["sm_75", "sm_86", "sm_90", "sm_120a", "compute_120"] {
        assert_eq!(check(wrong).unwrap(), format!("wanted {wrong}, found {found}"));
    }
    assert_eq!(
        check("gfx942").unwrap(),
        format!("wanted gfx942, found sm_75, compute_75, {found}")
    );
    assert_eq!(shortfall(&targets("sm_75"), &[("a.so", &linked("13-empty")[..])]), None);
    assert_eq!(
        shortfall(&targets("sm_80"), &[("a.so", &[][..])]).unwrap(),
        "wanted sm_80, found no GPU code in any file"
    );
}

#[test]
fn a_target_that_only_some_sources_have_is_shown_and_accepted() {
    let (wanted, codes) = (targets("sm_80 sm_90a"), linked("13-empty 12-plain 13-sm_80"));
    assert_eq!(shortfall(&wanted, &[("a.so", &codes[..])]), None);
    assert_eq!(
        partial_targets(&wanted, "a.so", &codes).unwrap(),
        "`a.so` has 2 fatbins with kernels: sm_90a in 1"
    );
    assert_eq!(partial_targets(&wanted, "a.so", &linked("13-empty 13-zstd")), None);
}

#[test]
fn damage_is_named() {
    let refusal = |bytes: &[u8]| format!("{:#}", read(bytes).unwrap_err());
    for name in FATBINS {
        let bytes = sample(name);
        let cut = refusal(&[&bytes[..], &bytes[..bytes.len() - 9]].concat());
        assert!(cut.starts_with("fatbin 2: it is cut short: "), "{name}: {cut}");
    }
    let changed = |name, offset: usize, value| {
        let mut bytes = sample(name);
        bytes[offset] = value;
        refusal(&bytes)
    };
    assert_eq!(
        changed("13-plain", 16 + 28, 90),
        "fatbin 1: entry 1: it is labelled sm_90, and holds code for sm_80"
    );
    assert!(changed("13-zstd", 16 + 64, 0).starts_with("fatbin 1: entry 1: cannot unpack it"));
    assert!(changed("12-lz4", 16 + 58, 1).ends_with("does not unpack to the size that it states"));
    assert_eq!(refusal(&sample("12-sm_90a.cubin")[..900]), "its cubin is cut short");
}

#[test]
fn fuzz_cuda_code() {
    let others = ["12-sm_90a.cubin", "13-sm_100f.cubin", "13-sm_90a.ptx", "13-lto"];
    let mut samples = Vec::from_iter(FATBINS.into_iter().chain(others).map(sample));
    samples.push([sample("13-concat"), sample("12-lz4")].join(&[0; 8][..]));
    fuzz::run(&samples, |file| read_from(file).is_ok());
}
