//! The HTTP client behind registries and downloads, and when to try again.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use reqwest::header::RETRY_AFTER;
use reqwest::{ClientBuilder, NoProxy, Proxy, Response};
use rustls::crypto::CryptoProvider;

use super::tls::{Trust, for_http};
use crate::environment::Environment;
use crate::error::Problem;
use crate::network::ErrorClass;

const CONNECT_DEADLINE: Duration = Duration::from_secs(20);
const SILENCE_DEADLINE: Duration = Duration::from_secs(120);
const RETRIES: u32 = 6;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// The cryptography for all TLS. The first call makes it the default, which reqwest and kube use.
pub fn tls_provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "the other provider needs a far longer C build")]
    let provider = rustls::crypto::ring::default_provider();
    let _ = provider.clone().install_default();
    Arc::new(provider)
}

/// A client for downloads. It trusts the system's certificates and obeys the proxy variables.
pub fn http_client(environment: &Environment) -> Result<reqwest::Client> {
    let tls = for_http(Trust::system_and(Vec::new()).client().with_no_client_auth());
    let builder = builder(environment)?.tls_backend_preconfigured(tls);
    Ok(builder.read_timeout(SILENCE_DEADLINE).build()?)
}

pub(super) fn builder(environment: &Environment) -> Result<ClientBuilder> {
    tls_provider();
    let variable = |name: &str| {
        environment.non_empty(name).or_else(|| environment.non_empty(&name.to_lowercase()))
    };
    let exempt = format!("localhost,127.0.0.0/8,::1,{}", variable("NO_PROXY").unwrap_or(""));
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("vbake/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_DEADLINE)
        .no_proxy();
    let proxies = [
        ("HTTP_PROXY", variable("HTTP_PROXY").map(Proxy::http)),
        ("HTTPS_PROXY", variable("HTTPS_PROXY").map(Proxy::https)),
        ("ALL_PROXY", variable("ALL_PROXY").map(Proxy::all)),
    ];
    for (name, proxy) in proxies {
        // The value is not shown, as it may hold a password.
        let invalid = |_| {
            Problem::invalid(format!("{name} is not the address of a proxy"))
                .hint("write `http://HOST:PORT`")
        };
        if let Some(proxy) = proxy.transpose().map_err(invalid)? {
            builder = builder.proxy(proxy.no_proxy(NoProxy::from_string(&exempt)));
        }
    }
    Ok(builder)
}

/// Pauses that double, for about half a minute in all.
#[derive(Default)]
pub struct Backoff {
    pauses: u32,
}

impl Backoff {
    /// Whether `outcome` is a transient failure, and tries are left. If so, it has waited.
    pub(super) async fn will_retry<E>(&mut self, outcome: &Result<Response, E>) -> bool {
        let response = outcome.as_ref().ok();
        let is_transient =
            |response: &Response| ErrorClass::of_status(response.status()).is_worth_retrying();
        response.is_none_or(is_transient) && self.pause(response).await
    }

    /// Waits, for as long as `response` asks if it does. Returns false when it is time to give up.
    pub async fn pause(&mut self, response: Option<&Response>) -> bool {
        if self.pauses == RETRIES {
            return false;
        }
        let asked = response.and_then(|response| {
            response.headers().get(RETRY_AFTER)?.to_str().ok()?.trim().parse().ok()
        });
        // Spread out, so that clients that failed together do not return together.
        let own = (FIRST_PAUSE * (1 << self.pauses)).mul_f64(1.0 + fastrand::f64() / 4.0);
        self.pauses += 1;
        let pause = asked.map_or(own, Duration::from_secs).min(LONGEST_PAUSE);
        tracing::debug!(target: "vbake::request", "retry {} of {RETRIES} in {pause:.1?}", self.pauses);
        tokio::time::sleep(pause).await;
        true
    }
}
