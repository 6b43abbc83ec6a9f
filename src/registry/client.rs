//! Reads and writes manifests and blobs. All that is read is checked against its digest.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::{Body, Method, StatusCode};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::OnceCell;
use tokio_util::io::ReaderStream;

use super::connection::{Connection, DEADLINE};
use super::http::Backoff;
use super::repository::Repository;
use super::{Descriptor, Document, Keychain, Reference};
use crate::digest::{Digest, Hashing};
use crate::environment::Environment;
use crate::error::Problem;
use crate::network::ErrorClass;

const LARGEST_MANIFEST: usize = 16 << 20;
/// For a blob that is read into memory: a configuration, or an attestation such as an SBOM.
const LARGEST_DOCUMENT: u64 = 128 << 20;
const CHUNK: usize = 256 << 10;
/// An upload is given up if it averages fewer bytes a second than this.
const SLOWEST_UPLOAD: u64 = 32 << 10;

/// Where the bytes of an upload come from.
#[derive(Clone, Copy)]
pub enum Blob<'a> {
    Bytes(&'a [u8]),
    File(&'a Path),
    /// Another repository. Within one registry, no bytes pass through this machine.
    Repository(&'a Reference),
}

/// A client for any registry. Making one is free, and clones share connections and tokens.
#[derive(Clone)]
pub struct Client {
    environment: Arc<Environment>,
    keychain: Keychain,
    insecure: Vec<String>,
    connections: Arc<Mutex<HashMap<String, LazyConnection>>>,
}

type LazyConnection = Arc<OnceCell<Arc<Connection>>>;

impl Client {
    pub fn new(environment: &Environment) -> Self {
        Self {
            environment: Arc::new(environment.clone()),
            keychain: Keychain::new(environment),
            insecure: Vec::new(),
            connections: Arc::default(),
        }
    }

    /// Lets `registries` use plain HTTP or any certificate, as those on loopback always may.
    pub fn with_insecure(mut self, registries: impl IntoIterator<Item = String>) -> Self {
        self.insecure.extend(registries);
        Self { connections: Arc::default(), ..self }
    }

    pub fn keychain(&self) -> &Keychain {
        &self.keychain
    }

    /// The digest that `reference` names now. Docker Hub does not count this as a pull.
    pub async fn resolve(&self, reference: &Reference) -> Result<Digest> {
        let repository = self.repository(reference, "pull").await?;
        let response = repository.manifest(Method::HEAD).await?;
        let stated = response.headers().get("docker-content-digest");
        match stated.and_then(|value| value.to_str().ok()?.parse().ok()) {
            Some(digest) if response.status().is_success() => Ok(digest),
            _ => Ok(self.manifest(reference).await?.descriptor.digest),
        }
    }

    pub async fn manifest(&self, reference: &Reference) -> Result<Document> {
        let missing = || Problem::failed(format!("{}: not found", reference.clone().or_latest()));
        Ok(self.find_manifest(reference).await?.ok_or_else(missing)?)
    }

    pub async fn find_manifest(&self, reference: &Reference) -> Result<Option<Document>> {
        self.find_manifest_or_denial(reference, || false).await
    }

    /// Takes a 401 or 403 for absence if `denial_means_absent`. Many registries answer so for a repository
    /// that its first push will create.
    pub async fn find_manifest_or_denial(
        &self,
        reference: &Reference,
        denial_means_absent: impl FnOnce() -> bool,
    ) -> Result<Option<Document>> {
        let repository = self.repository(reference, "pull").await?;
        let response = repository.manifest(Method::GET).await?;
        let class = ErrorClass::of_status(response.status());
        if class == ErrorClass::NotFound || (class.is_denied() && denial_means_absent()) {
            return Ok(None);
        }
        let response = repository.accepted(response, "read").await?;
        let bytes = repository.connection.read(response, LARGEST_MANIFEST).await?;
        if reference.digest.is_some_and(|digest| digest != Digest::of(&bytes)) {
            return Err(damaged(reference).into());
        }
        Ok(Some(Document::parse(bytes).with_context(|| format!("{reference} is not a manifest"))?))
    }

    pub async fn put_manifest(&self, reference: &Reference, document: &Document) -> Result<()> {
        let repository = self.repository(reference, "pull,push").await?;
        let path = format!("manifests/{}", reference.version());
        let request = || {
            let request = repository.request(Method::PUT, &path).timeout(DEADLINE);
            let request = request.header(CONTENT_TYPE, &document.descriptor.media_type);
            request.body(document.bytes.clone())
        };
        repository.accepted(repository.send(request).await?, "push").await?;
        Ok(())
    }

    /// A small blob of the repository that `reference` names.
    pub async fn read_blob(&self, reference: &Reference, blob: &Descriptor) -> Result<Vec<u8>> {
        if blob.size > LARGEST_DOCUMENT {
            let name = reference.with_digest(blob.digest);
            return Err(Problem::failed(format!("{name} is over the limit of 128 MiB")).into());
        }
        let mut bytes = Vec::new();
        self.download(reference, blob, &mut bytes).await?;
        Ok(bytes)
    }

    /// Streams a blob into `sink`, resuming if the link breaks. On an error, discard what it got.
    pub async fn download(
        &self,
        reference: &Reference,
        blob: &Descriptor,
        sink: &mut (impl AsyncWrite + Unpin),
    ) -> Result<()> {
        let reference = &reference.with_digest(blob.digest);
        let repository = self.repository(reference, "pull").await?;
        let (mut hashing, mut received) = (Hashing::new(io::sink()), 0);
        let mut backoff = Backoff::default();
        'resume: while received < blob.size {
            let mut response = repository.blob(blob.digest, received).await?;
            // A server that ignores the range sends again what the sink already has.
            let resumed = response.status() == StatusCode::PARTIAL_CONTENT;
            let mut repeated = if resumed { 0 } else { received };
            let cause: anyhow::Error = loop {
                let chunk = match tokio::time::timeout(DEADLINE, response.chunk()).await {
                    Ok(Ok(Some(chunk))) => chunk,
                    Ok(Ok(None)) => break 'resume,
                    Ok(Err(error)) => break error.into(),
                    Err(silence) => break silence.into(),
                };
                let skipped = repeated.min(chunk.len() as u64);
                let fresh = &chunk[skipped as usize..];
                (repeated, received) = (repeated - skipped, received + fresh.len() as u64);
                if received > blob.size {
                    return Err(damaged(reference).into());
                }
                hashing.write_all(fresh)?;
                sink.write_all(fresh).await?;
            };
            if !backoff.pause(None).await {
                return Err(repository.connection.unreachable(cause.as_ref()).into());
            }
        }
        sink.flush().await?;
        if hashing.finish().1 == blob.digest { Ok(()) } else { Err(damaged(reference).into()) }
    }

    /// Puts a blob in the repository that `reference` names, unless it is there already.
    pub async fn upload(
        &self,
        reference: &Reference,
        blob: &Descriptor,
        source: Blob<'_>,
    ) -> Result<()> {
        let mut repository = self.repository(reference, "pull,push").await?;
        let path = format!("blobs/{}", blob.digest.oci());
        let present = || repository.request(Method::HEAD, &path).timeout(DEADLINE);
        if repository.send(present).await?.status().is_success() {
            return Ok(());
        }
        let mut start = "blobs/uploads/".to_owned();
        if let Blob::Repository(from) = source
            && from.registry == reference.registry
        {
            start += &format!("?mount={}&from={}", blob.digest.oci(), from.repository);
            repository.scopes += &format!(" repository:{}:pull", from.repository);
        }
        // A registry forgets an upload that failed, so each try starts from the beginning.
        let mut backoff = Backoff::default();
        while let Some(url) = repository.start_upload(&start, blob.digest).await? {
            let deadline = DEADLINE * 5 + Duration::from_secs(blob.size / SLOWEST_UPLOAD);
            let request = || {
                let request = repository.connection.http.put(url.clone()).timeout(deadline);
                let request = request.header(CONTENT_TYPE, "application/octet-stream");
                request.header(CONTENT_LENGTH, blob.size).body(self.body(blob, source))
            };
            let outcome = repository.connection.send_once(&repository.scopes, request).await?;
            if !backoff.will_retry(&outcome).await {
                repository.accepted(outcome?, "push to").await?;
                break;
            }
        }
        Ok(())
    }

    fn body(&self, blob: &Descriptor, source: Blob<'_>) -> Body {
        match source {
            Blob::Bytes(bytes) => Bytes::copy_from_slice(bytes).into(),
            Blob::File(path) => {
                let opened = stream::once(tokio::fs::File::open(path.to_owned()));
                let chunks = opened.map_ok(|file| ReaderStream::with_capacity(file, CHUNK));
                Body::wrap_stream(chunks.try_flatten())
            }
            Blob::Repository(from) => {
                let (client, from, blob) = (self.clone(), from.clone(), blob.clone());
                let (mut writer, reader) = tokio::io::duplex(CHUNK);
                let download = async move { client.download(&from, &blob, &mut writer).await };
                let failure = stream::once(download).filter_map(async |end| end.err().map(Err));
                let chunks = ReaderStream::with_capacity(reader, CHUNK).err_into::<anyhow::Error>();
                Body::wrap_stream(stream::select(chunks, failure))
            }
        }
    }

    async fn repository<'a>(
        &self,
        reference: &'a Reference,
        actions: &str,
    ) -> Result<Repository<'a>> {
        let registry = &reference.registry;
        let cell =
            self.connections.lock().expect("no panic").entry(registry.clone()).or_default().clone();
        let open = async || {
            let (insecure, keychain) = (self.insecure.contains(registry), self.keychain.clone());
            Connection::open(registry, insecure, keychain, &self.environment).await.map(Arc::new)
        };
        let connection = cell.get_or_try_init(open).await?.clone();
        let scopes = format!("repository:{}:{actions}", reference.repository);
        Ok(Repository { connection, reference, scopes })
    }
}

fn damaged(reference: &Reference) -> Problem {
    Problem::failed(format!("what the registry sent for {reference} does not match its digest"))
}
