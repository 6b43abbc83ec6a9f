//! `call` and `--check`: asking the frontend about a Dockerfile instead of building it.

use anyhow::{Context, Result};
use serde_json::Value;

use super::export::metadata;
use super::request::options;
use super::{Executor, ResolvedTarget};
use crate::bakefile::Call;
use crate::engine::buildkit::{Attributes, Exports, Solved};

/// What the frontend said.
pub struct Answer {
    pub call: Call,
    pub description: String,
    /// The answer as data, and as the frontend words it.
    pub json: Value,
    pub text: String,
    /// Whether it calls for a failing exit code.
    pub is_adverse: bool,
}

pub async fn ask(resolved: &ResolvedTarget, call: &Call, executor: &Executor) -> Result<()> {
    let node_build =
        resolved.node_builds(executor).await?.values().next().context("a target has a node")?;
    let mut request = node_build.request.clone();
    options::require_capability(&mut request, "subrequests+forward");
    request.options.insert("requestid".into(), format!("frontend.{}", call.name));
    let (build, solved) =
        node_build.solve(resolved, executor, request, &Exports::internal()).await?;
    build.finish(&Solved::default()).await?;

    let said: Attributes = solved.metadata().collect();
    let get = |key| said.get(key).map_or("", String::as_str);
    let json: Value = serde_json::from_str(get("result.json")).unwrap_or_default();
    let dockerfile = &resolved.inputs.dockerfile;
    let text = get("result.txt")
        .replace(&format!("\n{}:", dockerfile.name), &format!("\n{}:", dockerfile.label));
    let has_findings = !matches!(get("result.statuscode"), "" | "0") && !call.ignore_status;
    let answer = Answer {
        call: call.clone(),
        description: resolved.definition.description.clone(),
        is_adverse: has_findings || json["buildError"].is_object(),
        text: if call.name == "lint" { with_headline(&json, &text) } else { text },
        json,
    };
    let mut results = executor.workspace.settings.results();
    results.metadata.insert(resolved.name.clone(), metadata::of_response(&said));
    results.answers.insert(resolved.name.clone(), answer);
    Ok(())
}

/// A check's findings under the headline that scripts written for buildx look for.
fn with_headline(json: &Value, findings: &str) -> String {
    let error = json["buildError"]["message"].as_str().map(|message| format!("error: {message}\n"));
    let headline = match json["warnings"].as_array().map_or(0, Vec::len) {
        0 if error.is_some() => String::new(),
        0 => "Check complete, no warnings found.\n".into(),
        1 => "Check complete, 1 warning has been found!\n".into(),
        count => format!("Check complete, {count} warnings have been found!\n"),
    };
    format!("{headline}{findings}{}", error.unwrap_or_default())
}
