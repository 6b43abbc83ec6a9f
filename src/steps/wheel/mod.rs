//! A `wheel`: its key, and from there either its stored result or its assembly and test.

mod inputs;
mod pack;
mod test;

use anyhow::Result;

use self::inputs::Inputs;
use super::step::{Product, Step};
use crate::bakefile::Wheel;
use crate::store::{Ingredients, Stored};

const METHOD: &str = "wheel 1";

/// The attributes that cannot change a result, or that enter the key by their content.
const OUTSIDE_THE_KEY: [&str; 5] = ["project", "packages", "base", "files", "dest"];

pub async fn run(step: &Step, wheel: &Wheel) -> Result<Product> {
    let inputs = Inputs::gather(step, wheel).await?;
    let beds = test::beds(step, wheel)?;

    let mut ingredients = Ingredients::new(METHOD);
    let mut attributes: serde_json::Map<_, _> =
        serde_json::from_value(serde_json::to_value(wheel)?)?;
    attributes.retain(|name, _| !OUTSIDE_THE_KEY.contains(&name.as_str()));
    ingredients.add_attributes(&attributes)?;
    ingredients
        .add("vbake's loader", &wheel.loader.as_ref().map(|_| crate::wheel::LOADER_TEMPLATE));
    inputs.add_to(step, &mut ingredients).await?;
    beds.iter().for_each(|bed| bed.add_to(&mut ingredients));

    let build = async {
        let packed = pack::pack(step, wheel, inputs).await?;
        if let Some(command) = &wheel.test {
            test::run(step, command, &beds, &packed).await?;
        }
        Ok(Stored { files: packed.files, ..Stored::default() })
    };
    let stored = step.memoize(ingredients, build).await?;
    step.publish(&stored.files, &wheel.dest).await?;
    Ok(Product { files: stored.files, ..Product::default() })
}
