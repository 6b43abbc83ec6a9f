//! `vbake wheel`: one wheel for several versions of torch, from a project that has no definition.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};

use super::bake::{self, Defaults};
use super::generated::Generated;
use super::init;
use super::session::open_store;
use crate::bakefile::Fallback;
use crate::digest::Digest;
use crate::environment::Environment;
use crate::error::Problem;
use crate::scaffold::{self, DEFINITION, Draft, Origin, Pip, Project, Release, Settings};
use crate::ui;

#[derive(clap::Args)]
#[command(mut_args(for_one_source))]
#[command(after_help = "Examples:
  vbake wheel                                  The project in this folder, for torch 2.6 to 2.10
  vbake wheel my-ops==1.2 --torch 2.6,2.10     A release from pip's index
  vbake wheel --python 3.11,3.12 --test 'pytest {project}/tests'")]
pub struct Args {
    #[command(flatten)]
    settings: Settings,

    /// The digest that the source distribution must have
    #[arg(long, value_name = "HEX", help_heading = "Source")]
    sha256: Option<Digest>,

    /// Write the definition to vbake.hcl, and build nothing
    #[arg(long, help_heading = "Source")]
    eject: bool,

    #[command(flatten)]
    bake: bake::Args,
}

/// The place of the steps' names is taken by the source, and there are no files to name.
fn for_one_source(argument: clap::Arg) -> clap::Arg {
    match argument.get_id().as_str() {
        "names" => argument
            .num_args(1)
            .action(clap::ArgAction::Set)
            .value_name("SOURCE")
            .help("A folder, a source distribution, or NAME==VERSION from pip's index [default: .]")
            .help_heading("Source"),
        "files" => argument.hide(true),
        _ => argument,
    }
}

pub fn run(mut args: Args, environment: &Environment) -> Result<ExitCode> {
    let source = args.bake.definition.names.pop().unwrap_or(".".into());
    if !args.bake.definition.files.is_empty() {
        bail!(Problem::invalid("`vbake wheel` reads no definition").hint("use `vbake matrix -f`"));
    }
    if args.eject {
        scaffold::refuse_existing(environment.working_dir())?;
    }
    let (project, origin) = locate(&source, &args, environment)?;
    // What the command line names needs no `--allow`.
    let given_dest = args.settings.dest.clone();
    let mut allow = Vec::from_iter(given_dest.iter().map(|dest| grant("write", dest)));
    if let Origin::Folder(path) | Origin::Archive { path, .. } = &origin {
        allow.push(grant("read", path));
    }
    let mut settings = args.settings.or(&project)?;
    if let (Origin::Folder(folder), None) = (&origin, given_dest) {
        settings.dest = settings.dest.map(|dest| folder.join(dest).components().collect());
    }

    let has_pip_settings = !args.eject && Pip(environment).index_settings().is_some();
    let (text, warnings) = scaffold::definition(&project, &origin, &settings, has_pip_settings)?;
    warnings.iter().for_each(ui::warning);
    if args.eject {
        let draft = Draft { files: vec![(DEFINITION.into(), text)], notes: Vec::new() };
        return init::write(draft, environment);
    }
    let generated = Generated { text, allow, has_pip_settings };
    let Some((bakefile, environment)) =
        generated.load(&args.bake.definition, environment, Fallback::WheelsAndJobs)?
    else {
        return Ok(ExitCode::SUCCESS);
    };
    if !args.bake.is_dry_run() {
        generated.remember(&environment)?;
    }
    bake::build(args.bake, bakefile, Defaults::Matrix, &environment)
}

fn locate(source: &str, args: &Args, environment: &Environment) -> Result<(Project, Origin)> {
    let (path, sha256) = (PathBuf::from(source), args.sha256);
    let found = environment.working_dir().join(&path);
    if found.is_dir() {
        if sha256.is_some() {
            bail!(Problem::invalid("`--sha256` is for a source distribution, not for a folder"));
        }
        return Ok((Project::of_folder(&found)?, Origin::Folder(path)));
    }
    if found.exists() {
        return Ok((Project::of_sdist(&found)?, Origin::Archive { path, sha256 }));
    }
    let Some(release) = Release::parse(source) else {
        bail!(
            Problem::invalid(format!("there is no folder or file `{source}`"))
                .hint("a release from the index is written with its version, as NAME==VERSION")
        );
    };
    let store = open_store(environment)?;
    let draft = store.draft()?;
    let url = Pip(environment).download(&release, draft.path())?;
    let found = store.adopt(draft, false)?.sha256;
    if let Some(expected) = sha256.filter(|&expected| expected != found) {
        bail!(Problem::failed(format!("`{source}` has the sha256 {found}, and not {expected}")));
    }
    let origin = match url.to_file_path() {
        Ok(path) => Origin::Archive { path, sha256: Some(found) },
        Err(()) if args.eject => Origin::Download { url: url.into(), sha256: found },
        Err(()) => Origin::Archive { path: store.blob_path(found), sha256: Some(found) },
    };
    Ok((Project::of_sdist(&store.blob_path(found))?, origin))
}

fn grant(access: &str, path: &Path) -> String {
    format!("fs.{access}={}", path.display())
}
