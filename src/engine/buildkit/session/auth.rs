//! Logs a daemon in to registries.
//!
//! It is given a password, and fetches its own tokens. It takes a ready-made token only from a
//! "token authority": a key by which it knows which later sessions may use the same token.

use std::time::UNIX_EPOCH;

use anyhow::Result;
use bollard_buildkit_proto::moby::filesync::v1 as proto;
use ring::hmac;
use ring::signature::{Ed25519KeyPair, KeyPair};
use tonic::Status;

use super::rpc::{self, Call, Reply};
use crate::registry::{Credentials, Keychain};

/// After this the daemon asks again.
const TOKEN_SECONDS: i64 = 60;

pub fn route(keychain: Option<Keychain>, method: &str, call: Call) -> Reply {
    match method {
        "Credentials" => rpc::unary(call, |asked: proto::CredentialsRequest| async move {
            let login = login(keychain, &asked.host).await?;
            let (username, secret) = match login.identity_token.as_str() {
                "" => (login.username, login.password),
                _ => (String::new(), login.identity_token),
            };
            Ok(proto::CredentialsResponse { username, secret })
        }),
        "GetTokenAuthority" => {
            rpc::unary(call, |asked: proto::GetTokenAuthorityRequest| async move {
                let key = authority(&token(keychain, &asked.host).await?, &asked.salt);
                Ok(proto::GetTokenAuthorityResponse {
                    public_key: key.public_key().as_ref().into(),
                })
            })
        }
        "VerifyTokenAuthority" => {
            rpc::unary(call, |asked: proto::VerifyTokenAuthorityRequest| async move {
                let key = authority(&token(keychain, &asked.host).await?, &asked.salt);
                let signed = [key.sign(&asked.payload).as_ref(), &asked.payload].concat();
                Ok(proto::VerifyTokenAuthorityResponse { signed })
            })
        }
        "FetchToken" => rpc::unary(call, |asked: proto::FetchTokenRequest| async move {
            Ok(proto::FetchTokenResponse {
                token: token(keychain, &asked.host).await?,
                issued_at: UNIX_EPOCH.elapsed()?.as_secs() as i64,
                expires_in: TOKEN_SECONDS,
            })
        }),
        _ => rpc::refuse(Status::unimplemented(method)),
    }
}

async fn login(keychain: Option<Keychain>, host: &str) -> Result<Credentials> {
    let Some(keychain) = keychain else { return Ok(Credentials::default()) };
    Ok(keychain.get(host).await?.unwrap_or_default())
}

/// Without one, the refusal makes the daemon ask for a password instead.
async fn token(keychain: Option<Keychain>, host: &str) -> Result<String> {
    let token = Some(login(keychain, host).await?.registry_token).filter(|it| !it.is_empty());
    Ok(token.ok_or_else(|| Status::unimplemented("the login is not a token"))?)
}

/// Only those who hold the same token have the same key.
fn authority(token: &str, salt: &[u8]) -> Ed25519KeyPair {
    let seed = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, salt), token.as_bytes());
    Ed25519KeyPair::from_seed_unchecked(seed.as_ref()).expect("any 32 bytes are a seed")
}
