//! The Go types that a `--format` template expects, with the names of their fields.

pub enum Shape {
    Any,
    Text,
    Flag,
    Time,
    List(&'static Shape),
    Map(&'static Shape),
    Struct(&'static [Field]),
}

pub struct Field {
    /// As a template spells it.
    pub name: &'static str,
    /// As JSON spells it.
    pub key: &'static str,
    pub shape: &'static Shape,
    pub written: Written,
}

/// When the function `json` writes a field.
pub enum Written {
    Always,
    IfSet,
    Never,
}

const fn always(name: &'static str, key: &'static str, shape: &'static Shape) -> Field {
    Field { name, key, shape, written: Written::Always }
}

const fn if_set(name: &'static str, key: &'static str, shape: &'static Shape) -> Field {
    Field { name, key, shape, written: Written::IfSet }
}

const fn never(name: &'static str, key: &'static str, shape: &'static Shape) -> Field {
    Field { name, key, shape, written: Written::Never }
}

const TEXTS: Shape = Shape::List(&Shape::Text);
const LABELS: Shape = Shape::Map(&Shape::Text);

const PLATFORM: Shape = Shape::Struct(&[
    always("Architecture", "architecture", &Shape::Text),
    always("OS", "os", &Shape::Text),
    if_set("OSVersion", "os.version", &Shape::Text),
    if_set("OSFeatures", "os.features", &TEXTS),
    if_set("Variant", "variant", &Shape::Text),
]);

const DESCRIPTOR: Shape = Shape::Struct(&[
    always("MediaType", "mediaType", &Shape::Text),
    always("Digest", "digest", &Shape::Text),
    always("Size", "size", &Shape::Any),
    if_set("URLs", "urls", &TEXTS),
    if_set("Annotations", "annotations", &LABELS),
    if_set("Platform", "platform", &PLATFORM),
    if_set("ArtifactType", "artifactType", &Shape::Text),
]);

const MANIFEST: Shape = Shape::Struct(&[
    if_set("SchemaVersion", "schemaVersion", &Shape::Any),
    always("MediaType", "mediaType", &Shape::Text),
    always("Digest", "digest", &Shape::Text),
    always("Size", "size", &Shape::Any),
    if_set("Manifests", "manifests", &Shape::List(&DESCRIPTOR)),
    if_set("Annotations", "annotations", &LABELS),
]);

const CONFIG: Shape = Shape::Struct(&[
    if_set("User", "User", &Shape::Text),
    if_set("ExposedPorts", "ExposedPorts", &Shape::Map(&Shape::Struct(&[]))),
    if_set("Env", "Env", &TEXTS),
    if_set("Entrypoint", "Entrypoint", &TEXTS),
    if_set("Cmd", "Cmd", &TEXTS),
    if_set("Volumes", "Volumes", &Shape::Map(&Shape::Struct(&[]))),
    if_set("WorkingDir", "WorkingDir", &Shape::Text),
    if_set("Labels", "Labels", &LABELS),
    if_set("StopSignal", "StopSignal", &Shape::Text),
    if_set("ArgsEscaped", "ArgsEscaped", &Shape::Flag),
]);

const ROOT_FS: Shape =
    Shape::Struct(&[always("Type", "type", &Shape::Text), always("DiffIDs", "diff_ids", &TEXTS)]);

const HISTORY: Shape = Shape::Struct(&[
    if_set("Created", "created", &Shape::Time),
    if_set("CreatedBy", "created_by", &Shape::Text),
    if_set("Author", "author", &Shape::Text),
    if_set("Comment", "comment", &Shape::Text),
    if_set("EmptyLayer", "empty_layer", &Shape::Flag),
]);

const IMAGE: Shape = Shape::Struct(&[
    if_set("Created", "created", &Shape::Time),
    if_set("Author", "author", &Shape::Text),
    always("Architecture", "architecture", &Shape::Text),
    always("OS", "os", &Shape::Text),
    if_set("OSVersion", "os.version", &Shape::Text),
    if_set("OSFeatures", "os.features", &TEXTS),
    if_set("Variant", "variant", &Shape::Text),
    always("Config", "config", &CONFIG),
    always("RootFS", "rootfs", &ROOT_FS),
    if_set("History", "history", &Shape::List(&HISTORY)),
]);

const PROVENANCE: Shape = Shape::Struct(&[if_set("SLSA", "SLSA", &Shape::Any)]);

const SBOM: Shape = Shape::Struct(&[
    if_set("SPDX", "SPDX", &Shape::Any),
    if_set("AdditionalSPDXs", "AdditionalSPDXs", &Shape::List(&Shape::Any)),
]);

pub const ONE_PLATFORM: Shape = Shape::Struct(&[
    always("Name", "name", &Shape::Text),
    always("Manifest", "manifest", &MANIFEST),
    if_set("Image", "image", &IMAGE),
    never("Provenance", "provenance", &PROVENANCE),
    never("SBOM", "sbom", &SBOM),
]);

pub const SEVERAL_PLATFORMS: Shape = Shape::Struct(&[
    always("Name", "name", &Shape::Text),
    always("Manifest", "manifest", &MANIFEST),
    if_set("Image", "image", &Shape::Map(&IMAGE)),
    never("Provenance", "provenance", &Shape::Map(&PROVENANCE)),
    never("SBOM", "sbom", &Shape::Map(&SBOM)),
]);
