//! Past a limit there is a message, and below one an answer, both within 2 GB of address space.

use crate::harness::{Outcome, Project};

fn print(name: &str, text: &str) -> Outcome {
    let project = Project::new();
    let mut shell = project.write(name, text).program("sh", "-c");
    let script = r#"ulimit -v 2000000 && exec "$0" bake --print -f "$1""#;
    Outcome::of(shell.args([script, env!("CARGO_BIN_EXE_vbake"), name]))
}

/// `first`, and then `line` for each number with the one before it.
fn chain(first: &str, count: usize, line: impl Fn(usize, usize) -> String) -> String {
    (1..=count).rev().map(|n| line(n, n - 1) + "\n").collect::<String>() + first + "\n"
}

#[test]
fn what_is_too_large_or_too_deep_is_refused() {
    let nested = |open: &str| format!("A = {}", open.repeat(100_000));
    let calls = |n, m| {
        format!(
            "function \"f{n}\" {{\nparams = []\nresult = [indent(999999, \"\"), f{m}(), f{m}()][0]\n}}"
        )
    };
    for (text, limit) in [
        (nested("["), "nested more than"),
        (nested("\"${"), "nested more than"),
        (nested("1 + "), "operators"),
        (format!("A = [{}]", "1,".repeat(1_500_000)), "500000 tokens"),
        (nested("-") + "1", "nested too deeply"),
        (" ".repeat(9 << 20), "larger than the limit"),
        (
            chain("A0 = \"x\"", 60, |n, m| format!("A{n} = \"${{A{m}}}${{A{m}}}\"")),
            "string is longer",
        ),
        (
            chain("A0 = 1", 60, |n, m| format!("A{n} = try([A{m}, A{m}], 0)")),
            "collection holds more",
        ),
        (chain("A0 = 1", 300, |n, m| format!("A{n} = [A{m}]")), "nested more than"),
        (chain("A0 = 1", 11_000, |n, m| format!("A{n} = try(A{m})")), "chained more than"),
        (
            chain("A = f60()\nfunction \"f0\" {\nparams = []\nresult = 1\n}", 60, calls),
            "steps to evaluate",
        ),
        ("A = format(\"%9999999999s\", 1)".into(), "string is longer"),
        ("A = 1e999999999".into(), "too large"),
        ("target \"a\" { matrix = { a = range(999), b = range(999) } }".into(), "100000 steps"),
    ] {
        print("big.hcl", &text).exits(2).says(limit);
    }
    print("big.json", &"[".repeat(100_000)).exits(2).says("nested more than");
    let aliases: String = (1..40).map(|n| format!("x{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    print("big.yaml", &format!("x0: &a0 x\n{aliases}")).exits(2).says("aliases expand");
}

#[test]
fn diamonds_are_walked_once() {
    let layer = |n, m| {
        format!(
            r#"target "t{n}" {{
                 inherits = ["t{m}", "t{m}"]
                 contexts = {{ a = "target:t{m}", b = "target:t{m}" }}
               }}
               group "g{n}" {{ targets = ["g{m}", "h{m}"] }}
               group "h{n}" {{ targets = ["g{m}", "h{m}"] }}"#
        )
    };
    let ends = r#"target "t0" { annotations = ["a=b"] }
                  group "g0" { targets = ["t200"] }
                  target "h0" {}
                  group "default" { targets = ["g200"] }"#;
    let printed = print("diamonds.hcl", &chain(ends, 200, layer)).ok().json();
    assert_eq!(printed["target"].as_object().unwrap().len(), 202);
}
