//! The requests that one repository answers. Checking what comes back is left to the client.

use std::sync::Arc;

use anyhow::{Context, Result};
use reqwest::header::{ACCEPT, CONTENT_LENGTH, LOCATION, RANGE};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};

use super::Reference;
use super::connection::{Connection, DEADLINE};
use super::media_type::{DOCKER_LIST, DOCKER_MANIFEST, OCI_INDEX, OCI_MANIFEST};
use crate::digest::Digest;
use crate::error::Problem;

pub struct Repository<'a> {
    pub connection: Arc<Connection>,
    pub reference: &'a Reference,
    /// What its token must allow, such as `repository:app:pull`. Spaces separate several.
    pub scopes: String,
}

impl Repository<'_> {
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let url = format!("{}{}/{path}", self.connection.base, self.reference.repository);
        self.connection.http.request(method, url)
    }

    pub async fn send(&self, request: impl Fn() -> RequestBuilder) -> Result<Response> {
        self.connection.send(&self.scopes, request).await
    }

    pub async fn accepted(&self, response: Response, verb: &str) -> Result<Response, Problem> {
        self.connection.accepted(response, &format!("{verb} {}", self.reference)).await
    }

    pub async fn manifest(&self, method: Method) -> Result<Response> {
        let path = format!("manifests/{}", self.reference.version());
        let known = [OCI_INDEX, OCI_MANIFEST, DOCKER_LIST, DOCKER_MANIFEST].join(", ");
        self.send(|| self.request(method.clone(), &path).header(ACCEPT, &known).timeout(DEADLINE))
            .await
    }

    pub async fn blob(&self, digest: Digest, offset: u64) -> Result<Response> {
        let request = || {
            let request = self.request(Method::GET, &format!("blobs/{}", digest.oci()));
            if offset == 0 { request } else { request.header(RANGE, format!("bytes={offset}-")) }
        };
        // A deadline on the request itself would also cover the body, however large.
        let response = tokio::time::timeout(DEADLINE * 2, self.send(request)).await;
        let response = response.map_err(|silence| self.connection.unreachable(&silence))??;
        Ok(self.accepted(response, "read").await?)
    }

    /// Where to put the blob, or nothing if the registry could link to a copy that it has.
    pub async fn start_upload(&self, path: &str, digest: Digest) -> Result<Option<Url>> {
        let request =
            || self.request(Method::POST, path).header(CONTENT_LENGTH, 0).timeout(DEADLINE);
        let response = self.accepted(self.send(request).await?, "push to").await?;
        if response.status() == StatusCode::CREATED {
            return Ok(None);
        }
        let location = response.headers().get(LOCATION).and_then(|value| value.to_str().ok());
        let url = location.and_then(|location| response.url().join(location).ok());
        let mut url = url.with_context(|| format!("{} took no upload", self.reference.registry))?;
        url.query_pairs_mut().append_pair("digest", &digest.oci());
        Ok(Some(url))
    }
}
