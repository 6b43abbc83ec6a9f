//! kube's HTTP client, put together here so that it trusts the servers that kubectl trusts.

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use futures::FutureExt;
use http::{Request, Response, Uri};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::retry::RetryPolicy;
use kube::client::{Body, ConfigExt};
use kube::{Client, Config};
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use tower::retry::RetryLayer;
use tower::{BoxError, ServiceBuilder};

use crate::network::RequestLog;
use crate::registry::Trust;

/// It has no deadline once it is connected: a script may be silent for hours.
pub fn new(config: &Config) -> Result<Client> {
    let verifier = match &config.root_cert {
        _ if config.accept_invalid_certs => Trust::AnyServer,
        Some(trusted) => Trust::Certificates(trusted.iter().cloned().map(Into::into).collect()),
        None => Trust::system_and(Vec::new()),
    }
    .verifier();
    let mut tls = config.rustls_client_config()?;
    // In a pod, kube's own verifier follows the cluster's authority as it is rotated.
    if config.root_cert_file.is_none() {
        tls.dangerous().set_certificate_verifier(verifier);
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_connect_timeout(config.connect_timeout);
    let name = config.tls_server_name.as_deref();
    let Some(proxy) = &config.proxy_url else { return over(with_tls(tcp, tls, name)?, config) };
    let tunnel = tunnel(proxy, with_tls(tcp, tls.clone(), None)?)?;
    over(with_tls(tunnel, tls, name)?, config)
}

fn with_tls<C>(inner: C, tls: ClientConfig, name: Option<&str>) -> Result<HttpsConnector<C>> {
    let mut builder = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = name {
        let resolver = FixedServerNameResolver::new(name.to_owned().try_into()?);
        builder = builder.with_server_name_resolver(resolver);
    }
    Ok(builder.enable_http1().wrap_connector(inner))
}

fn tunnel<C>(proxy: &Uri, inner: C) -> Result<Tunnel<C>> {
    ensure!(matches!(proxy.scheme_str(), Some("http" | "https")), "its proxy is not an HTTP one");
    let tunnel = Tunnel::new(proxy.clone(), inner);
    let login = proxy.authority().and_then(|authority| authority.as_str().rsplit_once('@'));
    let Some((login, _)) = login else { return Ok(tunnel) };
    let login = BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(login)));
    Ok(tunnel.with_auth(format!("Basic {login}").try_into()?))
}

fn over(
    connector: impl Connect + Clone + Send + Sync + 'static,
    config: &Config,
) -> Result<Client> {
    let mut http = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
    let http = http.pool_timer(TokioTimer::new()).build(connector);
    let send = move |request: Request<Body>| {
        let log = RequestLog::start("kubernetes", request.method().as_str(), request.uri());
        http.request(request).inspect(|answer| log.end_http(answer.as_ref().map(Response::status)))
    };
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.default_retry.then(|| RetryLayer::new(RetryPolicy::server_retry())))
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service_fn(send);
    Ok(Client::new(service, &config.default_namespace))
}
