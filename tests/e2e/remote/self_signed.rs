//! Servers whose certificate is its own authority, as `openssl req -x509` makes it.

use std::io::{BufReader, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::gateway::{head, serve};
use super::job;
use crate::harness::{BUSYBOX, Engine, Namespace, Outcome, Project, Registry};

/// Runs `relay` on each connection, and returns the address.
fn relay(relay: impl AsyncFn(TcpStream) -> std::io::Result<()> + Send + Sync + 'static) -> String {
    serve(move |client| {
        client.set_nonblocking(true)?;
        client.set_nodelay(true)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        runtime.block_on(async { relay(TcpStream::from_std(client)?).await })
    })
}

/// Serves what `connect` reaches under a new certificate, which is the project's `ca.pem`.
fn self_signed<S: AsyncRead + AsyncWrite + Unpin>(
    project: &Project,
    name: &str,
    connect: impl AsyncFn() -> std::io::Result<S> + Send + Sync + 'static,
) -> String {
    let request = format!(
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=own -addext subjectAltName={name} -keyout own.key -out ca.pem"
    );
    Outcome::of(&mut project.program("openssl", &request)).ok();
    let certificate = CertificateDer::from_pem_file(project.path("ca.pem")).unwrap();
    let key = PrivateKeyDer::from_pem_file(project.path("own.key")).unwrap();
    let config = ServerConfig::builder_with_provider(provider());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let acceptor =
        TlsAcceptor::from(Arc::new(config.with_single_cert(vec![certificate], key).unwrap()));
    relay(async move |client| {
        copy_bidirectional(&mut acceptor.accept(client).await?, &mut connect().await?)
            .await
            .map(drop)
    })
}

#[expect(deprecated, reason = "it is the one that vbake is built with")]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

#[test]
fn an_engine_is_trusted_under_the_name_in_its_certificate() {
    let project = job(BUSYBOX, "run = \"echo hello\"").over_tls().env("DOCKER_CERT_PATH", ".");
    let connect = async || UnixStream::connect(&Engine::second().host["unix://".len()..]).await;
    let address = self_signed(&project, "DNS:elsewhere", connect);
    project.run(&format!("matrix -H tcp://{address}")).exits(3).says("not valid for name");
    let address = self_signed(&project, "IP:127.0.0.1", connect);
    project.run(&format!("matrix -H tcp://{address}")).ok().says("hello");
}

#[test]
fn a_cluster_is_trusted_under_its_server_name_and_through_a_proxy() {
    let namespace = Namespace::new();
    let project = job(BUSYBOX, "cpus = 0.1\nrun = \"echo hello\"").beside_cluster();
    let project = project.env("KUBECONFIG", "kubeconfig");
    let mut config = namespace.kubectl("config view --raw -o json").ok().json();
    let cluster = &mut config["clusters"][0]["cluster"];

    let real = cluster["server"].as_str().unwrap().replace("https://", "");
    let mut roots = RootCertStore::empty();
    let authority = cluster["certificate-authority"].as_str().unwrap();
    roots.add(CertificateDer::from_pem_file(authority).unwrap()).unwrap();
    let tls = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let tls = TlsConnector::from(Arc::new(
        tls.unwrap().with_root_certificates(roots).with_no_client_auth(),
    ));
    let address = self_signed(&project, "DNS:cluster", async move || {
        tls.connect("127.0.0.1".try_into().unwrap(), TcpStream::connect(&real).await?).await
    });

    let (has_logged_in, behind) = (Arc::new(AtomicBool::new(false)), address.clone());
    let witness = has_logged_in.clone();
    let proxy = relay(async move |client| {
        let mut client = client.into_std()?;
        client.set_nonblocking(false)?;
        witness.store(
            head(&mut BufReader::new(&client)).contains("Basic YTpiQA=="),
            Ordering::Relaxed,
        );
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        client.set_nonblocking(true)?;
        let mut server = TcpStream::connect(&behind).await?;
        copy_bidirectional(&mut TcpStream::from_std(client)?, &mut server).await.map(drop)
    });
    *cluster = serde_json::json!({
        "server": format!("https://{address}"),
        "tls-server-name": "cluster",
        "certificate-authority": project.path("ca.pem"),
        "proxy-url": format!("http://a:b%40@{proxy}"),
    });
    project.write("kubeconfig", config.to_string());
    let host = namespace.address(&format!("registry={}", Registry::open().repository("cluster")));
    project.run(&format!("matrix -H '{host}'")).ok().says("hello");
    assert!(has_logged_in.load(Ordering::Relaxed));

    self_signed(&project, "DNS:cluster", async || Ok(tokio::io::empty()));
    project
        .run(&format!("matrix --rebuild j -H '{host}'"))
        .exits(3)
        .says("invalid peer certificate");
}
