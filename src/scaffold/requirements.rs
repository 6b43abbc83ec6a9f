//! Finds the requirements that a project writes out in full. Those that it computes are not seen.

use std::collections::BTreeSet;

use super::pattern;
use super::project::Project;
use super::sources::Sources;

const TEST_SETTINGS: [&str; 4] = ["pyproject.toml", "pytest.ini", "setup.cfg", "tox.ini"];
const TEST_GROUPS: [&str; 3] = ["test", "tests", "testing"];

pub fn of_package(sources: &Sources, pyproject: &toml::Table) -> Vec<String> {
    let mut found = listed(pyproject, "project", "dependencies");
    found.extend(in_setup_script(&sources.text("setup.py"), r"\binstall_requires\s*="));
    found.extend(in_setup_cfg(&sources.text("setup.cfg"), "install_requires"));
    found
}

pub fn of_tests(sources: &Sources, project: &Project, folder: &str) -> Vec<String> {
    let pyproject = &project.pyproject;
    let extras = pyproject.get("project").and_then(toml::Value::as_table);
    let mut found = vec!["pytest".to_owned()];
    for group in TEST_GROUPS {
        found.extend(extras.into_iter().flat_map(|it| listed(it, "optional-dependencies", group)));
        found.extend(listed(pyproject, "dependency-groups", group));
        let files = [
            "requirements-@.txt",
            "@-requirements.txt",
            "@/requirements.txt",
            "requirements/@.txt",
        ];
        for file in files {
            found.extend(sources.text(&file.replace('@', group)).lines().map(str::to_owned));
        }
    }
    let start = r#"(?i)\btests?_requires?\s*=|["']test(?:s|ing)?["']\s*:"#;
    found.extend(in_setup_script(&sources.text("setup.py"), start));
    found.extend(in_setup_cfg(&sources.text("setup.cfg"), "tests_require|test|tests|testing"));
    if TEST_SETTINGS.iter().any(|file| sources.text(file).contains("--cov")) {
        found.push("pytest-cov".into());
    }
    let uses_torch_helpers = |file: &String| sources.text(file).contains("torch.testing._internal");
    if sources.python_files(folder).iter().any(uses_torch_helpers) {
        found.extend(["expecttest".into(), "numpy".into()]);
    }
    // Options, paths and addresses would mean nothing in the container, and torch is settled.
    let named = pattern(r"^([A-Za-z0-9][\w.-]*)\s*($|[\[(<>=!~;])");
    let wanted = |line: &String| {
        let line = line.split(['#', '\\']).next()?.trim();
        (!named.captures(line)?[1].eq_ignore_ascii_case("torch")).then(|| line.to_owned())
    };
    found.iter().filter_map(wanted).collect::<BTreeSet<_>>().into_iter().collect()
}

pub fn listed(parent: &toml::Table, table: &str, key: &str) -> Vec<String> {
    let list = parent.get(table).and_then(|table| table.get(key)?.as_array());
    list.into_iter().flatten().filter_map(|item| item.as_str().map(str::to_owned)).collect()
}

/// The strings of each list that follows a match of `start`.
fn in_setup_script(text: &str, start: &str) -> Vec<String> {
    const STRING: &str = r#""([^"\n]*)"|'([^'\n]*)'|#.*"#;
    let (list, string) = (format!(r"(?:{start})\s*\[((?:{STRING}|[\s,])*)\]"), pattern(STRING));
    let lists: Vec<_> = pattern(&list).captures_iter(text).filter_map(|it| it.get(1)).collect();
    let strings = lists.iter().flat_map(|list| string.captures_iter(list.as_str()));
    strings.filter_map(|it| Some(it.get(1).or(it.get(2))?.as_str().to_owned())).collect()
}

fn in_setup_cfg(text: &str, keys: &str) -> Vec<String> {
    let list = pattern(&format!(r"(?m)^(?:{keys}) *=(.*(?:\n[ \t].*)*)"));
    let lists = list.captures_iter(text).filter_map(|it| it.get(1));
    lists.flat_map(|list| list.as_str().lines()).map(str::to_owned).collect()
}
