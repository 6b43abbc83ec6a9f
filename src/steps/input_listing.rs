//! Lists a folder of the project for a job or a source, without what vbake has written there.
//!
//! A destination may hold sources too, so outputs are told apart file by file: by the indexes, and
//! where those know nothing, by what the definition says that a step writes.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::project_files;
use super::step::Step;
use crate::atomic::DRAFT_PREFIX;
use crate::bakefile::{Destination, Writes};
use crate::error::Problem;
use crate::files::{Listing, Selection};
use crate::paths::real_path;
use crate::publish;
use crate::store::{OutputIndex, Published};

/// Why a file gets a warning.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Warning {
    Hidden,
    Overwritten,
    Old,
    BesideOutputs,
}

struct OutputFilter<'a> {
    step: &'a Step,
    root: &'a Path,
    selection: &'a Selection,
    /// The destinations that the definition has now.
    current: HashSet<&'a Path>,
    /// The first file of each, with the step that writes it.
    warnings: BTreeMap<Warning, (String, String)>,
}

/// `root` is a real path. Unless it is the project, or `is_in_place` as the step's own `dest` holds
/// it, a destination around `root` is being read on purpose.
pub fn list(
    step: &Step,
    root: &Path,
    mut selection: Selection,
    is_in_place: bool,
) -> Result<Listing> {
    let is_in_place = is_in_place || root == step.path("");
    let destinations = &step.bakefile().paths.destinations;
    let below = |path: &Path| relative(root, path).filter(|path| !path.is_empty());
    let (whole, mixed): (Vec<_>, Vec<_>) = destinations.iter().partition(|it| {
        matches!(it.writes, Writes::Whole | Writes::AnyFile) && below(&it.path).is_some()
    });
    let reports = step.options().reports.iter().map(|path| real_path(&step.path(path)));
    let omitted = project_files::withheld(step).into_iter().chain(reports);
    let omitted = omitted.chain(whole.iter().map(|it| it.path.clone()));
    selection.omit = omitted.filter_map(|path| below(&path)).collect();
    let mut listing = Listing::of(root, &selection)?;

    let current = destinations.iter().map(|it| &*it.path).collect();
    let mut filter =
        OutputFilter { step, root, selection: &selection, current, warnings: BTreeMap::new() };
    // After the listing, as a file is in its index before it is in its place.
    let published = filter.published(&listing, is_in_place)?;
    let mut outputs = HashSet::from_iter(mixed.iter().filter_map(|it| below(&it.path)));
    for (path, (folder, known)) in &published {
        if listing
            .is_folder(path)
            .is_some_and(|is_folder| filter.is_output(path, is_folder, folder, known))
        {
            outputs.insert(path.clone());
        }
    }
    let unlisted =
        |folder: &str| listing.files_below(folder).filter(|path| !published.contains_key(*path));
    for destination in mixed {
        match below(&destination.path) {
            Some(folder) => {
                outputs.extend(filter.hide_likely(destination, &folder, unlisted(&folder)))
            }
            None if is_in_place => filter.warn_of_likely(destination, unlisted("")),
            None => {}
        }
    }
    // The folder of a variant that left the matrix, when the store that knew of it is gone.
    let is_named =
        selection.include.list().iter().any(|it| it.text.split('/').next() == Some("out"));
    let is_in_a_folder = |path: &&str| path.matches('/').count() > 1 && !outputs.contains(*path);
    if let Some(path) = unlisted("out").find(is_in_a_folder).filter(|_| !is_named)
        && let Some(own) = whole.iter().find(|it| it.path == root.join("out").join(&it.step))
    {
        filter.add_warning(Warning::BesideOutputs, path, &own.step);
    }
    let exports = whole.into_iter().filter(|it| it.writes == Writes::AnyFile);
    for (path, export) in BTreeMap::from_iter(exports.map(|it| (&it.path, it))) {
        if let Some(path) = filter.first_source(path, path, &step.store().output_index(path)?) {
            filter.add_warning(Warning::Hidden, &path, &export.step);
        }
    }
    filter.warn();
    listing.remove(&outputs, &selection)?;
    Ok(listing)
}

fn relative(root: &Path, path: &Path) -> Option<String> {
    Some(path.strip_prefix(root).ok()?.to_str()?.to_owned())
}

impl OutputFilter<'_> {
    /// What the indexes know under the root, each with the folder of its index.
    fn published(
        &self,
        listing: &Listing,
        is_in_place: bool,
    ) -> Result<BTreeMap<String, (PathBuf, Published)>> {
        let (store, root) = (self.step.store(), self.root);
        let has_index = store.indexed_folders()?;
        let inside = listing.folders().filter(|path| !path.is_empty());
        let around = root.ancestors().filter(|_| is_in_place).map(Path::to_owned);
        let mut folders =
            Vec::from_iter(around.chain(inside.map(|it| root.join(it))).filter(|it| has_index(it)));
        folders.sort();
        let mut published = BTreeMap::new();
        for folder in folders {
            for (path, known) in store.output_index(&folder)? {
                let path = relative(root, &folder.join(path));
                published.extend(path.map(|path| (path, (folder.clone(), known))));
            }
        }
        Ok(published)
    }

    fn is_output(&mut self, path: &str, is_folder: bool, folder: &Path, known: &Published) -> bool {
        let is_current = self.current.contains(folder);
        let is_own_folder = || folder.ends_with(Path::new("out").join(&known.step));
        if !self.root.starts_with(folder) && (is_current || is_own_folder()) {
            return true;
        }
        if is_folder {
            return !known.replaced;
        }
        if known.replaced || !publish::is_intact(&self.root.join(path), known) {
            if is_current {
                self.add_warning(Warning::Overwritten, path, &known.step);
            }
            return false;
        }
        if self.selection.include.list().iter().any(|pattern| pattern.text == path) {
            return false;
        }
        if !is_current {
            self.add_warning(Warning::Old, path, &known.step);
        }
        true
    }

    /// Those of the `files` in `folder` that look like what another store wrote there.
    fn hide_likely<'a>(
        &mut self,
        destination: &Destination,
        folder: &str,
        files: impl Iterator<Item = &'a str>,
    ) -> Vec<String> {
        let could_write = LazyCell::new(|| destination.matcher());
        let likely = files.filter(|path| could_write(&path[folder.len() + 1..]));
        let likely = Vec::from_iter(likely.map(String::from));
        if let Some(first) = likely.first().filter(|_| destination.writes != Writes::Wheels) {
            self.add_warning(Warning::Hidden, first, &destination.step);
        }
        likely
    }

    /// In a destination around the root, such a file is as likely a source that is rewritten.
    fn warn_of_likely<'a>(
        &mut self,
        destination: &Destination,
        mut files: impl Iterator<Item = &'a str>,
    ) {
        let Some(above) = relative(&destination.path, self.root) else { return };
        if destination.writes == Writes::Wheels || !destination.names_its_files() {
            return;
        }
        let (could_write, slash) = (destination.matcher(), if above.is_empty() { "" } else { "/" });
        if let Some(path) = files.find(|path| could_write(&format!("{above}{slash}{path}"))) {
            self.add_warning(Warning::Overwritten, path, &destination.step);
        }
    }

    /// A file in `folder` that would be an input, and that was not exported to `top`.
    fn first_source(&self, folder: &Path, top: &Path, index: &OutputIndex) -> Option<String> {
        let Selection { include, ignore, omit } = self.selection;
        folder.read_dir().ok()?.flatten().find_map(|child| {
            let (place, is_folder) = (child.path(), child.file_type().ok()?.is_dir());
            if !is_folder && index.contains_key(&relative(top, &place)?) {
                return None;
            }
            let path = relative(self.root, &place)?;
            let is_draft = child.file_name().to_string_lossy().starts_with(DRAFT_PREFIX);
            if is_draft || omit.contains(&path) || ignore.matches(&path) {
                return None;
            }
            if is_folder {
                return self.first_source(&place, top, index);
            }
            // A target of this run may have put it there since the index was read.
            let is_new = || self.step.publisher().is_claimed(&place);
            ((include.is_empty() || include.matches(&path)) && !is_new()).then_some(path)
        })
    }

    fn add_warning(&mut self, warning: Warning, path: &str, writer: &str) {
        self.warnings.entry(warning).or_insert_with(|| (path.into(), writer.into()));
    }

    fn warn(self) {
        for (warning, (path, writer)) in self.warnings {
            let path = self.step.shown(&self.root.join(path));
            let (message, hint) = match warning {
                Warning::Hidden => (
                    format!(
                        "`{path}` is left out of the inputs, as it may be an output of `{writer}`"
                    ),
                    "if it is a source, give that step another `dest`; if not, remove it",
                ),
                Warning::Overwritten => (
                    format!("`{path}` is an input, and `{writer}` also writes it"),
                    "if it is only an output, remove it once; it then stays out of the inputs",
                ),
                Warning::BesideOutputs => (
                    format!(
                        "`{path}` is an input, though it lies beside the outputs of `{writer}`"
                    ),
                    "if it is an old output, remove it; if not, name its folder in `inputs`",
                ),
                Warning::Old => (
                    format!("`{path}` is left out of the inputs, as `{writer}` once wrote it"),
                    "remove it, or if it is a source now, name it in `inputs`",
                ),
            };
            self.step.reporter.warn(Problem::invalid(message).hint(hint));
        }
    }
}
