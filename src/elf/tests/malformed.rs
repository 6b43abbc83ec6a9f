//! Files that tools have been seen to break, and files broken at random.

use super::BuildFolder;
use crate::elf::file::Elf;
use crate::elf::header::{PT_DYNAMIC, PT_LOAD, PT_PHDR, Segment};
use crate::elf::{Binary, Edits, Symbols, edit, strip};
use crate::fuzz;

const LIBRARY: &str = "int puts(const char *); int hello(void) { return puts(\"hello\"); }";

/// The refusal of a library whose last segment of `kind` has had `damage` done to it.
fn refusal_after(kind: u32, damage: impl Fn(&mut Segment)) -> String {
    let folder = BuildFolder::new();
    folder.write("a.c", LIBRARY);
    folder.sh("gcc -shared -fPIC -fuse-ld=lld a.c -o a.so");
    let file = folder.open("a.so");
    let Elf { header, mut segments, .. } = Elf::open(&file).unwrap();
    damage(segments.iter_mut().rfind(|segment| segment.kind == kind).unwrap());
    let mut table = header.format.encoder();
    segments.iter().for_each(|segment| segment.encode(&mut table));
    std::os::unix::fs::FileExt::write_all_at(&file, &table.bytes, header.segments_offset).unwrap();
    folder.refusal("a.so")
}

#[cfg(feature = "toolchain-tests")]
#[test]
fn each_broken_rule_is_named() {
    let past_the_end =
        refusal_after(PT_LOAD, |load| (load.file_size, load.memory_size) = (1 << 20, 1 << 20));
    assert_eq!(past_the_end, "segment 4 (PT_LOAD) runs past the end of the file");
    assert_eq!(
        refusal_after(PT_PHDR, |table| table.address = 1 << 30),
        "PT_PHDR lies outside every PT_LOAD segment"
    );
    assert!(
        refusal_after(PT_LOAD, |load| load.offset += 8).contains("(PT_LOAD) is not page-aligned")
    );
    assert_eq!(
        refusal_after(PT_LOAD, |load| load.address %= 4096),
        "its PT_LOAD segments overlap or are out of order"
    );
    assert_eq!(
        refusal_after(PT_DYNAMIC, |table| table.file_size = 32),
        "the dynamic section does not end with DT_NULL"
    );
}

#[test]
fn a_file_named_like_a_library_must_be_one() {
    let folder = BuildFolder::new();
    folder.write("a.c", LIBRARY);
    folder.sh("gcc -shared -fPIC a.c -o a.so; head -c 5000 a.so > cut.so; : > empty.so.1; echo hello > text.co");
    assert_eq!(folder.refusal("cut.so"), "the section header table runs past the end of the file");
    assert_eq!(folder.refusal("empty.so.1"), "it is empty");
    assert_eq!(folder.refusal("text.co"), "it is not an ELF file");
    assert!(Binary::inspect_named(&folder.open("a.c"), "a.so.txt").unwrap().is_none());
}

#[test]
fn object_files_and_debug_data_are_not_host_code() {
    let folder = BuildFolder::new();
    folder.write("a.c", LIBRARY);
    folder
        .sh("gcc -g -c -fPIC a.c; gcc -shared a.o -o a.so; objcopy --only-keep-debug a.so a.debug");
    assert!(folder.inspect("a.o").host.is_none() && folder.inspect("a.debug").host.is_none());
}

#[cfg(feature = "toolchain-tests")]
#[test]
fn only_a_library_with_nothing_in_it_is_empty() {
    let folder = BuildFolder::new();
    let constructor = "static int n; __attribute__((constructor)) static void start(void) { n++; }";
    for linker in ["bfd", "gold", "lld"] {
        for (source, is_empty) in [("", true), (LIBRARY, false), (constructor, false)] {
            folder.write("a.c", source);
            folder.sh(&format!("gcc -shared -fPIC -fuse-ld={linker} a.c -o a.so"));
            assert_eq!(folder.host("a.so").is_empty, is_empty, "{linker}: {source}");
        }
    }
}

#[test]
fn a_need_for_a_newer_x86_is_seen() {
    let folder = BuildFolder::new();
    folder.write("a.c", LIBRARY);
    folder.sh("gcc -shared -fPIC a.c -o any.so; gcc -shared -fPIC -fcf-protection -Wl,-z,x86-64-v3 a.c -o new.so");
    assert_eq!((folder.host("any.so").x86_level, folder.host("new.so").x86_level), (None, Some(3)));
}

#[cfg(feature = "toolchain-tests")]
#[test]
fn fuzz_elf() {
    let folder = BuildFolder::new();
    folder.write("a.c", LIBRARY);
    folder.sh("echo 'V1 { global: *; };' > versions; echo 'int main() {}' > main.c
        gcc -g -shared -fPIC -fuse-ld=lld a.c -Wl,--version-script=versions,-rpath,/a -o 0
        gcc -shared -fPIC a.c -Wl,-z,noseparate-code,-z,norelro,-z,x86-64-v2,--emit-relocs -o 1
        gcc -fuse-ld=lld main.c -o 2
        clang --target=i686-linux-gnu -fPIC -shared -nostdlib -fuse-ld=lld a.c -o 3
        llvm-objcopy --strip-sections 1 4; cp 0 5");
    let edits = Edits {
        add_needed: vec!["libb.so".into()],
        remove_needed: vec!["libc.so.6".into()],
        runpath: Some(vec!["$ORIGIN".into()]),
        ..Edits::default()
    };
    edit(&folder.open("5"), &Edits { soname: Some("liba.so".into()), ..Edits::default() }).unwrap();
    let samples: Vec<_> = (0..6).map(|name| folder.read(&name.to_string())).collect();
    fuzz::run(&samples, |file| {
        let is_read = Binary::inspect(file).is_ok() & Symbols::read(file).is_ok();
        is_read & strip(file).is_ok() & edit(file, &edits).is_ok()
    });
}
