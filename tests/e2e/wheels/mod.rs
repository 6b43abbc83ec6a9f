//! Wheels, and the checks that their files pass first.

mod audit;
mod backend;
mod base;
mod checks;
mod edits;
mod merge;
mod metadata;
mod packing;
mod provenance;
mod split;
mod stable_abi;
mod variants;

use std::path::Path;
use std::sync::LazyLock;

use crate::harness::wheels::{
    PURE_WHEEL, PYPROJECT, listing, member, package, sh, wheel, wheel_bytes,
};
use crate::harness::{BUSYBOX, DEBIAN, Engine, Project};

/// Debian with a compiler, and the stand-ins for torch that `stub-torch/install.sh` lists.
static STUB_TORCH: LazyLock<&str> = LazyLock::new(|| {
    let image = "localhost/vbake/stub-torch:1";
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/e2e/wheels/stub-torch");
    let target = format!(
        r#"target "default" {{
             context = {folder:?}
             args = {{ BASE = "{DEBIAN}" }}
             network = "none"
             tags = ["{image}"]
           }}"#
    );
    Project::with(target).on(&Engine::machine()).run("bake --load --allow fs.read=*").ok();
    image
});

/// A Python project with one package, whose jobs run in busybox as `IMAGE`.
fn project(definition: &str) -> Project {
    package(Project::with(format!("IMAGE = \"{BUSYBOX}\"\n{definition}")).on(&Engine::modern()))
}

/// The same with the stub torches as `IMAGE`.
fn torch_project(definition: &str) -> Project {
    package(
        Project::with(format!("IMAGE = \"{}\"\n{definition}", *STUB_TORCH)).on(&Engine::machine()),
    )
}
