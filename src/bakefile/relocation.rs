//! Contexts that are not relative to the working directory: those of a remote definition, and
//! those that `BUILDX_BAKE_FILE_RELATIVE_PATHS` makes relative to their file.

use super::settings::Settings;
use super::{Remote, is_remote};
use crate::error::Place;
use crate::files::clean_path;
use crate::hcl::Value;

/// Makes a block's `contexts` relative to its file, and its `context` to that of `origin`.
pub fn rebase(settings: &mut Settings, block: &Place, origin: &Place) {
    if let Some(context) = settings.text("context").map(|context| beside(origin, context)) {
        settings.set("context", context);
    }
    if let Some(contexts) = settings.get("contexts").and_then(|contexts| contexts.value.entries()) {
        let rebased = contexts
            .iter()
            .map(|(key, path)| (key.clone(), beside(block, path.as_str().unwrap_or_default())));
        settings.set("contexts", Value::object(rebased.collect()));
    }
}

/// `path`, if it is a relative one, as seen from the folder of the file at `place`.
pub fn beside(place: &Place, path: &str) -> Value {
    let special =
        ["/", "cwd://", "docker-image:", "oci-layout://", "target:", "job:", "source:", "wheel:"];
    if path.is_empty() || is_remote(path) || special.iter().any(|prefix| path.starts_with(prefix)) {
        return Value::verbatim(path);
    }
    let folder = place.file.name.trim_end_matches(|c| c != '/');
    Value::verbatim(&clean_path(&format!("{folder}{path}")))
}

/// Where a context is: a clean path on this machine, or an address.
pub fn locate(context: &str, remote: Option<&Remote>) -> String {
    match (context.strip_prefix("cwd://"), remote) {
        (Some(local), _) => clean_path(local),
        _ if is_remote(context) => context.to_owned(),
        (None, Some(remote)) => with_folder(&remote.url, &clean_path(context)),
        (None, None) => clean_path(context),
    }
}

/// The address of a folder within the Git repository, or the folder of one, at `url`.
fn with_folder(url: &str, folder: &str) -> String {
    if folder == "." {
        return url.to_owned();
    }
    let inside = |outer: &str| clean_path(&format!("./{outer}/{folder}"));
    if let Some((before, after)) = url.split_once("?subdir=").or_else(|| url.split_once("&subdir="))
    {
        let (outer, rest) = after.split_at(after.find(['&', '#']).unwrap_or(after.len()));
        return format!("{}{}{rest}", &url[..before.len() + "?subdir=".len()], inside(outer));
    }
    let (repository, fragment) = url.split_once('#').unwrap_or((url, ""));
    let (revision, outer) = fragment.split_once(':').unwrap_or((fragment, ""));
    format!("{repository}#{revision}:{}", inside(outer))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relative_context_of_a_remote_definition_is_a_folder_of_its_repository() {
        for (url, context, located) in [
            ("https://host/r.git", ".", "https://host/r.git"),
            ("https://host/r.git", "./app/", "https://host/r.git#:app"),
            ("https://host/r.git#v1:docker", "../app", "https://host/r.git#v1:app"),
            ("https://host/r.git?subdir=a&ref=v1", "b", "https://host/r.git?subdir=a/b&ref=v1"),
            ("https://host/r.git", "cwd://app", "app"),
        ] {
            assert_eq!(locate(context, Some(&Remote { url: url.into(), context: None })), located);
        }
    }
}
