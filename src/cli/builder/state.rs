//! A builder as it is now, with the names that buildx gives its fields in JSON.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use serde::Serialize;

use super::Builders;
use crate::engine::builder::{Builder, Node, SavedNode, driver};
use crate::engine::buildkit::{Client, WorkerRecord};
use crate::error::Problem;
use crate::registry::Platform;
use crate::units;

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct BuilderState {
    pub name: String,
    pub driver: String,
    pub current: bool,
    dynamic: bool,
    pub nodes: Vec<NodeState>,
    #[serde(rename = "Err", skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct NodeState {
    pub name: String,
    pub endpoint: String,
    /// `running`, `stopped`, `inactive` or `error`.
    pub status: &'static str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub flags: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub driver_opts: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    #[serde(rename = "Err", skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(rename = "IDs", skip_serializing_if = "Vec::is_empty")]
    ids: Vec<String>,
    /// Those that the user gave it come first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    platforms: Vec<String>,
    #[serde(skip)]
    given_platforms: usize,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
}

impl BuilderState {
    /// Asks each node, and starts none.
    pub async fn of(builder: &Builder, builders: &Builders<'_>, timeout: Duration) -> Self {
        let saved = builders.saved.find(&builder.name).ok().flatten().unwrap_or_default();
        let nodes = builder.nodes.iter().enumerate().map(async |(position, node)| {
            let mut state = NodeState::new(node, saved.nodes.get(position));
            let asked = tokio::time::timeout(timeout, state.ask(node, &builder.driver, timeout));
            let silent = |_| {
                let message = format!("no answer within {}", units::duration(timeout));
                Err(Problem::unreachable(message).into())
            };
            if let Err(error) = asked.await.unwrap_or_else(silent) {
                (state.status, state.error) = ("error", Some(format!("{error:#}")));
            }
            state
        });
        let (name, driver) = (builder.name.clone(), builder.driver.clone());
        Self { name, driver, nodes: join_all(nodes).await, ..Self::default() }
    }

    /// A saved builder that vbake cannot use.
    pub fn unusable(name: &str, error: &anyhow::Error, builders: &Builders) -> Self {
        let driver = builders.saved.find(name).ok().flatten().unwrap_or_default().driver;
        Self { name: name.into(), driver, error: Some(format!("{error:#}")), ..Self::default() }
    }
}

impl NodeState {
    fn new(node: &Node, saved: Option<&SavedNode>) -> Self {
        let SavedNode { flags, options, .. } = saved.cloned().unwrap_or_default();
        Self {
            name: node.name.clone(),
            endpoint: node.engine().map_or(&*node.address, |engine| engine.context()).into(),
            flags,
            driver_opts: options,
            platforms: node.platforms.iter().map(Platform::to_string).collect(),
            given_platforms: node.platforms.len(),
            ..Self::default()
        }
    }

    async fn ask(&mut self, node: &Node, driver: &str, timeout: Duration) -> Result<()> {
        self.status = match node.status().await {
            Err(_) if driver == driver::REMOTE => "inactive",
            status => status?,
        };
        if self.status == "running" {
            let client = Client::new(node.clone(), timeout);
            let (workers, version) = tokio::try_join!(client.workers(), client.version())?;
            self.version = version;
            workers.into_iter().for_each(|worker| self.add(worker));
        }
        Ok(())
    }

    fn add(&mut self, worker: WorkerRecord) {
        for platform in worker.platforms {
            let name = [platform.os, platform.architecture, platform.variant].join("/");
            let name = name.trim_end_matches('/').to_owned();
            if !self.platforms.contains(&name) {
                self.platforms.push(name);
            }
        }
        if self.ids.is_empty() {
            self.labels.extend(worker.labels);
        }
        self.ids.push(worker.id);
    }

    /// A `*` marks those that the user gave it.
    pub fn marked_platforms(&self) -> String {
        let mark = |position| if position < self.given_platforms { "*" } else { "" };
        let marked =
            self.platforms.iter().enumerate().map(|(at, name)| format!("{name}{}", mark(at)));
        Vec::from_iter(marked).join(", ")
    }
}
