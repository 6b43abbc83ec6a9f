//! Finds what `docker login` stored: in `config.json`, or with a credential helper.

use std::collections::HashMap;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use tokio::io::AsyncWriteExt;

use super::DockerConfig;
use super::docker_config::Login;
use super::reference::HUB;
use crate::environment::Environment;
use crate::error::Problem;

/// The name under which Docker Hub's login is stored.
const HUB_KEY: &str = "https://index.docker.io/v1/";
/// Cloud helpers hand out tokens that expire sooner than a long build ends.
const CACHED_FOR: Duration = Duration::from_secs(300);
const HELPER_DEADLINE: Duration = Duration::from_secs(120);

/// A login. Fields that do not apply are empty. It has no `Debug`, so that it reaches no log.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Credentials {
    pub username: String,
    pub password: String,
    /// An OAuth refresh token, used in place of the password.
    pub identity_token: String,
    /// A bearer token, sent as it is.
    pub registry_token: String,
}

type Cached = Arc<tokio::sync::Mutex<Option<(Instant, Option<Credentials>)>>>;

/// The user's logins. Nothing is read until one is asked for, and clones share what was found.
#[derive(Clone)]
pub struct Keychain {
    environment: Arc<Environment>,
    cached: Arc<Mutex<HashMap<String, Cached>>>,
}

impl Keychain {
    pub fn new(environment: &Environment) -> Self {
        Self { environment: Arc::new(environment.clone()), cached: Arc::default() }
    }

    /// The login for `registry`, a host with or without a port, if the user has one.
    pub async fn get(&self, registry: &str) -> Result<Option<Credentials>> {
        let key = key(registry);
        let slot = self.cached.lock().expect("no panic").entry(key.into()).or_default().clone();
        let mut slot = slot.lock().await;
        if let Some((_, found)) = slot.as_ref().filter(|(at, _)| at.elapsed() < CACHED_FOR) {
            return Ok(found.clone());
        }
        let found = self.look_up(key).await?.filter(|found| *found != Credentials::default());
        *slot = Some((Instant::now(), found.clone()));
        Ok(found)
    }

    /// The same in the form that an engine takes for a pull or push.
    pub async fn for_engine(&self, registry: &str) -> Result<bollard::auth::DockerCredentials> {
        let login = self.get(registry).await?.unwrap_or_default();
        let given = |text: String| Some(text).filter(|text| !text.is_empty());
        Ok(bollard::auth::DockerCredentials {
            username: given(login.username),
            password: given(login.password),
            identitytoken: given(login.identity_token),
            registrytoken: given(login.registry_token),
            serveraddress: Some(key(registry).to_owned()),
            ..Default::default()
        })
    }

    async fn look_up(&self, key: &str) -> Result<Option<Credentials>> {
        if let Some(text) = self.environment.non_empty("DOCKER_AUTH_CONFIG")
            && let Some(login) =
                stored(&DockerConfig::parse(text.as_bytes(), "DOCKER_AUTH_CONFIG")?, key)
        {
            return Ok(Some(decode(login, key)?));
        }
        let config = DockerConfig::load(&self.environment)?;
        let helper = config.cred_helpers.as_ref().and_then(|helpers| helpers.get(key));
        Ok(match helper.unwrap_or(&config.creds_store).as_str() {
            "" => stored(&config, key).map(|login| decode(login, key)).transpose()?,
            helper => self.ask_helper(helper, key).await?,
        })
    }

    async fn ask_helper(&self, helper: &str, key: &str) -> Result<Option<Credentials>, Problem> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct HelperOutput {
            username: String,
            secret: String,
        }
        let program = format!("docker-credential-{helper}");
        let failed = |cause: &str| {
            Problem::failed(format!("cannot get the login for {key} from `{program}`: {cause}"))
                .hint("`credsStore` or `credHelpers` in Docker's config.json names that program")
        };
        let output = tokio::time::timeout(HELPER_DEADLINE, self.run(&program, key)).await;
        let output = output.map_err(|_| failed("it does not answer"))?;
        let output = output.map_err(|error| failed(&error.to_string()))?;
        if !output.status.success() {
            let message = [output.stdout, output.stderr].concat();
            let message = String::from_utf8_lossy(&message);
            let absent = message.contains("credentials not found");
            return if absent { Ok(None) } else { Err(failed(message.trim())) };
        }
        let HelperOutput { username, secret } = serde_json::from_slice(&output.stdout)
            .map_err(|_| failed("its answer is not JSON with a `Username` and a `Secret`"))?;
        Ok(Some(match username.as_str() {
            "<token>" => Credentials { identity_token: secret, ..Default::default() },
            _ => Credentials { username, password: secret, ..Default::default() },
        }))
    }

    async fn run(&self, program: &str, key: &str) -> std::io::Result<std::process::Output> {
        let mut child = tokio::process::Command::new(program)
            .arg("get")
            .envs(self.environment.variables())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        // A helper that serves one registry may answer without reading the question.
        let _ = child.stdin.take().expect("piped").write_all(key.as_bytes()).await;
        child.wait_with_output().await
    }
}

fn key(registry: &str) -> &str {
    match registry {
        HUB | "index.docker.io" | "registry-1.docker.io" => HUB_KEY,
        other => other,
    }
}

/// Old clients stored a login under a URL, such as `https://host/v2/`.
fn stored<'a>(config: &'a DockerConfig, wanted: &str) -> Option<&'a Login> {
    let logins = config.auths.as_ref()?;
    let names_it = |name: &str| {
        let bare = name.split_once("://").map_or(name, |(_, rest)| rest);
        bare.split('/').next().map(key) == Some(wanted)
    };
    logins.get(wanted).or_else(|| Some(logins.iter().find(|(name, _)| names_it(name))?.1))
}

fn decode(login: &Login, key: &str) -> Result<Credentials, Problem> {
    let pair = || {
        let text = String::from_utf8(BASE64_STANDARD.decode(login.auth.trim()).ok()?).ok()?;
        let (username, password) = text.split_once(':')?;
        Some((username.to_owned(), password.trim_matches('\0').to_owned()))
    };
    let (username, password) = match login.auth.as_str() {
        "" => (login.username.clone(), login.password.clone()),
        _ => pair().ok_or_else(|| {
            Problem::invalid(format!("the stored login for {key} is not `USER:PASSWORD` in base64"))
                .hint("log in again")
        })?,
    };
    let (identity_token, registry_token) =
        (login.identitytoken.clone(), login.registrytoken.clone());
    Ok(Credentials { username, password, identity_token, registry_token })
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn login(config: &str, variables: &[(&str, &str)], registry: &str) -> String {
        let folder = tempfile::tempdir().unwrap();
        fs_err::write(folder.path().join("config.json"), config).unwrap();
        let named = [("DOCKER_CONFIG", folder.path().to_str().unwrap())];
        let variables = named.iter().chain(variables).map(|&(k, v)| (k.into(), v.into()));
        match Keychain::new(&Environment::new("/", variables)).get(registry).await {
            Ok(Some(found)) => format!("{} {}", found.username, found.password),
            Ok(None) => "none".into(),
            Err(error) => error.to_string(),
        }
    }

    #[tokio::test]
    async fn finds_a_login_under_any_name_of_its_registry() {
        let config = "\u{feff}{\"auths\": {\r\n\"https://index.docker.io/v1/\": {\"auth\": \"YTpiOmM=\"},
            \"http://old.example:5000/v2/\": {\"username\": \"d\", \"password\": \"é\"}, \"e.example\": {}}}";
        assert_eq!(login(config, &[], "registry-1.docker.io").await, "a b:c");
        assert_eq!(login(config, &[], "old.example:5000").await, "d é");
        assert_eq!(login(config, &[], "old.example").await, "none");
        assert_eq!(login(config, &[], "e.example").await, "none");
        let injected = [("DOCKER_AUTH_CONFIG", r#"{"auths": {"docker.io": {"auth": "eDp5"}}}"#)];
        assert_eq!(login(config, &injected, "docker.io").await, "x y");
    }

    #[tokio::test]
    async fn a_damaged_file_is_not_quoted() {
        let message = login(r#"{"auths": {"a.example": "hunter2"}}"#, &[], "a.example").await;
        assert!(
            message.ends_with("is not a Docker configuration: see line 1, column 33"),
            "{message}"
        );
    }
}
