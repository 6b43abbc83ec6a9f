//! Finding and reading the files of a definition.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use crate::environment::Environment;
use crate::error::{Place, Problem, SourceFile};
use crate::units;

/// The files that are read when none is named, in this order.
pub const DEFAULT_FILES: [&str; 9] = [
    "compose.yaml",
    "compose.yml",
    "docker-compose.yml",
    "docker-compose.yaml",
    "docker-bake.json",
    "docker-bake.hcl",
    "docker-bake.override.json",
    "docker-bake.override.hcl",
    "vbake.hcl",
];

const LARGEST_FILE: u64 = 4 << 20;

/// The files that `-f` names, or else `BUILDX_BAKE_FILE`.
pub fn named_files(flags: &[String], environment: &Environment) -> Vec<String> {
    let separator = environment.non_empty("BUILDX_BAKE_PATH_SEPARATOR").unwrap_or(":");
    let listed =
        environment.get("BUILDX_BAKE_FILE").unwrap_or_default().split(separator).map(str::trim);
    if flags.is_empty() {
        listed.filter(|name| !name.is_empty()).map(str::to_owned).collect()
    } else {
        flags.to_vec()
    }
}

/// Reads the files in `names`, where `-` is standard input, or else those of [`DEFAULT_FILES`]
/// that exist.
pub fn read_files(
    names: &[String],
    environment: &Environment,
) -> Result<Vec<Arc<SourceFile>>, Problem> {
    let folder = environment.working_dir();
    if names.is_empty() {
        let present = DEFAULT_FILES.into_iter().filter(|name| folder.join(name).exists());
        return present.map(|name| read_file(name, &folder.join(name))).collect();
    }
    let read = |name: &String| match name.strip_prefix("cwd://").unwrap_or(name) {
        "-" => read_from("-", Ok(io::stdin().lock())),
        name => read_file(name, &folder.join(name)),
    };
    names.iter().map(read).collect()
}

/// Reads the file at `path`, which messages call `name`.
pub(super) fn read_file(name: &str, path: &Path) -> Result<Arc<SourceFile>, Problem> {
    read_from(name, std::fs::File::open(path))
}

pub fn read_from(name: &str, reader: io::Result<impl Read>) -> Result<Arc<SourceFile>, Problem> {
    let mut bytes = Vec::new();
    reader
        .and_then(|reader| reader.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
        .map_err(|error| Problem::invalid(format!("cannot read `{name}`: {error}")))?;
    source_file(name, bytes)
}

/// The text of a file that has been read, without a byte order mark.
pub fn source_file(name: &str, mut bytes: Vec<u8>) -> Result<Arc<SourceFile>, Problem> {
    if bytes.len() as u64 > LARGEST_FILE {
        let limit = units::size(LARGEST_FILE);
        return Err(Problem::invalid(format!("`{name}` is larger than the limit of {limit}")));
    }
    if bytes.starts_with("\u{feff}".as_bytes()) {
        bytes.drain(..3);
    }
    if bytes.trim_ascii().contains(&b'\r') && !bytes.contains(&b'\n') {
        let problem = Problem::invalid(format!("the lines of `{name}` end in a bare CR"));
        return Err(problem.hint("save it with LF or CRLF line endings"));
    }
    let file = |text| Arc::new(SourceFile { name: name.to_owned(), text });
    if name.ends_with(".hcl") && str::from_utf8(&bytes).is_err() && only_comments_are_broken(&bytes)
    {
        return Ok(file(String::from_utf8_lossy(&bytes).into_owned()));
    }
    String::from_utf8(bytes).map(file).map_err(|error| {
        let start = error.utf8_error().valid_up_to();
        let file = file(String::from_utf8_lossy(error.as_bytes()).into_owned());
        Problem::invalid(format!("`{name}` is not UTF-8 text"))
            .at((start > 0).then_some(Place { file, range: start..start + 1 }))
            .hint("save it with the UTF-8 encoding")
    })
}

/// Whether all that is not UTF-8 lies in line comments, where buildx passes over it.
fn only_comments_are_broken(bytes: &[u8]) -> bool {
    bytes.split(|byte| *byte == b'\n').filter_map(|line| line.utf8_chunks().next()).all(|start| {
        let comment = start.valid().rfind('#').or(start.valid().rfind("//"));
        let outside_strings = |at: usize| start.valid()[..at].matches('"').count() % 2 == 0;
        start.invalid().is_empty() || comment.is_some_and(outside_strings)
    })
}

/// Whether `text` is the address of a Git repository or a download, and not a path.
pub fn is_remote(text: &str) -> bool {
    let scheme = ["http://", "https://", "git://", "ssh://", "github.com/"];
    scheme.iter().any(|scheme| text.starts_with(scheme)) || is_scp_address(text)
}

/// Whether `text` is such as `git@github.com:org/repo.git`.
pub(super) fn is_scp_address(text: &str) -> bool {
    let word = |text: &str, extra: &str| {
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || extra.contains(c))
    };
    let parts = text.split_once(':').and_then(|(login, _)| login.split_once('@'));
    parts.is_some_and(|(user, host)| word(user, "-_") && word(host, "-."))
}
