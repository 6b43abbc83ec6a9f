//! A wheel past the limits of plain zip. It writes 17 GiB.

use crate::harness::Project;
use crate::harness::wheels::{PURE_WHEEL, package, sh};

/// Stored rather than compressed, so that offsets pass 4 GiB as well as one size.
#[test]
fn pip_and_uv_install_a_wheel_of_over_4_gib() {
    let project = package(Project::with("wheel \"demo\" { compression = 0 }"));
    sh(&project, "truncate -s 4200M demo/huge; echo end >> demo/huge; echo after > demo/later");
    project.run("bake demo").ok();
    assert!(project.path(PURE_WHEEL).metadata().unwrap().len() > 4 << 30);
    project.run(&format!("audit {PURE_WHEEL}")).ok();
    for installer in ["python3.9 -m pip install", "uv pip install --python python3.9"] {
        sh(
            &project,
            &format!(
                "{installer} --no-index --no-cache-dir --target site {PURE_WHEEL}; diff -r -x __pycache__ demo site/demo; rm -r site"
            ),
        );
    }
}
