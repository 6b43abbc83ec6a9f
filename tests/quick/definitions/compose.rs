//! Compose files.

use crate::harness::Project;

#[test]
fn an_error_shows_its_line() {
    for (line, cause) in [
        ("build: {dockerfil: x}", "did you mean `dockerfile`?"),
        ("image: ${NEEDED:?say which}", "say which"),
        ("extends: app", "there is a cycle"),
        ("build: {secrets: [key]}", "has no `key`"),
    ] {
        let project = Project::new();
        project.write("compose.yaml", format!("services:\n  app:\n    {line}\n"));
        project.run("bake --print").exits(2).says(cause).says("compose.yaml:3:");
    }
}
