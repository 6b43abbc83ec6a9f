//! `entry_points.txt`, from a project's scripts and entry points.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use regex::Regex;

use super::pyproject::Pyproject;

/// Nothing, if the project has none.
pub fn render(pyproject: &Pyproject) -> Result<Option<String>> {
    let project = &pyproject.project;
    let mut groups: BTreeMap<&str, _> =
        [("console_scripts", &project.scripts), ("gui_scripts", &project.gui_scripts)].into();
    let group_name = Regex::new(r"^[\w.-]+$")?;
    for (group, points) in &project.entry_points {
        if !group_name.is_match(group.get_ref()) || groups.insert(group.get_ref(), points).is_some()
        {
            let problem = pyproject.invalid(group, "this cannot name a group of entry points");
            bail!(problem.hint("use letters, digits and dots; scripts go in `[project.scripts]`"));
        }
    }
    let point_name = Regex::new(r"^[^\[\s=#;\p{Cc}][^=\p{Cc}]*$")?;
    let object = Regex::new(r"^[\w.]+( *: *[\w.]+)? *(\[[\w ,.-]*\])?$")?;
    let mut text = String::new();
    for (group, points) in groups.into_iter().filter(|(_, points)| !points.is_empty()) {
        text.extend([if text.is_empty() { "[" } else { "\n[" }, group, "]\n"]);
        let is_script = matches!(group, "console_scripts" | "gui_scripts");
        for (name, target) in points {
            if !point_name.is_match(name.get_ref()) || (is_script && name.get_ref().contains('/')) {
                bail!(pyproject.invalid(name, "this cannot name an entry point"));
            }
            if !object.is_match(target.get_ref()) || (is_script && !target.get_ref().contains(':'))
            {
                let problem = pyproject.invalid(target, "this does not name a Python object");
                bail!(problem.hint("write `package.module:function`"));
            }
            text.extend([name.get_ref(), " = ", target.get_ref(), "\n"]);
        }
    }
    Ok((!text.is_empty()).then_some(text))
}
