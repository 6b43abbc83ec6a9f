//! What a builder can do, and the errors for what it cannot. An old one would drop much in silence.

use anyhow::Result;

use crate::engine::buildkit::{Client, Features};
use crate::error::Problem;

const OTHER_BUILDER: &str = "build with `--builder NAME` after `vbake builder create --name NAME`";

pub struct Support<'a> {
    pub features: &'a Features,
    /// Whether the builder is part of a Docker engine.
    pub is_engine: bool,
    name: &'a str,
}

/// The features that users most often miss on the builder of `client`.
pub async fn lacking(client: &Client) -> Result<Vec<&'static str>> {
    let support = Support::of(client).await?;
    let has_manifests = !support.features.classic_store;
    let features = [
        ("heredocs", support.has_named_contexts()),
        ("several platforms", has_manifests),
        ("attestations", support.attestations().is_ok()),
        ("cache export", has_manifests),
    ];
    Ok(features.into_iter().filter(|(_, has)| !has).map(|(name, _)| name).collect())
}

impl<'a> Support<'a> {
    pub async fn of(client: &'a Client) -> Result<Self> {
        let is_engine = client.node().engine().is_some();
        Ok(Self { features: client.features().await?, is_engine, name: client.name() })
    }

    pub fn lacks(&self, feature: &str, remedy: &str) -> Problem {
        Problem::failed(format!("{} does not support {feature}", self.name)).hint(remedy)
    }

    pub fn too_old(&self, feature: &str, version: &str) -> Problem {
        let remedy = format!("it takes BuildKit {version} or later: upgrade, or {OTHER_BUILDER}");
        self.lacks(feature, &remedy)
    }

    /// Fails unless the builder has `capability`, which came with `version`.
    pub fn require(&self, capability: &str, feature: &str, version: &str) -> Result<(), Problem> {
        if self.features.has(capability) { Ok(()) } else { Err(self.too_old(feature, version)) }
    }

    /// Fails on an engine whose image store holds no manifests.
    pub fn require_manifests(&self, feature: &str) -> Result<(), Problem> {
        if !self.features.classic_store {
            return Ok(());
        }
        let remedy =
            format!("turn on the containerd image store of Docker 24 or later, or {OTHER_BUILDER}");
        Err(self.lacks(feature, &remedy))
    }

    /// Fails on any engine. One may claim the capability, and yet leave the feature out.
    pub fn require_buildkitd(&self, feature: &str) -> Result<(), Problem> {
        if self.is_engine { Err(self.lacks(feature, OTHER_BUILDER)) } else { Ok(()) }
    }

    pub fn attestations(&self) -> Result<(), Problem> {
        self.require("exporter.image.attestations", "attestations", "0.11")?;
        self.require_manifests("attestations")
    }

    pub fn has_several_exporters(&self) -> bool {
        self.features.has("exporter.multiple")
    }

    /// Named contexts belong to the frontend, and came in the same release as this capability.
    pub fn has_named_contexts(&self) -> bool {
        self.features.has("mergeop")
    }

    /// Adds the remedy to an error that the daemon raised for want of a feature or a permission.
    pub fn advise(&self, problem: Problem, has_own_frontend: bool) -> Problem {
        let says = |words: &str| problem.message.contains(words);
        let is_old_frontend = !has_own_frontend && !self.has_named_contexts();
        let is_new_syntax = ["Unknown flag: link", "Unknown flag: network", "unknown instruction"];
        if says("frontend.contexts") {
            self.too_old("these named contexts", "0.10")
        } else if says("unsupported request frontend.") || says("frontend.subrequests") {
            self.too_old("this `call`", if says("lint") { "0.14" } else { "0.11" })
        } else if says("has no folder `context`") {
            // A frontend that cannot parse an address asks for a local context instead.
            let remedy = format!("write it as `git@HOST:PATH`, or {OTHER_BUILDER}");
            self.lacks("this form of Git address", &remedy)
        } else if says("granting entitlement") {
            problem.hint(
                "the daemon must allow it too: see buildkitd's `--allow-insecure-entitlement`",
            )
        } else if says("is not allowed") && (says("network.host") || says("security.insecure")) {
            problem.hint("list it in the target's `entitlements`, and pass it to `--allow`")
        } else if is_old_frontend && is_new_syntax.into_iter().any(says) {
            problem.hint("this builder predates heredocs, `COPY --link` and `RUN --network`: start the Dockerfile with `# syntax=docker/dockerfile:1`")
        } else {
            problem
        }
    }
}
