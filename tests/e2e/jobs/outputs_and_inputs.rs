//! Outputs and secrets that lie among the sources, and steps that meet at a path or a tag.

use super::{files_in, job, project};
use crate::harness::{BUSYBOX, Engine, Outcome, unique};

const LISTS: &str = r#"run = "echo $(find . -type f ! -name vbake.hcl | sort) >/tmp/seen"
                       artifacts = ["/tmp/seen"]"#;

#[test]
fn a_dest_neither_feeds_back_nor_hides_a_source() {
    for dest in [".", "pkg"] {
        let project = job(&format!("dest = \"{dest}\"\n{LISTS}"));
        project.write("pkg/a.c", "").write("pkg/.vbake-draft-1/0", "");
        project.run("matrix").ok().never_says("warning");
        project.run("matrix").ok().says("1 cached").never_says("warning");
        assert_eq!(project.read(format!("{dest}/seen")), "./pkg/a.c\n");

        // This store has no ledger of the output.
        let other =
            Outcome::of(project.command("why").env("VBAKE_CACHE_DIR", project.outside("other")));
        other.ok().says(if dest == "." {
            "`seen` is an input, and"
        } else {
            "`pkg/seen` is left out"
        });
    }
}

#[test]
fn a_source_that_a_job_rewrites_stays_an_input() {
    let project = job(r#"run = "sed -i s/a/b/ text"
                         artifacts = ["text"]
                         dest = ".""#);
    for (before, after) in [("a1", "b1"), ("a2", "b2")] {
        project
            .write("text", before)
            .run("matrix")
            .ok()
            .says("`text` is an input, and `j` also writes it");
        assert_eq!(project.read("text"), after);
    }
}

#[test]
fn what_steps_that_are_gone_have_written_is_no_input() {
    let project = project(&format!(
        r#"job "old" {{
             image = IMAGE
             {LISTS}
           }}
           target "export" {{
             dockerfile-inline = "FROM scratch\nCOPY a.c /"
             output = ["exported", "type=tar,dest=a.tar"]
           }}"#
    ));
    project.write("a.c", "").run("matrix old export").ok().never_says("warning");
    project.write("exported/mine", "").run("why old").ok().says("`exported/mine` is left out");
    project.write("vbake.hcl", format!("job \"new\" {{\nimage = \"{BUSYBOX}\"\n{LISTS}\n}}"));
    project.run("matrix").ok().says("`export` once wrote it");
    assert_eq!(project.read("out/new/seen"), "./a.c ./exported/mine\n");
    std::fs::remove_dir_all(project.store()).unwrap();
    project.run("why").ok().says("`out/old/seen` is an input, though");
}

#[test]
fn a_step_waits_for_the_one_that_writes_its_folder_or_tag() {
    let tag = format!("localhost/{}", unique("tag"));
    let project = project(&format!(
        r#"job "a-reader" {{
             image = "{tag}:latest"
             context = "link/writer"
             run = "cat /baked made >both"
             artifacts = ["both"]
           }}
           job "writer" {{
             image = IMAGE
             inputs = ["v"]
             run = "cp v made"
             artifacts = ["made"]
           }}
           target "env" {{
             dockerfile-inline = "FROM ${{IMAGE}}\nCOPY v /baked"
             tags = ["{tag}"]
           }}"#
    ));
    std::os::unix::fs::symlink("out", project.path("link")).unwrap();
    for version in ["1", "2"] {
        project.write("v", version).run("matrix a-reader writer env").ok().never_says("warning");
        assert_eq!(project.read("out/a-reader/both"), version.repeat(2));
    }
    project.run("matrix a-reader writer env --execution defer-output").ok().says("holds back");
    Engine::modern().docker(&format!("rmi {tag}")).ok();
}

#[test]
fn what_cannot_be_ordered_gets_a_warning() {
    let tag = format!("localhost/{}", unique("tag"));
    let project = project(&format!(
        r#"job "j" {{
             image = "{tag}"
             inputs = []
             run = "touch v"
             artifacts = ["v"]
           }}
           target "next" {{
             contexts = {{ j = "job:j" }}
             dockerfile-inline = "FROM ${{IMAGE}}"
             tags = ["{tag}"]
           }}
           target "on-tag" {{ dockerfile-inline = "FROM {tag}" }}
           target "all" {{ dockerfile-inline = "FROM scratch\nCOPY . /" }}"#
    ));
    Engine::modern().docker(&format!("tag {BUSYBOX} {tag}")).ok();
    project
        .run("bake next on-tag all")
        .ok()
        .says(&format!("`j` reads `{tag}` before `next` writes it"))
        .says("which `next` makes in this run")
        .says("it reads `out/j`, which `j` writes in this run");
    project.write(".dockerignore", "out").run("matrix j all").ok().never_says("warning");
    Engine::modern().docker(&format!("rmi {tag}")).ok();
}

#[test]
fn two_spellings_of_a_folder_are_one_destination() {
    let project = project(
        r#"job "j" {
             name = "j${item.n}"
             matrix = { item = [{ n = 1, dest = "release" }, { n = 2, dest = "link" }] }
             image = IMAGE
             inputs = []
             run = "echo ${item.n} >v"
             artifacts = ["v"]
             dest = item.dest
           }"#,
    );
    std::os::unix::fs::symlink("release", project.path("link")).unwrap();
    project.run("matrix").exits(1).says("both write");
}

#[test]
fn two_stores_publish_into_one_folder() {
    let projects = ["a", "b"].map(|name| {
        job(&format!(
            r#"inputs = []
               run = "mkdir o; for i in $(seq 200); do echo {name}$i >o/{name}$i; done"
               artifacts = ["o/*"]"#
        ))
    });
    let release = projects[0].outside("release");
    let arguments = format!("matrix --set j.dest={}", release.display());
    for _ in 0..4 {
        let _ = std::fs::remove_dir_all(&release);
        for running in projects.each_ref().map(|project| project.start(&arguments)) {
            running.finish().ok();
        }
        let names = files_in(&release);
        assert_eq!(names.split(' ').count(), 400);
        for name in names.split(' ') {
            assert_eq!(projects[0].read(release.join(name)).trim(), name);
        }
    }
}

#[test]
fn a_secret_of_an_unselected_step_reaches_no_job_context_source_or_wheel() {
    let project = project(&format!(
        r#"target "unselected" {{
             secret = ["id=token,src=pkg/token", "id=pkg"]
             ssh = ["default=pkg/key"]
           }}
           source "folder" {{ path = "pkg" }}
           job "j" {{
             image = IMAGE
             inputs = ["pkg"]
             needs = {{ source = "folder" }}
             {LISTS}
           }}
           target "t" {{
             context = "pkg"
             dockerfile-inline = "FROM scratch\nCOPY . /"
             output = ["exported"]
           }}
           wheel "w" {{}}"#
    ));
    project.write("pyproject.toml", "[project]\nname = 'pkg'\nversion = '1'");
    project.write("pkg/__init__.py", "").write("pkg/token", "hunter2").write("pkg/key", "hunter2");
    project.run("bake t").ok();
    assert_eq!(files_in(&project.path("exported")), "__init__.py");
    project.run("matrix j w").ok();
    assert_eq!(project.read("out/j/seen"), "./pkg/__init__.py ./source/__init__.py\n");
    let mut listing = project.program("python3", "-m zipfile -l dist/pkg-1-py3-none-any.whl");
    Outcome::of(&mut listing).ok().says("__init__.py").never_says("token").never_says("key");
}
