//! Reading a definition from a Git repository, an archive or a plain address, through the builder.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::mpsc;

use super::log::StatusSender;
use super::request::context_build::{Address, ContextCopier, LONE_FILE, optional};
use super::request::{Agent, secrets};
use super::{Builders, Settings};
use crate::bakefile::{self, DEFAULT_FILES, Ssh};
use crate::engine::buildkit::{Attachables, Exports};
use crate::engine::connect;
use crate::engine::endpoint::Endpoint;
use crate::environment::Environment;
use crate::error::{Problem, SourceFile};

/// What an address held.
pub enum Fetched {
    /// Definitions among other files, which relative contexts refer to.
    Tree(Vec<Arc<SourceFile>>),
    /// A definition alone.
    File(Arc<SourceFile>),
}

/// Fetches the files called `names` from `url`, or with no names the usual ones.
pub async fn fetch_definition(
    url: &str,
    names: &[String],
    settings: &Settings,
    engine: Endpoint,
    environment: &Environment,
) -> Result<Fetched> {
    let builders = Builders::new(settings, engine, connect::deadline(environment)?, environment)?;
    let mut attachables =
        Attachables { secrets: secrets::for_git_host(url, environment), ..Attachables::default() };
    let agent = if secrets::is_over_ssh(url) { Some(git_agent(environment).await?) } else { None };
    attachables.agents.extend(agent.iter().map(|agent| ("default".into(), agent.socket.clone())));
    let status = StatusSender(mpsc::channel(1).0);
    let copier = ContextCopier {
        client: &builders.clients[0],
        attachables: &attachables,
        platform: None,
        status: &status,
    };

    let address = Address::new(url);
    let mut wanted = Vec::from_iter(names.iter().map(String::as_str));
    if names.is_empty() {
        wanted.extend(DEFAULT_FILES);
    }
    wanted.extend((!address.is_git()).then_some(LONE_FILE));
    let found = builders.watched(read_all(&copier, &address, &wanted)).await;
    let found = found
        .map_err(|error| Problem::unreachable(format!("cannot fetch the definition: {error:#}")))?;
    let mut files = Vec::new();
    for (name, bytes) in wanted.into_iter().zip(found) {
        match bytes {
            Some(bytes) if name == LONE_FILE && files.is_empty() => {
                return Ok(Fetched::File(bakefile::source_file(url, bytes.into())?));
            }
            _ if name == LONE_FILE => {}
            Some(bytes) => files.push(bakefile::source_file(name, bytes.into())?),
            None if names.is_empty() => {}
            None => {
                return Err(
                    Problem::invalid(format!("there is no `{name}` at that address")).into()
                );
            }
        }
    }
    Ok(Fetched::Tree(files))
}

async fn read_all(
    copier: &ContextCopier<'_>,
    address: &Address<'_>,
    names: &[&str],
) -> Result<Vec<Option<bytes::Bytes>>> {
    let places = Vec::from_iter((0..names.len()).map(|number| format!("/{number}")));
    let paths = names
        .iter()
        .zip(&places)
        .map(|(name, to)| (optional(&address.locate(name).1), to.as_str()));
    let (build, context_build) =
        copier.copy(&address.locate(".").0, &Vec::from_iter(paths), &Exports::internal()).await?;
    let mut found = Vec::new();
    for place in &places {
        found.push(build.read(&context_build.solved, place).await?);
    }
    build.finish(&context_build.solved).await?;
    Ok(found)
}

async fn git_agent(environment: &Environment) -> Result<Agent> {
    let paths =
        environment.non_empty("BUILDX_BAKE_GIT_SSH").into_iter().flat_map(|paths| paths.split(','));
    Agent::of(&Ssh { id: "default".into(), paths: paths.map(Into::into).collect() }, environment)
        .await
}
