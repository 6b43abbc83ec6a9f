//! `scripts/releases`, which builds published extensions.

use crate::harness::DEBIAN;
use crate::harness::recipes::{REPOSITORY, empty_project, sh};

#[test]
fn the_quickest_published_release_computes_right_values() {
    let project = empty_project().env("VBAKE", env!("CARGO_BIN_EXE_vbake"));
    let script = format!(
        "cd '{REPOSITORY}'; name=$(sed -n '2s/==.*//p' tests/releases/list.txt)\n\
         scripts/releases \"$OLDPWD\" $name -- --torch 2.10 \
           --torch-from conda-forge --base-image {DEBIAN}"
    );
    sh(&project, &script).ok().says("[torch210] passed");
}
