//! Finds what each entry of `artifacts` matches in the container, and where that goes.

use std::path::{Path, PathBuf};

use anyhow::Result;
use globset::GlobBuilder;

use crate::bakefile::Artifact;
use crate::engine::capture::capture;
use crate::engine::host::{Command, Container};
use crate::error::Problem;
use crate::paths::name_of;
use crate::steps::artifact_checks::Copied;
use crate::steps::container::{PathMapping, download};
use crate::steps::step::Step;

const WILDCARDS: [char; 3] = ['*', '?', '['];

/// Prints each pattern's matches and then an empty one, all ended by NUL. A folder ends in `/`.
/// With `IFS` empty, the unquoted word is expanded as a glob and in no other way.
const EXPAND: &str = r#"
IFS=
for pattern; do
  for match in $pattern; do
    if [ -d "$match" ]; then printf '%s/\0' "$match"
    elif [ -e "$match" ] || [ -L "$match" ]; then printf '%s\0' "$match"
    fi
  done
  printf '\0'
done
"#;

const LIST_BELOW: &str = r#"[ ! -d "$1" ] || find -L "$1" ! -type d -print0"#;

/// The files of each entry, at their paths in the result.
pub(super) async fn collect<'a>(
    step: &Step,
    container: &dyn Container,
    entries: &'a [Artifact],
) -> Result<Vec<Copied<'a>>> {
    step.reporter.activity("copying its artifacts out");
    let mut collected = Vec::new();
    for (entry, matches) in entries.iter().zip(expand(container, entries).await?) {
        if matches.is_empty() && !entry.optional {
            return Err(step.blame("artifacts", missing(entry, container)).into());
        }
        let wanted = matches.iter().map(|found| PathMapping {
            from: absolute(container, found),
            to: place(entry, found, matches.len()),
        });
        let sources: Vec<_> = wanted.collect();
        let files = download(step.store(), container, sources.clone()).await;
        let files = files.map_err(|error| step.blame("artifacts", Problem::flatten(&error)))?;
        collected.push(Copied { entry, files, sources });
    }
    Ok(collected)
}

async fn expand(container: &dyn Container, entries: &[Artifact]) -> Result<Vec<Vec<String>>> {
    if entries.is_empty() {
        return Ok(Vec::new());
    }
    let listed =
        list(container, Command::script(EXPAND, entries.iter().map(|entry| &entry.from))).await?;
    let mut names = listed.split('\0');
    let mut matches = Vec::new();
    for entry in entries {
        let mut found: Vec<String> =
            names.by_ref().take_while(|name| !name.is_empty()).map(Into::into).collect();
        if entry.from.contains("**") {
            found = expand_deep(container, &entry.from).await?;
        }
        matches.push(found);
    }
    Ok(matches)
}

/// The shell has no `**`, so the files below the pattern's fixed start are matched here.
async fn expand_deep(container: &dyn Container, pattern: &str) -> Result<Vec<String>> {
    let pattern =
        if pattern.starts_with(['/', '.']) { pattern.into() } else { format!("./{pattern}") };
    let fixed = &pattern[..pattern.find(WILDCARDS).unwrap_or_default()];
    let folder = &fixed[..fixed.rfind('/').map_or(0, |slash| slash + 1)];
    let glob = GlobBuilder::new(&pattern).literal_separator(true).build()?.compile_matcher();
    let listed = list(container, Command::script(LIST_BELOW, [folder])).await?;
    Ok(listed.split_terminator('\0').filter(|path| glob.is_match(path)).map(Into::into).collect())
}

async fn list(container: &dyn Container, command: Command) -> Result<String> {
    let listed = capture(container, command).await?.success("list the artifacts")?;
    String::from_utf8(listed).map_err(|_| anyhow::anyhow!("the name of an artifact is not UTF-8"))
}

fn absolute(container: &dyn Container, found: &str) -> String {
    let path: PathBuf = Path::new(container.workdir()).join(found).components().collect();
    path.to_string_lossy().into_owned()
}

/// Where one of an entry's `count` matches goes. A folder's `found` ends in `/`.
fn place(entry: &Artifact, found: &str, count: usize) -> String {
    let name = name_of(found.trim_end_matches('/'));
    let name = if matches!(name, "." | "..") { "" } else { name };
    let Some(to) = entry.to.as_deref() else { return name.to_owned() };
    let is_rename = match (entry.from.contains(WILDCARDS), to) {
        // For a glob, `to` is a folder, unless it reads as the name of its one match.
        (true, _) => count == 1 && !to.ends_with('/') && Path::new(to).extension().is_some(),
        // A folder's contents go to the top.
        (false, "." | "./") => found.ends_with('/'),
        (false, _) => !to.ends_with('/'),
    };
    let whole = if is_rename { to.to_owned() } else { format!("{to}/{name}") };
    whole.split('/').filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/")
}

fn missing(entry: &Artifact, container: &dyn Container) -> Problem {
    let message = format!("its script succeeded, but left no artifact `{}`", entry.from);
    Problem::failed(message).hint(format!(
        "paths are relative to `{}`; if it may be absent, write `{{ from = ..., optional = true }}`",
        container.workdir()
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn to_is_a_name_or_a_folder() {
        for (from, to, found, count, expected) in [
            ("build/a.so", None, "build/a.so", 1, "a.so"),
            ("build/a.so", Some("lib/b.so"), "build/a.so", 1, "lib/b.so"),
            ("build/a.so", Some("lib/"), "build/a.so", 1, "lib/a.so"),
            ("build/a.so", Some("."), "build/a.so", 1, "a.so"),
            ("build", Some("./"), "build/", 1, ""),
            ("build/.", None, "build/./", 1, ""),
            ("*.so", Some("lib"), "a.so", 1, "lib/a.so"),
            ("a-*.so", Some("a.so"), "a-1.so", 1, "a.so"),
            ("*.so", Some("x.libs"), "a.so", 2, "x.libs/a.so"),
        ] {
            let entry =
                Artifact { from: from.into(), to: to.map(Into::into), ..Artifact::default() };
            assert_eq!(place(&entry, found, count), expected, "{from} to {to:?}");
        }
    }
}
