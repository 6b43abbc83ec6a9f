//! Copies files out of a container into the store, following links.
//!
//! The archives are untrusted. Nothing in them is ever a path on this machine: their files become
//! blobs, and their names entries of a [`Tree`].

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use tar::EntryType;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::blocking::blocking;
use crate::engine::capture::capture;
use crate::engine::host::{Command, Container};
use crate::error::Problem;
use crate::files::{Node, Tree};
use crate::paths::folder_of;
use crate::store::Store;

const MOST_ENTRIES: usize = 1_000_000;
const MOST_LINKS_DEEP: usize = 16;
/// From this many files of one folder, it is quicker to fetch the folder once.
const WORTH_A_FOLDER: usize = 16;
const LINKS_PER_COMMAND: usize = 500;

const RESOLVE: &str =
    r#"for link; do [ ! -e "$link" ] || readlink -fn "$link" || exit; printf '\0'; done"#;

/// An absolute path in the container, and its path in the result, which is empty for the top.
#[derive(Clone, Debug)]
pub struct PathMapping {
    pub from: String,
    pub to: String,
}

/// Where the entries of one archive go.
struct Request {
    path: String,
    /// Result paths for `path` itself, under the empty name, or else for the children named.
    targets: HashMap<String, Vec<String>>,
}

/// What has been fetched, and what must still be.
#[derive(Default)]
struct Downloaded {
    tree: Tree,
    entries: usize,
    links: Vec<PathMapping>,
    /// Hard links to a file that was passed over, to be fetched on their own.
    refetch: Vec<PathMapping>,
}

/// Fetches each of `wanted`. The tree has only files and folders.
pub async fn download(
    store: &Arc<Store>,
    container: &dyn Container,
    wanted: Vec<PathMapping>,
) -> Result<Tree> {
    let mut downloaded = Downloaded::default();
    let mut requests = group(wanted);
    for _ in 0..MOST_LINKS_DEEP {
        for request in requests {
            let tar =
                SyncIoBridge::new(StreamReader::new(container.download(&request.path).await?));
            let store = store.clone();
            downloaded = blocking(move || {
                let unpacked = downloaded.unpack(&store, &request, tar).map_err(own_cause);
                unpacked
                    .with_context(|| format!("cannot copy `{}` out", request.path))
                    .map(|()| downloaded)
            })
            .await?;
        }
        requests = group(resolve(container, std::mem::take(&mut downloaded.links)).await?);
        requests.extend(downloaded.refetch.drain(..).map(Request::single));
        if requests.is_empty() {
            return Ok(downloaded.tree);
        }
    }
    let message =
        format!("links lead over {MOST_LINKS_DEEP} folders deep, as to `{}`", requests[0].path);
    let hint = "they probably form a loop; name the files instead of their folder";
    bail!(Problem::failed(message).hint(hint))
}

/// Finds the engine's own problem inside the I/O error that carried it through the archive reader.
fn own_cause(error: anyhow::Error) -> anyhow::Error {
    let carried = error.downcast_ref::<io::Error>().and_then(|error| error.get_ref());
    carried.and_then(|cause| cause.downcast_ref::<Problem>()).cloned().map_or(error, Into::into)
}

impl Request {
    fn single(wanted: PathMapping) -> Self {
        Self { path: wanted.from, targets: HashMap::from([(String::new(), vec![wanted.to])]) }
    }

    fn is_single(&self) -> bool {
        self.targets.contains_key("")
    }

    fn children(&self) -> impl Iterator<Item = PathMapping> {
        self.targets.iter().flat_map(move |(name, places)| {
            places
                .iter()
                .map(move |to| PathMapping { from: join(&self.path, name), to: to.clone() })
        })
    }

    /// The result paths for the entry at `inside`, which is relative to the request's path.
    fn places(&self, inside: &str) -> Vec<String> {
        let (child, rest) = match self.is_single() {
            true => ("", inside),
            false => inside.split_once('/').unwrap_or((inside, "")),
        };
        self.targets.get(child).into_iter().flatten().map(|target| join(target, rest)).collect()
    }
}

fn group(wanted: Vec<PathMapping>) -> Vec<Request> {
    let mut by_folder: BTreeMap<String, Vec<PathMapping>> = BTreeMap::new();
    for one in wanted {
        by_folder.entry(folder_of(&one.from).to_owned()).or_default().push(one);
    }
    let mut requests = Vec::new();
    for (path, siblings) in by_folder {
        if siblings.len() < WORTH_A_FOLDER || path.is_empty() {
            requests.extend(siblings.into_iter().map(Request::single));
            continue;
        }
        let mut targets: HashMap<String, Vec<String>> = HashMap::new();
        for PathMapping { from, to } in siblings {
            targets.entry(from[path.len() + 1..].to_owned()).or_default().push(to);
        }
        requests.push(Request { path, targets });
    }
    requests
}

/// Replaces each link with what it finally leads to.
async fn resolve(
    container: &dyn Container,
    mut links: Vec<PathMapping>,
) -> Result<Vec<PathMapping>> {
    for batch in links.chunks_mut(LINKS_PER_COMMAND) {
        let command = Command::script(RESOLVE, batch.iter().map(|link| &link.from));
        let answer =
            String::from_utf8(capture(container, command).await?.success("follow links")?)?;
        let mut targets = answer.split('\0');
        for link in batch {
            let target = targets.next().unwrap_or_default();
            if target.is_empty() {
                bail!(Problem::failed(format!("`{}` is a link to nothing", link.from)));
            }
            if Path::new(&link.from).starts_with(target) {
                let message = format!("`{}` is a link to a folder that holds it", link.from);
                bail!(Problem::failed(message).hint("name the files instead of their folder"));
            }
            link.from = target.to_owned();
        }
    }
    Ok(links)
}

impl Downloaded {
    fn unpack(&mut self, store: &Store, request: &Request, tar: impl Read) -> Result<()> {
        let mut archive = tar::Archive::new(tar);
        let mut kept = HashMap::new();
        for entry in archive.entries()? {
            let mut entry = entry?;
            let (inside, kind) = (below_top(&entry.path_bytes())?, entry.header().entry_type());
            if inside.is_empty() && kind == EntryType::Symlink && !request.is_single() {
                // The folder that was to be fetched whole is itself a link.
                self.refetch.extend(request.children());
                continue;
            }
            let places = request.places(&inside);
            if places.is_empty() {
                continue;
            }
            self.entries += places.len();
            ensure!(self.entries <= MOST_ENTRIES, "there are over {MOST_ENTRIES} files");

            let from = join(&request.path, &inside);
            let again = places.iter().map(|to| PathMapping { from: from.clone(), to: to.clone() });
            let node = match kind {
                EntryType::Directory => Node::Folder,
                EntryType::Regular | EntryType::GNUSparse => {
                    let (is_executable, size) = (entry.header().mode()? & 0o111 != 0, entry.size());
                    let file = store.put(&mut entry, is_executable)?;
                    ensure!(
                        file.size == size,
                        Problem::unreachable("the engine stopped sending part way")
                    );
                    kept.insert(inside, file);
                    Node::File(file)
                }
                EntryType::Symlink => {
                    self.links.extend(again);
                    continue;
                }
                EntryType::Link => {
                    let original = below_top(&entry.link_name_bytes().unwrap_or_default())?;
                    let Some(&file) = kept.get(&original) else {
                        self.refetch.extend(again);
                        continue;
                    };
                    Node::File(file)
                }
                _ => bail!("`{from}` is neither a file nor a folder"),
            };
            for place in
                places.into_iter().filter(|place| !place.is_empty() || node != Node::Folder)
            {
                self.tree.insert(place, node.clone())?;
            }
        }
        // An archive cut between two entries reads as whole. One that is whole ends with two
        // empty blocks, of which the reader has taken one.
        let rest = io::copy(&mut archive.into_inner(), &mut io::sink())?;
        ensure!(rest >= 512, Problem::unreachable("the engine stopped sending part way"));
        Ok(())
    }
}

/// An entry's name without its first part, which stands for the path that was asked for.
fn below_top(name: &[u8]) -> Result<String> {
    let name = str::from_utf8(name)
        .with_context(|| format!("the name `{}` is not UTF-8", name.escape_ascii()))?;
    Ok(name.trim_end_matches('/').split_once('/').unwrap_or_default().1.to_owned())
}

fn join(folder: &str, rest: &str) -> String {
    if folder.is_empty() || rest.is_empty() {
        [folder, rest].concat()
    } else {
        format!("{folder}/{rest}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unpack(entries: &[(&str, EntryType)], cut: usize) -> Result<Downloaded> {
        let mut tar = Vec::new();
        for &(name, kind) in entries {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_entry_type(kind);
            header.set_mode(0o4755);
            header.set_size(if kind == EntryType::Regular { 512 } else { 0 });
            header.set_cksum();
            tar.extend(header.as_bytes());
            tar.resize(tar.len() + header.size()? as usize, b'x');
        }
        tar.extend([0; 1024]);
        let folder = tempfile::tempdir()?;
        let request = Request::single(PathMapping { from: "/src/out".into(), to: "out".into() });
        let mut downloaded = Downloaded::default();
        downloaded.unpack(&Store::open(folder.path())?, &request, &tar[..tar.len() - cut])?;
        Ok(downloaded)
    }

    #[test]
    fn a_hostile_archive_is_refused() {
        let refusal = |entries, cut| unpack(entries, cut).err().unwrap().to_string();
        assert!(
            refusal(&[("out/../../x", EntryType::Regular)], 0)
                .contains("not a plain relative path")
        );
        assert!(
            refusal(&[("out/dev", EntryType::Block)], 0).contains("neither a file nor a folder")
        );
        for cut in [100, 1024, 1124] {
            assert!(refusal(&[("out/a", EntryType::Regular)], cut).contains("stopped sending"));
        }
    }

    #[test]
    fn a_link_is_asked_for_again_and_never_kept() {
        let downloaded =
            unpack(&[("out/", EntryType::Directory), ("out/l", EntryType::Symlink)], 0).unwrap();
        assert_eq!((&*downloaded.links[0].from, &*downloaded.links[0].to), ("/src/out/l", "out/l"));
        assert_eq!(downloaded.tree.iter().collect::<Vec<_>>(), [("out", &Node::Folder)]);
    }
}
