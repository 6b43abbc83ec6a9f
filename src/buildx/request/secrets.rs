//! A target's `secret`s and `ssh` agents.

use std::collections::BTreeMap;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result};
use bytes::Bytes;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::bakefile::{Definition, Location, Secret, Ssh, Target};
use crate::buildx::Workspace;
use crate::engine::buildkit::Attachables;
use crate::environment::Environment;
use crate::error::Problem;

/// The secrets and agents of `target`. The agents serve for as long as they are kept.
pub async fn of_target(
    workspace: &Workspace,
    definition: &Definition,
    target: &Target,
) -> Result<(Attachables, Vec<Agent>)> {
    let environment = &workspace.environment;
    let mut attachables = Attachables::default();
    let origin = workspace.settings.origin.as_deref();
    attachables.secrets.extend(origin.iter().flat_map(|url| for_git_host(url, environment)));
    for secret in &target.secrets {
        let value = read(secret, environment)
            .map_err(|problem| problem.at(definition.place_of("secret")))?;
        attachables.secrets.insert(secret.id.clone(), value);
    }
    let mut entries = target.ssh.clone();
    if let Location::Remote(address) = &target.context
        && entries.is_empty()
        && is_over_ssh(address)
    {
        workspace
            .entitlements
            .check("ssh")
            .map_err(|problem| problem.at(definition.place_of("context")))?;
        entries.push(Ssh { id: "default".into(), paths: Vec::new() });
    }
    let mut agents = Vec::new();
    for entry in &entries {
        let agent = Agent::of(entry, environment).await;
        let agent =
            agent.map_err(|error| Problem::flatten(&error).at(definition.place_of("ssh")))?;
        attachables.agents.insert(entry.id.clone(), agent.socket.clone());
        agents.push(agent);
    }
    Ok((attachables, agents))
}

/// As with buildx, a variable that is not set gives an empty secret.
fn read(declared: &Secret, environment: &Environment) -> Result<Bytes, Problem> {
    match &declared.env {
        Some(variable) if environment.get(variable).is_none() => Ok(Bytes::new()),
        _ => declared.value(environment).map(Into::into),
    }
}

/// Whether Git would reach `address` through SSH.
pub fn is_over_ssh(address: &str) -> bool {
    address.starts_with("ssh://") || (!address.contains("://") && address.contains('@'))
}

/// The secrets with which BuildKit logs in to the Git host of a remote definition.
pub fn for_git_host(url: &str, environment: &Environment) -> BTreeMap<String, Bytes> {
    let Ok(url) = url::Url::parse(url) else { return BTreeMap::new() };
    let host = &url[url::Position::BeforeHost..url::Position::AfterPort];
    let secret = |id| {
        let value = environment.non_empty(&format!("BUILDX_BAKE_{id}"))?;
        Some((format!("{id}.{host}"), value.to_owned().into()))
    };
    ["GIT_AUTH_TOKEN", "GIT_AUTH_HEADER"].into_iter().filter_map(secret).collect()
}

/// The socket of an SSH agent, which lasts as long as this does.
pub struct Agent {
    pub socket: PathBuf,
    _own: Option<(Child, tempfile::TempDir)>,
}

impl Agent {
    pub async fn of(ssh: &Ssh, environment: &Environment) -> Result<Self> {
        let mut paths =
            Vec::from_iter(ssh.paths.iter().map(|path| environment.working_dir().join(path)));
        if paths.is_empty() {
            paths.push(environment.non_empty("SSH_AUTH_SOCK").map(PathBuf::from).ok_or_else(
                || {
                    Problem::invalid(format!(
                        "`ssh` entry `{}` needs an agent, and SSH_AUTH_SOCK is not set",
                        ssh.id
                    ))
                    .hint("start `ssh-agent`, or name a key, as in `default=PATH`")
                },
            )?);
        }
        match paths.as_slice() {
            [socket] if fs_err::metadata(socket)?.file_type().is_socket() => {
                Ok(Self { socket: socket.clone(), _own: None })
            }
            keys => Self::holding(keys, environment).await,
        }
    }

    /// Starts an agent that holds only `keys`.
    async fn holding(keys: &[PathBuf], environment: &Environment) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("vbake-ssh-").tempdir()?;
        let socket = folder.path().join("agent");
        let program = |name| {
            let mut command = Command::new(name);
            command.envs(environment.variables()).env("SSH_AUTH_SOCK", &socket).kill_on_drop(true);
            command
        };
        let mut agent = program("ssh-agent");
        agent.args(["-D", "-a"]).arg(&socket).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut agent = agent.spawn().map_err(|error| {
            Problem::failed(format!("cannot run `ssh-agent` to hold the keys: {error}"))
                .hint("install OpenSSH's client")
        })?;
        // It speaks once it listens.
        let greeting = agent.stdout.as_mut().context("the agent has no output")?;
        BufReader::new(greeting).read_line(&mut String::new()).await?;
        for key in keys {
            // From standard input, since `ssh-add` refuses a file that others may read.
            let mut add = program("ssh-add");
            add.arg("-").env("SSH_ASKPASS_REQUIRE", "force").env("SSH_ASKPASS", "false");
            let added = add.stdin(fs_err::File::open(key)?.into_parts().0).output().await?;
            if !added.status.success() {
                let problem = Problem::invalid(format!(
                    "`{}` is not a private key without a passphrase",
                    key.display()
                ));
                return Err(problem
                    .hint("add it to your own `ssh-agent`, and name no path")
                    .into());
            }
        }
        Ok(Self { socket, _own: Some((agent, folder)) })
    }
}
