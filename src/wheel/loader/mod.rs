//! Generates the loader: `template.py` with one wheel's settings in place of its own.

use std::collections::{BTreeMap, HashMap};

use super::manifest::{File, Kind, Variant};
use crate::digest::Digest;
use crate::gpu::GENERIC_TARGETS;
use crate::paths::folder_of;

pub const TEMPLATE: &str = include_str!("template.py");
const BEGIN: &str = "# What this wheel holds.\n";
const END: &str = "# The rest is the same in every wheel.\n";

/// How the names of a project's variables begin. `project` is in its normal form.
pub fn variable_prefix(project: &str) -> String {
    format!("{}_PLUGIN", project.to_ascii_uppercase())
}

/// The source of a loader that will be at `path` in the wheel.
pub fn generate(path: &str, project: &str, variants: &[Variant], selects_floor: bool) -> String {
    let (head, rest) = TEMPLATE.split_once(BEGIN).expect("the template has its marks");
    let (_, tail) = rest.split_once(END).expect("the template has its marks");
    let prefix = variable_prefix(project);
    let mut lines = vec![
        format!("_PROJECT: str = {}", text(project)),
        format!("_VARIANT_VARIABLE: str = {}", text(&format!("{prefix}_VARIANT"))),
        format!("_GFX_VARIABLE: str = {}", text(&format!("{prefix}_GFX"))),
        format!("_SM_VARIABLE: str = {}", text(&format!("{prefix}_SM"))),
        format!("_SELECT: str = {}", text(if selects_floor { "floor" } else { "exact" })),
        format!("_DEPTH: int = {}", path.matches('/').count()),
        "_VARIANTS: tuple[Variant, ...] = (".to_owned(),
    ];
    lines.extend(variants.iter().flat_map(variant_lines));
    // These are no fields, as callers may unpack the tuples.
    lines.extend([")".to_owned(), "_SHA256: dict[str, str] = {".to_owned()]);
    let files = variants.iter().flat_map(|variant| &variant.files);
    let digests: BTreeMap<_, _> =
        files.map(|file| (&file.path, hex::encode(file.sha256.0))).collect();
    lines.extend(digests.iter().map(|(path, sha256)| item(path, sha256)));
    lines.extend(["}".to_owned(), "_RUNTIMES: dict[str, str] = {".to_owned()]);
    lines.extend(variants.iter().filter_map(|it| Some(item(&it.name, it.runtime.as_ref()?))));
    lines.extend(["}".to_owned(), "_SM: dict[str, tuple[str, ...]] = {".to_owned()]);
    let for_nvidia = variants.iter().filter(|it| !it.sm.is_empty());
    lines.extend(for_nvidia.map(|it| format!("    {}: {},", text(&it.name), tuple(&it.sm))));
    lines.extend(["}".to_owned(), "_DEVICE_WHEELS: dict[str, tuple[str, str]] = {".to_owned()]);
    lines.extend(variants.iter().filter_map(|it| {
        let wheel = it.device_wheel.as_ref()?;
        Some(format!("    {}: {},", text(&it.name), tuple(&[wheel.extras.first()?, &wheel.marker])))
    }));
    let stable = variants.iter().filter(|it| it.stable_abi).map(|it| &it.name);
    let stable = format!("_STABLE_ABI: tuple[str, ...] = {}", tuple(&Vec::from_iter(stable)));
    lines.extend([
        "}".to_owned(),
        stable,
        "_GENERIC_TARGETS: dict[str, tuple[str, ...]] = {".to_owned(),
    ]);
    lines.extend(
        GENERIC_TARGETS
            .iter()
            .map(|(name, members)| format!("    {}: {},", text(name), tuple(members))),
    );
    format!("{head}{BEGIN}{}\n}}\n{END}{tail}", lines.join("\n"))
}

fn variant_lines(variant: &Variant) -> Vec<String> {
    let abi = variant.cxx11_abi.map_or("None", boolean);
    let labels: Vec<_> =
        variant.labels.iter().map(|(k, v)| format!("{}: {}", text(k), text(v))).collect();
    let mut lines = vec![
        "    Variant(".to_owned(),
        format!("        name={},", text(&variant.name)),
        format!("        folder={},", text(&variant.folder)),
        format!("        torch={},", optional(&variant.torch)),
        format!("        cxx11_abi={abi},"),
        format!("        gfx={},", tuple(&variant.gfx)),
        format!("        labels={{{}}},", labels.join(", ")),
        "        files=(".to_owned(),
    ];
    lines.extend(variant.files.iter().zip(originals(&variant.files)).map(|(file, original)| {
        let (name, path, python) = (text(&file.name), text(&original.path), optional(&file.python));
        let is_library = boolean(original.kind == Kind::Library);
        format!("            File({name}, {path}, {is_library}, {python}),")
    }));
    lines.extend(["        ),".to_owned(), "    ),".to_owned()]);
    lines
}

/// The file to open for each of `files`. A library's links are copies in a wheel, and the dynamic
/// linker would initialise each. So all stand for the one that other libraries name.
fn originals(files: &[File]) -> Vec<&File> {
    fn identity(file: &File) -> (&str, Digest) {
        (folder_of(&file.path), file.sha256)
    }
    let is_like_soname =
        |file: &File| file.name.rsplit_once(".so.").is_some_and(|(_, rest)| !rest.contains('.'));
    let mut libraries: Vec<_> = files.iter().filter(|file| file.kind != Kind::Other).collect();
    libraries.sort_by_key(|file| (file.kind == Kind::Dependency, is_like_soname(file)));
    let best: HashMap<_, _> = libraries.into_iter().map(|file| (identity(file), file)).collect();
    files.iter().map(|file| best.get(&identity(file)).copied().unwrap_or(file)).collect()
}

/// Python reads every JSON string as the same text.
pub fn text(value: &str) -> String {
    serde_json::Value::from(value).to_string()
}

fn item(key: &str, value: &str) -> String {
    format!("    {}: {},", text(key), text(value))
}

fn optional(value: &Option<String>) -> String {
    value.as_deref().map_or("None".to_owned(), text)
}

fn boolean(value: bool) -> &'static str {
    if value { "True" } else { "False" }
}

fn tuple(items: &[impl AsRef<str>]) -> String {
    let items: Vec<_> = items.iter().map(|item| text(item.as_ref())).collect();
    format!("({}{})", items.join(", "), if items.len() == 1 { "," } else { "" })
}

#[cfg(test)]
mod tests;
