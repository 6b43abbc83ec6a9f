//! A `wheel`: its variants' files, packed and tested. [`run`] is its whole path.

mod inputs;
mod install;
mod pack;
mod provenance;
mod test;
mod variants;

use anyhow::Result;

use self::inputs::Inputs;
use self::test::Test;
use super::step::{CacheLookup, OrSkipped, Step, or_skip};
use crate::bakefile::Wheel;
use crate::files::Tree;
use crate::store::{KeyParts, Stored};
use crate::wheel::{LOADER_TEMPLATE, MERGE_RUNTIME};

const METHOD: &str = "wheel 1";

/// The attributes that cannot change a result, or that enter the key by their content.
const OUTSIDE_THE_KEY: [&str; 7] =
    ["project", "packages", "base", "files", "dest", "sbom", "provenance"];

pub async fn run(step: &Step, wheel: &Wheel) -> Result<OrSkipped<Tree>> {
    // Plan: find what it is made of, and where it is tested.
    let inputs = Inputs::gather(step, wheel).await?;
    let test = Test::new(step, wheel)?;
    let start = wheel.provenance.then(|| provenance::start(&inputs.start)).transpose()?;

    // Key, and look up.
    let key_parts = key_parts(step, wheel, &inputs, &test).await?;
    let stored = match or_skip!(step.look_up(key_parts).await?) {
        CacheLookup::Hit(stored) => stored,
        CacheLookup::Miss(miss) => {
            // Run, and check.
            let packed = pack::pack(step, wheel, inputs).await?;
            test.run(&packed).await?;

            // Store, unless the key no longer says what the test saw.
            let built = Stored { files: packed.files, ..Stored::default() };
            match !wheel.is_tested() || super::job::fingerprints_hold(step).await {
                true => miss.store(built).await?,
                false => built,
            }
        }
    };

    // Publish.
    let published = match start {
        Some(start) => provenance::beside(step, wheel, start, &stored.files).await?,
        None => stored.files.clone(),
    };
    step.publish(&published, &wheel.dest).await?;
    Ok(OrSkipped::Done(stored.files))
}

async fn key_parts(
    step: &Step,
    wheel: &Wheel,
    inputs: &Inputs,
    test: &Test<'_>,
) -> Result<KeyParts> {
    let mut key_parts = KeyParts::new(METHOD);
    key_parts.add_attributes_except(wheel, &OUTSIDE_THE_KEY)?;
    key_parts.add("vbake's loader", &wheel.loader.as_ref().map(|_| LOADER_TEMPLATE));
    if !wheel.merge.is_empty() {
        key_parts.add("vbake's way to merge", &(LOADER_TEMPLATE, MERGE_RUNTIME));
    }
    inputs.add_to(step, &mut key_parts).await?;
    test.add_to(&mut key_parts).await?;
    Ok(key_parts)
}
