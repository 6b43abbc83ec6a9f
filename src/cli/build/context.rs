//! The context and Dockerfile of a `build`, either of which may come from standard input.

use std::io::{self, BufReader, Cursor, Read};
use std::path::Path;

use anyhow::{Context as _, Result};
use tempfile::TempDir;

use crate::bakefile::{self, SingleTarget, is_remote};
use crate::environment::Environment;
use crate::error::Problem;
use crate::files::clean_path;

const TAR_HEADER: usize = 512;

pub struct Context {
    location: String,
    dockerfile: Dockerfile,
    /// What holds a context from standard input.
    _scratch: Option<TempDir>,
}

enum Dockerfile {
    /// As a target's `dockerfile` takes it: relative to the context, absolute, or a URL.
    Named(String),
    Text(String),
}

impl Context {
    pub fn new(location: &str, file: Option<&str>, environment: &Environment) -> Result<Self> {
        let file = file.filter(|file| !file.is_empty());
        let (here, is_local) = (environment.working_dir(), !is_remote(location));
        if location == "-" {
            return Self::from_standard_input(file);
        } else if location.is_empty() || is_local && !here.join(location).is_dir() {
            return Err(
                Problem::invalid(format!("the context `{location}` is not a folder")).into()
            );
        }
        let dockerfile = match file {
            Some("-") => Dockerfile::read("-", io::stdin().lock())?,
            Some(file) if is_remote(file) || !is_local => Dockerfile::Named(file.into()),
            Some(file) => Dockerfile::at(Path::new(file), here)?,
            None if is_local => Dockerfile::at(&Path::new(location).join("Dockerfile"), here)?,
            None => Dockerfile::Named("Dockerfile".into()),
        };
        Ok(Self { location: location.into(), dockerfile, _scratch: None })
    }

    /// An archive of the context, or else a Dockerfile with an empty context.
    fn from_standard_input(file: Option<&str>) -> Result<Self> {
        if file == Some("-") {
            let message = "standard input cannot be both the context and the Dockerfile";
            return Err(Problem::invalid(message).into());
        }
        let scratch = tempfile::Builder::new().prefix("vbake-context-").tempdir()?;
        let folder = scratch.path().join("context");
        fs_err::create_dir(&folder)?;
        let mut start = Vec::new();
        io::stdin().take(TAR_HEADER as u64).read_to_end(&mut start)?;
        let whole = BufReader::new(Cursor::new(start.clone()).chain(io::stdin().lock()));
        let archive: Box<dyn Read> = match &start[..] {
            [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(whole)),
            [b'B', b'Z', b'h', ..] => Box::new(bzip2::bufread::MultiBzDecoder::new(whole)),
            [0xfd, b'7', b'z', ..] => Box::new(lzma_rust2::XzReader::new(whole, true)),
            // A tar pads its first name with zeros, and a Dockerfile has none.
            start if start.len() == TAR_HEADER && start.contains(&0) => Box::new(whole),
            _ if file.is_some() => {
                let message = "standard input is a Dockerfile, and --file names another";
                return Err(Problem::invalid(message).into());
            }
            _ => return Ok(Self::in_scratch(scratch, &folder, Dockerfile::read("-", whole)?)),
        };
        let mut archive = tar::Archive::new(archive);
        archive.set_preserve_permissions(true);
        let unpacked = archive.unpack(&folder);
        // The checksum of a compressed stream comes last.
        let unpacked = unpacked.and_then(|()| io::copy(&mut archive.into_inner(), &mut io::sink()));
        unpacked.context(Problem::invalid("cannot unpack the context from standard input"))?;
        let dockerfile = match file {
            Some(file) if is_remote(file) => Dockerfile::Named(file.into()),
            _ => Dockerfile::copied_out_of(&folder, file.unwrap_or("Dockerfile"), scratch.path())?,
        };
        Ok(Self::in_scratch(scratch, &folder, dockerfile))
    }

    fn in_scratch(scratch: TempDir, folder: &Path, dockerfile: Dockerfile) -> Self {
        Self { location: folder.to_string_lossy().into(), dockerfile, _scratch: Some(scratch) }
    }

    pub fn describe(&self, target: &mut SingleTarget) {
        target.text("context", Some(&self.location));
        match &self.dockerfile {
            Dockerfile::Named(name) => target.text("dockerfile", Some(name)),
            Dockerfile::Text(text) => target.text("dockerfile-inline", Some(text)),
        }
    }
}

impl Dockerfile {
    /// `path` is relative to `working_dir`. It may be a pipe.
    fn at(path: &Path, working_dir: &Path) -> Result<Self> {
        let whole = working_dir.join(path);
        let in_lower_case = whole.with_file_name("dockerfile");
        if whole.is_file() || whole.ends_with("Dockerfile") && in_lower_case.is_file() {
            return Ok(Self::Named(whole.to_string_lossy().into()));
        }
        let name = clean_path(&path.to_string_lossy());
        let opened = fs_err::File::open(&whole).ok().filter(|_| !whole.is_dir());
        let missing = || Problem::invalid(format!("there is no Dockerfile at `{name}`"));
        Self::read(&name, opened.ok_or_else(missing)?)
    }

    fn read(name: &str, reader: impl Read) -> Result<Self> {
        let text = bakefile::read_from(name, Ok(reader))?.text.clone();
        match text.is_empty() {
            true => Err(Problem::invalid(format!("the Dockerfile `{name}` is empty")).into()),
            false => Ok(Self::Text(text)),
        }
    }

    /// No ignore file applies to an archive. So its Dockerfile is copied to `outside`, with an
    /// ignore file of its own that overrides the context's and has no rule.
    fn copied_out_of(context: &Path, name: &str, outside: &Path) -> Result<Self> {
        let context = context.canonicalize()?;
        let found = context.join(name.trim_start_matches('/')).canonicalize().ok();
        let found = found.filter(|path| path.starts_with(&context) && path.is_file());
        let missing = || Problem::invalid(format!("the archive has no Dockerfile at `{name}`"));
        let copy = outside.join("Dockerfile");
        fs_err::copy(found.ok_or_else(missing)?, &copy)?;
        fs_err::write(outside.join("Dockerfile.dockerignore"), "#\n")?;
        Ok(Self::Named(copy.to_string_lossy().into()))
    }
}
