//! The Go types that a `--format` template expects, with the names of their fields.

pub enum GoType {
    Any,
    Text,
    Flag,
    Time,
    List(&'static GoType),
    Map(&'static GoType),
    Struct(&'static [Field]),
}

pub struct Field {
    /// As a template spells it.
    pub name: &'static str,
    /// As JSON spells it.
    pub key: &'static str,
    pub go_type: &'static GoType,
    pub written: Written,
}

/// When the function `json` writes a field.
pub enum Written {
    Always,
    IfSet,
    Never,
}

const fn always(name: &'static str, key: &'static str, go_type: &'static GoType) -> Field {
    Field { name, key, go_type, written: Written::Always }
}

const fn if_set(name: &'static str, key: &'static str, go_type: &'static GoType) -> Field {
    Field { name, key, go_type, written: Written::IfSet }
}

const fn never(name: &'static str, key: &'static str, go_type: &'static GoType) -> Field {
    Field { name, key, go_type, written: Written::Never }
}

const TEXTS: GoType = GoType::List(&GoType::Text);
const LABELS: GoType = GoType::Map(&GoType::Text);

const PLATFORM: GoType = GoType::Struct(&[
    always("Architecture", "architecture", &GoType::Text),
    always("OS", "os", &GoType::Text),
    if_set("OSVersion", "os.version", &GoType::Text),
    if_set("OSFeatures", "os.features", &TEXTS),
    if_set("Variant", "variant", &GoType::Text),
]);

const DESCRIPTOR: GoType = GoType::Struct(&[
    always("MediaType", "mediaType", &GoType::Text),
    always("Digest", "digest", &GoType::Text),
    always("Size", "size", &GoType::Any),
    if_set("URLs", "urls", &TEXTS),
    if_set("Annotations", "annotations", &LABELS),
    if_set("Platform", "platform", &PLATFORM),
    if_set("ArtifactType", "artifactType", &GoType::Text),
]);

const MANIFEST: GoType = GoType::Struct(&[
    if_set("SchemaVersion", "schemaVersion", &GoType::Any),
    always("MediaType", "mediaType", &GoType::Text),
    always("Digest", "digest", &GoType::Text),
    always("Size", "size", &GoType::Any),
    if_set("Manifests", "manifests", &GoType::List(&DESCRIPTOR)),
    if_set("Annotations", "annotations", &LABELS),
]);

const CONFIG: GoType = GoType::Struct(&[
    if_set("User", "User", &GoType::Text),
    if_set("ExposedPorts", "ExposedPorts", &GoType::Map(&GoType::Struct(&[]))),
    if_set("Env", "Env", &TEXTS),
    if_set("Entrypoint", "Entrypoint", &TEXTS),
    if_set("Cmd", "Cmd", &TEXTS),
    if_set("Volumes", "Volumes", &GoType::Map(&GoType::Struct(&[]))),
    if_set("WorkingDir", "WorkingDir", &GoType::Text),
    if_set("Labels", "Labels", &LABELS),
    if_set("StopSignal", "StopSignal", &GoType::Text),
    if_set("ArgsEscaped", "ArgsEscaped", &GoType::Flag),
]);

const ROOT_FS: GoType =
    GoType::Struct(&[always("Type", "type", &GoType::Text), always("DiffIDs", "diff_ids", &TEXTS)]);

const HISTORY: GoType = GoType::Struct(&[
    if_set("Created", "created", &GoType::Time),
    if_set("CreatedBy", "created_by", &GoType::Text),
    if_set("Author", "author", &GoType::Text),
    if_set("Comment", "comment", &GoType::Text),
    if_set("EmptyLayer", "empty_layer", &GoType::Flag),
]);

const IMAGE: GoType = GoType::Struct(&[
    if_set("Created", "created", &GoType::Time),
    if_set("Author", "author", &GoType::Text),
    always("Architecture", "architecture", &GoType::Text),
    always("OS", "os", &GoType::Text),
    if_set("OSVersion", "os.version", &GoType::Text),
    if_set("OSFeatures", "os.features", &TEXTS),
    if_set("Variant", "variant", &GoType::Text),
    always("Config", "config", &CONFIG),
    always("RootFS", "rootfs", &ROOT_FS),
    if_set("History", "history", &GoType::List(&HISTORY)),
]);

const PROVENANCE: GoType = GoType::Struct(&[if_set("SLSA", "SLSA", &GoType::Any)]);

const SBOM: GoType = GoType::Struct(&[
    if_set("SPDX", "SPDX", &GoType::Any),
    if_set("AdditionalSPDXs", "AdditionalSPDXs", &GoType::List(&GoType::Any)),
]);

pub const ONE_PLATFORM: GoType = GoType::Struct(&[
    always("Name", "name", &GoType::Text),
    always("Manifest", "manifest", &MANIFEST),
    if_set("Image", "image", &IMAGE),
    never("Provenance", "provenance", &PROVENANCE),
    never("SBOM", "sbom", &SBOM),
]);

pub const SEVERAL_PLATFORMS: GoType = GoType::Struct(&[
    always("Name", "name", &GoType::Text),
    always("Manifest", "manifest", &MANIFEST),
    if_set("Image", "image", &GoType::Map(&IMAGE)),
    never("Provenance", "provenance", &GoType::Map(&PROVENANCE)),
    never("SBOM", "sbom", &GoType::Map(&SBOM)),
]);
