//! Expressions, and the ways in which a file reaches vbake.

use serde_json::json;

use crate::harness::{Outcome, Project};

#[test]
fn expressions_have_the_values_that_go_gives_them() {
    let table = [
        ("0.1 + 0.2", "0.3"),
        ("18446744073709551615 + 1", "18446744073709551616"),
        (r#"true ? 1 : "a""#, r#""1""#),
        ("false && [][0]", "false"),
        ("{ a = 1, a = 2 }", r#"{"a":2}"#),
        ("concat([1], [true])", "[1,true]"),
        (
            r#"{ for word in ["ab", "c", "de"] : strlen(word) => word... }"#,
            r#"{"1":["c"],"2":["ab","de"]}"#,
        ),
        (r#"strlen("e\u0301") == 1 && "e\u0301" == "\u00e9""#, "true"),
        (r#"format("%05.1f|%-3s|%x", 2.25, "a", 255)"#, r#""002.2|a  |ff""#),
        (r#"cidrsubnets("10.1.0.0/16", 8, 4)"#, r#"["10.1.0.0/24","10.1.16.0/20"]"#),
        (
            r#"formatdate("D MMM YY hh'h'ZZZZ", timeadd("2024-02-28T23:00:00+01:00", "90m"))"#,
            r#""29 Feb 24 00h+0100""#,
        ),
        (r#"substr(bcrypt("a", 4), 0, 7)"#, r#""$2a$04$""#),
        ("strlen(uuidv4()) + strlen(timestamp())", "56"),
        (
            r#"[fileexists("vbake.hcl"), fileexists("."), file("VERSION")]"#,
            r#"[true,false,"1.2\n"]"#,
        ),
        ("(<<-EOT\n    a\n      b\n    EOT\n)", r#""a\n  b\n""#),
    ];
    for (expression, value) in table {
        let project = Project::with(format!(
            "target \"default\" {{\n  target = jsonencode({expression})\n}}\n"
        ));
        project.write("VERSION", "1.2\n");
        assert_eq!(
            project.run("bake --print").ok().json()["target"]["default"]["target"],
            value,
            "{expression}"
        );
    }
}

#[test]
fn rsadecrypt_reads_what_openssl_encrypts() {
    let project =
        Project::with(r#"target "default" { target = rsadecrypt(file("sealed"), file("key")) }"#);
    for format in ["", "-traditional"] {
        let script = format!(
            "openssl genrsa {format} -out key 1024 && printf secret | openssl pkeyutl -encrypt -inkey key | base64 >sealed"
        );
        Outcome::of(project.program("sh", "-ec").arg(script)).ok();
        assert_eq!(
            project.run("bake --print").ok().json()["target"]["default"]["target"],
            "secret"
        );
    }
}

#[test]
fn an_untaken_branch_that_fails_still_gives_its_type() {
    let project = Project::with(
        r#"target "default" {
          args = {
            LIST   = jsonencode(false ? [for v in [[]] : "a${v}"] : range(2))
            OBJECT = try(true ? "a" : { a = 1 - [] }, "no shared type")
          }
        }"#,
    );
    let args = &project.run("bake --print").ok().json()["target"]["default"]["args"];
    assert_eq!(*args, serde_json::json!({"LIST": r#"["0","1"]"#, "OBJECT": "no shared type"}));
}

#[test]
fn bare_carriage_returns_are_named() {
    let project = Project::with("# a comment\rtarget \"default\" {}\r");
    project.run("bake --print").exits(2).says("the lines of `vbake.hcl` end in a bare CR");
}

#[test]
fn a_file_means_the_same_however_it_is_saved() {
    let clean = "# café\ntarget \"default\" {\n  tags = [\"a\"]\n}\n";
    let expected = Project::with(clean).run("bake --print").ok().stdout;
    let latin1: Vec<u8> = clean.chars().map(|c| c as u8).collect();
    let edits = [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        clean.replace(' ', "\t"),
        clean.trim().into(),
    ];
    for bytes in edits.map(String::into_bytes).into_iter().chain([latin1]) {
        assert_eq!(
            Project::new().write("vbake.hcl", bytes).run("bake --print").ok().stdout,
            expected
        );
    }
    let utf16: Vec<u8> =
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    Project::new().write("vbake.hcl", utf16).run("bake --print").exits(2).says("UTF-8");
}

#[test]
fn standard_input_may_be_in_any_of_the_three_syntaxes() {
    for text in [
        r#"target "app" { tags = ["a"] }"#,
        r#"{"target": {"app": {"tags": ["a"]}}}"#,
        "services:\n  app: {build: ., image: a}\n",
    ] {
        let project = Project::new();
        let input = std::fs::File::open(project.write("input", text).path("input")).unwrap();
        let printed =
            Outcome::of(project.command("bake --print -f - app").stdin(input)).ok().json();
        assert_eq!(printed["target"]["app"]["tags"], json!(["a"]));
    }
}

#[test]
fn contexts_may_be_relative_to_their_file() {
    let project = Project::new()
        .env("BUILDX_BAKE_FILE", "sub/a.hcl:b.hcl")
        .env("BUILDX_BAKE_FILE_RELATIVE_PATHS", "1");
    project.write(
        "sub/a.hcl",
        "target \"a\" {\n context = \"x\"\n contexts = { y = \"y\" }\n}\ntarget \"c\" {}",
    );
    project.write("b.hcl", "target \"b\" { context = target.a.context }");
    let targets = &project.run("bake --print '*'").ok().json()["target"];
    assert_eq!(["a", "b", "c"].map(|name| &targets[name]["context"]), ["sub/x", "sub/x", "sub"]);
    assert_eq!(targets["a"]["contexts"]["y"], "sub/y");
}

#[test]
fn set_replaces_appends_and_redirects() {
    let project = Project::with(
        "target \"a\" {\n tags = [\"x\"]\n annotations = [\"k=1\"]\n secret = [\"id=s,env=A\"]\n}",
    );
    let set = |flags: &str| {
        project.run(&format!("bake --print a {flags}")).ok().json()["target"]["a"].clone()
    };
    assert_eq!(set("--set a.tags=y")["tags"], json!(["y"]));
    assert_eq!(set("--set a.tags+=y")["tags"], json!(["x", "y"]));
    assert_eq!(set("--set *.annotations=l=2")["annotations"], json!(["k=1", "l=2"]));
    assert_eq!(set("--set a.secret.s=env=B")["secret"], json!([{"id": "s", "env": "B"}]));
    assert_eq!(set("--set a.resources.cpu-quota=5")["resources"], json!({"cpu-quota": 5}));
    project.run("bake --print a --set a.tag=y").exits(2).says("did you mean `tags`?");
}

#[test]
fn a_reference_sees_all_the_blocks_of_a_name() {
    let project = Project::new();
    project.write(
        "docker-bake.hcl",
        r#"target "parent" {
             tags = ["first"]
             args = { A = "1" }
           }
           target "child" {
             tags = [target.parent.tags[0]]
             args = target.parent.args
           }"#,
    );
    project.write("docker-bake.override.hcl", r#"target "parent" { args = { B = "2" } }"#);
    let child = &project.run("bake --print child").ok().json()["target"]["child"];
    assert_eq!(child["tags"], serde_json::json!(["first"]));
    assert_eq!(child["args"], serde_json::json!({ "A": "1", "B": "2" }));
}
