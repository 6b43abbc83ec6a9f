//! `sbom` and `provenance`: what a wheel bundles, and how it was made.

use serde_json::{Value, json};

use super::{member, sh, torch_project, wheel_bytes};
use crate::harness::Project;

const WHEEL: &str = "dist/demo-1.0-py3-none-manylinux_2_36_x86_64.whl";
const TOKEN: &str = "hunter2-token";

/// Bundles libraries of Debian, of conda, of pip and of no package.
const BUILD: &str = r#"
lib() { echo "int $2(void) { return 1; }" | gcc -shared -fPIC -xc - -o "$1/lib$2.so"; }
mkdir -p /opt/env/conda-meta /opt/env/lib/site/fast_fft-1.2.dist-info /opt/env/lib/site/fft
lib /opt/env/lib blas; echo '{"files": ["lib/libblas.so"]}' >/opt/env/conda-meta/open-blas-0.3-h1_0.json
lib /opt/env/lib/site/fft fft; echo 'fft/libfft.so,,' >/opt/env/lib/site/fast_fft-1.2.dist-info/RECORD
echo 'int op(void) { return 0; }' | gcc -shared -fPIC -xc - -o ops.so -Wl,--no-as-needed \
  -L/opt/env/lib -lblas -L/opt/env/lib/site/fft -lfft -L/opt/vendor/deep -l:libdeep.so.1 -l:libacl.so.1
"#;

fn project(attributes: &str) -> Project {
    let project = torch_project(&format!(
        r#"variable "TOKEN" {{}}
           source "scripts" {{ path = "scripts" }}
           job "ops" {{
             image = IMAGE
             inputs = ["pyproject.toml"]
             needs = {{ "scripts" = "scripts" }}
             secret = ["id=token,env=TOKEN"]
             env = {{
               LD_LIBRARY_PATH = "/opt/env/lib:/opt/env/lib/site/fft:/opt/vendor/deep"
               PASSWORD = "in-a-variable"
             }}
             run = ": ${{TOKEN}} https://me:in-an-address@example.org; sh -e scripts/build.sh"
             artifacts = [{{ from = "ops.so", bundle = "libs" }}]
           }}
           wheel "demo" {{
             plugins = {{ "demo" = "ops" }}
             tag = "manylinux_2_36_x86_64"
             {attributes}
           }}"#
    ));
    project.write("scripts/build.sh", BUILD);
    project.env("TOKEN", TOKEN)
}

#[test]
fn both_documents_are_true_valid_reproducible_and_free_of_secrets() {
    let project = project("sbom = true\nprovenance = true");
    project.run("matrix").ok();
    let statement_path = format!("{WHEEL}.intoto.json");
    let (text, bytes) =
        (project.read(&statement_path), std::fs::read(project.path(WHEEL)).unwrap());
    for secret in [TOKEN, "in-a-variable", "in-an-address", &*project.root().to_string_lossy()] {
        assert!(!text.contains(secret), "{secret} is in {text}");
    }
    let definition = &project.json(&statement_path)["predicate"]["buildDefinition"];
    let job = &definition["externalParameters"]["steps"]["ops"];
    assert_eq!(job["run"], ": *** https://***@example.org; sh -e scripts/build.sh");
    assert_eq!(job["env"], json!(["LD_LIBRARY_PATH", "PASSWORD"]));
    let dependencies = definition["resolvedDependencies"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(dependencies.iter().map(|it| it["name"].as_str().unwrap())),
        ["the project", *super::STUB_TORCH, "the inputs of ops", "scripts"]
    );

    project.write("check.py", include_str!("check_documents.py"));
    sh(
        &project,
        &format!(
            "uv venv -q --python /usr/bin/python3 ../env
             uv pip install -q --python ../env in-toto-attestation==0.9.3 'cyclonedx-python-lib[json-validation]==11.14.0'
             ../env/bin/python check.py {WHEEL}"
        ),
    );
    project.run(&format!("audit {WHEEL}")).ok();

    project.run("matrix --no-cache").ok();
    assert!(std::fs::read(project.path(WHEEL)).unwrap() == bytes);
    assert_eq!(project.read(&statement_path), text);

    project.run("matrix --set demo.provenance=false").ok();
    assert!(wheel_bytes(&project) == bytes);
    let sbom: Value =
        serde_json::from_str(&member(&project, "demo-1.0.dist-info/sboms/vbake.cdx.json")).unwrap();
    let components = sbom["components"].as_array().unwrap();
    let found = Vec::from_iter(
        components.iter().map(|it| it["purl"].as_str().or(it["name"].as_str()).unwrap()),
    );
    assert!(found[0].starts_with("pkg:deb/debian/libacl1@2."), "{found:?}");
    assert_eq!(found[1..], ["pkg:conda/open-blas@0.3", "libdeep.so.1", "pkg:pypi/fast-fft@1.2"]);

    project.run("matrix --set demo.provenance=false --set demo.sbom=false").ok();
    assert!(!member(&project, "demo-1.0.dist-info/RECORD").contains("sboms"));
}
