//! A wrong definition gets its cause, its line and a hint.

use crate::harness::Project;

const JOB: &str = "job \"a\" {\n image = \"x\"\n run = \"y\"\n";

#[test]
fn an_error_shows_its_line_and_the_nearest_name() {
    let refused =
        Project::with(format!("{JOB} artefacts = []\n}}\n")).run("bake --print a").exits(2);
    let expected = "\
error: a job has no attribute `artefacts`
 --> vbake.hcl:4:2
  |
4 |  artefacts = []
  |  ^^^^^^^^^
  |
  = hint: did you mean `artifacts`?
";
    assert_eq!(refused.stderr, expected);
}

#[test]
fn a_bad_attribute_of_a_job_is_refused_at_its_line() {
    for (attribute, cause) in [
        (r#"memory = "lots""#, "`lots` is not a size"),
        ("timeout = 5", "is not a duration"),
        (r#"container = "c""#, "but not both"),
        ("variant = { torch = 2.10 }", "put the version in quotes"),
        (r#"artifacts = [{ from = "a", stirp = true }]"#, "did you mean `strip`?"),
        (r#"artifacts = [{ from = "a", to = "../b" }]"#, "leads outside"),
        (r#"artifacts = "a""#, "put it in brackets"),
        (r#"needs = { x = "nothing" }"#, "no step or group `nothing`"),
        (r#"needs = { x = "a" }"#, "a -> a"),
        (r#"inherits = ["a"]"#, "inherits from itself"),
        (r#"caches = ["ccache"]"#, "not an absolute path"),
        ("user = job.a.user", "`job.a.user` depends on itself"),
        (r#"user = uper("a")"#, "did you mean `upper`?"),
        (r#"user = "${HOME:-x}""#, "write `$${`"),
        ("user = 'a'", "double quotes"),
        (r#"user = "a"#, "not closed"),
        (r#"run = "z""#, "`run` is set twice"),
    ] {
        let project = Project::with(format!("{JOB} {attribute}\n}}\n"));
        project.run("bake --print a").exits(2).says(cause).says("vbake.hcl:4:");
    }
}

#[test]
fn names_and_cycles_are_reported_where_they_are_written() {
    for (definition, cause) in [
        ("target \"app\" {}\ngroup \"a\" { targets = [\"apq\"] }", "did you mean `app`?"),
        ("group \"a\" { targets = [\"b\"] }\ngroup \"b\" { targets = [\"a\"] }", "contains itself"),
        ("target \"a\" {}\njob \"a\" {}", "already the name of a target"),
        ("TAG = 1\ntarget \"a\" { target = TGA }", "did you mean `TAG`?"),
        ("A = B\nB = A", "depends on itself"),
        ("target \"t\" {}\nwheel \"a\" { plugins = { p = \"t\" } }", "is a target, and not a job"),
    ] {
        Project::with(definition).run("bake --print a").exits(2).says(cause).says("vbake.hcl:2:");
    }
}

#[test]
fn what_buildx_accepts_is_only_warned_about() {
    let project = Project::with(
        "target \"a\" {\n platform = [\"linux/amd64\"]\n inherits = [\"a\"]\n}\ntraget \"b\" {}",
    );
    let printed = project.run("bake --print a").ok().says("did you mean `platforms`?");
    let printed = printed.says("inherits from itself").says("did you mean `target`?");
    assert_eq!(printed.json()["target"]["a"]["context"], ".");
}
