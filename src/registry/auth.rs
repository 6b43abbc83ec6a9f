//! Answers a registry's `WWW-Authenticate` challenge, with a password or a token.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::header::{HeaderValue, WWW_AUTHENTICATE};
use reqwest::{RequestBuilder, Response};
use serde::Deserialize;

use super::Credentials;

#[derive(Clone, Debug, PartialEq)]
pub enum Challenge {
    Basic,
    Bearer { realm: String, service: String },
}

impl Challenge {
    pub fn of(response: &Response) -> Option<Self> {
        let offered = response.headers().get_all(WWW_AUTHENTICATE).iter();
        let known = offered.filter_map(|value| Self::parse(value.to_str().ok()?));
        known.max_by_key(|challenge| *challenge != Self::Basic)
    }

    fn parse(header: &str) -> Option<Self> {
        let (scheme, rest) = header.split_once(' ').unwrap_or((header, ""));
        let mut parameters = parameters(rest);
        match scheme.to_lowercase().as_str() {
            "basic" => Some(Self::Basic),
            "bearer" => Some(Self::Bearer {
                realm: parameters.remove("realm")?,
                service: parameters.remove("service").unwrap_or_default(),
            }),
            _ => None,
        }
    }
}

/// Reads `a="x,y", b=z`.
fn parameters(mut text: &str) -> HashMap<String, String> {
    let mut found = HashMap::new();
    while let Some((name, rest)) = text.split_once('=') {
        let (rest, end) = rest.strip_prefix('"').map_or((rest, ','), |quoted| (quoted, '"'));
        let (value, rest) = rest.split_once(end).unwrap_or((rest, ""));
        found.insert(name.trim_matches([' ', ',']).to_lowercase(), value.to_owned());
        text = rest;
    }
    found
}

pub fn basic(login: &Credentials) -> Option<HeaderValue> {
    let pair = format!("{}:{}", login.username, login.password);
    sensitive(&format!("Basic {}", BASE64_STANDARD.encode(pair)))
}

pub fn bearer(token: &str) -> Option<HeaderValue> {
    sensitive(&format!("Bearer {token}"))
}

fn sensitive(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// Asks `realm` for a token that covers `scopes`, which spaces separate.
pub fn token_request(
    http: &reqwest::Client,
    realm: &str,
    service: &str,
    scopes: &str,
    login: Option<&Credentials>,
) -> RequestBuilder {
    if let Some(login) = login.filter(|login| !login.identity_token.is_empty()) {
        return http.post(realm).form(&[
            ("grant_type", "refresh_token"),
            ("refresh_token", &login.identity_token),
            ("client_id", "vbake"),
            ("service", service),
            ("scope", scopes),
        ]);
    }
    let scopes: Vec<_> = scopes.split(' ').map(|scope| ("scope", scope)).collect();
    let request = http.get(realm).query(&[("service", service)]).query(&scopes);
    match login {
        Some(login) => request.basic_auth(&login.username, Some(&login.password)),
        None => request,
    }
}

/// The token in the answer to a [`token_request`].
pub fn granted(answer: &[u8]) -> Option<HeaderValue> {
    #[derive(Deserialize)]
    struct Grant {
        token: Option<String>,
        access_token: Option<String>,
    }
    let Grant { token, access_token } = serde_json::from_slice(answer).ok()?;
    bearer(&[token, access_token].into_iter().flatten().find(|token| !token.is_empty())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_inside_quotes_do_not_split_a_challenge() {
        let header = r#"bearer scope="repository:a:pull,push", Realm="https://t/?a=b",service=s"#;
        let (realm, service) = ("https://t/?a=b".into(), "s".into());
        assert_eq!(Challenge::parse(header), Some(Challenge::Bearer { realm, service }));
        assert_eq!(Challenge::parse("Basic"), Some(Challenge::Basic));
        assert_eq!(Challenge::parse("Bearer error=\""), None);
    }
}
