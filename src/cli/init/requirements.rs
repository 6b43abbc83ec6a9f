//! Guesses what a setup.py project needs from pip, from the lists that it writes out in full.

use std::collections::BTreeSet;

use regex::Regex;

use super::sources::Sources;

/// What the image has already. Its torch must stay the one that the job declares.
const INSTALLED: [&str; 4] = ["torch", "pip", "setuptools", "wheel"];

pub fn guess(sources: &Sources, tests: Option<&str>) -> Vec<String> {
    let mut found = in_pyproject(&sources.text("pyproject.toml"));
    found.extend(in_setup_script(&sources.text("setup.py")));
    found.extend(in_setup_cfg(&sources.text("setup.cfg")));
    found.extend(sources.text("requirements.txt").lines().map(str::to_owned));
    // Without it, torch compiles one file at a time.
    found.push("ninja".into());
    if let Some(tests) = tests {
        found.push("pytest".into());
        if super::setup::TEST_SETTINGS.iter().any(|file| sources.text(file).contains("--cov")) {
            found.push("pytest-cov".into());
        }
        let uses_torch_helpers =
            |file: &String| sources.text(file).contains("torch.testing._internal");
        if sources.python_files(tests).iter().any(uses_torch_helpers) {
            found.extend(["expecttest".into(), "numpy".into()]);
        }
    }
    // Options, paths and addresses would mean nothing in the image.
    let named = Regex::new(r"^([A-Za-z0-9][\w.-]*)\s*($|[\[(<>=!~;])").expect("it is valid");
    let wanted = |line: &String| {
        let line = line.split(['#', '\\']).next()?.trim();
        let name = named.captures(line)?[1].to_ascii_lowercase();
        (!INSTALLED.contains(&name.as_str())).then(|| line.to_owned())
    };
    found.iter().filter_map(wanted).collect::<BTreeSet<_>>().into_iter().collect()
}

fn in_pyproject(text: &str) -> Vec<String> {
    let table: toml::Table = toml::from_str(text).unwrap_or_default();
    let lists = [("build-system", "requires"), ("project", "dependencies")];
    let lists = lists.iter().filter_map(|(name, key)| table.get(*name)?.get(key)?.as_array());
    lists.flatten().filter_map(|item| item.as_str().map(str::to_owned)).collect()
}

fn in_setup_script(text: &str) -> Vec<String> {
    const STRING: &str = r#""([^"\n]*)"|'([^'\n]*)'|#.*"#;
    let list = format!(r"(?i)\b(?:install|setup)_requires\s*=\s*\[(?:{STRING}|[\s,])*\]");
    let [list, string] = [&list, STRING].map(|it| Regex::new(it).expect("it is valid"));
    let strings = list.find_iter(text).flat_map(|list| string.captures_iter(list.as_str()));
    strings.filter_map(|it| Some(it.get(1).or(it.get(2))?.as_str().to_owned())).collect()
}

fn in_setup_cfg(text: &str) -> Vec<String> {
    let list = Regex::new(r"(?m)^(?:install|setup)_requires *=(.*(?:\n[ \t].*)*)");
    let list = list.expect("it is valid");
    let lists = list.captures_iter(text).filter_map(|it| it.get(1));
    lists.flat_map(|list| list.as_str().lines()).map(str::to_owned).collect()
}
