//! Running as one of Docker's CLI plugins: as `docker vbake`, or in the place of `docker buildx`.

pub mod config;
pub mod forward;
pub mod install;

use std::ffi::OsString;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use clap::error::{ContextKind, ErrorKind};
use serde_json::json;
use tokio::io::AsyncReadExt;

use crate::environment::Environment;
use crate::error::Problem;

/// What Docker asks a plugin before it runs it.
const METADATA_COMMAND: &str = "docker-cli-plugin-metadata";
/// The release whose behaviour the tests compare vbake's with.
const BUILDX_VERSION: &str = "v0.34.1";
const OWN_VERSION: &str = env!("CARGO_PKG_VERSION");
/// The commands of buildx that vbake does not have.
const BUILDX_ONLY: [&str; 5] = ["dap", "debug", "dial-stdio", "history", "policy"];

/// How the program was started.
pub struct Invocation {
    /// Whether it was started under buildx's name.
    pub is_buildx: bool,
    is_from_docker: bool,
    /// The command line without Docker's own flags.
    pub arguments: Vec<OsString>,
    /// With those flags as variables.
    pub environment: Environment,
}

/// Docker passes on its whole command line: its own flags, the plugin's name, and the rest.
#[derive(Parser)]
#[command(disable_help_flag = true, args_override_self = true)]
#[command(mut_args(super::flags::as_in_buildx))]
struct Docker {
    #[arg(long)]
    config: Option<String>,
    #[arg(short, long)]
    context: Option<String>,
    #[arg(short = 'H', long)]
    host: Option<String>,
    #[arg(short = 'D', long)]
    debug: bool,
    #[arg(short, long)]
    log_level: Option<String>,
    #[arg(long)]
    tls: bool,
    #[arg(long)]
    tlsverify: Option<bool>,
    #[arg(long)]
    tlscacert: Option<PathBuf>,
    #[arg(long)]
    tlscert: Option<PathBuf>,
    #[arg(long)]
    tlskey: Option<PathBuf>,
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, required = true)]
    rest: Vec<OsString>,
}

impl Invocation {
    pub fn new(arguments: Vec<OsString>, environment: Environment) -> Result<Self> {
        let program = arguments.first().and_then(|path| Path::new(path).file_name()?.to_str());
        let is_buildx = matches!(program, Some("docker-buildx" | "buildx"));
        // Compose runs a plugin without Docker, and so without its name among the arguments.
        let docker = program.and_then(|program| {
            let plugin = program.strip_prefix("docker-")?;
            Docker::try_parse_from(&arguments).ok().filter(|docker| docker.rest[0] == plugin)
        });
        let Some(mut docker) = docker else {
            return Ok(Self { is_buildx, is_from_docker: false, arguments, environment });
        };
        let environment = docker.environment(&environment)?;
        docker.rest[0] = if is_buildx { "docker buildx" } else { "docker vbake" }.into();
        if docker.debug {
            docker.rest.insert(1, "--debug".into());
        }
        Ok(Self { is_buildx, is_from_docker: true, arguments: docker.rest, environment })
    }

    /// The plugin's description, if that is what Docker asks for.
    pub fn metadata(&self) -> Option<String> {
        self.arguments.get(1).filter(|first| *first == METADATA_COMMAND)?;
        // Compose compares this version with the oldest buildx that it can use.
        let (version, description) = match self.is_buildx {
            true => (format!("{BUILDX_VERSION}+vbake.{OWN_VERSION}"), "vbake, in place of buildx"),
            false => (OWN_VERSION.into(), "Build every variant of a project, and one proven wheel"),
        };
        let fields = json!({
            "SchemaVersion": "0.1.0",
            "Vendor": "vbake",
            "Version": version,
            "ShortDescription": description,
        });
        Some(format!("{fields:#}\n"))
    }

    /// Ends a command line that did not parse. Under buildx's name it ends as buildx's would.
    pub fn reject(&self, error: clap::Error) -> Result<ExitCode> {
        if !self.is_buildx || !error.use_stderr() {
            error.exit();
        }
        let code = match error.kind() {
            // The GitHub actions take this for proof that buildx is there.
            ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand | ErrorKind::MissingSubcommand => 0,
            ErrorKind::InvalidSubcommand => {
                forward::to_buildx_if_any(&self.environment)?;
                let name = error.get(ContextKind::InvalidSubcommand).map(ToString::to_string);
                if let Some(name) = name.filter(|name| BUILDX_ONLY.contains(&name.as_str())) {
                    let message = format!("vbake has no `buildx {name}`, and found no real buildx");
                    return Err(Problem::invalid(message).hint(forward::HINT).into());
                }
                1
            }
            ErrorKind::MissingRequiredArgument | ErrorKind::ArgumentConflict => 1,
            _ => {
                forward::to_buildx_if_any(&self.environment)?;
                if self.is_from_docker { 125 } else { 1 }
            }
        };
        match code {
            0 => crate::ui::print(error.render().to_string())?,
            _ => error.print()?,
        }
        Ok(code.into())
    }
}

impl Docker {
    fn environment(&self, environment: &Environment) -> Result<Environment> {
        let mut variables = environment.variables().clone();
        if self.context.is_some() {
            variables.remove("DOCKER_HOST");
        }
        if self.tlsverify == Some(false) {
            variables.remove("DOCKER_TLS_VERIFY");
        }
        let given = [
            ("DOCKER_CONFIG", self.config.clone()),
            ("DOCKER_CONTEXT", self.context.clone()),
            ("DOCKER_HOST", self.host.clone()),
            ("DOCKER_TLS", (self.tls || self.tlsverify.is_some()).then(|| "1".into())),
            ("DOCKER_TLS_VERIFY", (self.tlsverify == Some(true)).then(|| "1".into())),
            ("DOCKER_CERT_PATH", self.certificate_folder()?),
        ];
        variables.extend(given.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
        Ok(Environment::new(environment.working_dir(), variables))
    }

    /// The folder that the flags' certificates are in, under the names that Docker looks for.
    fn certificate_folder(&self) -> Result<Option<String>, Problem> {
        let flags =
            [(&self.tlscacert, "ca.pem"), (&self.tlscert, "cert.pem"), (&self.tlskey, "key.pem")];
        let mut given = flags.into_iter().filter_map(|(path, name)| Some((path.as_ref()?, name)));
        let Some(folder) = given.clone().next().and_then(|(path, _)| path.parent()) else {
            return Ok(None);
        };
        if given.all(|(path, name)| *path == folder.join(name)) {
            return Ok(Some(Path::new(".").join(folder).to_string_lossy().into_owned()));
        }
        let message = "the certificates must be `ca.pem`, `cert.pem` and `key.pem` in one folder";
        Err(Problem::invalid(message).hint("for other names, use a Docker context"))
    }
}

/// The answer to `version`. Tools take its first number for buildx's version.
pub fn version() -> String {
    format!("buildx {BUILDX_VERSION} compatible: this is vbake {OWN_VERSION}\n")
}

/// Ends when the `docker` that started this process is interrupted or gone. Off a terminal it
/// passes no signal on, and closes this socket instead.
pub fn docker_interrupted(environment: &Environment) -> impl Future<Output = ()> + use<> {
    let socket = environment.non_empty("DOCKER_CLI_PLUGIN_SOCKET").and_then(|name| {
        let address = match name.strip_prefix('@') {
            Some(name) => SocketAddr::from_abstract_name(name),
            None => SocketAddr::from_pathname(name),
        };
        let socket = UnixStream::connect_addr(&address.ok()?).ok()?;
        socket.set_nonblocking(true).is_ok().then_some(socket)
    });
    async move {
        match socket.map(tokio::net::UnixStream::from_std) {
            Some(Ok(mut socket)) => drop(socket.read_to_end(&mut Vec::new()).await),
            _ => std::future::pending().await,
        }
    }
}
