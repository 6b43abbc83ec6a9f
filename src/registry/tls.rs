//! Which servers are trusted: those that Docker's and Kubernetes's own clients would trust.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{
    WantsClientCert, verify_server_cert_signed_by_trust_anchor, verify_server_name,
};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore,
    SignatureScheme,
};

use super::http::tls_provider;

#[derive(Debug)]
pub enum Trust {
    /// Servers that show one of these certificates, or one that they have signed.
    Certificates(Vec<CertificateDer<'static>>),
    /// For a user who turned verification off.
    AnyServer,
}

impl Trust {
    /// The system's certificates, and `others`.
    pub fn system_and(mut others: Vec<CertificateDer<'static>>) -> Self {
        others.extend(rustls_native_certs::load_native_certs().certs);
        Self::Certificates(others)
    }

    pub fn verifier(self) -> Arc<dyn ServerCertVerifier> {
        let mut roots = RootCertStore::empty();
        if let Self::Certificates(certificates) = &self {
            roots.add_parsable_certificates(certificates.iter().cloned());
        }
        let algorithms = tls_provider().signature_verification_algorithms;
        Arc::new(Verifier { trust: self, roots, algorithms })
    }

    pub fn client(self) -> ConfigBuilder<ClientConfig, WantsClientCert> {
        let builder = ClientConfig::builder_with_provider(tls_provider());
        let builder = builder.with_safe_default_protocol_versions().expect("ring has them all");
        builder.dangerous().with_custom_certificate_verifier(self.verifier())
    }
}

/// Offers the protocols that reqwest would, which it does only for a configuration of its own.
pub(super) fn for_http(mut config: ClientConfig) -> ClientConfig {
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    config
}

#[derive(Debug)]
struct Verifier {
    trust: Trust,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

/// Whether all that is wrong with a certificate is who issued it, or that it may issue others, as
/// one from `openssl req -x509` may. Its dates are checked before either.
fn is_about_issuing(error: &Error) -> bool {
    match error {
        Error::InvalidCertificate(CertificateError::UnknownIssuer) => true,
        Error::InvalidCertificate(CertificateError::Other(other)) => {
            matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
        }
        _ => false,
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Trust::Certificates(trusted) = &self.trust else {
            return Ok(ServerCertVerified::assertion());
        };
        let parsed = ParsedCertificate::try_from(shown)?;
        let (roots, algorithms) = (&self.roots, self.algorithms.all);
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            roots,
            intermediates,
            now,
            algorithms,
        ) {
            Err(error) if is_about_issuing(&error) && trusted.contains(shown) => {}
            outcome => outcome?,
        }
        verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::time::Duration;

    use rustls::pki_types::pem::PemObject;

    use super::*;

    #[test]
    fn a_trusted_certificate_still_needs_its_name_and_dates() {
        let folder = tempfile::tempdir().unwrap();
        let make = |name: &str, flags: &str| {
            let script = format!(
                "openssl req -x509 -newkey ed25519 -nodes -days 2 -subj /CN={name} -keyout {name}.key \
                 -out {name} -addext subjectAltName=DNS:server {flags}"
            );
            let made = Command::new("sh").args(["-c", &script]).current_dir(&folder).output();
            assert!(made.unwrap().status.success());
            CertificateDer::from_pem_file(folder.path().join(name)).unwrap()
        };
        let (own, stranger) = (make("own", ""), make("stranger", ""));
        let leaf = make("leaf", "-CA own -CAkey own.key -addext basicConstraints=CA:FALSE");
        let accepts = |trusted: &CertificateDer<'static>, shown, name: &str, days: u64| {
            let now = Duration::from_secs(UnixTime::now().as_secs() + days * 86400);
            let (name, now) = (name.try_into().unwrap(), UnixTime::since_unix_epoch(now));
            let verifier = Trust::Certificates(vec![trusted.clone()]).verifier();
            verifier.verify_server_cert(shown, &[], &name, &[], now).is_ok()
        };
        for (trusted, shown) in [(&own, &own), (&own, &leaf), (&leaf, &leaf)] {
            assert!(accepts(trusted, shown, "server", 1));
            assert!(!accepts(trusted, shown, "other", 1));
            assert!(!accepts(trusted, shown, "server", 3));
            assert!(!accepts(&stranger, shown, "server", 1));
        }
    }
}
