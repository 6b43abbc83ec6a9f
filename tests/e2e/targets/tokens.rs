//! A registry that takes only tokens, as the hosted ones do, and logins that a helper keeps.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine as _};
use serde_json::json;

use super::registries::pushing;
use super::window::Window;
use super::{Tag, both_engines, names, piped};
use crate::harness::{Project, Running, bed, unique};

const PASSWORD: &str = r#"{"Username": "me", "Secret": "swordfish"}"#;
const REFRESH_TOKEN: &str = r#"{"Username": "<token>", "Secret": "refreshing"}"#;

/// `docker-registry` and its token server, both at the window's address.
struct TokenRegistry {
    window: Window,
    _server: Running,
    _folder: Project,
}

impl TokenRegistry {
    fn start() -> Self {
        let folder = Project::new();
        let token = json!({
            "realm": format!("http://{}/token", bed("VBAKE_TEST_WINDOW")),
            "service": "tests",
            "issuer": "tests",
            "rootcertbundle": bed("VBAKE_TEST_CERTIFICATES") + "/ca.pem",
        });
        let config = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": folder.path("data")}},
            "http": {"addr": "127.0.0.1:0"},
            "auth": {"token": token},
        });
        folder.write("config.yml", config.to_string());
        let server = folder.program("docker-registry", "serve config.yml");
        let server = folder.start_command(server).until("listening on");
        let said = server.said();
        let address = said.split("listening on ").nth(1).unwrap().split('"').next().unwrap();
        let window = Window::http(address, |head, body| {
            let target = head.split(' ').nth(1)?.strip_prefix("/token")?;
            let form = format!("{}&{}", target.trim_start_matches('?'), body.escape_ascii());
            let is_known = head.contains(&BASE64_STANDARD.encode("me:swordfish"))
                || ["password=swordfish", "refresh_token=refreshing"]
                    .iter()
                    .any(|login| form.contains(login));
            Some(if is_known { ("200 OK", grant(&form)) } else { ("401 Unauthorized", Vec::new()) })
        });
        Self { window, _server: server, _folder: folder }
    }
}

/// A signed token for all that `form` asks for.
fn grant(form: &str) -> Vec<u8> {
    let fields = url::form_urlencoded::parse(form.as_bytes());
    let scopes = Vec::from_iter(fields.filter(|(name, _)| name == "scope").map(|(_, it)| it));
    let access = scopes.iter().flat_map(|scopes| scopes.split(' ')).filter_map(|scope| {
        let (name, actions) = scope.strip_prefix("repository:")?.split_once(':')?;
        Some(json!({"type": "repository", "name": name, "actions": Vec::from_iter(actions.split(','))}))
    });
    let folder = bed("VBAKE_TEST_CERTIFICATES");
    let certificate = fs::read_to_string(format!("{folder}/cert.pem")).unwrap();
    let certificate = String::from_iter(certificate.lines().filter(|line| !line.contains('-')));
    let parts = [
        json!({"alg": "RS256", "x5c": [certificate]}),
        json!({"iss": "tests", "aud": "tests", "exp": u32::MAX, "access": Vec::from_iter(access)}),
    ];
    let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let mut sign = Command::new("openssl");
    sign.args(["dgst", "-sha256", "-sign", &format!("{folder}/key.pem")]);
    let signature = BASE64_URL_SAFE_NO_PAD.encode(piped(&mut sign, signed.as_bytes()));
    let token = format!("{signed}.{signature}");
    json!({"token": token, "access_token": token}).to_string().into()
}

/// Has the logins of `project` come from a program that runs the script `answer` in the project.
fn with_helper(project: Project) -> Project {
    let helper = project.outside("docker/docker-credential-test");
    fs::write(&helper, "#!/bin/sh\n. ./answer").unwrap();
    fs::set_permissions(&helper, Permissions::from_mode(0o755)).unwrap();
    fs::write(project.outside("docker/config.json"), r#"{"credsStore": "test"}"#).unwrap();
    let path =
        format!("{}:{}", project.outside("docker").display(), std::env::var("PATH").unwrap());
    project.env("PATH", path)
}

#[test]
fn a_helpers_login_buys_the_tokens_to_push_and_to_pull() {
    let registry = TokenRegistry::start();
    for engine in both_engines() {
        for login in [PASSWORD, REFRESH_TOKEN] {
            let name = format!("{}/{}:1", registry.window.address, unique("token"));
            let tag = Tag::named(&engine, name);
            let project = with_helper(pushing(&tag, "FROM scratch\nCOPY Dockerfile /SALT"));
            project.write("answer", "echo credentials not found; exit 1");
            project.run("bake --push").exits(1).says("docker login");
            project.write("answer", format!("echo '{login}'"));
            project.run("bake --push").ok().never_says("swordfish").never_says("refreshing");
            tag.remove();

            project.write("Dockerfile", format!("FROM {}", tag.name));
            project.write("answer", "echo the vault is locked; exit 1");
            project.run("bake --pull --set *.output=out").exits(1).says("the vault is locked");
            project.write("answer", format!("echo '{login}'"));
            project.run("bake --pull --set *.output=out").ok();
            assert!(names(&project.path("out")).contains("salt"));
        }
    }
}

#[test]
fn a_ready_made_token_pushes_and_pulls_and_serves_nobody_else() {
    let registry = TokenRegistry::start();
    for engine in both_engines() {
        let (address, repository) = (&registry.window.address, unique("token"));
        let tag = Tag::named(&engine, format!("{address}/{repository}:1"));
        let project = pushing(&tag, "FROM scratch\nCOPY Dockerfile /SALT");
        let log_in_to = |repository: &str| {
            let granted = grant(&format!("scope=repository:{repository}:pull,push"));
            let token = &serde_json::from_slice::<serde_json::Value>(&granted).unwrap()["token"];
            let config = json!({"auths": {address: {"registrytoken": token}}});
            fs::write(project.outside("docker/config.json"), config.to_string()).unwrap();
            token.as_str().unwrap().to_owned()
        };
        let token = log_in_to(&repository);
        project.run("bake --push").ok().never_says(&token);
        tag.remove();

        project.write("Dockerfile", format!("FROM {}", tag.name));
        project.run("bake --pull --set *.output=out").ok().never_says(&token);
        assert!(names(&project.path("out")).contains("salt"));
        log_in_to("another");
        project.run("bake --pull --set *.output=out").exits(1);
    }
}
