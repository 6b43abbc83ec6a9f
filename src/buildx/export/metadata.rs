//! A target's entry in `--metadata-file`, in buildx's shape.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value, json};

use crate::bakefile::parse_bool;
use crate::engine::buildkit::Attributes;
use crate::environment::Environment;

pub type Metadata = Map<String, Value>;

/// How much of a build's provenance goes in the file.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Min,
    Max,
}

impl Detail {
    pub fn wanted(environment: &Environment) -> Option<Self> {
        match environment.get("BUILDX_METADATA_PROVENANCE").unwrap_or_default() {
            "max" => Some(Self::Max),
            "disabled" => None,
            other => parse_bool(other).unwrap_or(true).then_some(Self::Min),
        }
    }
}

/// Exporters give JSON objects in base 64, and all else as text.
pub fn of_response(response: &Attributes) -> Metadata {
    let decode = |key: &str, text: &str| {
        let bytes =
            if key == "result.json" { text.into() } else { BASE64_STANDARD.decode(text).ok()? };
        serde_json::from_slice(&bytes)
            .ok()
            .filter(|value: &Value| value.is_object() || value.is_array())
    };
    let entry =
        |(key, text): (&String, &String)| (key.clone(), decode(key, text).unwrap_or(json!(text)));
    response.iter().map(entry).collect()
}

/// The entry for the provenance of `platform`, which is always in the form of SLSA 0.2.
pub fn provenance(platform: &str, predicate: &[u8], detail: Detail) -> Option<(String, Value)> {
    let mut predicate: Value = serde_json::from_slice(predicate).ok()?;
    if predicate.get("buildDefinition").is_some() {
        predicate = from_slsa_1(&predicate);
    }
    if detail == Detail::Min {
        predicate.as_object_mut()?.retain(|key, _| key != "buildConfig" && key != "metadata");
    }
    let key = format!("buildx.build.provenance/{platform}");
    Some((key.trim_end_matches('/').into(), predicate))
}

fn from_slsa_1(predicate: &Value) -> Value {
    let (definition, run) = (&predicate["buildDefinition"], &predicate["runDetails"]);
    let (given, facts) = (&definition["externalParameters"], &run["metadata"]);
    let mut environment = definition["internalParameters"].as_object().cloned().unwrap_or_default();
    let steps = environment.remove("buildConfig");
    let platform = environment.remove("builderPlatform");
    environment.insert("platform".into(), platform.into());
    let (source, complete) = (&given["configSource"], &facts["buildkit_completeness"]);
    without_nulls(json!({
        "builder": {"id": run["builder"]["id"].as_str().unwrap_or_default()},
        "buildType": "https://mobyproject.org/buildkit@v1",
        "materials": definition["resolvedDependencies"],
        "invocation": {
            "configSource": {"uri": source["uri"], "digest": source["digest"], "entryPoint": source["path"]},
            "parameters": given["request"],
            "environment": environment,
        },
        "buildConfig": steps,
        "metadata": {
            "buildInvocationID": facts["invocationId"],
            "buildStartedOn": facts["startedOn"],
            "buildFinishedOn": facts["finishedOn"],
            "completeness": {
                "parameters": complete["request"],
                "environment": true,
                "materials": complete["resolvedDependencies"],
            },
            "reproducible": facts["buildkit_reproducible"] == true,
            "https://mobyproject.org/buildkit@v1#metadata": facts["buildkit_metadata"],
            "https://mobyproject.org/buildkit@v1#hermetic": facts["buildkit_hermetic"],
        },
    }))
}

fn without_nulls(value: Value) -> Value {
    let Value::Object(fields) = value else { return value };
    let present = fields.into_iter().filter(|(_, value)| !value.is_null());
    present.map(|(key, value)| (key, without_nulls(value))).collect()
}
