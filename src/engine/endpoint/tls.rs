//! TLS to a daemon, with the certificate files that Docker's tools use.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::{Protocol, Stream};
use crate::environment::Environment;
use crate::error::Problem;
use crate::registry::Trust;

pub struct Tls {
    config: Arc<ClientConfig>,
    server_name: Option<String>,
}

impl Tls {
    /// What `DOCKER_TLS_VERIFY`, `DOCKER_TLS` and `DOCKER_CERT_PATH` ask for.
    pub(super) fn from_environment(environment: &Environment) -> Result<Option<Self>> {
        let verify = environment.non_empty("DOCKER_TLS_VERIFY").is_some();
        if !verify && environment.non_empty("DOCKER_TLS").is_none() {
            return Ok(None);
        }
        let named = environment.non_empty("DOCKER_CERT_PATH").map(PathBuf::from);
        let folder = named.or_else(|| environment.docker_config_dir()).unwrap_or_default();
        Self::from_folder(&folder, verify).map(Some)
    }

    /// Uses those of `ca.pem`, `cert.pem` and `key.pem` that `folder` holds.
    pub(super) fn from_folder(folder: &Path, verify: bool) -> Result<Self> {
        let [authority, certificate, key] = ["ca.pem", "cert.pem", "key.pem"]
            .map(|name| Some(folder.join(name)).filter(|path| path.exists()));
        Self::new(authority.as_deref(), certificate.as_deref().zip(key.as_deref()), verify)
    }

    /// Trusts `authority`, or else the system's, and presents `identity`: a certificate and key.
    pub fn new(
        authority: Option<&Path>,
        identity: Option<(&Path, &Path)>,
        verify: bool,
    ) -> Result<Self> {
        let trust = match authority {
            _ if !verify => Trust::AnyServer,
            Some(path) => Trust::Certificates(certificates(path)?),
            None => Trust::system_and(Vec::new()),
        };
        let builder = trust.client();
        let config = match identity {
            Some((certificate, key)) => {
                let secret = PrivateKeyDer::from_pem_slice(&fs_err::read(key)?)
                    .map_err(|error| unusable(key, error))?;
                let config = builder.with_client_auth_cert(certificates(certificate)?, secret);
                config.map_err(|error| unusable(certificate, error))?
            }
            None => builder.with_no_client_auth(),
        };
        Ok(Self { config: Arc::new(config), server_name: None })
    }

    /// Expects the server's certificate to bear `name`, in place of the host's.
    pub fn for_server(self, name: Option<String>) -> Self {
        Self { server_name: name, ..self }
    }

    pub(super) async fn handshake(
        &self,
        host: &str,
        stream: TcpStream,
        protocol: Protocol,
    ) -> io::Result<Stream> {
        let name = self.server_name.as_deref().unwrap_or(host).to_owned();
        let name = ServerName::try_from(name).map_err(io::Error::other)?;
        let mut config = ClientConfig::clone(&self.config);
        if protocol == Protocol::Http2 {
            config.alpn_protocols = vec![b"h2".to_vec()];
        }
        Ok(Box::new(TlsConnector::from(Arc::new(config)).connect(name, stream).await?))
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let text = fs_err::read(path)?;
    match CertificateDer::pem_slice_iter(&text).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(unusable(path, "it holds no certificate").into()),
        found => Ok(found.map_err(|error| unusable(path, error))?),
    }
}

fn unusable(path: &Path, cause: impl std::fmt::Display) -> Problem {
    Problem::invalid(format!("cannot use `{}` for TLS: {cause}", path.display()))
        .hint("certificates and their keys must be PEM files, without a passphrase")
}
