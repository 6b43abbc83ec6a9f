//! Edited files are run, as only the dynamic linker can say that an edit is right.

use std::os::unix::fs::PermissionsExt;

use super::BuildFolder;
use crate::elf::{Edits, Symbols, edit, strip};

const SOURCES: &str = r#"
echo 'int old(void) { return 1; }' > old.c
echo 'int old(void) { return 20; }' > new.c
echo 'int gone(void) { return 300; }' > gone.c
echo 'int gone(void) { return 400; } int added(void) { return 5000; }' > added.c
echo 'V1 { global: *; };' > versions
cat > plugin.c <<'END'
#include <string.h>
int old(void), gone(void), added(void);
static char zeros[100000];
static const char *words[] = {"a", "bb", "ccc"};
int sum(int n) { return old() + gone() + added() + zeros[n] + strlen(words[n]); }
END
cat > main.c <<'END'
#include <stdio.h>
int sum(int);
char room[300000];
int main(int count, char **words) { printf("%d", sum(count) + room[count]); }
END
"#;

impl BuildFolder {
    /// Changes a copy, so that no descriptor of a file that is about to run is open for writing
    /// when another test forks.
    fn change(&self, name: &str, strips: bool, edits: &Edits) {
        self.write("draft", self.read(name));
        let file = self.open("draft");
        if strips {
            strip(&file).unwrap();
        }
        edit(&file, edits).unwrap();
        file.set_permissions(PermissionsExt::from_mode(0o755)).unwrap();
        self.sh(&format!("rm {name} && cp draft {name}"));
    }
}

fn edits_work(compiler: &str, flags: &str, runner: &str) {
    let folder = BuildFolder::new();
    folder.sh(SOURCES);
    folder.sh(&format!(
        "cc() {{ {compiler} -g -fPIC {flags} \"$@\"; }}; mkdir lib
         for name in old new gone; do
           cc -shared $name.c -Wl,--version-script=versions,-soname,lib$name.so -o lib$name.so
         done
         cc -shared added.c -o lib/libadded.so
         cc -shared plugin.c -L. -lold -lgone -Wl,--disable-new-dtags,-rpath,/nowhere -o libplugin.so
         for kind in pie no-pie; do
           cc -$kind main.c -L. -lplugin -Wl,--allow-shlib-undefined,-rpath-link,. -o $kind
         done
         mv libnew.so lib; rm libold.so libgone.so"
    ));
    let size = folder.read("libplugin.so").len();
    folder.change("libplugin.so", true, &Edits::default());
    assert!(folder.read("libplugin.so").len() < size);

    let edits = Edits {
        add_needed: vec!["libadded.so".into()],
        remove_needed: vec!["libgone.so".into()],
        replace_needed: [("libold.so".into(), "libnew.so".into())].into(),
        soname: Some("librenamed.so.1".into()),
        runpath: Some(vec!["$ORIGIN/lib".into()]),
    };
    folder.change("libplugin.so", true, &edits);
    let once = folder.read("libplugin.so");
    folder.change("libplugin.so", true, &edits);
    assert!(once == folder.read("libplugin.so"), "repeating the edits changed the file");

    let listing = folder.sh("readelf -aW libplugin.so");
    assert!(listing.contains("Library soname: [librenamed.so.1]"), "{listing}");
    assert!(listing.contains("Library runpath: [$ORIGIN/lib]"), "{listing}");
    for absent in ["readelf:", ".debug", ".symtab", "RPATH", "libgone", "libold"] {
        assert!(!listing.contains(absent), "{absent} is in {listing}");
    }

    let loads = || folder.sh("readelf -lW libplugin.so | grep -c LOAD");
    let before = loads();
    folder.change(
        "libplugin.so",
        false,
        &Edits { soname: Some("libplugin.so".into()), ..Edits::default() },
    );
    assert_eq!(loads(), before, "a second edit reuses the segment");

    for program in ["pie", "no-pie"] {
        folder.change(
            program,
            false,
            &Edits { runpath: Some(vec!["$ORIGIN".into()]), ..Edits::default() },
        );
        assert_eq!(folder.sh(&format!("{runner} ./{program}")), "5422");
        folder.change(program, true, &Edits::default());
        assert_eq!(folder.sh(&format!("{runner} ./{program}")), "5422", "stripped after its edit");
    }
    let relink =
        format!("{compiler} {flags} main.c -L. -lplugin -Wl,--allow-shlib-undefined -o relinked");
    assert_eq!(folder.sh(&format!("{relink} && LD_LIBRARY_PATH=. {runner} ./relinked")), "5422");
}

#[test]
fn edits_work_after_gnu_ld() {
    edits_work("gcc", "-fuse-ld=bfd -Wl,-z,now,-z,relro,--emit-relocs", "");
    edits_work("gcc", "-fuse-ld=bfd -Wl,-z,pack-relative-relocs,--spare-dynamic-tags=0", "");
}

#[cfg(feature = "toolchain-tests")]
#[test]
fn edits_work_after_gold_and_lld() {
    edits_work("gcc", "-fuse-ld=gold", "");
    edits_work("gcc", "-fuse-ld=lld -Wl,--hash-style=sysv", "");
}

#[cfg(feature = "toolchain-tests")]
#[test]
fn edits_work_on_arm_after_each_linker() {
    for linker in ["-fuse-ld=bfd", "-fuse-ld=gold", "-fuse-ld=lld -B/usr/lib/llvm-22/bin"] {
        edits_work("aarch64-linux-gnu-gcc", linker, "qemu-aarch64 -L /usr/aarch64-linux-gnu");
    }
}

#[test]
fn a_file_may_lose_its_last_versioned_library() {
    let folder = BuildFolder::new();
    folder.sh(SOURCES);
    folder.sh(r#"gcc -shared -fPIC gone.c -Wl,--version-script=versions -o libgone.so
        gcc -shared -fPIC added.c -o libadded.so
        echo 'int gone(void); int sum(int n) { return gone(); }' > plugin.c
        gcc -shared -fPIC -nostdlib plugin.c -L. -lgone -o libplugin.so"#);
    let (add_needed, remove_needed) = (vec!["libadded.so".into()], vec!["libgone.so".into()]);
    folder.change("libplugin.so", false, &Edits { add_needed, remove_needed, ..Edits::default() });
    assert_eq!(
        folder.sh("gcc main.c -L. -lplugin -Wl,-rpath-link,. && LD_LIBRARY_PATH=. ./a.out"),
        "400"
    );
}

#[cfg(feature = "toolchain-tests")]
#[test]
fn other_word_sizes_and_byte_orders_are_edited_too() {
    let folder = BuildFolder::new();
    folder.write("a.c", "int b(void); int a(void) { return b(); }");
    for (target, machine) in [("i686-linux-gnu", "i686"), ("powerpc64-linux-gnu", "ppc64")] {
        folder.sh(&format!(
            "clang --target={target} -g -fPIC -shared -nostdlib -fuse-ld=lld a.c -o a.so"
        ));
        folder.change(
            "a.so",
            true,
            &Edits { add_needed: vec!["libb.so".into()], ..Edits::default() },
        );
        assert_eq!(folder.host("a.so").machine, machine);
        let listing = folder.sh("readelf -aW a.so");
        assert!(listing.contains("[libb.so]") && !listing.contains("readelf:"), "{listing}");
        assert_eq!(Symbols::read(&folder.open("a.so")).unwrap().imports[0].name, "b");
    }
}

#[test]
fn a_static_program_cannot_be_relinked() {
    let folder = BuildFolder::new();
    folder
        .sh("echo 'int main() {}' > a.c; gcc -static a.c -o fixed; gcc -static-pie a.c -o movable");
    for name in ["fixed", "movable"] {
        let edits = Edits { add_needed: vec!["libb.so".into()], ..Edits::default() };
        assert_eq!(
            edit(&folder.open(name), &edits).unwrap_err().to_string(),
            "it is not dynamically linked"
        );
        folder.change(name, true, &Edits::default());
        folder.sh(&format!("./{name}"));
    }
}

#[cfg(feature = "toolchain-tests")]
#[test]
fn symbols_are_found_without_section_headers() {
    let folder = BuildFolder::new();
    folder.sh(SOURCES);
    for style in ["gnu", "sysv"] {
        folder.sh(&format!(
            "gcc -shared -fPIC plugin.c -Wl,--hash-style={style} -o a.so
            llvm-objcopy --strip-sections a.so"
        ));
        let symbols = Symbols::read(&folder.open("a.so")).unwrap();
        let mut imports: Vec<_> =
            symbols.imports.iter().map(|i| (&*i.name, i.library.as_deref())).collect();
        imports.sort();
        assert_eq!(
            imports,
            [("added", None), ("gone", None), ("old", None), ("strlen", Some("libc.so.6"))]
        );
        assert_eq!(symbols.exports, "sum\n");
    }
}
