//! A daemon's `buildkitd.toml`, and the certificates that it names.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use toml::{Table, Value};

use crate::error::Problem;

pub const FOLDER: &str = "/etc/buildkit";
pub const MAIN: &str = "buildkitd.toml";

/// The files to put in the daemon's container, in base64, with the paths between them rewritten.
pub fn read_config_files(path: &Path) -> Result<BTreeMap<String, String>> {
    let read = |path: &Path| {
        fs_err::read_to_string(path).map_err(|error| Problem::invalid(error.to_string()))
    };
    let mut config: Table = read(path)?
        .parse()
        .map_err(|error| Problem::invalid(format!("cannot read `{}`: {error}", path.display())))?;
    let mut files = BTreeMap::new();
    let registries = config.get_mut("registry").and_then(Value::as_table_mut);
    for (_, settings) in registries.into_iter().flatten() {
        for named in certificate_paths(settings) {
            let Some(outside) = named.as_str() else { continue };
            let inside = format!("certs/{}.pem", files.len());
            files.insert(inside.clone(), BASE64_STANDARD.encode(read(Path::new(outside))?));
            *named = format!("{FOLDER}/{inside}").into();
        }
    }
    files.insert(MAIN.to_owned(), BASE64_STANDARD.encode(config.to_string()));
    Ok(files)
}

fn certificate_paths(settings: &mut Value) -> Vec<&mut Value> {
    let mut paths = Vec::new();
    for (key, value) in settings.as_table_mut().into_iter().flatten() {
        let items = value.as_array_mut().into_iter().flatten();
        match key.as_str() {
            "ca" => paths.extend(items),
            "keypair" => {
                paths.extend(items.flat_map(Value::as_table_mut).flatten().map(|(_, v)| v))
            }
            _ => {}
        }
    }
    paths
}

pub fn insecure_registries(files: &BTreeMap<String, String>) -> Vec<String> {
    let registries = || {
        let bytes = BASE64_STANDARD.decode(files.get(MAIN)?).ok()?;
        toml::from_slice::<Table>(&bytes).ok()?.remove("registry")?.try_into::<Table>().ok()
    };
    let is_insecure = |settings: &Value| {
        ["http", "insecure"].iter().any(|key| settings.get(key) == Some(&Value::Boolean(true)))
    };
    let registries = registries().into_iter().flatten();
    registries.filter(|(_, settings)| is_insecure(settings)).map(|(name, _)| name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn certificates_travel_with_the_file_that_names_them() {
        let folder = tempfile::tempdir().unwrap();
        let (main, authority) = (folder.path().join("b.toml"), folder.path().join("ca.pem"));
        fs_err::write(&authority, "PEM").unwrap();
        let text = format!(
            "\u{feff}[registry.'a:1']\r\nca = [{authority:?}]\r\n[registry.'b:2']\r\nhttp = true"
        );
        fs_err::write(&main, text).unwrap();

        let files = read_config_files(&main).unwrap();
        let content = |name| String::from_utf8(BASE64_STANDARD.decode(&files[name]).unwrap());
        assert_eq!(content("certs/0.pem").unwrap(), "PEM");
        assert!(content(MAIN).unwrap().contains(r#"ca = ["/etc/buildkit/certs/0.pem"]"#));
        assert_eq!(insecure_registries(&files), ["b:2"]);
    }
}
