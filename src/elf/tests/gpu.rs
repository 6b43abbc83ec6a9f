//! GPU code as clang and its bundler really write it.

use std::io::Write;

use flate2::Compression;
use flate2::write::ZlibEncoder;

use super::BuildFolder;
use crate::elf::Binary;
use crate::fuzz;
use crate::gpu::{self, Target};

const HIP: &str = r#"
cat > k.hip <<'END'
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
__attribute__((global)) void NAME(int *out) { *out = 1; }
END
hip() { clang++ -x hip -O1 -nogpulib -nogpuinc -fPIC -c k.hip "$@"; }
code() { hip --offload-device-only --no-gpu-bundle-output --offload-arch=$1 -o $2; }
"#;

impl BuildFolder {
    fn hip(&self, script: &str) {
        self.sh(&format!("{HIP}\n{script}"));
    }

    fn targets(&self, name: &str) -> Vec<String> {
        let each = |targets: Vec<&Target>| {
            targets.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
        };
        self.inspect(name).gpu.iter().map(|code| each(code.targets().collect())).collect()
    }

    fn shortfall(&self, wanted: &str, names: &str) -> Option<String> {
        let wanted: Vec<Target> = wanted.split(' ').map(|id| id.parse().unwrap()).collect();
        let binaries: Vec<_> = names.split(' ').map(|name| (name, self.inspect(name))).collect();
        gpu::shortfall(
            &wanted,
            &binaries.iter().map(|(name, binary)| (*name, &binary.gpu[..])).collect::<Vec<_>>(),
        )
    }
}

#[test]
fn every_processor_that_clang_knows_is_read_from_its_number() {
    let folder = BuildFolder::new();
    let listed = folder.sh("clang --target=amdgcn-amd-amdhsa --print-supported-cpus");
    let processors: Vec<_> =
        listed.split_whitespace().filter(|word| word.starts_with("gfx")).collect();
    assert!(processors.len() > 50, "{listed}");
    for processor in processors {
        folder.sh(&format!(
            ": | llvm-mc -triple amdgcn-amd-amdhsa -mcpu={processor} -filetype=obj -o k.o"
        ));
        assert_eq!(folder.targets("k.o"), [processor]);
    }
}

#[test]
fn a_processor_newer_than_vbake_is_read_from_its_metadata() {
    let folder = BuildFolder::new();
    folder.hip("code gfx90a:xnack- k.co");
    let mut bytes = folder.read("k.co");
    bytes[48] = 0xf0;
    folder.write("k.co", bytes);
    assert_eq!(folder.targets("k.co"), ["gfx90a:xnack-"]);
}

#[test]
fn lone_code_objects_serve_the_targets_between_them() {
    let folder = BuildFolder::new();
    folder.hip(
        "code gfx90a:xnack+ on.co; code gfx90a:xnack- off.co; code gfx942:sramecc+ ecc.co
        code gfx9-4-generic generic.co; code '' default.co",
    );
    assert_eq!(folder.targets("ecc.co"), ["gfx942:sramecc+"]);
    assert_eq!(folder.shortfall("gfx90a gfx950", "on.co off.co generic.co"), None);
    assert_eq!(
        folder.shortfall("gfx90a", "on.co").unwrap(),
        "`on.co`: wanted gfx90a, found gfx90a:xnack+"
    );
    assert_eq!(
        folder.shortfall("gfx942", "generic.co default.co").unwrap(),
        "`default.co`: wanted gfx942, found gfx906"
    );
}

#[test]
fn every_bundle_of_a_library_must_serve_every_target() {
    for flags in ["", "--offload-compress"] {
        let folder = BuildFolder::new();
        folder.hip(&format!(
            "hip {flags} -DNAME=a --offload-arch=gfx90a --offload-arch=gfx942 -o a.o
             hip {flags} -DNAME=b --offload-arch=gfx942 -o b.o
             gcc -shared a.o b.o -o fat.so; echo 'int a;' > a.c; gcc -shared a.c -o plain.so"
        ));
        assert_eq!(folder.targets("fat.so"), ["gfx90a gfx942", "gfx942"]);
        assert_eq!(folder.shortfall("gfx942", "fat.so plain.so"), None);
        assert_eq!(
            folder.shortfall("gfx90a gfx942", "fat.so").unwrap(),
            "`fat.so`, offload bundle 2 of 2: wanted gfx90a, found gfx942"
        );
        assert_eq!(
            folder.shortfall("gfx942", "plain.so").unwrap(),
            "wanted gfx942, found no GPU code in any file"
        );
    }
}

const BUNDLER: &str = "bundle() {
    id=$1; shift
    clang-offload-bundler --type=o --bundle-align=8 --input=/dev/null --input=k.co \
      --targets=host-x86_64-unknown-linux-gnu,hipv4-amdgcn-amd-amdhsa--$id \"$@\"
}";

/// A plain bundle, and the same in each compressed format.
fn bundles(folder: &BuildFolder) -> Vec<Vec<u8>> {
    folder.hip(&format!(
        "{BUNDLER}; code gfx942 k.co; bundle gfx942 --output=plain
         for version in 2 3; do
           export COMPRESSED_BUNDLE_FORMAT_VERSION=$version; bundle gfx942 --compress --output=v$version
         done"
    ));
    let plain = folder.read("plain");
    let first = first_format(&plain, Compression::fast());
    vec![plain, first, folder.read("v2"), folder.read("v3")]
}

/// The first compressed format, which the bundler no longer writes.
fn first_format(plain: &[u8], level: Compression) -> Vec<u8> {
    let header = [&b"CCOB\x01\0\0\0"[..], &(plain.len() as u32).to_le_bytes(), &[0; 8]].concat();
    let mut bundle = ZlibEncoder::new(header, level);
    bundle.write_all(plain).unwrap();
    bundle.finish().unwrap()
}

#[test]
fn all_formats_are_read_in_a_row() {
    let folder = BuildFolder::new();
    let bundles = bundles(&folder);
    assert_eq!([bundles[2][4], bundles[3][4]], [2, 3]);
    folder.write("all", bundles.join(&[0; 5000][..]));
    assert_eq!(folder.targets("all"), ["gfx942"; 4]);
    for bundle in bundles {
        folder.write("cut", &bundle[..bundle.len() - 9]);
        assert!(folder.refusal("cut").starts_with("offload bundle 1: "));
    }
}

/// A bundle of one code object that has only `flags` and a `note`, as newer compilers label it.
fn labelled(label: &str, flags: u32, note: &str) -> Vec<u8> {
    let mut object = b"\x7fELF\x02\x01\x01\x40\x04\0\0\0\0\0\0\0\x01\0\xe0\0\x01".to_vec();
    object.resize(48, 0);
    object.extend(flags.to_le_bytes().into_iter().chain([64]));
    object.resize(64, 0);
    object.extend(note.bytes());
    let index = [1, 56 + label.len(), object.len(), label.len()].map(|n| (n as u64).to_le_bytes());
    [b"__CLANG_OFFLOAD_BUNDLE__", index.as_flattened(), label.as_bytes(), &object].concat()
}

#[test]
fn newer_triples_and_processors_are_read() {
    let folder = BuildFolder::new();
    for (triple, target, flags) in [
        ("amdgpu12.00-amd-amdhsa-", "gfx1200", 0x48),
        ("amdgcn-amd-amdhsa-unknown", "gfx942", 0x54c),
        ("amdgpu13.99-amd-amdhsa-unknown", "gfx1399", 0xf0),
        ("amdgpu12.50s-amd-amdhsa-unknown", "gfx1250-strict", 0x7eb),
        ("amdgcn-amd-amdhsa-", "gfx1250", 0x749),
        ("amdgcn-amd-amdhsa-", "gfx12-5-generic", 0x0100_075b),
    ] {
        let id = format!("{triple}-{target}");
        folder.write("k", labelled(&format!("hipv4-{id}"), flags, &id));
        assert_eq!(folder.targets("k"), [target]);
        assert_eq!(folder.shortfall(target, "k"), None);
    }
}

#[test]
fn a_false_label_is_refused() {
    let folder = BuildFolder::new();
    folder.hip(&format!("{BUNDLER}; code gfx90a k.co; bundle gfx942 --output=lie"));
    assert_eq!(
        folder.refusal("lie"),
        "offload bundle 1: the entry labelled `gfx942` holds code for gfx90a"
    );
}

#[test]
fn fuzz_offload_bundles() {
    let folder = BuildFolder::new();
    let mut samples = bundles(&folder);
    samples.push(samples.join(&[0; 40][..]));
    samples.push(folder.read("k.co"));
    // Damage to compressed bytes seldom gets past the decompressor, so some are stored instead.
    samples.push(first_format(&samples[0], Compression::none()));
    fuzz::run(&samples, |file| Binary::inspect(file).is_ok());
}
