//! `vbake imagetools` beside the real buildx, and registries that ask for tokens or misbehave.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use super::gateway::{Verdict, registry_behind};
use super::{OwnImage, dead_address};
use crate::harness::{Engine, Outcome, Project, Registry, unique};

/// A repository in the open registry with the tags `multi`, an attested OCI index of two platforms,
/// and `single`, one manifest in Docker's format.
static IMAGES: LazyLock<String> = LazyLock::new(|| {
    let (repository, machine) = (Registry::open().repository("tools"), Engine::machine());
    let project = project();
    let dockerfile = "FROM scratch\nCOPY Dockerfile /\nLABEL a.b=\"x & <é>\" c=d\nEXPOSE 80\nCMD [\"run\", \"it\"]";
    let build =
        "build --platform linux/amd64,linux/arm64 --provenance mode=min --annotation index:k=v";
    project
        .write("Dockerfile", dockerfile)
        .buildx(&format!("{build} --push -t {repository}:multi ."))
        .ok();
    let single =
        OwnImage::new(&machine, format!("{repository}:single"), "touch /a", &["LABEL a.b=one"]);
    machine.docker(&format!("push {}", single.name)).ok();
    repository
});

/// [`IMAGES`], by way of the server at `gateway`.
fn images_behind(gateway: &str) -> String {
    IMAGES.replace(&Registry::open().address, gateway)
}

fn project() -> Project {
    Project::new().on(&Engine::modern())
}

#[track_caller]
fn same_as_buildx(project: &Project, arguments: &str) -> String {
    let arguments = format!("imagetools {arguments}");
    let ours = project.run(&arguments).ok().stdout;
    assert_eq!(ours, project.buildx(&arguments).ok().stdout, "{arguments}");
    ours
}

#[test]
fn inspect_prints_what_buildx_prints() {
    let (project, images) = (project(), &*IMAGES);
    let for_both = [
        "{{json .}}",
        "{{json .Manifest}}",
        "{{.Name}} {{ .Manifest.Digest }} {{.Manifest.Size}} {{json .Manifest.MediaType}}",
        "{{json .Provenance}} {{json .SBOM}}",
    ];
    let for_single = [
        "{{ .Manifest }}",
        "{{json .Image.Config.Labels}} {{.Image.Config.Labels}} {{json .Image.Config.Entrypoint}}",
        r#"[{{index .Image.Config.Labels "a.b"}}] [{{index .Image.Config.Labels "absent"}}] {{.Image.Config.Labels.x}}"#,
        r#"{{with index .Image.Config.Labels "absent"}}{{.}}{{else}}none{{end}} {{.Image.Created}}"#,
        r#"{{range .Image.Config.Env}}{{println .}}{{end}}{{len .Image.RootFS.DiffIDs | printf "%d layers"}}"#,
    ];
    let for_multi = [
        r#"{{json (index .Image "linux/arm64").Config}} {{(index .Image "linux/amd64").Config.Cmd}}"#,
        r#"{{range $platform, $image := .Image -}} {{$platform}}={{index $image.Config.Labels "a.b"}} {{end}}"#,
        r#"{{range .Manifest.Manifests}}{{if and (eq .Platform.OS "linux") (ne .Platform.Architecture "amd64")}}{{.Digest}}{{else if not .Annotations}}{{$.Name}}{{end}}{{end}}"#,
        r#"{{/* why */}}{{$all := .Provenance}}{{(index $all "linux/amd64").SLSA.buildType}} {{.Manifest.Annotations.k}}"#,
    ];
    for (tag, formats) in [("single", &for_single[..]), ("multi", &for_multi)] {
        same_as_buildx(&project, &format!("inspect --raw {images}:{tag}"));
        for format in for_both.iter().chain(formats) {
            same_as_buildx(&project, &format!("inspect --format '{format}' {images}:{tag}"));
        }
        // buildx lists annotations in a random order.
        let summary = format!("imagetools inspect {images}:{tag}");
        let sorted = |text: String| text.lines().map(String::from).collect::<BTreeSet<_>>();
        assert_eq!(
            sorted(project.run(&summary).ok().stdout),
            sorted(project.buildx(&summary).ok().stdout)
        );
    }
    project.run(&format!("imagetools inspect {images}:absent")).exits(1).says(":absent: not found");
    project
        .run(&format!("imagetools inspect {images}:single --format {{{{.Imgae}}}}"))
        .exits(2)
        .says("did you mean `Image`?");
}

#[test]
fn create_makes_the_bytes_that_buildx_makes() {
    let (project, images) = (project(), &*IMAGES);
    let digest = same_as_buildx(
        &project,
        &format!("inspect --format {{{{.Manifest.Digest}}}} {images}:single"),
    );
    let platform = r#""platform": {"os": "linux", "architecture": "riscv64"}"#;
    project.write("descriptor.json", format!(r#"{{"digest": "{digest}", {platform}}}"#));
    for sources in [
        "IMAGES:single",
        "IMAGES:single --prefer-index=false",
        "IMAGES:multi",
        "IMAGES:multi IMAGES:single IMAGES:multi",
        "IMAGES:multi --platform linux/aarch64",
        "IMAGES:multi --annotation 'index,manifest-descriptor[linux/arm64]:url=a?b&c'",
        &format!("--append -t IMAGES:multi {digest}"),
        "-t IMAGES:other --file descriptor.json",
    ] {
        same_as_buildx(
            &project,
            &format!("create --dry-run {}", sources.replace("IMAGES", images)),
        );
    }
}

#[test]
fn create_copies_within_and_between_registries() {
    let (images, private) = (&*IMAGES, Registry::with_password());
    let project = project().logged_in(&private);
    let (near, far) = (Registry::open().repository("near"), private.repository("far"));
    let create = format!(
        "imagetools create -t {near}:1 -t {far}:1 -t {far}:2 {images}:multi {images}:single"
    );
    project.run(&format!("{create} --metadata-file ours.json")).ok().says(&format!("to {far}:2"));
    for copy in [format!("{near}:1"), format!("{far}:2")] {
        let format = r#"{{json (index .Provenance "linux/arm64")}}"#;
        let said = same_as_buildx(&project, &format!("inspect --format '{format}' {copy}"));
        assert!(said.contains("SLSA"));
    }
    project.buildx(&format!("{create} --metadata-file theirs.json")).ok();
    assert_eq!(project.json("ours.json"), project.json("theirs.json"));
    let piped = project.run(&format!("{create} --metadata-file /dev/fd/1")).ok();
    assert_eq!(piped.json(), project.json("ours.json"));

    project.run(&format!("imagetools create --prefer-index=false -t {far}:3 {images}:single")).ok();
    let raw = |image: String| project.run(&format!("imagetools inspect --raw {image}")).ok().stdout;
    assert_eq!(raw(format!("{far}:3")), raw(format!("{images}:single")));
}

/// Retags an image through a registry that answers the first `times` manifests with `status`.
fn retag_despite(status: u16, times: usize) -> (Outcome, usize) {
    let tries = Arc::new(AtomicUsize::new(0));
    let counter = tries.clone();
    let registry = registry_behind(move |request| {
        let is_refused =
            request.starts_with("PUT") && counter.fetch_add(1, Ordering::Relaxed) < times;
        if is_refused { Verdict::status(status) } else { Verdict::Pass }
    });
    let images = images_behind(&registry);
    let outcome =
        project().run(&format!("imagetools create -t {images}:{} {images}:multi", unique("tag")));
    (outcome, tries.load(Ordering::Relaxed))
}

#[test]
fn a_passing_failure_is_retried_and_a_refusal_is_not() {
    for (status, times, code, expected) in
        [(503, 3, 0, 4), (429, 1, 0, 2), (500, 99, 3, 7), (403, 99, 3, 1)]
    {
        let (outcome, tries) = retag_despite(status, times);
        let said = if code == 0 { "pushed".into() } else { format!("answered {status}") };
        outcome.exits(code).says(&said);
        assert_eq!(tries, expected, "{status}");
    }
    let (_held, address) = dead_address();
    project()
        .run(&format!("imagetools inspect {address}/a"))
        .exits(3)
        .says("cannot reach the registry");
}

/// Grants tokens for the password `b` of the user `a`, or the refresh token `r`. Each serves twice.
fn registry_with_tokens() -> String {
    let (mut token, mut uses) = (0, 0);
    registry_behind(move |request| {
        let is_known = request.contains("Basic YTpi\r") || request.contains("refresh_token=r&");
        if request.contains(" /token")
            && is_known
            && request.contains("scope=repository%3Avbake-test")
        {
            (token, uses) = (token + 1, 0);
            return Verdict::Answer(
                200,
                String::new(),
                format!(r#"{{"access_token": "t{token}"}}"#),
            );
        }
        uses += 1;
        if request.contains(&format!("authorization: Bearer t{token}\r")) && uses <= 2 {
            return Verdict::Pass;
        }
        challenge(request)
    })
}

/// Refuses `request`, and names the same server as the place to get a token.
fn challenge(request: &str) -> Verdict {
    let host = request.lines().find_map(|line| line.strip_prefix("host: ")).unwrap();
    let header =
        format!("WWW-Authenticate: Bearer realm=\"http://{host}/token\",service=\"s\"\r\n");
    Verdict::Answer(401, header, String::new())
}

#[test]
fn a_credential_helper_buys_tokens_which_are_renewed() {
    let registry = registry_with_tokens();
    let images = images_behind(&registry);
    let project = project();
    let path = format!("{}:{}", project.root().display(), std::env::var("PATH").unwrap());
    let project = project.env("PATH", path);
    let config = format!(r#"{{"credsStore": "absent", "credHelpers": {{"{registry}": "test"}}}}"#);
    fs::write(project.outside("docker/config.json"), config).unwrap();
    let helper = format!("#!/bin/sh\n[ \"$1 $(cat)\" = 'get {registry}' ] && . ./answer");
    project.write("docker-credential-test", helper);
    fs::set_permissions(project.path("docker-credential-test"), fs::Permissions::from_mode(0o755))
        .unwrap();

    let with = |answer: &str| {
        let create =
            format!("imagetools create --dry-run --append -t {images}:single {images}:multi");
        project.write("answer", answer).run(&create)
    };
    with(r#"echo '{"Username": "a", "Secret": "b"}'"#).ok().says("arm64");
    with(r#"echo '{"Username": "<token>", "Secret": "r"}'"#).ok().says("arm64");
    with(r#"echo '{"Username": "a", "Secret": "hunter2"}'"#)
        .exits(3)
        .says("401")
        .never_says("hunter2");
    with("echo credentials not found in native keychain; exit 1").exits(3).says("your login");
    with("echo the vault is locked; exit 1")
        .exits(1)
        .says("`docker-credential-test`: the vault is locked");
}

#[test]
fn content_that_does_not_match_its_digest_is_refused() {
    let registry = registry_behind(|request| match request.contains("/sha256:") {
        true => Verdict::Answer(200, String::new(), "{}".into()),
        false => Verdict::Pass,
    });
    let images = images_behind(&registry);
    for tag in ["single", "multi"] {
        let outcome =
            project().run(&format!("imagetools inspect --format {{{{.Image}}}} {images}:{tag}"));
        outcome.exits(1).says("does not match its digest");
    }
}

#[test]
fn a_server_that_the_registry_redirects_to_cannot_ask_for_the_login() {
    let logins = Arc::new(AtomicUsize::new(0));
    let counter = logins.clone();
    let storage = registry_behind(move |request| {
        counter.fetch_add(request.contains("authorization: ").into(), Ordering::Relaxed);
        challenge(request)
    });
    let address = registry_behind(move |request| {
        if request.contains("/manifests/") {
            return Verdict::Answer(
                307,
                format!("Location: http://{storage}/a\r\n"),
                String::new(),
            );
        }
        Verdict::Pass
    });
    let registry = Registry { address };
    let inspect = format!("imagetools inspect {}/a", registry.address);
    project().logged_in(&registry).run(&inspect).exits(3).says("answered 401");
    assert_eq!(logins.load(Ordering::Relaxed), 0);
}
