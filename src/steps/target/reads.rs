//! The files that a build read from a folder, and whether they are still the same.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use rayon::iter::{IntoParallelRefIterator, ParallelIterator};
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::files::{Entry, Filter, Folder, WalkStamp, walk};
use crate::store::Store;

const LISTINGS: &str = "target-files";
/// The coarsest clock of a file system. A second change within it could go unseen.
const TICK: Duration = Duration::from_secs(2);

/// One request of the daemon. Making it again also finds the new files that match.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Read {
    pub folder: PathBuf,
    pub filter: Filter,
    /// While this is the same, no file needs to be opened.
    survey: Option<Digest>,
    /// Of the paths, bytes, modes, links and attributes: all that an image takes from a file.
    pub content: Digest,
}

type Listing = BTreeMap<String, Listed>;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Listed {
    /// None while the file is fresh enough to change unseen.
    survey: Option<Digest>,
    content: Digest,
}

struct Look {
    entries: Vec<Entry>,
    survey: Digest,
    settled_before: i64,
}

impl Look {
    fn at(folder: &Path, filter: &Filter) -> Result<Self> {
        let settled_before =
            (SystemTime::now() - TICK).duration_since(UNIX_EPOCH)?.as_nanos() as i64;
        let (mut entries, mut survey) = (Vec::new(), WalkStamp::default());
        walk(&Folder::Disk(folder.into()), filter, |entry| {
            survey.add(&entry)?;
            entries.push(entry);
            Ok(())
        })?;
        Ok(Self { entries, survey: survey.finish(), settled_before })
    }

    /// Opens the files that `known` does not vouch for.
    fn listing(&self, known: &Listing) -> Result<Listing> {
        let describe = |entry: &Entry| {
            let name = entry.path.as_os_str().as_encoded_bytes();
            let path =
                entry.path.to_str().map_or_else(|| format!("/{}", name.escape_ascii()), Into::into);
            let mut survey = WalkStamp::default();
            survey.add(entry)?;
            let is_settled = survey.latest_change < self.settled_before;
            let survey = Some(survey.finish()).filter(|_| is_settled);
            if let Some(&same) =
                known.get(&path).filter(|known| is_settled && known.survey == survey)
            {
                return Ok((path, same));
            }
            let (bytes, _) = Digest::of_reader(entry.content.open()?)?;
            let link = entry.link.as_ref().map(|link| link.as_os_str().as_encoded_bytes());
            let content =
                Digest::of_json(&(entry.mode, bytes, link, entry.device, &entry.attributes));
            anyhow::Ok((path, Listed { survey, content }))
        };
        self.entries.par_iter().map(describe).collect()
    }
}

impl Read {
    /// Notes the files as they are, if the daemon has them so: `sent` is the survey that it got.
    pub fn note(
        folder: PathBuf,
        filter: Filter,
        sent: Digest,
        store: &Store,
    ) -> Result<Option<Self>> {
        let look = Look::at(&folder, &filter)?;
        let mut read = Self { folder, filter, survey: None, content: sent };
        let before = store.note(LISTINGS, read.place())?.unwrap_or_default();
        let now = look.listing(&before)?;
        read.content = content_of(&now);
        read.keep(&look, &now, store)?;
        // Looking again shows that nothing changed while it was being read.
        let is_steady = look.survey == sent && Look::at(&read.folder, &read.filter)?.survey == sent;
        Ok(is_steady.then_some(read))
    }

    /// Says what has changed, if anything has. If the files were only touched, it brings itself
    /// up to date.
    pub fn change(&mut self, store: &Store) -> Result<Option<String>> {
        let look = Look::at(&self.folder, &self.filter)?;
        if self.survey == Some(look.survey) {
            return Ok(None);
        }
        let before: Listing = store.note(LISTINGS, self.place())?.unwrap_or_default();
        let now = look.listing(&before)?;
        if content_of(&now) == self.content {
            return self.keep(&look, &now, store).map(|()| None);
        }
        let named = (content_of(&before) == self.content).then(|| first_difference(&before, &now));
        Ok(Some(named.flatten().unwrap_or("a file that it reads changed".into())))
    }

    fn keep(&mut self, look: &Look, listing: &Listing, store: &Store) -> Result<()> {
        self.survey = listing.values().all(|listed| listed.survey.is_some()).then_some(look.survey);
        store.save_note(LISTINGS, self.place(), listing)
    }

    fn place(&self) -> Digest {
        Digest::of_json(&(self.folder.as_os_str().as_encoded_bytes(), &self.filter))
    }
}

fn content_of(listing: &Listing) -> Digest {
    Digest::of_json(&Vec::from_iter(listing.iter().map(|(path, listed)| (path, listed.content))))
}

fn first_difference(before: &Listing, now: &Listing) -> Option<String> {
    let differs = |(path, new): (&String, &Listed)| match before.get(path) {
        None => Some(format!("`{path}` is new")),
        Some(old) => (old.content != new.content).then(|| format!("`{path}` changed")),
    };
    let gone = || before.keys().find(|path| !now.contains_key(*path));
    now.iter().find_map(differs).or_else(|| Some(format!("`{}` is gone", gone()?)))
}
