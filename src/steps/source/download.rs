//! Fetches one file from its mirrors into the store, where it appears only when it is whole.

use std::io::{self, Write};

use anyhow::Result;
use percent_encoding::percent_decode_str;
use reqwest::header::{ETAG, IF_NONE_MATCH};
use reqwest::{Client, Response, StatusCode};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tokio::io::{AsyncWriteExt, BufWriter};
use url::Url;

use super::archive::MAX_SIZE;
use super::wrong_digest;
use crate::digest::{Digest, Hashing};
use crate::error::{Fault, Problem};
use crate::files::{FileNode, Node};
use crate::network::{self, ErrorClass};
use crate::paths::name_of;
use crate::registry::{Backoff, http_client};
use crate::steps::blocking;
use crate::steps::step::Step;
use crate::store::{KeyParts, Stored};
use crate::units;

const METHOD: &str = "download 1";
const TAGS: &str = "etags";
/// A server that takes no connection is seldom back within the minute.
const ROUNDS_WITHOUT_CONNECTION: usize = 3;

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

/// Why a mirror did not give the file.
enum Miss {
    NoConnection(Problem),
    /// It may do better in a moment, and its response may say when.
    Passing(Problem, Option<Box<Response>>),
    Lasting(Problem),
}

impl Download {
    pub fn new(step: &Step, urls: &[String]) -> Result<Self, Problem> {
        let parse = |url: &String| {
            let parsed =
                Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            // The address is not repeated, as it may hold a password.
            let problem =
                Problem::invalid("an address must begin with `http://` or `https://` and a host");
            parsed.ok_or_else(|| step.blame("url", problem.hint("a local file goes in `path`")))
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

    /// Tries every mirror before it tries any again.
    async fn fetch(&self, expected: Option<Digest>) -> Result<FileNode> {
        let environment = self.step.environment().clone();
        let client = blocking(move || http_client(&environment)).await?;
        let mut backoff = Backoff::default();
        let mut hopeful: Vec<&Url> = self.mirrors.iter().collect();
        let mut lasting = Vec::new();
        for round in 1.. {
            let (mut passing, mut last_response) = (Vec::new(), None);
            for url in std::mem::take(&mut hopeful) {
                let problem = match self.ask(&client, url, expected).await? {
                    Ok(file) => {
                        lasting.into_iter().for_each(|problem| self.step.reporter.warn(problem));
                        return Ok(file);
                    }
                    Err(Miss::Passing(problem, response)) => {
                        last_response = response;
                        problem
                    }
                    Err(Miss::NoConnection(problem)) if round < ROUNDS_WITHOUT_CONNECTION => {
                        problem
                    }
                    Err(Miss::NoConnection(problem) | Miss::Lasting(problem)) => {
                        lasting.push(problem);
                        continue;
                    }
                };
                self.step.reporter.line(&problem.message).await?;
                hopeful.push(url);
                passing.push(problem);
            }
            if hopeful.is_empty() || !backoff.pause(last_response.as_deref()).await {
                lasting.extend(passing);
                break;
            }
        }
        Err(self.blame_all(lasting).into())
    }

    /// A wrong file matters more than a mirror that is down.
    fn blame_all(&self, problems: Vec<Problem>) -> Problem {
        let messages: Vec<&str> = problems.iter().map(|problem| problem.message.as_str()).collect();
        let message = messages.join("; ");
        match problems.into_iter().find(|problem| problem.fault == Fault::Failed) {
            Some(wrong) => self.step.blame("sha256", Problem { message, ..wrong }),
            None => {
                let hint = "check the address and the proxy variables, or add a mirror to `url`";
                self.step.blame("url", Problem::unreachable(message).hint(hint))
            }
        }
    }

    /// One request. The outer error is a fault on this machine, which no other mirror would mend.
    async fn ask(
        &self,
        client: &Client,
        url: &Url,
        expected: Option<Digest>,
    ) -> Result<Result<FileNode, Miss>> {
        self.step.reporter.activity(format!("downloading {}", shown(url)));
        let mut request = client.get(url.clone());
        let known = if expected.is_none() { self.last_answer(url).await? } else { None };
        if let Some((etag, _)) = &known {
            request = request.header(IF_NONE_MATCH, etag);
        }
        let response = match network::send("download", request).await {
            Ok(response) => response,
            Err(error) => return Ok(Err(Miss::of(url, error))),
        };
        let status = response.status();
        match (status, known) {
            (StatusCode::OK, _) => return self.receive(url, response, expected).await,
            (StatusCode::NOT_MODIFIED, Some((_, file))) => return Ok(Ok(file)),
            _ => {}
        }
        let problem = Problem::unreachable(format!("`{}` answers {status}", shown(url)));
        Ok(Err(match ErrorClass::of_status(status).is_worth_retrying() {
            true => Miss::Passing(problem, Some(Box::new(response))),
            false => Miss::Lasting(problem),
        }))
    }

    async fn receive(
        &self,
        url: &Url,
        mut response: Response,
        expected: Option<Digest>,
    ) -> Result<Result<FileNode, Miss>> {
        let draft = self.step.store().draft()?;
        let mut writer =
            BufWriter::with_capacity(1 << 20, tokio::fs::File::from_std(draft.reopen()?));
        let mut hashing = Hashing::new(io::sink());
        let (mut done, total) = (0, response.content_length());
        let cannot_write =
            |error| anyhow::Error::new(error).context(self.step.store().cannot_write());
        loop {
            if total.unwrap_or(done) > MAX_SIZE {
                let message =
                    format!("`{}` is over {}, the limit", shown(url), units::size(MAX_SIZE));
                return Ok(Err(Miss::Lasting(Problem::unreachable(message))));
            }
            let chunk = match response.chunk().await {
                Ok(Some(chunk)) => chunk,
                Ok(None) => break,
                Err(error) => return Ok(Err(Miss::of(url, error))),
            };
            hashing.write_all(&chunk)?;
            writer.write_all(&chunk).await.map_err(cannot_write)?;
            done += chunk.len() as u64;
            self.step.reporter.progress(done, total);
        }
        writer.flush().await.map_err(cannot_write)?;

        let (_, sha256, size) = hashing.finish();
        if let Some(expected) = expected.filter(|&expected| expected != sha256) {
            return Ok(Err(Miss::Lasting(wrong_digest(&shown(url), expected, sha256))));
        }
        let file = FileNode { sha256, size, executable: false };
        // A weak tag, like a date, allows the bytes to differ.
        let etag = response.headers().get(ETAG).and_then(|etag| etag.to_str().ok());
        let etag = etag.filter(|etag| expected.is_none() && !etag.starts_with("W/"));
        let tagged = etag.map(|etag| Tagged { etag: etag.to_owned(), sha256 });
        self.keep(url, draft, file, tagged).await?;
        let news = format!("downloaded {} from {}", units::size(size), shown(url));
        self.step.reporter.line(news).await?;
        Ok(Ok(file))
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

impl Miss {
    fn of(url: &Url, error: reqwest::Error) -> Self {
        let class = ErrorClass::of_http(&error);
        let error = anyhow::Error::new(error.without_url());
        let problem = Problem::unreachable(format!(
            "cannot download `{}`: {}",
            shown(url),
            error.root_cause()
        ));
        match class {
            ErrorClass::Unreachable => Self::NoConnection(problem),
            ErrorClass::Transient => Self::Passing(problem, None),
            _ => Self::Lasting(problem),
        }
    }
}

fn key(sha256: Digest) -> Digest {
    let mut key_parts = KeyParts::new(METHOD);
    key_parts.add_digest("the file", sha256);
    key_parts.key()
}

/// The address without its password and query, where tokens travel.
fn shown(url: &Url) -> String {
    network::redacted(url.as_str())
}
