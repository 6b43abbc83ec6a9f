//! How a source's content is laid out: as one named file, or as a tree without its first folders.

use std::collections::BTreeSet;

use serde::Serialize;

use super::archive::has_archive_extension;
use crate::bakefile::Source;
use crate::error::Problem;
use crate::files::{FileNode, Node, Tree};

/// A problem, and the attribute at fault.
type Refusal = (&'static str, Problem);

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Shape {
    Single { name: String, executable: bool },
    Tree { strip: usize },
}

impl Shape {
    /// For a file that comes with `name`, and perhaps with an executable bit.
    pub fn of_file(source: &Source, name: &str, executable: bool) -> Result<Self, Refusal> {
        let name = source.filename.as_deref().unwrap_or(name);
        if source.extract.unwrap_or(source.strip > 0 || has_archive_extension(name)) {
            refuse("an archive that is unpacked", [("executable", source.executable)])?;
            return Ok(Self::Tree { strip: source.strip as usize });
        }
        refuse("a single file", [("strip", source.strip > 0)])?;
        if name.is_empty() {
            return Err((
                "url",
                Problem::invalid("the address names no file").hint("set `filename`"),
            ));
        }
        Ok(Self::Single { name: name.to_owned(), executable: executable || source.executable })
    }

    pub fn of_folder(source: &Source) -> Result<Self, Refusal> {
        let for_files = [
            ("sha256", source.sha256.is_some()),
            ("filename", source.filename.is_some()),
            ("executable", source.executable),
        ];
        refuse("a folder", for_files)?;
        Ok(Self::Tree { strip: source.strip as usize })
    }

    /// A tree of `file` alone, unless it is to be unpacked.
    pub fn single(&self, file: FileNode) -> Option<Result<Tree, Problem>> {
        let Self::Single { name, executable } = self else { return None };
        let mut files = Tree::default();
        let inserted =
            files.insert(name.clone(), Node::File(FileNode { executable: *executable, ..file }));
        Some(inserted.map(|()| files))
    }

    /// Drops the leading folders, and as tar does, any file that lies among them. Only empty
    /// folders stay listed, so that an archive and a checkout of it give the same tree.
    pub fn strip(&self, files: Tree) -> Result<Tree, Problem> {
        let Self::Tree { strip } = *self else { return Ok(files) };
        let parents: BTreeSet<&str> =
            files.iter().filter_map(|(path, _)| Some(path.rsplit_once('/')?.0)).collect();
        let mut stripped = Tree::default();
        for (path, node) in files.iter().filter(|(path, _)| !parents.contains(path)) {
            if let Some(rest) = path.splitn(strip + 1, '/').nth(strip) {
                let inserted = stripped.insert(rest.to_owned(), node.clone());
                inserted.map_err(|problem| problem.hint("lower `strip`"))?;
            }
        }
        if strip > 0 && stripped.is_empty() {
            return Err(
                Problem::failed(format!("no file lies {strip} folders deep")).hint("lower `strip`")
            );
        }
        Ok(stripped)
    }
}

fn refuse<const N: usize>(
    kind: &str,
    attributes: [(&'static str, bool); N],
) -> Result<(), Refusal> {
    let Some((attribute, _)) = attributes.into_iter().find(|(_, is_set)| *is_set) else {
        return Ok(());
    };
    let problem = Problem::invalid(format!("`{attribute}` does not apply to {kind}"));
    Err((attribute, problem.hint("remove it")))
}
