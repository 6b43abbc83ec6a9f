//! Holds the architecture: imports go one way, and only `cli` reads the process's environment.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// A module may import from the rows below its own.
const ROWS: &[&[&str]] = &[
    &["cli"],
    &["scaffold", "steps", "ui"],
    &["buildx", "fleet"],
    &["changes", "download", "patch", "publish", "schedule"],
    &["event", "store"],
    &["plan"],
    &["bakefile", "engine", "imagetools", "wheel"],
    &["elf", "files", "hcl", "registry"],
    &["gpu"],
    &["atomic", "blocking", "digest", "environment", "network", "once", "paths", "region", "units"],
    &["error", "fuzz"],
];

/// Each source file with its module and its code.
fn sources() -> Vec<(PathBuf, String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut found = Vec::new();
    let mut pending = vec![root.clone()];
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension() == Some("rs".as_ref()) {
            let top = Path::new(path.strip_prefix(&root).unwrap().iter().next().unwrap());
            let module = top.file_stem().unwrap().to_str().unwrap().to_owned();
            found.push((path.clone(), module, fs::read_to_string(path).unwrap()));
        }
    }
    found.retain(|(_, module, _)| module != "lib" && module != "main");
    found
}

fn row(module: &str) -> usize {
    ROWS.iter()
        .position(|row| row.contains(&module))
        .unwrap_or_else(|| panic!("`{module}` has no row"))
}

#[test]
fn imports_go_down_the_rows() {
    let import = Regex::new(r"\bcrate::(?:(\w+)|\{([^;]*)\};)").unwrap();
    let mut upward = Vec::new();
    for (path, module, code) in sources() {
        for found in import.captures_iter(&code) {
            let listed = found.get(1).or(found.get(2)).unwrap().as_str().split(',');
            let imported = listed.map(|name| name.trim().split("::").next().unwrap());
            let is_upward =
                |name: &&str| !name.is_empty() && *name != module && row(name) <= row(&module);
            upward.extend(
                imported.filter(is_upward).map(|name| format!("{} imports {name}", path.display())),
            );
        }
    }
    assert_eq!(upward, [""; 0]);
}

#[test]
fn the_process_environment_is_read_in_one_place() {
    let read = Regex::new(r"\benv::(var|current_dir)").unwrap();
    let is_reader = |(path, module, code): &(PathBuf, String, String)| {
        let is_test = path.to_str().unwrap().ends_with("tests.rs") || module == "fuzz";
        module != "environment"
            && !is_test
            && read.is_match(code.split("#[cfg(test)]\nmod tests {").next().unwrap())
    };
    let readers: Vec<PathBuf> =
        sources().into_iter().filter(is_reader).map(|(path, ..)| path).collect();
    assert!(readers.is_empty(), "{readers:?}");
}
