//! The flags that say which definition to read and how to change it, with `--print` and `--list`.

use std::sync::Arc;

use anyhow::Result;

use crate::bakefile::{self, Bakefile, Fallback, Remote, Request, Shorthands, Warned};
use crate::environment::Environment;
use crate::error::SourceFile;
use crate::ui;

#[derive(clap::Args, Clone, Default)]
#[group(skip)]
#[command(next_help_heading = "Definition", mut_args(super::flags::as_in_buildx))]
pub struct Args {
    /// Steps, groups or patterns, after the address of a remote definition if there is one
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,

    /// Read this file, or `-` for standard input, instead of the usual ones [env: BUILDX_BAKE_FILE]
    #[arg(short, long = "file", value_name = "FILE")]
    pub files: Vec<String>,

    /// Override an attribute, such as `app*.args.VERSION=2` or `app.tags+=app:dev`
    #[arg(long, value_name = "PATTERN.KEY=VALUE")]
    pub set: Vec<String>,

    /// Set a variable
    #[arg(long, value_name = "NAME=VALUE")]
    pub var: Vec<String>,

    /// Grant a privilege, such as `fs.read=PATH`, `fs.write=PATH`, `device`, `ssh` or `network.host`
    #[arg(long, value_name = "ENTITLEMENT")]
    pub allow: Vec<String>,

    /// Load the images into the engine
    #[arg(long)]
    pub load: Option<bool>,

    /// Push the images to their registries
    #[arg(long)]
    pub push: Option<bool>,

    /// Use no cached layers
    #[arg(long)]
    pub no_cache: Option<bool>,

    /// Look for newer base images
    #[arg(long)]
    pub pull: Option<bool>,

    /// Attach a software bill of materials: `true`, `false` or its options
    #[arg(long, value_name = "OPTIONS")]
    pub sbom: Option<String>,

    /// Attach provenance: `true`, `false` or its options, such as `mode=max`
    #[arg(long, value_name = "OPTIONS")]
    pub provenance: Option<String>,

    /// Set policy options on every target
    #[arg(long, value_name = "OPTIONS")]
    pub policy: Vec<String>,

    /// Ask the frontend instead of building: `check`, `outline` or `targets`, with `,format=json`
    #[arg(long, value_name = "METHOD")]
    pub call: Option<String>,

    /// The same as `--call=check`
    #[arg(long)]
    pub check: Option<bool>,

    /// Print the resolved definition as JSON, and build nothing
    #[arg(long)]
    pub print: bool,

    /// List `targets` or `variables`; `type=targets,format=json` gives JSON
    #[arg(long, value_name = "WHAT", conflicts_with = "print")]
    pub list: Option<String>,

    /// The older name of `--list=targets`
    #[arg(long, hide = true)]
    pub list_targets: bool,

    /// The older name of `--list=variables`
    #[arg(long, hide = true)]
    pub list_variables: bool,
}

impl Args {
    /// The remote definition that the first names point at, if they do.
    pub fn remote(&self) -> Option<Remote> {
        let mut addresses = self.names.iter().take_while(|name| bakefile::is_remote(name)).cloned();
        Some(Remote { url: addresses.next()?, context: addresses.next() })
    }

    /// Reads the definition and shows its warnings. With `--print` or `--list` it prints the
    /// answer instead, and yields nothing.
    pub fn load(&self, environment: &Environment, fallback: Fallback) -> Result<Option<Bakefile>> {
        let names = bakefile::named_files(&self.files, environment);
        self.load_files(bakefile::read_files(&names, environment)?, environment, fallback)
    }

    /// As [`Self::load`], for files that have been read or fetched.
    pub fn load_files(
        &self,
        files: Vec<Arc<SourceFile>>,
        environment: &Environment,
        fallback: Fallback,
    ) -> Result<Option<Bakefile>> {
        let request = self.request(files, fallback);
        let older = [(self.list_targets, "targets"), (self.list_variables, "variables")];
        let older = older.into_iter().find_map(|(is_given, what)| is_given.then_some(what));
        let text = match self.list.as_deref().filter(|what| !what.is_empty()).or(older) {
            Some(wanted) => request.list(wanted, environment)?,
            None if self.print => request.print(environment)?,
            None => return Ok(Some(warned(request.load(environment)?))),
        };
        ui::print(warned(text)).map(|()| None)
    }

    fn request(&self, files: Vec<Arc<SourceFile>>, fallback: Fallback) -> Request {
        let remote = self.remote();
        let addresses = remote.as_ref().map_or(0, |remote| 1 + remote.context.iter().len());
        let check = (self.check == Some(true)).then(|| "check".to_owned());
        Request {
            files,
            single: None,
            remote,
            names: self.names[addresses..].to_vec(),
            fallback,
            set: self.set.clone(),
            variables: self.var.clone(),
            allow: self.allow.clone(),
            shorthands: Shorthands {
                push: self.push == Some(true),
                load: self.load == Some(true),
                no_cache: self.no_cache,
                pull: self.pull,
                call: check.or_else(|| self.call.clone()),
                sbom: self.sbom.clone(),
                provenance: self.provenance.clone(),
                policy: self.policy.clone(),
            },
        }
    }
}

fn warned<T>((result, warnings): Warned<T>) -> T {
    warnings.iter().for_each(ui::warning);
    result
}
