//! Tags derived from, and checked against, binaries that are only described.

use super::{Binaries, Native, Tag};
use crate::elf::HostCode;
use crate::wheel::contents::split_extensions;

/// A library that needs each `NAME` or `NAME@VERSION`, and has each `$ORIGIN...` in its run path.
fn library(path: &str, needs: &str) -> Native {
    let mut host = HostCode { machine: "x86_64", is_library: true, ..HostCode::default() };
    let mut built_with = None;
    for need in needs.split_whitespace() {
        match need.split_once('@') {
            _ if need.starts_with('$') => host.links.runpath.push(need.into()),
            _ if need == "aarch64" => host.machine = "aarch64",
            _ if need.starts_with("Py") || need.starts_with("_Py") => host.python.add(need),
            Some(("python", abi)) => {
                host.python.add("PyLong_FromLong");
                host.python_modules.push("m".into());
                built_with = Some(abi.to_owned()).filter(|abi| !abi.is_empty());
            }
            Some((name, version)) => {
                host.links.needed.push(name.into());
                host.needed_versions.push((name.into(), version.into()));
            }
            None => host.links.needed.push(need.into()),
        }
    }
    Native {
        path: path.into(),
        host,
        role: split_extensions(path).0.into(),
        built_with,
        is_from_base: false,
    }
}

fn derive_over(base: Option<&str>, natives: &[Native]) -> String {
    let base: Option<Tag> = base.map(|tag| tag.parse().unwrap());
    let binaries = Binaries { natives, external: &[] };
    binaries
        .derive(base.as_ref(), Some(9))
        .map_or_else(|problem| problem.message, |tag| tag.to_string())
}

fn derive(natives: &[Native]) -> String {
    derive_over(None, natives)
}

fn faults(tag: &str, natives: &[Native]) -> Vec<String> {
    Binaries { natives, external: &["libdriver.so".into()] }.check(&tag.parse().unwrap()).faults
}

#[test]
fn manylinux_is_derived_only_where_the_policy_holds() {
    assert_eq!(derive(&[]), "py3-none-any");
    for (needs, platform) in [
        ("libc.so.6@GLIBC_2.2.5", "manylinux_2_17_x86_64"),
        ("libc.so.6@GLIBC_2.34 aarch64", "manylinux_2_34_aarch64"),
        ("libc.so.6@GLIBC_2.17 libstdc++.so.6@GLIBCXX_3.4.26", "manylinux_2_31_x86_64"),
        ("libc.so.6@GLIBC_ABI_DT_RELR", "manylinux_2_36_x86_64"),
        ("libmvec.so.1", "manylinux_2_24_x86_64"),
        ("libb.so $ORIGIN/../libs", "manylinux_2_17_x86_64"),
        ("libb.so", "linux_x86_64"),
        ("libc.so.6@GLIBC_PRIVATE", "linux_x86_64"),
        ("libstdc++.so.6@GLIBCXX_3.4.99", "linux_x86_64"),
        ("libtorch_cpu.so", "linux_x86_64"),
        ("libc.musl-x86_64.so.1", "linux_x86_64"),
    ] {
        let other =
            library("p/libs/libb.so", if needs.contains("aarch64") { "aarch64" } else { "" });
        assert_eq!(
            derive(&[library("p/x/a.so", needs), other]),
            format!("py3-none-{platform}"),
            "{needs}"
        );
    }
}

#[test]
fn the_python_abi_comes_from_names_and_compilers() {
    let python = |natives: &[Native]| derive(natives).replace("-manylinux_2_17_x86_64", "");
    let named =
        |stem: &str, abi: &str| library(&format!("{stem}.cpython-{abi}-x86_64-linux-gnu.so"), "");
    assert_eq!(python(&[named("a", "311")]), "cp311-cp311");
    assert_eq!(python(&[named("a", "313t")]), "cp313-cp313t");
    assert_eq!(python(&[library("a.so", "python@cp312")]), "cp312-cp312");
    assert_eq!(python(&[library("a.abi3.so", "python@")]), "cp39-abi3");
    assert_eq!(python(&[library("a.abi3.so", "python@cp311")]), "cp311-abi3");
    assert_eq!(python(&[library("a.abi3.so", ""), named("b", "312")]), "cp312-cp312");
    assert_eq!(python(&[named("a", "311"), named("a", "312")]), "cp311.cp312-cp311.cp312");
    assert_eq!(python(&[named("a", "311"), named("a", "312"), named("b", "312")]), "cp312-cp312");
    assert!(python(&[named("a", "311"), named("b", "312")]).starts_with("no Python loads both"));
    assert_eq!(
        python(&[library("a.so", "python@")]),
        "cannot tell which Python `a.so` was built for"
    );
}

#[test]
fn a_base_wheels_tag_is_only_ever_narrowed() {
    let base = Some("cp310-abi3-manylinux_2_28_x86_64");
    assert_eq!(derive_over(base, &[]), "cp310-abi3-manylinux_2_28_x86_64");
    assert_eq!(derive_over(base, &[library("a.abi3.so", "")]), "cp310-abi3-manylinux_2_28_x86_64");
    assert_eq!(
        derive_over(base, &[library("a.so", "libc.so.6@GLIBC_2.34")]),
        "cp310-abi3-manylinux_2_34_x86_64"
    );
    assert_eq!(
        derive_over(base, &[library("a.so", "libc10.so python@cp311")]),
        "cp311-cp311-linux_x86_64"
    );
    assert_eq!(
        derive_over(Some("py2.py3-none-any"), &[library("a.so", "")]),
        "py2.py3-none-manylinux_2_17_x86_64"
    );
}

#[test]
fn a_false_tag_is_explained() {
    let plugin = |needs| [library("p/a.so", needs)];
    assert_eq!(
        faults("py3-none-any", &plugin("")),
        ["`p/a.so` is x86_64 Linux code, and the tag says `any`"]
    );
    assert_eq!(
        faults("py3-none-manylinux2014_x86_64", &plugin("libc.so.6@GLIBC_2.28")),
        ["`p/a.so` needs GLIBC_2.28, which `manylinux2014_x86_64` lacks; manylinux_2_28 has it"]
    );
    assert_eq!(
        faults("py3-none-manylinux_2_28_x86_64", &plugin("libssl.so.3 libtorch.so libdriver.so")),
        [
            "`p/a.so` needs libssl.so.3, which is neither in the wheel nor part of `manylinux_2_28_x86_64`"
        ]
    );
    assert_eq!(
        faults("cp312-cp312-linux_x86_64", &plugin("python@cp311")),
        ["`p/a.so` is built for cp311, and the tag says `cp312-cp312`"]
    );
    assert_eq!(faults("py3-none-linux_x86_64", &plugin("python@")).len(), 1);
    assert_eq!(faults("py3-none-musllinux_1_2_x86_64", &plugin("libc.so.6")).len(), 1);
    assert_eq!(
        faults("py3-none-manylinux_2_28_x86_64", &plugin("libx.so $ORIGIN/../other/lib")),
        [""; 0]
    );
}

#[test]
fn the_oldest_python_is_read_from_its_range() {
    assert_eq!(
        [">=3.9", ">3.9.2,<4", "~=3.10", ">=2.7", "<4"].map(super::oldest_python),
        [Some(9), Some(9), Some(10), None, None]
    );
}

#[test]
fn each_stable_abi_is_promised_only_where_it_loads() {
    let natives = |names: &str| Vec::from_iter(names.split(' ').map(|name| library(name, "")));
    for (names, expected) in [
        ("a.abi3t.so", "cp315-abi3.abi3t"),
        ("a.abi3t-x86_64-linux-gnu.so", "cp315-abi3.abi3t"),
        ("a.abi3-x86_64-linux-gnu.so", "cp315-abi3"),
        ("a.abi3t.so b.abi3.so", "cp315-abi3"),
        ("a.abi3t.so b.cpython-315t-x86_64-linux-gnu.so", "cp315-cp315t"),
    ] {
        let tag = derive(&natives(names));
        assert_eq!(tag, format!("{expected}-manylinux_2_17_x86_64"));
        assert_eq!(faults(&tag, &natives(names)), [""; 0]);
    }
    for (tag, name) in [("cp315-abi3t", "a.abi3.so"), ("cp314-abi3", "a.abi3t.so")] {
        assert_eq!(faults(&format!("{tag}-linux_x86_64"), &natives(name)).len(), 1, "{tag}");
    }
    let linked = library("a.abi3.so", "libpython3.11.so.1.0");
    assert_eq!(derive(&[linked]), "cp311-cp311-linux_x86_64");
    let base = Some("cp315-abi3.abi3t-linux_x86_64");
    assert_eq!(derive_over(base, &natives("a.abi3.so")), "cp315-abi3-linux_x86_64");
}

#[test]
fn only_torchs_and_the_gpus_libraries_are_external() {
    let faults = |needs| faults("py3-none-manylinux_2_28_x86_64", &[library("a.so", needs)]).len();
    assert_eq!(faults("libgomp.so.1 libcusparse.so.12 libcudnn.so.9 libMIOpen.so.1"), 0);
    assert_eq!(faults("librocksdb.so.8 libcurl.so.4"), 2);
}

#[test]
fn a_stable_abi_is_proven_from_symbols_and_needed_libraries() {
    for (name, needs, derived, fault) in [
        ("a.abi3.so", "python@cp311 libpython3.so", "cp311-abi3", None),
        ("a.abi3t.so", "python@cp315t", "cp315-abi3.abi3t", None),
        ("a.abi3.so", "python@ PyType_GetName", "cp311-abi3", None),
        ("a.abi3.so", "python@ PyDict_GetItemRef", "cp313-abi3", Some("only from Python 3.13 on")),
        ("a.abi3.so", "python@cp311 PyCode_New", "cp311-cp311", Some("uses PyCode_New, which")),
        ("a.so", "python@cp311 _PyObject_GetDictPtr", "cp311-cp311", Some("_PyObject_GetDictPtr")),
        ("a.abi3.so", "python@cp312 libtorch_python.so", "cp312-cp312", Some("libtorch_python")),
        ("a.abi3.so", "python@cp313t", "cp313-cp313t", Some("the free-threaded cp313t")),
        ("a.so", "python@cp314t", "cp314-cp314t", Some("the free-threaded cp314t")),
    ] {
        let natives = [library(name, needs)];
        let tag = derive(&natives);
        assert_eq!(tag.rsplit_once('-').unwrap().0, derived, "{name} {needs}");
        assert_eq!(faults(&tag, &natives), [""; 0]);
        if let Some(fault) = fault {
            let found = faults("cp311-abi3-linux_x86_64", &natives);
            assert!(found[0].contains(fault), "{found:?}");
        }
    }
    let with_definition = [library("a.abi3t.so", "python@cp315 PyModuleDef_Init")];
    assert!(derive(&with_definition).starts_with("cp315-cp315-"));
    assert!(faults("cp315-abi3t-linux_x86_64", &with_definition)[0].contains("needs the GIL"));
}
