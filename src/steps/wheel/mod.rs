//! A `wheel`: its key, and from there either its stored result or its assembly and test.

mod inputs;
mod install;
mod pack;
mod test;
mod variants;

use anyhow::Result;

use self::inputs::Inputs;
use self::test::Test;
use super::step::{Product, Step};
use crate::bakefile::Wheel;
use crate::store::{KeyParts, Stored};
use crate::wheel::{LOADER_TEMPLATE, MERGE_RUNTIME};

const METHOD: &str = "wheel 1";

/// The attributes that cannot change a result, or that enter the key by their content.
const OUTSIDE_THE_KEY: [&str; 5] = ["project", "packages", "base", "files", "dest"];

pub async fn run(step: &Step, wheel: &Wheel) -> Result<Product> {
    let inputs = Inputs::gather(step, wheel).await?;
    let test = Test::new(step, wheel)?;

    let mut key_parts = KeyParts::new(METHOD);
    key_parts.add_attributes_except(wheel, &OUTSIDE_THE_KEY)?;
    key_parts.add("vbake's loader", &wheel.loader.as_ref().map(|_| LOADER_TEMPLATE));
    if !wheel.merge.is_empty() {
        key_parts.add("vbake's way to merge", &(LOADER_TEMPLATE, MERGE_RUNTIME));
    }
    inputs.add_to(step, &mut key_parts).await?;
    test.add_to(&mut key_parts).await?;

    let build = async {
        let packed = pack::pack(step, wheel, inputs).await?;
        test.run(&packed).await?;
        Ok(Stored { files: packed.files, ..Stored::default() })
    };
    let is_unchanged = async { !wheel.is_tested() || super::job::fingerprints_hold(step).await };
    let stored = step.memoize_if(key_parts, build, is_unchanged).await?;
    step.publish(&stored.files, &wheel.dest).await?;
    Ok(Product { files: stored.files, ..Product::default() })
}
