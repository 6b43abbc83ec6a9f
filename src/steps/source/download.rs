//! A source's download, which is kept in the store by its digest.

use anyhow::{Context, Result};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tokio::io::BufWriter;
use url::Url;

use super::archive::MAX_SIZE;
use crate::digest::Digest;
use crate::download::{Body, Downloaded, Downloader, Mirror, parse_url, shown};
use crate::error::{Fault, Problem};
use crate::files::{FileNode, Node};
use crate::paths::name_of;
use crate::steps::step::Step;
use crate::store::{KeyParts, Stored};
use crate::units;

const METHOD: &str = "download 1";
const TAGS: &str = "etags";

pub struct Download {
    step: Step,
    mirrors: Vec<Url>,
}

/// What an address last gave.
#[derive(Serialize, Deserialize)]
struct Tagged {
    etag: String,
    sha256: Digest,
}

impl Download {
    pub fn new(step: &Step, urls: &[String]) -> Result<Self, Problem> {
        let parse = |url: &String| {
            parse_url(url).map_err(|it| step.blame("url", it.hint("a local file goes in `path`")))
        };
        Ok(Self { step: step.clone(), mirrors: urls.iter().map(parse).collect::<Result<_, _>>()? })
    }

    /// The last part of the first address.
    pub fn file_name(&self) -> String {
        let path =
            percent_decode_str(self.mirrors.first().map_or("", Url::path)).decode_utf8_lossy();
        name_of(&path).to_owned()
    }

    /// Asks no server if the store has the file, as after a change to a patch.
    pub async fn pinned(&self, sha256: Digest) -> Result<FileNode> {
        let _alone = self.step.lock(key(sha256)).await?;
        match self.stored(sha256).await? {
            Some(file) => Ok(file),
            None => self.fetch(Some(sha256)).await,
        }
    }

    pub async fn unpinned(&self) -> Result<FileNode> {
        let file = self.fetch(None).await?;
        let problem = Problem::invalid("this download is not pinned, so every run checks it")
            .hint(format!("add `sha256 = \"{}\"`", file.sha256));
        self.step.reporter.warn(self.step.blame("url", problem));
        Ok(file)
    }

    async fn fetch(&self, expected: Option<Digest>) -> Result<FileNode> {
        let (step, store) = (&self.step, self.step.store());
        let (mut mirrors, mut copies) = (Vec::new(), Vec::new());
        for url in &self.mirrors {
            let last = if expected.is_none() { self.last_answer(url).await? } else { None };
            let (etag, copy) = last.unzip();
            mirrors.push(Mirror { url: url.clone(), etag });
            copies.push(copy);
        }
        let downloader =
            Downloader::new(step.environment(), &step.reporter, MAX_SIZE, expected).await?;
        let mut draft = None;
        let open = || {
            let file = draft.insert(store.draft()?).reopen()?;
            Ok(BufWriter::with_capacity(1 << 20, tokio::fs::File::from_std(file)))
        };
        let outcome = downloader.get(&mirrors, open).await.with_context(|| store.cannot_write())?;
        let Downloaded { mirror, body } = outcome.map_err(|problem| self.blame(problem))?;
        let Some((Body { sha256, size, etag, .. }, draft)) = body.zip(draft) else {
            return copies[mirror].context("an ETag is sent only for a stored file");
        };
        let (url, file) = (&self.mirrors[mirror], FileNode { sha256, size, executable: false });
        let tagged = etag.filter(|_| expected.is_none()).map(|etag| Tagged { etag, sha256 });
        self.keep(url, draft, file, tagged).await?;
        step.reporter.line(format!("downloaded {} from {}", units::size(size), shown(url))).await?;
        Ok(file)
    }

    fn blame(&self, problem: Problem) -> Problem {
        if problem.fault == Fault::Failed {
            return self.step.blame("sha256", problem);
        }
        let hint = "check the address and the proxy variables, or add a mirror to `url`";
        self.step.blame("url", problem.hint(hint))
    }

    /// The file is a result of its own, so that it outlives changes to the rest of the source.
    async fn keep(
        &self,
        url: &Url,
        draft: NamedTempFile,
        file: FileNode,
        tagged: Option<Tagged>,
    ) -> Result<()> {
        let mut stored = Stored { step: self.step.name().to_owned(), ..Stored::default() };
        stored.files.insert("download".into(), Node::File(file))?;
        let address = Digest::of(url.as_str());
        let keeping = self.step.with_store(move |store| {
            store.adopt_hashed(draft, &file)?;
            store.save_result(key(file.sha256), &stored)?;
            tagged.map_or(Ok(()), |tagged| store.save_note(TAGS, address, &tagged))
        });
        keeping.await
    }

    async fn stored(&self, sha256: Digest) -> Result<Option<FileNode>> {
        if self.step.node().rebuild {
            return Ok(None);
        }
        let stored = self.step.with_store(move |store| store.result(key(sha256))).await?.found();
        Ok(stored.and_then(|stored| stored.files.files().next().map(|(_, file)| *file)))
    }

    async fn last_answer(&self, url: &Url) -> Result<Option<(String, FileNode)>> {
        let address = Digest::of(url.as_str());
        let tagged = self.step.with_store(move |store| store.note(TAGS, address)).await?;
        let Some(Tagged { etag, sha256 }) = tagged else { return Ok(None) };
        Ok(self.stored(sha256).await?.map(|file| (etag, file)))
    }
}

fn key(sha256: Digest) -> Digest {
    let mut key_parts = KeyParts::new(METHOD);
    key_parts.add_digest("the file", sha256);
    key_parts.key()
}
