//! Seeded mutations of definitions in each syntax.

use fastrand::Rng;

use super::{Request, source_file};
use crate::environment::Environment;
use crate::fuzz;
use crate::hcl::function_names;

const LEAST_ROUNDS: u64 = 3000;

const HCL: &str = r#"
variable "V" {
  type    = map(object({ a = list(number), b = optional(string) }))
  default = { k = { a = [1, 2.5] } }
}
function "f" {
  params = [x]
  result = "%{ for i, v in x ~} ${i + 1}\u00e9 %{ endfor }"
}
target "t" {
  name   = "t${n}"
  matrix = { n = range(2) }
  output = ["type=docker", { type = "local", dest = "o" }]
  args   = { A = f(V.k.a[*]), B = n > 0 && true ? 1 / 3 : null } // comment
  dockerfile-inline = <<-EOT
    FROM ${format("%5.1f", V["k"].a.0)}
  EOT
}
job "j" {
  image     = "target:t0"
  run       = join(" ", [for k, v in target.t0.args : k if v != ""])
  artifacts = [{ from = "a", to = "b/" }]
}
wheel "w" { plugins = { p = "j" } }
"#;
const JSON: &str = r#"{"variable": {"V": {"type": "list(string)", "default": ["a"]}},
"target": {"t": {"tags": ["${upper(V[0])}", "\u00e9"], "pull": true, "args": {"N": -1.5e2}}}}"#;
const YAML: &str = "x-a: &a {context: ., args: [A=1, B]}\nservices:\n  one:\n    build:\n      <<: *a\n      \
                    shm_size: 0x10\n      tags: ['${T:-${U-x}}']\n  two:\n    extends: one\n    image: !reset null\n";

const PIECES: &str =
    r#"" ${ %{ } { [ ] ( ) , . ... => ? : - ! * = \ é <<A for if in null ~} # /* &a *a 1e99 $"#;
const ARGUMENTS: &str = r#"null true 0 -1 2 0.5 64 1e30 (1/0) -9223372036854775808 9223372036854775807 "" "a" "é"
    "%v%[1]5.2g" "(a)|[^]\\w-]{" "\\Qé" "::/0" "10.0.0.0/31" "1.2.x" "1h" "9999-12-31T23:59:59Z" "a,b\n1,2" "[1]"
    [] [null] [1,"a"] [[],[1]] [{},[]] {} {a=null} {a=[1],b=[]} range(3) setunion([1]) convert({},map(any))"#;

fn pick<'a>(rng: &mut Rng, words: &'a str) -> &'a str {
    rng.choice(words.split_whitespace().collect::<Vec<_>>()).unwrap()
}

/// Any function on any arguments.
fn call(rng: &mut Rng, depth: u8) -> String {
    let name =
        rng.choice(function_names().filter(|name| *name != "bcrypt").collect::<Vec<_>>()).unwrap();
    let count = rng.usize(1..4);
    let argument = |_| {
        if depth > 0 && rng.u8(..5) == 0 {
            call(rng, depth - 1)
        } else {
            pick(rng, ARGUMENTS).into()
        }
    };
    format!("{name}({})", (0..count).map(argument).collect::<Vec<_>>().join(", "))
}

fn mutated(rng: &mut Rng, sample: &str) -> Vec<u8> {
    let mut bytes = sample.as_bytes().to_vec();
    for _ in 0..rng.usize(1..4) {
        let start = rng.usize(..=bytes.len());
        let end = bytes.len().min(start + rng.usize(..6));
        let replacement = match rng.u8(..8) {
            0 => return bytes[..start].to_vec(),
            1 => Vec::new(),
            2 => bytes[start..end].repeat(rng.usize(..300)),
            3 => sample.as_bytes()[rng.usize(..sample.len() - 20)..][..20].to_vec(),
            _ => pick(rng, PIECES).into(),
        };
        bytes.splice(start..end, replacement);
    }
    bytes
}

#[test]
fn fuzz_definitions() {
    let folder = tempfile::tempdir().unwrap();
    let environment = Environment::new(folder.path(), []);
    let outcomes = fuzz::rounds(LEAST_ROUNDS, |rng| {
        let calls =
            |rng: &mut Rng| (0..30).map(|_| format!("can({}),", call(rng, 2))).collect::<String>();
        let (name, bytes) = match rng.u8(..6) {
            0 => ("a.json", mutated(rng, JSON)),
            1 => ("a.yaml", mutated(rng, YAML)),
            2 => ("a.hcl", format!("A = [{}]\ntarget \"t\" {{}}", calls(rng)).into_bytes()),
            _ => ("a.hcl", mutated(rng, HCL)),
        };
        source_file(name, bytes).is_ok_and(|file| {
            let request =
                Request { files: vec![file], names: vec!["*".into()], ..Request::default() };
            request.print(&environment).is_ok()
        })
    });
    assert!(outcomes.iter().all(|&count| count > LEAST_ROUNDS / 10), "{outcomes:?}");
}
