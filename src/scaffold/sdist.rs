//! Takes from a source distribution the few files that say how it is built.

use std::io::{self, BufReader};
use std::path::Path;

use anyhow::{Result, ensure};
use flate2::bufread::GzDecoder;

use super::project::BUILD_FILES;
use super::sources::{LARGEST_TEXT, is_native_source};
use crate::error::Problem;
use crate::units;

/// Writes them to `folder`, and says whether there is native source anywhere in the archive.
pub fn extract_build_files(archive: &Path, folder: &Path) -> Result<bool, Problem> {
    extract(archive, folder).map_err(|cause| {
        Problem::invalid(format!("cannot read the source distribution: {cause:#}"))
            .hint("give a `.tar.gz` file, the project's folder, or NAME==VERSION")
    })
}

fn extract(archive: &Path, folder: &Path) -> Result<bool> {
    let mut archive =
        tar::Archive::new(GzDecoder::new(BufReader::new(fs_err::File::open(archive)?)));
    let mut has_native_source = false;
    for entry in archive.entries()? {
        let mut entry = entry?;
        let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        has_native_source |= is_native_source(&path);
        let inner = path.trim_start_matches("./").split_once('/').map(|(_, inner)| inner);
        if let Some(name) = BUILD_FILES.into_iter().find(|name| Some(*name) == inner) {
            let limit = units::size(LARGEST_TEXT);
            ensure!(entry.size() <= LARGEST_TEXT, "its `{name}` is over the limit of {limit}");
            io::copy(&mut entry, &mut fs_err::File::create(folder.join(name))?)?;
        }
    }
    Ok(has_native_source)
}
