//! Downloads one file over HTTP from the first mirror that has it, with retries.

use std::io::{self, Write};

use anyhow::Result;
use reqwest::header::{ETAG, IF_NONE_MATCH};
use reqwest::{Client, Response, StatusCode};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use url::Url;

use crate::blocking::blocking;
use crate::digest::{Digest, Hashing};
use crate::environment::Environment;
use crate::error::{Fault, Problem};
use crate::event::Reporter;
use crate::network::{self, ErrorClass};
use crate::registry::{Backoff, http_client};
use crate::units;

/// A server that takes no connection is seldom back within the minute.
const ROUNDS_WITHOUT_CONNECTION: usize = 3;

pub struct Mirror {
    pub url: Url,
    /// The ETag of the copy that the caller already has.
    pub etag: Option<String>,
}

pub struct Downloader<'a> {
    client: Client,
    reporter: &'a Reporter,
    max_size: u64,
    sha256: Option<Digest>,
}

/// What a mirror gave.
pub struct Downloaded<W> {
    /// The mirror's position.
    pub mirror: usize,
    /// None if the mirror's `etag` is still current.
    pub body: Option<Body<W>>,
}

pub struct Body<W> {
    pub writer: W,
    pub sha256: Digest,
    pub size: u64,
    /// Only a strong one: a weak one, like a date, allows the bytes to differ.
    pub etag: Option<String>,
}

/// Why a mirror did not give the file.
enum Failure {
    NoConnection(Problem),
    /// It may do better in a moment, and its response may say when.
    Transient(Problem, Option<Box<Response>>),
    Permanent(Problem),
}

/// The address, if it is one that can be downloaded.
pub fn parse_url(text: &str) -> Result<Url, Problem> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    // The address is not repeated, as it may hold a password.
    url.ok_or_else(|| {
        Problem::invalid("an address must begin with `http://` or `https://` and a host")
    })
}

impl<'a> Downloader<'a> {
    /// Takes only a file of at most `max_size` bytes, and with the digest `sha256` if given.
    pub async fn new(
        environment: &Environment,
        reporter: &'a Reporter,
        max_size: u64,
        sha256: Option<Digest>,
    ) -> Result<Self> {
        let environment = environment.clone();
        let client = blocking(move || http_client(&environment)).await?;
        Ok(Self { client, reporter, max_size, sha256 })
    }

    /// Tries every mirror before it tries any again, each time into a new writer from `open`.
    ///
    /// The outer error is a failure to write. The inner one is the mirrors': [`Fault::Failed`] if
    /// one had the wrong file, which matters more than others that are down.
    pub async fn get<W: AsyncWrite + Unpin>(
        &self,
        mirrors: &[Mirror],
        mut open: impl FnMut() -> Result<W>,
    ) -> Result<Result<Downloaded<W>, Problem>> {
        let (mut backoff, mut permanent) = (Backoff::default(), Vec::new());
        let mut candidates = Vec::from_iter(0..mirrors.len());
        for round in 1.. {
            let (mut transient, mut last_response) = (Vec::new(), None);
            for mirror in std::mem::take(&mut candidates) {
                let problem = match self.request(&mirrors[mirror], &mut open).await? {
                    Ok(body) => {
                        permanent.into_iter().for_each(|problem| self.reporter.warn(problem));
                        return Ok(Ok(Downloaded { mirror, body }));
                    }
                    Err(Failure::Transient(problem, response)) => {
                        last_response = response;
                        problem
                    }
                    Err(Failure::NoConnection(problem)) if round < ROUNDS_WITHOUT_CONNECTION => {
                        problem
                    }
                    Err(Failure::NoConnection(problem) | Failure::Permanent(problem)) => {
                        permanent.push(problem);
                        continue;
                    }
                };
                self.reporter.line(&problem.message).await?;
                candidates.push(mirror);
                transient.push(problem);
            }
            if candidates.is_empty() || !backoff.pause(last_response.as_deref()).await {
                permanent.extend(transient);
                break;
            }
        }
        let message = Vec::from_iter(permanent.iter().map(|it| it.message.as_str())).join("; ");
        Ok(Err(match permanent.into_iter().find(|problem| problem.fault == Fault::Failed) {
            Some(wrong_file) => Problem { message, ..wrong_file },
            None => Problem::unreachable(message),
        }))
    }

    async fn request<W: AsyncWrite + Unpin>(
        &self,
        Mirror { url, etag }: &Mirror,
        open: &mut impl FnMut() -> Result<W>,
    ) -> Result<Result<Option<Body<W>>, Failure>> {
        self.reporter.activity(format!("downloading {}", shown(url)));
        let mut request = self.client.get(url.clone());
        if let Some(etag) = etag {
            request = request.header(IF_NONE_MATCH, etag);
        }
        let response = match network::send("download", request).await {
            Ok(response) => response,
            Err(error) => return Ok(Err(Failure::of(url, error))),
        };
        let status = response.status();
        let problem = Problem::unreachable(format!("`{}` answers {status}", shown(url)));
        Ok(match status {
            StatusCode::OK => self.receive(url, response, open()?).await?.map(Some),
            StatusCode::NOT_MODIFIED if etag.is_some() => Ok(None),
            _ if ErrorClass::of_status(status).is_worth_retrying() => {
                Err(Failure::Transient(problem, Some(Box::new(response))))
            }
            _ => Err(Failure::Permanent(problem)),
        })
    }

    async fn receive<W: AsyncWrite + Unpin>(
        &self,
        url: &Url,
        mut response: Response,
        mut writer: W,
    ) -> Result<Result<Body<W>, Failure>> {
        let mut hashing = Hashing::new(io::sink());
        let (mut done, total) = (0, response.content_length());
        loop {
            if total.unwrap_or(done) > self.max_size {
                let message =
                    format!("`{}` is over {}, the limit", shown(url), units::size(self.max_size));
                return Ok(Err(Failure::Permanent(Problem::unreachable(message))));
            }
            let chunk = match response.chunk().await {
                Ok(Some(chunk)) => chunk,
                Ok(None) => break,
                Err(error) => return Ok(Err(Failure::of(url, error))),
            };
            hashing.write_all(&chunk)?;
            writer.write_all(&chunk).await?;
            done += chunk.len() as u64;
            self.reporter.progress(done, total);
        }
        writer.flush().await?;

        let (_, sha256, size) = hashing.finish();
        if let Some(expected) = self.sha256.filter(|&expected| expected != sha256) {
            return Ok(Err(Failure::Permanent(wrong_digest(&shown(url), expected, sha256))));
        }
        let etag = response.headers().get(ETAG).and_then(|etag| etag.to_str().ok());
        let etag = etag.filter(|etag| !etag.starts_with("W/")).map(Into::into);
        Ok(Ok(Body { writer, sha256, size, etag }))
    }
}

impl Failure {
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
            ErrorClass::Transient => Self::Transient(problem, None),
            _ => Self::Permanent(problem),
        }
    }
}

pub fn wrong_digest(name: &str, expected: Digest, found: Digest) -> Problem {
    Problem::failed(format!("`{name}` has the wrong sha256: expected {expected}, found {found}"))
        .hint("if the file was meant to change, check it and pin the new digest")
}

/// The address without its password and query, where tokens travel.
pub fn shown(url: &Url) -> String {
    network::redacted(url.as_str())
}
