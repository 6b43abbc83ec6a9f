//! Every example in the README and docs/ is parsed by what it is meant for.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::harness::{Outcome, Project};

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut found = Vec::new();
    let mut pending = vec![root.join("README.md"), root.join("docs")];
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension() == Some("md".as_ref()) {
            found.push((path.clone(), fs::read_to_string(path).unwrap()));
        }
    }
    found
}

/// The fenced blocks whose opening line names exactly `language`. There must be some.
fn examples(language: &str) -> Vec<String> {
    let fence = Regex::new(&format!(r"(?ms)^```{language}\n(.*?)^```$")).unwrap();
    let blocks = |(_, page): &(PathBuf, String)| {
        fence.captures_iter(page).map(|it| it[1].to_owned()).collect::<Vec<_>>()
    };
    let found: Vec<String> = pages().iter().flat_map(blocks).collect();
    assert!(!found.is_empty(), "there is no {language} example");
    found
}

#[test]
fn definitions_load() {
    for example in examples("hcl") {
        let outcome = Project::with(&example).run("bake --print '*'");
        assert!(
            outcome.code == Some(0) && outcome.stderr.is_empty(),
            "{example}\n{}",
            outcome.stderr
        );
    }
    for fragment in examples("hcl fragment") {
        hcl_edit::parser::parse_body(&fragment)
            .unwrap_or_else(|error| panic!("{fragment}\n{error}"));
    }
}

#[test]
fn command_lines_are_accepted() {
    let command =
        Regex::new(r"(?m)^[-\s]*(?:\$ |run: )?(?:\w+=\S+ )*vbake ((?:'[^'\n]*'|[^'|>#&;\n])*)")
            .unwrap();
    let project = Project::new();
    let scripts =
        [examples("(?:sh|console)"), examples("yaml")].concat().join("\n").replace("\\\n", " ");
    let lines: Vec<_> = command.captures_iter(&scripts).collect();
    assert!(lines.len() > 20);
    for line in lines {
        // The flags before `--help` are checked, and nothing is run.
        let flags = line[1].split(" -- ").next().unwrap();
        let outcome = project.run(&format!("{flags} --help"));
        assert_eq!(outcome.code, Some(0), "{}\n{}", &line[0], outcome.stderr);
    }
}

#[test]
fn other_languages_parse() {
    let project = Project::new();
    for example in examples("json") {
        serde_json::from_str::<serde_json::Value>(&example)
            .unwrap_or_else(|error| panic!("{example}\n{error}"));
    }
    for example in examples("yaml") {
        serde_saphyr::from_str::<serde_json::Value>(&example)
            .unwrap_or_else(|error| panic!("{example}\n{error}"));
    }
    for example in examples("python") {
        Outcome::of(
            project.program("python3", "-c 'import ast, sys; ast.parse(sys.argv[1])'").arg(example),
        )
        .ok();
    }
    for example in examples("sh") {
        Outcome::of(project.program("bash", "-nc").arg(example)).ok();
    }
}

#[test]
fn links_lead_somewhere() {
    let link = Regex::new(r"\]\(([^)#: ]+)[)#]").unwrap();
    for (path, page) in pages() {
        for target in link.captures_iter(&page) {
            assert!(
                path.with_file_name(&target[1]).exists(),
                "{} links to {}",
                path.display(),
                &target[1]
            );
        }
    }
}

#[test]
fn the_reference_names_every_command_and_flag() {
    let reference =
        fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/commands.md")).unwrap();
    let project = Project::new();
    let listed = |arguments: &str, pattern: &str| -> Vec<String> {
        let help = project.run(arguments).ok().stdout;
        Regex::new(pattern).unwrap().captures_iter(&help).map(|found| found[1].to_owned()).collect()
    };
    let commands =
        listed("-h", r"(?m)^  ([a-z]+)  ").into_iter().map(|name| format!("vbake {name}"));
    let flags = listed("matrix -h", r"(?m)^  (?:-., |    )(--[a-z-]+)");
    let missing: Vec<String> =
        commands.chain(flags).filter(|name| !reference.contains(name)).collect();
    assert_eq!(missing, [""; 0]);
}
