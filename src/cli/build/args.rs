//! The flags of `build`, and the target's attributes that they stand for.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::ValueEnum;

use crate::bakefile::{SingleTarget, attest_option};
use crate::cli::flags::{as_in_buildx, path_or_empty};
use crate::environment::Environment;
use crate::error::Problem;
use crate::ui::Mode;

const RESOURCES: [&str; 7] = [
    "memory",
    "memory-swap",
    "cpu-shares",
    "cpu-period",
    "cpu-quota",
    "cpuset-cpus",
    "cpuset-mems",
];

#[derive(clap::Args)]
#[command(mut_args(as_in_buildx))]
#[command(after_help = "Examples:
  vbake build -t app:dev .
  vbake build -f docker/Dockerfile --build-arg VERSION=2 -t example.com/app:2 --push .
  vbake build --target wheels -o dist .")]
pub struct Args {
    /// A folder, the address of a Git repository or an archive, or `-` for a Dockerfile or an
    /// archive on standard input
    #[arg(value_name = "CONTEXT")]
    pub(super) context: String,
    /// The Dockerfile, or `-` for standard input [default: CONTEXT/Dockerfile]
    #[arg(short, long)]
    pub(super) file: Option<String>,
    /// A name for the image
    #[arg(short, long, value_name = "NAME")]
    tag: Vec<String>,
    /// The stage to build
    #[arg(long, value_name = "STAGE")]
    target: Option<String>,
    /// Set a build argument; with no value, to that of the variable
    #[arg(long, value_name = "NAME[=VALUE]")]
    build_arg: Vec<String>,
    /// Add a named context: a folder, an address, `docker-image://` or `oci-layout://`
    #[arg(long, value_name = "NAME=CONTEXT")]
    build_context: Vec<String>,
    /// The platforms to build for [env: DOCKER_DEFAULT_PLATFORM]
    #[arg(long)]
    platform: Vec<String>,
    /// Offer a secret, such as `id=token,src=FILE`
    #[arg(long, value_name = "SPEC")]
    secret: Vec<String>,
    /// Offer an SSH agent or keys: `default`, or `ID=PATH`
    #[arg(long, value_name = "SPEC")]
    ssh: Vec<String>,
    /// Grant `network.host`, `security.insecure`, `device` or `buildx.local.delete`
    #[arg(long, value_name = "ENTITLEMENT")]
    allow: Vec<String>,
    /// Ask the frontend instead of building: `check`, `outline` or `targets`, with `,format=json`
    #[arg(long, alias = "print", value_name = "METHOD")]
    call: Option<String>,
    /// The same as `--call=check`
    #[arg(long)]
    check: bool,
    /// Set policy options; vbake builds only with `disabled=true`
    #[arg(long, value_name = "OPTIONS")]
    policy: Vec<String>,
    /// Build with this builder, Docker context or buildkitd address [env: BUILDX_BUILDER]
    #[arg(long, value_name = "NAME")]
    pub builder: Option<String>,
    /// How to show progress; `quiet` is the same as `-q` [env: BUILDKIT_PROGRESS]
    #[arg(long, value_name = "MODE")]
    #[arg(value_parser = ["auto", "none", "plain", "quiet", "rawjson", "tty"])]
    progress: Option<String>,
    /// Show no progress, and print the image's id
    #[arg(short, long)]
    quiet: bool,

    /// Where the result goes: a folder, or such as `type=oci,dest=FILE`
    #[arg(short, long, value_name = "SPEC", help_heading = "Outputs")]
    output: Vec<String>,
    /// Load the image into the engine
    #[arg(long, help_heading = "Outputs")]
    load: bool,
    /// Push the image to its registries
    #[arg(long, help_heading = "Outputs")]
    push: bool,
    /// Label the image
    #[arg(long, value_name = "KEY=VALUE", help_heading = "Outputs")]
    label: Vec<String>,
    /// Annotate the image
    #[arg(long, value_name = "[LEVEL:]KEY=VALUE", help_heading = "Outputs")]
    annotation: Vec<String>,
    /// Attach an attestation, such as `type=provenance,mode=max`
    #[arg(long, value_name = "SPEC", help_heading = "Outputs")]
    attest: Vec<String>,
    /// Attach provenance: `true`, `false` or its options
    #[arg(long, value_name = "OPTIONS", help_heading = "Outputs")]
    provenance: Option<String>,
    /// Attach a software bill of materials: `true`, `false` or its options
    #[arg(long, value_name = "OPTIONS", help_heading = "Outputs")]
    sbom: Option<String>,
    /// Write the image's id
    #[arg(long, value_name = "FILE", value_parser = path_or_empty(), help_heading = "Outputs")]
    pub(super) iidfile: Option<PathBuf>,
    /// Write the image's digests and provenance as JSON
    #[arg(long, value_name = "FILE", value_parser = path_or_empty(), help_heading = "Outputs")]
    pub(super) metadata_file: Option<PathBuf>,

    /// Import layers from an image, or such as `type=local,src=DIR`
    #[arg(long, value_name = "SPEC", help_heading = "Caches")]
    cache_from: Vec<String>,
    /// Export layers, such as to `type=registry,ref=NAME,mode=max`
    #[arg(long, value_name = "SPEC", help_heading = "Caches")]
    cache_to: Vec<String>,
    /// Use no cached layers
    #[arg(long, help_heading = "Caches")]
    no_cache: bool,
    /// Use none for these stages
    #[arg(long, value_name = "STAGE", help_heading = "Caches")]
    no_cache_filter: Vec<String>,
    /// Look for newer base images
    #[arg(long, help_heading = "Caches")]
    pull: bool,

    #[command(flatten)]
    run: Run,
    #[command(flatten)]
    classic: Classic,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The containers of RUN")]
struct Run {
    /// Their network: `default`, `host` or `none`
    #[arg(long, value_name = "MODE")]
    network: Option<String>,
    /// Add an entry to their /etc/hosts
    #[arg(long, value_name = "HOST=ADDRESS", value_delimiter = ',')]
    add_host: Vec<String>,
    /// The size of their /dev/shm
    #[arg(long, value_name = "SIZE")]
    shm_size: Option<String>,
    /// Set a limit, such as `nofile=1024:2048`
    #[arg(long, value_name = "LIMIT")]
    ulimit: Vec<String>,
    /// Limit a resource, such as `memory=2g` or `cpu-quota=50000`
    #[arg(long, value_name = "KEY=VALUE")]
    resource: Vec<String>,
}

/// Flags of Docker's builder from before BuildKit. Only the limits still mean something.
#[derive(clap::Args)]
struct Classic {
    #[arg(short, long, hide = true)]
    memory: Option<String>,
    #[arg(long, hide = true)]
    memory_swap: Option<String>,
    #[arg(short, long, hide = true)]
    cpu_shares: Option<String>,
    #[arg(long, hide = true)]
    cpu_period: Option<String>,
    #[arg(long, hide = true)]
    cpu_quota: Option<String>,
    #[arg(long, hide = true)]
    cpuset_cpus: Option<String>,
    #[arg(long, hide = true)]
    cpuset_mems: Option<String>,
    #[arg(long, hide = true)]
    isolation: Option<String>,
    #[arg(long, hide = true)]
    security_opt: Vec<String>,
    #[arg(long, hide = true)]
    squash: bool,
    #[arg(long, hide = true)]
    compress: bool,
    #[arg(long, hide = true)]
    rm: bool,
    #[arg(long, hide = true)]
    force_rm: bool,
}

impl Args {
    pub(super) fn is_quiet(&self) -> bool {
        self.quiet || self.progress.as_deref() == Some("quiet")
    }

    pub(super) fn progress(&self) -> Result<Option<Mode>, Problem> {
        let mode = self.progress.as_ref().and_then(|name| Mode::from_str(name, false).ok());
        match mode {
            _ if !self.quiet => Ok(mode),
            None | Some(Mode::Auto | Mode::Quiet) => Ok(Some(Mode::Quiet)),
            Some(_) => Err(Problem::invalid("--quiet cannot be used with that --progress")),
        }
    }

    pub(super) fn warnings(&self) -> impl Iterator<Item = Problem> {
        let Classic { isolation, security_opt, squash, .. } = &self.classic;
        let flags = [
            ("isolation", isolation.is_some()),
            ("security-opt", !security_opt.is_empty()),
            ("squash", *squash),
        ];
        let given = flags.into_iter().filter(|(_, is_given)| *is_given);
        given.map(|(flag, _)| Problem::invalid(format!("BuildKit has no --{flag}; it is ignored")))
    }

    /// The user has named every path and agent, so only the other privileges need `--allow`.
    pub(super) fn allowed(&self) -> Vec<String> {
        let host = (self.run.network.as_deref() == Some("host")).then_some("network.host");
        let given = self.allow.iter().map(String::as_str).filter(|name| !name.is_empty());
        given.chain(["fs=*", "ssh"]).chain(host).map(String::from).collect()
    }

    /// The target, but for its context and Dockerfile.
    pub(super) fn target(&self, environment: &Environment) -> Result<SingleTarget, Problem> {
        if self.no_cache && !self.no_cache_filter.is_empty() {
            return Err(Problem::invalid("--no-cache cannot be used with --no-cache-filter"));
        }
        let mut target = SingleTarget::default();
        (target.push, target.load) = (self.push, self.load);
        target.switch("no-cache", self.no_cache);
        target.switch("pull", self.pull);
        target.text("target", self.target.as_deref());
        target.text("call", if self.check { Some("check") } else { self.call.as_deref() });
        target.text("network", self.run.network.as_deref());
        target.text("shm-size", self.run.shm_size.as_deref());

        let default_platform = environment.non_empty("DOCKER_DEFAULT_PLATFORM");
        let default_platform = Vec::from_iter(default_platform.map(String::from));
        let shorthands = [("provenance", &self.provenance), ("sbom", &self.sbom)];
        let shorthands = shorthands.map(|(kind, option)| attest_option(kind, option.as_ref()?));
        let attest = self.attest.iter().cloned().chain(shorthands.into_iter().flatten());
        let for_daemon = self.allow.iter().filter(|name| {
            matches!(name.split('=').next(), Some("network.host" | "security.insecure" | "device"))
        });
        for (attribute, items) in [
            ("tags", &self.tag),
            (
                "platforms",
                if self.platform.is_empty() { &default_platform } else { &self.platform },
            ),
            ("secret", &self.secret),
            ("ssh", &self.ssh),
            ("entitlements", &for_daemon.cloned().collect()),
            ("policy", &self.policy),
            ("output", &self.output),
            ("annotations", &self.annotation),
            ("attest", &attest.collect()),
            ("cache-from", &self.cache_from),
            ("cache-to", &self.cache_to),
            ("no-cache-filter", &self.no_cache_filter),
            ("ulimits", &self.run.ulimit),
        ] {
            target.list(attribute, items);
        }

        target.map("args", &pairs("build-arg", &self.build_arg, |name| environment.get(name))?);
        target.map("labels", &pairs("label", &self.label, |_| Some(""))?);
        target.map("contexts", &self.named_contexts()?);
        target.map("extra-hosts", &self.run.extra_hosts()?);
        target.map("resources", &self.resources()?);
        Ok(target)
    }

    fn named_contexts(&self) -> Result<BTreeMap<String, String>, Problem> {
        let entry = |text: &String| {
            let (name, context) = split("build-context", text, "NAME=CONTEXT", &['='])?;
            // The frontend looks an image's context up under its shortest name.
            let prefixes = ["docker.io/library/", "docker.io/", "library/"];
            let short = prefixes.iter().find_map(|prefix| name.strip_prefix(prefix));
            let name = short.unwrap_or(name);
            Ok((name.strip_suffix(":latest").unwrap_or(name).into(), context.into()))
        };
        self.build_context.iter().filter(|text| !text.is_empty()).map(entry).collect()
    }

    fn resources(&self) -> Result<BTreeMap<String, String>, Problem> {
        let classic = &self.classic;
        let values = [
            &classic.memory,
            &classic.memory_swap,
            &classic.cpu_shares,
            &classic.cpu_period,
            &classic.cpu_quota,
            &classic.cpuset_cpus,
            &classic.cpuset_mems,
        ];
        let given = RESOURCES.iter().zip(values);
        let mut resources: BTreeMap<_, _> =
            given.filter_map(|(key, value)| Some((key.to_string(), value.clone()?))).collect();
        for text in &self.run.resource {
            let (key, value) = split("resource", text, "KEY=VALUE", &['='])?;
            if !RESOURCES.contains(&key) {
                let problem = Problem::invalid(format!("there is no resource `{key}`"));
                return Err(problem.suggest(key, RESOURCES));
            }
            resources.insert(key.into(), value.into());
        }
        Ok(resources)
    }
}

impl Run {
    /// A host that is named twice has both addresses.
    fn extra_hosts(&self) -> Result<BTreeMap<String, String>, Problem> {
        let mut hosts = BTreeMap::<String, String>::new();
        for text in &self.add_host {
            let (host, address) = split("add-host", text, "HOST=ADDRESS", &['=', ':'])?;
            let known = hosts.entry(host.into());
            known.and_modify(|known| *known += &format!(",{address}")).or_insert(address.into());
        }
        Ok(hosts)
    }
}

/// Reads `KEY=VALUE`s. A key alone has the value that `fallback` gives it, if any.
fn pairs<'a>(
    flag: &str,
    texts: &'a [String],
    fallback: impl Fn(&str) -> Option<&'a str>,
) -> Result<BTreeMap<String, String>, Problem> {
    let mut pairs = BTreeMap::new();
    for text in texts {
        let (key, value) = match text.split_once('=') {
            Some((key, value)) => (key, Some(value)),
            None => (text.as_str(), fallback(text)),
        };
        if key.is_empty() {
            return Err(Problem::invalid(format!("a --{flag} has no name")));
        }
        pairs.extend(value.map(|value| (key.to_owned(), value.to_owned())));
    }
    Ok(pairs)
}

fn split<'a>(
    flag: &str,
    text: &'a str,
    form: &str,
    separators: &[char],
) -> Result<(&'a str, &'a str), Problem> {
    let parts = text.split_once(separators).filter(|(key, _)| !key.is_empty());
    parts.ok_or_else(|| Problem::invalid(format!("--{flag} takes {form}, and not `{text}`")))
}
