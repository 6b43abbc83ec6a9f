//! `compile-cache`, with real compilers. Each script compares its objects with a plain compile's.

use std::fs;

use crate::harness::wheels::sh;
use crate::harness::{DEBIAN, Engine, Project, Report, unique};

/// `check COMPILER ARGUMENT...` compiles through the cache and past it, and compares the objects.
const CHECK: &str = r#"check() {
  "$@" -o made.o; mv made.o cached.o; PATH=${PATH#$VBAKE_COMPILER_SHIMS:} "$@" -o made.o; cmp cached.o made.o
}"#;

fn project(script: &str) -> Project {
    let definition = format!(
        r#"job "j" {{
             image = "{DEBIAN}"
             compile-cache = true
             run = ". ./check.sh; . ./make.sh"
           }}"#
    );
    let project = Project::with(definition).on(&Engine::machine());
    project.write("check.sh", CHECK).write("make.sh", script);
    project
}

/// Such as `a.c=hit b.c=miss+header`.
fn outcomes(files: &serde_json::Value) -> String {
    let describe = |file: &serde_json::Value| {
        let header = if file["precompiled_header"] == true { "+header" } else { "" };
        format!("{}={}{header}", file["file"].as_str().unwrap(), file["outcome"].as_str().unwrap())
    };
    let mut all = Vec::from_iter(files.as_array().expect("no cache was used").iter().map(describe));
    all.sort();
    all.join(" ")
}

#[track_caller]
fn build(project: &Project, flags: &str) -> String {
    let Report(report) = project.report(&format!("matrix --rebuild j {flags}"), 0);
    outcomes(&report["steps"]["j"]["compile_cache"]["files"])
}

fn two_files() -> Project {
    let project = project("for file in a b; do check gcc -g -Ifirst -Isecond -c $file.c; done");
    project
        .write("a.c", "#include <value.h>\nint a(void) { return VALUE; }\n")
        .write("b.c", "#if __has_include(<extra.h>)\nint extra;\n#endif\nint b;\n")
        .write("second/value.h", "#define VALUE 1\n");
    project
}

#[test]
fn a_file_compiles_again_exactly_when_its_object_may_differ() {
    let project = two_files();
    project
        .run("matrix --timeline ../t.html")
        .ok()
        .says("compile cache: 0 hits, 2 misses; slowest");
    assert!(project.read("../t.html").contains("<li>j: 0 hits, 2 misses"));

    // Only the columns in the debug information tell this from the file before.
    let spaced = "#include <value.h>\nint a(void) {   return VALUE; }\n";
    let flagged = project.read("make.sh").replace("-g", "-g -O2");
    let wrapper = "#!/bin/sh\nexec /usr/bin/gcc -fPIC \"$@\"\n";
    let wrapped = format!("install -m755 wrapper /usr/local/bin/gcc\n{flagged}");
    project.write("wrapper", wrapper);
    for (file, text, expected, why) in [
        ("README.md", "new", "a.c=hit b.c=hit", "2 hits, 0 misses"),
        (
            "second/value.h",
            "#define VALUE 2\n",
            "a.c=miss b.c=hit",
            "a.c: `second/value.h` changed",
        ),
        ("first/value.h", "#define VALUE 3\n", "a.c=miss b.c=hit", "`first/value.h` is newly"),
        ("second/extra.h", "", "a.c=hit b.c=miss", "preprocesses differently"),
        ("a.c", spaced, "a.c=miss b.c=hit", "a.c: `a.c` changed"),
        ("make.sh", &flagged, "a.c=miss b.c=miss", "b.c: its flags changed"),
        ("make.sh", &wrapped, "a.c=miss b.c=miss", "b.c: the compiler changed"),
    ] {
        project.write(file, text);
        assert_eq!(build(&project, ""), expected, "after an edit of {file}");
        project.run("why j").ok().says(why);
    }

    project.run("matrix --rebuild j --no-compile-cache").ok().never_says("compile cache");
    project.run("matrix --set j.compile-cache=false").ok().says("1 cached");
}

#[test]
fn a_fresh_checkout_and_store_compile_only_what_differs_from_the_shared_cache() {
    let (first, second) = (two_files(), two_files());
    let shared = format!("--result-cache type=local,dir={}", first.outside("shared").display());
    assert_eq!(build(&first, &shared), "a.c=miss b.c=miss");
    assert_eq!(build(second.write("b.c", "int other;"), &shared), "a.c=hit b.c=miss");
}

#[test]
fn a_failed_job_keeps_its_objects_and_a_damaged_or_full_cache_costs_only_time() {
    let project = two_files();
    project.write("b.c", "int b = ;").run("matrix").exits(1).says("expected expression");
    assert_eq!(build(project.write("b.c", "int b;"), ""), "a.c=hit b.c=miss");

    // In the store, with the size and time that a whole file has.
    let damage = r#"for file in $(find ../store/blobs -type f -size -20k); do
        touch -r $file ../time; printf X | dd of=$file bs=1 seek=40 conv=notrunc; touch -r ../time $file
      done"#;
    sh(&project, damage);
    assert_eq!(build(&project, ""), "a.c=miss b.c=miss");

    // In the container: first the entries, and then the folder, which takes no more files.
    let script = project.read("make.sh");
    let entries = "/tmp/vbake-compile-cache/kept/ccache";
    let overwrite = format!("find {entries} -type f -exec truncate -s -9 {{}} +");
    for harm in [overwrite, format!("rm -r {entries}; ln -s /dev/full {entries}")] {
        let found = build(project.write("make.sh", format!("{harm}\n{script}")), "");
        assert!(found.starts_with("a.c=") && !found.contains("hit"), "{found}");
    }

    // A store over its limit keeps nothing for long.
    project.write("make.sh", script).run("cache prune --max-size 1").ok();
    assert_eq!(build(&project, ""), "a.c=miss b.c=miss");
}

#[test]
fn a_job_that_cannot_have_the_cache_compiles_plainly() {
    let project = two_files().env("PIP_NO_INDEX", "1");
    project.run("matrix").ok().says("going without the compile cache: the image has no ccache");
    let project = project.env("VBAKE_CCACHE", "a.c");
    project.run("matrix --rebuild j").ok().says("VBAKE_CCACHE does not run in the image");
    super::job("compile-cache = true\nrun = \":\"").run("matrix").ok().says("no `python3`");
}

#[test]
fn a_precompiled_header_is_kept_and_used_only_where_the_object_is_the_same() {
    let project =
        project("for file in a b; do check g++ -DTORCH_EXTENSION_NAME=$file -c $file.cpp; done");
    let source = |name: &str| {
        format!("#include \"own.h\"\nint {name}(std::vector<int> &v) {{ return v[__LINE__]; }}\n")
    };
    project.write("own.h", "#pragma once\n#define API\n#include <regex>\n");
    project.write("a.cpp", source("a")).write("b.cpp", source("b"));
    assert_eq!(build(&project, ""), "a.cpp=miss b.cpp=miss+header");

    // Nothing above the include may change what the header means, or be changed by it.
    project.write("make.sh", "for file in a b c; do check g++ -c $file.cpp; done");
    project.write("b.cpp", format!("#define _GLIBCXX_ASSERTIONS\n{}", source("b")));
    let tested = "#ifndef _GLIBCXX_REGEX\n#define c before\n#endif\n";
    project.write("c.cpp", format!("{tested}{}", source("c")));
    assert_eq!(build(&project, ""), "a.cpp=miss+header b.cpp=miss c.cpp=miss");

    let headers = "/tmp/vbake-precompiled-headers";
    let script = format!(
        "dd if=/dev/zero of=$(echo {headers}/*/*.gch) bs=1M seek=9 count=9 conv=notrunc\n\
         check g++ -c a.cpp; check g++ -g -c b.cpp; grep -o 'vbake-headers-[0-9a-f]*' /proc/self/mountinfo"
    );
    project.write("make.sh", script).write("a.cpp", source("again")).write("b.cpp", source("b"));
    assert_eq!(build(&project, ""), "a.cpp=miss+header b.cpp=miss");
    let log = project.run("logs j").ok().stdout;
    let volume = log.split_whitespace().last().unwrap();
    Engine::machine().docker(&format!("volume rm {volume}")).ok();
}

/// Runs `script` on this machine as vbake would in a container, with Debian's ccache.
fn wrapped(project: &Project, script: &str) -> String {
    let wrapper = concat!(env!("CARGO_MANIFEST_DIR"), "/src/steps/compile_cache/wrapper");
    let root = project.outside("cache");
    let _ = fs::remove_file(root.join("calls.jsonl"));
    let script = format!(
        r#"mkdir -p ../cache; cp -r '{wrapper}' ../cache; {CHECK}
           /usr/bin/python3 {root:?}/wrapper begin image {root:?}/headers >&2
           (VBAKE_COMPILER_SHIMS={root:?}/bin; PATH=$VBAKE_COMPILER_SHIMS:$PATH; {script}) >&2
           /usr/bin/python3 {root:?}/wrapper end"#
    );
    outcomes(&sh(project, &script).json()["calls"])
}

#[test]
fn the_first_of_many_files_in_a_folder_has_its_header_precompiled() {
    let project = Project::new();
    for (name, header) in [("a", "regex"), ("b", "future"), ("c", "regex"), ("d", "regex")] {
        // GCC indents a line that begins with an empty macro otherwise after a precompiled header.
        let source = format!("#include <{header}>\n#define API\nAPI int {name};\n");
        project.write(format!("{name}.cpp"), source);
    }
    let found = wrapped(&project, "for file in a b c; do check g++ -c $file.cpp; done");
    assert_eq!(found, "a.cpp=miss+header b.cpp=miss c.cpp=miss+header");

    // A fresh runner has the objects but no header, and compiles too little to gain from one.
    for folder in ["cache/headers", "cache/scratch"] {
        fs::remove_dir_all(project.outside(folder)).unwrap();
    }
    project.write("a.cpp", "#include <regex>\nint edited;\n");
    assert_eq!(wrapped(&project, "check g++ -c a.cpp"), "a.cpp=miss");
}

#[test]
fn an_installed_header_that_the_script_rewrites_is_read_again() {
    let project = Project::new();
    project.write("a.c", "#include <value.h>\n");
    // Only the columns in the debug information tell the two apart.
    let script = "mkdir ../installed; for text in 'int  a;' 'int a; '; do
                    echo \"$text\" >../installed/value.h; check gcc -g -I../installed -c a.c
                  done";
    assert_eq!(wrapped(&project, script), "a.c=miss a.c=miss");
}

#[test]
fn the_inode_cache_sees_an_edit_that_keeps_size_and_time_and_ends_with_the_run() {
    let project = Project::new();
    project.write("a.c", "#include <value.h>\n");
    sh(&project, "mkdir ../cache ../installed; ln -s $(command -v ccache-conda) ../cache/ccache");
    // ccache enters a file only once it is two seconds old.
    let script = "for name in a b; do
                    echo \"int $name;\" >../installed/value.h
                    touch -d 2020-01-01 ../installed/value.h; sleep 2.1
                    check gcc -I../installed -c a.c; check gcc -I../installed -c a.c
                  done
                  ls ../cache/headers/tmp/*/inode-cache*";
    assert_eq!(wrapped(&project, script), "a.c=hit a.c=hit a.c=miss a.c=miss");
    assert_eq!(fs::read_dir(project.outside("cache/headers/tmp")).unwrap().count(), 0);
}

#[test]
fn what_matters_to_one_gpu_target_alone_is_seen() {
    let project = Project::new();
    let kernel = r#"struct dim3 { unsigned x, y, z; };
        extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
        #ifdef __gfx942__
        #include "second.h"
        #else
        #define VALUE 0
        #endif
        __attribute__((global)) void kernel(int *out) { *out = VALUE; }"#;
    project.write("k.hip", kernel).write("second.h", "#define VALUE (SIZE + 1)\n");
    let compile = |size: u32| {
        let targets = "--offload-arch=gfx90a --offload-arch=gfx942 -nogpulib -nogpuinc";
        wrapped(&project, &format!("check clang++-22 {targets} -DSIZE={size} -MD -c k.hip"))
    };
    assert_eq!([compile(1), compile(1), compile(2)], ["k.hip=miss", "k.hip=hit", "k.hip=miss"]);
    project.write("second.h", "#define VALUE (SIZE + 2)\n");
    assert_eq!(compile(2), "k.hip=miss");
}

#[test]
fn what_the_preprocessor_does_not_show_is_never_a_hit() {
    let project = Project::new();
    let once = "#pragma once\nint once;\n";
    project
        .write("embeds.c", r#"__asm__(".include \"part.s\"");"#)
        .write("covered.c", "int covered(void) { return 1; }")
        .write("copies.c", "#include \"one.h\"\n#include \"two.h\"\n")
        .write("part.s", ".byte 1\n")
        .write("one.h", once)
        .write("two.h", once);
    let script = "touch -d 2020-01-01 *.h; check gcc -c embeds.c; check gcc -c copies.c
                  rm -f covered.gcno; gcc --coverage -c covered.c; test -f covered.gcno
                  cp covered.c tmpxft_1.cudafe1.c; gcc -c tmpxft_1.cudafe1.c";
    let expected = "copies.c=miss covered.c=uncacheable embeds.c=uncacheable";
    assert_eq!(wrapped(&project, script), expected);
    project.write("part.s", ".byte 2\n").write("two.h", "#pragma once\nint twice;\n");
    assert_eq!(wrapped(&project, script), expected);
}

/// `long` notes how many of its compilers run at once, first beside `short` and then alone.
#[test]
fn a_long_job_gets_the_cores_of_a_short_one_that_ends() {
    let cores = Engine::machine().docker("info --format {{.NCPU}}").ok().stdout;
    let cores: usize = cores.trim().parse().unwrap();
    assert!(cores > 1, "there is no core to lend");
    let project = Project::with(format!(
        r#"job "j" {{
             name = which
             matrix = {{ which = ["long", "short"] }}
             image = "{DEBIAN}"
             compile-cache = true
             caches = [{{ path = "/both", id = "{both}" }}]
             timeout = "3m"
             run = ". ./${{which}}.sh"
             artifacts = ["counts"]
           }}"#,
        both = unique("both")
    ));
    let long = r#"mkdir running
        install -m755 compiler /usr/local/bin/cc
        most() { rm -f seen; seq "$MAX_JOBS" | xargs -n1 -P0 cc; sort -n seen | tail -1; }
        until [ -e /both/started ]; do sleep 0.1; done
        share=$(most)
        touch /both/measured
        until now=$(most); [ "$now" -gt "$share" ]; do :; done
        echo "$MAX_JOBS $share" >counts"#;
    let short = "touch counts /both/started; until [ -e /both/measured ]; do sleep 0.1; done";
    let project = project.on(&Engine::machine());
    project.write("long.sh", long).write("short.sh", short).write(
        "compiler",
        "#!/bin/sh\ntouch running/$1; sleep 2; ls running | wc -l >>seen; rm running/$1\n",
    );
    project.run("matrix long short").ok();
    let halves = [cores / 2, cores.div_ceil(2)].map(|share| format!("{cores} {share}\n"));
    let counts = project.read("out/long/counts");
    assert!(halves.contains(&counts), "{counts}");
}
