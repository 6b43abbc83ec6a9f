//! `--watch`.

use rustix::process::Signal;

use super::job;
use crate::harness::eventually;

const WAITING: &str = "watching for changes";

#[test]
fn each_save_builds_again_and_outputs_do_not() {
    let project = job(r#"run = "sh make.sh >made"
                         artifacts = ["made"]"#);
    project.write("make.sh", "echo one");
    let running = project.start("matrix --watch --report report.json").until(WAITING);
    assert_eq!(project.read("out/j/made"), "one\n");

    // Neither a failed job nor a broken definition ends it.
    let definition = project.read("vbake.hcl");
    let mut rounds = 1;
    for (file, text, said) in [
        ("make.sh", "exit 7", "exit code 7"),
        ("vbake.hcl", "job {", "vbake.hcl:1"),
        ("vbake.hcl", &definition, "exit code 7"),
        ("make.sh", "echo two", "1 built"),
    ] {
        let seen = running.said().len();
        project.write(file, text);
        rounds += 1;
        eventually("it built again", || running.said()[seen..].contains(WAITING));
        assert!(running.said()[seen..].contains(said), "{}", running.said());
    }
    assert_eq!(project.read("out/j/made"), "two\n");
    assert_eq!(running.said().matches(WAITING).count(), rounds, "{}", running.said());

    project.write("make.sh", "echo sleeping >&2; sleep 600");
    let outcome = running.until("sleeping").signal(Signal::INT).finish();
    outcome.exits(130).says("1 cancelled");
}
